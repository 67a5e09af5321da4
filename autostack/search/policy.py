"""The search policy: it builds a recipe's layers in turn, audits the deeper ones, and refits the selected members.

It reads no clock and runs nothing. Given the same results at the same times, it takes the same actions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from autostack.errors import InputError
from autostack.model.member import StackFeatures
from autostack.search.audit import estimate_audit_seconds
from autostack.search.context import SearchContext
from autostack.search.first_layer_jobs import (
    AlternativeScore,
    plan_alternative_check,
    plan_duplicate_check,
    plan_pseudo_labelled_member,
)
from autostack.search.jobs import JobResult
from autostack.search.layer import LayerSearch
from autostack.search.loop import Action, Plan, select_plan_action
from autostack.search.portfolio import get_listed_configs
from autostack.search.refits import RefitPlanner, estimate_seed_noise
from autostack.search.scheduler import LayerScheduler
from autostack.search.selection import LayerSelector, Selection
from autostack.search.sizing import estimate_output_seconds, subsample_data
from autostack.search.state import CandidateJob, LayerEnsemble
from autostack.stacking.candidate import build_layer_data, collect_candidates
from autostack.stacking.layer_data import LayerData, Resampling
from autostack.stacking.nested_validation import build_stack_features
from autostack.stacking.recipe import Layer, Recipe
from autostack.stacking.task import Task


class SearchPolicy:
    """After the loop finishes, `selection` holds the final ensemble."""

    def __init__(self, context: SearchContext, task: Task, recipe: Recipe, trust: bool = False) -> None:
        self.context, self.task, self.recipe, self._trust = context, task, recipe, trust
        budget = context.budget
        self.data = subsample_data(task.data, budget.total_seconds, budget.worker_count, context.parameters, True)
        if self.data.max_fold_count:
            rows = f", each trained on {self.data.max_train_rows:,} rows" if self.data.max_train_rows else ""
            context.emit_warning(f"time_limit allows only {self.data.fold_count} of the folds{rows}.")
        # On a table that needs subsampling, a refit gains less than the search that it would displace.
        self.will_refit = (
            self.recipe.refit and not self.data.max_fold_count
        ) or not self.data.splitter.folds_are_exchangeable
        self.selector = LayerSelector(context, self.data, self.recipe.combiner, self.will_refit)
        self.schedulers: dict[int, LayerScheduler] = {}
        self.selection: Selection | None = None
        self.alternative_score: AlternativeScore | None = None
        self._checked_points: set[tuple[str, int]] = set()
        self._plan = self._plan_search()

    def select_action(self, now: float) -> Action:
        self.context.now = now
        return select_plan_action(self._plan, self.context.state, self.context.budget, now, self._should_prune)

    def _should_prune(self, result: JobResult) -> bool:
        """A job stays at its pruning point until a worker is free, and is checked only once there."""
        job = result.job
        if not isinstance(job, CandidateJob) or (job.candidate.name, result.submitted_count) in self._checked_points:
            return False
        self._checked_points.add((job.candidate.name, result.submitted_count))
        return self.schedulers[job.candidate.layer].layer.should_prune(job, result)

    def _plan_search(self) -> Plan:
        context = self.context
        for number, layer in enumerate(self.recipe.layers, 1):
            if number > 1 and layer.optional and not self._can_try_layer(number):
                break
            start_time = context.now
            yield from self._plan_layer(number, layer)
            if number not in self.schedulers:
                break
            self.selector.reports[number].seconds = context.now - start_time
        if self._is_first_layer_growing:
            start_time = context.now
            yield from self.schedulers[1].plan_jobs(math.inf)
            self.selector.reports[1].seconds += context.now - start_time
            if self.schedulers[1].is_exhausted:
                context.emit_info("Stopping early: no further job is expected to improve the score.")
            else:
                context.emit_info("The search used all of its time. A longer --time-limit would probably help.")
        yield from context.wait_for_jobs()
        for scheduler in self.schedulers.values():
            scheduler.layer.data.view_cache.clear_entries()  # the refits need the memory
        self.selection = self.selector.select_members()
        if self.will_refit:
            ensemble = self._summarize_selection(self.selection)
            yield from context.refresh_time()
            yield from self._make_refit_planner(self.selection.member_names, ensemble).plan_jobs()

    def _plan_layer(self, number: int, recipe_layer: Layer) -> Plan:
        context, state, is_optional = self.context, self.context.state, recipe_layer.optional and number > 1
        seconds = context.budget.deadline - self._get_reserved_seconds() - context.now
        deadline = context.now + self._get_time_share(number) * seconds
        stack_features = self._get_stack_features(number, recipe_layer) if number > 1 else None
        resampling = Resampling(recipe_layer.resampling, recipe_layer.samples)
        data = fallback_data = build_layer_data(self.data, resampling, stack_features, state.candidates)
        if not data.fold_count:
            if is_optional:
                return
            raise InputError(f"Layer {number} has no rows to train on. Use more folds or fewer layers.")
        is_growing = number == 1 and recipe_layer.grow and all(later.optional for later in self.recipe.layers[1:])
        if is_growing:
            seconds += context.budget.spent_seconds
            data = self._subsample_later_candidates(data, recipe_layer, seconds)
        else:
            seconds = deadline - context.now
        listed = get_listed_configs(recipe_layer, self._trust)
        will_refit = self.will_refit and resampling.kind == "kfold"
        make_layer = partial(LayerSearch, context, number, recipe_layer, listed, data, fallback_data, stack_features)
        layer = make_layer(will_refit, seconds, self._get_reserved_seconds)
        self.schedulers[number] = LayerScheduler(layer, deadline)
        # A layer that grows again later need not finish its jobs, whose last folds would leave most workers idle.
        can_overlap = is_growing and not listed
        yield from self.schedulers[number].plan_jobs(deadline if data is fallback_data else math.inf, can_overlap)
        if not state.get_usable_candidates(number):
            self.selector.reports[number].status = "left out: no member could be fitted"
            if not is_optional:
                failures = [entry.message for entry in state.get_log(number) if entry.message]
                causes = {text.partition(" failed ")[2]: text for text in reversed(failures)}
                raise InputError(
                    f"No member of layer {number} could be fitted: {'; '.join(list(causes.values())[:3])}."
                )
        elif number > 1:
            resamplings = {key: data.resampling for key, data in self._get_data_by_layer().items()}
            yield from self.selector.plan_layer_decision(layer, resamplings, len(self.recipe.layers) - number)
        else:
            if self.task.duplicate_groups is not None:
                yield from plan_duplicate_check(layer, self.task.duplicate_groups)
            if self.task.alternative:
                self.alternative_score = yield from plan_alternative_check(layer, self.task.alternative)
            if self.task.unlabelled:
                yield from plan_pseudo_labelled_member(layer, self.task.unlabelled)

    def _subsample_later_candidates(self, data: LayerData, layer: Layer, seconds: float) -> LayerData:
        """The selected members are refitted on all rows, so a few folds suffice to select among more of them."""
        is_portfolio_only = not (layer.members or layer.trials or layer.repeats > 1)
        is_plain = layer.resampling == "kfold" and data.splitter.folds_are_exchangeable
        if not (self.will_refit and is_portfolio_only and is_plain):
            return data
        subsampled = subsample_data(data, seconds, self.context.budget.worker_count, self.context.parameters, False)
        if subsampled is not data:
            self.context.emit_warning(
                f"time_limit allows only {subsampled.fold_count} of the folds after the first member."
            )
        return subsampled

    def _get_time_share(self, number: int) -> float:
        """Return a layer's share of the time that remains when it starts."""
        parameters, layers = self.context.parameters, self.recipe.layers
        if not all(layer.optional for layer in layers[1:]):
            first_share = parameters.first_layer_share * 2 / len(layers)
            return first_share if number == 1 else parameters.deeper_layer_share / (len(layers) - number + 1)
        if number > 1 or len(layers) == 1:
            return parameters.optional_layer_share if number > 1 else 1.0
        return parameters.first_layer_share if layers[0].grow else parameters.fixed_first_layer_share

    def _can_try_layer(self, number: int) -> bool:
        """An optional layer needs all folds below it, and the time for an audit."""
        context, parameters, below = self.context, self.context.parameters, self.schedulers[number - 1].layer
        audit_seconds = parameters.audit_time_factors[0] * estimate_audit_seconds(context, list(below.ensemble.weights))
        seconds = context.budget.deadline - self._get_reserved_seconds() - context.now
        is_included = number - 1 in self.selector.included_layers and below.data is below.fallback_data
        is_included &= not self.data.splitter.is_rolling  # a few origins cannot show that a layer gains
        return is_included and seconds > parameters.min_optional_layer_seconds + audit_seconds

    def _get_stack_features(self, number: int, layer: Layer) -> StackFeatures | None:
        """A layer reads every listed member below it, and those others that have weight."""
        state, below = self.context.state, self.schedulers[number - 1].layer
        if restored := state.get_candidates(number) or state.progress.get_unfinished_candidates(number):
            return restored[0].stack_features
        inputs = {below.get_member_name(entry.name) for entry in below.listed} | below.ensemble.weights.keys()
        names = [candidate.name for candidate in state.get_usable_candidates(number - 1) if candidate.name in inputs]
        return build_stack_features(state.scorer, state.candidates, names, layer.passthrough, layer.start_from_below)

    @property
    def _is_first_layer_growing(self) -> bool:
        return self.context.budget.is_limited and self.recipe.layers[0].grow and 1 in self.selector.included_layers

    def _get_data_by_layer(self) -> Mapping[int, LayerData]:
        return {number: scheduler.layer.data for number, scheduler in self.schedulers.items()}

    def _make_refit_planner(self, names: Sequence[str], ensemble: LayerEnsemble) -> RefitPlanner:
        """Only a growing layer may spend time on replicates, and a member's weight is known only in a single layer."""
        has_replicates = self._is_first_layer_growing and self.selector.included_layers == [1]
        noise = estimate_seed_noise(self.context, ensemble, self.data) if has_replicates else {}
        members = collect_candidates(names, self.context.state.candidates)
        return RefitPlanner(self.context, members, self._get_data_by_layer(), noise)

    def _summarize_selection(self, selection: Selection) -> LayerEnsemble:
        state, estimate = self.context.state, selection.estimate
        rows, names = estimate.row_indices, selection.member_names
        losses = {name: state.scorer.compute_loss(rows, state.candidates[name].oof[rows]) for name in names}
        weights = dict(zip(names, estimate.ensemble.drop_unused_members().weights.tolist()))
        return replace(LayerEnsemble(weights, losses), loss=state.scorer.compute_loss(rows, estimate.predictions))

    def _get_reserved_seconds(self) -> float:
        """Return the time that finishing the stack would take now."""
        state, parameters = self.context.state, self.context.parameters
        ensembles = [state.ensembles[number] for number in self.selector.included_layers if number in self.schedulers]
        ensemble_seconds = parameters.final_ensemble_cost * sum(each.fit_seconds for each in ensembles)
        seconds = parameters.finish_seconds + max(ensemble_seconds, estimate_output_seconds(self.data, parameters))
        if self.will_refit and ensembles:
            names = [name for ensemble in ensembles for name in ensemble.weights]
            seconds += self._make_refit_planner(names, ensembles[0]).estimate_seconds()
        return seconds + (0.0 if self.data.class_count else parameters.calibration_seconds)
