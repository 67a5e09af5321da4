"""Refusing a table that cannot be prepared within the time limit, before the time is spent."""

import math

import numpy as np

from autostack.errors import InputError
from autostack.preparation.table import TrainingTable
from autostack.utils.arrays import subsample_indices

_SECONDS_PER_COLUMN, _SECONDS_PER_CELL, _SECONDS_PER_CHARACTER = 2.5e-4, 2e-8, 4e-7
_MAX_LEVEL_LENGTH, _MAX_TEXT_LENGTH = 50, 4000  # only the characters between these are split into words
_SECONDS_PER_RELATED_CELL = 2e-7
_MAX_UNCHECKED_SECONDS = 2.0
_MIN_SEARCH_SECONDS, _LATER_SECONDS_PER_COLUMN = 1.0, 4e-4  # for the first candidate, and for saving


def check_preparation_time(table: TrainingTable, available_seconds: float) -> None:
    """A quick preparation is never refused here, since the search's estimate after it is more exact."""
    frame = table.features
    rows, columns = (subsample_indices(np.arange(count), 100) for count in frame.shape)
    cells = frame.iloc[rows].iloc[:, columns].to_numpy(object).ravel()
    lengths = [min(len(cell), _MAX_TEXT_LENGTH) for cell in cells if isinstance(cell, str)]
    character_count = sum(length for length in lengths if length > _MAX_LEVEL_LENGTH) / max(1, len(cells))
    seconds = _SECONDS_PER_COLUMN * frame.shape[1]
    seconds += frame.size * (_SECONDS_PER_CELL + _SECONDS_PER_CHARACTER * character_count)
    seconds += _SECONDS_PER_RELATED_CELL * sum(each.frame.size for each in table.related.values())
    min_seconds = seconds + _MIN_SEARCH_SECONDS + _LATER_SECONDS_PER_COLUMN * frame.shape[1]
    if seconds > _MAX_UNCHECKED_SECONDS and min_seconds > available_seconds:
        raise InputError(
            f"Preparing this table of {len(frame):,} x {frame.shape[1]:,}{' and related ones' * bool(table.related)}"
            f" takes about {seconds:.0f} s, so the fit "
            f"needs a time_limit at least {math.ceil(1.3 * min_seconds - available_seconds)} s longer."
        )
