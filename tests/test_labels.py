"""Labels keep their type, order and spelling, and no score depends on their names."""

import datetime
import enum
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_cli, run_cli_json
from sklearn import metrics

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.config import FitConfig
from autostack.preparation.checks import describe_data
from autostack.preparation.data import prepare_data
from autostack.preparation.table import TrainingTable
from autostack.utils.serialization import read_object, write_object
from autostack.validation.metrics import LOG, METRICS

LINEAR_RECIPE = Recipe([Layer([{"family": "linear", "params": {"alpha": 1.0}}])], folds=2, combiner="mean")


def prepare_table(table, y, extra=None, on_warning=pytest.fail, groups=None, **options):
    training_table = TrainingTable.from_arrays(table, y, groups=groups)
    if extra:
        training_table = training_table.append_extra_rows(TrainingTable.from_arrays(*extra))
    return prepare_data(training_table, FitConfig(**options), None, on_warning)


def prepare_labels(y, **options):
    return prepare_table(np.random.default_rng(1).normal(size=(len(y), 1)), y, **options)


def fit_file(*arguments, **options):
    Path("linear.yaml").write_text(LINEAR_RECIPE.to_yaml())
    return run_cli("fit", "train.csv", "--recipe", "linear.yaml", "--no-tracking", *arguments, **options)


@pytest.mark.parametrize(
    "labels",
    [
        [b"b", b"\xff"],
        [Decimal("9.5"), Decimal("10.25")],
        [pd.Interval(2, 10), pd.Interval(10, 20)],
        [pd.Timestamp("2024-01-01", tz="Europe/Paris"), pd.Timestamp("2024-07-01", tz="Europe/Paris")],
        [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)],
        [pd.Period("2024Q1"), pd.Period("2024Q2")],
        [1, "other"],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_target_restores_labels_of_any_type(labels):
    task = prepare_labels(pd.Series(labels[::-1] * 10)).tasks[0]
    write_object(Path("target.bin"), task.target)
    restored = read_object(Path("target.bin"), False, lambda index: index).labels
    assert [(label, type(label)) for label in restored] == [(label, type(label)) for label in labels]
    assert task.scorer.labels.tolist() == [1, 0] * 10


@pytest.mark.parametrize(
    "convert", [lambda signal: pd.qcut(signal, 3), lambda signal: pd.to_datetime(1 * (signal > 1), unit="D")]
)
def test_saved_model_predicts_the_given_objects(convert):
    table, signal = make_table("regression")
    y = convert(signal)
    make_estimator(recipe=LINEAR_RECIPE).fit(table, y).save("model")
    assert (load("model").predict(table) == y.to_numpy()).mean() > 0.75


def test_labels_that_cannot_be_saved_are_refused():
    with pytest.raises(InputError, match="type 'Color'"):
        prepare_labels(list(enum.Enum("Color", "red blue")) * 10)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"CM7": 60, "Cm7": 20, "G7": 30, "cm7": 2}, ["CM7", "Cm7", "G7"]),
        ({"mW": 50, "MW": 10}, ["MW", "mW"]),
        ({"spam": 60, "Spam": 2, "ham": 30}, ["ham", "spam"]),
        ({"cat": 40, "Cat": 20, "dog": 40, "DOG": 20}, ["cat", "dog"]),
        ({"Yes": 40, "yes": 30, "No": 40}, ["No", "Yes"]),
    ],
)
def test_case_variants_are_classes_where_both_are_common(counts, expected):
    assert prepare_labels(np.repeat(list(counts), list(counts.values()))).tasks[0].target.classes == expected


@pytest.mark.parametrize(
    ("first_value", "frequencies", "task"),
    [
        (0, [50, 149, 224, 224, 168, 101, 50, 22, 8, 3, 1, 0, 1], "regression"),
        (0, [600, 30, 70, 90, 80, 55, 35, 20, 10, 4, 3, 2, 9], "regression"),  # zero-inflated and top-coded
        (0, [368, 368, 184, 61, 15, 3, 1], "regression"),
        (3, [10, 53, 681, 638, 199, 18], "multiclass"),  # wine quality
        (0, [98, 113, 99, 102, 97, 90, 98, 104, 97, 99], "multiclass"),  # digits
        (1, [500, 250, 120, 60, 10], "multiclass"),
        (1, [5, 20, 70, 160, 250, 240, 160, 70, 20, 5], "multiclass"),
        (0, [900, 12, 9, 11, 10, 13, 8, 12], "multiclass"),
    ],
)
def test_counts_are_regression_and_the_guess_names_its_override(first_value, frequencies, task):
    data = prepare_labels(np.repeat(first_value + np.arange(len(frequencies)), frequencies))
    assert data.tasks[0].target.task_type == task
    override = "--task multiclass" if task == "regression" else "--task regression"
    assert any(override in event.text for event in describe_data(data, None, False))


