"""Lag, window, trend, seasonal and hierarchy features, from the labels before each row's origin."""

from dataclasses import dataclass, field

import numpy as np

from autostack.series.calendar import compute_calendar_features
from autostack.series.grid import TimeGrid
from autostack.series.history import Window
from autostack.series.panel import Panel, SeriesRows
from autostack.utils.arrays import Array

_BATCH_ROWS, _MAX_YEARS, _MAX_GROWTH = 50_000, 4, 4.0


@dataclass
class SeriesFeatures:
    """Columns by name, grouped by how they change with the labels' offset and scale."""

    calendar: dict[str, Array]
    counts: dict[str, Array]
    spreads: dict[str, Array] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, Array]:
        return self.calendar | self.counts | self.spreads | self.values


def get_feature_layout(rows: SeriesRows) -> SeriesFeatures:
    """Return empty columns, whose names are those of `write_features` in order."""
    if "layout" not in rows.panel.cache:
        rows.panel.cache["layout"] = compute_features(rows.select_rows(slice(0)))
    return rows.panel.cache["layout"]


def write_features(rows: SeriesRows, output: Array) -> None:
    """Fill the last columns of `output`."""
    for start in range(0, len(output), _BATCH_ROWS):
        columns = compute_features(rows.select_rows(batch := slice(start, start + _BATCH_ROWS))).columns
        output[batch, -len(columns) :] = np.array(list(columns.values()), np.float32).T


