"""What the engineered view, trials, repeats and a second layer each add.

Each step is a fit of its own without a time limit, on a sample of a task's training rows, scored on the others.
Multiclass tables are left out, since their boosters would take most of the time.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from record_pool import split_table
from tasks import Table, compute_error, compute_geometric_mean, read_specs, read_split

from autostack import AutoStackClassifier, AutoStackRegressor, AutoStackWarning, Layer, Recipe

BOOSTER = {"learning_rate": 0.15, "min_data_in_leaf": 10, "rounds": 300}
PLAIN = [{"family": "lightgbm", "params": BOOSTER}, {"family": "linear", "params": {"knots": 8}}]
MEMBERS = [
    *PLAIN,
    {
        "family": "lightgbm",
        "name": "view_lightgbm",
        "view": "engineered",
        "params": BOOSTER | {"feature_fraction": 0.2},
    },
    {"family": "linear", "name": "view_linear", "view": "engineered"},
]
STEPS = {
    "a booster and a linear model": [Layer(PLAIN)],
    "the engineered view": [Layer(MEMBERS)],
    "8 Optuna trials": [Layer(MEMBERS, trials=8)],
    "a second repeat": [Layer(MEMBERS, trials=8, repeats=2)],
    "a second layer, audited": [Layer(MEMBERS, trials=8, repeats=2), Layer(start_from_below=True)],
}


def compute_step_error(train: Table, held_out: Table, layers: list[Layer]) -> float:
    is_regression = train.task_type == "regression"
    model = (AutoStackRegressor if is_regression else AutoStackClassifier)(
        None, recipe=Recipe(layers, folds=6), tracking=False
    )
    model.fit(train.features, train.labels)
    predictions = (model.predict if is_regression else model.predict_proba)(held_out.features)
    return compute_error(train.task_type, held_out.labels, predictions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", AutoStackWarning)
    specs = [spec for spec in read_specs(args.tasks) if spec["task"] != "multiclass"]
    pairs = [split_table(read_split(args.tasks, spec, "train"), args.rows) for spec in specs]
    errors = np.array([[compute_step_error(*pair, layers) for layers in STEPS.values()] for pair in pairs])
    for step, ratios in zip(STEPS, (errors / errors[:, :1]).T):
        print(f"| {step} | {compute_geometric_mean(ratios):.3f} | {np.median(ratios):.3f} |")


if __name__ == "__main__":
    main()