@pytest.mark.parametrize("task", [None, "regression"])
@pytest.mark.parametrize("censored_count", [18, 100])
def test_censored_target_is_refused(task, censored_count):
    y = [f"{1 + index / 10:.1f}" for index in range(300 - censored_count)] + ["<1"] * censored_count
    with pytest.raises(InputError, match=f"'<1' in {censored_count} of 300 rows"):
        prepare_labels(y, task=task)


@pytest.mark.parametrize(
    ("labels", "pos_label", "expected"),
    [
        (["fraud", "legit", "legit"], None, "fraud"),
        (["bad", "bad", "good"], None, "good"),
        (["no", "yes", "yes"], None, "yes"),
        ([0, 1, 1], None, 1),
        ([1, 1, 2], None, 2),
        ([0, 0, 1], "0", 0),
        (["No", "No", "Yes"], "no", "No"),
    ],
)
def test_positive_class(labels, pos_label, expected):
    assert prepare_labels(labels * 10, pos_label=pos_label).tasks[0].target.positive_class == expected


def test_target_keeps_its_unit_and_durations_are_seconds():
    table, y = make_table("regression")
    with pytest.raises(InputError, match="the unit 'g', and had 'kg'"):
        prepare_table(table, y.map("{:.2f} kg".format), (table, y.map("{:.2f} g".format)))
    seconds = 3600 + 61 * np.arange(40)
    durations = pd.Series(pd.to_timedelta(seconds, "s"))
    for labels in (durations, durations.astype(str).str[-8:]):
        np.testing.assert_array_equal(prepare_labels(labels).tasks[0].scorer.labels, seconds)


def test_unknown_positive_label_is_refused():
    with pytest.raises(InputError, match="'Fraud!', and the classes are 'fraud', 'legit'"):
        prepare_labels(["fraud", "legit"] * 10, pos_label="Fraud!")


@pytest.mark.slow
def test_f1_is_tuned_printed_and_saved_for_the_positive_class():
    table, signal = make_table("regression", 1000)
    y = np.where(signal + np.random.default_rng(0).normal(0, 3, 1000) > 6, "fraud", "legit")
    table.assign(y=y).to_csv("train.csv", index=False)
    assert "Positive class: 'fraud'" in fit_file("--target", "y", "--metric", "f1").stdout
    model = load("model")
    predictions = model.predict(table)
    assert (model.classes_.tolist(), model.pos_label_) == (["fraud", "legit"], "fraud") and model.threshold_ < 0.45
    assert ((model.predict_proba(table)[:, 0] > model.threshold_) == (predictions == "fraud")).all()
    expected = {label: metrics.f1_score(y, predictions, pos_label=label) for label in model.classes_}
    assert run_cli_json("evaluate", "model", "train.csv")["score"] == pytest.approx(expected["fraud"])
    assert model.score_ == pytest.approx(expected["fraud"], abs=0.1)
    score = run_cli_json("evaluate", "model", "train.csv", "--positive", "legit")["score"]
    assert score == pytest.approx(expected["legit"])

    blend = run_cli_json("blend", "model", "--positive", "legit", "--no-tracking")
    assert blend["pos_label"] == "legit" and blend["score"] > 0.9
    fingerprints = {load(name)._result.report.params["labels_fingerprint"] for name in ("model", "blend")}
    assert len(fingerprints) == 2  # so `compare` does not rank the two together


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("metric", [name for name, metric in METRICS.items() if metric.loss == LOG])
@pytest.mark.slow
def test_renaming_labels_does_not_change_the_score(metric, class_count):
    rng = np.random.default_rng(class_count)
    probabilities = rng.dirichlet(np.arange(1, class_count + 1) ** 2 / 4, 200)
    codes = rng.multinomial(1, probabilities).argmax(axis=1)
    scores = []
    for names in (list("abcd")[:class_count], list("zxyw")[:class_count]):
        task = prepare_labels(pd.Series(pd.Categorical.from_codes(codes, names, ordered=True)), metric=metric).tasks[0]
        scores.append(task.scorer.score(probabilities[:, np.argsort(names)]))
    assert scores[0] == pytest.approx(scores[1], abs=1e-9)


@pytest.mark.parametrize(
    ("names", "is_categorical"), [(["low", "medium", "high"], True), ([str(number) for number in range(1, 13)], False)]
)
def test_qwk_follows_the_order_of_the_labels(names, is_categorical):
    table, signal = make_table("regression", 400)
    y = pd.qcut(signal, len(names), labels=names)
    make_estimator(recipe=LINEAR_RECIPE, metric="qwk").fit(table, y if is_categorical else y.astype(str)).save("model")
    model = load("model")
    expected = metrics.cohen_kappa_score(y.astype(str), model.predict(table), labels=names, weights="quadratic")
    assert model.classes_.tolist() == sorted(names)
    assert expected > 0.8 and model.score_ == pytest.approx(expected, abs=0.06)


