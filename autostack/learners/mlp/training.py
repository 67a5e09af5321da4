"""Training the MLP with JAX: one fold from host memory, or several folds at once from the device's memory."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from autostack.learners.family import FitContext, Predictor, Stage
from autostack.learners.mlp import inputs
from autostack.learners.mlp.network import MLPEncoder, MLPEnsemblePredictor, MLPPredictor, Weights, predict_margins
from autostack.learners.mlp.rotation import make_identity_basis, update_basis, update_covariances
from autostack.learners.mlp.step import TrainState, compile_function, predict_fold_margins, run_steps
from autostack.utils.arrays import Array, from_margin

# Fractions of the schedule. They are dense at the start, because small tables overfit early.
_STAGES = np.array([0.02, 0.04, 0.07, 0.11, 0.16, 0.23, 0.32, 0.44, 0.6, 0.8, 1])
_FIXED_WEIGHTS = ("ramp_start", "ramp_slope", "ramp_centre")
_WARMUP_FRACTION, _BASIS_UPDATE_SPACING = 0.08, 1.45
_VALIDATION_BLOCK_ROWS = 2048


def _update_all_covariances(covariances: list[Any], momenta: list[Any]) -> list[Any]:
    return list(map(update_covariances, covariances, momenta))


def _update_all_bases(xp: Any, *lists: list[Any]) -> list[list[Any]]:
    return list(map(list, zip(*map(partial(update_basis, xp), *lists))))


class MLPTrainer:
    """Trains `networks` seeds for each of `contexts`, which share their parameters and their deadline.

    With `is_resident`, the rows stay on the device and every function is compiled. Otherwise NumPy does all but the
    training steps, which saves compilation time on a CPU.
    """

    def __init__(self, contexts: Sequence[FitContext], device: Any, is_resident: bool) -> None:
        self.context, self.device, self.is_resident = contexts[0], device, is_resident
        params, rngs = self.context.params, [np.random.default_rng(context.seed) for context in contexts]
        self.encoders = [MLPEncoder.fit(context.train_features, params["embed_numbers"]) for context in contexts]
        self.widths = max(each.widths[0] for each in self.encoders), max(each.widths[1] for each in self.encoders)
        pairs = list(zip(contexts, self.encoders))
        columns = [inputs.get_training_columns(context, encoder, self.widths) for context, encoder in pairs]
        self.validation = [encoder.transform(each.validation_features.values, self.widths) for each, encoder in pairs]
        row_count = max(len(context.labels) for context in contexts)
        batch_size, self.rng = inputs.get_batch_size(row_count, params["epochs"]), rngs[0]
        self.call_count = max(len(_STAGES), round(params["epochs"] * row_count / batch_size / inputs.STEPS_PER_CALL))
        networks = [
            inputs.initialize_networks(context, self.encoders, rows, rng)
            for context, rows, rng in zip(contexts, columns, rngs)
        ]
        weights = jax.tree.map(lambda *arrays: np.stack(arrays), *networks)
        self.fixed = jax.device_put({name: weights.pop(name) for name in _FIXED_WEIGHTS}, device)
        zeros, step_counts = jax.tree.map(np.zeros_like, weights), np.zeros(weights["head"].shape[:2], np.int32)
        self.state = TrainState(weights, optax.ScaleByAdamState(step_counts, zeros, zeros), weights)
        self.bases = [make_identity_basis(matrix.shape) for matrix in weights["matrices"]]
        self.covariances = jax.tree.map(np.zeros_like, self.bases)
        self.masks = jax.device_put(inputs.draw_dropout_masks(params, batch_size, self.rng), device)
        self.columns = jax.tree.map(lambda *arrays: inputs.stack_padded(arrays, row_count), *columns)
        streams = [inputs.iter_batch_indices(len(each.labels), batch_size, rng) for each, rng in zip(contexts, rngs)]
        self.batch_indices = map(np.stack, zip(*streams))

    def _get_schedule(self, progress: float, call: int) -> tuple[Array, Array, Array]:
        """Return one call's learning rates, on a warm-up and cosine schedule, its mask offsets and its scalars."""
        params, step_count = self.context.params, inputs.STEPS_PER_CALL
        fractions = progress + np.arange(1, step_count + 1) / step_count / self.call_count
        rates = np.minimum(fractions / _WARMUP_FRACTION, 0.5 + 0.5 * np.cos(np.pi * np.minimum(fractions, 1)))
        scalars = np.array([params["weight_decay"], self.context.loss.quantile, max(0.0, 1 - 8 / call)], np.float32)
        offsets = self.rng.integers(inputs.MASK_OFFSET_COUNT, size=step_count, dtype=np.int32)
        return (params["learning_rate"] * rates).astype(np.float32), offsets, scalars

    def _compile_functions(self, indices: Array, schedule: Any) -> list[Any]:
        """Return the functions that step, gather batches, update covariances, update bases and predict."""
        momenta, batches = self.state.adam_state.mu["matrices"], inputs.gather_batches(self.columns, indices)
        step = run_steps, (self.context.loss.name,), (self.state, self.fixed, self.bases, batches, self.masks, schedule)
        if not self.is_resident:
            host_functions = inputs.gather_batches, _update_all_covariances, partial(_update_all_bases, np)
            return [compile_function(self.device, *step), *host_functions, self._predict_on_host]
        block_count = -(-max(len(dense) for dense, _ in self.validation) // _VALIDATION_BLOCK_ROWS)
        padded = [inputs.stack_padded(arrays, block_count * _VALIDATION_BLOCK_ROWS) for arrays in zip(*self.validation)]
        blocks = [each.reshape(len(each), block_count, _VALIDATION_BLOCK_ROWS, each.shape[-1]) for each in padded]
        self.columns, self.bases, blocks = jax.device_put((self.columns, self.bases, blocks), self.device)
        specs: list[tuple[Any, Any, Any]] = [
            step,
            (inputs.gather_batches, (), (self.columns, indices)),
            (_update_all_covariances, (), (self.covariances, momenta)),
            (_update_all_bases, (jnp,), (self.bases, self.covariances, momenta, momenta)),
            (predict_fold_margins, (), (self.state.weights | self.fixed, *blocks)),
        ]
        with ThreadPoolExecutor(len(specs)) as pool:
            *functions, predict = pool.map(lambda spec: compile_function(self.device, *spec), specs)
        return [*functions, lambda weights: np.asarray(predict(weights, *blocks))]

    def _predict_on_host(self, weights: Weights) -> list[Array]:
        return [np.mean([predict_margins(each, *self.validation[0]) for each in _split_seeds(weights, 0)], axis=0)]

    def _get_moments(self) -> tuple[list[Any], list[Any]]:
        moments = self.state.adam_state.mu["matrices"], self.state.adam_state.nu["matrices"]
        return moments if self.is_resident else (list(map(np.asarray, moments[0])), list(map(np.asarray, moments[1])))

    def iter_stages(self) -> Iterator[list[Stage]]:
        """Yield each stage of every fold. The schedule is compressed if it would otherwise pass the deadline."""
        context, progress, stage_count, next_basis_call = self.context, 0.0, 0, 1.0
        for call, indices in enumerate(self.batch_indices, 1):
            schedule = self._get_schedule(progress, call)
            if call == 1:
                with context.exclude_setup_time():
                    run, gather, update_covariances, update_bases, predict = self._compile_functions(indices, schedule)
                start_time = time.monotonic()
            previous, batches = self.state, gather(self.columns, indices)
            self.state = run(previous, self.fixed, self.bases, batches, self.masks, schedule)
            jax.block_until_ready(previous.adam_state.count)  # the host stays at most one call ahead of the device
            self.covariances = update_covariances(self.covariances, self._get_moments()[0])
            if call >= next_basis_call:  # the basis converges, so it is updated ever less often
                next_basis_call, adam_state = call * _BASIS_UPDATE_SPACING, self.state.adam_state
                bases, self.covariances, mu, nu = update_bases(self.bases, self.covariances, *self._get_moments())
                adam_state = adam_state._replace(
                    mu=adam_state.mu | {"matrices": mu}, nu=adam_state.nu | {"matrices": nu}
                )
                self.state, self.bases = self.state._replace(adam_state=adam_state), jax.device_put(bases, self.device)
            time_fraction = (time.monotonic() - start_time) / max(0.97 * (context.deadline - start_time), 1e-9)
            progress = 1.0 if context.is_cancelled() else max(call / self.call_count, time_fraction)
            if passed_count := int((_STAGES[stage_count:] <= progress).sum()):
                weights = self.state.averaged_weights | self.fixed
                weights = weights if self.is_resident else jax.tree.map(np.array, weights)
                yield from [[self._make_stage(weights, *each) for each in enumerate(predict(weights))]] * passed_count
                if (stage_count := stage_count + passed_count) == len(_STAGES):
                    return

    def _make_stage(self, weights: Weights, fold: int, margins: Array) -> Stage:
        class_count = self.context.class_count
        margins = margins.reshape(-1, margins.shape[-1])[: len(self.validation[fold][0])]
        get_predictor = partial(_build_predictor, self.encoders[fold], weights, fold, class_count, self.widths)
        return Stage(from_margin(margins, class_count), get_predictor)


def _split_seeds(weights: Weights, fold: int) -> list[Weights]:
    fold_weights = jax.tree.map(lambda array: np.asarray(array)[fold], weights)
    return [jax.tree.map(lambda array: array[seed].copy(), fold_weights) for seed in range(len(fold_weights["head"]))]  # noqa: B023


def _build_predictor(
    encoder: MLPEncoder, weights: Weights, fold: int, class_count: int, widths: tuple[int, int]
) -> Predictor:
    networks = _split_seeds(weights, fold)
    if len(networks) == 1 and widths == encoder.widths:
        return MLPPredictor(encoder, networks[0], class_count)
    return MLPEnsemblePredictor(encoder, networks, class_count, widths)
