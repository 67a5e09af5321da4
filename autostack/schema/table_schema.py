"""The schema: inferred from the training table, and applied to every later table."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from autostack.errors import InputError, emit_warning, format_names
from autostack.parsing.frames import find_name, match_name
from autostack.parsing.numbers import is_missing_marker, parse_quantity
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues, count_texts, is_datetime, is_numeric
from autostack.schema.columns import (
    CategoricalColumn,
    ColumnSpec,
    DateColumn,
    NumericColumn,
)
from autostack.schema.kinds import (
    ColumnProfile,
)
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import SeriesSchema, append_series_features
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_MIN_CHECKED_ROWS, _MAX_CHANCE_PROBABILITY = 10, 1e-6


class Schema(Serializable, type_id="schema"):
    """`columns` has the feature columns only; `profiles` also has the ids and the ignored columns."""

    columns: list[ColumnSpec]
    profiles: list[ColumnProfile]
    id_column: str | None
    includes_frame: bool = False
    series: SeriesSchema | None = None  # its features follow those of `columns`
    monotone: dict[str, int] | None = None  # by column, the direction of the value or of the second class

    @cached_property
    def feature_specs(self) -> Array:
        return np.array([spec for column in self.columns for spec in column.get_feature_specs()], np.int64)

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """Each column's features in the encoded matrix."""
        offsets = np.cumsum([0, *(len(column.get_feature_specs()) for column in self.columns)]).tolist()
        return {column.name: slice(*bounds) for column, bounds in zip(self.columns, pairwise(offsets))}

    @cached_property
    def directions(self) -> Array | None:
        """All features of a numeric column rise with it."""
        if not self.monotone:
            return None
        spans = self.column_slices.items()
        return np.concatenate([np.full(span.stop - span.start, self.monotone.get(name, 0)) for name, span in spans])

    def _select_values(self, parser: TableParser) -> dict[str, RawValues]:
        """Return the table's values for each of `columns`, under the schema's names."""
        columns = parser.columns
        matches = {name: name if name in columns else match_name(name, columns) for name in self.column_slices}
        if absent := [name for name, match in matches.items() if match is None]:
            raise InputError(f"The table lacks the column {format_names(absent)}, which the model was trained with.")
        return {name: columns[str(match)] for name, match in matches.items()}

    def parse_table(self, parser: TableParser) -> dict[str, Array]:
        values = self._select_values(parser)
        return {column.name: column.parse_values(values[column.name], parser) for column in self.columns}

    def encode_table(self, parser: TableParser) -> FeatureMatrix:
        values = self._select_values(parser)
        encoded = np.empty((len(next(iter(parser.columns.values()))), len(self.feature_specs)), np.float32)
        for column in self.columns:
            encoded[:, self.column_slices[column.name]] = column.encode_values(values[column.name], parser)
        frame = pd.DataFrame(self.parse_table(parser)) if self.includes_frame else None
        features = FeatureMatrix(
            encoded, self.feature_specs[:, 0], self.feature_specs[:, 1], frame, None, self.directions
        )
        if self.series is None:
            return features
        times = self.get_column(self.series.time_column).parse_values(values[self.series.time_column], parser)
        return append_series_features(features, self.series.get_rows(times, values))

    def get_column(self, name: str) -> ColumnSpec:
        return next(column for column in self.columns if column.name == name)

    def add_history(self, parser: TableParser, labels: Array) -> "Schema":
        """Return a copy whose features also read these labelled rows, which need only the time and key columns."""
        if self.series is None:
            return self
        names = [self.series.time_column, *self.series.key_levels]
        values = {name: parser.columns[find_name(name, parser.columns)] for name in names}
        times = self.get_column(names[0]).parse_values(values[names[0]], parser)
        if (is_undated := pd.isna(times) & ~np.isnan(labels)).any():
            parser.report_problem(
                f"Row {is_undated.argmax() + 1} of the history has no time in {names[0]!r}", "left out"
            )
        return replace(self, series=self.series.add_labels(times, values, labels))

    def check_values(self, parser: TableParser, x: FeatureMatrix, skipped_names: Collection[str] = ()) -> None:
        """Report unparsed values that the training table did not have, and columns that no longer have known values."""
        missing_counts, values = np.isnan(x.values).sum(axis=0).tolist(), self._select_values(parser)
        profiles = {profile.name: profile for profile in self.profiles}
        # Explanations recombine the values of a few rows, so the most varied feature counts the independent ones.
        count_rows = cache(lambda: max(count_distinct(np.nan_to_num(each)) for each in x.values[:1000].T))
        for column in self.columns:
            name, index = column.name, self.column_slices[column.name].start
            if name not in profiles or name in skipped_names:  # a lookup of external predictions has no profile
                continue
            if missing_counts[index] and (
                texts := _find_new_values(column, profiles[name], values[name], x.values[:, index])
            ):
                problem = f"In column {name!r}, {format_names(texts, 3)} could not be parsed"
                parser.report_problem(problem, "treated as missing")
            elif len(x) >= _MIN_CHECKED_ROWS:
                _check_known_values(column, profiles[name], x.values[:, index], missing_counts[index], count_rows)


def _find_new_values(column: ColumnSpec, profile: ColumnProfile, values: RawValues, encoded: Array) -> list[str]:
    """Return the unparsed values, except those that were unparsed in training too or have such a value's unit."""
    if isinstance(column, DateColumn):  # a typed number may be unparsed here
        texts = [text for text in count_texts(values[np.isnan(encoded)]) if not is_missing_marker(text)]
    elif isinstance(column, NumericColumn):
        flags = (column.units or [])[1:]
        texts = [text for text in find_unparsed_values(values, encoded) if parse_quantity(text, ".")[1] not in flags]
    else:
        return []
    return [text for text in texts if text not in profile.unparsed_values]


def _check_known_values(
    column: ColumnSpec, profile: ColumnProfile, encoded: Array, missing_count: int, count_rows: Callable[[], int]
) -> None:
    """Warn if every value is missing or unseen, unless the training shares make that plausible for this many rows."""
    if missing_count == len(encoded):
        description, share = "missing", profile.missing_share
    elif isinstance(column, CategoricalColumn) and not (encoded < len(column.levels.names)).any():
        description, share = "a level that was not seen in training", min(1, profile.missing_share + profile.rare_share)
    else:
        return
    if share ** count_rows() < _MAX_CHANCE_PROBABILITY:
        emit_warning(f"In column {column.name!r}, every value is {description}, so predictions may be less accurate.")


def count_distinct(numbers: Array) -> int:
    ordered = np.sort(numbers)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(ordered))


def find_unparsed_values(values: RawValues, numbers: Array) -> list[str]:
    """Return the distinct `values` that are NaN in `numbers` but are not missing value markers."""
    if is_numeric(values) or is_datetime(values) or not np.isnan(numbers).any():
        return []
    return [text for text in count_texts(values[np.isnan(numbers)]) if not is_missing_marker(text)]
