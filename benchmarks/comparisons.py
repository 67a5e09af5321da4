"""How often `compare` calls a difference real when only the seed differs, and how long it takes over 200 runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from tasks import read_specs, read_split

from autostack import AutoStackClassifier, AutoStackRegressor
from autostack.analysis.comparison import SIGNIFICANCE_LEVEL, compute_paired_p_value
from autostack.tracking.history import LoggedRun
from autostack.tracking.logger import get_pairing


def fit(task, recipe: str, seed: int, tracking: bool = False) -> LoggedRun:
    estimator_class = AutoStackRegressor if task.task_type == "regression" else AutoStackClassifier
    model = estimator_class(time_limit=None, recipe=recipe, random_state=seed, tracking=tracking).fit(
        task.features, task.labels
    )
    report = model._result.report
    return LoggedRun(model.run_id_, recipe, report.params, {"score": model.score_}, get_pairing(report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="+")
    args = parser.parse_args()
    tasks = [read_split(args.tasks, spec, "train") for spec in read_specs(args.tasks) if spec["name"] in args.names]
    by_seed = [[fit(task, "gbdt", seed) for seed in range(7)] for task in tasks]
    is_significant = [
        compute_paired_p_value(*pair) < SIGNIFICANCE_LEVEL for runs in by_seed for pair in combinations(runs, 2)
    ]
    print(f"Differences called real between seeds: {sum(is_significant)} of {len(is_significant)}")

    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        run_id, client = (
            fit(tasks[0], "gbdt", 0, tracking=True).run_id,
            MlflowClient(f"sqlite:///{work_directory}/mlflow.db"),
        )
        run = client.get_run(run_id)
        for _ in range(199):
            copy = client.create_run(run.info.experiment_id, tags=run.data.tags).info.run_id
            measurements = [Metric(key, value, 0, 0) for key, value in run.data.metrics.items()]
            client.log_batch(copy, measurements, [Param(*item) for item in run.data.params.items()])
            client.set_terminated(copy)
        start_time = time.perf_counter()
        lines = subprocess.check_output([sys.executable, "-m", "autostack", "compare"]).count(b"\n")
        print(f"compare printed {lines} lines in {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    main()
