"""One recipe with fixed trial counts on threads and on Dask workers, and how much of a fit is serial."""

import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
from distributed import Client
from scale import generate_table

from autostack import AutoStackClassifier, Layer, Recipe

ADDRESS = "tcp://127.0.0.1:18786"
DASK = [sys.executable, "-m", "dask"]
RECIPE = Recipe([Layer(["lightgbm", "xgboost", {"family": "lightgbm", "view": "engineered"}], trials=8)])
WARM_UP = Recipe([Layer(["lightgbm", "xgboost"])])


def main() -> None:
    table = generate_table(20_000, 20, 200, 1)
    labels = table.pop("y")

    def time_fit(name: str, **options) -> np.ndarray:
        start_time, cpu_seconds = time.perf_counter(), time.process_time()
        model = AutoStackClassifier(None, recipe=RECIPE, tracking=False, **options).fit(table, labels)
        seconds, own_seconds = time.perf_counter() - start_time, time.process_time() - cpu_seconds
        print(f"{name}: {seconds:.1f} s, of which this process computed for {own_seconds:.1f} s", flush=True)
        return model.predict_proba(table)

    expected = time_fit("threads")
    with ExitStack() as exit_stack:

        def start_process(*arguments: str) -> None:
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = exit_stack.enter_context(
                subprocess.Popen([*DASK, *arguments, *options], stderr=subprocess.DEVNULL)
            )
            exit_stack.callback(process.terminate)

        start_process("scheduler", "--port", ADDRESS.rpartition(":")[2])
        client = exit_stack.enter_context(Client(ADDRESS))
        for workers in (1, 2):
            start_process("worker", ADDRESS, "--nthreads", "1")
            client.wait_for_workers(workers)
            warm_up = AutoStackClassifier(None, recipe=WARM_UP, tracking=False, cluster=ADDRESS)
            warm_up.fit(table[:300], labels[:300])  # workers outlive a fit, so their imports are not timed
            print("The same predictions:", np.array_equal(time_fit(f"{workers} workers", cluster=ADDRESS), expected))


if __name__ == "__main__":
    main()
