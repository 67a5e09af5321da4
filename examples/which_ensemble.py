"""Measure the bias and variance of each kind of ensemble, and print a Markdown table.

The data come from a known function, so every fit has an independent training set.
"""

import argparse
import time

import numpy as np
from sklearn.datasets import make_friedman1

from autostack import AutoStackRegressor, Layer, Recipe


def make_single_recipe(family: str, **params) -> Recipe:
    return Recipe([Layer([{"family": family, "params": params}])], folds=2, combiner="mean", refit=True)


def make_bagged_recipe(family: str, **params) -> Recipe:
    return Recipe([Layer([{"family": family, "params": params}], resampling="bootstrap", samples=50)], combiner="mean")


# Each method's recipe, and the name of its baseline.
METHODS = {
    "deep tree": (make_single_recipe("tree"), None),
    "bagged trees": ("bagging", "deep tree"),
    "linear": (make_single_recipe("linear", alpha=0.0), None),
    "bagged linear": (make_bagged_recipe("linear", alpha=0.0), "linear"),
    "stump": (make_single_recipe("tree", max_depth=1), None),
    "boosted stumps": (make_single_recipe("lightgbm", num_leaves=2, learning_rate=0.3), "stump"),
    "gbdt": ("gbdt", "deep tree"),
    "stacking": ("stacking", "gbdt"),
    "multi-layer": ("multi-layer", "gbdt"),
}


def measure_recipe(recipe, row_count: int, draw_count: int) -> tuple[float, float, float, float]:
    """Return the squared bias, the variance, the fit time in seconds on two cores, and the speed-up over one."""
    test_table, true_values = make_friedman1(2000, noise=0, random_state=0)
    predictions, seconds = [], []
    for draw in range(draw_count):
        table, y = make_friedman1(row_count, noise=1, random_state=1 + draw)
        model = AutoStackRegressor(time_limit=None, recipe=recipe, tracking=False, n_jobs=1 if draw == 1 else 2)
        start_time = time.perf_counter()
        predictions.append(model.fit(table, y).predict(test_table))
        seconds.append(time.perf_counter() - start_time)
    variance = np.var(predictions, axis=0, ddof=1).mean()
    bias = np.mean((np.mean(predictions, axis=0) - true_values) ** 2) - variance / draw_count
    return bias, variance, np.median(seconds[2:]), seconds[1] / np.median(seconds[2:])  # fit 0 includes the imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=4, help="number of training sets; at least 3")
    parser.add_argument("--methods", type=int, default=len(METHODS), help="number of leading methods to run")
    args = parser.parse_args()
    print("| Method | Against | Bias² | Variance | Change in bias² | Change in variance | Seconds | Second core |")
    print("|---" * 8 + "|")
    results = {}
    for name, (recipe, baseline) in list(METHODS.items())[: args.methods]:
        bias, variance, seconds, speed_up = results[name] = measure_recipe(recipe, args.rows, args.draws)
        changes = [
            f"{results[name][index] / results[baseline][index] - 1:+.0%}" if baseline else "" for index in (0, 1)
        ]
        cells = [name, baseline or "", f"{bias:.2f}", f"{variance:.2f}", *changes, f"{seconds:.2f}", f"{speed_up:.1f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
