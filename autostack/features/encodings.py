"""Statistics per level: the count, the cross-fitted mean label, and the means of other columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autostack.features.keys import UNUSED, find_key_indices, hash_combinations
from autostack.features.transformer import FeatureTransformer, FittedTransformer, TrainingFold
from autostack.utils.arrays import Array

_PRIOR_WEIGHT = 5.0  # in rows; it shrinks a level's mean label toward the overall mean
_MAX_RARE_LEVEL_ROWS = 30


class LevelStatistics(FeatureTransformer, type_id="level_statistics"):
    """`statistics` has one row per key, then one for unknown keys."""

    combinations: Array
    keys: Array
    statistics: Array

    def transform(self, values: Array) -> Array:
        statistics = self.statistics[find_key_indices(self.keys, hash_combinations(values, self.combinations))]
        return statistics.reshape(len(values), len(self.combinations) * self.statistics.shape[1])


@dataclass(frozen=True)
class Encoding:
    """The statistics per key of one combination of columns, and their values for the training rows."""

    combination: tuple[int, ...]
    keys: Array
    statistics: Array
    train_columns: Array


def _pad_combinations(combinations: list[tuple[int, ...]]) -> Array:
    return np.array([[*combination, UNUSED, UNUSED][:3] for combination in combinations], np.int64)


def _factorize_levels(fold: TrainingFold, combination: tuple[int, ...]) -> tuple[Array, Array]:
    return pd.factorize(hash_combinations(fold.features.values, _pad_combinations([combination]))[:, 0])


def encode_target(fold: TrainingFold, combination: tuple[int, ...]) -> Encoding:
    """Return counts and mean labels per level of a combination of columns."""
    levels, keys = _factorize_levels(fold, combination)
    return Encoding(combination, keys, *compute_label_statistics(fold, levels))


def compute_label_statistics(fold: TrainingFold, levels: Array) -> tuple[Array, Array]:
    """Return the count and the mean target signals, for each level and for each training row.

    A training row's count excludes the row, and its mean excludes the row's block. Rare levels use the fine blocks,
    which exclude fewer rows. Common levels use the coarse blocks, because trees could identify a fine block by its
    mean, and so infer its labels.
    """
    counts, is_ordered = np.bincount(levels), fold.inner_splits.is_ordered
    uses_fine_blocks = (counts <= _MAX_RARE_LEVEL_ROWS)[levels] | is_ordered
    block_ids = np.where(uses_fine_blocks, fold.inner_splits.block_ids, fold.coarse_splits.block_ids)
    block_count = block_ids.max() + 1
    cells = levels * block_count + block_ids

    def sum_by_level(values: Array) -> tuple[Array, Array]:
        """Return each level's sum, and each row's sum over the other blocks (the earlier ones, if ordered)."""
        block_sums = np.bincount(cells, values, len(counts) * block_count).reshape(-1, block_count)
        level_sums = block_sums @ np.ones(block_count)
        row_sums = block_sums.cumsum(axis=1).ravel()[cells] if is_ordered else level_sums[levels]
        return level_sums, row_sums - block_sums.ravel()[cells]

    level_weights, row_weights = sum_by_level(fold.sample_weight)
    statistics, train_columns = list[Array]([counts]), list[Array]([counts[levels] - 1])
    for signal in fold.target_signals.T:
        level_sums, row_sums = sum_by_level(signal * fold.sample_weight)
        statistics.append(level_sums / (level_weights + _PRIOR_WEIGHT))
        train_columns.append(row_sums / (row_weights + _PRIOR_WEIGHT))
    return np.array(statistics, np.float32).T, np.array(train_columns, np.float32).T


def encode_means(fold: TrainingFold, column: int, numeric_columns: Array) -> Encoding:
    """Return the means of `numeric_columns` per level of `column`. They use no labels, so they are not cross-fitted."""
    levels, keys = _factorize_levels(fold, (column,))
    means = pd.DataFrame(fold.features.values[:, numeric_columns]).groupby(levels).mean().to_numpy(np.float32)
    return Encoding((column,), keys, means, means[levels])


def build_level_statistics(encodings: list[Encoding], unknown_value: float) -> FittedTransformer:
    keys = np.concatenate([encoding.keys for encoding in encodings])
    order = np.argsort(keys)
    statistics = np.vstack([encoding.statistics for encoding in encodings])[order]
    statistics = np.vstack([statistics, np.full((1, statistics.shape[1]), unknown_value, np.float32)])
    combinations = _pad_combinations([encoding.combination for encoding in encodings])
    train_columns = np.hstack([encoding.train_columns for encoding in encodings])
    return LevelStatistics(combinations, keys[order], statistics), train_columns
