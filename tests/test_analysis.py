import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    COMMAND,
    TASKS,
    get_free_port,
    make_estimator,
    make_table,
    predict_outputs,
    run_cli,
    run_cli_json,
    run_quick_fit,
    run_server,
    write_table,
)
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright
from tracking_helpers import log_directory, log_estimator

from autostack import Layer, Recipe, compare
from autostack.analysis.comparison import group_runs
from autostack.tracking.history import LoggedRun, get_pairing


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()


@pytest.mark.slow
def test_compare_ranks_runs_and_tests_their_differences():
    table, y = make_table(rows=1000)
    weak = Recipe([Layer([{"family": "tree", "params": {"max_depth": 1}}])], folds=3, name="weak")
    variants = ({}, {"random_state": 1}, {"recipe": weak}, {"fold_seed": 1})
    ids = [log_estimator(make_estimator(**options).fit(table, y)) for options in variants]
    regression_id = log_estimator(make_estimator("regression").fit(*make_table("regression")))
    runs = compare(ids[:3])
    assert runs.verdict.tolist() == ["best", "within noise", "worse"] and runs.run_id[2] == ids[2]
    assert set(runs.settings[0]) == {"seed", "recipe"}
    assert compare([ids[0][:8], ids[3]]).verdict[1] == "other folds"
    rows = run_cli_json("compare")["runs"]
    assert [run["group"] for run in rows] == [1, 1, 1, 1, 2] and rows[-1]["run_id"] == regression_id
    assert [run["score"] for run in rows[:4]] == sorted((run["score"] for run in rows[:4]), reverse=True)
    assert "worse" in run_cli("compare", ids[0], "weak").stdout
    assert "'nothing'" in run_cli("compare", "nothing", status=2).stderr


def test_runs_with_different_kinds_of_fold_are_not_ranked_together():
    def make_run(name, kind, fingerprint, **columns):
        params = {"labels_fingerprint": "y", "metric": "rmse", "folds": f"5 {kind}", "folds_fingerprint": fingerprint}
        return LoggedRun(name, name, params | columns, {}, {})

    runs = [
        *(make_run("shuffled", "shuffled", "a"), make_run("reseeded", "shuffled", "b")),
        *(make_run("store", "group", "c", group="store"), make_run("store-reseeded", "group", "d", group="store")),
        *(make_run("store-released", "group", "c"), make_run("region", "group", "e", group="region")),
        make_run("time", "forward-in-time", "f", time_column="day"),
        *(make_run("given", "given", "g"), make_run("other-given", "given", "h")),
    ]
    groups = [" ".join(run.name for run in group) for group in group_runs(runs)]
    assert groups == [
        "shuffled reseeded",
        "store store-reseeded store-released",
        "region",
        "time",
        "given",
        "other-given",
    ]


@pytest.mark.parametrize(("metric", "group_count"), [("f1", 2), ("roc_auc", 1)])
@pytest.mark.slow
def test_runs_are_ranked_apart_if_their_metric_depends_on_their_positive_class(metric, group_count):
    models = [make_estimator(metric=metric, pos_label=label).fit(*make_table(rows=60)) for label in "ab"]
    reports = [model._result.report for model in models]
    assert len(group_runs([LoggedRun("", "", each.params, {}, get_pairing(each)) for each in reports])) == group_count


