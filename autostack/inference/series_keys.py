"""Finding the columns that make each period's rows distinct, and so identify the series of a panel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from autostack.series.panel import combine_codes
from autostack.utils.arrays import Array

_MAX_DUPLICATE_FRACTION, _MIN_FILL, _GOOD_FILL, _MIN_SERIES_LENGTH = 0.02, 0.3, 0.8, 4
_SAMPLE_PERIODS, _MIN_SAMPLE_ROWS, _MAX_CANDIDATES, _MAX_COMBINED_KEYS = 12, 3000, 10, 3


@dataclass(frozen=True)
class SeriesKeys:
    """`fill` is the fraction of the periods, from each series' first to its last, that have a row."""

    names: list[str]
    fill: float


def find_series_keys(key_codes: Mapping[str, Array], periods: Array) -> SeriesKeys | None:
    """Return the fewest keys that give a grid. Only the latest periods are examined, which bounds the time."""
    observed, steps, counts = np.unique(periods, return_inverse=True, return_counts=True)
    if len(observed) >= (1 - _MAX_DUPLICATE_FRACTION) * len(periods):
        return SeriesKeys([], len(observed) / (np.ptp(observed) + 1))
    row_totals = np.cumsum(counts[::-1])
    period_count = int(np.searchsorted(row_totals, _MIN_SAMPLE_ROWS)) + 1
    rows = np.flatnonzero(steps >= len(observed) - max(period_count, _SAMPLE_PERIODS))
    steps, codes = steps[rows], {name: each[rows] for name, each in key_codes.items()}
    latest = np.flatnonzero(steps >= len(observed) - period_count)

    def is_distinct(names: Sequence[str]) -> bool:
        ids = combine_codes([steps[latest], *(codes[name][latest] for name in names)], len(latest))
        return bool(ids.max() + 1 >= (1 - _MAX_DUPLICATE_FRACTION) * len(latest))

    def measure_fill(names: Sequence[str]) -> SeriesKeys:
        ids = combine_codes([codes[name] for name in names], len(rows))
        spans = pd.Series(steps).groupby(ids).agg(["min", "max"])
        cell_count = combine_codes([ids, steps], len(rows)).max() + 1
        is_long = cell_count >= min(_MIN_SERIES_LENGTH, len(observed) / 2) * len(spans)
        return SeriesKeys(list(names), is_long * cell_count / (spans["max"] - spans["min"] + 1).sum())

    fills = {name: measure_fill([name]).fill for name in codes if np.ptp(codes[name][latest]) or np.ptp(codes[name])}
    # Whole keys have the most levels for their fill; a flag has few, and a measurement has a low fill.
    ranked = sorted(
        (name for name in fills if fills[name] >= _MIN_FILL),
        key=lambda name: (fills[name] < _GOOD_FILL, -len(pd.unique(codes[name]))),
    )
    names, best = [name for name in codes if name in ranked[:_MAX_CANDIDATES]], SeriesKeys([], 0.0)
    for size in range(1, _MAX_COMBINED_KEYS + 1):
        best = max(
            [best, *map(measure_fill, filter(is_distinct, combinations(names, size)))],
            key=lambda each: round(each.fill, 2),
        )
        if best.fill >= _GOOD_FILL:
            return best
    if best.fill < _MIN_FILL and is_distinct(names):
        for name in names[::-1]:
            names = others if is_distinct(others := [each for each in names if each != name]) else names
        best = measure_fill(names)
    return best if best.fill >= _MIN_FILL else None
