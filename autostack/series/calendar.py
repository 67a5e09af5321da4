"""Calendar features beyond a date's parts: smooth cycles, and the distance to holidays that move or are widespread."""

from functools import cache

import numpy as np
from dateutil.easter import easter

from autostack.parsing.dates import SECONDS_PER_DAY
from autostack.series.grid import TimeGrid
from autostack.utils.arrays import Array

_MAX_HOLIDAY_DAYS, _YEARS = 14, range(1700, 2300)


@cache
def _get_holidays() -> dict[str, Array]:
    """Trees find other holidays from the month, the day and the weekday."""
    christmas = np.array([f"{year}-12-25" for year in _YEARS], "datetime64[D]")
    thanksgiving = np.busday_offset(christmas.astype("datetime64[M]") - 1, 3, "forward", "Thu")
    days = {"easter": np.array(list(map(easter, _YEARS)), "datetime64[D]"), "christmas": christmas}
    return {name: each.astype(int) for name, each in (days | {"thanksgiving": thanksgiving}).items()}


def compute_calendar_features(grid: TimeGrid, periods: Array, has_year: bool) -> dict[str, Array]:
    """Without `has_year`, the history is too short to tell a yearly cycle from a trend."""
    columns: dict[str, Array] = {}
    for cycle in [*grid.short_cycles, *[grid.year_length] * has_year]:
        length = 365.2425 * SECONDS_PER_DAY / grid.period_seconds if cycle == grid.year_length else cycle
        for harmonic in (1, 2)[: 1 + (cycle > 7)]:
            angles = 2 * np.pi * harmonic * (periods % length) / length
            columns |= {f"sine_{cycle}_{harmonic}": np.sin(angles), f"cosine_{cycle}_{harmonic}": np.cos(angles)}
        if grid.unit == "number":  # a date has these parts already
            columns[f"phase_{cycle}"] = periods % cycle
    if grid.unit == "second" and grid.period_seconds <= 7 * SECONDS_PER_DAY and has_year:
        days = (grid.start + grid.step * periods) // SECONDS_PER_DAY
        for name, holidays in _get_holidays().items():
            distances = days - holidays.take(np.searchsorted(holidays, days - _MAX_HOLIDAY_DAYS), mode="clip")
            columns[f"days_after_{name}"] = np.where(abs(distances) <= _MAX_HOLIDAY_DAYS, distances, np.nan)
    return columns
