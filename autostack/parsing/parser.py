"""Resolving a table's decimal mark and date order, with an error where they are ambiguous."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from autostack.errors import InputError, emit_warning
from autostack.parsing.dates import are_dates, classify_date_order
from autostack.parsing.detection import SAMPLE_ROW_COUNT, Detection, get_distinct_strings
from autostack.parsing.detection import FormatDetector as FormatDetector
from autostack.parsing.detection import detect_format as detect_format
from autostack.parsing.detection import sample_values as sample_values
from autostack.parsing.durations import CLOCK_FORMATS, detect_clock_format
from autostack.parsing.numbers import (
    PlainNumbers,
    Quantities,
    are_numbers,
    classify_decimal_mark,
    is_missing_marker,
    parse_plain_numbers,
    to_quantities,
)
from autostack.parsing.values import AMBIGUOUS, RawValues, count_texts, is_numeric

SEMICOLON_ATTRIBUTE = "semicolons"  # in `DataFrame.attrs`: such a file's locale may separate thousands with a point
PERCENTAGES_ATTRIBUTE = "percentages"  # likewise: the columns whose workbook cells store 0.12 and were read as 12%
_DECIMAL_MARK_DETECTOR, _DATE_ORDER_DETECTOR = (
    FormatDetector(classify_decimal_mark),
    FormatDetector(classify_date_order),
)


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool = True
    strict: bool = False  # at prediction, an unparsable value raises `InputError` instead of becoming missing

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order must be 'dmy' or 'mdy', not {self.date_order!r}.")


@dataclass
class TableParser:
    """A table's raw columns, and the format of each.

    A column's training format holds unless the column as a whole implies the other one. Without a training format,
    the order of precedence is the column's own values, `options`, and the other columns.

    Attributes:
        first_chunk: If `columns` is one chunk of a file, the file's first chunk, so that all chunks parse alike.
        scan_file: For such a chunk, returns the format that a named column implies anywhere in the file.
    """

    columns: Mapping[str, RawValues]
    options: ReadOptions = field(default_factory=ReadOptions)
    first_chunk: Mapping[str, RawValues] | None = None
    scan_file: Callable[[FormatDetector, str], str | None] | None = None
    _table_formats: dict[FormatDetector, str | None] = field(default_factory=dict, init=False)
    _plain_samples: dict[int, tuple[RawValues, PlainNumbers | None]] = field(default_factory=dict, init=False)

    def report_problem(self, text: str, consequence: str) -> None:
        """Warn that a value is not used as given, or raise `InputError` with `options.strict`."""
        if self.options.strict:
            raise InputError(f"{text}.")
        emit_warning(f"{text}; {consequence}.")

    def get_plain_sample(self, values: RawValues) -> PlainNumbers | None:
        """Return `parse_plain_numbers` of a sample. It is cached, since it is most of the cost of a wide table."""
        if is_numeric(values):
            return None
        if id(values) not in self._plain_samples:  # the entry keeps `values` alive, so its id is not reused
            self._plain_samples[id(values)] = values, parse_plain_numbers(sample_values(values))
        return self._plain_samples[id(values)][1]

    def parse_quantities(self, values: RawValues, decimal_mark: str | None) -> Quantities:
        plain = self.get_plain_sample(values) if len(values) <= SAMPLE_ROW_COUNT else None
        if plain and (not plain.decimal_mark or (plain.decimal_mark == ",") == (decimal_mark == ",")):
            return Quantities(plain.numbers.copy())
        return to_quantities(values, decimal_mark)

    def get_decimal_mark(
        self, name: str, values: RawValues, training_mark: str | None = None, training_separators: str = ".,"
    ) -> str | None:
        """Return the column's decimal mark, or None if no value contains one. For durations, return the clock format.

        `training_mark` determines the meaning of `training_separators` only.
        """
        if is_numeric(values):
            return None
        if training_mark in CLOCK_FORMATS:
            return training_mark
        if plain := self.get_plain_sample(values):
            if plain.decimal_mark in (".", ",") and training_mark in (None, plain.decimal_mark):
                return plain.decimal_mark
            is_point_trained = training_mark == "." and "." in training_separators and not self.options.decimal
            if plain.decimal_mark == AMBIGUOUS and is_point_trained:
                return "."
            if not plain.decimal_mark and len(values) <= SAMPLE_ROW_COUNT:
                return None
        elif not (texts := get_distinct_strings(sample_values(values))) and len(values) <= SAMPLE_ROW_COUNT:
            return None
        elif not training_mark and (clock := detect_clock_format([t for t in texts if not is_missing_marker(t)])):
            return clock
        expected = training_mark and (self.options.decimal or training_mark)
        mark, ambiguous_text, _ = self._detect_column_format(
            _DECIMAL_MARK_DETECTOR, name, values, expected, training_separators
        )
        if mark or not ambiguous_text:
            return mark
        default = None if "," in ambiguous_text or getattr(values, "attrs", {}).get(SEMICOLON_ATTRIBUTE) else "."
        if mark := self.options.decimal or self._detect_table_format(_DECIMAL_MARK_DETECTOR, are_numbers) or default:
            return mark
        raise InputError(
            f"Column {name!r} contains {ambiguous_text!r}, whose separator could mark thousands or decimals. "
            "Pass --decimal . or --decimal , (decimal= in read_table)."
        )

    def get_date_order(
        self, name: str, values: RawValues, training_order: str | None = None, training_separators: str = "-/"
    ) -> str | None:
        """Return `dmy` or `mdy`, or None if no value depends on the order.

        `training_order` applies to dates with one of `training_separators` only.
        """
        expected = training_order and (self.options.date_order or training_order)
        order, ambiguous_text, conflicting_text = self._detect_column_format(
            _DATE_ORDER_DETECTOR, name, values, expected, training_separators
        )
        if not ambiguous_text or (order and not conflicting_text):
            return order
        if self.options.date_order:
            return self.options.date_order
        if not order and get_separator(ambiguous_text) == ".":  # dates with dots are day-first by convention
            return "dmy"
        if not order and (order := self._detect_table_format(_DATE_ORDER_DETECTOR, are_dates)):
            return order
        raise InputError(
            f"Column {name!r} contains {ambiguous_text!r}, where the day or the month could come first. "
            "Pass --date-order dmy or --date-order mdy (date_order= in read_table)."
        )

    def _detect_column_format(
        self, detect: FormatDetector, name: str, values: RawValues, expected: str | None, separators: str
    ) -> Detection:
        detection = detect_format(replace(detect, expected=expected) if expected else detect, values)
        detected, ambiguous_text, conflicting_text = detection
        if not ambiguous_text:
            return detection
        if expected and get_separator(ambiguous_text) not in separators:
            return self._detect_column_format(detect, name, values, None, "")
        if self.scan_file and (not detected or expected not in (None, detected)):
            detected = self.scan_file(replace(detect, expected=expected), name)
        if not expected:
            return detection._replace(format=detected)
        if conflicting_text and detected in (None, expected):
            emit_warning(
                f"In column {name!r}, {conflicting_text!r} does not have the format {expected!r}, "
                f"which is still used for values such as {ambiguous_text!r}."
            )
        return Detection(detected or expected, ambiguous_text, None)

    def _detect_table_format(self, detect: FormatDetector, is_applicable: Callable[..., bool]) -> str | None:
        """Return the format that all applicable columns agree on, if any."""
        if detect not in self._table_formats:
            formats = set()
            for values in (self.first_chunk or self.columns).values():
                if plain := self.get_plain_sample(values):
                    formats.add(plain.decimal_mark if detect is _DECIMAL_MARK_DETECTOR else None)
                elif (texts := get_distinct_strings(sample := sample_values(values))) and is_applicable(
                    count_texts(sample)
                ):
                    formats.add(detect(texts).format)
            formats -= {None, AMBIGUOUS}
            self._table_formats[detect] = formats.pop() if len(formats) == 1 else None
        return self._table_formats[detect]


def get_separator(text: str) -> str:
    """Return the first punctuation mark between the digits of a number or a date."""
    match = re.search(r"\d([-/.,])\d", text)
    return match[1] if match else ""
