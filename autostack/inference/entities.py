"""Evidence that new rows come from entities, such as patients, that the training rows do not have."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.inference.columns import Finding, TableEvidence, is_entity_name
from autostack.inference.time_order import TEST_STRENGTH
from autostack.parsing.values import CategoryLevels, count_texts
from autostack.utils.arrays import Array, subsample_indices

_MIN_NAMED_ENTITIES, _MIN_ENTITIES, _MIN_UNDECIDED_ENTITIES = 5, 10, 20
_MAX_SAMPLE_ROWS, _MIN_DIFFERING_PAIRS = 50_000, 15
# The fraction of the label's variance that lies between entities
_CONSTANT, _UNLIKE_A_CATEGORY, _NEARLY_CONSTANT, _SIMILAR = 0.9995, 0.97, 0.85, 0.5


def find_entities(table: TableEvidence) -> Iterator[Finding]:
    for name, codes in table.key_codes.items():
        sizes = np.bincount(codes)
        sizes, is_named = sizes[sizes > 0], is_entity_name(name)
        if len(sizes) < (_MIN_NAMED_ENTITIES if is_named else _MIN_ENTITIES) or sizes.max() > 0.4 * len(codes):
            continue
        if (test_values := table.get_test_values(name)) is not None:
            levels = CategoryLevels.from_counts(count_texts(table.parser.columns[name]))
            is_new = levels.get_codes(test_values) == CategoryLevels.UNSEEN
            if is_new.mean() > 0.9 and (is_named or table.kinds[name] != "number" or _is_contiguous(codes)):
                yield Finding(name, "the test rows have new values in it", strength=TEST_STRENGTH - 1)
        elif finding := _examine_column(table, name, sizes):
            yield finding


def _is_contiguous(codes: Array) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) < 1.1 * len(pd.unique(codes)))


def _examine_column(table: TableEvidence, name: str, sizes: Array) -> Finding | None:
    """A random split of rows leaves neither contiguous entities nor entities of one size."""
    codes, is_named = table.key_codes[name], is_entity_name(name)
    is_contiguous, has_equal_sizes = _is_contiguous(codes), np.mean(sizes == np.median(sizes)) > 0.9
    similarity = 0.0 if table.labels is None else _measure_similarity(codes, table.labels, table.has_classes)
    if table.kinds[name] == "number" and not is_named and (not is_contiguous or _is_measurement(table, name)):
        return None
    has_many = len(sizes) >= _MIN_UNDECIDED_ENTITIES
    is_decisive = is_named or is_contiguous or (has_equal_sizes and has_many)
    if similarity >= (_NEARLY_CONSTANT if is_decisive else _UNLIKE_A_CATEGORY):
        reason = "the label is nearly constant within each"
        return (
            Finding(name, reason, is_decisive, 1 + is_named / 2 + 2 * (similarity >= _CONSTANT))
            if is_decisive or has_many
            else None
        )
    if is_contiguous and (is_named or (has_many and (has_equal_sizes or similarity >= _SIMILAR))):
        is_decisive = is_named and (has_equal_sizes or similarity >= _SIMILAR)
        return Finding(name, "the rows of each are adjacent", is_decisive, is_named)
    return None


def _measure_similarity(codes: Array, labels: Array, has_classes: bool) -> float:
    """Return 1 less the ratio of how much labels differ within an entity to how much they differ at random."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(subsample_indices(np.flatnonzero(~np.isnan(labels)), _MAX_SAMPLE_ROWS))
    codes, values = codes[rows], labels[rows] if has_classes else pd.Series(labels[rows]).rank().to_numpy()
    order = np.argsort(codes, kind="stable")
    within, overall = np.diff(values[order])[np.diff(codes[order]) == 0], np.diff(values)
    if len(within) * np.mean(overall != 0) < _MIN_DIFFERING_PAIRS:
        return 0.0
    within, overall = (each != 0 if has_classes else each**2 for each in (within, overall))
    return float(1 - within.mean() / overall.mean())


def _is_measurement(table: TableEvidence, name: str) -> bool:
    """Adjacent values of a measurement have similar labels, and those of an id do not."""
    if table.labels is None:
        return True
    means = pd.Series(table.labels).rank().groupby(table.get_numbers(name)).mean().dropna().to_numpy()
    return bool(np.mean(np.diff(means) ** 2) < 1.2 * means.var())  # it is 2 in a random order
