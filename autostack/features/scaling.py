"""Bounded inputs without missing values, for learners other than trees."""

import numpy as np

from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, subsample_indices
from autostack.utils.serialization import Serializable


def compute_quantiles(values: Array, levels: Array) -> Array:
    """Return quantiles of shape (levels, columns) from a row sample. NaN is ignored; an all-NaN column gives 0."""
    ordered = np.sort(values[subsample_indices(np.arange(len(values)), 10_000)], axis=0)
    last_indices = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    return np.nan_to_num(np.take_along_axis(ordered, np.rint(levels[:, None] * last_indices).astype(int), axis=0))


class Scaler(Serializable, type_id="scaler"):
    """Outputs robustly scaled and smoothly clipped numbers, missing value indicators, and one-hot common levels."""

    numeric_columns: Array
    center: Array
    scale: Array
    missing_columns: Array
    one_hot_columns: Array
    one_hot_codes: Array

    @classmethod
    def fit(cls, features: FeatureMatrix, max_one_hot_levels: int = 32) -> "Scaler":
        quantiles = compute_quantiles(features.values, np.array([0, 0.02, 0.25, 0.5, 0.75, 0.98, 1]))
        minimum, p02, p25, median, p75, p98, maximum = quantiles[:, features.numeric_columns]
        scale = np.maximum(p75 - p25, (p98 - p02) / 4)
        scale = np.where(scale > 0, scale, np.where(maximum > minimum, maximum / 2 - minimum / 2, 1))
        is_missing = np.isnan(features.values)  # columns that are missing in the same rows share one indicator
        patterns = {is_missing[:, column].tobytes(): column for column in np.flatnonzero(is_missing.any(axis=0))[::-1]}
        missing_columns = np.array(sorted(patterns.values()), np.int64)
        code_counts = np.minimum(features.level_counts, max_one_hot_levels)
        columns, codes = np.nonzero(np.arange(max_one_hot_levels) < code_counts[:, None])
        return cls(features.numeric_columns, median, scale, missing_columns, columns.copy(), codes.astype(np.float32))

    def transform(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            scaled = ((values[:, self.numeric_columns] - self.center) / self.scale).clip(-1e6, 1e6)
        scaled[np.isnan(scaled)] = 0
        scaled /= np.sqrt(1 + scaled * scaled / 9)
        return np.concatenate([scaled, self.get_indicators(values)], axis=1)

    def impute_numbers(self, values: Array) -> Array:
        """Return the numeric columns unscaled, with the median in place of missing values."""
        numbers = values[:, self.numeric_columns]
        return np.where(np.isnan(numbers), self.center, numbers)

    def get_indicators(self, values: Array) -> Array:
        one_hot = values[:, self.one_hot_columns] == self.one_hot_codes
        return np.concatenate([np.isnan(values[:, self.missing_columns]), one_hot], axis=1)


def compute_ramps(values: Array, bin_count: int) -> tuple[Array, Array]:
    """Return the starts and slopes, of shape (columns, bin_count), of a piecewise-linear encoding between quantiles."""
    edges = compute_quantiles(values, np.linspace(0, 1, bin_count + 1)).T
    widths = np.diff(edges, axis=1)
    return edges[:, :-1].copy(), np.where(widths > 1e-6, 1 / np.maximum(widths, 1e-6), 0).astype(np.float32)
