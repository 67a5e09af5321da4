"""Numeric, date and categorical columns, and the features that each is encoded to without reading labels."""

import re
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd

from autostack.errors import InputError, emit_warning
from autostack.parsing.dates import (
    EPOCH_MILLISECONDS,
    SECONDS_PER_DAY,
    LocalTimes,
    get_date_parts,
    to_local_times,
    to_timestamps,
)
from autostack.parsing.detection import FormatDetector, get_distinct_strings, sample_values
from autostack.parsing.durations import CLOCK_FORMATS
from autostack.parsing.numbers import Quantities, classify_decimal_mark, count_units, parse_quantity
from autostack.parsing.parser import PERCENTAGES_ATTRIBUTE, TableParser, get_separator
from autostack.parsing.units import DURATION_UNIT, choose_unit, is_currency
from autostack.parsing.values import (
    BOOLEAN_WORDS,
    CategoryLevels,
    RawValues,
    count_texts,
    is_numeric,
    map_texts,
    to_text,
)
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureSpec, FeatureType
from autostack.schema.precision import MAX_MAGNITUDE as MAX_MAGNITUDE
from autostack.schema.precision import compute_ranks, fit_origin_and_scale, fit_rank_knots, rescale_numbers
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_EMBEDDED_NUMBER = re.compile(r"\d{1,15}(?:\.\d+)?")


class ColumnSpec(Serializable):
    name: str

    def get_feature_specs(self) -> list[FeatureSpec]:
        raise NotImplementedError

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        """Return shape (rows, features), with one feature per item of `get_feature_specs`."""
        raise NotImplementedError

    def parse_values(self, values: RawValues, parser: TableParser) -> Array:
        """Return floats, timestamps or strings that have the same encoding as `values`."""
        return map_texts(lambda text: text or None, values, object)


class NumericColumn(ColumnSpec, type_id="numeric_column"):
    """The value, and with `rank_knots` also its rank. The defaults are those of release 0.1.0.

    Attributes:
        decimal_mark: For durations, the clock format.
        separators: Those of `.,` whose meaning the training values determine.
        units: The column's unit, which may be empty, then the units and flags of training values that became missing.
            There are none if the training values were typed numbers, whose unit is unknown. None disables the check.
        domain: `binary` if all training values were 0 or 1, `fraction` if all were within [-1, 1], or else `real`.
    """

    decimal_mark: str | None
    origin: float
    scale: float = 1.0
    rank_knots: Array | None = None
    separators: str = ".,"
    units: list[str] | None = None
    domain: str = "real"

    @classmethod
    def from_values(cls, name: str, values: RawValues, parser: TableParser) -> tuple["NumericColumn", Array]:
        """Also return the parsed numbers."""
        quantities = parser.parse_quantities(values, mark := parser.get_decimal_mark(name, values))
        unit = choose_unit(quantities.count_units()) if len(quantities.units) > 1 else ""
        numbers, units = quantities.select_numbers(unit.__eq__), [unit, *sorted({*quantities.units} - {"", unit})]
        ordered = np.sort(numbers[np.isfinite(numbers)])
        distinct = ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)]]
        magnitude = max(-distinct[0], distinct[-1]) if len(distinct) else 0
        origin, scale = fit_origin_and_scale(distinct)
        column = cls(name, mark, origin, scale, fit_rank_knots(distinct, len(ordered), origin, scale))
        column.units = [] if is_numeric(values) else units
        if magnitude <= 1:
            column.domain = "binary" if distinct[:3].tolist() == [0, 1] else "fraction"
        if mark in (".", ",") and magnitude < 1000:
            column.separators = mark
        elif mark in (".", ",") and not (distinct % 1).any():
            column.separators = ".,".replace(mark, "")
        return column, numbers

    @property
    def _expects_fractions(self) -> bool:
        """Whether a workbook's percentage was 0.12 in training, as it always was in release 0.1.0."""
        return self.units is None or (self.domain != "real" and self.units[:1] != ["%"])

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [NUMERIC_FEATURE] * (1 if self.rank_knots is None else 2)

    def parse_values(self, values: RawValues, parser: TableParser) -> Array:
        mark = parser.get_decimal_mark(self.name, values, self.decimal_mark, self.separators)
        quantities = parser.parse_quantities(values, mark)
        if (
            isinstance(values, pd.Series)
            and self._expects_fractions
            and values.name in values.attrs.get(PERCENTAGES_ATTRIBUTE, ())
        ):
            return quantities.numbers / 100
        numbers = self._select_numbers(quantities)
        if self.domain == "binary" and not is_numeric(values) and (is_missing := np.isnan(numbers)).any():
            numbers[is_missing] = map_texts(lambda text: BOOLEAN_WORDS.get(text.casefold(), np.nan), values[is_missing])
        is_bare_duration = self.decimal_mark in CLOCK_FORMATS and DURATION_UNIT not in quantities.units
        if is_bare_duration and parser.options.strict and np.isfinite(numbers).any():  # JSON has milliseconds
            raise InputError(f"Column {self.name!r} requires durations such as '1:02:03', and has bare numbers.")
        return numbers

    def _select_numbers(self, quantities: Quantities) -> Array:
        if self.units is None or quantities.unit_indices is None:
            return quantities.numbers
        expected, *flags = self.units or [""]

        def is_valid_unit(unit: str) -> bool:
            if unit == expected or unit in flags or (flags and not expected):  # a new flag is an unparsed value
                return unit == expected
            # Cell formats add symbols to bare numbers, but `12%` beside fractions would be 100 times too large.
            numbers = quantities.numbers[quantities.unit_indices == quantities.units.index(unit)]
            is_percentage = unit == "%" and self.domain != "real" and np.abs(numbers).max() > 1
            if not expected and len(quantities.units) == 2 and not is_percentage:
                if unit == "%" or is_currency(unit) or (unit == DURATION_UNIT and not self.units):
                    return True
                if not self.units:
                    emit_warning(f"Column {self.name!r} had no unit in training; {unit!r} is assumed to be its unit.")
                    return True
            raise InputError(
                f"Column {self.name!r} contains the unit {unit!r}, and had "
                f"{f'the unit {expected!r}' if expected else 'no unit'} in training. Convert its values."
            )

        return quantities.select_numbers(is_valid_unit)

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        rescaled = rescale_numbers(numbers := self.parse_values(values, parser), self.origin, self.scale)
        if self.rank_knots is None:
            return rescaled[:, None]
        return np.column_stack([rescaled, compute_ranks(numbers, self.rank_knots)])


