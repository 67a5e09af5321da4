"""Mean labels in the cells of random grids, each over a few columns.

One grid is a noisy target encoding of a column subset. The average over several is a kernel regression, whose kernel
is the chance that two rows share a cell. It finds near duplicates, and unlike a neighbor search it costs one lookup
per grid.
"""

import numpy as np
import pandas as pd

from autostack.features.encodings import compute_label_statistics
from autostack.features.keys import find_key_indices
from autostack.features.ranking import FeatureRanking
from autostack.features.scaling import compute_quantiles
from autostack.features.transformer import FeatureTransformer, FittedTransformer, TrainingFold
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_GRID_COUNT, _MAX_COLUMNS, _MAX_AXES = 32, 30, 11
_RANK_COUNT, _CELL_WIDTHS = 1024, (1, 64, 128, 256, 512)
_MAX_GROUP_COUNT, _MAX_OUTPUT_COLUMNS = 8, 24
_MAX_CELLS_PER_ROW = 0.9
_MAX_TABLE_BYTES, _MIN_AFFORDABLE_GRIDS = 1_200_000, 10
_BLOCK_ROWS = 2048


class RandomGrids(Serializable, type_id="random_grids"):
    """Maps each row to one 32-bit cell key per grid.

    A number is replaced by its rank among `quantiles`. The axes of grid g are those from `starts[g]` to the next start.
    """

    columns: Array
    quantiles: list[Array]  # for each of `columns`; empty for a categorical one
    starts: Array
    axes: Array  # rows of (index in `columns`, offset, log2 of the cell width, hash multiplier)

    def compute_keys(self, values: Array) -> Array:
        """Return keys of shape (grids, rows)."""
        ranks = np.empty((len(self.columns), len(values)), np.uint32)
        for output, column, quantiles in zip(ranks, values[:, self.columns].T, self.quantiles):
            codes = np.searchsorted(quantiles, column) if len(quantiles) else column
            output[:] = np.where(np.isnan(column), 0, codes + _RANK_COUNT)  # a missing value has a cell of its own
        indices, offsets, shifts, multipliers = self.axes.T
        keys = np.empty((len(self.starts), len(values)), np.uint32)
        for start in range(0, len(values), _BLOCK_ROWS):
            cells = (ranks[indices, start : start + _BLOCK_ROWS] + offsets[:, None]) >> shifts[:, None]
            hashes = (cells + 1) * multipliers[:, None]
            keys[:, start : start + _BLOCK_ROWS] = np.add.reduceat(hashes, self.starts, dtype=np.uint32)
        return keys

    def select_grids(self, indices: list[int]) -> "RandomGrids":
        axes = np.split(self.axes, self.starts[1:])
        return _build_grids(self.columns, self.quantiles, [axes[index] for index in indices])


def _build_grids(columns: Array, quantiles: list[Array], axes: list[Array]) -> RandomGrids:
    starts = np.cumsum([0, *map(len, axes[:-1])])
    return RandomGrids(columns, quantiles, starts, np.vstack(axes).astype(np.uint32))


class GridAverages(FeatureTransformer, type_id="grid_averages"):
    """Averages the cells' mean labels over each group of grids. The last row of `means` is for unknown keys."""

    grids: RandomGrids
    group_count: int
    keys: Array
    means: Array

    def transform(self, values: Array) -> Array:
        groups = np.array_split(self.grids.compute_keys(values), self.group_count)
        return np.hstack([_average_grids(self.means[find_key_indices(self.keys, keys)]) for keys in groups])


def _average_grids(means: Array) -> Array:
    return means.astype(np.float32).cumsum(axis=0)[-1] / len(means)  # `sum` would round differently for a single row


def _draw_grids(fold: TrainingFold, ranking: FeatureRanking, columns: Array, rng: np.random.Generator) -> RandomGrids:
    is_numeric = fold.features.level_counts[columns] == 0
    quantiles = compute_quantiles(fold.features.values[:, columns], np.linspace(0, 1, _RANK_COUNT - 1)).T
    axes = []
    for order in np.searchsorted(columns, ranking.draw_columns(columns, _GRID_COUNT, rng)):
        indices = order[: rng.integers(2, _MAX_AXES + 1)]
        widths = np.where(is_numeric[indices], rng.choice(_CELL_WIDTHS, len(indices)), 1)
        multipliers = 2 * rng.integers(2**31, size=len(indices)) + 1
        axes.append(np.column_stack([indices, rng.integers(widths), np.log2(widths).astype(int), multipliers]))
    return _build_grids(columns, [each[: len(each) * flag].copy() for each, flag in zip(quantiles, is_numeric)], axes)


def fit_grid_averages(fold: TrainingFold, ranking: FeatureRanking, rng: np.random.Generator) -> list[FittedTransformer]:
    """Return one transformer, with grids grouped from coarse to fine, unless every grid has too many cells."""
    columns = np.sort(ranking.select_best(np.flatnonzero(~fold.features.is_token), _MAX_COLUMNS))
    if not len(columns):
        return []
    grids, signal_count = _draw_grids(fold, ranking, columns, rng), fold.target_signals.shape[1]
    remaining_key_count = _MAX_TABLE_BYTES // (4 + 2 * signal_count)
    max_cell_count = min(_MAX_CELLS_PER_ROW * len(fold), remaining_key_count / _MIN_AFFORDABLE_GRIDS)
    cell_keys, cell_means, row_means = {}, {}, {}
    for index, row_keys in enumerate(grids.compute_keys(fold.features.values)):
        levels, keys = pd.factorize(row_keys)
        if len(keys) <= min(max_cell_count, remaining_key_count):
            remaining_key_count -= len(keys)
            means = (statistics[:, 1:].astype(np.float16) for statistics in compute_label_statistics(fold, levels))
            cell_keys[index], (cell_means[index], row_means[index]) = keys, means
    if not (indices := sorted(cell_keys, key=lambda index: len(cell_keys[index]))):
        return []
    group_count = min(len(indices), _MAX_GROUP_COUNT, _MAX_OUTPUT_COLUMNS // signal_count)
    keys, order = np.unique(np.concatenate(list(cell_keys.values())), return_index=True)
    table = np.vstack([np.vstack(list(cell_means.values()))[order], np.zeros((1, signal_count), np.float16)])
    groups = np.array_split(np.array([row_means[index] for index in indices]), group_count)
    transformer = GridAverages(grids.select_grids(indices), group_count, keys, table)
    return [(transformer, np.hstack([_average_grids(group) for group in groups]))]
