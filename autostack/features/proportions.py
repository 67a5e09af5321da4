"""Indicators that two columns are equal, or in a constant ratio, on some rows. Tree splits cannot isolate those."""

import numpy as np

from autostack.features.transformer import FeatureTransformer, FittedTransformer, TrainingFold
from autostack.utils.arrays import Array, subsample_indices

_RELATIVE_TOLERANCE = 1e-6  # several float32 rounding errors
_MAX_SCANNED_ROWS, _MIN_MATCH_COUNT = 500, 5
_MAX_TESTED_PAIRS, _MAX_INDICATORS, _MIN_EXCESS_CHI_SQUARE = 1000, 10, 6.0


class ProportionIndicators(FeatureTransformer, type_id="proportion_indicators"):
    """Outputs 1 where `left_columns` are `ratios` times `right_columns`. Zeros and missing values never match."""

    left_columns: Array
    right_columns: Array
    ratios: Array

    def transform(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            ratios = values[:, self.left_columns] / values[:, self.right_columns]
            return _is_close(ratios, self.ratios).astype(np.float32)

    def select_pairs(self, indices: Array) -> "ProportionIndicators":
        return ProportionIndicators(self.left_columns[indices], self.right_columns[indices], self.ratios[indices])


def _is_close(values: Array, references: Array | float) -> Array:
    return np.abs(values / references - 1) < _RELATIVE_TOLERANCE


def fit_proportion_indicators(fold: TrainingFold, residuals: Array, numeric_columns: Array) -> list[FittedTransformer]:
    """Return one transformer if some indicators are significantly correlated with the sample's `residuals`.

    `numeric_columns` are in order of importance.
    """
    sample = fold.features.values[fold.sample_indices]
    scanned_rows = subsample_indices(np.arange(len(sample)), _MAX_SCANNED_ROWS, fold.seed)
    candidates = _find_repeated_ratios(sample[scanned_rows], numeric_columns)
    indicators = candidates.transform(sample)
    indicators -= indicators.mean(axis=0)
    variances = (np.einsum("ij,ij->j", indicators, indicators) + 1) * residuals.var() + 1e-30
    chi_squares = (residuals.astype(np.float32) @ indicators) ** 2 / variances
    # The largest of n chance values is about 2 log n.
    indices = np.flatnonzero(chi_squares > 2 * np.log(1 + len(chi_squares)) + _MIN_EXCESS_CHI_SQUARE)
    if not len(indices):
        return []
    transformer = candidates.select_pairs(indices[np.argsort(-chi_squares[indices], kind="stable")[:_MAX_INDICATORS]])
    return [(transformer, transformer.transform(fold.features.values))]


def _find_repeated_ratios(values: Array, columns: Array) -> ProportionIndicators:
    """Return each pair's most frequent ratio, if some but not all rows have it. Pairs of leading columns come first."""
    right_indices, left_indices = np.tril_indices(len(columns), -1)
    selected = np.ascontiguousarray(values[:, columns].T)
    with np.errstate(all="ignore"):
        ratios = np.sort(selected[left_indices] / selected[right_indices], axis=1)
        is_repeated = _is_close(ratios[:, _MIN_MATCH_COUNT - 1 :], ratios[:, : 1 - _MIN_MATCH_COUNT])
        indices = np.flatnonzero(is_repeated.any(axis=1) & ~is_repeated.all(axis=1))[:_MAX_TESTED_PAIRS]
    is_repeated, positions = is_repeated[indices], np.arange(is_repeated.shape[1])
    run_lengths = positions - np.maximum.accumulate(np.where(is_repeated, -1, positions), axis=1)
    modes = ratios[indices, run_lengths.argmax(axis=1)] if len(indices) else np.zeros(0, np.float32)
    return ProportionIndicators(columns[left_indices[indices]], columns[right_indices[indices]], modes)
