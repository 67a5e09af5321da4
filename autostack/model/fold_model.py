"""One fitted learner, with its feature view and its inverse target transform."""

import numpy as np

from autostack.features import monotone  # noqa: F401  (registers its view for loading)
from autostack.features.levels import get_levels
from autostack.features.transformer import get_log_shift
from autostack.features.views import FeatureView
from autostack.learners.family import Predictor
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, encode_one_hot, from_margin, to_margin
from autostack.utils.serialization import Serializable

TARGET_TRANSFORMS = ("none", "log", "sqrt")


class TargetTransform(Serializable, type_id="target_transform"):
    """Maps a regression label y to (function(y + `shift`) - `center`) / `scale`."""

    function_name: str = "none"
    shift: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    upper_bound: float = np.inf  # on function(y + shift), so that the inverse cannot overflow

    @classmethod
    def fit(cls, labels: Array, function_name: str, standardize: bool) -> "TargetTransform":
        shift = get_log_shift(np.abs(labels)) - min(0.0, labels.min()) if function_name != "none" else 0.0
        transformed = cls(function_name, shift).transform(labels)
        center, scale = (transformed.mean(), transformed.std() or 1.0) if standardize else (0.0, 1.0)
        return cls(function_name, shift, float(center), float(scale), float(transformed.max() + transformed.std()))

    @property
    def min_label(self) -> float:
        """The lower end of the transform's domain."""
        return -np.inf if self.function_name == "none" else 1e-9 - 0.99 * self.shift

    def transform(self, labels: Array) -> Array:
        if self.function_name != "none":
            labels = (np.log if self.function_name == "log" else np.sqrt)(labels + self.shift)
        return (labels - self.center) / self.scale

    def inverse_transform(self, predictions: Array) -> Array:
        values = predictions.astype(np.float64) * self.scale + self.center
        if self.function_name == "none":
            return values
        values = np.minimum(values, self.upper_bound)
        return (np.exp(values) if self.function_name == "log" else np.maximum(values, 0) ** 2) - self.shift


class OutputTransform(Serializable, type_id="output_transform"):
    """Maps a learner's output to a prediction. With `is_residual`, the output corrects the layer below."""

    target_transform: TargetTransform | None
    is_residual: bool = False
    hard_voting: bool = False

    def transform(self, output: Array, base_prediction: Array | None, levels: Array | None = None) -> Array:
        class_count = 0 if self.target_transform else output.shape[1]
        if self.target_transform:
            output = self.target_transform.inverse_transform(output)
        if levels is not None:
            output = levels[:, :1] + levels[:, 1:] * output
        if self.is_residual:
            assert base_prediction is not None
            output = from_margin(to_margin(output) + to_margin(base_prediction), class_count)
        if self.target_transform:
            return output
        return encode_one_hot(output.argmax(axis=1), class_count) if self.hard_voting else output.astype(np.float32)


class FoldModel(Serializable, type_id="fold_model"):
    view: FeatureView
    predictor: Predictor
    output_transform: OutputTransform

    def predict(self, features: FeatureMatrix, base_prediction: Array | None, is_last_batch: bool = False) -> Array:
        """`features` is the output of `view.transform`."""
        predict = self.predictor.predict_without_caching if is_last_batch else self.predictor.predict
        return self.output_transform.transform(predict(features), base_prediction, get_levels(features))
