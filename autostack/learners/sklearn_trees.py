"""scikit-learn's trees, converted with treelite so that they are saved without pickle."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from autostack.learners.family import Predictor
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array
from autostack.utils.resources import release_memory
from autostack.utils.serialization import CompressedBytes

_conversion_lock = threading.Lock()  # a conversion briefly takes several times the forest's memory


class ForestPredictor(Predictor, type_id="forest_predictor"):
    model_bytes: CompressedBytes
    present_classes: Array  # the classes that occur in the training rows
    class_count: int
    total_depth: float
    smoothing: float = 0.0  # the probability mass that is spread evenly over the classes

    @cached_property
    def model(self) -> Any:
        import treelite

        return treelite.Model.deserialize_bytes(self.model_bytes.to_bytes())

    def predict(self, features: FeatureMatrix) -> Array:
        import treelite

        output = treelite.gtil.predict(self.model, features.values.astype(np.float64), nthread=1)
        output = expand_class_columns(output.reshape(len(features), -1), self.present_classes, self.class_count)
        return output * (1 - self.smoothing) + self.smoothing / self.class_count if self.smoothing else output

    def estimate_latency(self) -> float:
        return 0.008 * self.total_depth


def convert_trees(trees: list[Any], class_count: int) -> ForestPredictor:
    """treelite imports only forests, so `trees` are wrapped in one."""
    import treelite
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    forest = (RandomForestClassifier if class_count else RandomForestRegressor)(len(trees))
    forest.estimators_, forest.n_outputs_, forest.n_features_in_ = trees, 1, trees[0].n_features_in_
    present_classes = np.asarray(trees[0].classes_ if class_count else [0], np.int64)
    forest.n_classes_ = len(present_classes)
    with _conversion_lock:
        model_bytes = CompressedBytes.from_bytes(treelite.sklearn.import_model(forest).serialize_bytes())
        release_memory()
    total_depth = float(sum(np.log2(tree.tree_.node_count + 1) for tree in trees))
    return ForestPredictor(model_bytes, present_classes, class_count, total_depth)


def expand_class_columns(output: Array, present_classes: Array, class_count: int) -> Array:
    """Return one column per class, with zeros for the classes that are not in `present_classes`."""
    if len(present_classes) >= class_count:
        return output
    expanded = np.zeros((len(output), class_count))
    expanded[:, present_classes] = output
    return expanded
