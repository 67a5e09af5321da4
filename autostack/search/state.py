"""Everything that a search has learned. It changes only when the loop records a result."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from autostack.search.costs import CostModel
from autostack.search.jobs import Job, JobQueue, JobResult
from autostack.search.parameters import PolicyParameters
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldResult, FoldTask, TaskStatus
from autostack.stacking.progress import SearchProgress
from autostack.stacking.scorer import Scorer, apply_ensemble
from autostack.utils.arrays import Array, subsample_indices
from autostack.utils.events import CandidateEvent, InfoEvent, Listener, WarningEvent, ignore_event
from autostack.utils.tracebacks import format_user_traceback


@dataclass(frozen=True, eq=False, kw_only=True)
class CandidateJob(Job):
    """Adds a repeat to `candidate`. With `will_refit`, its fold models are dropped while it has no weight."""

    candidate: Candidate
    will_refit: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RefitJob(Job):
    """Fits the candidate `name` on all rows."""

    name: str


@dataclass(frozen=True)
class LogEntry:
    """How a `CandidateJob` ended. `gain` is the fraction of its layer's loss that it removed."""

    job: CandidateJob
    status: TaskStatus
    gain: float = 0.0
    message: str = ""


@dataclass(frozen=True)
class LayerEnsemble:
    """The greedy ensemble of a layer's candidates so far. `losses` are those of its members alone.

    `fit_seconds` is the time to fit it to all of the candidates.
    """

    weights: dict[str, float] = field(default_factory=dict)
    losses: dict[str, float] = field(default_factory=dict)
    oof: Array | None = None
    loss: float = math.inf
    fit_seconds: float = 0.0


