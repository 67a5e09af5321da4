"""Feature views and the MLP's input encoding, as ONNX nodes."""

from functools import reduce
from operator import add, mul, sub, truediv

import numpy as np

from autostack.export import tensors as xp
from autostack.export.columns import make_unsupported_error
from autostack.export.tensors import Tensor
from autostack.features.arithmetic import ArithmeticTransformer
from autostack.features.encodings import LevelStatistics
from autostack.features.keys import MULTIPLIERS, SHIFT, UNUSED
from autostack.features.monotone import MonotoneView
from autostack.features.views import FeatureView
from autostack.learners.mlp.network import MLPEncoder
from autostack.utils.arrays import Array

_INFINITY_BITS = 0x7F800000


def apply_view(view: FeatureView, values: Tensor) -> Tensor:
    parts = []
    if isinstance(view, MonotoneView) and view.directions is not None:
        parts = [values[:, np.flatnonzero(view.directions)]] * view.is_visible
        values = xp.where(xp.to_tensor(view.directions != 0), 0.0, values)
    parts.append(values[:, view.selected_columns])
    for transformer in view.transformers:
        if isinstance(transformer, LevelStatistics):
            indices = _find_key_indices(values, transformer.combinations, transformer.keys)
            statistics = xp.to_tensor(transformer.statistics)[indices]
            parts.append(statistics.reshape(1, statistics.example.size))
        elif isinstance(transformer, ArithmeticTransformer):
            for code, operator in enumerate((truediv, mul, sub, add)):
                if len(terms := transformer.terms[transformer.terms[:, 0] == code]):
                    result = operator(values[:, terms[:, 1]], values[:, terms[:, 2]])
                    parts.append(xp.where(xp.abs(result).equals(np.inf), np.nan, result))
        else:
            raise make_unsupported_error("the nearest-neighbor features that this student uses")
    return xp.concatenate(parts, 1)


def compute_float_bits(values: Tensor) -> Tensor:
    """Return each float32's bit pattern, by arithmetic, because ONNX has no bit cast. NaN maps to infinity."""
    is_missing = xp.isnan(values)
    values = xp.where(is_missing, 0, values.astype(np.float64))
    exponent = xp.clip(xp.floor(xp.log(xp.abs(values) + 1e-300) / np.log(2) + 1e-9), -126, 127) + 126
    significand = xp.abs(values) * xp.to_tensor(2.0 ** (149 - np.arange(254)))[exponent.astype(np.int64)]
    bits = exponent * 2**23 + significand + (values < 0).astype(np.float64) * 2**31
    return xp.where(is_missing, _INFINITY_BITS, bits).astype(np.int64)


def _find_key_indices(values: Tensor, combinations: Array, keys: Array) -> Tensor:
    """Mirror `keys.find_key_indices` of `keys.hash_combinations`. int64 overflows to the same bits as uint64."""
    columns = np.unique(combinations[combinations != UNUSED])
    hashes = compute_float_bits(values[:, columns]) + ((columns + 1) << 32)
    for multiplier in np.array(MULTIPLIERS, np.uint64).view(np.int64):
        hashes = hashes * multiplier
        unsigned = hashes.astype(np.uint64)
        shifted = xp.make_node("BitShift", [unsigned, np.uint64(SHIFT)], unsigned.example, direction="RIGHT")
        hashes = hashes ^ shifted.astype(np.int64)
    terms = [hashes[:, np.searchsorted(columns, each)] * (each != UNUSED).astype(np.int64) for each in combinations.T]
    return xp.find_indices(reduce(add, terms), keys.view(np.int64))


def encode_mlp_inputs(encoder: MLPEncoder, values: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror `MLPEncoder.transform`."""
    scaler, embedded = encoder.scaler, encoder.embedded_columns
    numbers, is_missing = values[:, scaler.numeric_columns], xp.isnan(values[:, scaler.missing_columns])
    scaled = xp.where(xp.isnan(numbers), 0, xp.clip((numbers - scaler.center) / scaler.scale, -1e6, 1e6))
    one_hot = values[:, scaler.one_hot_columns].equals(scaler.one_hot_codes)
    dense = xp.concatenate([scaled / xp.sqrt(1 + scaled * scaled / 9), is_missing, one_hot], 1)
    padding = len(scaler.numeric_columns) + encoder.indicator_count - dense.shape[1]
    dense = xp.make_node("Pad", [dense, np.array([0, 0, 0, padding])], np.pad(dense.example, [(0, 0), (0, padding)]))
    if not len(embedded):
        return dense, xp.to_tensor(np.zeros((1, 0), np.int64))
    indices = _find_key_indices(values, embedded[:, None], encoder.keys)
    return dense, indices + indices.equals(len(encoder.keys)).astype(np.int64) * np.arange(len(embedded))
