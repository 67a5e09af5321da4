"""Evidence that new rows come after the training rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.errors import format_names
from autostack.inference.columns import Finding, TableEvidence, is_entity_name
from autostack.inference.series_keys import find_series_keys
from autostack.parsing.values import get_name_words
from autostack.series.grid import TimeGrid
from autostack.series.panel import combine_codes
from autostack.utils.arrays import Array

TIME_WORDS = {"date", "datetime", "timestamp", "time", "t", "ds", "period", "step", "year", "yr"}
_CYCLE_LENGTHS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24}
BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}
_DURATION_WORDS = {"built", "age", "since", "per", "of", "total", "last"}  # `as_of` is a date, `day_of_week` is not
_MIN_ROWS, _MIN_PERIODS, _MAX_MISSING_FRACTION, _MAX_CANDIDATES = 20, 8, 0.05, 4
_MIN_DATES, _MIN_ENTITIES = 4, 4
_MIN_SORTED_FRACTION, _MIN_FULL_FILL, _MIN_PARTIAL_FILL, _MIN_SORTED_FILL = 0.97, 0.93, 0.45, 0.6
TEST_STRENGTH, GRID_STRENGTH, _ORDER_STRENGTH = 4, 2, 2


def get_time_candidates(table: TableEvidence) -> list[str]:
    """Return the date columns, then the numeric ones with a name such as `year`."""
    profiles = [each for each in table.schema.profiles if each.role == "feature" and each.distinct_count >= _MIN_DATES]
    profiles = [each for each in profiles if each.missing_share <= _MAX_MISSING_FRACTION]
    names = [each.name for each in profiles if each.kind == "date"]
    names += [
        each.name
        for each in profiles
        if each.kind == "number" and {*get_name_words(each.name)} & {*TIME_WORDS, *_CYCLE_LENGTHS}
    ]
    excluded_words = {"date": BIRTH_WORDS, "number": BIRTH_WORDS | _DURATION_WORDS}
    return [name for name in names if not {*get_name_words(name)} & excluded_words[table.kinds[name]]][:_MAX_CANDIDATES]


def find_time_order(table: TableEvidence) -> Iterator[Finding]:
    for name in get_time_candidates(table) if len(table.rows) >= _MIN_ROWS else ():
        times, test_times = table.get_numbers(name), table.get_test_numbers(name)
        if test_times is not None:
            later_fraction = np.mean(test_times >= np.nanquantile(times, 0.98))
            if later_fraction > 0.9:
                yield Finding(name, "the test rows come later", strength=TEST_STRENGTH)
        elif finding := _examine_column(table, name, times):
            yield finding


def _is_sorted(values: Array, block_ids: Array) -> bool:
    """Whether `values` rise, or fall, along the rows of each block. Concatenated files may step back once each."""
    order = np.argsort(block_ids, kind="stable")
    steps = np.diff(values[order])[np.diff(block_ids[order]) == 0]
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) >= max(_MIN_SORTED_FRACTION * (rises + falls), _MIN_PERIODS - 1))


def _examine_column(table: TableEvidence, name: str, times: Array) -> Finding | None:
    is_date, rows = table.kinds[name] == "date", np.flatnonzero(np.isfinite(times))
    if len(pd.unique(times := times[rows])) < (_MIN_DATES if is_date else _MIN_PERIODS):
        return None
    # Other numbers often count from each entity's own start, as the days of a trial do.
    is_calendar = is_date or (times.min() >= 1600 and times.max() <= 2200)
    ranks = pd.Series(times).rank()
    if abs(np.corrcoef(ranks, rows)[0, 1]) > 0.98 * np.corrcoef(np.sort(ranks), rows)[0, 1]:  # ties lower the maximum
        return Finding(name, "the rows are sorted by it", strength=_ORDER_STRENGTH + is_date)
    if not is_calendar and any(times.max() <= _CYCLE_LENGTHS.get(word, -np.inf) for word in get_name_words(name)):
        return None
    grid = TimeGrid.from_times(times, is_date, name)
    codes = {key: each[rows] for key, each in table.key_codes.items() if key != name}
    keys = find_series_keys(codes, grid.to_periods(times)) if grid.is_regular else None
    if keys:
        reason = f"it forms a grid with {format_names(keys.names)}" if keys.names else "its values are evenly spaced"
        is_sorted = _is_sorted(times, combine_codes([codes[key] for key in keys.names], len(rows)))
        if (is_sorted and keys.fill >= _MIN_SORTED_FILL) or (is_calendar and keys.fill >= _MIN_FULL_FILL):
            return Finding(name, reason, strength=(GRID_STRENGTH + is_date) * is_calendar)
        if is_calendar and keys.fill >= _MIN_PARTIAL_FILL:  # as after a random split of a panel
            return Finding(name, f"{reason}, with gaps and in shuffled rows", is_decisive=False)
    for key in codes if is_date else ():
        if _is_sorted(times, codes[key]):
            return Finding(name, f"the rows of each {key!r} are sorted by it")
    return None


def infer_series(table: TableEvidence, time_column: str, grid: TimeGrid, periods: Array) -> list[str]:
    """Return a panel's keys or, for events, the entity that they recur for."""
    codes = {name: each for name, each in table.key_codes.items() if name != time_column}
    if keys := find_series_keys(codes, periods) if grid.is_regular else None:
        return keys.names
    entities = [name for name in codes if is_entity_name(name) and codes[name].max() >= _MIN_ENTITIES]
    return [max(entities, key=lambda name: codes[name].max())] if entities else []
