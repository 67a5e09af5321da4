import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_estimator, make_table, predict_outputs, run_quick_fit
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from autostack import AutoStackWarning, InputError, Layer, Recipe, load

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a repeated row can fall in several folds, a weighted one cannot",
    "check_sample_weight_equivalence_on_sparse_data": "as on dense data",
    "check_supervised_y_no_nan": "rows without a usable label are dropped, with a warning",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.slow
def test_scikit_learn_estimator_checks(task):
    recipe = Recipe([Layer([{"family": "linear", "params": {"alpha": 1.0}}])], folds=2, combiner="mean")
    check_estimator(make_estimator(task, recipe), expected_failed_checks=EXPECTED_FAILURES)


def test_estimator_works_in_pipeline():
    table, y = make_table()
    pipeline = make_pipeline(StandardScaler(), make_estimator()).fit(table[["x1", "x2"]], y)
    assert pipeline.score(table[["x1", "x2"]], y) > 0.85


@pytest.mark.parametrize("labels", [[True, False], [-1, 1], ["yes", "no"], ["01", "02"], [0.0, 1.0], ["None", "Mild"]])
def test_labels_keep_their_type_through_save_and_load(labels):
    table, y = make_table()
    y = np.array(labels)[(y == "b").astype(int)]
    make_estimator().fit(table, y).save("model")
    model = load("model")
    assert model.classes_.tolist() == sorted(labels)
    assert (model.predict(table) == y).mean() > 0.85


def test_twelve_classes_are_in_numeric_order():
    table, signal = make_table("regression", 600)
    y = pd.qcut(signal, 12, labels=False)
    model = make_estimator().fit(table, y)
    assert model.classes_.tolist() == list(range(12))
    assert np.corrcoef(model.predict_proba(table) @ model.classes_, y)[0, 1] > 0.9


def test_unlabelled_rows_are_dropped_and_others_stay_aligned():
    table, y = make_table("regression")
    weights, groups = np.linspace(1, 2, 300), np.arange(300) // 3
    partial_y = y.mask(y.index % 10 == 0).mask(y.index == 5, np.inf)
    with pytest.warns(AutoStackWarning, match="31 of 300 rows"):
        model = make_estimator("regression").fit(table, partial_y, weights, groups)
    is_labelled = np.isfinite(partial_y).to_numpy()
    reference = make_estimator("regression").fit(
        table[is_labelled], y[is_labelled], weights[is_labelled], groups[is_labelled]
    )
    np.testing.assert_allclose(model.oof_[is_labelled], reference.oof_, atol=1e-5)
    assert np.isnan(model.oof_[~is_labelled]).all()


def test_five_positives_fit_and_single_class_raises():
    table, signal = make_table("regression", 555)
    assert make_estimator(cv=8).fit(table, signal.rank() > 550).score_ > 0.9
    with pytest.raises(InputError, match="only one class"):
        make_estimator().fit(table, np.zeros(555))


@pytest.mark.parametrize("invalid_weight", [-1, np.nan])
def test_invalid_sample_weight_raises(invalid_weight):
    with pytest.raises(InputError, match="row 3"):
        make_estimator().fit(*make_table(), sample_weight=np.where(np.arange(300) == 2, invalid_weight, 1))


def test_prediction_accepts_other_dtypes_and_containers():
    table, y = make_table()
    table = table.assign(count=(table.x1 * 3).round().astype(int), flag=table.x2 > 0)
    model = make_estimator().fit(table, y)
    expected = predict_outputs(model, table)
    converted = table.astype({"count": "Int64", "flag": float, "c": "category", "x1": str}).assign(extra=1)
    np.testing.assert_allclose(predict_outputs(model, converted), expected, atol=1e-6)
    np.testing.assert_allclose(predict_outputs(model, pl.from_pandas(table)), expected, atol=1e-6)
    np.testing.assert_allclose(predict_outputs(model, table.to_numpy()), expected, atol=1e-6)
    converted.loc[0, ["count", "flag"]] = None
    np.testing.assert_allclose(predict_outputs(model, converted)[1:], expected[1:], atol=1e-6)
    with pytest.warns(AutoStackWarning, match="'x1', 'tall'"):
        model.predict(table.assign(x1="tall"))
    with pytest.raises(InputError, match="'x2'"):
        model.predict(table.drop(columns="x2"))


