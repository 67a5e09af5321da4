"""Exact Shapley values of a LightGBM model against background rows, for groups of features.

LightGBM's own `pred_contrib` conditions on the tree paths instead, which gives correlated columns other values than
those of `explain`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import beta

from autostack.utils.arrays import Array

Conditions = dict[int, Array]  # for each column on a leaf's path, the rows that meet all of its splits


def _iter_leaves(
    node: dict[str, Any], values: Array, sources: Array, path: Conditions
) -> Iterator[tuple[float, Conditions]]:
    if "leaf_value" in node:
        yield node["leaf_value"], path
        return
    feature, threshold = values[node["split_feature"]], node["threshold"]
    if node["decision_type"] == "==":
        is_left = np.isin(feature.astype(np.int32), list(map(int, threshold.split("||"))), kind="table")
    else:
        is_left = feature <= np.float64(threshold)
    column = int(sources[node["split_feature"]])
    for child, is_met in (("left_child", is_left), ("right_child", ~is_left)):
        yield from _iter_leaves(node[child], values, sources, path | {column: path.get(column, True) & is_met})


def _compute_pattern_values(background: Array) -> Array:
    """Return the Shapley values of reaching a leaf, for each pattern of met conditions: shape (columns, 2**columns).

    A mixture of a row and a background row reaches the leaf if it takes from the row the `own` columns that only it
    meets, and none of the `other` columns that only the background row meets.
    """
    patterns = np.arange(2 ** background.shape[1])[:, None] >> np.arange(background.shape[1]) & 1
    own, other, neither = (
        patterns @ (1 - background).T,
        (1 - patterns) @ background.T,
        (1 - patterns) @ (1 - background).T,
    )
    gains, losses = (np.where(neither, 0, beta(np.maximum(a, 1), b + 1)) for a, b in ((own, other), (other, own)))
    return (patterns * (gains @ (1 - background)) - (1 - patterns) * (losses @ background)).T / len(background)


def compute_tree_shapley_values(
    booster: Any, values: Array, background: Array, sources: Array, column_count: int
) -> Array:
    """Return shape (rows, `column_count`). `sources` has each feature's column. No value may be NaN."""
    features, count = np.ascontiguousarray(np.vstack([background, values]).T), len(background)
    totals = np.zeros((column_count, len(values)))
    for tree in booster.dump_model()["tree_info"]:
        for leaf_value, path in _iter_leaves(tree["tree_structure"], features, sources, {}):
            if path:
                table = leaf_value * _compute_pattern_values(
                    1 * np.column_stack([each[:count] for each in path.values()])
                )
                codes = np.asarray(
                    sum(each[count:].view(np.uint8) << bit for bit, each in enumerate(path.values()))
                ).astype(np.intp)
                for column, pattern_values in zip(path, table):
                    totals[column] += pattern_values[codes]
    return totals.T
