"""The grid of periods that a time column's values lie on, and its cycles. It is inferred without any label."""

import math
import re

import numpy as np

from autostack.errors import InputError
from autostack.parsing.dates import SECONDS_PER_DAY, to_timestamps
from autostack.parsing.values import get_name_words
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_WEEK, _MONTH = 7 * SECONDS_PER_DAY, 30.436875 * SECONDS_PER_DAY
_UNIT_SECONDS = {"y": 12 * _MONTH, "q": 3 * _MONTH, "mo": _MONTH, "w": _WEEK, "d": SECONDS_PER_DAY}
_UNIT_SECONDS |= {"h": 3600, "min": 60, "s": 1}
_UNIT_NAMES = {"year": "y", "quarter": "q", "month": "mo", "week": "w", "day": "d", "hour": "h"}
_UNIT_NAMES |= {"minute": "min", "second": "s"}
_HORIZON = re.compile(r"(\d+(?:\.\d+)?) *([a-z]*)")
_MIN_IRREGULAR_PERIODS, _MAX_PERIOD = 200, 2**31


class TimeGrid(Serializable, type_id="time_grid"):
    """Period 0 starts at `start`, and each lasts `step`. Both are in `unit`: `month`, `second` or `number`.

    Attributes:
        is_regular: Whether the times are the starts of periods, and not events within them.
        period_seconds: A period's duration, or 0 for numbers of an unknown unit.
        month_offset: The seconds from a month's start to its time; if negative, from its end.
    """

    unit: str
    start: float
    step: float
    is_regular: bool
    period_seconds: float
    month_offset: float = 0.0

    @classmethod
    def from_times(cls, times: Array, is_date: bool, name: str = "") -> "TimeGrid":
        """`times` are seconds if `is_date`. The `name` of a numeric column may give its unit, as `week` does."""
        times = np.unique(times[np.isfinite(times)])
        if is_date and len(times) > 1 and (grid := cls._from_months(times)):
            return grid
        steps, counts = np.unique(np.round(np.diff(times) if len(times) > 1 else [1.0], 6), return_counts=True)
        step = float(steps[counts.argmax()]) or 1.0
        if not is_date and step < 1 and abs(round(1 / step) * step - 1) < 0.01:  # such as 2020.0833 for months
            step = 1 / round(1 / step)
        phases = (times - times[len(times) // 2]) / step
        is_single = np.abs(np.diff(phases) - 1) < 0.02
        is_regular = bool(np.mean(np.abs(phases - phases.round()) < 0.02) > 0.9 and 2 * is_single.sum() >= counts.sum())
        start = float(times[len(times) // 2] + step * np.floor(phases[0] + 0.02))
        if not is_regular:
            max_step = (times[-1] - times[0]) / _MIN_IRREGULAR_PERIODS
            choices = [SECONDS_PER_DAY, 3600, 60, 1] if is_date else []
            step = next((each for each in choices if each <= max_step or not (times % each).any()), max_step / 5)
            start = float(times[0] - times[0] % step)
        if is_date:
            return cls("second", start, step, is_regular, step)
        words = get_name_words(name)
        units = [_UNIT_NAMES[word] for each in words if (word := each.removesuffix("s")) in _UNIT_NAMES]
        units += ["y"] * bool(times[0] >= 1600 and times[-1] <= 2200 and not units)
        return cls("number", start, step, is_regular, step * _UNIT_SECONDS[units[0]] if units else 0.0)

    @classmethod
    def _from_months(cls, times: Array) -> "TimeGrid | None":
        months = to_timestamps(times).astype("datetime64[M]")
        steps, counts = np.unique(np.diff(months).astype(int), return_counts=True)
        if steps[0] < 1 or np.diff(times).min() < 25 * SECONDS_PER_DAY:
            return None
        offsets = [times - (months + shift).astype("datetime64[s]").astype(float) for shift in (0, 1)]
        offset, step = float(np.median(min(offsets, key=np.ptp))), int(np.gcd.reduce(steps))
        is_regular = bool(2 * counts[steps == step].sum() >= counts.sum())
        return cls("month", float(months[0].astype(int)), step, is_regular, step * _MONTH, offset)

    def to_periods(self, times: Array) -> Array:
        """`times` must be finite."""
        if self.unit == "month":
            times = to_timestamps(times).astype("datetime64[M]").astype(float)
        tolerance = 0.02 if self.is_regular and self.unit == "number" else 1e-9
        return np.floor((times - self.start) / self.step + tolerance).clip(-_MAX_PERIOD, _MAX_PERIOD).astype(np.int64)

    def to_times(self, periods: Array) -> Array:
        """Return timestamps, or numbers."""
        times = self.start + self.step * periods
        if self.unit == "month":
            months = (times + (self.month_offset < 0)).astype(np.int64).astype("datetime64[M]")
            times = months.astype("datetime64[s]").astype(float) + self.month_offset
        if self.unit == "number":
            return times.astype(np.int64) if self.start % 1 == self.step % 1 == 0 else times
        return to_timestamps(times)

    def format_periods(self, periods: Array) -> list[str]:
        times = self.to_times(periods)
        if self.unit == "number":
            return [f"{time:.10g}" for time in times]
        unit = "D" if self.period_seconds >= SECONDS_PER_DAY else "m" if self.period_seconds >= 60 else "s"
        return [text.replace("T", " ") for text in np.datetime_as_string(times, unit)]  # type: ignore[call-overload]

    def _count_periods(self, seconds: float) -> int:
        """Return the whole number of periods in `seconds`, or 0 if it has none or one."""
        count = seconds / self.period_seconds if self.period_seconds else 0
        return round(count) if count > 1.5 and abs(count - round(count)) < 0.01 else 0

    @property
    def short_cycles(self) -> list[int]:
        """The periods in a day and in a week."""
        return [count for count in map(self._count_periods, (SECONDS_PER_DAY, _WEEK)) if count]

    @property
    def year_length(self) -> int:
        """The periods in a year, or 0. 52 weeks keep the weekdays aligned."""
        return self._count_periods(12 * _MONTH if self.period_seconds > 0.99 * _MONTH else 52 * _WEEK)

    @property
    def season_length(self) -> int:
        """The cycle of a seasonal naive forecast."""
        return (self.short_cycles or [self.year_length or 1])[0]

    def parse_horizon(self, horizon: object) -> int:
        """Return the periods in `horizon`: a count of them, or a duration such as `28d`."""
        if isinstance(total := getattr(horizon, "total_seconds", float)(), float) and total:
            horizon = f"{total:f}s"
        match = _HORIZON.fullmatch(str(horizon).strip().lower())
        unit = match and (match[2] if match[2] in _UNIT_SECONDS else _UNIT_NAMES.get(match[2].removesuffix("s")))
        if not match or not float(match[1]) or (match[2] and not unit):
            raise InputError(
                f"horizon must be a positive number of periods, or a duration such as 28d; got {horizon!r}. "
                f"The units are {', '.join(_UNIT_SECONDS)}."
            )
        if unit and not self.period_seconds:
            raise InputError(f"The time column has numbers of an unknown unit, so horizon cannot be {horizon!r}.")
        count = float(match[1]) * (_UNIT_SECONDS[unit] / self.period_seconds if unit else 1)
        return max(1, math.floor(count + 0.5))

    def format_duration(self, period_count: int) -> str:
        """Return text that `parse_horizon` reads as `period_count`."""
        for unit in ("y", "mo", "w", "d", "h", "min", "s") if self.period_seconds else ():
            if (count := period_count * self.period_seconds / _UNIT_SECONDS[unit]) > 0.99 and abs(
                count - round(count)
            ) < 1e-6:
                return f"{round(count)}{unit}"
        return str(period_count)
