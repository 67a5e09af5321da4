"""The executor interface, and the executor that runs tasks on this machine's threads."""

import math
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from autostack.stacking.fold_task import FoldResult, FoldTask, run_fold_task


@dataclass(eq=False)
class Executor(ABC):
    """Runs up to `worker_count` tasks at once, within `memory_bytes`. It owns the clock that the search runs on."""

    worker_count: int
    memory_bytes: float = math.inf
    max_task_threads: int = 1

    @abstractmethod
    def get_time(self) -> float: ...

    @abstractmethod
    def submit_task(self, task: FoldTask) -> None: ...

    @abstractmethod
    def cancel_task(self, task: FoldTask) -> None:
        """Stop a submitted task. Its result is never returned."""

    @abstractmethod
    def wait_for_results(self, until: float) -> list[tuple[FoldTask, list[FoldResult]]]:
        """Return the finished tasks, waiting for the first of them but not past the time `until`."""


class ThreadExecutor(Executor):
    """Threads suffice because the learners release the GIL. Its clock is `time.monotonic`."""

    def __init__(self, worker_count: int, memory_bytes: float = math.inf, max_task_threads: int | None = None) -> None:
        super().__init__(worker_count, memory_bytes, max_task_threads or worker_count)
        self._pool = ThreadPoolExecutor(worker_count, "autostack")
        self._running: dict[FoldTask, tuple[Future[list[FoldResult]], threading.Event]] = {}

    def get_time(self) -> float:
        return time.monotonic()

    def submit_task(self, task: FoldTask) -> None:
        cancellation = threading.Event()
        self._running[task] = self._pool.submit(self._run_task, task, cancellation), cancellation

    def _run_task(self, task: FoldTask, cancellation: threading.Event) -> list[FoldResult]:
        return run_fold_task(task, cancellation.is_set)

    def cancel_task(self, task: FoldTask) -> None:
        if task in self._running:
            self._running.pop(task)[1].set()

    def wait_for_results(self, until: float) -> list[tuple[FoldTask, list[FoldResult]]]:
        tasks = {future: task for task, (future, _) in self._running.items()}
        done = wait(tasks, None if until == math.inf else until - self.get_time(), FIRST_COMPLETED).done
        return [(tasks[future], self._running.pop(tasks[future])[0].result()) for future in done]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
