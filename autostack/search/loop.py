"""The one loop: it asks a policy for an action, and applies the action to an executor."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from autostack.execution.executor import Executor
from autostack.search.budget import Budget
from autostack.search.jobs import Job, JobQueue, JobResult
from autostack.utils.resources import release_memory


@dataclass(frozen=True)
class Submit:
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Cancel:
    job: Job


@dataclass(frozen=True)
class Wait:
    """Wait for a result, or until the time `until`."""

    until: float = math.inf


class Finish:
    pass


Action = Submit | Cancel | Wait | Finish
Plan = Iterator[Submit | Wait]


def run_loop(select_action: Callable[[float], Action], queue: JobQueue, executor: Executor, budget: Budget) -> None:
    """Apply the actions of `select_action(now)` until it returns `Finish`."""
    try:
        while not isinstance(action := select_action(executor.get_time()), Finish):
            if isinstance(action, Cancel):
                queue.active[action.job].is_cancelled = True
                continue
            for job in action.jobs if isinstance(action, Submit) else ():
                queue.add_job(job)
            for abandoned in queue.pop_abandoned_tasks():
                executor.cancel_task(abandoned)
            # Workers are filled first, because recording a result refits the ensemble on this thread.
            while task := queue.start_next_task(budget, executor.get_time()):
                executor.submit_task(task)
            if finished := [result for result in queue.active.values() if result.is_finished]:
                while finished:
                    queue.record_result(finished.pop(0))
                release_memory()
            else:  # after a submission it only polls, so that the next decision knows of every idle worker
                _collect_results(queue, executor, action.until if isinstance(action, Wait) else executor.get_time())
    finally:
        for task in queue.running:
            executor.cancel_task(task)


def _collect_results(queue: JobQueue, executor: Executor, until: float) -> None:
    for task, fold_results in executor.wait_for_results(until):
        queue.record_fold_results(task, fold_results)


def select_plan_action(
    plan: Plan, queue: JobQueue, budget: Budget, now: float, should_prune: Callable[[JobResult], bool] = lambda _: False
) -> Action:
    """Cancel the jobs that are late or pruned; otherwise advance `plan` whenever a worker would idle."""
    unfinished = [result for result in queue.active.values() if not result.is_finished]
    for result in unfinished:
        if now >= result.job.cutoff or (result.is_at_pruning_point and should_prune(result)):
            return Cancel(result.job)
    action = next(plan, Wait() if queue.active else None) if queue.can_accept_job(budget) else Wait()
    if isinstance(action, Wait):
        return Wait(min([action.until, *(result.job.cutoff for result in unfinished)]))
    return action or Finish()


def make_budget(executor: Executor, deadline: float = math.inf) -> Budget:
    return Budget(
        executor.get_time(), deadline, executor.worker_count, executor.memory_bytes, executor.max_task_threads
    )


def run_jobs(jobs: Iterable[Job], executor: Executor, queue: JobQueue | None = None) -> dict[Job, JobResult]:
    """Run `jobs` in order, taking each from the iterable only when a worker is free for it."""
    queue, budget = queue or JobQueue(), make_budget(executor)
    run_loop(partial(select_plan_action, (Submit([job]) for job in jobs), queue, budget), queue, executor, budget)
    return queue.finished
