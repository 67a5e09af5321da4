"""Parsing durations and times of day as seconds."""

import re
from collections.abc import Sequence

import numpy as np

# The two readings of a value with one colon, such as `21:05`.
HOURS_FIRST, MINUTES_FIRST = CLOCK_FORMATS = ("hh:mm", "mm:ss")
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? )?(?P<sign>[-+])?(?P<first>\d{1,6})"
    r"(?::(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?)? ?(?:(?P<meridiem>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_UNIT_SECONDS = {"d(?:ays?)?": 86400, "h(?:rs?|ours?)?": 3600, "m(?:ins?|inutes?)?": 60, "s(?:ecs?|econds?)?": 1}
_COMPONENTS = re.compile(  # `1h 30m`, or ISO 8601's `PT1H30M`
    r"(?:PT|P(?=\d+D))?(?=\d)" + "".join(rf"(?:(\d{{1,9}}(?:\.\d+)?) ?{unit},?[ T]?)?" for unit in _UNIT_SECONDS),
    re.IGNORECASE,
)
_ONE_COMPONENT = re.compile(r"[\d.]+ ?[dhms][a-z]*", re.IGNORECASE)
_PROBE_COUNT, _MIN_DAYTIME_HOUR = 10, 10


def to_day_hour(hour: int, meridiem: str | None) -> int:
    return hour if meridiem is None else hour % 12 + (12 if meridiem in "Pp" else 0)


def parse_duration(text: str, clock_format: str) -> float:
    """Return seconds, since midnight for a time of day, or NaN if `text` is neither."""
    if match := _COMPONENTS.fullmatch(text):
        return sum(float(count or 0) * seconds for count, seconds in zip(match.groups(), _UNIT_SECONDS.values()))
    if not (match := _CLOCK.fullmatch(text)) or not (match["second"] or match["meridiem"]):
        return np.nan
    seconds = 60.0 * to_day_hour(int(match["first"]), match["meridiem"]) + int(match["second"] or 0)
    if match["third"] or match["meridiem"] or (clock_format != MINUTES_FIRST and not match["fraction"]):
        seconds = 60 * seconds + int(match["third"] or 0)
    seconds += float((match["fraction"] or "0").replace(",", "."))
    return 86400 * float(match["days"] or 0) + (-seconds if match["sign"] == "-" else seconds)


def detect_clock_format(texts: Sequence[str]) -> str | None:
    """Return one of `CLOCK_FORMATS` if most of the distinct `texts` are durations, and otherwise None."""

    def is_duration(text: str) -> bool:
        return not np.isnan(parse_duration(text, HOURS_FIRST))

    if not any(map(is_duration, texts[:_PROBE_COUNT])):
        return None
    durations = list(filter(is_duration, texts))
    if 2 * len(durations) < len(texts) or all(map(_ONE_COMPONENT.fullmatch, durations)):  # `5 m` is a number and a unit
        return None
    clocks = [match for match in map(_CLOCK.fullmatch, durations) if match]
    if any(match["meridiem"] for match in clocks):
        return HOURS_FIRST
    if any(not match["third"] and (int(match["first"]) > 24 or match["fraction"]) for match in clocks):
        return MINUTES_FIRST
    # Beside `1:02:03`, `21:05` is a shorter duration; beside `17:30:15` it is a time of day.
    hours = [int(match["first"]) for match in clocks if match["third"]]
    return MINUTES_FIRST if hours and max(hours) < _MIN_DAYTIME_HOUR else HOURS_FIRST
