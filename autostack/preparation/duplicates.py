"""Rows that repeat other rows, and so can leak their label across folds."""

import numpy as np
import pandas as pd

from autostack.utils.arrays import Array

_MIN_DISTINCT_FRACTION = 0.7  # below it, training rows repeat one another too, and a repeat is no sign of a leak
_LABEL_BIN_COUNT, _MIN_REPEATED_ROWS = 10, 5
_MIN_EXCESS, _MIN_Z_SCORE, _MAX_CHANCE_SHARE = 0.15, 4, 0.1
_MIN_RELATIVE_EXCESS = 1.5  # where every class repeats at a similar rate, new rows are assumed to repeat too


def hash_rows(values: Array) -> Array:
    """A random linear function of each row's bits, modulo 2**64."""
    words = np.ascontiguousarray(values).view(np.uint32)
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, multipliers)


def find_leaking_extra_rows(values: Array, own_row_count: int) -> Array:
    hashes = hash_rows(values)
    own_hashes = np.unique(hashes[:own_row_count])
    is_repeat = np.isin(hashes, own_hashes) & (np.arange(len(hashes)) >= own_row_count)
    return is_repeat & (len(own_hashes) > _MIN_DISTINCT_FRACTION * own_row_count)


def is_oversampled(values: Array, labels: Array, is_classification: bool) -> bool:
    """Return whether the rows of some class, or range of labels, are repeated more often than the others.

    The measure is the mean log of a distinct row's count, which a few very frequent rows do not move.
    """
    hashes = hash_rows(values) + pd.util.hash_array(labels)
    if len(pd.unique(hashes)) > len(hashes) - _MIN_REPEATED_ROWS:
        return False
    _, first_rows, counts = np.unique(hashes, return_index=True, return_counts=True)
    if not is_classification:
        edges = np.nanquantile(labels[first_rows], np.linspace(0, 1, _LABEL_BIN_COUNT + 1)[1:-1])
        labels = np.where(np.isnan(labels), np.nan, np.searchsorted(edges, labels))
    log_counts, distinct_labels, rng = np.log(counts), labels[first_rows], np.random.default_rng(0)
    for label in np.unique(distinct_labels[counts > 1]):
        is_member = distinct_labels == label
        if is_member.all() or (counts[is_member] > 1).sum() < _MIN_REPEATED_ROWS:
            continue
        baseline = log_counts[~is_member].mean()
        excess = log_counts[is_member].mean() - baseline
        standard_error = log_counts.std() * np.sqrt(1 / is_member.sum() + 1 / (~is_member).sum())
        if excess > max(_MIN_EXCESS, _MIN_RELATIVE_EXCESS * baseline, _MIN_Z_SCORE * standard_error):
            # Discrete rows repeat by chance, among new rows too. Those repeats survive shuffling each column.
            shuffled_hashes = hash_rows(rng.permuted(values[labels == label], axis=0))
            if np.log(np.unique(shuffled_hashes, return_counts=True)[1]).mean() < _MAX_CHANCE_SHARE * excess:
                return True
    return False