class DateColumn(ColumnSpec, type_id="date_column"):
    """Days since `origin` in UTC, and the wall-clock parts from `get_date_parts` that vary in the training rows.

    Attributes:
        utc_offsets: The training values' offsets in seconds, by descending frequency. The first applies to values
            without one. With None, parts are in UTC and parsing is lenient, as in release 0.1.0.
        separators: The separators of the dates that `date_order` applies to.
    """

    date_order: str | None
    origin: float
    part_indices: list[int]
    utc_offsets: list[float] | None = None
    separators: str = "-/"

    @classmethod
    def from_values(cls, name: str, values: RawValues, parser: TableParser) -> tuple["DateColumn", Array]:
        """Also return the parsed seconds in UTC."""
        times = to_local_times(values, date_order := parser.get_date_order(name, values))
        offsets, counts = np.unique(times.utc_offsets[~np.isnan(times.utc_offsets)], return_counts=True)
        parts = get_date_parts(np.unique(times.wall_seconds[np.isfinite(times.wall_seconds)]))
        varying_indices = [index for index in range(1, parts.shape[1]) if len(np.unique(parts[:, index])) > 1]
        origin = float(parts[0, 0]) if len(parts) else 0.0
        column = cls(name, date_order, origin, [0, *varying_indices], offsets[np.argsort(-counts)].tolist())
        if date_order and "." in map(get_separator, get_distinct_strings(sample_values(values))):
            column.separators += "."
        return column, times.to_utc_seconds(column.default_offset)

    @property
    def default_offset(self) -> float:
        return self.utc_offsets[0] if self.utc_offsets else 0.0

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [NUMERIC_FEATURE] * len(self.part_indices)

    def parse_times(self, values: RawValues, parser: TableParser) -> LocalTimes:
        date_order = parser.get_date_order(self.name, values, self.date_order, self.separators)
        times = to_local_times(values, date_order, is_lenient=self.utc_offsets is None)
        if self.utc_offsets is None:
            return LocalTimes(times.to_utc_seconds(), np.zeros(len(values)))
        # Serializers convert to UTC, which loses the wall clock.
        if any(self.utc_offsets) and (is_utc := times.utc_offsets == 0).any():
            text = f"Column {self.name!r} had local times with a UTC offset in training, and contains"
            if EPOCH_MILLISECONDS.fullmatch(example := to_text(next(iter(values[is_utc])))):
                raise InputError(f"{text} the epoch time {example}. Write its times as ISO 8601 with their offsets.")
            if 0 not in self.utc_offsets:
                parser.report_problem(f"{text} {example!r} in UTC", "its wall clock is used as written")
        return times

    def parse_values(self, values: RawValues, parser: TableParser) -> Array:
        """Return wall-clock times. Their elapsed time is exact only for rows that have the default offset."""
        return to_timestamps(self.parse_times(values, parser).wall_seconds)

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        parts = get_date_parts((times := self.parse_times(values, parser)).wall_seconds)
        parts[:, 0] = times.to_utc_seconds(self.default_offset) / SECONDS_PER_DAY - self.origin
        return parts[:, self.part_indices]


