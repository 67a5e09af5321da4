"""What every part of the policy reads: the state, the budget, and the time of the current decision."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from autostack.search.budget import Budget
from autostack.search.jobs import Job
from autostack.search.loop import Plan, Submit, Wait
from autostack.search.parameters import PolicyParameters
from autostack.search.state import SearchState
from autostack.stacking.fold_task import FoldTask
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.events import InfoEvent, WarningEvent


@dataclass
class SearchContext:
    """`now` is the time that the loop passed with its latest request for an action."""

    state: SearchState
    budget: Budget
    seed: int = 0
    now: float = 0.0

    @property
    def parameters(self) -> PolicyParameters:
        return self.state.parameters

    def emit_info(self, text: str) -> None:
        self.state.listener(InfoEvent(text))

    def emit_warning(self, text: str) -> None:
        self.state.listener(WarningEvent(text))

    def get_deadline(self, share: float) -> float:
        """Return the time at which `share` of the remaining budget is spent."""
        return self.now + share * (self.budget.deadline - self.now)

    def get_price_per_second(self, budget_seconds: float) -> float:
        """Return the gain that a second of a budget of `budget_seconds` yields on average."""
        return self.parameters.budget_gain / budget_seconds

    def can_start_job(self, data: LayerData, config: LearnerConfig) -> bool:
        """Whether the memory and the GPU have room. Without a time limit, the model must not depend on either."""
        gpu_task_count = sum(bool(task.batch) for task in self.state.running)
        is_gpu_busy = gpu_task_count >= self.parameters.max_gpu_jobs and data.uses_gpu(config)
        has_room = not is_gpu_busy and data.estimate_memory_bytes(config) <= self.budget.memory_bytes
        return has_room or not self.budget.is_limited

    def has_idle_workers(self, task_count: int) -> bool:
        """Whether that many tasks would start at once. Without a time limit, the model must not depend on it."""
        return self.budget.is_limited and self.state.count_idle_workers(self.budget) >= task_count

    def estimate_wall_seconds(self, data: LayerData, config: LearnerConfig, repeat: int = 0) -> float:
        concurrency = min(data.fold_count, self.budget.get_concurrency(config, data.estimate_memory_bytes(config)))
        concurrency = data.fold_count if data.uses_gpu(config) else concurrency
        return self.state.cost_model.estimate_job_seconds(data, config, repeat) / concurrency

    def get_seed(self, name: str, repeat: int, fold: int | None) -> int:
        return zlib.crc32(f"{self.seed} {name} {repeat} {fold}".encode()) % 2**31

    def make_tasks(
        self, data: LayerData, name: str, config: LearnerConfig, repeat: int = 0, max_wall_seconds: float = math.inf
    ) -> list[FoldTask]:
        """Return one task per fold. With all workers, their learners take at most `max_wall_seconds` in total."""
        folds = range(len(data.get_splits(repeat)))
        wave_count = 1 if data.uses_gpu(config) else math.ceil(len(folds) / self.budget.get_worker_count(config))
        seconds = max_wall_seconds / wave_count
        seeds = [self.get_seed(name, repeat, fold) for fold in folds]
        return [FoldTask(data, config, repeat, fold, seeds[fold], max_learner_seconds=seconds) for fold in folds]

    def refresh_time(self) -> Plan:
        """Update `now` after a slow computation in the policy."""
        yield Wait(self.now)

    def run_jobs(self, jobs: Sequence[Job]) -> Plan:
        """Submit `jobs`, and continue when they have finished."""
        yield Submit(jobs)
        while any(job in self.state.active for job in jobs):
            yield Wait()

    def wait_for_jobs(self) -> Plan:
        """Continue when no job is active."""
        while self.state.active:
            yield Wait()
