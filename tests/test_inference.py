"""Which validation scheme a table gets without options, and how the options override it."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_panel, make_table, run_cli, run_cli_json, run_quick_fit

from autostack import AutoStackWarning, InputError, load
from autostack.config import FitConfig
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.preparation.data import prepare_data
from autostack.preparation.table import TrainingTable


def infer_table_scheme(table, labels, test=None, **options):
    parser = None if test is None else TableParser(get_columns(test))
    return prepare_data(TrainingTable.from_arrays(table, labels), FitConfig(**options), None, str, parser).scheme


def sample_rows(table, labels, fraction=1.0):
    rows = np.random.default_rng(0).permutation(len(table))[: int(fraction * len(table))]
    return table.iloc[rows], labels.iloc[rows]


def make_patients(name="patient", noise=0.1, seed=0):
    """Each patient has a fingerprint in `x`, which says nothing about another patient's label."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(40).repeat(rng.integers(5, 15, 40))
    table = pd.DataFrame({name: ids, "x": rng.normal(rng.normal(size=40)[ids], 0.01), "z": rng.random(len(ids))})
    return table, pd.Series(rng.normal(rng.normal(size=40)[ids], noise), name="y")


def is_shuffled(scheme):
    return not (scheme.timeline or scheme.group_column or scheme.alternative)


