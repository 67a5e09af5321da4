"""Select the portfolio from recorded pools, and evaluate the selection leave-one-task-out.

Each step adds the config that lowers the ensemble's held-out loss most for its cost, on average over the tables.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
from recordings import Pool, load_pools
from tasks import compute_geometric_mean

from autostack.parsing.parser import TableParser

PORTFOLIO_PATH = Path(__file__).parents[1] / "autostack" / "search" / "portfolio.json"
CONFIGS = json.loads(Path(__file__).with_name("pool.json").read_text())
FALLBACK = "lightgbm"  # it must work on any table
SIZE = 20
MAX_GAIN = 0.04  # so that one table cannot decide
MIN_GAIN = 0.0002


@cache
def compute_log_test_loss(pool: Pool, names: frozenset[str]) -> float:
    task = pool.data.tasks[0]
    labels = task.target.encode_labels(pool.test.labels, TableParser({})).astype(task.scorer.labels.dtype)
    return float(
        np.log(task.data.loss.compute_row_losses(labels, pool.predict_ensemble(sorted(names), "dense")).mean())
    )


def select_configs(pools: list[Pool], size: int) -> dict[str, float]:
    def compute_cost(name: str) -> float:
        return np.median(
            [pool.recordings[name].learner_seconds / pool.recordings[FALLBACK].learner_seconds for pool in pools]
        )

    def compute_gain(name: str) -> float:
        names = frozenset(selected)
        gains = [compute_log_test_loss(pool, names) - compute_log_test_loss(pool, names | {name}) for pool in pools]
        return np.clip(gains, -0.005, MAX_GAIN).mean()

    selected = {FALLBACK: MAX_GAIN}
    while len(selected) < size:
        gains = {name: compute_gain(name) for name in CONFIGS if name not in selected}
        best = max(gains, key=lambda name: gains[name] / (1 + compute_cost(name)) ** 0.5)
        selected[best] = float(f"{max(gains[best], 2 * MIN_GAIN):.2g}")
    return selected


def evaluate_selection(pools: list[Pool], max_size: int) -> None:
    def compute_ratio(pool: Pool, names: list[str]) -> float:
        error, fallback_error = (pool.compute_test_error(pool.predict_ensemble(each)) for each in (names, [FALLBACK]))
        return error / fallback_error

    orders = {pool: list(select_configs([other for other in pools if other is not pool], max_size)) for pool in pools}
    for size in range(2, max_size + 1, 2):
        ratio = compute_geometric_mean([compute_ratio(pool, orders[pool][:size]) for pool in pools])
        print(f"{size} members selected without the table: {ratio:.3f} of {FALLBACK}'s held-out error")
    print(f"the whole pool: {compute_geometric_mean([compute_ratio(pool, list(CONFIGS)) for pool in pools]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pools", type=Path, nargs=2, help="one of small tables and one of large, recorded without --test"
    )
    parser.add_argument("--write", action="store_true", help="replace the package's first-layer portfolio")
    parser.add_argument("--evaluate", type=int, default=0, metavar="SIZE", help="leave-one-task-out, up to this size")
    args = parser.parse_args()
    pool_lists = [load_pools(directory) for directory in args.pools]
    selections = [select_configs(pools, SIZE) for pools in pool_lists]
    gains = {name: [each.get(name, MIN_GAIN) for each in selections] for name in selections[0] | selections[1]}
    print(*gains.items(), sep="\n")
    if args.write:
        portfolios = json.loads(PORTFOLIO_PATH.read_text())
        portfolios["first_layer"] = [
            {"name": name, "gains": pair, "config": CONFIGS[name]} for name, pair in gains.items()
        ]
        lists = [
            f' "{key}": [\n  ' + ",\n  ".join(map(json.dumps, entries)) + "\n ]" for key, entries in portfolios.items()
        ]
        PORTFOLIO_PATH.write_text("{\n" + ",\n".join(lists) + "\n}\n")
    for pools in pool_lists if args.evaluate else []:
        evaluate_selection(pools, args.evaluate)


if __name__ == "__main__":
    main()
