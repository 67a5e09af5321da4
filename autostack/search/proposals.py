"""The optional jobs of a layer, each with its expected gain and cost."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from autostack.features.transformer import MAX_TARGET_SIGNALS
from autostack.features.views import VIEWS
from autostack.learners.family import PROMOTION_FIDELITY
from autostack.search.layer import LayerSearch
from autostack.search.state import CandidateJob
from autostack.stacking.candidate import Candidate
from autostack.stacking.learner_config import LearnerConfig


@dataclass(frozen=True)
class Proposal:
    """`gain` is the expected fraction of the ensemble's loss that the jobs remove in `seconds` of wall time."""

    gain: float
    seconds: float
    make_jobs: Callable[[], list[CandidateJob]]


def _make_proposal(
    layer: LayerSearch, candidate: Candidate, gain: float, deadline: float, can_prune: bool = False
) -> Proposal:
    context, parameters, config, repeat = (
        layer.context,
        layer.context.parameters,
        candidate.config,
        candidate.repeat_count,
    )

    def make_jobs() -> list[CandidateJob]:
        refit_ratio = 0.0 if repeat else layer.get_refit_cost_ratio(config)
        job_deadline = context.now + layer.estimate_backlog_seconds() + (deadline - context.now) / (1 + refit_ratio)
        max_seconds = parameters.job_time_slack * context.estimate_wall_seconds(layer.data, config, repeat)
        max_seconds += parameters.job_extra_share * layer.total_seconds
        fold_count = layer.data.count_folds_for_rows(parameters.pruning_row_count)
        # The earliest origins say little about the later ones.
        is_prunable = can_prune and not layer.data.splitter.is_rolling
        is_prunable &= not context.has_idle_workers(layer.data.fold_count)  # a pause would only leave them idle
        pruning_fold_counts = [fold_count] if is_prunable and 2 * fold_count < layer.data.fold_count else []
        return [layer.make_job(candidate, job_deadline, max_seconds, pruning_fold_counts)]

    is_possible = context.can_start_job(layer.data, config)
    return Proposal(gain, layer.estimate_total_seconds(config, repeat) if is_possible else math.inf, make_jobs)


def propose_portfolio(layer: LayerSearch, deadline: float) -> Iterator[Proposal]:
    """Propose each untried config. Its measured gain is raised if its family or view already has weight."""
    parameters, cost_model = layer.context.parameters, layer.context.state.cost_model
    max_seconds = np.clip(
        parameters.portfolio_job_seconds, *np.multiply(parameters.portfolio_job_shares, layer.total_seconds)
    )
    for entry in layer.get_unstarted(layer.portfolio):
        gain = entry.gain * (parameters.typical_portfolio_gain / entry.gain) ** parameters.portfolio_gain_shrinkage
        gain *= _get_affinity(layer, entry.config, lambda config: config.family_name)
        if VIEWS[entry.config.view].generates_features:
            gain *= _get_affinity(layer, entry.config, lambda config: config.view) ** parameters.view_affinity_exponent
            gain *= min(1, MAX_TARGET_SIGNALS / layer.data.output_count)  # only the commonest classes are encoded
        config = layer.reduce_fidelity(entry.config, min(max_seconds, deadline - layer.context.now))
        reduced_cost, full_cost = (
            cost_model.estimate_fold_seconds(layer.data, each) for each in (config, entry.config)
        )
        gain *= (reduced_cost / full_cost) ** parameters.fidelity_gain_exponent
        proposal = _make_proposal(layer, layer.make_candidate(entry.name, config), gain, deadline, can_prune=True)
        is_affordable = proposal.seconds < parameters.portfolio_time_slack * max_seconds
        yield proposal if is_affordable else replace(proposal, seconds=math.inf)


def _get_affinity(layer: LayerSearch, config: LearnerConfig, get_key: Callable[[LearnerConfig], str]) -> float:
    """Return a gain multiplier from how configs with the same key have done on this table."""
    parameters, candidates, key = layer.context.parameters, layer.context.state.candidates, get_key(config)
    if not (tried_count := sum(get_key(other) == key for other in layer.get_tried_configs())):
        return 1.0
    weight = sum(weight for name, weight in layer.ensemble.weights.items() if get_key(candidates[name].config) == key)
    return parameters.affinity_base / math.sqrt(tried_count) + parameters.affinity_per_weight * weight


def propose_promotions(layer: LayerSearch, deadline: float) -> Iterator[Proposal]:
    """Propose each member with weight at a higher fidelity."""
    state, parameters = layer.context.state, layer.context.parameters
    untried_fraction = len(layer.get_unstarted(layer.portfolio)) / max(1, len(layer.portfolio))
    active_names = {candidate.name for candidate in state.get_active_candidates()}
    for candidate in state.get_weighted_candidates(layer.number):
        config, promoted_name = candidate.config, f"{candidate.name}+"
        shape = layer.data.get_fold_shape(config.view)
        gain = config.family.estimate_promotion_gain(shape, config.params, candidate.best_stage)
        if not gain or candidate.name in active_names or promoted_name in state.started_names:
            continue
        if parent := state.candidates.get(candidate.parent_name or ""):
            rows = state.scorer.get_covered_rows([parent.oof, candidate.oof])
            before, after = (state.scorer.compute_loss(rows, each.oof[rows]) + 1e-300 for each in (parent, candidate))
            gain = (
                parameters.promotion_prior_weight * gain + max(0.0, 1 - after / before)
            ) / parameters.promotion_gain_decay
        affordable = (
            parameters.promotion_time_fill * (deadline - layer.context.now) / layer.estimate_total_seconds(config)
        )
        fidelity = float(np.clip(affordable, *parameters.promotion_fidelities))
        gain *= layer.ensemble.weights[candidate.name] * math.log(fidelity, PROMOTION_FIDELITY)
        gain *= 1 - parameters.untried_portfolio_discount * untried_fraction
        promoted = Candidate(promoted_name, layer.number, config.scale_fidelity(fidelity), layer.stack_features)
        yield _make_proposal(layer, replace(promoted, parent_name=candidate.name), gain, deadline)


def propose_repeats(layer: LayerSearch, deadline: float) -> Iterator[Proposal]:
    """Propose one more repeat of all members with weight.

    Averaging over repeats lowers a member's OOF loss in a way that its refit does not share, so repeating one member
    alone would bias the ensemble weights toward it.
    """
    state, parameters = layer.context.state, layer.context.parameters
    candidates = [
        each
        for each in state.get_weighted_candidates(layer.number)
        if not (each.is_refitted or each.config.family.reads_history)
    ]
    repeat_count = min((each.repeat_count for each in candidates), default=parameters.max_repeat_count)
    active_names = {name for each in state.get_active_candidates() for name in (each.name, each.parent_name)}
    if repeat_count >= parameters.max_repeat_count or any(each.name in active_names for each in candidates):
        return
    proposals = []
    for candidate in (each for each in candidates if each.repeat_count == repeat_count):
        weight, gain = (
            layer.ensemble.weights[candidate.name],
            parameters.repeat_gain_rows / layer.data.effective_row_count,
        )
        if not layer.get_refit_cost_ratio(candidate.config):
            gain += parameters.repeat_averaging_gain * weight
        proposals.append(_make_proposal(layer, candidate, weight * gain / repeat_count**2, deadline))
    gain, seconds = sum(each.gain for each in proposals), sum(each.seconds for each in proposals)
    yield Proposal(gain, seconds, lambda: [job for each in proposals for job in each.make_jobs()])
