"""Feature importance from a small booster on a sample of a training fold."""

from dataclasses import dataclass

import numpy as np

from autostack.features.binning import RARE_VALUE_LEAF_ROWS, build_dataset
from autostack.features.transformer import TrainingFold
from autostack.utils.arrays import Array, select_largest

_MAX_BIN, _BINNING_SAMPLE_ROWS, MAX_RANKED_COLUMNS = 63, 1000, 1000
_SCREENING_BIN_COUNT = 16
_BOOSTER_PARAMS = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 16, "force_col_wise": True, "verbosity": -1}


@dataclass(frozen=True)
class FeatureRanking:
    importance: Array
    residuals: Array  # of the sample's first target signal

    def select_best(self, columns: Array, max_count: int) -> Array:
        return columns[np.argsort(-self.importance[columns], kind="stable")[:max_count]]

    def draw_columns(self, columns: Array, draw_count: int, rng: np.random.Generator) -> Array:
        """Return `draw_count` random orders of `columns`, drawn with weights of the square root of importance."""
        weights = self.importance[columns] + 1e-3 * self.importance.mean() + 1e-30
        return columns[np.argsort(-np.log(weights) / 2 - rng.gumbel(size=(draw_count, len(columns))), axis=1)]


def rank_features(fold: TrainingFold, sample: Array, feature_fraction: float = 0.7) -> FeatureRanking:
    """Rank the columns of `sample`, which has one row for each of `fold.sample_indices`."""
    import lightgbm

    signals, weights = fold.target_signals[fold.sample_indices, :4], fold.sample_weight[fold.sample_indices]
    importance, columns = np.zeros(sample.shape[1]), _screen_columns(sample, signals)
    sample = sample[:, columns]
    min_leaf_rows = int(np.clip(len(sample) // 50, 1, RARE_VALUE_LEAF_ROWS if len(fold.rare_value_indices) else 20))
    params = {**_BOOSTER_PARAMS, "max_bin": _MAX_BIN, "feature_fraction": feature_fraction, "seed": fold.seed}
    params |= {"min_data_in_leaf": min_leaf_rows, "num_threads": 1}
    dataset = build_dataset(sample, _BINNING_SAMPLE_ROWS, params, label=signals[:, 0].copy(), weight=weights)[0]
    for signal in signals.T[::-1]:  # the first signal comes last, so that its booster gives the residuals
        dataset.set_label(np.ascontiguousarray(signal))
        booster = lightgbm.Booster(params, dataset)
        for _ in range(max(15, 40 // signals.shape[1])):
            booster.update()
        importance[columns] += booster.feature_importance("gain")
    return FeatureRanking(importance, signals[:, 0] - booster.predict(sample, num_threads=1))


def score_residual_dependence(sample: Array, residuals: Array) -> Array:
    """Score each column by how the mean of `residuals` varies over its quantile bins; much faster than a booster.

    The gain of the best single split finds trends, and the variation between all bins finds other shapes.
    """
    bin_count = min(_SCREENING_BIN_COUNT, len(residuals))
    row_count = len(residuals) // bin_count * bin_count
    columns = np.nan_to_num(np.ascontiguousarray(sample[:row_count].T), nan=-np.inf)
    centered = (residuals[:row_count] - residuals[:row_count].mean()).astype(np.float32)
    bin_sums = centered[np.argsort(columns, axis=1)].reshape(len(columns), bin_count, -1).sum(axis=2)
    left_counts = np.arange(1, bin_count)
    split_gains = bin_sums.cumsum(axis=1)[:, :-1] ** 2 * bin_count / (left_counts * (bin_count - left_counts))
    return split_gains.max(axis=1, initial=0) + 0.3 * (bin_sums**2).sum(axis=1)


def _screen_columns(sample: Array, signals: Array) -> Array | slice:
    """Bound the booster's time on a wide table, by keeping the columns that correlate most with `signals`."""
    if sample.shape[1] <= MAX_RANKED_COLUMNS:
        return slice(None)
    means = np.nansum(sample, axis=0, dtype=float) / np.maximum((~np.isnan(sample)).sum(axis=0), 1)
    centered = np.nan_to_num(sample - means, copy=False)
    scores = ((signals.T @ centered) ** 2).sum(axis=0) / (np.einsum("ij,ij->j", centered, centered) + 1e-300)
    return select_largest(scores, MAX_RANKED_COLUMNS)
