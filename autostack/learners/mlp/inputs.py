"""What MLP training starts from: initial weights, dropout masks, and the rows in batches."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from autostack.features.scaling import compute_ramps
from autostack.learners.family import FitContext, Params
from autostack.learners.mlp.network import MLPEncoder, Weights
from autostack.utils.arrays import Array, encode_one_hot, get_margin_width

STEPS_PER_CALL, MASK_OFFSET_COUNT = 16, 512
_EMBEDDING_WIDTH, _NUMBER_CODE_WIDTH = 8, 256


def get_batch_size(row_count: int, epochs: float) -> int:
    """Large batches are cheaper per row, but a schedule needs several hundred steps however short it is."""
    return int(2 ** np.clip(np.floor(np.log2(min(row_count / 10, epochs * row_count / 550) + 1)), 6, 9))


def initialize_networks(
    context: FitContext, encoders: Sequence[MLPEncoder], columns: dict[str, Array], rng: np.random.Generator
) -> Weights:
    """Return one fold's weights, with a leading axis of seeds, in shapes that suit the `encoders` of every fold."""
    params, dense, seed_count = context.params, columns["dense"], context.params["networks"]
    number_count = max(len(encoder.scaler.numeric_columns) for encoder in encoders)
    code_size = int(np.clip(_NUMBER_CODE_WIDTH // max(1, number_count), 2, 16))
    wave_count, bin_count = (code_size if params["numbers"] == kind else 0 for kind in ("periodic", "bins"))
    starts, slopes = (
        compute_ramps(dense[:, :number_count], bin_count) if bin_count else (np.zeros((number_count, 0)),) * 2
    )
    level_count = max(1.05 * len(encoder.keys) + len(encoder.embedded_columns) + 1 for encoder in encoders)
    gate_sizes = [dense.shape[1], number_count * (wave_count + bin_count), _EMBEDDING_WIDTH * columns["codes"].shape[1]]
    widths = [sum(gate_sizes), *[params["width"]] * params["depth"]]

    def draw_normal(scale: float, *shape: int) -> Array:
        return rng.normal(0, scale, (seed_count, *shape)).astype(np.float32)

    def repeat_for_seeds(array: Array) -> Array:
        return np.repeat(array[None].astype(np.float32), seed_count, axis=0)

    return {
        "frequency": draw_normal(params["frequency"], number_count, wave_count),
        "phase": rng.uniform(size=(seed_count, number_count, wave_count)).astype(np.float32),
        "ramp_start": repeat_for_seeds(starts),
        "ramp_slope": repeat_for_seeds(slopes),
        "ramp_centre": repeat_for_seeds(
            ((dense[:1000, :number_count, None] - starts) * slopes).clip(0, 1).mean(axis=0)
        ),
        "embedding": draw_normal(0.03, 2 ** int(np.ceil(np.log2(level_count))), _EMBEDDING_WIDTH),
        "gate": repeat_for_seeds(np.repeat([1.0, 0.5, 1.0], gate_sizes)),
        "matrices": [draw_normal(fan_in**-0.5, fan_in, fan_out) for fan_in, fan_out in pairwise(widths)],
        "biases": [repeat_for_seeds(np.zeros(width)) for width in widths[1:]],
        "head": draw_normal(0.01, widths[-1], get_margin_width(context.class_count)),
        "intercept": repeat_for_seeds(_compute_intercept(context)),
    }


def _compute_intercept(context: FitContext) -> Array:
    labels, weights, class_count = context.labels, context.row_weights, context.class_count
    if not class_count or context.base_margin is not None:
        return np.zeros(get_margin_width(class_count))
    logs = np.log(0.5 + (weights @ labels if labels.ndim == 2 else np.bincount(labels, weights, class_count)))
    return np.diff(logs) if class_count == 2 else logs - logs.mean()


def draw_dropout_masks(params: Params, batch_size: int, rng: np.random.Generator) -> Array:
    """Each step takes a window of these at a random offset; drawing new masks would cost as much as the step."""
    shape = (params["networks"], params["depth"], batch_size + MASK_OFFSET_COUNT, params["width"])
    return (rng.random(shape, np.float32) >= params["dropout"]) / np.float32(1 - params["dropout"])


def get_training_columns(context: FitContext, encoder: MLPEncoder, widths: tuple[int, int]) -> dict[str, Array]:
    dense, codes = encoder.transform(context.train_features.values, widths)
    labels, width = context.labels, get_margin_width(context.class_count)
    if context.class_count and labels.ndim == 1:
        labels = encode_one_hot(labels, context.class_count)
    labels = labels.reshape(len(dense), -1)[:, -width:].astype(np.float32)
    margin = np.zeros_like(labels) if context.base_margin is None else context.base_margin.astype(np.float32)
    return {"dense": dense, "codes": codes, "labels": labels, "margin": margin, "weight": context.row_weights}


def iter_batch_indices(row_count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the row indices of one call's batches, reshuffling for each epoch."""
    queue, size = np.zeros(0, np.int32), STEPS_PER_CALL * batch_size
    while True:
        while len(queue) < size:
            queue = np.concatenate([queue, rng.permutation(row_count)], dtype=np.int32)
        yield queue[:size].reshape(STEPS_PER_CALL, batch_size)
        queue = queue[size:]


def stack_padded(arrays: Sequence[Array], row_count: int) -> Array:
    """Stack the folds' arrays, with zero rows up to `row_count`."""
    if len(arrays) == 1 and len(arrays[0]) == row_count:
        return arrays[0][None]
    return np.stack([np.pad(array, [(0, row_count - len(array)), *[(0, 0)] * (array.ndim - 1)]) for array in arrays])


def gather_batches(columns: dict[str, Any], indices: Any) -> dict[str, Any]:
    """Select each fold's rows, with `indices` of shape (folds, steps, batch size)."""
    folds = np.arange(len(indices))[:, None, None]
    return {name: column[folds, indices] for name, column in columns.items()}
