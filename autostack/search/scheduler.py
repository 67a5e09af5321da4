"""Choosing a layer's next jobs: what its recipe requires, and otherwise the best expected gain per second."""

import math
from collections.abc import Iterator

import numpy as np

from autostack.search.layer import LayerSearch
from autostack.search.loop import Plan, Submit, Wait
from autostack.search.proposals import Proposal, propose_portfolio, propose_promotions, propose_repeats
from autostack.search.state import CandidateJob
from autostack.search.trials import TrialSearch
from autostack.stacking.candidate import Candidate


class LayerScheduler:
    """Required work ends by `deadline`. Without a time limit, no decision depends on time or on the worker count."""

    def __init__(self, layer: LayerSearch, deadline: float) -> None:
        self.layer, self.context, self._deadline = layer, layer.context, deadline
        self.trials = TrialSearch(layer)
        self.is_exhausted = False
        recipe, parameters, is_limited = layer.recipe, self.context.parameters, self.context.budget.is_limited
        self._trial_count, self._repeat_count, self._finished_repeats = recipe.trials, recipe.repeats, 1
        if recipe.grow and not is_limited:
            self._trial_count = max(recipe.trials, parameters.unlimited_trial_count)
            self._repeat_count = max(recipe.repeats, parameters.unlimited_repeat_count)
        seconds = deadline - self.context.now
        self._trial_seconds = parameters.required_trial_share * seconds
        seconds *= 1 - parameters.required_trial_share * bool(self._trial_count)
        seconds /= 1 + (self._repeat_count - 1) * (1 if layer.listed else parameters.required_repeat_cost)
        self._member_deadline, self._trial_deadline = self.context.now + seconds, math.inf
        required = layer.get_unstarted(layer.listed if is_limited else layer.listed + layer.portfolio)
        self._required: list[Candidate] = [layer.make_candidate(entry.name, entry.config) for entry in required]
        self._unfinished = self.context.state.progress.get_unfinished_candidates(layer.number)
        unfinished_names = {candidate.name for candidate in self._unfinished}
        self._required = [candidate for candidate in self._required if candidate.name not in unfinished_names]
        self._required_deadline = self._member_deadline

    def plan_jobs(self, last_start_time: float, can_overlap: bool = False) -> Plan:
        """Run until nothing is left to start. Growth starts no job after `last_start_time`.

        With `can_overlap`, it ends after that time as soon as the idle workers suffice for a job of the next plan.
        """
        while True:
            jobs = self._select_unfinished() or self._select_fallback() or self._select_required()
            if jobs := jobs or self._select_optional(last_start_time) or self._select_next_round():
                yield Submit(jobs)
            elif not self._has_active_jobs or (can_overlap and self._can_leave_jobs(last_start_time)):
                return
            else:
                yield Wait(last_start_time if can_overlap and self.context.now < last_start_time else math.inf)

    def _can_leave_jobs(self, last_start_time: float) -> bool:
        layer, context = self.layer, self.context
        is_ready = context.now >= last_start_time and bool(layer.ensemble.weights) and not self._has_required_rounds
        return is_ready and context.has_idle_workers(layer.data.fold_count)

    @property
    def _has_active_jobs(self) -> bool:
        return any(each.layer == self.layer.number for each in self.context.state.get_active_candidates())

    @property
    def _needs_first_candidate(self) -> bool:
        return not self.context.state.get_usable_candidates(self.layer.number) and not self._has_active_jobs

    def _select_unfinished(self) -> list[CandidateJob]:
        """Continue a job that was running when the previous search ended."""
        if not self._unfinished:
            return []
        layer, is_first = self.layer, self._needs_first_candidate
        deadline, data = self.context.budget.deadline - layer.get_reserved_seconds(), layer.fallback_data
        return [
            layer.make_job(self._unfinished.pop(0), deadline, is_essential=is_first, data=data if is_first else None)
        ]

    def _select_required(self) -> list[CandidateJob]:
        """Give the next required member or repeat its proportion of the time, at a lower fidelity if necessary."""
        context, parameters, remaining_seconds = (
            self.context,
            self.context.parameters,
            self._required_deadline - self.context.now,
        )
        is_essential = self._needs_first_candidate
        if self._required and self._required[0].repeat_count and context.now >= self._deadline:
            context.emit_warning(f"time_limit allows only some of the repeats of layer {self.layer.number}.")
            self._required, self._finished_repeats = [], self._repeat_count
        if not self._required:
            return []
        durations = [context.estimate_wall_seconds(self.layer.data, each.config) for each in self._required]
        candidate, slack = self._required.pop(0), parameters.required_time_slack
        if not candidate.repeat_count:
            fidelity = np.clip(slack * remaining_seconds / sum(durations), parameters.min_fidelity, 1)
            candidate.config = candidate.config.scale_fidelity(float(fidelity))
        deadline = context.now + remaining_seconds * min(1.0, slack * durations[0] / sum(durations))
        return [self.layer.make_job(candidate, deadline, is_essential=is_essential)]

    def _select_fallback(self) -> list[CandidateJob]:
        layer, context, parameters, data = self.layer, self.context, self.context.parameters, self.layer.fallback_data
        if not (self._needs_first_candidate and context.budget.is_limited):
            return []
        if not (entries := layer.get_unstarted(layer.portfolio)):
            return []
        choices = entries[
            : 1 if data.output_count <= parameters.fallback_max_outputs else parameters.fallback_choice_count
        ]
        entry = max(choices, key=lambda entry: entry.gain / context.estimate_wall_seconds(data, entry.config))
        seconds = min(parameters.fallback_share * layer.total_seconds, (self._member_deadline - context.now) / 2)
        candidate = layer.make_candidate(entry.name, layer.reduce_fidelity(entry.config, seconds / 2, data))
        deadline = max(self._member_deadline, context.now + parameters.fallback_min_seconds)
        max_seconds = max(parameters.required_time_slack * seconds, parameters.fallback_min_learner_seconds)
        return [layer.make_job(candidate, deadline, max_seconds, is_essential=True, data=data)]

    def _select_optional(self, last_start_time: float) -> list[CandidateJob]:
        """Until its required rounds are done, a layer only adds portfolio configs, within their share of the time."""
        layer, context, parameters = self.layer, self.context, self.context.parameters
        is_growing = layer.recipe.grow and not self._has_required_rounds
        deadline = context.budget.deadline - layer.get_reserved_seconds() if is_growing else self._member_deadline
        if not context.budget.is_limited or context.now >= min(deadline, last_start_time):
            return []
        deadline -= layer.estimate_backlog_seconds()
        min_gain = max(parameters.min_gain, parameters.min_gain_rows / layer.data.effective_row_count)
        useful = [each for each in self._get_proposals(deadline, is_growing) if each.gain >= min_gain]
        self.is_exhausted = not useful
        affordable = [each for each in useful if each.seconds <= deadline - context.now]
        overhead = parameters.job_overhead_share * layer.total_seconds
        return max(affordable, key=lambda each: each.gain / (each.seconds + overhead)).make_jobs() if affordable else []

    def _get_proposals(self, deadline: float, is_growing: bool) -> Iterator[Proposal]:
        layer, state = self.layer, self.context.state
        yield from propose_portfolio(layer, deadline)
        min_count = min(self.context.parameters.min_candidates_to_refine, len(layer.portfolio))
        if is_growing and (len(state.get_candidates(layer.number)) >= min_count or not self._has_active_jobs):
            # A few origins cannot rank close variants of a forecaster, so those would only dilute the selection.
            is_forecast = layer.data.is_forecast
            yield from () if is_forecast else propose_promotions(layer, deadline)
            yield from propose_repeats(layer, deadline)
            yield from () if is_forecast else self.trials.propose_trial(deadline)

    @property
    def _needs_trials(self) -> bool:
        started_count = self.trials.started_count
        return started_count < self._trial_count and (not started_count or self.context.now < self._trial_deadline)

    @property
    def _has_required_rounds(self) -> bool:
        return self._needs_trials or self._finished_repeats < self._repeat_count

    def _select_trial_batch(self) -> list[CandidateJob]:
        """Batches grow with the sampler's evidence. With a time limit, they also fill the workers."""
        context, parameters, started_count = self.context, self.context.parameters, self.trials.started_count
        count = self._trial_count - started_count
        concurrency = max(1, context.budget.worker_count // self.layer.data.fold_count)
        batch_size = max(parameters.trial_batch_size, started_count // 2, concurrency * context.budget.is_limited)
        seconds = max(parameters.min_trial_seconds, self._trial_deadline - context.now) / math.ceil(count / concurrency)
        return self.trials.make_jobs(min(batch_size, count), seconds, self._trial_deadline, is_required=True)

    def _select_next_round(self) -> list[CandidateJob]:
        """Start a batch of required trials, or a required repeat, once every earlier result is known."""
        layer, context, state = self.layer, self.context, self.context.state
        if self._has_active_jobs or not (usable := state.get_usable_candidates(layer.number)):
            return []
        if self._needs_trials:
            self._trial_deadline = min(self._trial_deadline, self._deadline, context.now + self._trial_seconds)
            return self._select_trial_batch()
        listed_names = {layer.get_member_name(entry.name) for entry in layer.listed}
        members = [
            *state.get_weighted_candidates(layer.number),
            *(each for each in usable if each.name in listed_names),
        ]
        while not self._required and self._finished_repeats < self._repeat_count:
            self._required = [each for each in dict.fromkeys(members) if each.repeat_count <= self._finished_repeats]
            round_seconds = (self._deadline - context.now) / (self._repeat_count - self._finished_repeats)
            self._required_deadline = context.now + round_seconds
            self._finished_repeats += 1
        return self._select_required()
