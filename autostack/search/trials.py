"""A layer's trials. A trial's value is the ensemble's loss with it, relative to the loss without it."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from autostack.model.report import TrialReport
from autostack.search.layer import LayerSearch
from autostack.search.portfolio import get_portfolio
from autostack.search.proposals import Proposal
from autostack.search.state import CandidateJob
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import TaskStatus
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.arrays import Array

if TYPE_CHECKING:
    from optuna import Trial

    from autostack.search.tuner import Tuner

_TRIAL_STATES = {TaskStatus.COMPLETE: "complete", TaskStatus.FAILED: "failed", TaskStatus.CANCELLED: "pruned"}


class TrialSearch:
    def __init__(self, layer: LayerSearch) -> None:
        self.layer, self.context = layer, layer.context
        state = self.context.state
        candidates = [*state.get_candidates(layer.number), *state.progress.get_unfinished_candidates(layer.number)]
        restored_numbers = {each.trial_number for each in candidates if each.trial_number is not None}
        self.started_count, self._first_number = len(restored_numbers), max(restored_numbers, default=-1) + 1
        self._pending: dict[str, Trial] = {}
        self._reports: list[TrialReport] = []

    @cached_property
    def _tuner(self) -> "Tuner":
        from autostack.search.tuner import Tuner  # Optuna is slow to import, and short searches run no trial

        layer, state, parameters = self.layer, self.context.state, self.context.parameters
        candidates, base_configs = state.get_candidates(layer.number), dict[str, LearnerConfig]()
        for candidate in [*state.get_weighted_candidates(layer.number), *candidates]:
            if candidate.parent_name is None and (candidate.config.family.is_tunable or len(candidates) == 1):
                base_configs.setdefault(candidate.config.family_name, candidate.config)
        configs = list(base_configs.values()) or [get_portfolio(1, layer.data, parameters)[0].config]
        seed = (self.context.seed + layer.number) % 2**32
        tuner = Tuner(configs, layer.data.target_transforms, seed, parameters.startup_trial_count)
        for candidate in candidates:
            tuner.add_result(candidate.config, self._compute_value(candidate, layer.ensemble.oof))
        return tuner

    def _compute_value(self, candidate: Candidate, reference: Array | None) -> float:
        assert reference is not None
        rows = self.context.state.scorer.get_covered_rows([candidate.oof])
        return self.layer.compute_loss_ratio(reference, rows, candidate.oof[rows])

    def collect_reports(self) -> list[TrialReport]:
        """Tell the sampler the finished trials in the order of their numbers, and return all trials so far."""
        state = self.context.state
        statuses = {entry.job.candidate.name: entry.status for entry in reversed(state.get_log(self.layer.number))}
        for name in [name for name in self._pending if name in statuses]:
            trial, reference = self._pending.pop(name), self.layer.references.pop(name)
            report = TrialReport(
                number=self._first_number + trial.number, state=_TRIAL_STATES[statuses[name]], params=trial.params
            )
            if candidate := state.candidates.get(name):
                report.score, report.value = (
                    state.scorer.score(candidate.oof),
                    self._compute_value(candidate, reference),
                )
            self._tuner.tell_result(trial, report.value)
            self._reports.append(report)
        return sorted(self._reports, key=lambda report: report.number)

    def make_jobs(self, count: int, seconds: float, deadline: float, is_required: bool = False) -> list[CandidateJob]:
        """Return `count` trials of about `seconds` each. A layer's first required trial always completes."""
        layer, parameters, jobs = self.layer, self.context.parameters, list[CandidateJob]()
        assert layer.ensemble.oof is not None
        self.collect_reports()
        is_prunable = not self.context.has_idle_workers(count * layer.data.fold_count)
        for _ in range(count):
            trial, config = self._ask_affordable_trial(seconds, [job.candidate for job in jobs])
            number, is_essential = self._first_number + trial.number, is_required and not self.started_count
            candidate = layer.make_candidate(f"{config.family_name}_trial{number}", config, number)
            self._pending[candidate.name], layer.references[candidate.name] = trial, layer.ensemble.oof
            self.started_count += 1
            pruning_fold_counts = parameters.trial_pruning_folds if is_prunable and not is_essential else ()
            max_seconds = parameters.trial_time_slack * seconds
            jobs.append(layer.make_job(candidate, deadline, max_seconds, pruning_fold_counts, is_essential))
        return jobs

    def _ask_affordable_trial(self, seconds: float, batch: list[Candidate]) -> tuple["Trial", LearnerConfig]:
        """A config that was tried or is far too slow is told as pruned, which steers the sampler away from it."""
        context, data, parameters = self.context, self.layer.data, self.context.parameters
        active = [candidate.config for candidate in [*context.state.get_active_candidates(), *batch]]
        tried = [vars(config) for config in [*self.layer.get_tried_configs(), *active]]
        for remaining_draws in reversed(range(parameters.max_trial_draws)):
            trial, config = self._tuner.ask_trial()
            fidelity = min(1.0, seconds / context.estimate_wall_seconds(data, config))
            is_affordable = fidelity >= parameters.min_trial_fidelity and context.can_start_job(data, config)
            if (is_affordable and vars(config) not in tried) or not remaining_draws:
                break
            self._tuner.tell_result(trial, None)
        return trial, config.scale_fidelity(max(fidelity, parameters.min_trial_fidelity))

    def propose_trial(self, deadline: float) -> Iterator[Proposal]:
        """Expect what the latest trials gained, less what selecting among noisy scores gains by itself."""
        layer, state, parameters = self.layer, self.context.state, self.context.parameters
        if not (members := state.get_weighted_candidates(layer.number)):
            return
        first_repeats = [entry for entry in state.get_log(layer.number) if not entry.job.tasks[0].repeat]
        gains = [entry.gain for entry in first_repeats if entry.job.candidate.trial_number is not None]
        selection_bias = parameters.trial_selection_bias_rows / layer.data.effective_row_count
        recent_gain = max(0.0, float(np.mean(gains[-parameters.trial_gain_window :] or [0])) - selection_bias)
        gain = np.average(
            [parameters.prior_trial_gain, recent_gain], weights=[parameters.prior_trial_count, len(gains)]
        )
        typical_seconds = float(np.median([layer.estimate_total_seconds(member.config) for member in members]))
        available_seconds = parameters.trial_time_fill * (deadline - self.context.now)
        seconds = float(np.clip(available_seconds, *np.multiply(parameters.trial_duration_ratios, typical_seconds)))
        seconds = min(seconds, parameters.max_trial_share * layer.total_seconds)
        yield Proposal(
            gain * min(1.0, seconds / typical_seconds), seconds, lambda: self.make_jobs(1, seconds, deadline)
        )
