"""Parsing dates as a wall-clock time and a UTC offset."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser

from autostack.parsing.durations import to_day_hour
from autostack.parsing.values import AMBIGUOUS, NUMERIC_MISSING_MARKERS, RawValues, is_datetime, map_texts
from autostack.utils.arrays import Array

SECONDS_PER_DAY = 86400
EPOCH_MILLISECONDS = re.compile(r"(?!(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d$)-?\d{11,13}")  # not yyyymmddHHMM
_EPOCH, _EPOCH_SERIAL_DAY, _MAX_LENGTH = datetime(1970, 1, 1), 25569, 100
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONES_BY_HOURS = {-10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT", -4: "EDT"}
_ZONES_BY_HOURS |= {0: "Z UT UTC GMT WET", 1: "CET BST WEST", 2: "EET CEST SAST", 3: "EEST MSK", 8: "HKT SGT AWST"}
_ZONES_BY_HOURS |= {9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT"}
_ZONE_HOURS = {zone: float(hours) for hours, zones in _ZONES_BY_HOURS.items() for zone in zones.split()} | {"IST": 5.5}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T\d{4}")
_PLAIN_ISO_TIME = r"(19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?Z?)?"
_MIN_VECTORIZED_ROWS = 500
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([-/.])(\d\d?)\2(?:\d{4}|\d\d)\b")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
_DAY, _YEAR, _SEPARATOR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"'?(?P<year>\d{4}|\d\d)", r"(?: of |[-/., ]{1,3})"
_TIME = (
    r"(?=\d\d?(?:[:.]\d| ?[ap]))(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"(?: ?(?P<meridiem>[ap])\.?m\.?)?(?: ?(?P<zone>(?-i:[A-Z]{1,5})|utc|gmt|z))?"
    r"(?: ?(?P<sign>[-+])(?P<zone_hour>[01]?\d):?(?P<zone_minute>\d\d)?(?: [a-z]{3,5})?)?(?: ?[(\[].*[)\]])?"
)
_DATES = (
    r"(?P<year>\d{4})(?P<separator>[-/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
    # With dots, a two-digit year needs a padded day and month: 1.2.10 is a version.
    r"(?!\d\.\d\d?\.\d\d\b|\d\d\.\d\.\d\d\b)(?P<first>\d\d?)(?P<separator>[-/.])(?P<middle>\d\d?)(?P=separator)"
    + _YEAR,
    f"{_DAY}{_SEPARATOR}?{_MONTH}{_SEPARATOR}?{_YEAR}",
    f"{_MONTH}{_SEPARATOR}{_DAY}{_SEPARATOR}{_YEAR}",
    rf"(?P<year>\d{{4}}){_SEPARATOR}?{_MONTH}{_SEPARATOR}?{_DAY}",
)


class LocalTimes(NamedTuple):
    """Seconds since 1970 on the wall clock, and the UTC offset in seconds, which is NaN where none is written."""

    wall_seconds: Array
    utc_offsets: Array

    def to_utc_seconds(self, default_offset: float = 0.0) -> Array:
        return self.wall_seconds - np.where(np.isnan(self.utc_offsets), default_offset, self.utc_offsets)


@cache
def _compile_formats() -> list[re.Pattern[str]]:
    patterns = [rf"{_WEEKDAY}{date}(?:(?:,? (?:at |- )?|T|(?<=\d{{4}}):|(?<=[a-z]\d\d):){_TIME})?" for date in _DATES]
    patterns.append(rf"(?P<year>(?:19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2]|{'|'.join(_MONTHS)})")
    patterns.append(rf"{_MONTH}{_SEPARATOR}?(?P<year>(?:19|20)\d\d)")
    patterns.append(rf"(?P<year>(?:19|20)\d\d){_SEPARATOR}{_MONTH}")
    patterns.append(r"(?P<year>(?:19|20)\d\d)[-/ ]?(?:q(?P<quarter>[1-4])|w(?P<week>[0-5]\d))")
    patterns.append(r"q(?P<quarter>[1-4])[-/ ]?(?P<year>(?:19|20)\d\d)")
    patterns.append(rf"{_WEEKDAY}{_MONTH} {_DAY} {_TIME} (?P<year>\d{{4}})")
    patterns += [f"{_TIME},? {_WEEKDAY}{date}" for date in _DATES]
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


def _parse_datetime(text: str, day_first: bool, is_lenient: bool) -> datetime:
    """`is_lenient` guesses as release 0.1.0 did, whose models were trained on those guesses."""
    is_iso = _ISO_DATE.match(text)
    if is_iso and not text.endswith(("M", "m", "C", "T")) and " " not in text[11:]:
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if len(text) > _MAX_LENGTH or not re.search(r"\d\d", text):
        raise ValueError(text)
    if is_lenient and len(text) <= 40 and (is_iso or re.search(f"(?i)(?<![a-z])({'|'.join(_MONTHS)})", text)):
        with suppress(ValueError):
            return parser.parse(text, default=datetime(2000, 1, 1), dayfirst=not text[:4].isdigit())
    for pattern in _compile_formats():
        if match := pattern.fullmatch(text):
            return _build_datetime({name: value for name, value in match.groupdict().items() if value}, day_first)
    raise ValueError(text)


def _build_datetime(fields: dict[str, str], day_first: bool) -> datetime:
    year = int(fields["year"])
    year += 0 if len(fields["year"]) == 4 else 2000 if year < 69 else 1900
    if "week" in fields:
        return datetime.fromisocalendar(year, int(fields["week"]), 1)
    if "quarter" in fields:
        return datetime(year, 3 * int(fields["quarter"]) - 2, 1)
    if "first" in fields:
        day, month = int(fields["first"]), int(fields["middle"])
        if (month > 12) if day_first else (day <= 12):  # a value that is valid in one order only is read in that order
            day, month = month, day
    else:
        name, day = fields["month"], int(fields.get("day", 1))
        month = int(name) if name.isdigit() else _MONTHS.index(name[:3].casefold()) + 1
    zone_hours = _ZONE_HOURS.get(fields.get("zone", "").upper())
    if "sign" in fields:
        zone_hours = int(fields["sign"] + "1") * (int(fields["zone_hour"]) + int(fields.get("zone_minute", 0)) / 60)
    zone = None if zone_hours is None else timezone(timedelta(hours=zone_hours))
    hour, minute = to_day_hour(int(fields.get("hour", 0)), fields.get("meridiem")), int(fields.get("minute", 0))
    seconds = timedelta(seconds=float(fields.get("second", "0").replace(",", ".")))
    return datetime(year, month, day, hour, minute, tzinfo=zone) + seconds


def _parse_local_time(text: str, day_first: bool, is_lenient: bool = False) -> tuple[float, float]:
    try:
        timestamp = _parse_datetime(text, day_first, is_lenient)
        if (offset := timestamp.utcoffset()) is None:
            return (timestamp.replace(tzinfo=None) - _EPOCH).total_seconds(), np.nan
    except (ValueError, OverflowError):
        return np.nan, np.nan
    return (timestamp.replace(tzinfo=None) - _EPOCH).total_seconds(), offset.total_seconds()


def parse_date(text: str, day_first: bool = True) -> float:
    """Return seconds since 1970 in UTC, or NaN if `text` is not a date."""
    wall_seconds, offset = _parse_local_time(text, day_first)
    return wall_seconds if np.isnan(offset) else wall_seconds - offset


def are_dates(counts: Counter[str]) -> bool:
    """Return whether at least 95% of the non-missing values are dates."""
    present = {text: count for text, count in counts.items() if text.casefold() not in NUMERIC_MISSING_MARKERS}
    tolerance = 0.05 * sum(present.values())
    for text, count in present.items():
        if np.isnan(parse_date(text)) and (tolerance := tolerance - count) < 0:
            return False
    return bool(present)


def classify_date_order(text: str) -> str | None:
    """Return the order that `text` implies (`dmy` or `mdy`), `AMBIGUOUS`, or None if the order does not matter."""
    if not (match := _YEAR_LAST.search(text)) or (first := int(match[1])) == (middle := int(match[3])):
        return None
    return AMBIGUOUS if max(first, middle) <= 12 else None if min(first, middle) > 12 else ("mdy", "dmy")[first > 12]


def to_local_times(values: RawValues, date_order: str | None, is_lenient: bool = False) -> LocalTimes:
    """Missing and unparsed values become NaN. `date_order` defaults to `dmy`."""
    if is_datetime(values):
        timestamps = pd.DatetimeIndex(pd.to_datetime(pd.Series(values)))
        wall = timestamps.tz_localize(None)
        offsets = (wall - timestamps.tz_convert(None)).total_seconds() if timestamps.tz else np.full(len(wall), np.nan)
        return LocalTimes(np.asarray((wall - _EPOCH).total_seconds()), np.asarray(offsets))

    def parse_text(text: str) -> tuple[float, float]:
        """In a known date column, digits are a date too: 20240131, a spreadsheet's serial day, or JSON's epoch."""
        if text[-5:].isdigit() or text[5:6] == ".":
            if re.fullmatch(r"[2-7]\d{4}(\.\d+)?", text):
                return round((float(text) - _EPOCH_SERIAL_DAY) * SECONDS_PER_DAY), np.nan
            if EPOCH_MILLISECONDS.fullmatch(text):
                return int(text) / 1000, 0.0
            text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
        return _parse_local_time(text, date_order != "mdy", is_lenient)

    if len(values) < _MIN_VECTORIZED_ROWS or not isinstance(values.dtype, pd.StringDtype):
        return LocalTimes(*map_texts(parse_text, values).reshape(-1, 2).T)
    times = _parse_iso_times(pd.Series(values))
    if (is_other := np.isnan(times[0])).any():
        times[:, is_other] = map_texts(parse_text, values[is_other]).T
    return LocalTimes(*times)


def _parse_iso_times(texts: pd.Series) -> Array:
    """Return the wall seconds and UTC offsets of plain ISO 8601 texts, and NaN for others, without a loop in Python."""
    times, is_utc = np.full((2, len(texts)), np.nan), texts.str.endswith("Z", na=False).to_numpy(bool)
    is_iso = texts.str.fullmatch(_PLAIN_ISO_TIME, na=False).to_numpy(bool)
    with suppress(pa.ArrowInvalid):  # an impossible date
        timestamps = pa.array(texts[is_iso].str.removesuffix("Z").array).cast(pa.timestamp("us"))
        times[:, is_iso] = timestamps.cast(pa.int64()).to_numpy() / 1e6, np.where(is_utc[is_iso], 0, np.nan)
    return times


def to_seconds(values: RawValues, date_order: str | None) -> Array:
    """Return seconds since 1970 in UTC, with NaN for missing and unparsed values."""
    return to_local_times(values, date_order).to_utc_seconds()


def to_timestamps(seconds: Array) -> Array:
    return np.round(seconds * 1e6).astype("datetime64[us]")


def to_datetime_series(times: LocalTimes) -> pd.Series:
    """Return timestamps that keep their UTC offsets. With several offsets, the dtype is `object`."""
    wall, parts = pd.Series(to_timestamps(times.wall_seconds)), []
    for offset, timestamps in wall.dropna().groupby(pd.Series(times.utc_offsets), dropna=False):
        parts.append(timestamps if np.isnan(offset) else timestamps.dt.tz_localize(timezone(timedelta(0, offset))))
    return pd.concat(parts).reindex(wall.index, fill_value=pd.NaT) if parts else wall


def get_date_parts(seconds: Array) -> Array:
    """Return shape (rows, 7): days since 1970, year, month, day, weekday, day of the year, and fractional hour."""
    is_finite = np.isfinite(seconds)
    days = np.where(is_finite, seconds // SECONDS_PER_DAY, 0).astype(np.int64).astype("datetime64[D]")
    months, years = days.astype("datetime64[M]"), days.astype("datetime64[Y]")
    calendar = [years.astype(int) + 1970, months.astype(int) % 12 + 1, (days - months).astype(int) + 1]
    calendar += [(days.astype(int) + 3) % 7, (days - years).astype(int) + 1]
    parts = np.column_stack([seconds / SECONDS_PER_DAY, *calendar, seconds % SECONDS_PER_DAY / 3600])
    parts[~is_finite] = np.nan
    return parts
