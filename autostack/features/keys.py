"""Hashing combinations of discrete values, so that one sorted array looks up all of them at once."""

import numpy as np

from autostack.utils.arrays import Array

UNUSED = -1
MULTIPLIERS, SHIFT = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9), 31
_MAX_DISTINCT_FRACTION = 0.35


def hash_combinations(values: Array, combinations: Array) -> Array:
    """Return keys of shape (rows, combinations). A combination is a row of column indices, padded with `UNUSED`."""
    columns = np.flatnonzero(np.bincount(combinations.ravel() + 1)[1:])
    selected = values[:, columns] + np.float32(0)  # adding zero turns -0 into 0
    selected[np.isnan(selected)] = np.inf
    hashes = np.zeros((len(columns) + 1, len(values)), np.uint64)
    hashes[:-1] = selected.T.view(np.uint32) + ((columns.astype(np.uint64) + 1) << 32)[:, None]
    for multiplier in MULTIPLIERS:
        hashes *= np.uint64(multiplier)
        hashes ^= hashes >> SHIFT
    indices = np.where(combinations == UNUSED, len(columns), np.searchsorted(columns, combinations))
    return hashes[indices].sum(axis=1, dtype=np.uint64).T


def find_key_indices(known_keys: Array, keys: Array) -> Array:
    """Return each key's index in the sorted `known_keys`, or `len(known_keys)` where it is absent."""
    if not len(known_keys):
        return np.zeros(keys.shape, np.int64)
    indices = np.searchsorted(known_keys, keys)
    return np.where(known_keys.take(indices, mode="clip") == keys, indices, len(known_keys))


def find_discrete_columns(values: Array, columns: Array) -> Array:
    """Return those of `columns` whose values repeat often enough to be treated as levels."""
    ordered = np.sort(values[:: max(1, len(values) // 50_000), columns], axis=0)
    distinct_counts, value_counts = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0), (~np.isnan(ordered)).sum(axis=0)
    return columns[(distinct_counts > 1) & (distinct_counts <= _MAX_DISTINCT_FRACTION * value_counts)]
