"""Decisions, evaluation, paired tests, drift and reason codes."""

import sys
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from helpers import (
    TASKS,
    make_estimator,
    make_table,
    predict_outputs,
    run_cli,
    run_cli_json,
    run_quick_fit,
    write_table,
)
from mlflow import MlflowClient
from sklearn import metrics

from autostack import AutoStackWarning, InputError, Layer, Recipe, blend, compare, load
from autostack.analysis import reasons
from autostack.analysis.tree_shapley import compute_tree_shapley_values

STUMP = Recipe([Layer([{"family": "tree", "params": {"max_depth": 1}}])], folds=3, name="stump")


@pytest.fixture(scope="module")
def models():
    def fit_model(task):
        table, y = make_table(task, 1000)
        return make_estimator(task).fit(table.assign(noise=np.arange(1000) * 37 % 101), y)

    return {task: fit_model(task) for task in TASKS}


def make_new_rows(task="binary", rows=500, seed=1):
    table, y = make_table(task, rows, seed)
    return table.assign(noise=np.random.default_rng(seed).integers(101, size=rows)), y


@pytest.mark.parametrize("positive", ["a", "b"])
def test_costs_set_the_threshold(positive):
    table, y = make_table(rows=600)
    model = make_estimator(costs={"fp": 1, "fn": 4}, pos_label=positive).fit(table, y)
    model.save("model")
    assert (
        model.threshold_
        == load("model").threshold_
        == blend([model, "model"], tracking=False).threshold_
        == pytest.approx(0.2)
    )
    probabilities = model.predict_proba(table)[:, "ab".index(positive)]
    np.testing.assert_array_equal(is_flagged := model.predict(table) == positive, probabilities > 0.2)
    cost = np.mean((is_flagged & (y != positive)) + 4 * (~is_flagged & (y == positive)))
    assert model.evaluate(table, y).metrics.set_index("metric").score["cost"] == pytest.approx(cost)
    model.threshold_ = 0.9
    model.save("model")
    np.testing.assert_array_equal(load("model").predict(table) == positive, probabilities > 0.9)


def test_commands_take_costs_thresholds_and_kept_columns():
    table, y = write_table()
    assert run_quick_fit("--cost-fn", 9, "--positive", "b")["threshold"] == pytest.approx(0.1)
    run_cli("predict", "model", "train.csv", "--out", "out.csv", "--threshold", 0.7, "--keep", "c,y", "--reasons", 2)
    output = pd.read_csv("out.csv")
    assert list(output)[:5] == ["c", "y_input", "y", "reason_1", "reason_1_value"] and output.y_input.equals(y)
    np.testing.assert_array_equal(output.y == "b", load("model").predict_proba(table)[:, 1] > 0.7)
    assert "from 0 to 1" in run_cli("evaluate", "model", "train.csv", "--threshold", 7, status=2).stderr
    with pytest.raises(InputError, match="two classes"):
        make_estimator("regression", costs={"fp": 1, "fn": 2}).fit(*make_table("regression"))
    with pytest.raises(InputError, match="positive numbers"):
        make_estimator(costs={"fp": 0, "fn": 2}).fit(table, y)


def test_reasons_are_escaped_only_in_formats_that_spreadsheets_open():
    table, y = make_table("binary")
    table = table.assign(code=np.where(y == "b", "=yes", "=no"))
    with pytest.warns(UserWarning, match="almost perfectly"):
        make_estimator().fit(table, y).save("model")
    table.head(5).to_csv("new.csv", index=False)
    for path, read_output, prefix in [("out.pq", pd.read_parquet, "="), ("out.csv", pd.read_csv, "'=")]:
        run_cli("predict", "model", "new.csv", "--out", path, "--reasons", 1)
        assert read_output(path).reason_1_value.str.startswith(prefix).all()


