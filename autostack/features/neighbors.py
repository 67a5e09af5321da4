"""Nearest-neighbor averages in a pair of columns where the label has fine local structure, such as coordinates."""

from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.spatial import cKDTree

from autostack.features.scaling import Scaler
from autostack.features.transformer import FeatureTransformer, FittedTransformer, TrainingFold
from autostack.utils.arrays import Array, subsample_indices

_NEIGHBOR_COUNTS = np.array([3, 10, 30])
_MIN_CORRELATION, _MIN_SAMPLE_ROWS, _MIN_DISTINCT_VALUES = 0.1, 500, 100
_MAX_POINTS, _MAX_SEARCHED_COLUMNS = 60_000, 7


class NeighborAverages(FeatureTransformer, type_id="neighbor_averages"):
    columns: Array
    center: Array
    scale: Array
    points: Array
    neighbor_values: Array

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self.points)

    def transform(self, values: Array) -> Array:
        if not len(values):
            return np.empty((0, len(_NEIGHBOR_COUNTS) * self.neighbor_values.shape[1] + 1), np.float32)
        points = _standardize_points(values[:, self.columns], self.center, self.scale)
        distances, neighbors = self._tree.query(points, _NEIGHBOR_COUNTS[-1])
        means = self.neighbor_values[neighbors].cumsum(axis=1)[:, _NEIGHBOR_COUNTS - 1] / _NEIGHBOR_COUNTS[:, None]
        return np.column_stack([means.reshape(len(values), -1), distances[:, _NEIGHBOR_COUNTS[1]]]).astype(np.float32)


def _standardize_points(values: Array, center: Array, scale: Array) -> Array:
    return np.nan_to_num((values - center) / scale).clip(-1e6, 1e6)


def fit_neighbor_averages(fold: TrainingFold, residuals: Array, numeric_columns: Array) -> list[FittedTransformer]:
    """Return one transformer if the sample's `residuals` are correlated between neighbors in some pair of columns."""
    sample = fold.features.values[fold.sample_indices]
    continuous = [column for column in numeric_columns if len(np.unique(sample[:, column])) > _MIN_DISTINCT_VALUES]
    if len(continuous) < 2 or len(sample) < _MIN_SAMPLE_ROWS:
        return []
    columns = np.array(continuous[:_MAX_SEARCHED_COLUMNS])
    sample, block_ids = sample[:, columns], fold.coarse_splits.block_ids[fold.sample_indices]
    center, scale = np.nanmean(sample, axis=0, dtype=float), np.nanstd(sample, axis=0, dtype=float) + 1e-30
    points, pairs = _standardize_points(sample, center, scale), list(map(list, combinations(range(len(columns)), 2)))
    correlations = [_compute_neighbor_correlation(points[:, pair], residuals, block_ids) for pair in pairs]
    if max(correlations) < _MIN_CORRELATION:
        return []
    pair = pairs[int(np.argmax(correlations))]
    columns, center, scale = columns[pair], center[pair], scale[pair]
    points = _standardize_points(fold.features.values[:, columns], center, scale).astype(np.float32)
    neighbor_values = _compute_neighbor_values(fold, numeric_columns[~np.isin(numeric_columns, columns)])

    def build_transformer(train: Array) -> NeighborAverages:
        train = subsample_indices(train, _MAX_POINTS)
        return NeighborAverages(columns, center, scale, points[train], neighbor_values[train])

    train_columns = np.full((len(fold), len(_NEIGHBOR_COUNTS) * neighbor_values.shape[1] + 1), np.nan, np.float32)
    for train, validation in fold.inner_splits:
        if len(train) >= _NEIGHBOR_COUNTS[-1]:
            train_columns[validation] = build_transformer(train).transform(fold.features.values[validation])
    return [(build_transformer(np.arange(len(fold))), train_columns)]


def _compute_neighbor_correlation(points: Array, residuals: Array, block_ids: Array) -> float:
    """Correlate the last block's residuals with their neighbors' in other blocks, and subtract one standard error."""
    is_last = block_ids == block_ids.max()
    train, validation = np.flatnonzero(~is_last), np.flatnonzero(is_last)[:1000]
    if len(train) < 3:
        return 0.0
    neighbors = cKDTree(points[train], balanced_tree=False).query(points[validation], 3)[1]
    predicted, actual = residuals[train][neighbors].mean(axis=1), residuals[validation]
    correlation = predicted @ actual / (np.linalg.norm(predicted) * np.linalg.norm(actual) + 1e-30)
    return float(correlation - 1 / np.sqrt(len(validation)))


def _compute_neighbor_values(fold: TrainingFold, other_columns: Array) -> Array:
    """Return the values to average: the label, its ridge residual on `other_columns`, and the first two of those."""
    features = fold.features.select_columns(other_columns)
    scaled = Scaler.fit(features, max_one_hot_levels=0).transform(features.values)
    design, signals = np.column_stack([scaled, np.ones(len(scaled), np.float32)]), fold.target_signals[:, :3]
    slopes = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ signals[:, 0])
    return np.column_stack([signals, signals[:, 0] - design @ slopes, scaled[:, :2]]).astype(np.float32)
