"""The numeric features that learners read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from autostack.series.panel import SeriesRows
from autostack.utils.arrays import Array


class FeatureType(IntEnum):
    NUMERIC = 0
    CATEGORICAL = 1
    TOKEN = 2  # the id of one word, bigram or list item of a string
    TRIGRAM = 3  # the id of one character trigram
    EMBEDDING = 4  # one dimension of a sentence embedding


FeatureSpec = tuple[FeatureType, int]
NUMERIC_FEATURE: FeatureSpec = (FeatureType.NUMERIC, 0)


@dataclass(frozen=True)
class FeatureMatrix:
    """A float32 matrix with NaN for missing values.

    `cardinalities` holds each column's number of category codes or term ids, and 0 for a numeric column.
    `frame` holds the same rows with their original types, if a user-defined feature function needs them.
    `series_rows` has the rows' series and periods, if the model forecasts.
    `directions` has, for the leading columns, 1 where the prediction must not fall as the column rises, and -1 where it
    must not rise. Selecting or concatenating columns drops it.
    """

    values: Array
    feature_types: Array
    cardinalities: Array
    frame: pd.DataFrame | None = None
    series_rows: SeriesRows | None = None
    directions: Array | None = None

    @classmethod
    def from_specs(cls, values: Array, specs: Sequence[FeatureSpec] | Array) -> "FeatureMatrix":
        return cls(values, *np.asarray(specs, np.int64).reshape(-1, 2).T)

    @classmethod
    def from_numbers(cls, values: Array) -> "FeatureMatrix":
        zeros = np.zeros(values.shape[1], np.int64)
        return cls(values.astype(np.float32, copy=False), zeros, zeros)

    @classmethod
    def concatenate_columns(cls, parts: Sequence["FeatureMatrix"]) -> "FeatureMatrix":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.hstack([part.values for part in parts]),
            np.concatenate([part.feature_types for part in parts]),
            np.concatenate([part.cardinalities for part in parts]),
            next((part.frame for part in parts if part.frame is not None), None),
            next((part.series_rows for part in parts if part.series_rows), None),
        )

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, indices: Array | slice) -> "FeatureMatrix":
        frame = None if self.frame is None else self.frame.iloc[indices].reset_index(drop=True)
        series_rows = self.series_rows and self.series_rows.select_rows(indices)
        return FeatureMatrix(
            self.values[indices], self.feature_types, self.cardinalities, frame, series_rows, self.directions
        )

    def select_columns(self, indices: Array) -> "FeatureMatrix":
        """`indices` must be sorted and distinct."""
        if len(indices) == self.column_count:
            return self
        specs = self.feature_types[indices], self.cardinalities[indices]
        return FeatureMatrix(self.values[:, indices], *specs, series_rows=self.series_rows)

    def append_rows(self, other: "FeatureMatrix") -> "FeatureMatrix":
        return replace(self, values=np.vstack([self.values, other.values]), frame=None, series_rows=None)

    @property
    def column_count(self) -> int:
        return len(self.feature_types)

    def get_directions(self) -> list[int]:
        """Return one entry per column, or none without constraints."""
        return (
            []
            if self.directions is None
            else np.pad(self.directions, (0, self.column_count - len(self.directions))).tolist()
        )

    @property
    def numeric_columns(self) -> Array:
        return np.flatnonzero(self.feature_types == FeatureType.NUMERIC)

    @property
    def categorical_columns(self) -> Array:
        return np.flatnonzero(self.feature_types == FeatureType.CATEGORICAL)

    @property
    def is_token(self) -> Array:
        """Whether each column is a term id or an embedding dimension, which only the text scores read."""
        return self.feature_types >= FeatureType.TOKEN

    @property
    def level_counts(self) -> Array:
        """The cardinality of each categorical column, and 0 for the others."""
        return self.cardinalities * ~self.is_token
