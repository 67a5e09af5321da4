"""The unit of work: one config on one fold. Without a time limit, its result is a pure function of the task."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from autostack.features.levels import compute_series_weights, get_levels, normalize_labels
from autostack.features.views import FeatureView
from autostack.learners.family import ConstantPredictor, FitContext, Stage, StagedFit, make_stage
from autostack.model.fold_model import FoldModel, OutputTransform, TargetTransform
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.layer_data import FoldFeatures, LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.arrays import Array, encode_one_hot, to_margin
from autostack.validation.splitters import Split

# A stage costs 15% more than the one before, so it counts as an improvement only if it lowers the loss this much.
_MIN_IMPROVEMENT = {"log": 1.2e-3, "squared": 5e-3, "pinball": 2e-3, "poisson": 4e-3}
_SMALL_VALIDATION_ROWS, _LARGE_VALIDATION_ROWS = 400, 1500
_ROLLING_STAGE_COUNT = 22


@dataclass(frozen=True, eq=False)
class FoldTask:
    """A `fold` of None is a refit on all rows. With `last_stage`, the learner runs to it without early stopping.

    `max_learner_seconds` excludes the view. Imports and compilation may extend the limits to `max_seconds_with_setup`.
    A GPU task trains every (fold, seed) of its `batch` at once.
    """

    data: LayerData
    config: LearnerConfig
    repeat: int
    fold: int | None
    seed: int
    max_seconds: float = np.inf
    max_learner_seconds: float = np.inf
    max_seconds_with_setup: float = 0.0
    thread_count: int = 1
    last_stage: int | None = None
    batch: Sequence[tuple[int | None, int]] = ()

    @cached_property
    def memory_bytes(self) -> float:
        return self.data.estimate_memory_bytes(self.config)

    def get_split(self) -> Split:
        return self.data.get_config_split(self.config, self.repeat, self.fold)


class TaskStatus(Enum):
    COMPLETE = "complete"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass
class FoldResult:
    """`losses` holds each stage's weighted sum over the validation rows. A failed task has only its `error`."""

    status: TaskStatus
    view: FeatureView | None = None
    output_transform: OutputTransform | None = None
    stages: list[Stage] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    learner_seconds: float = 0.0
    view_seconds: float = 0.0
    error: Exception | None = None

    def get_stage(self, index: int) -> Stage:
        return self.stages[min(index, len(self.stages) - 1)]

    def get_model(self, stage_index: int) -> FoldModel:
        assert self.view and self.output_transform
        return FoldModel(self.view, self.get_stage(stage_index).get_predictor(), self.output_transform)


def run_fold_task(task: FoldTask, is_cancelled: Callable[[], bool] = bool) -> list[FoldResult]:
    """Return the result of the task's fold, or those of its batch. A failure gives a single result."""
    from sklearn import config_context

    try:
        with config_context(**task.data.sklearn_config):
            return _fit_folds(task, is_cancelled)
    except Exception as error:
        return [FoldResult(TaskStatus.FAILED, error=error)]


def _fit_folds(task: FoldTask, is_cancelled: Callable[[], bool]) -> list[FoldResult]:
    start_time, family = time.monotonic(), task.config.family
    tasks = [replace(task, fold=fold, seed=seed) for fold, seed in task.batch] or [task]
    features = [task.data.get_fold_features(task.config, task.repeat, each.fold) for each in tasks]
    view_seconds = time.monotonic() - start_time
    timing = {
        "deadline": start_time + min(task.max_seconds, view_seconds + task.max_learner_seconds),
        "max_deadline": start_time + task.max_seconds_with_setup,
        "is_cancelled": is_cancelled,
    }
    contexts, transforms = zip(*(_make_context(*pair, timing) for pair in zip(tasks, features)))
    if task.batch and family.fit_folds_on_gpu:
        staged_fits: Sequence[Iterable[Stage]] = family.fit_folds_on_gpu(contexts)
    else:
        is_constant = not (np.ptp(contexts[0].labels) or family.reads_history)
        staged_fits = [(_fit_constant if is_constant else family.fit_stages)(contexts[0])]
    outputs = [_collect_stages(*arguments) for arguments in zip(tasks, contexts, transforms, staged_fits)]
    status = TaskStatus.TIMED_OUT if contexts[0].is_expired() else TaskStatus.COMPLETE
    times = time.monotonic() - start_time - view_seconds, view_seconds / len(tasks)
    status = TaskStatus.CANCELLED if is_cancelled() else status
    return [
        FoldResult(status, each.view, transform, *output, *times)
        for each, transform, output in zip(features, transforms, outputs)
    ]


