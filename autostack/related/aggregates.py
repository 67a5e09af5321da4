"""Aggregates over ranges of sorted rows, from running totals. No pair of a main row and a child row is ever built.

Each running total restarts at every key, so a result depends only on that key's rows before the cutoff.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.related.keys import factorize_values
from autostack.utils.arrays import Array

_MAX_LISTED_LEVELS, _MAX_LISTED_TEXTS, _MAX_TEXT_LENGTH = 16, 6, 300


@dataclass(frozen=True)
class ChildRanges:
    """Child rows sorted by `codes` and then `times`, and for each query the range of its key before its cutoff.

    Rows that are not `is_timed` have the time 0, and every cutoff is then infinite.
    """

    codes: Array
    times: Array
    query_codes: Array
    cutoffs: Array
    is_timed: bool

    @cached_property
    def _sort_keys(self) -> Array:
        return _to_pairs(self.codes, self.times)

    def _find_rows(self, times: Array | float) -> Array:
        """Return the index of each query's first row at or after its entry in `times`."""
        return np.searchsorted(self._sort_keys, _to_pairs(self.query_codes, times))

    @cached_property
    def starts(self) -> Array:
        return self._find_rows(-np.inf)

    @cached_property
    def ends(self) -> Array:
        return self._find_rows(self.cutoffs)

    @cached_property
    def _window_starts(self) -> dict[float | None, Array]:
        return {None: self.starts}

    def get_starts(self, window: float | None) -> Array:
        if window not in self._window_starts:
            self._window_starts[window] = self._find_rows(self.cutoffs - window)
        return self._window_starts[window]

    @cached_property
    def _groups(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.RangeIndex(self.codes.max(initial=0) + 1), validate=False)

    def group_values(self, values: Array) -> Any:
        return pd.Series(values, copy=False).groupby(self._groups, observed=False)

    def accumulate_by_key(self, values: Array) -> Array:
        return self.group_values(values).cumsum().to_numpy()

    def get_last(self, values: Array, default: float = np.nan, ends: Array | None = None) -> Array:
        ends = self.ends if ends is None else ends
        return np.where(ends > self.starts, values[ends - 1], default) if len(values) else np.full(len(ends), default)

    def get_first(self, values: Array) -> Array:
        return self.get_last(values, ends=np.minimum(self.starts + 1, self.ends))

    def sum_window(self, running_sums: Array, window: float | None) -> Array:
        return self.get_last(running_sums, 0) - self.get_last(running_sums, 0, self.get_starts(window))

    def count_rows(self, window: float | None = None, mask: Array | None = None) -> Array:
        """Integer totals are exact, so these need not restart at each key."""
        if mask is None:
            return self.ends - self.get_starts(window)
        totals = np.zeros(len(mask) + 1, np.int32)
        np.cumsum(mask, out=totals[1:])
        return totals[self.ends] - totals[self.get_starts(window)]

    def compute_intervals(self) -> Array:
        """Return each row's time since the previous row of its key."""
        return np.where(np.diff(self.codes, prepend=-1) == 0, np.diff(self.times, prepend=0), np.nan)


def sort_rows(codes: Array, times: Array) -> Array:
    """Equal to `np.lexsort((times, codes))`, and over twice as fast: only unstable sorts are vectorized."""
    order = indices = np.arange(len(codes))
    for keys in (np.unique(times, return_inverse=True)[1], codes):
        order = order[np.sort(keys[order] * len(codes) + indices) % max(1, len(codes))]
    return order


def _to_pairs(codes: Array, times: Array | float) -> Array:
    """NumPy orders complex numbers lexicographically, so one binary search finds both a key and a time."""
    pairs = np.empty(len(codes), complex)
    pairs.real, pairs.imag = codes, times
    return pairs


def _divide_by_counts(numerators: Array, counts: Array) -> Array:
    return numerators / np.where(counts > 0, counts, np.nan)


