"""Replay variants of the search policy, to find the rules that change nothing and the values that gain.

Each argument is a field of PolicyParameters with the values to try: `budget_gain=0.005,0.02`. `change` is the mean
change in test error over tasks, in percent. `held_out` is that of the value which the other tasks select.
"""

import argparse
import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
from recordings import load_pools
from replay import replay_pool

from autostack.search.parameters import PolicyParameters
from autostack.utils.resources import limit_library_threads


def compute_log_errors(pools, budgets, parameters: PolicyParameters):
    return np.log([[replay_pool(pool, *budget, parameters)["error"] for budget in budgets] for pool in pools])


def describe_changes(changes) -> str:
    return f"{changes.mean():+.3f} ± {changes.std(ddof=1) / np.sqrt(len(changes)):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", type=Path, help="the output directory of record_pool.py")
    parser.add_argument("variants", nargs="+", metavar="NAME=VALUES")
    parser.add_argument("--budgets", nargs="+", default=["10x2", "60x2", "60x16", "3600x64"], metavar="SECONDSxWORKERS")
    args = parser.parse_args()
    pools, budgets = load_pools(args.pools), [tuple(map(int, each.split("x"))) for each in args.budgets]
    default = PolicyParameters(prior_trial_gain=0.0)  # a replayed trial only duplicates a recorded config
    reference = compute_log_errors(pools, budgets, default)
    for name, text in (variant.split("=") for variant in args.variants):
        changes = [np.zeros(len(pools))]
        for value in ast.literal_eval(f"[{text}]"):
            differences = 100 * (compute_log_errors(pools, budgets, replace(default, **{name: value})) - reference)
            changes.append(differences.mean(axis=1))
            counts = f"{np.count_nonzero(differences)} of {differences.size} replays differ"
            by_budget = differences.mean(axis=0).round(3)
            print(f"{name}={value}: change {describe_changes(changes[-1])}, by budget {by_budget}, {counts}")
        table = np.array(changes)
        selected = (table.sum(axis=1, keepdims=True) - table).argmin(axis=0)
        print(f"{name}: held_out {describe_changes(table[selected, np.arange(len(pools))])}", flush=True)


if __name__ == "__main__":
    with limit_library_threads():
        main()
