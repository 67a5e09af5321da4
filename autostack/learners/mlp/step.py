"""The MLP's compiled functions. Only shapes are compiled in, so folds and trials share them.

Weights and optimizer state have two leading axes, folds and seeds, so that one step trains every network.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from autostack.learners.mlp.network import Weights, run_forward_pass
from autostack.learners.mlp.rotation import rotate_matrix
from autostack.utils.resources import release_memory

_RATE_FACTORS = {"gate": 4.0, "embedding": 4.0, "frequency": 0.5, "phase": 0.5}
_DECAYED_WEIGHTS = ("matrices", "embedding", "gate")
_ADAM = optax.scale_by_adam(b2=0.95)
_MAX_COMPILED_COUNT = 8  # each holds several megabytes
# Autotuning and Triton kernels take longer to compile than they save within a fit.
_GPU_COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_compile_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
_compiled: dict[Hashable, Any] = {}


class TrainState(NamedTuple):
    weights: Weights
    adam_state: Any
    averaged_weights: Weights


def _compute_row_losses(loss_name: str, margins: Any, labels: Any, quantile: Any) -> Any:
    if loss_name == "log" and margins.shape[1] > 1:
        return optax.softmax_cross_entropy(margins, labels)
    if loss_name == "log":
        return optax.sigmoid_binary_cross_entropy(margins, labels)[:, 0]
    error = (labels - margins)[:, 0]
    return jnp.maximum(quantile * error, (quantile - 1) * error) if loss_name == "pinball" else error**2


def _run_network_steps(
    loss_name: str, state: TrainState, fixed: Weights, bases: Any, batches: Any, masks: Any, schedule: Any
) -> TrainState:
    """Take one step per batch for one network, then update its moving average."""
    rates, mask_offsets, (weight_decay, quantile, average_decay) = schedule

    def compute_loss(weights: Weights, batch: dict[str, Any], mask_offset: Any) -> Any:
        dropout_masks = jax.lax.dynamic_slice_in_dim(masks, mask_offset, len(batch["dense"]), axis=1)
        margins = run_forward_pass(jnp, weights | fixed, batch["dense"], batch["codes"], dropout_masks)
        return (
            _compute_row_losses(loss_name, margins + batch["margin"], batch["labels"], quantile) * batch["weight"]
        ).mean()

    def run_step(carry: Any, inputs: Any) -> tuple[Any, None]:
        (weights, adam_state), (batch, base_rate, mask_offset) = carry, inputs
        gradients = jax.grad(compute_loss)(weights, batch, mask_offset)
        gradients["matrices"] = list(map(rotate_matrix, gradients["matrices"], bases))
        updates, adam_state = _ADAM.update(gradients, adam_state)
        updates["matrices"] = list(map(partial(rotate_matrix, inverse=True), updates["matrices"], bases))

        def apply_update(name: str) -> Any:
            rate = base_rate * _RATE_FACTORS.get(name, 1.0)
            decay = 1 - rate * weight_decay if name in _DECAYED_WEIGHTS else 1.0
            return jax.tree.map(lambda weight, update: decay * weight - rate * update, weights[name], updates[name])

        return ({name: apply_update(name) for name in weights}, adam_state), None

    weights, adam_state = jax.lax.scan(run_step, state[:2], (batches, rates, mask_offsets))[0]
    return TrainState(weights, adam_state, optax.incremental_update(weights, state.averaged_weights, 1 - average_decay))


def _map_axis(function: Callable[..., Any], in_axes: tuple[int | None, ...], *args: Any) -> Any:
    """`jax.vmap`, except that an axis of length 1 is indexed away, which traces and runs faster on a CPU."""
    if len(jax.tree.leaves(args[0])[0]) > 1:
        return jax.vmap(function, in_axes)(*args)
    items = [arg if axis is None else jax.tree.map(lambda array: array[0], arg) for arg, axis in zip(args, in_axes)]
    return jax.tree.map(lambda array: array[None], function(*items))


def run_steps(loss_name: str, *args: Any) -> TrainState:
    """Apply `_run_network_steps` to every network. A fold's seeds share batches, and a seed's folds share masks."""
    run_fold = partial(_map_axis, partial(_run_network_steps, loss_name), (0, 0, 0, None, 0, None))
    return _map_axis(run_fold, (0, 0, 0, 0, None, None), *args)


def predict_fold_margins(weights: Weights, dense: Any, codes: Any) -> Any:
    """Return each fold's mean margin over its seeds. The inputs have shape (folds, blocks, rows, columns)."""

    def predict_fold(networks: Weights, *blocks: Any) -> Any:
        predict_seeds = jax.vmap(partial(run_forward_pass, jnp), (0, None, None))
        return jax.lax.map(lambda block: predict_seeds(networks, *block).mean(axis=0), blocks)

    return jax.vmap(predict_fold)(weights, dense, codes)


def compile_function(device: Any, function: Callable[..., Any], static_args: tuple[Any, ...], args: Any) -> Any:
    """Return `function` compiled for the shapes of `args`, from a cache of the most recently used."""
    key = (function, static_args, device, tuple(leaf.shape for leaf in jax.tree.leaves(args)))
    with _compile_locks[key]:  # otherwise each fold's thread would compile the same function
        if (compiled := _compiled.pop(key, None)) is None:
            release_memory()  # the compiler needs about 100 MB
            with jax.default_device(device):
                lowered = jax.jit(partial(function, *static_args)).lower(*args)
                compiled = lowered.compile(None if device.platform == "cpu" else _GPU_COMPILER_OPTIONS)
        _compiled[key] = compiled
        for oldest_key in list(_compiled)[:-_MAX_COMPILED_COUNT]:
            _compiled.pop(oldest_key, None)
    return compiled