def get_window_lengths(grid: TimeGrid) -> list[int]:
    """Return a short, a medium and a long window. Where there are cycles, they hold whole ones."""
    if cycles := grid.short_cycles:
        return [cycles[-1], 4 * cycles[-1], 26 * cycles[-1]]
    if year := grid.year_length:
        return [max(2, year // 13), max(year // 4, min(year, 6)), year if year >= 12 else 2 * year]
    return [2, 5, 10] if grid.period_seconds > 3e7 else [3, 12, 48]


def compute_features(rows: SeriesRows) -> SeriesFeatures:
    panel, window = rows.panel, rows.get_window()
    counts = {"horizon": np.minimum(rows.horizons, panel.horizon), "row_count": np.log1p(window.row_counts)}
    counts["age"] = np.log(rows.periods - window.get_last_period())
    features = SeriesFeatures(compute_calendar_features(panel.grid, rows.periods, panel.has_year), counts)
    _, medium, long = get_window_lengths(panel.grid)
    features.spreads = {
        f"deviation_{name}": window.select_last(length).compute_deviation()
        for name, length in {"medium": medium, "long": long}.items()
    }
    for signal in range(len(panel.histories)):
        suffix = f"_{signal}" if signal else ""
        features.values |= {name + suffix: each for name, each in _compute_values(rows, signal).items()}
    return features


def _compute_values(rows: SeriesRows, signal: int) -> dict[str, Array]:
    """Every column estimates the row's label, so one level normalizes them all."""
    panel, window = rows.panel, rows.get_window(signal)
    lengths = dict(zip(("short", "medium", "long"), get_window_lengths(panel.grid)))
    values = {name: window.select_last(length).compute_mean() for name, length in {"last": 1, **lengths}.items()}
    values["all"] = window.compute_mean()
    if panel.is_dense:
        values["trend_long"] = _extrapolate_trend(window, rows.periods, lengths["long"], lengths["long"])
        values["trend_all"] = _extrapolate_trend(window, rows.periods, lengths["long"], 4 * lengths["long"])
    naive, seasonal = values["last"], values["medium" if panel.grid.short_cycles else "short"]
    for cycle in panel.cycles:
        history = panel.get_phase_history(signal, cycle)
        keys = np.minimum(rows.series_ids * cycle + rows.periods % cycle, history.key_count)
        phase = history.get_rows_before(keys, rows.origins)
        values |= {f"phase_{cycle}_{count}": phase.select_last(count).compute_mean() for count in (1, 4, 13)}
        naive, seasonal = (
            _fill_missing(values[f"phase_{cycle}_1"], naive),
            _fill_missing(values[f"phase_{cycle}_4"], seasonal),
        )
    if panel.has_year:
        values |= _compute_yearly_values(rows, window, values, seasonal)
        naive = naive if panel.grid.short_cycles else _fill_missing(values["year_ago"], naive)
        seasonal = _fill_missing(values["year_adjusted"], seasonal)
    return values | _compute_hierarchy_values(rows, signal, values) | {"naive": naive, "seasonal": seasonal}


def _fill_missing(values: Array, fallback: Array) -> Array:
    return np.where(np.isnan(values), fallback, values)


def _extrapolate_trend(window: Window, periods: Array, length: int, earlier_length: int) -> Array:
    """Extend the line through the means of the last `length` cells and of the `earlier_length` before them."""
    later, earlier = window.select_last(length), window.select_last(earlier_length, length)
    means, centers = later.compute_mean(), later.compute_mean_period()
    distances = np.where(2 * (earlier.ends - earlier.starts) >= length, centers - earlier.compute_mean_period(), np.nan)
    return _fill_missing(
        means + (means - earlier.compute_mean()) * np.minimum((periods - centers) / distances, 4), means
    )


def _apply_change(base: Array, before: Array, after: Array) -> Array:
    """Move `base` as the labels moved from `before` to `after`: in proportion if all are positive."""
    is_ratio = (base >= 0) & (before > 0) & (after >= 0)
    ratios = (after / np.where(is_ratio, before, 1)).clip(max=_MAX_GROWTH)
    return np.where(is_ratio, base * ratios, base + after - before)


def _average_years(rows: SeriesRows, window: Window, radius: int, lengths: list[int], year_count: int) -> list[Array]:
    """Return the mean within `radius` of the row's period in earlier years, then those before its origin then."""
    year = rows.panel.grid.year_length
    first_shift = -(-(rows.horizons + radius) // year) * year
    totals, weights = np.zeros((2, 1 + len(lengths), len(rows.periods)))
    for index in range(min(year_count, rows.panel.span // year)):
        periods, origins = rows.periods - first_shift - index * year, rows.origins - first_shift - index * year
        ranges = [(periods - radius, periods + radius + 1), *((origins - length, origins) for length in lengths)]
        means = np.array([window.select_periods(*each).compute_mean() for each in ranges])
        is_known = ~np.isnan(means) & ~np.isnan(means[0])
        # A ratio must compare the same years, so a year without its base counts only if no later one exists.
        is_known &= is_known.all(axis=0) | (weights[0] == 0)
        totals += np.where(is_known, means, 0) * 0.8**index
        weights += is_known * 0.8**index
    return list(totals / np.where(weights > 0, weights, np.nan))


def _get_year_radius(panel: Panel) -> int:
    """With short cycles, a window of whole weeks isolates the yearly one."""
    return 3 * panel.grid.short_cycles[-1] // 2 if panel.grid.short_cycles else 0


def _compute_yearly_values(rows: SeriesRows, window: Window, values: dict[str, Array], base: Array) -> dict[str, Array]:
    """`base` is the recent label at the row's phase of the short cycles."""
    panel, (short, medium, long) = rows.panel, get_window_lengths(rows.panel.grid)
    radius, base_length = _get_year_radius(panel), medium if panel.grid.short_cycles else short
    exact, before = _average_years(rows, window, 0, [medium], 1)
    after, before_base, before_long = _average_years(rows, window, radius, [base_length, long], _MAX_YEARS)
    smooth, before_medium = _average_years(rows, window, 2 * radius + 1, [medium], _MAX_YEARS)
    return {
        "year_ago": exact,
        "year_ago_adjusted": _apply_change(exact, before, values["medium"]),
        "year_mean": after,
        "year_adjusted": _apply_change(base, before_base, after),
        "year_adjusted_long": _apply_change(values["long"], before_long, after),
        "year_adjusted_smooth": _apply_change(values["medium"], before_medium, smooth),
    }


def _compute_hierarchy_values(rows: SeriesRows, signal: int, values: dict[str, Array]) -> dict[str, Array]:
    """Apply to each series what its keys' and all series' means did, which is less noisy. A new series gets those."""
    panel, (short, _, long) = rows.panel, get_window_lengths(rows.panel.grid)
    key_count, columns = panel.series_keys.shape[1], {}
    pooled_mean = np.full(len(rows.periods), np.nan)
    for key_index in [*[None] * bool(key_count), *range(key_count * (key_count > 1))]:
        history = panel.get_key_history(signal, key_index)
        keys = 0 * rows.series_ids if key_index is None else rows.key_codes[:, key_index]
        window = history.get_rows_before(np.minimum(keys, history.key_count), rows.origins)
        means = {length: window.select_last(length).compute_mean() for length in (short, long)}
        pooled_mean = _fill_missing(means[long], pooled_mean)
        columns[f"key_{key_index}_recent"] = _apply_change(values["long"], means[long], means[short])
        if panel.has_year:
            after, before = _average_years(rows, window, _get_year_radius(panel), [long], _MAX_YEARS)
            columns[f"key_{key_index}_year"] = _apply_change(values["long"], before, after)
        if not panel.is_dense:
            columns[f"key_{key_index}_mean"] = means[long]
    return columns | ({"pooled": _fill_missing(values["long"], pooled_mean)} if key_count else {})
