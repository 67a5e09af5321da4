"""A target's labelled past, by series, and the rows that are predicted from it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from autostack.series.grid import TimeGrid
from autostack.series.history import History, Window
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_MIN_DENSE_FILL, _MIN_DENSE_LENGTH, _MAX_PHASE_KEYS = 0.65, 8, 10_000_000


class Panel(Serializable, type_id="panel"):
    """`histories` has the label by series; for classes, it has an indicator of each of a few of them.

    Attributes:
        series_keys: Of shape (series, keys), the level codes of each series.
        span: The number of periods in the training rows. It determines which features exist.
        end: The first period without labels, and so the origin of new rows.
        cycles: The short cycles that have features.
        is_dense: Whether the series are sequences with few gaps, as a forecaster of one series assumes.
        is_updated: Whether labels were added after the fit.
    """

    grid: TimeGrid
    horizon: int
    series_keys: Array
    histories: list[History]
    span: int
    end: int
    cycles: list[int] = field(default_factory=list)
    is_dense: bool = False
    is_updated: bool = False

    @classmethod
    def from_rows(cls, grid: TimeGrid, horizon: int, key_codes: Array, periods: Array, signals: Array) -> "Panel":
        """`signals` has one column per history."""
        empty = History(0, *np.zeros((4, 0), np.int64))
        panel = cls(grid, horizon, key_codes[:0], [empty] * signals.shape[1], int(np.ptp(periods)) + 1, periods.min())
        panel = panel.add_rows(key_codes, periods, signals)
        history, series_count = panel.histories[0], len(panel.series_keys)
        window = history.get_rows_before(np.arange(series_count), np.full(series_count, panel.end))
        length = (window.get_last_period() - history.periods[window.starts] + 1).sum()
        min_cell_count = max(_MIN_DENSE_FILL * length, _MIN_DENSE_LENGTH * series_count)
        cycles = [each for each in grid.short_cycles if 2 * each < panel.span and each * series_count < _MAX_PHASE_KEYS]
        is_dense = bool(grid.is_regular and len(history.keys) >= min_cell_count)
        return replace(panel, cycles=cycles, is_dense=is_dense, is_updated=False)

    def add_rows(self, key_codes: Array, periods: Array, signals: Array) -> "Panel":
        """Return a copy with more labels. They replace those of the same series and period, as a correction would."""
        all_codes = np.vstack([self.series_keys, key_codes])
        all_ids = combine_codes(list(all_codes.T), len(all_codes))
        series_keys, ids = all_codes[np.unique(all_ids, return_index=True)[1]], all_ids[len(self.series_keys) :]
        old, histories = self.histories[0], []
        is_kept = ~np.isin(old.periods * len(series_keys) + old.keys, periods * len(series_keys) + ids)
        for old, values in zip(self.histories, signals.T):
            pairs = zip((old.keys, old.periods, old.means, old.counts), (ids, periods, values, np.ones(len(ids))))
            histories.append(History.from_rows(len(series_keys), *(np.append(a[is_kept], b) for a, b in pairs)))
        end = int(max(self.end, periods.max() + 1))
        return replace(self, series_keys=series_keys, histories=histories, end=end, is_updated=True)

    @cached_property
    def cache(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def observed_periods(self) -> Array:
        return np.sort(pd.unique(self.histories[0].periods))

    @property
    def has_year(self) -> bool:
        return 0 < 1.2 * self.grid.year_length < self.span

    @cached_property
    def _series_index(self) -> pd.Index:
        return pd.Index(_to_row_ids(self.series_keys, self._radices))

    @cached_property
    def _radices(self) -> Array:
        return self.series_keys.max(axis=0) + 2

    def get_rows(self, key_codes: Array, periods: Array) -> "SeriesRows":
        """A row's origin is its own period if that is earlier than `end`, so it never reads its own label."""
        key_codes = np.minimum(key_codes, self._radices - 1)
        ids = self._series_index.get_indexer(_to_row_ids(key_codes, self._radices))
        rows = SeriesRows(self, key_codes, np.where(ids < 0, len(self.series_keys), ids), periods, periods)
        return rows.move_origins(periods)

    def get_key_history(self, signal: int, key_index: int | None) -> History:
        """Return the history by one of several keys, or with None that of all series together."""
        if (name := ("key", signal, key_index)) not in self.cache:
            history = self.histories[signal]
            keys = 0 * history.keys if key_index is None else self.series_keys[history.keys, key_index]
            self.cache[name] = history.regroup_cells(int(keys.max()) + 1, keys)
        return self.cache[name]

    def get_phase_history(self, signal: int, cycle: int) -> History:
        """Return the history whose key is series * `cycle` + period % `cycle`."""
        if (name := ("phase", signal, cycle)) not in self.cache:
            history = self.histories[signal]
            keys = history.keys * np.int64(cycle) + history.periods % cycle
            self.cache[name] = history.regroup_cells(history.key_count * cycle, keys)
        return self.cache[name]


def _to_row_ids(codes: Array, radices: Array) -> Array:
    return codes.astype(np.int64) @ np.cumprod(np.append(1, radices), dtype=np.int64)[:-1]


def combine_codes(codes: Sequence[Array], row_count: int) -> Array:
    """Return an id per combination of codes, in order of first appearance, so appended rows change no earlier id."""
    ids = np.zeros(row_count, np.int64)
    for each in codes:
        ids = pd.factorize(ids * (int(each.max()) + 1) + each)[0]
    return ids


@dataclass(frozen=True)
class SeriesRows:
    """Each row may read the labels before its origin.

    `levels` has each row's offset and scale, if the learner predicts (label - offset) / scale.
    """

    panel: Panel
    key_codes: Array
    series_ids: Array
    periods: Array
    origins: Array
    levels: Array | None = None

    def select_rows(self, indices: Array | slice) -> "SeriesRows":
        arrays = {name: values[indices] for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def move_origins(self, cutoffs: Array) -> "SeriesRows":
        """Each origin becomes the period after the last labels before its cutoff, as it was at that time."""
        observed, cutoffs = self.panel.observed_periods, np.minimum(cutoffs, self.periods).clip(max=self.panel.end)
        counts = np.searchsorted(observed, cutoffs)
        return replace(self, origins=np.where(counts > 0, observed[counts - 1] + 1, cutoffs))

    def draw_origins(self, seed: int) -> "SeriesRows":
        """Give each row a random horizon, so that one model learns all of them. Its series keeps some history."""
        window = self.panel.histories[0].get_rows_before(self.series_ids, self.periods)
        first_periods = self.panel.histories[0].periods.take(window.starts, mode="clip")
        max_lags = np.minimum(self.panel.horizon, np.maximum(self.periods - first_periods, 0) / 2)
        lags = np.random.default_rng(seed).random(len(self.periods)) * max_lags
        return self.move_origins(self.periods - lags.astype(np.int64))

    @property
    def horizons(self) -> Array:
        return self.periods - self.origins + 1

    def get_window(self, signal: int = 0) -> Window:
        return self.panel.histories[signal].get_rows_before(self.series_ids, self.origins)
