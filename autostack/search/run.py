"""Running the search for one target, and assembling its stack and report."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from autostack.execution.executor import Executor
from autostack.model.report import TargetReport, TimelinePoint
from autostack.model.stack import Stack
from autostack.search.first_layer_jobs import apply_alternative_score
from autostack.search.loop import Action, run_loop
from autostack.search.policy import SearchPolicy
from autostack.search.selection import Selection
from autostack.stacking.candidate import Candidate, build_members, collect_candidates
from autostack.stacking.intervals import fit_calibrator
from autostack.stacking.oof_results import OOFResults
from autostack.stacking.reporting import build_leaderboard_row, build_target_report, get_selected_recipe
from autostack.stacking.scorer import EnsembleEstimate, Scorer
from autostack.utils.arrays import Array


@dataclass(frozen=True)
class SearchResult:
    """`validated_names` are the candidates whose OOF predictions may be blended later."""

    stack: Stack
    report: TargetReport
    scorer: Scorer
    estimate: EnsembleEstimate
    candidates: list[Candidate]
    validated_names: list[str]
    is_interrupted: bool

    def get_oof_results(self, row_count: int, row_indices: Array, row_ids: list[str] | None) -> OOFResults:
        results = self.scorer, self.estimate, self.candidates, self.validated_names
        return OOFResults.from_estimate(row_count, row_indices, row_ids, *results)


def run_search(
    policy: SearchPolicy, executor: Executor, get_deadline: Callable[[], float] | None = None
) -> SearchResult:
    """`get_deadline` revises the deadline before each action. After Ctrl-C, return the best stack so far, if any."""
    context, state, selector, is_interrupted = policy.context, policy.context.state, policy.selector, False

    def select_action(now: float) -> Action:
        if get_deadline:
            context.budget = replace(context.budget, deadline=get_deadline())
        return policy.select_action(now)

    try:
        run_loop(select_action, state, executor, context.budget)
    except KeyboardInterrupt:
        if not state.get_usable_candidates(1):
            raise
        is_interrupted = True
        context.emit_warning(
            "Interrupted: this is the best model so far. --resume (warm_start=True) continues the fit."
        )
    selection = policy.selection or selector.select_members()
    stack, scorer = _build_stack(policy, selection), state.scorer
    weights = dict(zip(selection.member_names, stack.ensemble.weights.tolist()))
    candidates = list(state.candidates.values())
    rows = [build_leaderboard_row(each, scorer.score(each.oof), weights.get(each.name, 0.0)) for each in candidates]
    report = build_target_report(scorer, stack.target, selection.estimate, rows, selection.score, selection.score_error)
    if policy.alternative_score:
        apply_alternative_score(context, report, policy.alternative_score)
    for number, scheduler in policy.schedulers.items():
        counts = {"layer": number, "members": len(state.get_candidates(number))}
        report.layers.append(selector.reports[number].model_copy(update=counts))
        report.layers[-1].trials = scheduler.trials.collect_reports()
    report.timeline = [TimelinePoint(elapsed=elapsed, score=score) for elapsed, score in state.timeline]
    layers = [scheduler.layer for scheduler in policy.schedulers.values()]
    names = [layer.get_member_name(entry.name) for layer in layers for entry in layer.listed]
    listed = dict(zip(names, (member for layer in layers for member in layer.recipe.members)))
    members = collect_candidates(selection.member_names, state.candidates)
    report.recipe = get_selected_recipe(policy.recipe, members, listed).to_yaml()
    validated_names = [candidate.name for candidate in selector.get_candidates(selector.validated_layers)]
    return SearchResult(stack, report, scorer, selection.estimate, candidates, validated_names, is_interrupted)


def _build_stack(policy: SearchPolicy, selection: Selection) -> Stack:
    state, scorer, candidates = policy.context.state, policy.context.state.scorer, {}
    for candidate in collect_candidates(selection.member_names, state.candidates):
        layer = policy.schedulers[candidate.layer].layer
        if layer.get_refit_cost_ratio(candidate.config) and not candidate.is_refitted:
            # Without its refit, a member keeps one repeat, so that latency stays near what was budgeted.
            kept = slice(-1, None) if layer.data.splitter.is_rolling else slice(layer.fallback_data.fold_count)
            candidate = replace(candidate, fold_models=candidate.fold_models[kept])
            if len(candidate.fold_models) < layer.data.fold_count and policy.selection:
                policy.context.emit_warning(
                    f"time_limit allows no refit of {candidate.name}; it keeps one fold's model."
                )
        candidates[candidate.name] = candidate
    # A deeper layer's OOF residuals can be too small, so the first layer's calibrate the intervals.
    first, estimate = selection.first_layer_estimate, selection.estimate
    calibrator = fit_calibrator(scorer, first.row_indices, first.predictions, policy.data.dataset.features)
    members = build_members(selection.member_names, candidates, policy.task.schema)
    ensemble, scale = estimate.ensemble.drop_unused_members(), (scorer.metric.log_target, scorer.min_prediction)
    return Stack(policy.task.target, members, ensemble, estimate.decision_rule, *scale, calibrator)
