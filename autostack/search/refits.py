"""Refits on all rows, which see more data than a fold model and predict at a fraction of the folds' latency.

A seed replicate is a further refit with its own seed and its own draw of the view. Averaging replicates removes
seed noise at the cost of about one fold each, where a repeat costs every fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autostack.features.views import VIEWS
from autostack.search.context import SearchContext
from autostack.search.loop import Plan, Submit
from autostack.search.state import LayerEnsemble, RefitJob
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldTask
from autostack.stacking.layer_data import LayerData


class Replicate(NamedTuple):
    index: int  # type: ignore[assignment]  # the first refit has index 0
    name: str
    wall_seconds: float


def estimate_seed_noise(context: SearchContext, ensemble: LayerEnsemble, data: LayerData) -> dict[str, float]:
    """Return, for each member, the fraction of the ensemble's loss that unlimited replicates would remove."""
    parameters, noise = context.parameters, {}
    configs = {name: context.state.candidates[name].config for name in ensemble.weights}
    random_view_weights = {
        name: ensemble.weights[name] for name in configs if VIEWS[configs[name].view].generates_features
    }
    for name, weight in ensemble.weights.items():
        excess_loss = max(0.0, ensemble.losses[name] / max(ensemble.loss, 1e-300) - 1)
        own_noise = parameters.seed_noise_fraction * excess_loss
        if name in random_view_weights:
            correlated_weight = parameters.view_noise_correlation * (sum(random_view_weights.values()) - weight)
            noise[name] = (own_noise + parameters.view_noise) * weight * (weight + correlated_weight)
        elif data.draws_origins(configs[name]):
            noise[name] = (own_noise + parameters.origin_noise) * weight**2
        else:
            noise[name] = own_noise * weight**2 if configs[name].family.is_stochastic else 0.0
    return noise


def select_replicates(
    context: SearchContext, noise: Mapping[str, float], seconds: Mapping[str, float], max_seconds: float, is_spare: bool
) -> list[Replicate]:
    """Return the replicates with the best gain for their cost that fit in `max_seconds` of wall time.

    `seconds` is the time of one replicate on one core. Spare time is free, but inference latency never is.
    """
    parameters, budget, candidates = context.parameters, context.budget, context.state.candidates
    total_latency = max(sum(candidates[name].latency for name in noise), 1e-9)
    latency_price = context.get_price_per_second(max(budget.total_seconds, parameters.min_latency_budget_seconds))
    options = []
    for name in (name for name in noise if name in seconds):
        wall_seconds = seconds[name] / budget.worker_count
        latency_cost = latency_price * parameters.latency_price_seconds * candidates[name].latency / total_latency
        time_cost = context.get_price_per_second(budget.total_seconds) * wall_seconds
        for index in range(1, parameters.max_replicate_count):
            gain = noise[name] / (index * (index + 1))
            if gain > latency_cost + (0.0 if is_spare else time_cost):
                options.append((gain / (latency_cost + time_cost + 1e-12), Replicate(index, name, wall_seconds)))
    selected = []
    for _, replicate in sorted(options, key=lambda option: -option[0]):
        if replicate.wall_seconds <= max_seconds:
            selected.append(replicate)
            max_seconds -= replicate.wall_seconds
    # Replicates with the same index share a view, so they run together.
    return sorted(selected, key=lambda replicate: (replicate.index, -replicate.wall_seconds))