def test_qwk_refuses_unordered_labels():
    with pytest.raises(InputError, match="requires ordered classes"):
        prepare_labels(["low", "medium", "high"] * 10, metric="qwk")


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_copies_that_depend_on_the_label_share_a_fold(task):
    table, signal = make_table("regression", 600)
    rows = np.repeat(np.arange(600), np.where(signal > signal.quantile(0.95), 3, 1))
    y, warnings = signal > signal.quantile(0.95) if task == "binary" else signal, []
    fold_ids = prepare_table(table.iloc[rows], y.iloc[rows], on_warning=warnings.append).splitter.get_fold_ids()
    assert pd.Series(fold_ids).groupby(rows).nunique().max() == 1 and "one fold" in warnings[0]


def test_other_copies_leave_the_folds_unchanged():
    rng, (table, y) = np.random.default_rng(0), make_table()
    rows = rng.integers(300, size=600)
    discrete = rng.integers(4, size=(2000, 5))  # the larger class repeats more often, by chance
    for features, labels in [(table.iloc[rows], y.iloc[rows]), (discrete, rng.random(2000) < 0.1)]:
        expected = prepare_labels(labels).splitter.get_fold_ids()
        np.testing.assert_array_equal(prepare_table(features, labels).splitter.get_fold_ids(), expected)


def test_extra_rows_take_the_training_notation():
    (table, y), (extra, extra_y) = make_table(), make_table(seed=1)
    table, extra = table.assign(flag=(table.x2 > 0).astype(int)), extra.assign(flag=np.where(extra.x2 > 0, "Y", "N"))
    data = prepare_table(table, (y == "b").astype(int), (extra, np.where(extra_y == "b", "yes", "no")))
    assert data.tasks[0].target.classes == [0, 1]
    np.testing.assert_array_equal(data.tasks[0].scorer.labels[300:], extra_y == "b")
    flags = data.features.values[:, data.schema.column_slices["flag"].start]
    assert pd.crosstab(flags, pd.concat([table.x2, extra.x2]).to_numpy() > 0).gt(0).sum().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y.map({"a": "first", "b": "second"})), "the classes are 'a', 'b'"),
        (lambda X, y: (X.rename(columns={"x1": "x_1"}), y), "lack the column 'x1'.*'x_1'"),
        (lambda X, y: (X.assign(c=X.c.str[0]), y), "In column 'c'"),
        (lambda X, y: (X.assign(x2=np.where(X.x2 > 0, "high", "low")), y), "In column 'x2'"),
    ],
)
def test_extra_rows_in_another_notation_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        prepare_table(*make_table(), change(*make_table(seed=1)))


def test_extra_rows_need_groups_and_never_train_on_a_validated_group():
    groups, extra = np.arange(300) // 10, make_table(seed=1)
    with pytest.raises(InputError, match="need a group each"):
        prepare_table(*make_table(), extra, groups=groups)
    for train, validation in prepare_table(*make_table(), (*extra, None, groups), groups=groups).splitter.get_splits():
        assert train.max() >= 300 and not set(groups[train % 300]) & set(groups[validation])


def test_id_column_warns_in_python_unless_it_was_requested():
    table, y = make_table()
    table = table.assign(code=[f"k{number:x}z" for number in range(300)])
    with pytest.warns(AutoStackWarning, match="look like ids.*'code'"):
        make_estimator(recipe=LINEAR_RECIPE).fit(table, y)
    for options in ({"id_column": "code"}, {"drop": ["code"]}):
        assert "code" not in prepare_table(table, y, **options).schema.column_slices


@pytest.mark.parametrize("names", ["label,amount", "amount,label"])
def test_class_and_number_targets_have_a_score_each(names):
    table, y = make_table()
    table = table.assign(label=y, amount=100 * make_table("regression")[1])
    table.to_csv("train.csv", index=False)
    result = json.loads(fit_file("--target", names, "--test", "train.csv", "--json").stdout)
    scores = {target["name"]: target["score"] for target in result["targets"]}
    assert result["score"] is None and 0.9 < scores["label"] <= 1 and 50 < scores["amount"] < 100
    model = load("model")
    predictions = pd.DataFrame(model.predict(table), columns=names.split(","))
    assert model.target_scores_ == scores and (predictions.label == y).mean() > 0.85
    evaluation = run_cli_json("evaluate", "model", "train.csv")
    rmse = next(target["score"] for target in evaluation["targets"] if target["name"] == "amount")
    assert evaluation["score"] is None and rmse in [target["test_score"] for target in result["targets"]]
    assert rmse == pytest.approx(metrics.root_mean_squared_error(table.amount, predictions.amount), rel=1e-4)
