"""Synthetic rows near the training data, for the teacher to label.

`frame` holds the parsed columns. `coordinates` holds each column's scaled values, in which distance is measured.
"""

import numpy as np
import pandas as pd
from numpy.random import Generator

from autostack.features.scaling import Scaler
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array, subsample_indices

Coordinates = dict[str, Array]

_NEIGHBOR_COUNT, _MAX_REFERENCE_ROWS, _MAX_BASE_ROWS = 12, 2500, 30_000
_RANDOM_COLUMNS_PER_ROW = 0.7
_MASK_COUNT, _RESAMPLED_FRACTION = 40, 0.3


def compute_coordinates(schema: Schema, features: FeatureMatrix) -> Coordinates:
    columns = {name: features.select_columns(np.r_[span]) for name, span in schema.column_slices.items()}
    return {name: Scaler.fit(each, max_one_hot_levels=16).transform(each.values) for name, each in columns.items()}


def mix_neighbors(frame: pd.DataFrame, coordinates: Coordinates, count: int, rng: Generator) -> pd.DataFrame:
    """Mix real rows with a neighbor each, column by column. A few values come from uniformly drawn rows."""
    base, neighbor = _sample_neighbor_pairs(np.hstack(list(coordinates.values())), count, _MAX_BASE_ROWS, rng)
    neighbor_weight, columns = rng.random(count), {}
    for name, column in frame.items():
        values = column.to_numpy()
        mixed = values[np.where(rng.random(count) < neighbor_weight, neighbor, base)]
        if values.dtype.kind == "f" and column.nunique() > max(20, 0.05 * len(column) ** 0.9):  # continuous
            with np.errstate(invalid="ignore"):
                interpolated = values[base] + rng.normal(neighbor_weight, 0.3) * (values[neighbor] - values[base])
            mixed = np.where(np.isfinite(interpolated), interpolated.clip(column.min(), column.max()), mixed)
        is_random = rng.random(count) < min(0.15, _RANDOM_COLUMNS_PER_ROW / frame.shape[1])
        columns[name] = np.where(is_random, values[rng.integers(len(values), size=count)], mixed)
    return pd.DataFrame(columns)


def resample_columns(frame: pd.DataFrame, coordinates: Coordinates, count: int, rng: Generator) -> pd.DataFrame:
    """Resample some columns of real rows conditionally: copy them from a neighbor in the remaining columns."""
    names, source_blocks = list(coordinates), []
    for size in map(len, np.array_split(np.arange(count), _MASK_COUNT)):
        mask = rng.random(len(names)) < _RESAMPLED_FRACTION
        mask[rng.integers(len(names))] = True
        fixed = [coordinates[name] for name, is_masked in zip(names, mask) if not is_masked]
        points = np.hstack(fixed) if fixed else np.zeros((len(frame), 1))
        base, neighbor = _sample_neighbor_pairs(points, size, _MAX_BASE_ROWS // _MASK_COUNT, rng)
        source_blocks.append(np.where(mask[:, None], neighbor, base).astype(np.int32))
    source_rows = np.hstack(source_blocks)[:, rng.permutation(count)]
    return pd.DataFrame({name: frame[name].to_numpy()[rows] for name, rows in zip(names, source_rows)})


def synthesize_rows(frame: pd.DataFrame, coordinates: Coordinates, count: int, rng: Generator) -> pd.DataFrame:
    """Return both kinds of row, shuffled, because labelling may stop early."""
    halves = [method(frame, coordinates, count // 2, rng) for method in (mix_neighbors, resample_columns)]
    return pd.concat(halves).sample(frac=1, random_state=rng)


def _sample_neighbor_pairs(points: Array, count: int, max_base_rows: int, rng: Generator) -> tuple[Array, Array]:
    """Return `count` random row indices, and for each the index of one of its nearest neighbors."""
    bases = subsample_indices(np.arange(len(points)), min(count, max_base_rows), int(rng.integers(2**31)))
    references = subsample_indices(np.arange(len(points)), _MAX_REFERENCE_ROWS, int(rng.integers(2**31)))
    targets, rank = points[references], min(_NEIGHBOR_COUNT, len(references) - 1)
    half_norms = (targets**2).sum(axis=1) / 2
    distances = (half_norms - points[block] @ targets.T for block in np.array_split(bases, 1 + len(bases) // 256))
    nearest = np.vstack([np.argpartition(block, rank)[:, : rank + 1] for block in distances])
    drawn = rng.integers(len(bases), size=count)
    return bases[drawn], references[nearest[drawn, rng.integers(rank + 1, size=count)]]
