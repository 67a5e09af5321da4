"""The classic ensembles against scikit-learn's, and the diagnosis against closed forms."""

from pathlib import Path

import numpy as np
import pytest
from helpers import make_estimator, make_table, predict_outputs, run_cli, run_cli_json, write_table
from mlflow import MlflowClient
from sklearn import ensemble, tree
from sklearn.datasets import make_friedman1

from autostack import Layer, Recipe, diagnose
from autostack.diagnosis import bias_variance
from autostack.search.context import SearchContext
from autostack.stacking.recipe import get_builtin_recipes
from autostack.validation.splitters import Splitter


def test_bootstrap_sample_contains_63_percent_of_rows():
    splits = Splitter(2000, 5).get_bootstrap_splits(50)
    assert np.mean([len(np.unique(train)) for train, _ in splits]) / 2000 == pytest.approx(1 - np.exp(-1), abs=0.005)
    for train, out_of_bag in splits:
        assert len(train) == len(np.union1d(train, out_of_bag)) == len(np.unique(train)) + len(out_of_bag) == 2000


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("name", ["bagging", "random-forest"])
def test_bagging_and_forest_match_scikit_learn_on_same_samples(name, task, monkeypatch):
    table, y = make_friedman1(200, random_state=0)
    table = table.astype(np.float32)
    suffix = "Regressor" if task == "regression" else "Classifier"
    y = np.round(8 * y) / 8 if task == "regression" else np.digitize(y, [12, 17])  # eighths add up exactly in any order
    params = {"n_estimators": 40, "oob_score": True, "random_state": 0}
    if name == "bagging":
        reference = getattr(ensemble, f"Bagging{suffix}")(**params).fit(table, y)
    else:
        reference = getattr(ensemble, f"RandomForest{suffix}")(max_features=0.4, **params).fit(table, y)
    splits = [(np.sort(rows), np.setdiff1d(np.arange(200), rows)) for rows in reference.estimators_samples_]
    monkeypatch.setattr(Splitter, "get_bootstrap_splits", lambda *_: splits)
    monkeypatch.setattr(
        SearchContext, "get_seed", lambda self, name, repeat, fold: reference.estimators_[fold].random_state
    )
    model = make_estimator(task, name).fit(table, y)
    out_of_bag = reference.oob_prediction_ if task == "regression" else reference.oob_decision_function_
    np.testing.assert_allclose(model.oof_, out_of_bag, atol=1e-6)
    np.testing.assert_allclose(
        predict_outputs(model, table + 0.01), predict_outputs(reference, table + 0.01), atol=1e-6
    )


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.slow
def test_adaboost_recipe_matches_scikit_learn(task, monkeypatch):
    table, y = make_table(task)
    table, suffix = table[["x1", "x2"]], "Regressor" if task == "regression" else "Classifier"
    monkeypatch.setattr(SearchContext, "get_seed", lambda *_: 0)
    base_learner = getattr(tree, f"DecisionTree{suffix}")(max_depth=3)
    reference = getattr(ensemble, f"AdaBoost{suffix}")(base_learner, n_estimators=100, random_state=0).fit(table, y)
    model = make_estimator(task, "adaboost", cv=2).fit(table, y)
    assert model.predict(table).tolist() == pytest.approx(reference.predict(table).tolist())


def test_hard_voting_and_stacking_on_out_of_bag_predictions():
    bagged = Layer(["linear"], resampling="bootstrap", samples=10, voting="hard")
    test_table, test_y = make_table(seed=1)
    vote_fractions = (
        make_estimator(recipe=Recipe([bagged], combiner="mean")).fit(*make_table()).predict_proba(test_table)
    )
    np.testing.assert_allclose(10 * vote_fractions, np.round(10 * vote_fractions), atol=1e-6)
    stacked = make_estimator(recipe=Recipe([bagged, Layer(["linear"], passthrough=False, keep="always")], folds=3))
    assert stacked.fit(*make_table()).score(test_table, test_y) > 0.85


def test_recipes_command_lists_and_prints_recipes():
    assert all(name in run_cli("recipes").stdout for name in ["default", "multi-layer"])
    assert run_cli("recipes", "bagging").stdout == get_builtin_recipes()["bagging"].read_text()


@pytest.mark.slow
def test_decomposition_matches_least_squares_closed_form(monkeypatch):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(8000, 100))

    def compute_mean(values):
        return values[:, :5].sum(axis=1) + 0.5 * (values[:, 0] ** 2 - 1)  # the quadratic term has variance 0.5

    y = compute_mean(table) + rng.normal(size=8000)
    least_squares = [{"family": "linear", "params": {"alpha": 0.0}}]
    for name, value in {"DEPTHS": (), "ROW_FRACTIONS": (), "MEMBER_COUNTS": (1,), "MAX_ROUNDS": 8}.items():
        monkeypatch.setattr(bias_variance, name, value)
    diagnosis = diagnose(table, y, time_limit=None, learners=least_squares, true_function=compute_mean, tracking=False)
    row = diagnosis.learners.iloc[0]
    assert row.squared_bias + row.variance + row.noise == pytest.approx(row.error, rel=0.05)
    assert row.bias + row.variance == pytest.approx(row.error)
    assert row.noise == pytest.approx(1, rel=0.05)
    assert row.squared_bias == pytest.approx(0.5, rel=0.1)
    assert row.variance == pytest.approx(1.5 * 101 / (diagnosis.rows_a_fit - 102), rel=0.1)


@pytest.mark.slow
def test_advice_depends_on_table(monkeypatch):
    monkeypatch.setattr(bias_variance, "MAX_ROUNDS", 3)
    table, y = make_friedman1(600, noise=0.3, random_state=0)
    learners = ["linear", "tree", {"family": "lightgbm", "params": {"learning_rate": 0.2}}]
    diagnosis = diagnose(table, y, time_limit=None, learners=learners, tracking=False)
    assert {"more rows", "boosting"} <= {advice["remedy"] for advice in diagnosis.advice}
    assert diagnosis.complexity.bias.iloc[0] > 2 * diagnosis.complexity.bias.iloc[-1]
    assert diagnosis.complexity.variance.iloc[0] < diagnosis.complexity.variance.iloc[-1]
    noise_y = np.random.default_rng(0).normal(size=600)
    noise = diagnose(table, noise_y, time_limit=None, learners=["linear", "tree"], tracking=False)
    assert [advice["remedy"] for advice in noise.advice] == ["new columns"]


@pytest.mark.slow
def test_diagnose_command_prints_json_and_logs_plots():
    write_table()
    diagnosis = run_cli_json("diagnose", "train.csv", "--target", "y", "--time-limit", 3, "--out", "plots")
    learners = {row["name"]: row for row in diagnosis["learners"]}
    assert learners["tree"]["variance"] > 3 * learners["linear"]["variance"]
    logged = {
        file.path for file in MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db").list_artifacts(diagnosis["run_id"])
    }
    assert len(logged) == 6 and {path.name for path in Path("plots").iterdir()} < logged
