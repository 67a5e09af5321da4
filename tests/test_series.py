"""The time grid, the history and its features, against pandas and closed forms."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from autostack import InputError
from autostack.parsing.dates import parse_date
from autostack.schema.series import to_time_numbers
from autostack.series.calendar import compute_calendar_features
from autostack.series.features import compute_features
from autostack.series.grid import TimeGrid
from autostack.series.history import History
from autostack.series.panel import Panel
from autostack.validation.origins import plan_origins


def make_grid(frequency, period_count=60):
    dates = pd.date_range("2020-01-31 06:00", periods=period_count, freq=frequency).to_numpy("datetime64[us]")
    return TimeGrid.from_times(to_time_numbers(dates), True), dates


@pytest.mark.parametrize(
    ("frequency", "step", "season_length", "year_length"),
    [
        *[("15min", "15min", 96, 34944), ("h", "1h", 24, 8736), ("D", "1d", 7, 364), ("W-FRI", "1w", 52, 52)],
        *[("MS", "1mo", 12, 12), ("ME", "1mo", 12, 12), ("QE", "3mo", 4, 4), ("YS", "1y", 1, 0)],
    ],
)
def test_grid_continues_as_pandas_does(frequency, step, season_length, year_length):
    grid, dates = make_grid(frequency, 60)[0], make_grid(frequency, 80)[1]
    np.testing.assert_array_equal(grid.to_periods(to_time_numbers(dates)), np.arange(80))
    np.testing.assert_array_equal(grid.to_times(np.arange(80)), dates)
    assert (grid.is_regular, grid.format_duration(1)) == (True, step)
    assert (grid.season_length, grid.year_length) == (season_length, year_length)


def test_business_days_and_decimal_years_are_regular_and_events_are_not():
    assert make_grid("B")[0].is_regular and make_grid("B")[0].step == 86400
    grid = TimeGrid.from_times((2000 + np.arange(50) / 12).round(3), False, "time")
    assert grid.year_length == 12 and grid.to_periods(np.array([2000.0, 2000.083, 2005.917])).tolist() == [0, 1, 71]
    events = TimeGrid.from_times(np.random.default_rng(0).integers(300 * 86400, size=500).astype(float), True)
    assert not events.is_regular and events.step == 86400


@pytest.mark.parametrize(
    ("frequency", "horizon", "expected"),
    [("D", "28d", 28), ("W", "28 days", 4), ("h", "2w", 336), ("MS", "2y", 24), ("MS", 6, 6), ("D", timedelta(3), 3)],
)
def test_horizon_is_counted_in_periods(frequency, horizon, expected):
    assert make_grid(frequency)[0].parse_horizon(horizon) == expected


@pytest.mark.parametrize("horizon", ["3m", "0d", -2, "soon"])
def test_invalid_horizon_is_refused(horizon):
    with pytest.raises(InputError, match="horizon must be"):
        make_grid("D")[0].parse_horizon(horizon)


@pytest.mark.parametrize(
    ("text", "expected"), [("1998 Q3", "1998-07-01"), ("Q1-2020", "2020-01-01"), ("2021-W01", "2021-01-04")]
)
def test_quarters_and_weeks_are_dates(text, expected):
    assert parse_date(text) == parse_date(expected)


def test_holiday_distances_follow_the_moving_dates():
    grid = make_grid("D")[0]
    dates = np.array(["2024-03-31T06", "2025-04-18T06", "2024-11-29T06"], "datetime64[us]")
    columns = compute_calendar_features(grid, grid.to_periods(to_time_numbers(dates)), True)
    np.testing.assert_array_equal(columns["days_after_easter"], [0, -2, np.nan])
    np.testing.assert_array_equal(columns["days_after_thanksgiving"], [np.nan, np.nan, 1])


@pytest.mark.parametrize("period_count", [30, 5000], ids=["dense index", "binary search"])
def test_window_statistics_equal_pandas(period_count):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"key": rng.integers(5, size=200), "period": rng.integers(period_count, size=200)})
    rows["y"] = rng.normal(1e6, 1, 200)
    history = History.from_rows(5, rows.key.to_numpy(), rows.period.to_numpy(), rows.y.to_numpy(), np.ones(200))
    keys, cutoffs = rng.integers(6, size=40), rng.integers(-3, period_count + 3, size=40)
    window, width = history.get_rows_before(keys, cutoffs), int(0.24 * period_count)
    last, around = window.select_last(3).compute_mean(), window.select_periods(cutoffs - width, cutoffs + width)
    for index, (key, cutoff) in enumerate(zip(keys, cutoffs)):
        past = rows[(rows.key == key) & (rows.period < cutoff)]
        expected = [past.y.mean(), past.y[past.period.isin(np.unique(past.period)[-3:])].mean()]
        expected += [
            past.y[past.period >= cutoff - width].mean(),
            past.groupby("period").y.transform("mean").std(ddof=0),
        ]
        actual = [window.compute_mean(), last, around.compute_mean(), window.compute_deviation()]
        np.testing.assert_allclose([each[index] for each in actual], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_no_feature_reads_a_label_at_or_after_its_origin(seed):
    rng = np.random.default_rng(seed)
    frequency, period_count = [("D", 900), ("W", 160), ("MS", 60), ("h", 500)][seed % 4]
    key_codes = rng.integers(1, 3, size=(5 * period_count, 2))
    periods, labels = rng.integers(period_count, size=len(key_codes)), rng.normal(3, 2, (len(key_codes), 1))
    cutoff, grid = rng.integers(period_count // 2, period_count), make_grid(frequency)[0]
    changed = np.where(periods[:, None] >= cutoff, rng.normal(0, 1e9, labels.shape), labels)
    panels = [Panel.from_rows(grid, period_count // 5, key_codes, periods, each) for each in (labels, changed)]
    rows = panels[0].get_rows(key_codes, periods).draw_origins(seed)
    before, after = (
        np.column_stack([*compute_features(replace(rows, panel=each)).columns.values()]) for each in panels
    )
    is_earlier = rows.origins <= cutoff
    assert (rows.origins <= periods).all() and (periods[is_earlier] >= cutoff).any()
    np.testing.assert_array_equal(before[is_earlier], after[is_earlier])
    assert not np.array_equal(before[~is_earlier], after[~is_earlier], equal_nan=True)


def test_seasonal_features_continue_exponential_growth_exactly():
    periods, future = np.arange(72), np.arange(72, 102)

    def compute_label(steps):
        return 1.01**steps * (2 + np.sin(2 * np.pi * steps / 12))

    panel = Panel.from_rows(make_grid("MS")[0], 30, np.zeros((72, 0), int), periods, compute_label(periods)[:, None])
    values = compute_features(panel.get_rows(np.zeros((30, 0), int), future)).values
    np.testing.assert_allclose(values["seasonal"], compute_label(future))
    np.testing.assert_allclose(values["naive"], compute_label(60 + future % 12))


@pytest.mark.parametrize("seed", range(20))
def test_origins_are_a_horizon_apart_and_leave_history(seed):
    rng = np.random.default_rng(seed)
    period_count, horizon = rng.integers(3, 400), int(rng.integers(1, 80))
    periods = np.arange(period_count).repeat(rng.integers(1, 50))
    plan = plan_origins(periods, horizon, 52, None)
    assert (np.diff([*plan.origins, period_count]) == plan.window_length).all()
    assert plan.window_length == horizon or 3 * horizon > 0.4 * period_count
    assert plan.fold_starts[0] >= max(1, int(0.24 * period_count)) and len(plan.fold_starts) >= min(3, period_count - 1)
    assert (plan.get_cutoffs(periods) <= periods).all() and np.isin(plan.fold_starts, plan.origins).all()
