"""Rolling forecast origins: validation that predicts as far ahead as new rows will lie."""

import math
from dataclasses import dataclass

import numpy as np

from autostack.utils.arrays import Array

_DEFAULT_HORIZON_FRACTION = 0.15  # of the periods
_MIN_HISTORY_FRACTION, _HISTORY_FRACTION, _MAX_HISTORY_FRACTION, _YEARS_OF_HISTORY = 0.24, 0.35, 0.6, 1.2
_DEFAULT_FOLD_COUNT, _MIN_FOLD_COUNT, _MIN_FOLD_ROWS, _MAX_ORIGINS_PER_FOLD = 4, 3, 2000, 30


@dataclass(frozen=True)
class OriginPlan:
    """`origins` are the first periods of windows of at most `window_length`. `fold_starts` are some of them.

    A fold's model trains on the rows before the fold. Each window's features read the labels before that window.
    """

    origins: Array
    fold_starts: Array
    window_length: int

    def get_cutoffs(self, periods: Array) -> Array:
        """Return the origin of each row's window. A row before the first window is its own origin."""
        indices = np.searchsorted(self.origins, periods, "right") - 1
        return np.where(indices < 0, periods, self.origins[indices])


def get_default_horizon(periods: Array, cycles: list[int]) -> int:
    """Without a test table, assume that new rows reach as far as the last part of a usual holdout does."""
    observed = np.unique(periods)
    first, last = np.quantile(observed, [0.1, 0.9])  # a placeholder date must not stretch the span
    length = _DEFAULT_HORIZON_FRACTION * ((last - first) / 0.8 + 1)
    unit = max(cycle for cycle in [1, *cycles] if cycle == 1 or 2 * cycle < length)  # whole days or weeks
    return unit * max(1, round(length / unit))


def plan_origins(periods: Array, horizon: int, year_length: int, fold_count: int | None) -> OriginPlan:
    """Step back from the last period, while enough history is left. `periods` has at least 3 distinct values.

    Windows are shorter than `horizon` only if too few would fit.
    """
    observed, row_counts = np.unique(periods, return_counts=True)
    # A fold with less than a year before it cannot know the season, and would mislead about a model that does.
    year_fraction = np.mean(observed < observed[0] + _YEARS_OF_HISTORY * year_length)
    history_fraction = max(_HISTORY_FRACTION, year_fraction * (year_fraction <= _MAX_HISTORY_FRACTION))
    first_index, max_count = (
        int(history_fraction * len(observed)),
        (fold_count or _DEFAULT_FOLD_COUNT) * _MAX_ORIGINS_PER_FOLD,
    )
    length, starts = horizon, _step_back(observed, horizon, max(1, first_index), max_count)
    first_index = max(1, int(len(observed) * min(_MIN_HISTORY_FRACTION, 1 / (1 + (fold_count or 0)))))
    min_count = min(fold_count or _MIN_FOLD_COUNT, len(observed) - first_index)
    if len(starts) < min_count:  # less history is better than a shorter window
        while len(starts := _step_back(observed, length, first_index, min_count)) < min_count:
            length = int(0.9 * length)
    fold_count = min(fold_count or _DEFAULT_FOLD_COUNT, len(starts))
    rows_per_window = row_counts[starts[-1] :].sum() / len(starts)
    per_fold = min(math.ceil(_MIN_FOLD_ROWS / rows_per_window), len(starts) // fold_count)
    origins = observed[starts[: per_fold * fold_count][::-1]]
    return OriginPlan(origins, origins[::per_fold], length)


def _step_back(observed: Array, length: int, first_index: int, max_count: int) -> list[int]:
    """Return the indices in `observed` at which consecutive windows start, the latest first."""
    starts = [len(observed)]
    while (
        len(starts) <= max_count
        and (start := int(np.searchsorted(observed, observed[starts[-1] - 1] + 1 - length))) >= first_index
    ):
        starts.append(start)
    return starts[1:]