def _make_context(task: FoldTask, features: FoldFeatures, timing: dict[str, Any]) -> tuple[FitContext, OutputTransform]:
    data, config, train = task.data, task.config, task.get_split()[0]
    output_transform, labels, base_margin = _prepare_labels(data, config, train, features.train)
    sample_weight = data.dataset.sample_weight[train] * compute_series_weights(features.train, data.loss)
    context = FitContext(
        train_features=features.train,
        labels=labels,
        sample_weight=None if np.ptp(sample_weight) == 0 else sample_weight,
        validation_features=features.validation,
        class_count=data.class_count,
        loss=data.loss,
        params=config.params,
        seed=task.seed,
        base_margin=base_margin,
        thread_count=task.thread_count,
        cache=features.learner_caches[config.transform, output_transform.is_residual],
        device=data.device,
        class_labels=data.class_labels,
        is_refit=task.fold is None,
        **timing,
    )
    if data.pseudo_labels:
        arguments = train, features.view, output_transform.target_transform, config.family.supports_soft_labels
        context = data.pseudo_labels[task.fold or 0].extend_context(context, *arguments)
    return context, output_transform


def _collect_stages(
    task: FoldTask, context: FitContext, output_transform: OutputTransform, staged_fit: Iterable[Stage]
) -> tuple[list[Stage], list[float]]:
    """Collect the learner's stages until early stopping, `task.last_stage` or the deadline."""
    data, family, rows = task.data, task.config.family, task.get_split()[1]
    base_prediction = None if data.base_prediction is None else data.base_prediction[rows]
    max_stale_stages = 5 if len(rows) < _SMALL_VALIDATION_ROWS else 4 if len(rows) < _LARGE_VALIDATION_ROWS else 3
    # On few rows, a rising loss is overfitting and does not recover.
    tolerance = (
        family.early_stopping_tolerance if len(rows) >= _SMALL_VALIDATION_ROWS and task.last_stage is None else 0
    )
    # Stopping earlier would let a forecast depend on the labels that it is scored on.
    min_index, levels = _ROLLING_STAGE_COUNT * data.splitter.is_rolling - 1, get_levels(context.validation_features)
    stages, losses, best_index, previous = list[Stage](), list[float](), 0, None
    with closing(staged_fit) if isinstance(staged_fit, Generator) else nullcontext():
        for stage in staged_fit:
            predictions = output_transform.transform(stage.predictions, base_prediction, levels)
            stages.append(Stage(predictions, stage.get_predictor))
            row_losses = data.loss.compute_row_losses(data.dataset.labels[rows], predictions)
            losses.append(float(row_losses @ data.dataset.sample_weight[rows]))
            if not np.isfinite(losses[-1]):
                raise FloatingPointError("its predictions are not finite")
            if losses[-1] < losses[best_index] * (1 - _MIN_IMPROVEMENT[data.loss.name]):
                best_index = len(losses) - 1
            elif stage is previous:  # a learner short of time repeats a stage, which is no evidence of overfitting
                best_index += 1
            previous = stage
            last_index = max(best_index + max_stale_stages, min_index) if task.last_stage is None else task.last_stage
            may_recover = tolerance > 0 and losses[-1] < (1 + tolerance) * losses[best_index]
            if (len(losses) > last_index and not may_recover) or (not task.batch and context.is_expired()):
                break
    return stages, losses


def _prepare_labels(
    data: LayerData, config: LearnerConfig, train: Array, features: FeatureMatrix
) -> tuple[OutputTransform, Array, Array | None]:
    """Return the inverse transform, the labels as the learner sees them, and its base margin."""
    labels, family = data.dataset.labels[train], config.family
    base = None if data.base_prediction is None or family.reads_history else data.base_prediction[train]
    if data.class_count:
        base_margin = to_margin(base) if base is not None and family.supports_base_margin and np.ptp(labels) else None
        return OutputTransform(None, base_margin is not None, config.hard_voting), labels, base_margin
    is_count = data.loss.name == "poisson"
    if base is not None and not is_count:
        residuals = labels - base[:, 0]
        transform = TargetTransform.fit(residuals, "none", family.standardizes_target)
        return OutputTransform(transform, is_residual=True), transform.transform(residuals), None
    labels, name = normalize_labels(features, labels), "none" if family.reads_history else config.transform
    transform = TargetTransform.fit(labels, name, family.standardizes_target and not is_count)
    return OutputTransform(transform), transform.transform(labels), None


def _fit_constant(context: FitContext) -> StagedFit:
    """A fold can contain a single label, which most libraries reject."""
    value = encode_one_hot(context.labels[:1], context.class_count)[0] if context.class_count else context.labels[:1]
    yield make_stage(ConstantPredictor(value), context)


def select_stages(results: Sequence[FoldResult], is_rolling: bool = False) -> tuple[int, list[Array]]:
    """Return the best stage over all folds, and each fold's predictions at the best stage of the *other* folds.

    The OOF predictions therefore gain nothing from early stopping having seen their labels. With `is_rolling`, only
    earlier folds count. The first fold has none and uses its own losses, so it is not scored.
    """
    stage_count = max(len(result.losses) for result in results)
    losses = np.array([np.pad(result.losses, (0, stage_count - len(result.losses)), "edge") for result in results])
    total = losses.sum(axis=0)
    indices = (total - losses if len(results) > 1 else losses).argmin(axis=1)
    if is_rolling:
        indices = np.vstack([losses[:1], losses.cumsum(axis=0)[:-1]])[:, :_ROLLING_STAGE_COUNT].argmin(axis=1)
    return int(total.argmin()), [result.get_stage(index).predictions for result, index in zip(results, indices)]
