"""Forecasts through Python, the command line and MLflow."""

import json
import runpy
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_estimator, make_panel, make_table, run_cli, run_cli_json
from mlflow.pyfunc import scoring_server
from sklearn.metrics import root_mean_squared_error as rmse

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.learners.chronos import get_pipeline

BOOSTER = {"family": "lightgbm", "level": "seasonal_ratio", "params": {"learning_rate": 0.3}}
MEMBERS = [BOOSTER, {"family": "linear", "level": "recent_ratio"}, "seasonal_naive"]
RECIPE = Recipe([Layer([*MEMBERS, "theta"])])


def fit(table, labels, members=None, task="regression", **options):
    recipe = Recipe([Layer(members)]) if members else RECIPE
    return make_estimator(task, recipe, **{"time_column": "date", "horizon": 12} | options).fit(table, labels)


def split_panel(table, labels):
    is_late = table.date >= np.unique(table.date)[-12]
    return table[~is_late], labels[~is_late], table[is_late], labels[is_late]


@pytest.fixture(scope="module")
def panel():
    return split_panel(*make_panel())


@pytest.fixture(scope="module")
def model(panel):
    return fit(*panel[:2])


def test_trend_and_season_extrapolate_and_the_score_holds(model, panel):
    table, y, future, future_labels = panel
    error = rmse(future_labels, model.predict(future))
    assert error < 0.5 * rmse(future_labels, y[table.date >= "2018"]) and 0.5 < error / model.score_ < 2


