from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import TASKS, make_estimator, make_table, predict_outputs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, cross_val_predict

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.learners import FAMILIES
from autostack.model.report import ModelProfile
from autostack.stacking.recipe import get_builtin_recipes, load_recipe

FOREST = {"family": "extra_trees", "params": {"n_estimators": 20, "min_samples_leaf": 1, "max_features": 1.0}}
BOOSTER = {"family": "lightgbm", "params": {"learning_rate": 0.2}}


@pytest.fixture
def small_learners(monkeypatch):
    """Lower the families' default sizes. They do not affect the structure of a stack."""
    sizes = {
        "mlp": {"width": 16, "depth": 1, "epochs": 10.0},
        "random_forest": {"n_estimators": 10},
        "lightgbm": {"rounds": 60},
    }
    for family, params in sizes.items():
        for name, value in params.items():
            monkeypatch.setitem(FAMILIES[family].default_params, name, value)


@pytest.mark.parametrize("task", TASKS)
def test_oof_matches_cross_val_predict(task):
    table, y = make_table(task)
    numbers = table[["x1", "x2"]]
    learner, splitter = (Ridge(), KFold) if task == "regression" else (LogisticRegression(tol=1e-9), StratifiedKFold)
    model = make_estimator(task, Recipe([Layer([learner], repeats=2)], folds=5, combiner="mean")).fit(numbers, y)
    method = "predict" if task == "regression" else "predict_proba"
    folds = [splitter(5, shuffle=True, random_state=seed) for seed in (0, 7919)]
    expected = np.mean([cross_val_predict(learner, numbers, y, cv=cv, method=method) for cv in folds], axis=0)
    np.testing.assert_allclose(model.oof_, expected, atol=1e-5)


@pytest.mark.slow
def test_second_layer_with_real_gain_passes_audit():
    """The label is a sinusoid of an oblique projection. Layer 1 learns the projection, and layer 2 the sinusoid."""

    def make_sinusoid_table(seed):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(2000, 12))
        projection = values.sum(axis=1) / 12**0.5
        return values, 2 * projection + np.sin(4 * projection) + 0.1 * rng.normal(size=2000)

    first = Layer(["linear", BOOSTER])
    second = Layer([BOOSTER], start_from_below=True)
    model = make_estimator("regression", Recipe([first, second], folds=4)).fit(*make_sinusoid_table(0))
    single_layer = make_estimator("regression", Recipe([first], folds=4)).fit(*make_sinusoid_table(0))
    test_table, test_y = make_sinusoid_table(1)
    error, single_layer_error = (
        np.sqrt(np.mean((each.predict(test_table) - test_y) ** 2)) for each in (model, single_layer)
    )
    assert "passed the audit" in model.layers_.status[1]
    assert model.leaderboard_.query("layer == 2").weight.sum() > 0.5
    assert error < 0.7 * single_layer_error
    assert model.score_ == pytest.approx(error, rel=0.25)


def make_discrete_table(row_count, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(4, size=(row_count, 3))
    return values, rng.random(row_count) < 0.41 + 0.06 * values[:, 0]


@pytest.mark.parametrize("repeats", [1, 3, 10])
@pytest.mark.slow
def test_leaking_layer_is_excluded_and_score_is_unbiased(repeats):
    recipe = Recipe([Layer([FOREST], repeats=repeats), Layer([FOREST])], folds=5)
    model = make_estimator(recipe=recipe).fit(*make_discrete_table(1000, 0))
    test_table, test_y = make_discrete_table(20_000, 1)
    second = model.leaderboard_.query("layer == 2")
    assert second.score.item() > 0.6  # the OOF score is inflated by leakage
    assert second.weight.item() == 0
    assert abs(model.score_ - roc_auc_score(test_y, model.predict_proba(test_table)[:, 1])) < 2 * model.score_error_


@pytest.mark.slow
def test_mandatory_layer_is_scored_by_audit():
    recipe = Recipe([Layer([FOREST], repeats=3), Layer([FOREST], keep="always")], folds=5)
    model = make_estimator(recipe=recipe).fit(*make_discrete_table(1000, 0))
    assert model.leaderboard_.query("layer == 2").weight.item() == 1
    assert model.layers_.oof_score[1] > 0.7
    assert model.score_ < 0.6


@pytest.mark.slow
def test_tuning_on_noise_scores_at_chance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150, 50))).add_prefix("x")
    table["code"] = [f"c{number}" for number in rng.integers(120, size=150)]
    recipe = Recipe([Layer([BOOSTER, "linear"], trials=100)], folds=4)
    model = make_estimator(recipe=recipe).fit(table, rng.integers(2, size=150))
    assert len(model.layers_.trials[0]) == 100
    assert {"complete", "pruned"} == {trial["state"] for trial in model.layers_.trials[0]}
    assert abs(model.score_ - 0.5) < 2 * 0.047


