"""Parsing formatted numbers: decimal commas, thousands separators, currency signs, percentages and units."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.parsing.durations import CLOCK_FORMATS, detect_clock_format, parse_duration
from autostack.parsing.units import CURRENCY, DURATION_UNIT, choose_unit, have_several_scales, normalize_unit
from autostack.parsing.values import (
    AMBIGUOUS,
    NUMERIC_MISSING_MARKERS,
    SMALL_ROW_COUNT,
    RawValues,
    is_numeric,
    to_list,
    to_text,
)
from autostack.utils.arrays import Array

_NUMBER = re.compile(
    rf"'?(?P<bracket>\()?(?P<sign>[-+−–])? ?(?:(?P<currency>{CURRENCY}) ?)?(?P<inner_sign>[-−(])?"
    r"(?P<digits>\d(?:[\d.,]|['’ _](?=\d{3}))*|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<trailing_sign>-)? ?(?P<unit>[^\d\s.,()\-:/][^\d()]{0,11}[23]?)?\)?"
)
_DIGITS_BY_MARK = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’ _]\d{{2,3}})*[{other}'’ _]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_INFINITIES = {"inf": np.inf, "+inf": np.inf, "infinity": np.inf, "-inf": -np.inf, "-infinity": -np.inf}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# These three search a column's values joined by, and enclosed in, line feeds.
_LEADING_ZERO = re.compile(r"\n0\d\d")
_CERTAIN_POINT = re.compile(r"\.(?!\d{3}\n)|(?:\n-?|\n-?0|\d{4})\.")
_NOT_A_VERSION = re.compile(r"\.(?:0\d|[5-9]0|\d{3})|-")
_PLAIN_CHARACTERS = b"0123456789.,-+eE\n"
_CODE = re.compile(r"[A-Za-z]{1,2}\d+|\d+(?:[A-Z]{1,2}|[a-z])")
_MAX_UNPARSED_SHARE, _MAX_FLAGGED_SHARE, _MAX_FLAG_COUNT, _MAX_LEVEL_COUNT = 0.05, 1 / 3, 10, 25
_MIN_ARROW_ROWS, _NUMBER_TYPES = 500, (int, float, np.floating)


class Quantities(NamedTuple):
    """Numbers, and each one's index into `units`, whose first item is empty. Indices are None if no row has a unit."""

    numbers: Array
    unit_indices: Array | None = None
    units: tuple[str, ...] = ("",)

    def count_units(self) -> Counter[str]:
        """Return each unit's row count. A bare zero is valid in any unit, and is not counted."""
        if self.unit_indices is None:
            return Counter()
        is_counted = (self.unit_indices > 0) | (np.abs(self.numbers) > 0)
        return Counter(dict(zip(self.units, np.bincount(self.unit_indices[is_counted]).tolist())))

    def select_numbers(self, is_valid_unit: Callable[[str], bool]) -> Array:
        """Return the numbers, with NaN for those that have an invalid unit."""
        if self.unit_indices is None:
            return self.numbers
        return np.where(np.array([True, *map(is_valid_unit, self.units[1:])])[self.unit_indices], self.numbers, np.nan)


class PlainNumbers(NamedTuple):
    """`decimal_mark` is `AMBIGUOUS` if every point could separate thousands, and None if no value has a mark."""

    numbers: Array
    decimal_mark: str | None


def match_number(text: str) -> re.Match[str] | None:
    """Return the parts of `text` if it is a number under either decimal mark."""
    match = _NUMBER.fullmatch(text if text.isascii() else text.translate(_FULL_WIDTH_TO_ASCII))
    return match if match and any(digits.fullmatch(match["digits"]) for digits in _DIGITS_BY_MARK.values()) else None


def parse_quantity(text: str, decimal_mark: str) -> tuple[float, str]:
    """Return the value of `text`, or NaN if it is not a number, and its unit.

    For a column of durations, `decimal_mark` is one of `CLOCK_FORMATS`.
    """
    match, is_clock = match_number(text), decimal_mark in CLOCK_FORMATS
    if (is_clock or not match) and not np.isnan(seconds := parse_duration(text, decimal_mark)):
        return seconds, DURATION_UNIT
    if not match:
        return _INFINITIES.get(key := text.casefold(), _BOOLEANS.get(key, np.nan)), ""
    if is_clock or not _DIGITS_BY_MARK[decimal_mark].fullmatch(match["digits"]):  # only the other mark is valid
        decimal_mark = "." if _DIGITS_BY_MARK["."].fullmatch(match["digits"]) else ","
    value = float(re.sub(rf"[^\d{decimal_mark}]", "", match["digits"]).replace(",", ".") + (match["exponent"] or ""))
    is_negative = match["bracket"] or match["inner_sign"] or match["trailing_sign"] or match["sign"] not in (None, "+")
    return -value if is_negative else value, normalize_unit(match["currency"], match["unit"])


