"""Drift warnings, reason codes and monotone constraints, on a directory of tasks."""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from run import time_call
from tasks import Table, compute_error, read_specs, read_split

from autostack import AutoStackClassifier, AutoStackRegressor
from autostack.analysis.explanation import compute_shapley_values
from autostack.analysis.reasons import get_explained_outputs
from autostack.model.drift_check import check_drift

REASON_ROWS, CHECKED_ROWS, REFERENCE_REPEATS = 100_000, 200, 2


def fit_table(train: Table, seconds: float, **options):
    estimator = AutoStackRegressor if train.task_type == "regression" else AutoStackClassifier
    return estimator(seconds, tracking=False, **options).fit(train.features, train.labels)


def measure_drift(train: Table, test: Table, seconds: float) -> dict:
    """The most important numeric column is scaled and shifted, and the most important column is blanked."""
    estimator, rows = fit_table(train, seconds), test.features
    model, names = estimator._result.model, [name for name, _ in estimator._result.report.importance]
    number = next(name for name in names if rows[name].dtype.kind in "if")
    changes = {"unchanged": {}, "scaled": {number: 100 * rows[number]}, "blanked": {names[0]: np.nan}}
    changes["shifted"], result = {number: rows[number] + rows[number].std()}, {}
    for label, columns in changes.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            estimator.predict(rows.assign(**columns))
        result[label] = any(word in str(each.message) for each in caught for word in ("drifted", "every value"))
    encoded = model.encode_frame(rows)
    return result | {
        "time_share": time_call(lambda: check_drift(model, encoded)) / time_call(lambda: model.predict(rows))
    }


def measure_reasons(train: Table, test: Table, seconds: float) -> dict:
    """The reference is the mean of the stack's sampled Shapley values over several runs."""
    estimator, rows = fit_table(train, seconds), test.features.sample(REASON_ROWS, replace=True, random_state=0)
    model, outputs = estimator._result.model, []
    elapsed = time_call(lambda: outputs.append(estimator.get_reasons(rows, 3)))
    table = pd.concat([model.parse_frame(rows.head(CHECKED_ROWS))] * REFERENCE_REPEATS, ignore_index=True)
    classes = list(map(get_explained_outputs, model.stacks, model.predict(table)))
    values = compute_shapley_values(model, table, classes, math.inf)[0].reshape(REFERENCE_REPEATS, CHECKED_ROWS, -1)
    agreement = np.mean(table.columns[np.abs(values.mean(axis=0)).argmax(axis=1)] == outputs[0].reason_1[:CHECKED_ROWS])
    return {"seconds": elapsed, "fidelity": outputs[0].attrs["fidelity"], "agreement": agreement}


def measure_monotone(train: Table, test: Table, seconds: float, column: str) -> dict:
    """Test errors for two classes, with the second class rising in `column`."""
    from lightgbm import LGBMClassifier

    options = {"pos_label": max(train.labels)}
    models = {
        "free": fit_table(train, seconds, **options),
        "monotone": fit_table(train, seconds, monotone={column: 1}, **options),
    }
    errors = {name: model.predict_proba(test.features) for name, model in models.items()}
    categories = dict.fromkeys(train.features.select_dtypes(exclude="number"), "category")
    booster = LGBMClassifier(monotone_constraints=[int(name == column) for name in train.features], verbosity=-1)
    errors["lightgbm"] = booster.fit(train.features.astype(categories), train.labels).predict_proba(
        test.features.astype(categories)
    )
    return {name: compute_error("binary", test.labels, each) for name, each in errors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["drift", "reasons", "monotone"])
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--column", nargs=1, default=[], help="the constrained column")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    measure = {"drift": measure_drift, "reasons": measure_reasons, "monotone": measure_monotone}[args.measure]
    for spec in read_specs(args.tasks, args.only):
        train, test = (read_split(args.tasks, spec, split) for split in ("train", "test"))
        print(spec["name"], measure(train, test, args.seconds, *args.column), flush=True)


if __name__ == "__main__":
    main()
