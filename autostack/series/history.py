"""Earlier labels by key. `History.get_rows_before` is the only access, so no feature can read the present."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_MAX_INDEX_RATIO = 8  # of a dense index's size to the cell count; a sparser history uses binary search


class History(Serializable, type_id="history"):
    """One cell per key and period, in that order. It holds the mean label of `counts` rows.

    The key `key_count` has no cells, and stands for every unknown key.
    """

    key_count: int
    keys: Array
    periods: Array
    means: Array
    counts: Array

    @classmethod
    def from_rows(cls, key_count: int, keys: Array, periods: Array, values: Array, counts: Array) -> "History":
        first = periods.min(initial=0)
        stride = periods.max(initial=0) - first + 1
        cell_indices, cells = pd.factorize(keys.astype(np.int64) * stride + periods - first, sort=True)
        totals = np.bincount(cell_indices, counts)
        means = np.bincount(cell_indices, values * counts) / totals
        return cls(key_count, (cells // stride).astype(np.int32), cells % stride + first, means, totals.astype("f4"))

    def regroup_cells(self, key_count: int, cell_keys: Array) -> "History":
        return History.from_rows(key_count, cell_keys, self.periods, self.means, self.counts)

    @cached_property
    def _period_range(self) -> tuple[int, int]:
        return int(self.periods.min(initial=0)), int(self.periods.max(initial=0)) + 1

    def _to_cell_ids(self, keys: Array, periods: Array) -> Array:
        first, end = self._period_range
        return keys.astype(np.int64) * (end - first + 1) + periods.clip(first, end) - first

    @cached_property
    def _cell_ids(self) -> Array:
        return self._to_cell_ids(self.keys, self.periods)

    @cached_property
    def _dense_index(self) -> Array | None:
        size = (self.key_count + 1) * (self._period_range[1] - self._period_range[0] + 1)
        if size > _MAX_INDEX_RATIO * len(self.keys):
            return None
        return np.cumsum(np.bincount(self._cell_ids + 1, minlength=size), dtype=np.int32)

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.keys, np.arange(self.key_count + 2))

    def _find_cells(self, keys: Array, periods: Array) -> Array:
        """Return the index of each key's first cell at or after a period."""
        cell_ids, index = self._to_cell_ids(keys, periods), self._dense_index
        return np.searchsorted(self._cell_ids, cell_ids) if index is None else index[cell_ids]

    def _accumulate_values(self, values: Array) -> Array:
        """Sums restart at each key, after a leading zero, so that no key's rounding depends on another key."""
        sums = np.zeros(len(values) + self.key_count + 1)
        sums[np.arange(len(values)) + self.keys + 1] = pd.Series(values * self.counts).groupby(self.keys).cumsum()
        return sums

    @cached_property
    def _count_sums(self) -> Array:
        return self._accumulate_values(np.ones(len(self.keys)))

    @cached_property
    def _value_sums(self) -> Array:
        return self._accumulate_values(self.means)

    @cached_property
    def _square_sums(self) -> Array:
        return self._accumulate_values((self.means - self.means[self._starts[self.keys]]) ** 2)

    @cached_property
    def _period_sums(self) -> Array:
        return self._accumulate_values(self.periods.astype(float))

    def get_rows_before(self, keys: Array, cutoffs: Array) -> "Window":
        """Return, for each pair of key and cutoff period, the cells strictly before the cutoff."""
        return Window(self, keys, self._starts[keys], self._find_cells(keys, cutoffs))


@dataclass(frozen=True)
class Window:
    """A range of one key's cells per row. It can only be narrowed, and an empty one has NaN statistics."""

    history: History
    keys: Array
    starts: Array
    ends: Array

    def select_last(self, count: int | Array, skipped_count: int | Array = 0) -> "Window":
        ends = np.maximum(self.starts, self.ends - skipped_count)
        return replace(self, starts=np.maximum(self.starts, ends - count), ends=ends)

    def select_periods(self, first: Array, end: Array) -> "Window":
        starts, ends = (self.history._find_cells(self.keys, each) for each in (first, end))
        return replace(self, starts=starts.clip(self.starts, self.ends), ends=ends.clip(self.starts, self.ends))

    def _sum_cells(self, sums: Array) -> Array:
        return sums[self.ends + self.keys] - sums[self.starts + self.keys]

    @cached_property
    def row_counts(self) -> Array:
        return self._sum_cells(self.history._count_sums)

    def _average_cells(self, sums: Array) -> Array:
        return self._sum_cells(sums) / np.where(self.ends > self.starts, self.row_counts, np.nan)

    def compute_mean(self) -> Array:
        return self._average_cells(self.history._value_sums)

    def compute_mean_period(self) -> Array:
        return self._average_cells(self.history._period_sums)

    def compute_deviation(self) -> Array:
        first_values = self.history.means.take(self.history._starts[self.keys], mode="clip")
        variances = self._average_cells(self.history._square_sums) - (self.compute_mean() - first_values) ** 2
        return np.sqrt(np.maximum(variances, 0))

    def get_last_period(self) -> Array:
        return np.where(self.ends > self.starts, self.history.periods[self.ends - 1], np.nan)

    def get_values(self, row: int, max_length: int) -> Array:
        """Return one row's labels for consecutive periods up to its last cell, with gaps interpolated."""
        cells = slice(max(self.starts[row], self.ends[row] - max_length), self.ends[row])
        periods = self.history.periods[cells]
        first = max(periods[0], periods[-1] + 1 - max_length)
        return np.interp(np.arange(first, periods[-1] + 1), periods, self.history.means[cells])