@dataclass
class RefitPlanner:
    """Plans the refits of `members`, and seed replicates of those in `noise`."""

    context: SearchContext
    members: Sequence[Candidate]
    data_by_layer: Mapping[int, LayerData]
    noise: Mapping[str, float]

    def __post_init__(self) -> None:
        self._due = sorted(filter(self._needs_refit, self.members), key=lambda member: -member.fold_seconds)
        cost_model = self.context.state.cost_model
        view_seconds = [
            cost_model.estimate_view_seconds(self.data_by_layer[each.layer], each.config.view) for each in self._due
        ]
        self._view_seconds = max(view_seconds, default=0.0)

    def _needs_refit(self, member: Candidate) -> bool:
        data = self.data_by_layer[member.layer]
        is_better = member.config.family.supports_refit or not data.splitter.folds_are_exchangeable
        return is_better and not member.is_refitted and data.resampling.kind == "kfold"

    def _plan_threads(self) -> tuple[bool, float]:
        """Return whether the slowest refit should run alone with every thread, and the wall time of all refits."""
        budget, parameters = self.context.budget, self.context.parameters
        seconds = [parameters.refit_cost_in_folds * member.fold_seconds for member in self._due]
        parallel_seconds = max([sum(seconds) / budget.worker_count, *seconds])
        if not (budget.is_limited and self._due and self._due[0].config.family.scales_with_threads):
            return False, parallel_seconds
        speedup = min(budget.max_task_threads, parameters.max_refit_threads) ** parameters.refit_thread_exponent
        threaded_seconds = seconds[0] / speedup + max([sum(seconds[1:]) / budget.worker_count, *seconds[1:]])
        is_faster = threaded_seconds < parallel_seconds - parameters.min_threaded_refit_saving
        return is_faster, threaded_seconds if is_faster else parallel_seconds

    def _estimate_replicate_seconds(self) -> dict[str, float]:
        cost, view_seconds = (
            self.context.parameters.replicate_cost_in_folds,
            self._view_seconds / max(1, len(self._due)),
        )
        return {each.name: cost * each.fold_seconds + view_seconds for each in self._due}

    def estimate_seconds(self) -> float:
        """Return the time for the refits, and for the replicates that gain more than the search that they displace."""
        seconds = self._estimate_replicate_seconds()
        max_seconds = self.context.parameters.max_replicate_share * self.context.budget.total_seconds
        replicates = select_replicates(self.context, self.noise, seconds, max_seconds, is_spare=False)
        replicate_seconds = sum(replicate.wall_seconds for replicate in replicates)
        is_threaded, refit_seconds = self._plan_threads()
        if not is_threaded:  # replicates first use the workers that idle beside the slowest refit
            busy_seconds = self.context.parameters.refit_cost_in_folds * sum(each.fold_seconds for each in self._due)
            idle_seconds = refit_seconds - busy_seconds / self.context.budget.worker_count
            replicate_seconds = max(0.0, replicate_seconds - idle_seconds)
        return self._view_seconds + refit_seconds + replicate_seconds

    def _make_job(self, name: str, index: int = 0, thread_count: int = 1) -> RefitJob:
        context, member = self.context, self.context.state.candidates[name]
        data, seed = self.data_by_layer[member.layer], context.get_seed(name, index, None)
        task = FoldTask(
            data, member.config, index, None, seed, thread_count=thread_count, last_stage=member.refit_stage
        )
        deadline, cutoff = (context.budget.deadline + seconds for seconds in context.parameters.refit_grace_seconds)
        return RefitJob([task], deadline, cutoff, name=name)

    def _plan_refits(self, members: Sequence[Candidate], thread_count: int) -> Plan:
        context = self.context
        for member in members:
            if context.now < context.budget.deadline + context.parameters.refit_grace_seconds[0]:
                yield Submit([self._make_job(member.name, thread_count=thread_count)])

    def plan_jobs(self) -> Plan:
        """A member whose refit fails or cannot finish keeps its fold models."""
        context, budget, state = self.context, self.context.budget, self.context.state
        is_threaded = self._plan_threads()[0]
        yield from self._plan_refits(self._due[1:] if is_threaded else self._due, 1)
        if is_threaded:
            yield from context.wait_for_jobs()
            yield from self._plan_refits(self._due[:1], budget.max_task_threads)
            yield from context.wait_for_jobs()
        # Replicates start beside the refits that are still running, whose time is then an estimate.
        running_names = {job.name for job in state.active if isinstance(job, RefitJob)}
        seconds = {name: each for name, each in self._estimate_replicate_seconds().items() if name in running_names}
        seconds |= {
            name: each + self._view_seconds / max(1, len(self._due)) for name, each in state.refit_seconds.items()
        }
        for index, name, _ in select_replicates(
            context, self.noise, seconds, budget.deadline - context.now, is_spare=True
        ):
            if context.now + context.parameters.replicate_time_slack * seconds[name] < budget.deadline:
                yield Submit([self._make_job(name, index)])
        yield from context.wait_for_jobs()
