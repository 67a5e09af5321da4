"""The MLP's inputs and its forward pass, written once for NumPy, JAX and ONNX."""

from dataclasses import replace
from typing import Any

import numpy as np

from autostack.features.keys import find_discrete_columns, find_key_indices, hash_combinations
from autostack.features.scaling import Scaler
from autostack.learners.family import Predictor
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, from_margin
from autostack.utils.serialization import Serializable

Weights = dict[str, Any]
_MAX_ONE_HOT_LEVELS, _MIN_LEVEL_COUNT = 12, 3
_MIN_EMBEDDED_VALUES, _MAX_EMBEDDED_NUMBERS = 7, 24
_ENCODING_BLOCK_ROWS, _PREDICTION_BLOCK_ROWS = 8192, 512


class MLPEncoder(Serializable, type_id="mlp_encoder"):
    """Gives dense columns, and an embedding index for each level. A column's rare levels share one index."""

    scaler: Scaler
    embedded_columns: Array
    keys: Array

    @classmethod
    def fit(cls, features: FeatureMatrix, embed_numbers: bool) -> "MLPEncoder":
        values, is_embedded = features.values, features.level_counts > _MAX_ONE_HOT_LEVELS
        columns = np.flatnonzero(is_embedded)
        if embed_numbers:
            discrete = find_discrete_columns(values, features.numeric_columns)
            numbers = [column for column in discrete if len(np.unique(values[:, column])) >= _MIN_EMBEDDED_VALUES]
            columns = np.union1d(columns, numbers[:_MAX_EMBEDDED_NUMBERS]).astype(np.int64)
        counted = (
            np.unique(hash_combinations(values, column), return_counts=True) for column in columns[:, None, None]
        )
        keys = np.concatenate([np.zeros(0, np.uint64), *(keys[counts >= _MIN_LEVEL_COUNT] for keys, counts in counted)])
        one_hot_features = replace(features, cardinalities=np.where(is_embedded, 0, features.cardinalities))
        return cls(Scaler.fit(one_hot_features, _MAX_ONE_HOT_LEVELS), columns, np.sort(keys))

    def transform(self, values: Array, widths: tuple[int, int] | None = None) -> tuple[Array, Array]:
        """Return the dense columns and the embedding indices, padded with zeros to `widths`."""
        dense_width, code_width = widths or self.widths
        dense, codes = np.zeros((len(values), dense_width), np.float32), np.zeros((len(values), code_width), np.int32)
        for start in range(0, len(values), _ENCODING_BLOCK_ROWS):  # a whole large table would be copied several times
            block = slice(start, start + _ENCODING_BLOCK_ROWS)
            scaled = self.scaler.transform(values[block])
            dense[block, : scaled.shape[1]] = scaled
            if count := len(self.embedded_columns):
                indices = find_key_indices(self.keys, hash_combinations(values[block], self.embedded_columns[:, None]))
                codes[block, :count] = indices + (indices == len(self.keys)) * np.arange(count)
        return dense, codes

    @property
    def indicator_count(self) -> int:
        """Folds differ by a few missing-value indicators; padding lets them share one compiled step."""
        return len(self.scaler.one_hot_columns) + 8 * (1 + len(self.scaler.missing_columns) // 8)

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.scaler.numeric_columns) + self.indicator_count, len(self.embedded_columns)


def run_forward_pass(xp: Any, weights: Weights, dense: Any, codes: Any, dropout_masks: Any = None) -> Any:
    """Return the margins. `dropout_masks` has shape (layers, rows, width)."""
    numbers = dense[:, : len(weights["frequency"]), None]
    phase = numbers * weights["frequency"] + weights["phase"]
    phase = phase - xp.round(phase)
    waves = 8 * phase * (1 - 2 * xp.abs(phase))  # a piecewise parabola is much cheaper than a sine
    bins = xp.clip((numbers - weights["ramp_start"]) * weights["ramp_slope"], 0, 1) - weights["ramp_centre"]
    parts = [
        part.reshape(len(dense), part.shape[1] * part.shape[2]) for part in (waves, bins, weights["embedding"][codes])
    ]
    hidden = xp.concatenate([dense, *parts], axis=1) * weights["gate"]
    for layer, (matrix, bias) in enumerate(zip(weights["matrices"], weights["biases"])):
        hidden = hidden @ matrix + bias
        hidden = hidden * xp.clip(hidden / 4 + 0.5, 0, 1)
        if dropout_masks is not None:
            hidden = hidden * dropout_masks[layer]
    return hidden @ weights["head"] + weights["intercept"]


def predict_margins(weights: Weights, dense: Array, codes: Array) -> Array:
    blocks = (slice(start, start + _PREDICTION_BLOCK_ROWS) for start in range(0, len(dense), _PREDICTION_BLOCK_ROWS))
    return np.vstack([run_forward_pass(np, weights, dense[block], codes[block]) for block in blocks])


def _estimate_latency(weights: Weights) -> float:
    return 4e-5 * sum(matrix.size for matrix in weights["matrices"])


class MLPPredictor(Predictor, type_id="mlp_predictor"):
    encoder: MLPEncoder
    weights: Weights
    class_count: int

    def predict(self, features: FeatureMatrix) -> Array:
        return from_margin(predict_margins(self.weights, *self.encoder.transform(features.values)), self.class_count)

    def estimate_latency(self) -> float:
        return _estimate_latency(self.weights)


class MLPEnsemblePredictor(Predictor, type_id="mlp_ensemble_predictor"):
    """The mean margin of networks that were trained in one batch, whose inputs are padded to `input_widths`."""

    encoder: MLPEncoder
    networks: list[Weights]
    class_count: int
    input_widths: tuple[int, int]

    def predict(self, features: FeatureMatrix) -> Array:
        inputs = self.encoder.transform(features.values, self.input_widths)
        return from_margin(
            np.mean([predict_margins(each, *inputs) for each in self.networks], axis=0), self.class_count
        )

    def estimate_latency(self) -> float:
        return sum(map(_estimate_latency, self.networks))
