"""LightGBM's trees as an ONNX TreeEnsemble."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from autostack.export.tensors import Tensor, make_node
from autostack.learners.lightgbm import LightGBMPredictor
from autostack.utils.arrays import get_margin_width

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_TENSOR_DTYPES = {"nodes_modes": np.uint8, "nodes_splits": float, "leaf_weights": float, "membership_values": float}
_DUMMY_SPLIT = {"decision_type": "<=", "threshold": 0.0, "split_feature": 0, "missing_type": "None"}


def predict_margin(predictor: LightGBMPredictor, features: Tensor) -> Tensor:
    width, splits = get_margin_width(predictor.class_count), list[dict[str, Any]]()
    attributes: dict[str, Any] = defaultdict(list)

    def add_node(node: dict[str, Any], output_index: int) -> tuple[int, int]:
        """Return the node's index among the leaves or the splits, and 1 if it is a leaf."""
        if "leaf_value" in node:
            attributes["leaf_targetids"].append(output_index)
            attributes["leaf_weights"].append(node["leaf_value"])
            return len(attributes["leaf_weights"]) - 1, 1
        if node["decision_type"] == "==":
            attributes["membership_values"] += [*map(float, str(node["threshold"]).split("||")), np.nan]
            split = {"modes": _BRANCH_MEMBER, "splits": 0.0, "missing_value_tracks_true": 0}
        else:  # in a column that had no missing values in training, LightGBM reads NaN as zero
            is_nan_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
            split = {"modes": _BRANCH_LEQ, "splits": node["threshold"], "missing_value_tracks_true": int(is_nan_left)}
        split["featureids"], index = node["split_feature"], len(splits)
        splits.append(split)
        split["truenodeids"], split["trueleafs"] = add_node(node["left_child"], output_index)
        split["falsenodeids"], split["falseleafs"] = add_node(node["right_child"], output_index)
        return index, 0

    for tree_index, tree in enumerate(predictor.booster.dump_model()["tree_info"]):
        if "leaf_value" in (root := tree["tree_structure"]):  # ONNX requires a split at the root
            root = _DUMMY_SPLIT | {"left_child": root, "right_child": root}
        attributes["tree_roots"].append(add_node(root, tree_index % width)[0])
    attributes |= {f"nodes_{key}": [split[key] for split in splits] for key in splits[0]}
    for name in _TENSOR_DTYPES.keys() & attributes.keys():
        attributes[name] = numpy_helper.from_array(np.array(attributes[name], _TENSOR_DTYPES[name]))
    inputs = [features.astype(np.float64)]
    return make_node("TreeEnsemble", inputs, np.zeros((1, width)), "ai.onnx.ml", n_targets=width, **attributes)