@pytest.mark.slow
def test_no_stage_leaks_across_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 10)
    table = pd.DataFrame(rng.normal(size=(100, 4))[groups] + 0.01 * rng.normal(size=(1000, 4))).add_prefix("x")
    table["tag"] = [f"g{group}" for group in groups]
    y = rng.integers(2, size=100)[groups]
    members = [BOOSTER | {"view": "engineered"}, FOREST]
    recipe = Recipe([Layer(members, repeats=2, trials=4), Layer([FOREST])], folds=4)
    model = make_estimator(recipe=recipe).fit(table, y, groups=groups)
    assert model.leaderboard_.score.max() < 0.7
    assert abs(model.score_ - 0.5) < 0.15
    assert make_estimator(recipe=Recipe([Layer([FOREST])], folds=4), time_column=False).fit(table, y).score_ > 0.95


def test_duplicate_rows_warn_with_deduplicated_score():
    table, _ = make_table(rows=200)
    y = np.random.default_rng(0).integers(2, size=200)
    with pytest.warns(AutoStackWarning, match=r"67% of the rows repeat.*scores 0\.[45]"):
        model = make_estimator(recipe=Recipe([Layer([FOREST])])).fit(pd.concat([table] * 3), np.tile(y, 3))
    assert model.score_ > 0.9


class TimeOrderChecker(ClassifierMixin, BaseEstimator):
    """Reads the time from the last column, and asserts that it predicts only later than it trained."""

    def fit(self, X, y):
        self.latest_, self.classes_ = X[:, -1].max(), np.unique(y)
        return self

    def predict_proba(self, X):
        assert len(X) == 1 or X[:, -1].min() > self.latest_
        return np.full((len(X), 2), 0.5)


def test_training_precedes_validation_in_every_layer(monkeypatch):
    monkeypatch.setattr(
        "autostack.fit.profile_model", lambda model: (ModelProfile(), np.ones(1))
    )  # it predicts training rows
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "day": rng.integers(60, size=600)})
    y = table.x + rng.normal(size=600) > 0
    layer = Layer([TimeOrderChecker(), "linear"], repeats=2)
    model = make_estimator(recipe=Recipe([layer, layer], folds=5), time_column="day").fit(table, y)
    assert len(model.leaderboard_) == 4
    is_unvalidated = np.isnan(model.oof_[:, 0])
    assert is_unvalidated.any() and table.day[is_unvalidated].max() < table.day[~is_unvalidated].min()


def test_custom_splitter_is_used_unchanged():
    table, y = make_table("regression")
    model = make_estimator("regression", Recipe([Layer([Ridge()])], combiner="mean"), cv=TimeSeriesSplit(3))
    model.fit(table[["x1", "x2"]], y)
    train, validation = next(TimeSeriesSplit(3).split(table))
    expected = Ridge().fit(table.iloc[train, :2], y[train]).predict(table.iloc[validation, :2])
    np.testing.assert_allclose(model.oof_[validation], expected, atol=1e-5)
    assert np.isnan(model.oof_[train]).all()


@pytest.mark.slow
@pytest.mark.usefixtures("small_learners")
def test_seed_determines_model_for_any_n_jobs():
    table, y = make_table()
    members = [BOOSTER, "xgboost", "linear", "kernel_ridge", {"family": "mlp", "params": {"numbers": "plain"}}]
    recipe = Recipe([Layer(members, repeats=2, trials=8), Layer([BOOSTER], trials=4)], folds=3, refit=True)
    serial, parallel = (make_estimator(recipe=recipe, n_jobs=jobs).fit(table, y) for jobs in (1, 3))
    np.testing.assert_allclose(serial.predict_proba(table), parallel.predict_proba(table), atol=1e-6)
    assert serial.leaderboard_.name.tolist() == parallel.leaderboard_.name.tolist()


class FailingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("injected failure")


def test_failed_learner_is_skipped_with_warning():
    with pytest.warns(AutoStackWarning, match="FailingClassifier.* failed.*injected failure") as warnings:
        model = make_estimator(recipe=Recipe([Layer([FailingClassifier(), FailingClassifier(), "linear"])])).fit(
            *make_table()
        )
    assert len(warnings) == 1 and 'in fit\n    raise RuntimeError("injected' in str(warnings[0].message)
    assert model.leaderboard_.name.tolist() == ["linear"]
    with pytest.warns(AutoStackWarning), pytest.raises(InputError, match="injected failure"):
        make_estimator(recipe=Recipe([Layer([FailingClassifier()])])).fit(*make_table())


@pytest.mark.slow
@pytest.mark.usefixtures("small_learners")
@pytest.mark.parametrize(
    ("name", "task"),
    # The two slowest recipes divide the tasks. The README's job covers `competition` on two classes.
    [
        *product(sorted(set(get_builtin_recipes()) - {"competition", "multi-layer"}), TASKS),
        *[("multi-layer", "binary"), ("multi-layer", "regression"), ("competition", "multiclass")],
    ],
)
def test_builtin_recipe_fits_saves_and_loads(name, task):
    table, y = make_table(task, 200)
    test_table, test_y = make_table(task, 500, seed=1)
    time_limit = {"default": 3, "competition": 8}.get(name)
    fold_count = 5 if name == "holdout-stacking" else 3  # with fewer, its audit has no fold to hold out
    model = make_estimator(task, name, time_limit=time_limit, cv=fold_count).fit(table, y)
    model.save("model")
    np.testing.assert_array_equal(predict_outputs(load("model"), test_table), predict_outputs(model, test_table))
    assert model.score(test_table, test_y) > 0.7
    leaderboard, layers = model.leaderboard_, load_recipe(name).layers
    assert leaderboard.layer.max() >= sum(not layer.optional for layer in layers)
    if layers[-1].keep == "always":
        assert leaderboard[leaderboard.layer == len(layers)].weight.sum() == pytest.approx(1)
    if name == "competition":
        assert (leaderboard.groupby("layer").repeats.max() >= 2).all() and leaderboard.groupby(
            "layer"
        ).trial.count().all()


@pytest.mark.parametrize("combiner", ["mean", "vote", "greedy", "dense", LogisticRegression()])
@pytest.mark.slow
def test_each_combiner_fits(combiner):
    model = make_estimator(recipe=Recipe([Layer([BOOSTER, "linear", FOREST])], folds=3, combiner=combiner))
    test_table, test_y = make_table(seed=1)
    assert model.fit(*make_table()).score(test_table, test_y) > 0.85
    if combiner == "vote":
        assert set(np.round(3 * model.predict_proba(test_table).ravel(), 6)) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("layers: [{repeets: 2}]", r"layers\[0\]\.repeets"),
        ("layers: [{repeats: 0}]", r"layers\[0\]\.repeats"),
        ("layers: [{}, {members: [lightgmb]}]", r"layers\[1\]\.members\[0\].*'lightgbm'"),
        ("layers: [{members: [{family: mlp, params: {widht: 3}}]}]", "widht"),
        ("layers: [{members: [{family: mlp, params: {width: wide}}]}]", "width"),
        ("combiner: auto", "layers"),
        ("layers: [", "YAML"),
        ("layers: [{members: [{estimator: subprocess.Popen}]}]", "trust"),
        ("layers: !!python/object/apply:os.getcwd []", "YAML"),
    ],
)
def test_invalid_recipe_error_names_key(text, pattern, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=pattern):
        make_estimator(recipe="bad.yaml").fit(*make_table())


@pytest.mark.slow
def test_fold_subsampling_keeps_oof_predictions_finite():
    table, y = make_table(rows=30_000)
    model = make_estimator(recipe="default", time_limit=4, n_jobs=2).fit(table, y)
    test_table, test_y = make_table(rows=20_000, seed=1)
    assert np.isfinite(model.oof_).all() and model._result.report.targets[0].scored_rows == 10_000
    assert model.score_ == pytest.approx(roc_auc_score(test_y, model.predict_proba(test_table)[:, 1]), abs=0.005)
