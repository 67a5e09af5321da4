"""From a table's time and key columns to the rows of a panel, and to their features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autostack.parsing.values import CategoryLevels, RawValues, count_texts, is_datetime
from autostack.schema.matrix import FeatureMatrix
from autostack.series.features import get_feature_layout, write_features
from autostack.series.panel import Panel, SeriesRows
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable


class SeriesSchema(Serializable, type_id="series_schema"):
    """`key_levels` has the levels of each key column. A missing key is a level too.

    Attributes:
        signal_classes: The class of each of the panel's histories. There are none for regression.
        log_target: Whether the panel holds log(1 + y).
        series_table: Each series' values in the key columns, and in the other columns that never change within one.
    """

    time_column: str
    key_levels: dict[str, CategoryLevels]
    panel: Panel
    signal_classes: list[int]
    log_target: bool
    series_table: dict[str, Any]

    @property
    def table_key_codes(self) -> Array:
        columns = {name: np.array(self.series_table[name], object) for name in self.key_levels}
        return encode_keys(self.key_levels, columns, len(next(iter(self.series_table.values()), [0])))

    def get_rows(self, times: Array, columns: Mapping[str, RawValues]) -> SeriesRows:
        """`times` are the time column's parsed values. A row without one is taken to follow the last label."""
        times = to_time_numbers(times)
        periods, is_dated = np.full(len(times), self.panel.end), np.isfinite(times)
        periods[is_dated] = self.panel.grid.to_periods(times[is_dated])
        return self.panel.get_rows(encode_keys(self.key_levels, columns, len(times)), periods)

    def add_labels(self, times: Array, columns: Mapping[str, RawValues], labels: Array) -> "SeriesSchema":
        """Return a copy whose panel also has these rows. `labels` are class indices or values, or NaN."""
        times, key_levels = to_time_numbers(times), {}
        if not len(rows := np.flatnonzero(np.isfinite(times) & ~np.isnan(labels))):
            return self
        for name, levels in self.key_levels.items():
            unseen = columns[name][levels.get_codes(columns[name]) == CategoryLevels.UNSEEN]
            key_levels[name] = CategoryLevels(levels.names + CategoryLevels.from_counts(count_texts(unseen)).names)
        signals = to_signals(np.log1p(labels[rows]) if self.log_target else labels[rows], self.signal_classes)
        periods = self.panel.grid.to_periods(times[rows])
        panel = self.panel.add_rows(encode_keys(key_levels, columns, len(times))[rows], periods, signals)
        return replace(self, key_levels=key_levels, panel=panel)


def to_time_numbers(times: Array) -> Array:
    """Return timestamps as seconds, and numbers unchanged."""
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s") if is_datetime(times) else times


def to_signals(labels: Array, signal_classes: list[int]) -> Array:
    return (labels[:, None] == signal_classes).astype(float) if signal_classes else labels[:, None]


def encode_keys(key_levels: Mapping[str, CategoryLevels], columns: Mapping[str, RawValues], row_count: int) -> Array:
    """A missing key has the code 0, and an unseen one the code after the last level's."""
    key_codes = np.empty((row_count, len(key_levels)), np.int32)
    for index, (name, levels) in enumerate(key_levels.items()):
        codes = levels.get_codes(columns[name])
        key_codes[:, index] = np.where(codes == CategoryLevels.UNSEEN, len(levels.names), codes) + 1
    return key_codes


def append_series_features(features: FeatureMatrix, rows: SeriesRows) -> FeatureMatrix:
    """Return `features` with the columns of `rows` last, in place of any that it had."""
    count = len(get_feature_layout(rows).columns)
    table_count = features.column_count - (count if features.series_rows else 0)
    values, zeros = np.empty((len(features), table_count + count), np.float32), np.zeros(count, np.int64)
    values[:, :table_count] = features.values[:, :table_count]
    write_features(rows, values)
    types, cardinalities = (
        np.append(each[:table_count], zeros) for each in (features.feature_types, features.cardinalities)
    )
    return FeatureMatrix(values, types, cardinalities, features.frame, rows, features.directions)


def get_series_column(features: FeatureMatrix, name: str) -> Array:
    """`features` must end with the columns that `append_series_features` wrote."""
    assert features.series_rows
    names = list(get_feature_layout(features.series_rows).columns)
    return features.values[:, names.index(name) - len(names)].astype(float)
