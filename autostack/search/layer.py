"""One layer of the search: its data, its view of the state, and the jobs that add candidates to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from autostack.model.member import StackFeatures
from autostack.search.context import SearchContext
from autostack.search.jobs import JobResult
from autostack.search.portfolio import PortfolioConfig, get_portfolio
from autostack.search.state import CandidateJob, LayerEnsemble
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import TaskStatus
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.recipe import Layer
from autostack.utils.arrays import Array, from_margin, to_margin


@dataclass(eq=False)
class LayerSearch:
    """`data` may have fewer folds than `fallback_data`, on which the first candidate is fitted.

    `total_seconds` is the layer's time budget. `get_reserved_seconds` is the time that finishing the stack needs.
    """

    context: SearchContext
    number: int
    recipe: Layer
    listed: list[PortfolioConfig]
    data: LayerData
    fallback_data: LayerData
    stack_features: StackFeatures | None
    will_refit: bool
    total_seconds: float
    get_reserved_seconds: Callable[[], float]
    references: dict[str, Array] = field(
        default_factory=dict
    )  # the ensemble that each active trial is measured against

    @cached_property
    def portfolio(self) -> list[PortfolioConfig]:
        if self.listed and not self.recipe.add_portfolio:
            return []
        listed_names = {entry.name for entry in self.listed}
        entries = get_portfolio(self.number, self.data, self.context.parameters)
        return [entry for entry in entries if entry.name not in listed_names]

    @property
    def ensemble(self) -> LayerEnsemble:
        return self.context.state.ensembles[self.number]

    def get_member_name(self, name: str) -> str:
        return name if self.number == 1 else f"{name}_L{self.number}"

    def get_unstarted(self, entries: Sequence[PortfolioConfig]) -> list[PortfolioConfig]:
        return [each for each in entries if self.get_member_name(each.name) not in self.context.state.started_names]

    def get_tried_configs(self) -> list[LearnerConfig]:
        state = self.context.state
        unfinished = [
            each.job.candidate for each in state.get_log(self.number) if each.status is not TaskStatus.COMPLETE
        ]
        return [candidate.config for candidate in [*state.get_candidates(self.number), *unfinished]]

    def make_candidate(self, name: str, config: LearnerConfig, trial_number: int | None = None) -> Candidate:
        return Candidate(self.get_member_name(name), self.number, config, self.stack_features, trial_number)

    def make_job(
        self,
        candidate: Candidate,
        deadline: float,
        max_wall_seconds: float = math.inf,
        pruning_fold_counts: Sequence[int] = (),
        is_essential: bool = False,
        data: LayerData | None = None,
    ) -> CandidateJob:
        """Return the job for the next repeat of `candidate`. An essential job is never cancelled."""
        context, name, repeat = self.context, candidate.name, candidate.repeat_count
        tasks = context.make_tasks(data or self.data, name, candidate.config, repeat, max_wall_seconds)
        cutoff = context.budget.deadline - context.parameters.cutoff_reserve_fraction * self.get_reserved_seconds()
        counts = [count for count in pruning_fold_counts if count < len(tasks)]
        will_refit = self.will_refit and context.budget.is_limited
        cutoff = math.inf if is_essential else cutoff
        return CandidateJob(tasks, deadline, cutoff, counts, candidate=candidate, will_refit=will_refit)

    def get_refit_cost_ratio(self, config: LearnerConfig, data: LayerData | None = None) -> float:
        """Return the wall time that a refit adds, relative to that of all folds, or 0 if none will follow.

        Folds divide among the workers and a refit does not. Two workers share the refits evenly; more wait for the
        slowest one.
        """
        if not (self.will_refit and config.family.supports_refit):
            return 0.0
        fold_count = (data or self.data).fold_count
        concurrency = min(fold_count, self.context.budget.get_worker_count(config))
        return self.context.parameters.refit_cost_in_folds * max(1, concurrency - 1) / fold_count

    def estimate_total_seconds(self, config: LearnerConfig, repeat: int = 0, data: LayerData | None = None) -> float:
        """Return the wall time of a job, and of the refit that a new candidate would need."""
        refit_ratio = 0.0 if repeat else self.get_refit_cost_ratio(config, data)
        return self.context.estimate_wall_seconds(data or self.data, config, repeat) * (1 + refit_ratio)

    def reduce_fidelity(self, config: LearnerConfig, seconds: float, data: LayerData | None = None) -> LearnerConfig:
        parameters = self.context.parameters
        fidelity = parameters.fidelity_time_fill * seconds / self.estimate_total_seconds(config, data=data)
        return config.scale_fidelity(float(np.clip(fidelity, parameters.min_fidelity, 1)))

    def estimate_backlog_seconds(self) -> float:
        """Return the wall time of the queued folds that have not started."""
        cost_model, seconds = self.context.state.cost_model, 0.0
        for job, result in self.context.state.active.items():
            task, waiting_count = job.tasks[0], len(job.tasks) - result.submitted_count
            measured = [fold_result.learner_seconds for fold_result in result.fold_results.values()]
            seconds += waiting_count * min(measured, default=cost_model.estimate_fold_seconds(task.data, task.config))
            view_count = min(waiting_count, cost_model.count_uncached_views(task.data, task.config.view, task.repeat))
            seconds += view_count * cost_model.estimate_view_seconds(task.data, task.config.view)
        return seconds / self.context.budget.worker_count

    def compute_loss_ratio(self, reference: Array, rows: Array, predictions: Array) -> float:
        """Return the loss of `reference` with `predictions` mixed in at their best weight, over its loss alone.

        At one fixed weight, a near copy of the ensemble would beat a weak member with different errors.
        """
        is_covered = ~np.isnan(reference[rows, 0])
        rows, scorer = rows[is_covered], self.context.state.scorer
        base, added = to_margin(reference[rows]), to_margin(predictions[is_covered])
        mixes = ((1 - weight) * base + weight * added for weight in (0, *self.context.parameters.mixing_weights))
        before, *after = (scorer.compute_loss(rows, from_margin(mix, self.data.class_count)) + 1e-300 for mix in mixes)
        return min(after) / before

    def should_prune(self, job: CandidateJob, result: JobResult) -> bool:
        """Whether the gain on the completed folds is worth no more than the time that the others would take."""
        context, task = self.context, job.tasks[0]
        if (reference := self.references.get(job.candidate.name, self.ensemble.oof)) is None:
            return False
        measured = [fold_result.learner_seconds for fold_result in result.fold_results.values()]
        fold_seconds = min(context.state.cost_model.estimate_fold_seconds(task.data, task.config), *measured)
        remaining_seconds = fold_seconds * (len(job.tasks) - len(measured)) / context.budget.worker_count
        gain = 1 - self.compute_loss_ratio(reference, *result.get_best_predictions())
        return gain <= context.get_price_per_second(self.total_seconds) * remaining_seconds
