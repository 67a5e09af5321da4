"""The candidate students, and their training."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap, tee

import numpy as np

from autostack.execution.executor import Executor
from autostack.learners.family import Params
from autostack.learners.mlp.network import MLPPredictor
from autostack.model.fold_model import FoldModel
from autostack.schema.columns import CategoricalColumn, ClosedCategoricalColumn, MixedUnitColumn
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.search.jobs import Job
from autostack.search.loop import run_jobs
from autostack.stacking.fold_task import FoldResult, FoldTask
from autostack.stacking.learner_config import LearnerConfig

Configs = dict[str, LearnerConfig]
LAST_STAGE = 999  # pseudo-labels carry no noise to overfit, so a student needs no early stopping
BASELINE = LearnerConfig.from_family("lightgbm", learning_rate=0.1, rounds=100, feature_fraction=1.0, lambda_l2=0.0)
_MAX_TREES, _MAX_BOOSTED_CLASSES = 250, 5
_MAX_UNLISTED_FRACTION = 0.01
_SECONDS_PER_CANDIDATE, _MAX_COUNTED_WORKERS = 15, 3
_MIN_TASK_SECONDS, _MAX_SETUP_SECONDS = 0.25, 3.0


def build_student_schema(schema: Schema, features: FeatureMatrix, onnx: bool) -> Schema:
    """Reduce categorical columns to a lookup, which ONNX can express: all if `onnx`, else where little is lost."""
    columns = list(schema.columns)
    text_names = {profile.name for profile in schema.profiles if profile.kind == "text"}
    for index, column in enumerate(columns):
        if isinstance(column, CategoricalColumn):
            unlisted = np.mean(features.values[:, schema.column_slices[column.name].start] == len(column.levels.names))
            needs_parsing = column.embedded_number_count and unlisted >= _MAX_UNLISTED_FRACTION
            is_category = column.name not in text_names and not isinstance(column, MixedUnitColumn)
            if onnx or (is_category and not needs_parsing):
                columns[index] = ClosedCategoricalColumn(column.name, column.levels, column.embedded_number_count)
    return replace(schema, columns=columns, series=None)


def get_student_configs(output_count: int, seconds: float, onnx: bool, worker_count: int = 1) -> Configs:
    """Return the candidates whose probes have time to compile and train: an untrained probe ranks at random.

    Under a time limit, `epochs` is an upper bound: the MLP compresses its schedule to meet the deadline.
    """
    epochs = 300.0 if seconds < math.inf else 12.0
    mlp: Params = {"epochs": epochs, "dropout": 0.0, "weight_decay": 0.01, "learning_rate": 0.01}
    gbdt: Params = {"rounds": _MAX_TREES // output_count, "learning_rate": 0.15, "feature_fraction": 0.3}
    view = "portable" if onnx else "engineered"
    configs = {
        "lightgbm_engineered": LearnerConfig.from_family("lightgbm", view, max_bin=127, **gbdt),
        "mlp_engineered": LearnerConfig.from_family("mlp", view, numbers="plain", **mlp),
        "mlp": LearnerConfig.from_family("mlp", frequency=0.3, embed_numbers=True, **mlp),
        "mlp_plain": LearnerConfig.from_family("mlp", numbers="plain", **mlp),
    }
    if output_count > _MAX_BOOSTED_CLASSES:
        del configs["lightgbm_engineered"]
    core_seconds = seconds * min(worker_count, _MAX_COUNTED_WORKERS)
    return dict(list(configs.items())[: 1 + int(np.clip(core_seconds / _SECONDS_PER_CANDIDATE, 0, len(configs)))])


def run_tasks(
    executor: Executor, tasks: list[FoldTask], deadline: float, setup_seconds: float = _MAX_SETUP_SECONDS
) -> list[FoldResult]:
    """Run `tasks` in parallel, each with an equal share of the time that remains when it starts.

    Each task gets a minimum time, plus `setup_seconds` to compile.
    """

    def make_job(index: int, task: FoldTask) -> Job:
        now, wave_count = time.monotonic(), math.ceil((len(tasks) - index) / executor.worker_count)
        task = replace(task, max_seconds=max(_MIN_TASK_SECONDS, (deadline - now) / wave_count))
        return Job([task], now + task.max_seconds + setup_seconds)

    return _collect_results(executor, starmap(make_job, enumerate(tasks)))


def run_probes(executor: Executor, tasks: list[FoldTask], seconds: float) -> list[FoldResult]:
    """Run `tasks` with equal shares of `seconds` for training, to which fitting a view and compiling are added.

    If those counted, a probe that needs them or starts last would stay untrained, and lose to a worse candidate.
    """
    task_seconds = max(_MIN_TASK_SECONDS, seconds / math.ceil(len(tasks) / executor.worker_count))

    def make_job(task: FoldTask) -> Job:
        setup_seconds = _MAX_SETUP_SECONDS + task.data.estimate_view_seconds(task.config.view)
        return Job([replace(task, max_learner_seconds=task_seconds)], time.monotonic() + task_seconds + setup_seconds)

    return _collect_results(executor, map(make_job, tasks))


def _collect_results(executor: Executor, jobs: Iterator[Job]) -> list[FoldResult]:
    """Return one result per job, in order. A job is taken from `jobs` only when it starts."""
    started_jobs, ordered_jobs = tee(jobs)
    results = run_jobs(started_jobs, executor)
    if errors := [result.error for result in results.values() if result.error]:
        raise errors[0]
    return [results[job].fold_results[0] for job in ordered_jobs]


def widen_weights(model: FoldModel) -> FoldModel:
    """Convert a regression MLP to float64, which halves its speed, so that ONNX agrees with it on large values too."""
    if isinstance(mlp := model.predictor, MLPPredictor) and not mlp.class_count:
        matrices = [matrix.astype(np.float64) for matrix in mlp.weights["matrices"]]
        return replace(model, predictor=replace(mlp, weights=mlp.weights | {"matrices": matrices}))
    return model
