"""Run one system on every task of a directory, each in a fresh process, and append the figures to a CSV.

Use a Python that has the system installed: AutoGluon needs an environment of its own.
The clock covers the system's import and its fit.
"""

import argparse
import importlib
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from tasks import Table, compute_error, read_specs, read_split

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}


class AutoStack:
    def __init__(self, task: Table, seconds: int, **options) -> None:
        package, self.is_regression = importlib.import_module("autostack"), task.task_type == "regression"
        estimator_class = package.AutoStackRegressor if self.is_regression else package.AutoStackClassifier
        self.model = estimator_class(time_limit=seconds, metric=METRICS[task.task_type], **options).fit(
            task.features, task.labels
        )
        self.claimed = 1 - self.model.score_ if task.task_type == "binary" else self.model.score_

    def save(self) -> None:
        self.model.save("saved")

    def predict(self, rows: pd.DataFrame):
        return self.model.predict(rows) if self.is_regression else self.model.predict_proba(rows)


class AutoGluon(AutoStack):
    """`best_quality` without Ray, so that folds are fitted in turn on all cores."""

    def __init__(self, task: Table, seconds: int, **options) -> None:
        self.is_regression = task.task_type == "regression"
        predictor = importlib.import_module("autogluon.tabular").TabularPredictor
        self.model = predictor(
            task.labels.name, task.task_type, METRICS[task.task_type], path="saved", verbosity=0
        ).fit(
            task.features.join(task.labels),
            presets="best_quality",
            time_limit=seconds,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
            ds_args={"memory_safe_fits": False},
            **options,
        )
        self.claimed = (task.task_type == "binary") - self.model.leaderboard().score_val.max()

    def save(self) -> None:
        self.model.clone_for_deployment("deployed", return_clone=False)
        self.model.persist()


class LightGBM(AutoStack):
    """The library's defaults."""

    def __init__(self, task: Table, seconds: int) -> None:
        lightgbm, self.is_regression = importlib.import_module("lightgbm"), task.task_type == "regression"
        estimator_class = lightgbm.LGBMRegressor if self.is_regression else lightgbm.LGBMClassifier
        self.model, self.claimed = estimator_class(verbose=-1).fit(to_categorical(task.features), task.labels), np.nan

    def save(self) -> None:
        self.model.booster_.save_model("saved")

    def predict(self, rows: pd.DataFrame):
        return super().predict(to_categorical(rows))


def to_categorical(table: pd.DataFrame) -> pd.DataFrame:
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    return table.astype(dict.fromkeys(texts, "category")).set_axis(range(table.shape[1]), axis=1)


SYSTEMS = {
    "autostack": AutoStack,
    "autostack-cuda": partial(AutoStack, device="cuda"),
    "autogluon-best": AutoGluon,
    "autogluon-no-trial": partial(AutoGluon, dynamic_stacking=False),
    "lightgbm": LightGBM,
}


def time_call(action) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def get_size_mb(model_path: Path) -> float:
    return sum(path.stat().st_size for path in [model_path, *model_path.rglob("*")] if path.is_file()) / 1e6


def measure_task(system: str, seconds: int, directory: Path, spec: dict) -> dict:
    train, test = read_split(directory, spec, "train"), read_split(directory, spec, "test")
    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        start_time, cpu_seconds = time.perf_counter(), sum(os.times()[:4])
        model = SYSTEMS[system](train, seconds)
        fit_seconds, cpu_seconds = time.perf_counter() - start_time, sum(os.times()[:4]) - cpu_seconds
        model.save()
        model_path = Path("deployed" if Path("deployed").exists() else "saved")
        error = compute_error(test.task_type, test.labels, model.predict(test.features))
        return {
            "task": spec["name"],
            "system": system,
            "budget_s": seconds,
            "error": error,
            "claimed": model.claimed,
            "fit_s": fit_seconds,
            "cores": cpu_seconds / fit_seconds,
            "batch_ms_per_1k": 1e6 * time_call(lambda: model.predict(test.features)) / len(test.features),
            "row_ms": 1e3 * np.median([time_call(lambda: model.predict(test.features[:1])) for _ in range(5)]),
            "disk_mb": get_size_mb(model_path),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("seconds", type=int)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", metavar="TASK")
    args = parser.parse_args()
    for spec in read_specs(args.tasks):
        if not args.only or spec["name"] in args.only:
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                row = executor.submit(measure_task, args.system, args.seconds, args.tasks.resolve(), spec).result()
            pd.DataFrame([row]).to_csv(args.out, mode="a", header=not args.out.exists(), index=False)
            print(row, flush=True)


if __name__ == "__main__":
    main()
