"""The replay executor: it answers tasks from recorded predictions and times, on a virtual clock.

The policy can therefore run at any time limit and worker count without fitting anything.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from autostack.execution.executor import Executor
from autostack.features.views import FeatureView
from autostack.learners.family import Predictor, Stage
from autostack.model.fold_model import OutputTransform, TargetTransform
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.fold_task import FoldResult, FoldTask, TaskStatus
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.arrays import Array

_FAMILY_DISTANCE, _VIEW_DISTANCE = 1000.0, 100.0


class RecordedPredictor(Predictor):
    """Returns recorded predictions for the test rows, whatever features it is given."""

    test_predictions: Array
    latency: float

    def predict(self, features: FeatureMatrix) -> Array:
        return self.test_predictions

    def estimate_latency(self) -> float:
        return self.latency


@dataclass
class Recording:
    """One config's results on one table. Times are for one core, and for one fold unless their name says otherwise."""

    config: LearnerConfig
    oof: Array
    best_stage: int
    learner_seconds: float
    view_seconds: float
    refit_seconds: float
    fold_predictor: RecordedPredictor
    refit_predictors: list[RecordedPredictor]


class _RunningTask(NamedTuple):
    start_time: float
    end_time: float
    result: FoldResult
    is_duplicate: bool


class ReplayExecutor(Executor):
    """A task gets the nearest recorded config, at its recorded time scaled by the family's cost formula.

    Only one repeat of the first layer is recorded: further repeats return the same predictions, and a deeper layer
    returns its base prediction, so neither shows a gain. `duplicate_seconds` is the part of `busy_seconds` whose
    predictions an earlier task had returned, and `cancelled_seconds` the part in tasks that were cancelled.

    With `get_dispatch_time`, such as `time.thread_time`, the caller's own computation advances the virtual clock, and
    a worker that finishes meanwhile idles. By default it is free, so that a replay is deterministic.
    """

    def __init__(
        self, recordings: Sequence[Recording], worker_count: int, get_dispatch_time: Callable[[], float] = float
    ) -> None:
        super().__init__(worker_count)
        self.busy_seconds = self.duplicate_seconds = self.cancelled_seconds = self.dispatch_seconds = 0.0
        self._recordings, self._time = recordings, 0.0
        self._get_dispatch_time, self._dispatch_time = get_dispatch_time, get_dispatch_time()
        self._running: dict[FoldTask, _RunningTask] = {}
        self._fitted_views: set[tuple[object, ...]] = set()
        self._returned_keys: set[tuple[int, int | None]] = set()
        self._nearest: dict[str, Recording] = {}

    def get_time(self) -> float:
        seconds = self._get_dispatch_time() - self._dispatch_time
        self._dispatch_time += seconds
        self.dispatch_seconds += seconds
        self._time += seconds
        return self._time

    def submit_task(self, task: FoldTask) -> None:
        now, result = self.get_time(), self.replay_task(task)
        key = id(result.get_stage(0).get_predictor()) if result.stages else 0, task.fold
        end_time = now + result.view_seconds + result.learner_seconds
        self._running[task] = _RunningTask(now, end_time, result, key in self._returned_keys)
        self._returned_keys.add(key)
        self._dispatch_time = self._get_dispatch_time()  # `replay_task` stands in for a worker

    def cancel_task(self, task: FoldTask) -> None:
        if running := self._running.get(task):
            self.cancelled_seconds += min(running.end_time, self.get_time()) - running.start_time
            self._pop_result(task)

    def wait_for_results(self, until: float) -> list[tuple[FoldTask, list[FoldResult]]]:
        self._time = max(self.get_time(), min([until, *(each.end_time for each in self._running.values())]))
        finished = [task for task, running in self._running.items() if running.end_time <= self._time]
        return [(task, [self._pop_result(task)]) for task in finished]

    def _pop_result(self, task: FoldTask) -> FoldResult:
        running = self._running.pop(task)
        seconds = min(running.end_time, self._time) - running.start_time
        self.busy_seconds += seconds
        self.duplicate_seconds += seconds * running.is_duplicate
        return running.result

    def replay_task(self, task: FoldTask) -> FoldResult:
        data, config, rows = task.data, task.config, task.get_split()[1]
        recording = self._find_recording(config)
        view_key = (data, config.view, task.repeat, task.fold)
        view_seconds = (
            0.0 if view_key in self._fitted_views and data.can_cache_view(config.view) else recording.view_seconds
        )
        self._fitted_views.add(view_key)
        seconds = recording.refit_seconds if task.fold is None else recording.learner_seconds
        if config.family_name == recording.config.family_name:
            seconds *= data.estimate_learner_seconds(config) / data.estimate_learner_seconds(recording.config)
        max_seconds, status = (
            max(0.0, min(task.max_seconds - view_seconds, task.max_learner_seconds)),
            TaskStatus.COMPLETE,
        )
        stage_count = recording.best_stage + 1 + config.family.extra_refit_stages
        if seconds > max_seconds:
            recording = self._find_recording(config.scale_fidelity(max_seconds / seconds + 1e-3))
            stage_count, seconds, status = (
                math.ceil(stage_count * max_seconds / seconds) or 1,
                max_seconds,
                TaskStatus.TIMED_OUT,
            )
        refits = recording.refit_predictors
        predictor = refits[task.repeat % len(refits)] if task.fold is None else recording.fold_predictor
        predictions = (recording.oof if data.base_prediction is None else data.base_prediction)[rows]
        losses = [1.0] * (stage_count - 1) + [0.0]  # only the final stage was recorded
        view = FeatureView(np.zeros(0, np.int64), [])
        output_transform = OutputTransform(None if data.class_count else TargetTransform())
        stages = [Stage(predictions, predictor.get_self)] * stage_count
        return FoldResult(status, view, output_transform, stages, losses, max(seconds, 1e-3), view_seconds)

    def _find_recording(self, config: LearnerConfig) -> Recording:
        if (key := repr(vars(config))) not in self._nearest:
            self._nearest[key] = min(self._recordings, key=lambda each: _compute_distance(config, each.config))
        return self._nearest[key]


def _compute_distance(left: LearnerConfig, right: LearnerConfig) -> float:
    if left.family_name != right.family_name:
        return _FAMILY_DISTANCE
    distance = _VIEW_DISTANCE * (left.view != right.view) + (left.transform != right.transform)
    for key, value in left.params.items():
        other = right.params.get(key, right.family.default_params[key])  # a parameter may be newer than the recording
        is_positive = all(isinstance(each, Real) and float(each) > 0 for each in (value, other))
        distance += abs(math.log(value / other)) if is_positive else value != other
    return distance