def test_evaluation_equals_scikit_learn(models):
    model, (table, y) = models["binary"], make_new_rows()
    evaluation, is_positive = model.evaluate(table, y, by=["c", "x2"]), y == model.pos_label_
    scores, is_flagged = (
        model.predict_proba(table)[:, "ab".index(model.pos_label_)],
        model.predict(table) == model.pos_label_,
    )
    expected = {
        "roc_auc": metrics.roc_auc_score(is_positive, scores),
        "brier": metrics.brier_score_loss(is_positive, scores),
        "precision": metrics.precision_score(is_positive, is_flagged),
        "recall": metrics.recall_score(is_positive, is_flagged),
    }
    actual = evaluation.metrics.set_index("metric")
    np.testing.assert_allclose(actual.score[list(expected)], list(expected.values()), rtol=1e-5)
    accuracy = actual.score["accuracy"]
    assert actual.error["accuracy"] == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / len(y)), rel=0.3)
    top = np.argsort(-scores)[:50]
    assert evaluation.lift.lift[0] == pytest.approx(is_positive[top].mean() / is_positive.mean())
    assert evaluation.calibration.predicted.iloc[-1] == pytest.approx(scores[top].mean())
    segments, is_red = evaluation.segments.set_index("value"), table.c == "red"
    assert segments.score["red"] == pytest.approx(metrics.roc_auc_score(is_positive[is_red], scores[is_red]))
    assert evaluation.segments.groupby("by").rows.sum().tolist() == [500, 500]


def test_errors_resample_whole_groups():
    table, y = make_table("regression", 40)
    copies = table.assign(y=y, patient=range(40)).loc[table.index.repeat(25)]
    make_table("regression", 200, 1)[0].assign(y=np.arange(200) % 7, patient=np.arange(200) // 4).to_csv(
        "train.csv", index=False
    )
    run_quick_fit("--group", "patient", "--task", "regression")
    errors = [load("model").evaluate(rows).metrics.error[0] for rows in (copies, copies.drop(columns="patient"))]
    assert errors[0] == pytest.approx(5 * errors[1], rel=0.4)


def test_paired_test_names_one_winner_or_none(models):
    table, y = make_new_rows(rows=800)
    stump, twin = (
        make_estimator(**options).fit(*make_new_rows(rows=1000, seed=0)) for options in ({"recipe": STUMP}, {})
    )
    ranking = compare({"stump": stump, "stack": models["binary"]}, test=(table, y))
    assert ranking[["name", "verdict"]].to_numpy().tolist() == [["stack", "best"], ["stump", "worse"]]
    assert ranking.score[1] == pytest.approx(metrics.roc_auc_score(y, stump.predict_proba(table)[:, 1]))
    assert ranking.settings[1]["recipe"] == "stump"
    for name, model in {"first": models["binary"], "twin": twin, "stump": stump}.items():
        model.save(name)
    table.assign(y=y).to_csv("test.csv", index=False)
    assert "are within noise" in run_cli("compare", "first", "twin", "stump", "--test", "test.csv").stdout
    assert [run["verdict"] for run in run_cli_json("compare", "twin", "stump")["runs"]] == ["best", "worse"]
    with pytest.raises(InputError, match="other targets or classes"):
        compare([stump, models["multiclass"]], test=(table, y))


@pytest.mark.parametrize("task", TASKS)
def test_drift_warning_names_only_columns_that_moved_and_matter(models, task):
    model = models[task]
    for seed, rows in enumerate([30, 60, 200, 3000], 1):
        table = make_new_rows(task, rows, seed)[0]
        model.predict(table.assign(noise=table.noise * 100))  # a warning would fail the test
    changes = {
        "above the training range|below the training range": table.x1 * 100,
        "higher values": table.x1 + 0.7,
        "% missing": table.x1.where(table.index % 2 == 0),
    }
    for text, values in changes.items():
        with pytest.warns(AutoStackWarning, match=f"drifted.*'x1'.*({text})"):
            predict_outputs(model, table.assign(x1=values))
    drift = model.detect_drift(table.assign(noise=table.noise * 100, c=table.c.replace("red", "purple"))).set_index(
        "column"
    )
    assert drift.drifted[["noise", "c", "x1"]].tolist() == [True, True, False] and "new levels" in drift.change["c"]


def test_psi_has_its_closed_form(models):
    training, table = make_table(rows=1000)[0].c, make_new_rows(rows=900)[0]
    table.loc[:300, "c"] = "red"
    expected, actual = (each.value_counts(normalize=True) for each in (training, table.c))
    psi = models["binary"].detect_drift(table).set_index("column").psi["c"]
    assert psi == pytest.approx(((actual - expected) * np.log(actual / expected)).sum(), rel=1e-4)