def parse_number(text: str, decimal_mark: str) -> float:
    return parse_quantity(text, decimal_mark)[0]


def is_missing_marker(text: str) -> bool:
    """Also true of a missing value with a unit, such as `null bhp`."""
    key = text.casefold()
    return key in NUMERIC_MISSING_MARKERS or key.partition(" ")[0] in ("null", "nan")


def classify_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that `text` implies, `AMBIGUOUS` if it is valid under both, or None if it has neither."""
    if not (("," in text or "." in text) and (match := match_number(text))) or match["digits"].isdigit():
        return None
    marks = [mark for mark, digits in _DIGITS_BY_MARK.items() if digits.fullmatch(match["digits"])]
    return marks[0] if len(marks) == 1 else AMBIGUOUS


def parse_plain_numbers(values: RawValues) -> PlainNumbers | None:
    """The fast path for a short column of strings that are all unformatted numbers or missing; otherwise None."""
    if not isinstance(values.dtype, pd.StringDtype | np.dtypes.ObjectDType):
        return None
    texts = to_list(values)
    if not texts or (not isinstance(texts[0], str) and to_text(texts[0])):
        return None
    with suppress(TypeError, ValueError):
        return _parse_plain_texts(texts)
    if isinstance(texts[0], str) and texts[0].isalpha() and not is_missing_marker(texts[0]):
        return None
    with suppress(ValueError):
        texts = [text if isinstance(text, str) else to_text(text) for text in texts]
        is_present = [text.casefold() not in NUMERIC_MISSING_MARKERS for text in texts]
        if plain := _parse_plain_texts([text for text, is_kept in zip(texts, is_present) if is_kept]):
            numbers = np.full(len(texts), np.nan)
            numbers[is_present] = plain.numbers
            return PlainNumbers(numbers, plain.decimal_mark)
    return None


def _parse_plain_texts(texts: list[str]) -> PlainNumbers | None:
    joined = "\n".join(["", *texts, ""])
    if joined.encode().translate(None, _PLAIN_CHARACTERS):
        raise ValueError("not an unformatted number")
    if "," in joined:
        plain = None if "." in joined else _parse_plain_texts(joined[1:-1].replace(",", ".").split("\n"))
        is_valid = plain and plain.decimal_mark == "." and len(plain.numbers) == len(texts)
        return PlainNumbers(plain.numbers, ",") if plain and is_valid else None
    numbers = np.array(texts, float)
    if not texts or _LEADING_ZERO.search(joined) or _are_versions(texts, joined):
        return None
    return PlainNumbers(numbers, None if "." not in joined else "." if _CERTAIN_POINT.search(joined) else AMBIGUOUS)


def _are_versions(texts: Collection[str], joined: str) -> bool:
    """`3.1` beside `3.10` is a version, unless a value such as `3.05` or `3.50` shows that they are decimals."""
    if "." not in joined or _NOT_A_VERSION.search(joined):
        return False
    return not set(re.findall(r"\n(\d+\.[1-9])0(?=\n)", joined)).isdisjoint(texts)


def _are_codes(counts: dict[str, int]) -> bool:
    """Return whether reading the values as numbers would merge labels: `007`, `3.10`, `10+` or `7A` beside numbers."""
    joined, repeated = "\n".join(["", *counts, ""]), {text for text, count in counts.items() if count > 1}
    if re.search(r"\n0\d{2,}\n", joined) or _are_versions(counts, joined):
        return True
    if any("+" in text[1:] and text.replace("+", "") in repeated for text in repeated):
        return True
    return any(map(_CODE.fullmatch, repeated)) and any(text.isdigit() and text != "0" for text in repeated)


def count_units(counts: Counter[str]) -> tuple[Counter[str], dict[str, str | None]]:
    """Return each unit's row count as `Quantities.count_units` does, and each non-missing text's unit or None."""
    texts = [text for text in counts if not is_missing_marker(text)]
    mark, row_counts, units = detect_clock_format(texts) or ".", Counter[str](), dict[str, str | None]()
    for text in texts:
        number, unit = parse_quantity(text, mark)
        units[text] = None if np.isnan(number) or text.casefold() in _BOOLEANS else unit
        if units[text] is not None and (unit or number):
            row_counts[unit] += counts[text]
    return row_counts, units


def are_numbers(counts: Counter[str]) -> bool:
    """Return whether the non-missing values are numbers in one unit, or durations, apart from some unparsed ones."""
    row_counts, units = count_units(counts)
    unit, present = choose_unit(row_counts), {text: counts[text] for text in units}
    if not present or have_several_scales(row_counts) or (unit != DURATION_UNIT and _are_codes(present)):
        return False
    unparsed = [text for text in units if units[text] not in ("", unit)]
    total_count, unparsed_count = sum(present.values()), sum(counts[text] for text in unparsed)
    if unparsed_count <= _MAX_UNPARSED_SHARE * total_count or (unparsed_count == 1 and len(counts) >= 8):
        return True
    # Measurements may have a few flags, such as `Unreliable` or `78115 b`, in many rows. Few values are levels.
    flags = {re.sub(r"[\d.,]+", "", text) for text in unparsed}
    is_continuous = len(units) - len(unparsed) > max(8, min(_MAX_LEVEL_COUNT, total_count / 2))
    has_flags = len(flags) <= _MAX_FLAG_COUNT and not (unit and any(units[text] for text in unparsed))
    has_flags &= not any(re.search(r"[A-Za-z]\d|\d[A-Z]", text) for text in unparsed)  # codes, such as `C120` or `12A`
    return is_continuous and has_flags and unparsed_count <= _MAX_FLAGGED_SHARE * total_count


def to_numbers(values: RawValues, decimal_mark: str | None = None) -> Array:
    """Return floats, with NaN for missing and unparsed values, and for those in another unit than most."""
    quantities = to_quantities(values, decimal_mark)
    return quantities.select_numbers(choose_unit(quantities.count_units()).__eq__)


def to_quantities(values: RawValues, decimal_mark: str | None = None) -> Quantities:
    """Durations become seconds. `decimal_mark` defaults to a point."""
    if is_numeric(values):
        array = values if isinstance(values, np.ndarray) else values.values
        return Quantities(
            array.astype(float) if isinstance(array, np.ndarray) else array.to_numpy(float, na_value=np.nan)
        )
    if values.dtype.kind == "m":
        seconds = pd.Series(values).dt.total_seconds().to_numpy(float, na_value=np.nan)
        return Quantities(seconds, np.isfinite(seconds).astype(int), ("", DURATION_UNIT))
    mark = decimal_mark or "."
    if len(values) > _MIN_ARROW_ROWS and isinstance(values.dtype, pd.StringDtype) and mark not in CLOCK_FORMATS:
        return _parse_with_arrow(values, mark)
    return _parse_distinct_values(values, mark)


def _parse_distinct_values(values: RawValues, mark: str) -> Quantities:
    is_small = len(values) <= SMALL_ROW_COUNT
    indices, distinct = (slice(None), values) if is_small else pd.factorize(values, use_na_sentinel=False)
    numbers, unit_indices, units = [], [], {"": 0}
    for value in distinct.tolist():
        number, unit = (value, "") if isinstance(value, _NUMBER_TYPES) else parse_quantity(to_text(value), mark)
        numbers.append(number)
        unit_indices.append(units.setdefault(unit, len(units)))
    row_units = np.array(unit_indices)[indices] if len(units) > 1 else None
    return Quantities(np.array(numbers, float)[indices], row_units, tuple(units))


def _parse_with_arrow(values: pd.Series, mark: str) -> Quantities:
    """Convert the unformatted numbers in bulk, and only the rest in Python."""
    # In PyArrow 18, `if_else` corrupts the strings of a sliced array, so this makes a copy without an offset.
    texts = pa.concat_arrays(pa.chunked_array(pa.array(values)).chunks)
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # usually every value is unformatted or empty
            return Quantities(np.array(pc.cast(pc.if_else(pc.equal(texts, ""), None, texts), pa.float64())))
    is_plain = pc.fill_null(pc.match_substring_regex(texts, rf"^-?[0-9]+([{mark}][0-9]+)?([eE][-+]?[0-9]+)?$"), False)
    plain = pc.if_else(is_plain, texts, None)
    numbers = np.array(pc.cast(plain if mark == "." else pc.replace_substring(plain, ",", "."), pa.float64()))
    is_formatted = ~is_plain.to_numpy(zero_copy_only=False)
    formatted = _parse_distinct_values(values[is_formatted], mark)
    numbers[is_formatted] = formatted.numbers
    if formatted.unit_indices is None:
        return Quantities(numbers)
    unit_indices = np.zeros(len(numbers), int)
    unit_indices[is_formatted] = formatted.unit_indices
    return Quantities(numbers, unit_indices, formatted.units)
