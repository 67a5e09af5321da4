"""Run the search policy on recorded pools, at any time limit and worker count, without fitting anything.

`busy` is the workers' time in tasks over the whole limit, so a search that converges early counts as idle afterwards.
`duration` and `dispatch` are the fractions of the limit until the search ended, and on the dispatching thread.
`duplicate` and `cancelled` are fractions of the busy time; `ReplayExecutor` defines them.
"""

import argparse
import ast
import time
from pathlib import Path

import pandas as pd
from recordings import Pool, load_pools
from tasks import compute_geometric_mean

from autostack.execution.replay import ReplayExecutor
from autostack.search.parameters import PolicyParameters
from autostack.search.replay import replay_search
from autostack.stacking.recipe import load_recipe
from autostack.utils.resources import limit_library_threads

OVERHEAD_FRACTION = 0.09  # of a real run's worker time, which goes to imports, logging and fitting ensembles


def replay_pool(pool: Pool, time_limit: float, worker_count: int, parameters: PolicyParameters, clock=float) -> dict:
    task, recipe, seconds = pool.data.tasks[0], load_recipe("default"), time_limit * (1 - OVERHEAD_FRACTION)
    executor = ReplayExecutor(list(pool.recordings.values()), worker_count, clock)
    result = replay_search(task, recipe, executor, seconds, parameters)
    duration = executor.get_time() / seconds
    return {
        "error": pool.compute_test_error(result.test_predictions),
        "candidates": len(result.search.candidates),
        "busy": executor.busy_seconds / seconds / worker_count,
        "duration": duration,
        "dispatch": executor.dispatch_seconds / seconds,
        "duplicate": executor.duplicate_seconds / executor.busy_seconds,
        "cancelled": executor.cancelled_seconds / executor.busy_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", type=Path, help="the output directory of record_pool.py")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="fields of PolicyParameters")
    parser.add_argument("--free-dispatch", action="store_true", help="deterministic: the policy takes no time")
    parser.add_argument("--results", type=Path, help="real runs to compare with, as run.py writes them")
    args = parser.parse_args()
    parameters = PolicyParameters(
        **{name: ast.literal_eval(value) for name, value in (pair.split("=") for pair in args.set)}
    )
    arguments = args.seconds, args.workers, parameters, float if args.free_dispatch else time.thread_time
    table = pd.DataFrame({pool.train.name: replay_pool(pool, *arguments) for pool in load_pools(args.pools)}).T
    if args.results:
        real = pd.read_csv(args.results).query(f"system == 'autostack' and budget_s == {args.seconds}")
        table["over_real"] = table.error / real.groupby("task").error.apply(compute_geometric_mean)
    print(table.to_string(float_format="{:.4g}".format))
    errors = table.filter(["error", "over_real"])
    print("Geometric means:", errors.apply(compute_geometric_mean).round(5).to_dict())
    print("Means:", table.drop(columns=errors.columns).mean().round(3).to_dict())


if __name__ == "__main__":
    with limit_library_threads():
        main()