@pytest.mark.slow
def test_monitor_logs_a_named_and_tagged_run(models):
    models["binary"].save("model")
    table, y = make_new_rows()
    table.assign(x1=table.x1 * 100, y=y).to_csv("may.csv", index=False)
    result = run_cli_json("monitor", "model", "may.csv", "--name", "may", "--tag", "team=risk=eu")
    run = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}").get_run(result["run_id"])
    assert (run.info.run_name, run.data.tags["team"]) == ("may", "risk=eu")
    assert run.data.metrics["score"] == result["score"] < result["expected_score"]
    assert result["columns"][1]["column"] == "x1" and result["drifted_columns"] == 1
    run_cli("predict", "model", "may.csv", "--out", "out.csv", warning="drifted.*'x1'").stderr.index("drifted")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_surrogate_reasons_match_the_stacks_own(models, task, monkeypatch):
    model, table = models[task], make_new_rows(task, 60)[0]
    table.index += 1000
    monkeypatch.setattr(reasons, "_MAX_STACK_MICROSECONDS", np.inf)
    exact = model.get_reasons(table, 9)
    monkeypatch.setattr(reasons, "_MAX_STACK_MICROSECONDS", 0)
    approximate = model.get_reasons(table, 2)
    assert approximate.index.equals(table.index) and 0.95 < approximate.attrs["fidelity"] < 1
    assert np.mean(exact.reason_1 == approximate.reason_1) > 0.85
    rows = approximate[approximate.reason_1 == "x1"]
    np.testing.assert_allclose(rows.reason_1_value.astype(float), table.x1[rows.index])
    if task == "regression":  # Shapley values sum to the prediction less a constant
        assert np.ptp(model.predict(table) - exact.filter(like="effect").sum(axis=1)) < 1e-4


def test_notebook_accessors(models):
    model, table = models["regression"], make_new_rows("regression")[0]
    assert model.feature_importances_.argsort()[[0, -1]].tolist() == [3, 0]
    members = model.leaderboard_.query("weight > 0")
    outputs = np.column_stack([model.predict_member(table, name) for name in members.name])
    assert np.corrcoef(outputs @ members.weight, model.predict(table))[0, 1] > 1 - 1e-9
    assert "Partial dependence on x1" in str(model.plot("dependence")) and "Score by segment" in str(model.report_)
    assert model.plot("residuals")._repr_html_().startswith("<iframe sandbox")
    with pytest.raises(InputError, match="plot 'roc'"):
        model.plot("roc")


def test_notebook_shows_a_progress_bar(monkeypatch):
    shown = []
    handle = SimpleNamespace(display=lambda data, raw: shown.append(data["text/html"]))
    handle.update = handle.display
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(DisplayHandle=lambda: handle))
    make_estimator().fit(*make_table(rows=60))
    assert "<progress" in shown[0] and "2 results" in shown[-2] and not shown[-1]


def test_blend_refuses_outside_predictions_on_another_scale():
    table, y = make_table("regression")
    table.assign(y=(y := np.exp(y / 3 + 5)), id=range(300)).to_csv("train.csv", index=False)
    run_quick_fit()
    for name, values in {"right": y * 1.01, "log": np.log(y)}.items():
        pd.DataFrame({"id": range(300), "y": values}).to_csv(f"{name}.csv", index=False)
    blend(["model"], external=[("right.csv", "right.csv")], tracking=False)
    for files in [("log.csv", "log.csv"), ("right.csv", "log.csv")]:
        with pytest.raises(InputError, match=r"log\.csv is not on the scale"):
            blend(["model"], external=[files], tracking=False)


def test_tree_shapley_values_equal_their_definition():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(300, 3)), rng.integers(5, size=300)]).astype(np.float32)
    dataset = lightgbm.Dataset(values, values.prod(axis=1) + values[:, 3] % 2, categorical_feature=[3])
    booster = lightgbm.train(
        {"max_depth": 5, "min_data_in_leaf": 3, "min_data_per_group": 3, "verbosity": -1}, dataset, 8
    )
    rows, background, sources, expected = values[:6], values[-7:], np.array([0, 1, 1, 2]), np.zeros((6, 3))
    for order in permutations(range(3)):
        masks = [np.isin(sources, order[:count]) for count in range(4)]
        means = [[booster.predict(np.where(mask, row, background)).mean() for mask in masks] for row in rows]
        expected[:, order] += np.diff(means) / 6
    np.testing.assert_allclose(compute_tree_shapley_values(booster, rows, background, sources, 3), expected, atol=1e-9)


def test_levels_of_few_rows_show_no_drift():
    rng = np.random.default_rng(0)
    train, test = (
        pd.DataFrame({"code": [f"c{each}" for each in rng.integers(500, size=2500)], "x": rng.random(2500)})
        for _ in "ab"
    )
    model = make_estimator("regression", STUMP).fit(train, train.x + rng.random(2500))
    assert model.detect_drift(test).set_index("column").psi["code"] < 0.02