class CategoricalColumn(ColumnSpec, type_id="categorical_column"):
    """One code per level, one more for all rare and unseen levels, and the numbers embedded in levels like `50-99`."""

    levels: CategoryLevels
    embedded_number_count: int

    @classmethod
    def from_counts(cls, name: str, counts: Counter[str], levels: CategoryLevels) -> "CategoricalColumn":
        """`levels` are those that occur in at least two rows."""
        return cls(name, levels, count_embedded_numbers(counts))

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [(FeatureType.CATEGORICAL, len(self.levels.names) + 1)] + [NUMERIC_FEATURE] * self.embedded_number_count

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        return map_texts(self.encode_text, values, np.float32).reshape(-1, len(self.get_feature_specs()))

    def encode_text(self, text: str) -> list[float]:
        code: float = self.levels.get_code(text)
        if code < 0:
            code = np.nan if code == CategoryLevels.MISSING else len(self.levels.names)
        if not self.embedded_number_count:
            return [code]
        matches = islice(_EMBEDDED_NUMBER.finditer(text), self.embedded_number_count)
        return pad_with_nan([code, *(float(match[0]) for match in matches)], 1 + self.embedded_number_count)


class ClosedCategoricalColumn(CategoricalColumn, type_id="closed_categorical_column"):
    """A lookup table, which ONNX can express: only known levels have embedded numbers."""

    def encode_text(self, text: str) -> list[float]:
        if (code := self.levels.get_code(text)) >= 0:
            return super().encode_text(self.levels.names[code])
        return pad_with_nan(super().encode_text(text)[:1], 1 + self.embedded_number_count)


class MixedUnitColumn(CategoricalColumn, type_id="mixed_unit_column"):
    """Adds the number and a code for its unit, which keep rare levels such as `$12.50` and `€12.50` distinct."""

    decimal_mark: str
    units: list[str]

    @classmethod
    def from_counts(cls, name: str, counts: Counter[str], levels: CategoryLevels) -> "MixedUnitColumn":
        decimal_mark = FormatDetector(classify_decimal_mark)(counts).format or "."
        return cls(name, levels, 0, decimal_mark, sorted({"", *count_units(counts)[0]}))

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [*super().get_feature_specs(), NUMERIC_FEATURE, (FeatureType.CATEGORICAL, len(self.units))]

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        encoded = super().encode_values(values, parser)
        if (is_new := (encoded[:, 0] == len(self.levels.names)) & np.isnan(encoded[:, 1])).any():
            for unit in sorted({*count_units(count_texts(values[is_new]))[0]} - {*self.units})[:1]:
                parser.report_problem(f"Column {self.name!r} contains the new unit {unit!r}", "it is an unseen level")
        return encoded

    def encode_text(self, text: str) -> list[float]:
        number, unit = parse_quantity(text, self.decimal_mark)
        is_known = unit in self.units and abs(number) < MAX_MAGNITUDE
        return [*super().encode_text(text), *((number, self.units.index(unit)) if is_known else (np.nan, np.nan))]


def pad_with_nan(values: list[float], length: int) -> list[float]:
    return values[:length] + [np.nan] * (length - len(values))


def count_embedded_numbers(counts: Counter[str]) -> int:
    """Return how many numbers, up to two, the majority of the values contain."""
    pairs = [(len(_EMBEDDED_NUMBER.findall(text)), count) for text, count in counts.most_common(1000) if text]
    if len(pairs) < 4:
        return 0
    number_counts, row_counts = np.transpose(pairs)
    return sum(int(2 * row_counts[number_counts >= minimum].sum() > row_counts.sum()) for minimum in (1, 2))
