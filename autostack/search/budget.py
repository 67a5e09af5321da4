"""The time and hardware that a search may use."""

import math
from dataclasses import dataclass

from autostack.stacking.learner_config import LearnerConfig


@dataclass(frozen=True)
class Budget:
    """Times are on the executor's clock. `deadline` is infinite without a time limit.

    `max_task_threads` is the number of threads that one task can use if nothing else runs. `spent_seconds` were used
    before `start_time`, by the search that this one resumes.
    """

    start_time: float
    deadline: float
    worker_count: int
    memory_bytes: float = math.inf
    max_task_threads: int = 1
    spent_seconds: float = 0.0

    @property
    def is_limited(self) -> bool:
        return self.deadline < math.inf

    @property
    def total_seconds(self) -> float:
        return max(self.deadline - self.start_time + self.spent_seconds, 1e-3)

    def get_worker_count(self, config: LearnerConfig) -> int:
        """Return how many workers the folds of `config` may use."""
        return 1 if config.family.runs_folds_in_turn else self.worker_count

    def get_concurrency(self, config: LearnerConfig, task_bytes: float) -> int:
        """Return how many folds of `config` run at once if each needs `task_bytes`."""
        return int(max(1, min(self.get_worker_count(config), self.memory_bytes / max(task_bytes, 1))))
