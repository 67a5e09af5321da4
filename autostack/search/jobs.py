"""Jobs, and the queue that turns them into fold tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from autostack.search.budget import Budget
from autostack.stacking.fold_task import FoldResult, FoldTask
from autostack.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Job:
    """Fold tasks of one config, which share the time until `deadline`. An unfinished job is cancelled at `cutoff`.

    The job pauses when its completed folds reach each of `pruning_fold_counts`, so that the policy can prune it.
    """

    tasks: Sequence[FoldTask]
    deadline: float = math.inf
    cutoff: float = math.inf
    pruning_fold_counts: Sequence[int] = ()


@dataclass(eq=False)
class JobResult:
    """A job's results so far, by task index."""

    job: Job
    fold_results: dict[int, FoldResult] = field(default_factory=dict)
    submitted_indices: set[int] = field(default_factory=set)
    error: Exception | None = None
    is_cancelled: bool = False

    @property
    def submitted_count(self) -> int:
        return len(self.submitted_indices)

    @property
    def is_complete(self) -> bool:
        return len(self.fold_results) == len(self.job.tasks)

    @property
    def is_finished(self) -> bool:
        return self.is_complete or self.is_cancelled or self.error is not None

    @property
    def is_at_pruning_point(self) -> bool:
        return len(self.fold_results) == self.submitted_count and self.submitted_count in self.job.pruning_fold_counts

    @property
    def next_pruning_point(self) -> int:
        counts = [*self.job.pruning_fold_counts, len(self.job.tasks)]
        return min(count for count in counts if count > len(self.fold_results))

    @property
    def has_ready_task(self) -> bool:
        if self.is_finished or self.submitted_count >= self.next_pruning_point:
            return False
        return self.submitted_count == len(self.fold_results) or not self.job.tasks[0].config.family.runs_folds_in_turn

    def get_ordered_results(self) -> list[FoldResult]:
        return [self.fold_results[index] for index in sorted(self.fold_results)]

    def get_best_predictions(self) -> tuple[Array, Array]:
        """Return the rows that the completed folds validated, and the predictions of each fold's best stage."""
        rows = [self.job.tasks[index].get_split()[1] for index in sorted(self.fold_results)]
        best = [result.stages[int(np.argmin(result.losses))].predictions for result in self.get_ordered_results()]
        return np.concatenate(rows), np.concatenate(best)


class JobQueue:
    """The jobs in progress. Only the search loop calls the methods that change it."""

    def __init__(self) -> None:
        self.active: dict[Job, JobResult] = {}
        self.running: dict[FoldTask, tuple[JobResult, int]] = {}
        self.finished: dict[Job, JobResult] = {}

    def can_accept_job(self, budget: Budget) -> bool:
        """Whether a worker would otherwise idle, and every finished job has been recorded."""
        has_work = any(result.has_ready_task or result.is_finished for result in self.active.values())
        return len(self.running) < budget.worker_count and not has_work

    def count_idle_workers(self, budget: Budget) -> int:
        """Return the workers that no running or queued task claims."""
        waiting_count = sum(len(job.tasks) - result.submitted_count for job, result in self.active.items())
        return max(0, budget.worker_count - len(self.running) - waiting_count)

    def add_job(self, job: Job) -> None:
        self.active[job] = JobResult(job)

    def start_next_task(self, budget: Budget, now: float) -> FoldTask | None:
        """Return the next task that fits the workers and the memory, with its share of the job's time."""
        ready = [result for result in self.active.values() if result.has_ready_task]
        if not ready or len(self.running) >= budget.worker_count:
            return None
        # Folds before a pruning point go first: left to the end, they would run alone beside idle workers.
        result = min(ready, key=lambda result: result.next_pruning_point == len(result.job.tasks))
        job, waiting_indices = result.job, sorted(set(range(len(result.job.tasks))) - result.submitted_indices)
        task = job.tasks[index := waiting_indices[0]]
        if self.running and sum(each.memory_bytes for each in [task, *self.running]) > budget.memory_bytes:
            return None
        batch = [(each.fold, each.seed) for each in job.tasks] if task.data.uses_gpu(task.config) else []
        concurrency = budget.get_concurrency(task.config, task.memory_bytes)
        wave_count = 1 if batch else math.ceil(len(waiting_indices) / concurrency)
        remaining_seconds = max(0.0, job.deadline - now)
        max_seconds = min(task.max_seconds, remaining_seconds / wave_count)
        task = replace(task, max_seconds=max_seconds, max_seconds_with_setup=remaining_seconds, batch=batch)
        self.running[task] = result, 0 if batch else index
        result.submitted_indices.update(waiting_indices if batch else [index])
        return task

    def record_fold_results(self, task: FoldTask, fold_results: list[FoldResult]) -> None:
        result, index = self.running.pop(task)
        if (error := fold_results[0].error) is not None:
            result.error = error
        else:
            result.fold_results |= enumerate(fold_results, index)

    def pop_abandoned_tasks(self) -> list[FoldTask]:
        """Return the running tasks of jobs that were cancelled or have failed."""
        abandoned = [task for task, (result, _) in self.running.items() if result.is_finished]
        for task in abandoned:
            del self.running[task]
        return abandoned

    def record_result(self, result: JobResult) -> None:
        self.finished[result.job] = self.active.pop(result.job)