@pytest.mark.slow
def test_targets_with_different_metrics_are_compared_separately():
    table, y = make_table()
    table.assign(y=y, amount=1000 * make_table("regression")[1]).to_csv("train.csv", index=False)
    ids = {}
    for name, options in {"full": [], "weak": ["--drop", "x1"]}.items():
        run_quick_fit("--target", "amount", "--out", name, *options)
        ids[name] = log_directory(name, name)
    runs, targets = compare(), json.loads(Path("full/autostack.json").read_text())["summary"]["targets"]
    rows = [
        [metric, name, verdict]
        for metric in ("roc_auc", "rmse")
        for name, verdict in [("full", "best"), ("weak", "worse")]
    ]
    assert runs[["metric", "name", "verdict"]].to_numpy().tolist() == rows
    assert runs.score[runs.name == "full"].tolist() == [target["score"] for target in targets]
    metrics = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}").get_run(ids["full"]).data.metrics
    assert "score" not in metrics and metrics["amount_rmse"] == targets[1]["score"]
    assert "roc_auc+rmse" not in Path("full/report.html").read_text()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_explain_ranks_informative_columns_and_sums_to_the_prediction(task):
    def make_noisy_table(seed):
        table, y = make_table(task, 1500, seed)
        noise = np.random.default_rng(seed + 10).normal(size=(1500, 2))
        return table.assign(noise=noise[:, 0], when=pd.to_datetime(noise[:, 1] * 100, unit="D")), y

    model, (table, y) = make_estimator(task).fit(*make_noisy_table(0)), make_noisy_table(1)
    explanation = model.explain(table[:600], y[:600], rows=20)
    importance = explanation.importance.set_index("column")
    assert importance.index[0] == "x1" and set(importance.index[:3]) == {"x1", "x2", "c"}
    assert importance.importance[["noise", "when"]].abs().max() < 0.02 * importance.importance["x1"]
    assert importance.error["x1"] > 0
    outputs = predict_outputs(model, table[:20])
    expected = outputs if task == "regression" else outputs[:, 1] if task == "binary" else outputs.max(axis=1)
    np.testing.assert_allclose(explanation.contributions[["(base)", *table]].sum(axis=1), expected, atol=1e-5)


def test_contributions_of_a_linear_model_have_their_closed_form():
    table, _ = make_table()
    table = table[["x1", "x2"]]
    recipe = Recipe([Layer([{"family": "linear", "params": {"alpha": 0.0}}])], combiner="mean")
    model = make_estimator("regression", recipe).fit(table, 3 * table.x1 - table.x2)
    contributions = model.explain(table[:10]).contributions[["x1", "x2"]]
    np.testing.assert_allclose(np.diff(contributions, axis=0), np.diff(table[:10], axis=0) * [3, -1], atol=1e-4)


def test_explain_command_prints_importance_and_writes_contributions():
    make_estimator().fit(*write_table(rows=100)).save("model")
    result = run_cli("explain", "model", "train.csv", "--rows", 5, "--out", "contributions.csv")
    assert result.stdout.splitlines()[3].startswith("x1")
    assert len(pd.read_csv("contributions.csv")) == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These columns have no information")
def test_report_escapes_user_text_in_a_browser(page):
    table, y = make_table("multiclass")
    script = "<script>alert(1)</script>"
    y = y.map({"a": "<script>", "b": "=1+1", "c": "c"}).rename(script)
    recipe = Recipe([Layer([{"family": "lightgbm", "name": "=cmd"}]), Layer(["linear"], keep="always")], folds=3)
    table = table.rename(columns={"x1": "<img src=x>"}).assign(**{script + "!": 1})
    make_estimator(recipe=recipe).fit(table, y).save("model")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("model/report.html").resolve().as_uri())
    text = page.inner_text("body")
    assert all(each in text for each in [script, "=1+1", "<img src=x>", "Calibration", "linear_L2", "in the audit"])
    assert page.locator("script, img").count() == 0 and page.locator("svg").count() >= 5 and len(requests) == 1
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "'=cmd" in Path("model/leaderboard.csv").read_text()


@pytest.mark.slow
def test_mlflow_ui_shows_the_run_its_layers_and_its_model(page):
    recipe = Recipe([Layer(["linear"]), Layer(["linear"])], folds=2, name="two-layers")
    run_id = log_estimator(make_estimator(recipe=recipe).fit(*make_table()))
    port = get_free_port()
    with run_server([*COMMAND, "ui", "--port", port], port) as address:
        page.route("**/*", lambda route: route.continue_() if route.request.url.startswith(address) else route.abort())
        page.goto(f"{address}/#/experiments/1/runs/{run_id}")
        for text in ("two-layers", "data_fingerprint", "layer 1", "layer 2", "Logged models (1)"):
            page.get_by_text(text).first.wait_for(timeout=60_000)
