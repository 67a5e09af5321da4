"""Fit the configs of pool.json on each table, and record their predictions and times for replay.py and portfolio.py.

Each config is fitted on every fold and on all rows. The leading members of the ensemble are also recorded at a higher
fidelity and with further seeds. Without --test, 30% of the training file is held out and the test file is never read.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from recordings import Pool
from tasks import Table, iter_builtin_tables, read_specs, read_split

from autostack.config import FitConfig
from autostack.execution.factory import open_executor
from autostack.execution.replay import RecordedPredictor, Recording
from autostack.learners.family import PROMOTION_FIDELITY
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.search.jobs import Job
from autostack.search.loop import run_jobs
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldTask
from autostack.stacking.learner_config import LearnerConfig

PROMOTED_COUNT, REPLICATE_COUNT, MIN_FIDELITY = 4, 3, 0.2


class Recorder:
    def __init__(self, pool: Pool, executor, max_fold_seconds: float) -> None:
        self.pool, self.executor, self.max_fold_seconds = pool, executor, max_fold_seconds
        self.data, self.candidates, self.view_seconds = pool.data.tasks[0].data, {}, {}
        self.test_features = pool.data.schema.encode_table(TableParser(get_columns(pool.test.features)))

    def predict_test(self, model) -> RecordedPredictor:
        predictions = model.predict(model.view.transform(self.test_features), None, is_last_batch=True)
        return RecordedPredictor(predictions, model.predictor.estimate_latency())

    def record_folds(self, name: str, config: LearnerConfig, max_seconds: float) -> None:
        data = self.data
        tasks = [
            FoldTask(data, config, 0, fold, fold, max_learner_seconds=max_seconds) for fold in range(data.fold_count)
        ]
        results = run_jobs([job := Job(tasks, time.monotonic() + 3600)], self.executor)[job].get_ordered_results()
        candidate = self.candidates[name] = Candidate(name, 1, config).add_repeat(tasks, results)
        seconds = np.median([(result.learner_seconds, result.view_seconds) for result in results], axis=0)
        view_seconds = self.view_seconds[config.view] = max(seconds[1], self.view_seconds.get(config.view, 0))
        predictor, candidate.fold_models = self.predict_test(candidate.fold_models[0]), []
        times = float(seconds[0]), float(view_seconds), 0.0
        self.pool.recordings[name] = Recording(config, candidate.oof, candidate.best_stage, *times, predictor, [])

    def record_refits(self, names: list[str], index: int) -> None:
        candidates, jobs = [self.candidates[name] for name in names], []
        for each in candidates:
            jobs.append(Job([FoldTask(self.data, each.config, index, None, index, last_stage=each.refit_stage)]))
        results = run_jobs(jobs, self.executor)
        for candidate, job in zip(candidates, jobs):
            result, recording = results.pop(job).fold_results[0], self.pool.recordings[candidate.name]
            recording.refit_predictors.append(self.predict_test(result.get_model(candidate.refit_stage)))
            recording.refit_seconds = min(result.learner_seconds, recording.refit_seconds or np.inf)

    def get_leading_names(self) -> list[str]:
        scorer, names = self.pool.data.tasks[0].scorer, list(self.candidates)
        oofs = [self.candidates[name].oof for name in names]
        weights = scorer.fit_ensemble("auto", oofs, scorer.get_covered_rows(oofs)).weights
        return [names[index] for index in np.argsort(-weights) if weights[index]]

    def record_pool(self, configs: dict[str, LearnerConfig]) -> None:
        for name, config in configs.items():
            config = config if config.transform in self.data.target_transforms else replace(config, transform="none")
            fidelity = np.clip(self.max_fold_seconds / self.data.estimate_learner_seconds(config), MIN_FIDELITY, 1)
            self.record_folds(name, config.scale_fidelity(float(fidelity)), 2 * self.max_fold_seconds)
        for name in self.get_leading_names()[:PROMOTED_COUNT]:
            recording = self.pool.recordings[name]
            promoted = recording.config.scale_fidelity(PROMOTION_FIDELITY)
            if promoted.params != recording.config.params and recording.learner_seconds < self.max_fold_seconds / 2:
                self.record_folds(f"{name}+", promoted, 2 * self.max_fold_seconds)
        self.record_refits(list(self.candidates), 0)
        for index in range(1, REPLICATE_COUNT):
            self.record_refits(self.get_leading_names(), index)


def split_table(table: Table, max_rows: int) -> tuple[Table, Table]:
    rows = np.random.default_rng(0).permutation(len(table.labels))
    train, held_out = np.split(rows, [min(max_rows, int(0.7 * len(rows)))])
    return table.select_rows(train), table.select_rows(held_out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--only", nargs="+", metavar="TASK")
    parser.add_argument("--test", action="store_true", help="predict each task's test file, to compare with real runs")
    parser.add_argument("--builtin", type=int, metavar="SCALE", help="add scikit-learn's tables, and generated ones")
    parser.add_argument("--max-rows", type=int, default=30_000, help="without --test, the most rows to fit on")
    parser.add_argument("--max-fold-seconds", type=float, default=3.0, help="slower configs get a lower fidelity")
    args = parser.parse_args()
    entries = json.loads(Path(__file__).with_name("pool.json").read_text())
    configs = {name: LearnerConfig.from_family(**entry) for name, entry in entries.items()}
    pairs = [split_table(table, args.max_rows) for table in iter_builtin_tables(args.builtin)] if args.builtin else []
    for spec in read_specs(args.tasks, args.only):
        train = read_split(args.tasks, spec, "train")
        pairs.append((train, read_split(args.tasks, spec, "test")) if args.test else split_table(train, args.max_rows))
    args.output_directory.mkdir(exist_ok=True)
    with open_executor(FitConfig(), print) as executor:
        for train, test in pairs:
            start_time, pool = time.monotonic(), Pool(train, test, {})
            Recorder(pool, executor, args.max_fold_seconds).record_pool(configs)
            pool.save(args.output_directory)
            print(f"{train.name}: {time.monotonic() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    main()