def test_uninformative_and_leaking_columns_warn():
    table, y = make_table()
    table, y = table.iloc[np.argsort(y)].reset_index(drop=True), y.sort_values().reset_index(drop=True)
    uninformative = pd.DataFrame({"same": 1, "blank": np.nan, "once": [3.0] + [np.nan] * 299})
    with pytest.warns(AutoStackWarning) as records:
        model = make_estimator().fit(table.join(uninformative).assign(row=np.arange(300), label_copy=y), y)
    text = " ".join(str(warning.message) for warning in records)
    assert all(f"'{name}'" in text for name in ["same", "blank", "once", "label_copy"])
    np.testing.assert_allclose(predict_outputs(model, table), predict_outputs(make_estimator().fit(table, y), table))
    with pytest.warns(AutoStackWarning, match="'encoded_label' predicts"):
        make_estimator().fit(table.assign(encoded_label=(y == "a") * 7 + 1), y)
    with pytest.raises(InputError, match="No column can serve"):
        make_estimator().fit(uninformative, y)


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_multiple_targets_in_one_model():
    table, y = make_table()
    targets = pd.DataFrame({"first": y, "second": table.x2 > 0.3})
    make_estimator().fit(table, targets).save("model")
    model = load("model")
    assert (model.predict(table) == targets.to_numpy()).mean() > 0.9
    assert [each.shape for each in model.predict_proba(table)] == [(300, 2)] * 2


@pytest.mark.slow
def test_prediction_imports_no_training_library():
    table, y = make_table()
    recipe = Recipe([Layer(["mlp", "lightgbm"], trials=1)], folds=2, combiner="mean")
    make_estimator(recipe=recipe).fit(table, y).save("model")
    program = (
        "import sys, autostack; autostack.load('model').predict([[0.1, 0.2, 'red']]);"
        "print(sorted({'jax', 'optuna', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_prediction_is_independent_of_row_order_and_batch_size(seed):
    rng = np.random.default_rng(seed)
    table, y = make_table("multiclass", 500, seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10_000, size=500), "h")
    notes = [" ".join(rng.choice(["late", "on time", "broken", "box", "again", "12"], 4)) for _ in y]
    table = table.assign(day=days, note=notes, flag=table.x2 > 0, size=rng.integers(9, size=500))
    table = table.mask(rng.random(table.shape) < 0.05)
    members = [{"family": "lightgbm", "view": "engineered"}, "kernel_ridge", "linear"]
    model = make_estimator(recipe=Recipe([Layer(members)], folds=2, combiner="mean")).fit(table, y)
    rows, columns = rng.permutation(500), rng.permutation(table.shape[1])
    batches = np.split(rows, [1, 2, 7, 30, 280])
    predictions = [model.predict_proba(table.iloc[batch, columns]) for batch in batches]
    np.testing.assert_allclose(np.vstack(predictions), model.predict_proba(table)[rows], atol=1e-5)


@pytest.mark.slow
def test_many_classes_keep_saved_model_small():
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(4000, 5)), rng.integers(100, size=4000)
    first = Layer(["extra_trees", {"family": "linear", "params": {"alpha": 1.0}}, "tree"])
    second = Layer([{"family": "linear", "params": {"alpha": 1e3}}])
    model = make_estimator(recipe=Recipe([first, second], folds=2)).fit(table, y)
    model.save("model")
    saved = {member.name for member in load("model")._result.model.members}
    assert saved == set(model.leaderboard_.query("weight > 0").name)
    assert sum(path.stat().st_size for path in Path("model").iterdir()) < 15e6


@pytest.mark.slow
def test_clone_of_loaded_model_repeats_the_fit():
    table, y = make_table()
    table = table.assign(site=np.arange(300) // 10, weight=1 + np.arange(300) % 3, leak=(y == "a") + table.x2)
    table.assign(y=y).to_csv("train.csv", index=False)
    run_quick_fit("--group", "site", "--weight", "weight", "--drop", "leak", "--metric", "f1", "--positive", "b")
    model = load("model")
    refitted = clone(model).set_params(tracking=False).fit(table, y)
    assert (refitted.pos_label_, refitted.score_) == ("b", pytest.approx(model.score_))
    np.testing.assert_allclose(refitted.oof_, model.oof_, atol=1e-6)


def test_largest_seed_fits_and_home_directory_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    recipe = Recipe([Layer(["linear"], repeats=2, trials=1)], folds=2)
    model = make_estimator(recipe=recipe, random_state=2**32 - 1, fold_seed=2**32 - 1).fit(*make_table())
    model.save("~/model")
    assert load(tmp_path / "home/model").score_ > 0.9