@pytest.mark.parametrize("task", ["regression", "binary"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_labels_at_or_after_an_origin_change_no_earlier_oof_prediction(task, seed):
    (table, y), rng = make_panel(seed=seed), np.random.default_rng(seed)
    origin = pd.Timestamp(f"{2018 + seed}-01-01")
    changed = y.where(table.date < origin, rng.permutation(y))
    labels = [y, changed] if task == "regression" else [each % 1 > 0.5 for each in (y, changed)]
    members = None if task == "regression" else ["lightgbm", "linear"]
    before, after = (fit(table, each, members, task).oof_ for each in labels)
    is_covered = table.date < origin + pd.DateOffset(years=1)
    assert np.isfinite(before[is_covered & (table.date >= origin)]).all()
    np.testing.assert_array_equal(before[is_covered], after[is_covered])
    assert seed or not np.array_equal(before, after, equal_nan=True)


def test_scores_by_fold_period_and_entity_equal_their_oracles(model, panel):
    (table, y, *_), scores = panel, model.scores_
    assert scores.score[0] == pytest.approx(model.score_)
    assert (scores.groupby("by").rows.sum() == np.isfinite(model.oof_).sum()).all()
    last_fold, is_last = scores[scores.by == "fold"].iloc[-1], table.date >= "2018"
    assert last_fold.score == pytest.approx(rmse(y[is_last], model.oof_[is_last]))
    assert last_fold.baseline == pytest.approx(rmse(y[is_last], y[table.date.dt.year == 2017]), 1e-5)
    assert scores[scores.by == "period"].value.iloc[-1].endswith("2018-12-01")


def test_standard_error_resamples_periods_not_rows():
    table, y = make_panel(store_count=1)
    copies = pd.concat([table.assign(store=f"s{index}") for index in range(3)])
    errors = [
        fit(*each, ["seasonal_naive"], cv=4, horizon=16).score_error_
        for each in [(table[["date"]], y), (copies, np.tile(y, 3))]
    ]
    assert errors[1] == pytest.approx(errors[0])


def test_forecast_builds_the_rows_that_predict_would_get(model, panel):
    future, forecast = panel[2], model.forecast("1y", level=0.8)
    pd.testing.assert_frame_equal(forecast[["store", "date"]], future.reset_index(drop=True), check_dtype=False)
    np.testing.assert_allclose(forecast.y, model.predict(future))
    np.testing.assert_allclose(forecast[["y_lower", "y_upper"]], model.predict_interval(future, 0.8))
    assert len(model.forecast()) == 48 and len(model.forecast(60)) == 240


def test_intervals_cover_and_widen_with_the_horizon():
    rng, (table, _) = np.random.default_rng(0), make_panel(store_count=60)
    table, y, future, future_labels = split_panel(table, pd.Series(rng.normal(size=(60, 120)).cumsum(axis=1).ravel()))
    lower, upper = fit(table, y, [{"family": "linear", "level": "recent"}]).predict_interval(future, 0.9).T
    widths = (upper - lower).reshape(60, 12).mean(axis=0)
    assert 0.85 < np.mean((lower <= future_labels) & (future_labels <= upper)) < 0.97
    assert (np.diff(widths) > 0).all() and 2 < widths[-1] / widths[0] < 5  # a random walk's ratio is 3.5


def test_prediction_depends_neither_on_the_batch_nor_on_saving(model):
    rows = make_panel(170, 5)[0].sample(30, random_state=0)  # past, future, far future, and a new series
    model.save("model")
    expected, loaded = model.predict(rows), load("model")
    np.testing.assert_allclose([loaded.predict(rows.iloc[[index]])[0] for index in range(30)], expected, rtol=1e-5)


def test_history_moves_the_origin_without_a_refit(model, panel):
    *_, future, future_labels = panel
    is_early, doubled = future.date < "2019-09", 2 * future_labels
    history, before = (future[is_early], doubled[is_early]), model.predict(future)
    updated = model.predict(future[~is_early], history=history)
    assert (updated > 1.15 * before[~is_early]).all()
    assert model.forecast(1, history=history).date[0] == pd.Timestamp("2019-09-01")
    is_first = future.date == future.date.min()  # a row reads neither its own label nor a later one
    np.testing.assert_allclose(model.predict(future, history=(future, doubled))[is_first], before[is_first], rtol=0.02)
    np.testing.assert_array_equal(model.predict(future), before)
    new_store = future[future.store == "s3"].assign(store="new")
    new_history = new_store[:8], doubled[new_store.index][:8]
    assert model.predict(new_store[8:], history=new_history).min() > 2 * model.predict(new_store[8:]).max()


@pytest.mark.parametrize(
    ("date", "label", "message"), [("soon", 3, "no time in 'date'"), ("2019-01", "ca. 3", "ca. 3")]
)
def test_unusable_history_row_is_reported(model, panel, date, label, message):
    history = pd.DataFrame({"store": ["s0"], "date": [date]}), [label]
    with pytest.warns(AutoStackWarning, match=message):
        np.testing.assert_array_equal(model.predict(panel[2], history), model.predict(panel[2]))


def test_missing_periods_and_short_or_new_series_are_predicted():
    table, y = make_panel(store_count=10)
    starts = (
        table.store.map({"s7": "2018-06", "s8": "2018-12", "s9": "2019-01"}).fillna("2010").astype("datetime64[us]")
    )
    is_kept = (table.date >= starts) & (np.random.default_rng(0).random(len(y)) > 0.1)
    table, y, future, future_labels = split_panel(table[is_kept], y[is_kept])
    model = fit(table, y)
    errors = np.abs(np.log(model.predict(future) / future_labels))
    assert errors[future.store < "s7"].mean() < 0.05 and errors[future.store == "s7"].mean() < 0.3
    assert np.isfinite(errors).all() and model.scores_.query("by == 'entity'").value.tolist() == ["known", "new"]


def test_non_negative_target_gets_no_negative_forecast_or_bound():
    table, _ = make_panel()
    y = np.maximum(0, np.tile(np.linspace(100, 2, 120), 4) + np.random.default_rng(0).normal(size=480))
    forecast = fit(table, y, [{"family": "linear", "level": "recent"}]).forecast(24, level=0.9)
    assert forecast[["target", "target_lower"]].min().tolist() == [0, 0]


def test_irregular_events_with_classes_learn_from_each_entity():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024") + pd.to_timedelta(np.sort(rng.integers(3e7, size=4000)), "s")
    table = pd.DataFrame({"date": times, "user_id": rng.integers(300, size=4000), "x": rng.random(4000)})
    y = np.where(rng.random(4000) < 0.8, rng.integers(3, size=300)[table.user_id], rng.integers(3, size=4000))
    model = fit(table[:3500], y[:3500], ["linear"], "multiclass", horizon="30d")
    assert np.mean(model.predict(table[3500:]) == y[3500:]) > 0.8
    with pytest.raises(InputError, match="evenly spaced"):
        model.forecast()


def test_each_target_reads_its_own_history(panel):
    table, y, future, future_labels = panel
    predictions = fit(table, pd.DataFrame({"a": y, "b": 1000 - y}), MEMBERS).predict(future)
    assert np.abs(predictions - np.column_stack([future_labels, 1000 - future_labels])).mean() < 5


@pytest.mark.parametrize("family", ["theta", "ets"])
def test_statistical_member_equals_statsmodels(family, panel):
    from statsmodels.tsa.api import ETSModel
    from statsmodels.tsa.forecasting.theta import ThetaModel

    table, y = (each[:108] for each in panel[:2])
    oracle = ThetaModel(y, period=12).fit()
    if family == "ets":
        oracle = ETSModel(y, "mul", "add", True, "mul", 12, initialization_method="heuristic").fit(disp=False)
    model = make_estimator("regression", Recipe([Layer([family])], combiner="mean"), time_column="date", horizon=12)
    np.testing.assert_allclose(model.fit(table[["date"]], y).forecast(40).y, oracle.forecast(40), rtol=0.02)


def test_requests_that_cannot_be_met_name_their_cause(panel):
    table, y = panel[:2]
    with pytest.raises(InputError, match="future values of 'price'"):
        fit(table.assign(price=np.random.default_rng(0).random(len(y)), size=table.store + "!"), y, MEMBERS).forecast()
    with pytest.warns(AutoStackWarning, match="too short to validate a horizon of 10y"):
        fit(table, y, ["seasonal_naive"], horizon="10y")
    plain_table, plain_labels = make_table("regression")
    with pytest.raises(InputError, match="history requires a model that forecasts"):
        make_estimator("regression").fit(plain_table, plain_labels).predict(plain_table, (plain_table, plain_labels))
    with pytest.warns(AutoStackWarning), pytest.raises(InputError, match="requires a time column"):
        make_estimator("regression", Recipe([Layer(["theta"])])).fit(plain_table, plain_labels)


def test_commands_write_keys_and_dates_and_agree_with_python(model, panel):
    *_, future, future_labels = panel
    model.save("model")
    future.to_csv("future.csv", index=False)
    future.assign(y=future_labels)[future.date < "2019-04"].to_csv("history.csv", index=False)
    run_cli("predict", "model", "future.csv", "--out", "p.csv", "--history", "history.csv")
    history = pd.read_csv("history.csv")
    expected = pd.read_csv("future.csv").assign(y=model.predict(future, (history, history.y)))
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected)
    run_cli("forecast", "model", "--out", "f.csv", "--horizon", "2mo", "--interval", 0.8)
    pd.testing.assert_frame_equal(
        pd.read_csv("f.csv", parse_dates=["date"]), model.forecast(2, level=0.8), check_dtype=False
    )
    assert (
        "lacks the target" in run_cli("forecast", "model", "--out", "f.csv", "--history", "future.csv", status=2).stderr
    )
    report = Path("model/report.html").read_text()
    assert "<h3>Backtest</h3>" in report and 'class="forecast"' in report
    explanation = model.explain(future, future_labels, rows=2, time_limit=1.5)
    assert explanation.importance.column[0] == "store"
    np.testing.assert_allclose(
        explanation.contributions[["(base)", "store", "date"]].sum(axis=1), model.predict(future[:2])
    )


def test_submit_takes_its_horizon_from_the_test_file_and_blend_keeps_forecasting(model, panel):
    table, y, future, future_labels = panel
    Path("competition").mkdir()
    table.assign(y=y).to_csv("competition/train.csv", index_label="id")
    future.to_csv("competition/test.csv", index_label="id")
    future.assign(y=0.0).y.to_csv("competition/sample_submission.csv", index_label="id")
    Path("other.yaml").write_text(Recipe([Layer(["linear"])]).to_yaml())
    result = run_cli("submit", "competition", "--metric", "rmse", "--recipe", "other.yaml", "--no-tracking")
    assert "the test rows come later; series by 'store'; horizon 1y" in result.stderr
    assert rmse(future_labels, pd.read_csv("submission.csv").y) < 6
    model.save("first")
    run_cli("blend", "first", "model", "--no-tracking")
    forecast = load("blend").forecast(level=0.8)
    assert rmse(future_labels, forecast.y) < 6 and (forecast.y_lower < forecast.y).all()
    assert load("blend").scores_.baseline[0] == pytest.approx(model.scores_.baseline[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_mlflow_serves_history_and_forecasts_and_compare_separates_schemes(panel):
    table, y, future, future_labels = panel
    model = fit(table, y, tracking=True)
    served = mlflow.pyfunc.load_model(f"runs:/{model.run_id_}/model")
    rows = future.assign(y=future_labels.where(future.date < "2019-04"), date=future.date.astype(str))

    def send_request(**params):
        request = json.dumps({"dataframe_records": json.loads(rows.to_json(orient="records")), "params": params})
        response = scoring_server.invocations(request, "application/json", served, served.metadata.get_input_schema())
        return json.loads(response.response)["predictions"]

    np.testing.assert_allclose(send_request(), model.predict(future))
    np.testing.assert_allclose(send_request(history=True), model.predict(future, (future, rows.y)))
    np.testing.assert_allclose(pd.DataFrame(send_request(horizon="3mo")).y, model.forecast(3).y)
    fit(table, y, ["linear"], tracking=True, horizon=1)
    fit(table, y, ["linear"], tracking=True, horizon=None, time_column=False)
    assert [run["group"] for run in run_cli_json("compare")["runs"]] == [1, 2, 3]


@pytest.mark.slow
def test_default_recipe_forecasts_without_options_and_its_student_does_too(panel):
    table, y, future, future_labels = panel
    with pytest.warns(AutoStackWarning, match="come later by 'date'"):
        model = make_estimator("regression", "default", time_limit=4).fit(table, y)
    naive_error = rmse(future_labels, y[table.date >= "2018"])
    assert rmse(future_labels, model.predict(future)) < 0.6 * naive_error
    assert rmse(future_labels, model.distill(table, y, 4).predict(future)) < 0.7 * naive_error


@pytest.mark.slow
def test_pretrained_member_equals_its_library_and_a_saved_one_needs_no_download(panel, monkeypatch):
    chronos, torch = pytest.importorskip("chronos"), pytest.importorskip("torch")
    (table, y, future, _), name = panel, "amazon/chronos-bolt-tiny"
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip("the model hub cannot be reached")
    recipe = Recipe([Layer([{"family": "chronos", "params": {"model": name}}])], combiner="mean")
    make_estimator("regression", recipe, time_column="date", horizon=12).fit(table, y).save("model")
    series = torch.tensor(y.to_numpy(np.float32).reshape(4, -1))
    pipeline = chronos.BaseChronosPipeline.from_pretrained(name)
    expected = pipeline.predict_quantiles(series, 12, [0.1, 0.3, 0.5, 0.7, 0.9])[0].mean(axis=2).ravel()
    model = make_estimator("regression", "default", time_limit=30, time_column="date", forecast_model=name)
    monkeypatch.setattr("autostack.search.portfolio._read_portfolios", get_small_portfolios)
    assert "chronos" in model.set_params(recipe=Recipe([Layer()])).fit(table, y).leaderboard_.name.tolist()
    monkeypatch.setattr("autostack.learners.chronos.get_pipeline", pytest.fail)
    np.testing.assert_allclose(load("model").predict(future), expected, rtol=1e-4)


def get_small_portfolios():
    return {"first_layer": [{"name": "linear", "gains": [1, 1], "config": {"family": "linear"}}]} | {
        key: [] for key in ("baselines", "forecasting")
    }


def test_pretrained_model_without_its_extra_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(InputError, match="requires the extra"):
        fit(*make_panel(), forecast_model="amazon/chronos-2")


@pytest.mark.slow
def test_saved_model_cannot_cause_a_download():
    pytest.importorskip("chronos")
    with pytest.raises(InputError, match="Prediction downloads nothing"):
        get_pipeline("example/absent-model")


@pytest.mark.slow
def test_example_runs(capsys):
    with pytest.warns(AutoStackWarning, match="series by 'store'; horizon 13w"):
        runpy.run_path(ROOT / "examples/forecast.py")
    assert "units_upper" in capsys.readouterr().out


@pytest.mark.slow
def test_loaded_forecast_resumes_and_takes_a_second_layer(model, panel):
    model.save("model")
    resumed = load("model").set_params(warm_start=True).fit(*panel[:2])
    np.testing.assert_allclose(resumed.forecast().y, model.forecast().y, rtol=0.01)
    recipe = Recipe([Layer(MEMBERS), Layer(["linear"], start_from_below=True, keep="always")])
    stacked = make_estimator("regression", recipe, time_column="date", horizon=12).fit(*panel[:2])
    assert stacked.layers_.audit_rows[1] > 0 and rmse(panel[3], stacked.predict(panel[2])) < 2 * model.score_