class NumberAggregates:
    """Missing values are skipped, except by `last`."""

    def __init__(self, ranges: ChildRanges, values: Array) -> None:
        self.ranges, self.is_present = ranges, np.isfinite(values)
        self.values = np.where(self.is_present, values, np.nan)

    def _accumulate_present(self, values: Array) -> Array:
        return self.ranges.accumulate_by_key(np.where(self.is_present, values, 0.0))

    @cached_property
    def _running_sums(self) -> Array:
        return self._accumulate_present(self.values)

    def _count_present(self, window: float | None = None) -> Array:
        return self.ranges.count_rows(window, None if self.is_present.all() else self.is_present)

    def _compute_deviation(self) -> Array:
        # Offsets from the key's first value keep the variance exact for values far from 0.
        offsets, counts = self.values - self.ranges.group_values(self.values).transform("first"), self._count_present()
        sums, squares = (self.ranges.get_last(self._accumulate_present(each)) for each in (offsets, offsets**2))
        return np.sqrt(np.maximum(0, _divide_by_counts(squares - _divide_by_counts(sums**2, counts), counts - 1)))

    def _compute_max(self, values: Array) -> Array:
        largest = self.ranges.get_last(self.ranges.group_values(np.nan_to_num(values, nan=-np.inf)).cummax().to_numpy())
        return np.where(np.isinf(largest), np.nan, largest)

    def compute_aggregate(self, function: str, window: float | None) -> Array:
        match function:
            case "sum":
                return self.ranges.sum_window(self._running_sums, window)
            case "mean":
                return _divide_by_counts(self.compute_aggregate("sum", window), self._count_present(window))
            case "std":
                return self._compute_deviation()
            case "max":
                return self._compute_max(self.values)
            case "min":
                return -self._compute_max(-self.values)
        return self.ranges.get_last(self.values)


class LevelAggregates:
    """Aggregates of a category or text column. Ties go to the last text in sort order, whatever the row order."""

    def __init__(self, ranges: ChildRanges, values: pd.Series) -> None:
        self.ranges = ranges
        self.codes, self.texts = factorize_values(values, is_level=True)

    @cached_property
    def _occurrences(self) -> Array:
        """For each row, how often its key has had its level so far, or 0 for a missing level."""
        pairs = pd.Series(self.ranges.codes * (len(self.texts) + 1) + self.codes + 1)
        return (pairs.groupby(pairs, sort=False).cumcount().to_numpy() + 1) * (self.codes >= 0)

    def _to_texts(self, codes: Array) -> pd.Series:
        return pd.Series(self.texts.array.take(codes, allow_fill=True))

    def find_level_of_max(self, ranks: Array) -> pd.Series:
        """Return the level of the row with the highest of the non-negative integer `ranks`."""
        base = len(self.texts) + 1
        best = self.ranges.group_values((ranks * base + self.codes + 1) * (self.codes >= 0)).cummax().to_numpy()
        return self._to_texts(self.ranges.get_last(best, 0) % base - 1)

    def _list_values(self, separator: str, max_count: int) -> pd.Series:
        """Join the latest values or, without times, the most frequent distinct ones."""
        ranges, rows = self.ranges, np.flatnonzero(self.codes >= 0)
        if ranges.is_timed:
            starts, ends = np.searchsorted(rows, [ranges.starts, ranges.ends])
        else:
            rows = rows[np.lexsort((self.codes[rows], self._occurrences[rows], ranges.codes[rows]))]
            rows = rows[~pd.Series(ranges.codes[rows] * len(self.texts) + self.codes[rows]).duplicated("last")]
            starts, ends = np.searchsorted(ranges.codes[rows], [ranges.query_codes, ranges.query_codes + 1])
        lengths = np.minimum(ends - starts, max_count)
        offsets = np.append(0, np.cumsum(lengths))
        codes = self.codes[rows[np.repeat(ends - offsets[1:], lengths) + np.arange(offsets[-1])]]
        items = pa.array(self.texts.str.slice(0, _MAX_TEXT_LENGTH).array.take(codes), pa.large_string())
        lists = pa.LargeListArray.from_arrays(offsets, pa.chunked_array(items).combine_chunks())
        return pd.Series(pd.array(pc.binary_join(lists, pa.scalar(separator, pa.large_string())), "string[pyarrow]"))

    def _compute_share(self, level: str, window: float | None) -> Array:
        is_level = np.append(self.texts == level, False).astype(bool)[self.codes]
        return _divide_by_counts(self.ranges.count_rows(window, is_level), self.ranges.count_rows(window))

    def compute_aggregate(self, function: str, window: float | None, level: str) -> Array | pd.Series:
        functions: dict[str, Callable[[], Array | pd.Series]] = {
            "distinct": lambda: 1.0 * self.ranges.count_rows(None, self._occurrences == 1),
            "mode": lambda: self.find_level_of_max(self._occurrences),
            "last": lambda: self._to_texts(self.ranges.get_last(self.codes, -1)),
            "share": lambda: self._compute_share(level, window),
            "list": lambda: self._list_values("|", _MAX_LISTED_LEVELS),
            "concat": lambda: self._list_values(" ", _MAX_LISTED_TEXTS),
        }
        return functions[function]()