@pytest.mark.parametrize("order", ["series", "time", "reversed", "shuffled"])
def test_panel_is_found_in_any_row_order(order):
    table, y = make_panel(store_count=6)
    rng, numbers = np.random.default_rng(0), table.store.str[1:].astype(int)
    table = table.assign(store=numbers // 2, item=numbers % 2, promotion=rng.integers(2, size=len(y)))
    table["visits"] = rng.integers(100, size=len(y))
    rows = {"time": table.date.argsort(), "reversed": table.index[::-1], "shuffled": rng.permutation(len(y))}
    timeline = infer_table_scheme(
        table.iloc[rows.get(order, table.index)], y.iloc[rows.get(order, table.index)]
    ).timeline
    assert (timeline.column, timeline.series, timeline.horizon) == ("date", ["store", "item"], 18)


@pytest.mark.parametrize("name", ["as_of", "last_updated", "Datum"])
def test_date_column_needs_no_particular_name(name):
    table, y = make_panel(5, 20)
    assert infer_table_scheme(table.rename(columns={"date": name}), y).timeline.column == name


def test_years_are_a_time_column():
    table, y = make_panel(30)
    assert (
        infer_table_scheme(
            table.assign(year=table.pop("date").rank(method="dense").astype(int) + 1980), y
        ).timeline.column
        == "year"
    )


@pytest.mark.parametrize("row_count", [300, 20_000])
@pytest.mark.parametrize("name", ["birthday", "joined"])
def test_a_date_in_shuffled_rows_is_only_a_feature(name, row_count):
    table, y = make_table("regression", row_count)
    days = np.random.default_rng(0).integers(15_000, size=row_count)
    assert is_shuffled(infer_table_scheme(table.assign(**{name: pd.Timestamp("1960") + pd.to_timedelta(days, "D")}), y))


def test_sorted_events_are_ordered_and_keep_their_entity():
    (table, y), rng = make_table(), np.random.default_rng(0)
    times = pd.Timestamp("2024") + pd.to_timedelta(np.sort(rng.integers(3e7, size=300)), "s")
    timeline = infer_table_scheme(table.assign(at=times, user_id=rng.integers(30, size=300)), y).timeline
    assert (timeline.column, timeline.series, timeline.grid.is_regular) == ("at", ["user_id"], False)


def test_test_table_decides_either_way():
    table, y = make_panel()
    is_late = table.date >= "2019-06"
    timeline = infer_table_scheme(*sample_rows(table[~is_late], y[~is_late], 0.3), table[is_late]).timeline
    assert (timeline.column, timeline.horizon) == ("date", 7)
    assert is_shuffled(infer_table_scheme(table, y, table.iloc[::3]))
    patients, y = sample_rows(*make_patients(noise=10))
    assert infer_table_scheme(patients, y, patients.assign(patient=patients.patient + 100)).group_column == "patient"
    assert is_shuffled(infer_table_scheme(*make_patients(), patients))


@pytest.mark.parametrize(("name", "is_sorted"), [("patient", True), ("patient", False), ("chick", True)])
def test_entity_with_a_nearly_constant_label_is_held_out(name, is_sorted):
    table, y = make_patients(name)
    assert infer_table_scheme(*((table, y) if is_sorted else sample_rows(table, y))).group_column == name


def test_table_sorted_by_a_measurement_or_by_its_label_has_no_groups():
    rng = np.random.default_rng(0)
    ages = np.sort(rng.integers(18, 70, 600))
    assert is_shuffled(
        infer_table_scheme(pd.DataFrame({"age": ages, "z": rng.random(600)}), pd.Series(rng.normal(ages)))
    )
    table, y = make_table()
    assert is_shuffled(infer_table_scheme(table.iloc[y.argsort()], y.sort_values()))


def test_inferred_groups_give_the_error_on_new_entities_and_need_no_key():
    table, y = make_patients()
    with pytest.warns(AutoStackWarning, match=r"a new 'patient', since .*--shuffle \(time_column=False\)"):
        model = make_estimator("regression").fit(table, y)
    new_table, new_labels = make_patients(seed=1)
    error = np.sqrt(np.mean((model.predict(new_table.drop(columns="patient")) - new_labels) ** 2))
    assert 0.5 < error / model.score_ < 2
    assert model.scores_.query("by == 'entity'").value.tolist() == ["new"]
    assert make_estimator("regression", time_column=False).fit(table, y).score_ < error / 2


def test_undecided_table_prints_both_scores_and_reports_the_cautious_one():
    table, y = sample_rows(*make_panel(), 0.7)
    shuffled = make_estimator("regression", time_column=False).fit(table, y)
    with pytest.warns(AutoStackWarning, match=f"is {shuffled.score_:.4g} if new rows are like .* come later by 'date'"):
        model = make_estimator("regression").fit(table, y)
    assert model.score_ > 1.5 * shuffled.score_
    np.testing.assert_array_equal(model.predict(table), shuffled.predict(table))


def test_inspect_and_fit_print_one_decision_and_shuffle_overrides_it():
    table, y = make_panel()
    table.assign(y=y).to_csv("train.csv", index=False)
    line = run_cli_json("inspect", "train.csv")["validation"]
    assert "come later by 'date'" in line and "series by 'store'; horizon 18mo" in line
    assert line in run_cli("inspect", "train.csv").stdout
    run_quick_fit()
    assert load("model").validation_ == line
    run_quick_fit("--shuffle", "--out", "shuffled")
    assert load("shuffled").time_column is False and not np.isnan(load("shuffled").oof_).any()
    patients, y = make_patients("chick")
    patients.assign(y=y).to_csv("patients.csv", index=False)
    assert "a new 'chick'" in run_cli_json("inspect", "patients.csv", "--target", "y")["validation"]


def test_group_with_time_column_makes_a_panel_its_series():
    table, y = make_panel()
    table.assign(y=y).to_csv("train.csv", index=False)
    run_quick_fit("--group", "store", "--time-column", "date", warning="groups continue over time")
    assert len(load("model").forecast(2)) == 8


def test_groups_that_end_are_still_held_out_in_time():
    table, y = make_patients()
    table["day"], config = np.arange(len(table)) // 3, FitConfig(time_column="day", group_column="patient")
    training_table = TrainingTable.from_arrays(table, y).extract_roles(config)
    for train, validation in prepare_data(training_table, config, None, pytest.fail).splitter.get_splits():
        assert len(train) and not set(table.patient[train]) & set(table.patient[validation])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"series": ["shop"]}, "shop"),
        ({"series": ["date"]}, "'date' is not one"),
        ({"horizon": "3m"}, "horizon must be"),
        ({"horizon": "51y"}, "over 5 times the 10y"),
        ({"horizon": 3, "time_column": False}, "turns off"),
        ({"horizon": 3, "drop": ["date"]}, "none was found"),
        ({"shuffle": True, "time_column": "date"}, "contradict"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        infer_table_scheme(*make_panel(), **options)


def test_no_shuffled_table_of_the_suite_is_ordered_or_grouped(shared):
    for spec in pd.read_json(shared / "suite/tasks/index.json").itertuples():
        table = pd.read_csv(shared / "suite/tasks" / spec.name / "train.csv.gz", nrows=4000)
        scheme = infer_table_scheme(table.drop(columns=spec.target), table[spec.target])
        assert not (scheme.timeline or scheme.group_column), spec.name
