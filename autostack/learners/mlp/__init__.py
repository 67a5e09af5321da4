"""An MLP with embedded numbers and categories, in the manner of RealMLP (Holzmüller et al., 2024)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autostack.learners.family import (
    FitContext,
    FoldShape,
    LearnerFamily,
    Params,
    Stage,
    StagedFit,
    Trial,
    declare_params,
)
from autostack.learners.mlp import network  # noqa: F401  (registers its predictors for loading)
from autostack.learners.mlp.inputs import get_batch_size
from autostack.utils.devices import get_jax_device

_NUMBER_CODES = ("periodic", "bins", "plain")
_MAX_EPOCHS = 1000
_DEFAULTS, _DESCRIPTIONS = declare_params(
    epochs=(40.0, "The passes over the rows, in one warm-up and cosine schedule."),
    width=(128, "The units in each hidden layer."),
    depth=(3, "The number of hidden layers."),
    learning_rate=(0.004, "The peak learning rate."),
    dropout=(0.1, "The fraction of hidden units dropped at each step."),
    weight_decay=(0.05, "The decoupled weight decay."),
    numbers=("periodic", "The embedding of numeric columns: periodic, bins or plain."),
    frequency=(0.3, "The standard deviation of the periodic embedding's initial frequencies."),
    embed_numbers=(False, "Also embed numeric columns with repeating values as categories."),
    networks=(1, "The number of seeds that are trained together and averaged."),
)


def _make_trainer(contexts: Sequence[FitContext], device_name: str, is_resident: bool) -> Any:
    with contexts[0].exclude_setup_time():
        device = get_jax_device(device_name)  # first, because it sets variables that JAX reads on import
        from autostack.learners.mlp.training import MLPTrainer
    return MLPTrainer(contexts, device, is_resident)


def _fit_stages(context: FitContext) -> StagedFit:
    return (stages[0] for stages in _make_trainer([context], "cpu", is_resident=False).iter_stages())


def _fit_folds(contexts: Sequence[FitContext]) -> list[Sequence[Stage]]:
    return list(zip(*_make_trainer(contexts, contexts[0].device, is_resident=True).iter_stages()))


def _count_weights(shape: FoldShape, params: Params) -> tuple[int, int]:
    """Return one network's input width and number of weights."""
    input_width = shape.column_count * 2 + (0 if params["numbers"] == "plain" else min(256, 16 * shape.column_count))
    return input_width, params["width"] * (input_width + (params["depth"] - 1) * params["width"] + shape.output_count)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    input_width, weight_count = _count_weights(shape, params)
    seconds_per_weight = (
        max(params["epochs"] * shape.row_count, 10_000) * 7e-11 * (1 + 1500 / max(shape.row_count, 700))
    )
    return params["networks"] * (0.03 + 8e-7 * min(input_width, 600) ** 2 + weight_count * seconds_per_weight)


def _estimate_gpu_cost(shape: FoldShape, params: Params, fold_count: int) -> float:
    weight_count = _count_weights(shape, params)[1] * params["networks"] * fold_count
    step_count = params["epochs"] * shape.row_count / get_batch_size(shape.row_count, params["epochs"])
    return 4.0 + 2e-7 * weight_count + step_count * (2e-4 + 6e-11 * weight_count)


def _suggest_params(trial: Trial) -> Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 2e-3, 4e-2, log=True),
        "dropout": trial.suggest_float("dropout", 0, 0.4),
        "weight_decay": trial.suggest_float("weight_decay", 0.005, 1, log=True),
        "numbers": trial.suggest_categorical("numbers", _NUMBER_CODES),
        "frequency": trial.suggest_float("frequency", 0.03, 3, log=True),
    }


def _scale_fidelity(params: Params, factor: float) -> Params:
    if factor >= 2.5 and params["width"] < 256 and params["epochs"] >= params["width"] / 4:
        params, factor = params | {"width": 2 * params["width"]}, factor / 2.2
    return params | {"epochs": float(f"{np.clip(params['epochs'] * factor, 1, _MAX_EPOCHS):.3g}")}


def _estimate_promotion_gain(shape: FoldShape, params: Params, best_stage: int) -> float:
    """A network that was best early in its schedule is already overfitting."""
    return 0.03 if best_stage >= 9 and params["epochs"] < _MAX_EPOCHS else 0.0


FAMILY = LearnerFamily(
    name="mlp",
    fit_stages=_fit_stages,
    description="A network with embedded numbers and categories. JAX trains it with SOAP, and NumPy runs it.",
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    scale_fidelity=_scale_fidelity,
    estimate_promotion_gain=_estimate_promotion_gain,
    fit_folds_on_gpu=_fit_folds,
    estimate_gpu_cost=_estimate_gpu_cost,
    views=("raw", "engineered"),
    param_choices={"numbers": _NUMBER_CODES},
    supports_base_margin=True,
    supports_soft_labels=True,
    early_stopping_tolerance=0.1,
    memory_copies=5,
    import_seconds=1.0,
    setup_seconds=1.0,
)