class SearchState(JobQueue):
    """`progress` restores an earlier search, and is told of each finished fold and changed candidate.

    `get_elapsed_seconds` times the progress events and the running ensemble; no decision is taken here.
    """

    def __init__(
        self,
        scorer: Scorer,
        parameters: PolicyParameters,
        get_elapsed_seconds: Callable[[], float],
        listener: Listener = ignore_event,
        progress: SearchProgress | None = None,
    ) -> None:
        super().__init__()
        self.scorer, self.parameters, self.listener = scorer, parameters, listener
        self._get_elapsed_seconds, self.progress = get_elapsed_seconds, progress or SearchProgress()
        self.candidates = self.progress.candidates
        self.log: list[LogEntry] = []
        self.started_names = set(self.candidates)
        self._recent_names = list(self.candidates)  # the latest to finish or to have weight come first
        self.cost_model = CostModel(parameters)
        self.refit_seconds: dict[str, float] = {}
        self.timeline: list[tuple[float, float]] = []
        self.ensembles: dict[int, LayerEnsemble] = defaultdict(LayerEnsemble)
        for layer in {candidate.layer for candidate in self.candidates.values()}:
            self._update_ensemble(layer)

    def get_candidates(self, layer: int) -> list[Candidate]:
        """Return them by name, so that the order does not depend on which finished first."""
        return [candidate for _, candidate in sorted(self.candidates.items()) if candidate.layer == layer]

    def get_usable_candidates(self, layer: int) -> list[Candidate]:
        """A saved model has no fold models for candidates without weight, so a resumed search cannot use those."""
        return [candidate for candidate in self.get_candidates(layer) if candidate.fold_models]

    def get_weighted_candidates(self, layer: int) -> list[Candidate]:
        weights = self.ensembles[layer].weights
        return [self.candidates[name] for name in sorted(weights, key=lambda name: -weights[name])]

    def get_active_candidates(self) -> list[Candidate]:
        return [job.candidate for job in self.active if isinstance(job, CandidateJob)]

    def get_log(self, layer: int) -> list[LogEntry]:
        return [entry for entry in self.log if entry.job.candidate.layer == layer]

    def add_job(self, job: Job) -> None:
        super().add_job(job)
        if isinstance(job, CandidateJob):
            self.started_names.add(job.candidate.name)
            folds = [each for each in self.progress.get_folds(job.candidate) if each.fold < len(job.tasks)]
            self.active[job].fold_results = {each.fold: each.to_result() for each in folds}
            self.active[job].submitted_indices = {each.fold for each in folds}

    def record_fold_results(self, task: FoldTask, fold_results: list[FoldResult]) -> None:
        result = self.running[task][0]
        super().record_fold_results(task, fold_results)
        if isinstance(result.job, CandidateJob):
            self.cost_model.record_view(task)
            # A saved fold has one stage's model, and without a time limit a resumed fit must give the same model.
            if not result.is_finished and result.job.deadline < math.inf and not task.data.pseudo_labels:
                self.progress.save_fold(result.job.candidate, task, fold_results[0])

    def record_result(self, result: JobResult) -> None:
        if isinstance(result.job, CandidateJob):
            self.log.append(self._record_candidate(result.job, self.active.pop(result.job)))
            self.progress.delete_folds(result.job.candidate.name)
        elif isinstance(result.job, RefitJob):
            self._record_refit(result.job, self.active.pop(result.job))
        else:
            super().record_result(result)

    def _record_candidate(self, job: CandidateJob, result: JobResult) -> LogEntry:
        name, layer, results = job.candidate.name, job.candidate.layer, result.get_ordered_results()
        if result.error:
            message = f"{name} failed ({_describe_error(result.error)})"
            if not any(entry.message.endswith(message.removeprefix(name)) for entry in self.log):  # once per error
                frames = format_user_traceback(result.error)
                self.listener(WarningEvent(f"The member {message}. The fit continues without it.{frames}"))
            return LogEntry(replace(job, candidate=job.candidate.drop_results()), TaskStatus.FAILED, message=message)
        if results:
            self.cost_model.record_times(job.tasks[0], results)
        # The log must not keep a repeated candidate's fold models alive.
        entry = LogEntry(replace(job, candidate=job.candidate.drop_results()), TaskStatus.CANCELLED)
        if not result.is_complete:
            if job.candidate.trial_number is None:
                elapsed = self._get_elapsed_seconds()
                self.listener(InfoEvent(f"{elapsed:6.1f} s  {name} was stopped after {len(results)} of its folds"))
            return entry
        previous_loss = self.ensembles[layer].loss
        candidate = self._store_candidate(self.candidates.get(name, job.candidate).add_repeat(job.tasks, results))
        self._recent_names = [name, *(each for each in self._recent_names if each != name)]
        ensemble = self._update_ensemble(layer, is_limited=job.deadline < math.inf)
        if job.will_refit:
            self._drop_unused_models(layer)
        score, elapsed = self.scorer.score(candidate.oof), self._get_elapsed_seconds()
        self.listener(CandidateEvent(name, layer, candidate.repeat_count, score, elapsed))
        if layer == 1 and ensemble.oof is not None:
            self.timeline.append((elapsed, self.scorer.score(ensemble.oof)))
        gain = 1 - ensemble.loss / previous_loss if 0 < previous_loss < math.inf else 0.0
        return replace(entry, status=TaskStatus.COMPLETE, gain=gain)

    def _record_refit(self, job: RefitJob, result: JobResult) -> None:
        candidate, task = self.candidates[job.name], job.tasks[0]
        if result.error:
            self.listener(WarningEvent(f"A refit of {job.name} on all rows failed ({_describe_error(result.error)})."))
        for fold_result in result.get_ordered_results():
            min_stage_count = max(candidate.best_stage - candidate.config.family.extra_refit_stages, 1)
            if fold_result.status is TaskStatus.COMPLETE or len(fold_result.stages) > min_stage_count:
                self._store_candidate(candidate.add_refit(fold_result.get_model(candidate.refit_stage)))
                self.refit_seconds[job.name] = fold_result.learner_seconds * task.thread_count

    def _store_candidate(self, candidate: Candidate) -> Candidate:
        self.candidates[candidate.name] = candidate
        self.progress.save_candidate(candidate)
        return candidate

    def _drop_unused_models(self, layer: int) -> None:
        """Save memory. One fold model remains in case the candidate is selected later and its refit fails."""
        for candidate in self.get_usable_candidates(layer):
            is_replaceable = candidate.config.family.supports_refit and not candidate.is_refitted
            if is_replaceable and candidate.name not in self.ensembles[layer].weights:
                self.candidates[candidate.name] = replace(candidate, fold_models=candidate.fold_models[-1:])

    def _update_ensemble(self, layer: int, is_limited: bool = False) -> LayerEnsemble:
        """No task starts meanwhile, so a search with a time limit fits it to a bounded number of candidates."""
        start_time, scorer = self._get_elapsed_seconds(), self.scorer
        if usable := self.get_usable_candidates(layer):
            ranked = sorted(usable, key=lambda each: self._recent_names.index(each.name))
            count = max(self.parameters.max_ensemble_candidates, len(self.ensembles[layer].weights) + 1)
            candidates = sorted(ranked[:count], key=lambda each: each.name) if is_limited else usable
            oofs = [candidate.oof for candidate in candidates]
            rows = scorer.get_covered_rows(oofs)
            combiner = "auto" if scorer.combines_forecasts else "greedy"  # its many members all need time to refit
            ensemble = scorer.fit_ensemble(combiner, oofs, subsample_indices(rows, self.parameters.max_ensemble_rows))
            oof = np.full_like(oofs[0], np.nan)
            oof[rows] = apply_ensemble(ensemble, oofs, rows)
            loss, fit_seconds = scorer.compute_loss(rows, oof[rows]), self._get_elapsed_seconds() - start_time
            weights = {each.name: float(weight) for each, weight in zip(candidates, ensemble.weights) if weight}
            losses = {name: scorer.compute_loss(rows, self.candidates[name].oof[rows]) for name in weights}
            self._recent_names.sort(key=lambda name: name not in weights)
            fit_seconds *= len(usable) / len(candidates)
            self.ensembles[layer] = LayerEnsemble(weights, losses, oof, loss, fit_seconds)
        return self.ensembles[layer]


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
