"""Distillation: from a teacher and its training table to a student.

Candidates are compared as probes: students trained without the held-out fold, by a teacher refitted without it.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import get_metric, score_table
from autostack.config import FitConfig
from autostack.distillation import students
from autostack.distillation.limits import StudentLimits, measure_costs
from autostack.distillation.results import Trial, build_student_result
from autostack.distillation.scoring import HeldOutFold, select_held_out_split
from autostack.distillation.sizing import RowLimits, check_seconds, count_synthetic_rows, select_affordable
from autostack.distillation.synthesis import compute_coordinates, synthesize_rows
from autostack.distillation.teacher import Teacher, encode_frame, truncate_history
from autostack.errors import InputError
from autostack.execution.executor import Executor
from autostack.execution.factory import open_executor
from autostack.model.ensemble import Ensemble
from autostack.model.fold_model import FoldModel
from autostack.model.member import Member
from autostack.model.stack import Model
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.publishing import Publisher
from autostack.schema.dataset import Dataset
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldResult, FoldTask
from autostack.stacking.intervals import fit_calibrator
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.pseudo_labels import PseudoLabels
from autostack.storage.directory import FitResult
from autostack.utils.arrays import subsample_indices
from autostack.utils.resources import get_job_count

_MAX_SEED_ROWS = 100_000
# Fractions of the time that remains when each step starts.
_PROBE_TEACHER_SHARE, _PROBE_LABELLING_SHARE, _PROBE_SHARE, _LABELLING_SHARE = 0.15, 0.06, 0.2, 0.55
_MAX_LOSS_RATIO = 1.02  # of the final student to its probe
_REPORT_SECONDS = 0.8


@dataclass(frozen=True)
class DistillRequest:
    """The teacher labels the `unlabelled` rows. The `test` rows include labels, and are only scored."""

    limits: StudentLimits = field(default_factory=StudentLimits)
    unlabelled: pd.DataFrame | None = None
    test: pd.DataFrame | None = None


def check_distillable(target_count: int, has_user_features: bool, kind: str = "stack") -> None:
    if target_count > 1 or has_user_features or kind != "stack":
        raise InputError(
            "Only a stack on one target, without user features or estimators that select columns, can be distilled."
        )


def distill_model(
    teacher: FitResult,
    frame: pd.DataFrame,
    labels: Any,
    config: FitConfig,
    request: DistillRequest,
    publisher: Publisher,
    start_time: float,
    on_warning: Callable[[str], None],
) -> FitResult:
    """Return a student of `teacher`, in time to publish it. `frame` and `labels` are the teacher's training rows."""
    model, target, source = teacher.model, teacher.model.stacks[0].target, teacher.oof_results[0]
    check_distillable(len(model.stacks), model.schemas[0].includes_frame, teacher.report.kind)
    codes = target.encode_labels(pd.Series(labels), TableParser(get_columns(frame), config.read_options))
    if len(codes) != source.row_count or not np.array_equal(codes[source.row_indices], source.labels):
        raise InputError("Distillation requires the teacher's training table, with its rows in the same order.")
    deadline = start_time + (config.time_limit or math.inf) - publisher.reserved_seconds - _REPORT_SECONDS
    distiller = _Distiller(teacher, frame.iloc[source.row_indices], config, request, deadline)
    publisher.start_run("student")
    with open_executor(replace(config, cluster=None), on_warning) as executor:
        student = distiller.distill(executor)
    for text in student.report.warnings:
        on_warning(text)
    student.report.params["time_limit"] = config.time_limit
    student.report.seconds["total"] = time.monotonic() - start_time
    return student


