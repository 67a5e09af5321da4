"""Bias-variance decomposition of squared error, by refitting on disjoint halves of the training rows.

Disjoint halves are independent samples. Half the squared difference of their predictions therefore estimates the
variance, and the product of their errors estimates the squared bias plus noise, without the bootstrap's bias.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
import pandas as pd

from autostack.search.jobs import Job, JobQueue, JobResult
from autostack.stacking.fold_task import FoldTask, TaskStatus, select_stages
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.arrays import Array, encode_one_hot, subsample_indices

DEPTHS = (1, 2, 3, 5, 8, 12, 20)
ROW_FRACTIONS = (0.125, 0.25, 0.5, 1.0)
MEMBER_COUNTS = (1, 2, 4, 8, 16)
MAX_ROUNDS = 24
_MIN_TRAIN_ROWS, _MAX_TEST_ROWS = 400, 5000
_BOOSTER = LearnerConfig.from_family("lightgbm", learning_rate=0.15, min_data_in_leaf=10)
_TREE = LearnerConfig.from_family("tree")
Key = tuple[str, str | float]  # an experiment's kind and parameter, such as ("depth", 3)
Record = dict[str, float]


@dataclass
class Round:
    """One train-test split. `errors` holds predictions minus labels, of shape (fits, test rows, outputs).

    `weights` sum to 1, or to 1/2 for two classes, whose Brier score counts one class.
    """

    train_count: int
    test: Array
    weights: Array
    errors: dict[Key, Array] = field(default_factory=dict)

    def count_rows(self, fraction: float) -> int:
        return max(2, int(fraction * self.train_count))

    def compute_product(self, left: Array, right: Array) -> float:
        return float((left * right).sum(axis=1) @ self.weights)

    def compute_loss(self, errors: Array, member_count: int = 1) -> float:
        """Return the mean squared error or Brier score of an average of `member_count` fits."""
        averages = errors.reshape(-1, member_count, *errors.shape[1:]).mean(axis=1)
        return fmean(self.compute_product(each, each) for each in averages)

    def decompose_loss(self, key: Key, true_errors: Array | None) -> Record:
        first, second = errors = self.errors[key]
        variance = self.compute_product(first - second, first - second) / 2
        terms = {"error": self.compute_loss(errors), "variance": variance, "bias": self.compute_product(first, second)}
        if true_errors is not None:
            noise = true_errors[self.test]
            terms["noise"] = self.compute_product(noise, noise)
            terms["squared_bias"] = self.compute_product(first - noise, second - noise)
        return terms


class Experiments(JobQueue):
    """`true_values` holds the true function at each row, if known: the mean, or the class probabilities."""

    def __init__(self, data: LayerData, learners: Mapping[str, LearnerConfig], true_values: Array | None) -> None:
        super().__init__()
        self.data, self.learners, labels = data, learners, data.dataset.labels
        self.labels = encode_one_hot(labels, data.class_count) if data.class_count else labels[:, None]
        self.true_errors = None if true_values is None else true_values - self.labels
        self.rounds: list[Round] = []
        self.failures: dict[Key, Exception] = {}
        self._job_keys: dict[Job, tuple[Round, Key]] = {}

    def generate_jobs(self, worker_count: int, deadline: float, seed: int) -> Iterator[Job]:
        """Yield one job per experiment and round. The first round is completed even after `deadline`."""
        max_rows = self._get_max_train_rows((deadline - time.monotonic()) * worker_count)
        for index in range(MAX_ROUNDS):
            for key, config, samples in self._start_round(index, max_rows, seed):
                if index and time.monotonic() > deadline:
                    return
                splits = [(np.sort(sample), self.rounds[-1].test) for sample in samples]
                splitter = replace(self.data.splitter, predefined_splits=splits, extra_row_count=0)
                data = replace(self.data, splitter=splitter)
                seeds = [(seed + 100 * index + fold) % 2**31 for fold in range(len(splits))]
                tasks = [FoldTask(data, config, 0, fold, fold_seed) for fold, fold_seed in enumerate(seeds)]
                job = Job(tasks, deadline, cutoff=deadline if index else math.inf)
                self._job_keys[job] = self.rounds[-1], key
                yield job

    def _get_max_train_rows(self, cpu_seconds: float) -> int:
        """Return a row count at which one round takes under a third of `cpu_seconds`."""
        configs, row_count = [*self.learners.values(), _BOOSTER] + [_TREE] * 12, len(self.labels)
        while row_count > _MIN_TRAIN_ROWS:
            half = replace(self.data, max_train_rows=row_count // 2)
            if 2 * sum(map(half.estimate_learner_seconds, configs)) < cpu_seconds / 3:
                break
            row_count = int(0.8 * row_count)
        return row_count

    def _start_round(self, index: int, max_rows: int, seed: int) -> Iterator[tuple[Key, LearnerConfig, list[Array]]]:
        """Append a round, and yield each experiment's key, config and training samples."""
        rng = np.random.default_rng([seed, index])
        splits, units = self.data.get_splits(0), self.data.splitter.get_bootstrap_units()
        units = np.arange(len(units)) if self.data.splitter.is_rolling else units  # those cover only validated rows
        # Time-ordered folds differ in size, so only the last of them is used.
        train, test = splits[index % len(splits) if self.data.splitter.folds_are_exchangeable else -1]
        train = train[np.argsort(rng.random(units.max() + 1)[units[train]], kind="stable")][:max_rows]
        is_first_half = np.isin(units[train], units[train[: len(train) // 2]])
        halves, sample_weight = [train[is_first_half], train[~is_first_half]], self.data.dataset.sample_weight
        test = subsample_indices(test[sample_weight[test] > 0], _MAX_TEST_ROWS)
        total_weight = sample_weight[test].sum() * (2 if self.data.class_count == 2 else 1)
        self.rounds.append(Round(len(train), test, sample_weight[test] / total_weight))
        for name, config in self.learners.items():
            yield ("learner", name), config, halves
        for depth in DEPTHS:
            yield ("depth", depth), LearnerConfig.from_family("tree", max_depth=depth), halves
        for fraction in ROW_FRACTIONS:
            yield ("rows", fraction), _BOOSTER, [train[: self.rounds[-1].count_rows(fraction)]]
        yield ("members", "tree"), _TREE, [rng.choice(halves[0], len(halves[0])) for _ in range(MEMBER_COUNTS[-1])]

    def record_result(self, result: JobResult) -> None:
        """Keep only the errors. After the first round, a job that timed out is discarded."""
        (split, key), results = self._job_keys.pop(result.job), self.active.pop(result.job).get_ordered_results()
        is_timed_out = any(each.status is not TaskStatus.COMPLETE for each in results)
        if result.error:
            self.failures[key] = result.error
        elif result.is_complete and (split is self.rounds[0] or not is_timed_out):
            split.errors[key] = np.array(select_stages(results)[1]) - self.labels[split.test]

    def get_rounds(self, *keys: Key) -> list[Round]:
        """Return the rounds in which all the experiments `keys` completed."""
        return [split for split in self.rounds if all(key in split.errors for key in keys)]

    def decompose_losses(self, kind: str, column: str, values: Iterable[str | float]) -> Iterator[dict]:
        for value in values:
            if rounds := self.get_rounds(key := (kind, value)):
                terms = pd.DataFrame([split.decompose_loss(key, self.true_errors) for split in rounds])
                yield {column: value, **terms.mean()}

    def compute_learning_curve(self) -> Iterator[Record]:
        if rounds := self.get_rounds(*[("rows", fraction) for fraction in ROW_FRACTIONS]):
            for fraction in ROW_FRACTIONS:
                loss = fmean(split.compute_loss(split.errors["rows", fraction]) for split in rounds)
                yield {"rows": fmean(split.count_rows(fraction) for split in rounds), "error": loss}

    def compute_member_curve(self) -> Iterator[Record]:
        if rounds := self.get_rounds(key := ("members", "tree")):
            for count in MEMBER_COUNTS:
                loss = fmean(split.compute_loss(split.errors[key], count) for split in rounds)
                yield {"members": float(count), "error": loss}

    def compare_learners(self, left: str, right: str) -> dict[str, str | float]:
        """Return the correlation of two learners' errors, and the relative gain of their best convex combination."""
        keys, grams = [("learner", left), ("learner", right)], []
        for split in self.get_rounds(*keys):
            errors = [split.errors[key][0] for key in keys]
            grams.append([[split.compute_product(first, second) for second in errors] for first in errors])
        (left_loss, product), (_, right_loss) = gram = np.mean(grams, axis=0)
        weight = np.clip((right_loss - product) / max(left_loss + right_loss - 2 * product, 1e-300), 0, 1)
        weights, min_loss = np.array([weight, 1 - weight]), min(left_loss, right_loss)
        correlation = product / max(math.sqrt(left_loss * right_loss), 1e-300)
        gain = 1 - weights @ gram @ weights / min_loss if min_loss else 0.0
        return {"left": left, "right": right, "correlation": correlation, "gain": gain}