class _Distiller:
    def __init__(
        self, teacher: FitResult, frame: pd.DataFrame, config: FitConfig, request: DistillRequest, deadline: float
    ) -> None:
        self.teacher, self.config, self.request, self.deadline = teacher, config, request, deadline
        model, self.stack, self.oof_results = teacher.model, teacher.model.stacks[0], teacher.oof_results[0]
        self.scorer = scorer = self.oof_results.get_scorer(get_metric(teacher.report, 0, self.stack.target))
        self.frame, unlabelled = model.parse_frame(frame, config.read_options), request.unlabelled
        self.unlabelled = None if unlabelled is None else model.parse_frame(unlabelled, config.read_options)
        self.teacher_score = self._score_test_table(model)  # first, so that an invalid test table fails early
        fold_starts = self.oof_results.fold_starts
        self.probe_schema = (
            model.schemas[0] if fold_starts is None else truncate_history(model.schemas[0], fold_starts[-1])
        )
        self.teacher_features = encode_frame(self.probe_schema, self.frame)
        self.schema = students.build_student_schema(model.schemas[0], self.teacher_features, request.limits.onnx)
        self.features, splitter = encode_frame(self.schema, self.frame), scorer.splitter
        self.validated_rows = scorer.get_covered_rows([each.oof for each in self._restore_members()])
        train, held_out = select_held_out_split(splitter, self.validated_rows)
        self.row_limits = RowLimits.from_seconds(deadline - time.monotonic(), self.features.column_count)
        self.train = subsample_indices(train, self.row_limits.probe)
        self.held_out = subsample_indices(held_out[scorer.sample_weight[held_out] > 0], self.row_limits.held_out)
        labels, weights = scorer.train_labels, scorer.train_weights
        dataset = Dataset(self.features, labels, weights, splitter.timestamps, splitter.group_keys)
        class_count, is_usable = len(self.stack.target.classes), np.ones(len(dataset), bool)
        splitter = replace(splitter, predefined_splits=[(self.train, self.held_out)])
        self.probe_data = LayerData(dataset, class_count, scorer.metric.loss, splitter, is_usable, device=config.device)
        rows = scorer.get_covered_rows([self.oof_results.oof])
        self.calibrator = fit_calibrator(scorer, rows, self.oof_results.oof[rows], self.features)
        seconds = deadline + _REPORT_SECONDS - time.monotonic()
        self.worker_count, output_count = get_job_count(config.n_jobs), self.probe_data.output_count
        self.configs = students.get_student_configs(output_count, seconds, request.limits.onnx, self.worker_count)
        check_seconds(seconds, next(iter(self.configs.values())))

    @property
    def _student_row_count(self) -> int:
        return int(min(len(self.frame), self.row_limits.student))

    def distill(self, executor: Executor) -> FitResult:
        probe_teacher, baseline = self._fit_probe_teacher(executor)
        teacher_predictions = probe_teacher.predict(self.frame.iloc[self.held_out])
        trials = self._run_trials(executor, probe_teacher)
        plain, model = self._make_trial("plain", baseline), self.teacher.model
        references = teacher_predictions, plain.predictions, self.oof_results.oof[self.held_out]
        fold = HeldOutFold(self.scorer, self.stack.decision_rule, self.held_out, *references)
        best = self._select_trial(trials, fold)
        if self.calibrator:
            features, labels = self.features.select_rows(self.held_out), self.scorer.train_labels[self.held_out]
            self.calibrator = self.calibrator.rescale_scores(features, labels, teacher_predictions, best.predictions)
        student = self._select_final_model(best, self._fit_final_student(executor, best))
        compared = {
            "teacher": Trial("teacher", model, teacher_predictions, measure_costs(model), self.teacher_score),
            "student": replace(student, test_score=self._score_test_table(student.model)),
            "plain": replace(plain, test_score=self._score_test_table(plain.model)),
        }
        result = build_student_result(self.teacher, compared, trials, self.configs, fold, self.features)
        if self._student_row_count < len(self.frame):
            result.report.warnings.append(f"time_limit allows only {self._student_row_count:,} of the real rows.")
        return result

    def _score_test_table(self, model: Model) -> float | None:
        test = self.request.test
        return None if test is None else score_table(model, self.teacher.report, test, self.config.read_options).score

    def _get_deadline(self, time_fraction: float) -> float:
        """Return the time at which `time_fraction` of the remaining time will have passed."""
        return time.monotonic() + time_fraction * (self.deadline - time.monotonic())

    def _make_task(self, data: LayerData, config: LearnerConfig, last_stage: int = students.LAST_STAGE) -> FoldTask:
        return FoldTask(data, config, 0, 0, self.config.random_state, last_stage=last_stage)

    def _build_model(self, name: str, fold_model: FoldModel) -> Model:
        fold_model = students.widen_weights(fold_model) if self.request.limits.onnx else fold_model
        members, ensemble = [Member(name, self.schema, [fold_model], None, [])], Ensemble.from_weights(np.ones(1))
        stack = replace(self.stack, members=members, ensemble=ensemble, calibrator=self.calibrator)
        return replace(self.teacher.model, stacks=[stack])

    def _make_trial(self, name: str, result: FoldResult) -> Trial:
        model = self._build_model(name, result.get_model(students.LAST_STAGE))
        return Trial(name, model, result.stages[-1].predictions, measure_costs(model))

    def _restore_members(self) -> list[Candidate]:
        """Return the candidates that are in the teacher's first layer."""
        names = {member.name for member in self.stack.all_members}
        return [each for each in self.oof_results.restore_candidates() if each.layer == 1 and each.name in names]

    def _fit_probe_teacher(self, executor: Executor) -> tuple[Teacher, FoldResult]:
        """Refit the teacher's first layer without the held-out fold. The baseline is fitted in parallel."""
        candidates, schema = self._restore_members(), self.probe_schema
        candidates.sort(key=lambda candidate: self.scorer.metric.to_error(self.scorer.score(candidate.oof)))
        data = replace(self.probe_data, dataset=replace(self.probe_data.dataset, features=self.teacher_features))
        deadline = self._get_deadline(_PROBE_TEACHER_SHARE)
        candidates = select_affordable(candidates, data, executor.worker_count * (deadline - time.monotonic()))
        candidates.sort(key=lambda candidate: -candidate.fold_seconds)
        tasks = [self._make_task(self.probe_data, students.BASELINE)]
        tasks += [self._make_task(data, candidate.config, candidate.best_stage) for candidate in candidates]
        baseline, *results = students.run_tasks(executor, tasks, deadline)
        oofs = [candidate.oof for candidate in candidates]
        models = [result.get_model(students.LAST_STAGE) for result in results]
        rows = np.intersect1d(self.scorer.get_covered_rows(oofs), self.train)
        ensemble = self.scorer.fit_ensemble("auto", oofs, rows)
        members = [Member(candidates[i].name, schema, [models[i]], None, []) for i in ensemble.member_indices]
        stack = replace(self.stack, members=members, ensemble=ensemble.drop_unused_members())
        return Teacher(stack, self.schema, len(self.train), self.worker_count), baseline

    def _label_rows(self, teacher: Teacher, deadline: float, is_probe: bool) -> PseudoLabels:
        """Label the user's unlabelled rows, then synthetic rows. Those of a probe exclude the held-out fold."""
        rows = (
            self.train
            if is_probe
            else subsample_indices(np.arange(len(self.frame)), min(_MAX_SEED_ROWS, self._student_row_count))
        )
        frame, rng = self.frame.iloc[rows], np.random.default_rng(self.config.random_state)
        features, labelled_rows = self.features.select_rows(rows), teacher.estimate_max_rows(frame, deadline)
        training_seconds = math.inf if deadline == math.inf else self.deadline - deadline
        count = count_synthetic_rows(features, training_seconds, labelled_rows, is_probe)
        frame = teacher.move_to_future(
            synthesize_rows(frame, compute_coordinates(self.schema, features), count, rng), rng
        )
        if self.unlabelled is not None:
            frame = pd.concat([self.unlabelled.head(count), frame])
        return teacher.label_rows(frame.reset_index(drop=True), deadline)

    def _run_trials(self, executor: Executor, teacher: Teacher) -> list[Trial]:
        """Train a probe of every candidate. One `LayerData` lets them share their fitted views."""
        pseudo_labels = self._label_rows(teacher, self._get_deadline(_PROBE_LABELLING_SHARE), is_probe=True)
        data = replace(self.probe_data, pseudo_labels=[pseudo_labels])
        tasks = [self._make_task(data, config) for config in self.configs.values()]
        results = students.run_probes(executor, tasks, _PROBE_SHARE * (self.deadline - time.monotonic()))
        return list(map(self._make_trial, self.configs, results))

    def _select_trial(self, trials: list[Trial], fold: HeldOutFold) -> Trial:
        """Return the best trial within the limits."""

        def compute_loss(trial: Trial) -> float:
            return fold.compute_selection_loss(trial.predictions, self.configs[trial.name].family_name != "mlp")

        if allowed := [trial for trial in trials if self.request.limits.are_met_by(trial.costs)]:
            return min(allowed, key=compute_loss)
        latency, size = (min(trial.costs[key] for trial in trials) for key in ("row_ms", "size_mb"))
        raise InputError(f"No student is within the limits: the minimums are {latency:.2g} ms and {size:.2g} MB.")

    def _fit_final_student(self, executor: Executor, best: Trial) -> FoldResult:
        """Train on all rows with the full teacher."""
        teacher = Teacher(self.stack, self.schema, self._student_row_count, self.worker_count)
        data = replace(self.probe_data, splitter=self.scorer.splitter, max_train_rows=self._student_row_count)
        labelling_deadline = self._get_deadline(_LABELLING_SHARE)
        skipped, deadline = (
            np.setdiff1d(data.get_split(0, None)[0], self.validated_rows),
            self._get_deadline(_LABELLING_SHARE / 2),
        )
        soft_labels = teacher.compute_soft_labels(
            self.frame, data.dataset.labels, self.oof_results.oof, skipped, deadline
        )
        pseudo_labels = self._label_rows(teacher, labelling_deadline, is_probe=False)
        data = replace(data, pseudo_labels=[replace(pseudo_labels, soft_labels=soft_labels)])
        thread_count = executor.max_task_threads if self.deadline < math.inf else 1
        task = replace(self._make_task(data, self.configs[best.name]), fold=None, thread_count=thread_count)
        return students.run_tasks(executor, [task], self.deadline, setup_seconds=0)[0]

    def _select_final_model(self, best: Trial, result: FoldResult) -> Trial:
        """Return `best` with the last stage of `result` that is within the limits, or else with its probe.

        The probe is also kept if `result` was so truncated that it has a higher loss on rows that it trained on.
        """
        features = self.features.select_rows(self.held_out)
        max_loss = _MAX_LOSS_RATIO * self.scorer.compute_loss(self.held_out, best.predictions)
        stage_count = 1 if self.configs[best.name].family_name == "mlp" else 8  # an MLP's stages all cost the same
        for stage_index in reversed(range(len(result.stages))[-stage_count:]):
            model = result.get_model(stage_index)
            if self.scorer.compute_loss(self.held_out, model.predict(model.view.transform(features), None)) > max_loss:
                break
            if self.request.limits.are_met_by(costs := measure_costs(student := self._build_model(best.name, model))):
                return replace(best, model=student, costs=costs)
        return replace(best, model=self._build_model(best.name, best.model.members[0].fold_models[0]))
