"""A private leaderboard for each competition: a third of its training rows, hidden from `autostack submit`.

The directory holds index.json, a list of {name, id, targets, metric, sample_submission}, and a directory a competition.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from run import to_categorical
from sklearn import metrics

METRIC_NAMES = {
    "accuracy": "accuracy",
    "rmse of log": "rmsle",
    "rmsle": "rmsle",
    "multiclass log loss": "log_loss",
    "roc auc": "roc_auc",
    "mean column-wise roc auc": "roc_auc",
    "quadratic weighted kappa": "qwk",
}
SCORERS = {
    "accuracy": metrics.accuracy_score,
    "rmsle": metrics.root_mean_squared_log_error,
    "log_loss": metrics.log_loss,
    "roc_auc": metrics.roc_auc_score,
    "qwk": partial(metrics.cohen_kappa_score, weights="quadratic"),
}


def predict_baseline(metric: str, table: pd.DataFrame, y: pd.Series, private: pd.DataFrame) -> np.ndarray:
    """A default LightGBM, trained for the metric."""
    if metric == "rmsle":
        return np.expm1(lightgbm.LGBMRegressor(verbose=-1).fit(table, np.log1p(y)).predict(private)).clip(0)
    if metric == "qwk":
        return (
            lightgbm.LGBMRegressor(verbose=-1).fit(table, y).predict(private).round().clip(y.min(), y.max()).astype(int)
        )
    model = lightgbm.LGBMClassifier(verbose=-1).fit(table, y)
    if metric == "accuracy":
        return model.predict(private)
    return model.predict_proba(private)[:, 1 if metric == "roc_auc" else slice(None)]


def measure_competition(source: Path, spec: dict, seconds: int, directory: Path) -> str:
    metric, targets = METRIC_NAMES[spec["metric"]], spec["targets"]
    raw_table = pd.read_csv(source / "train.csv", dtype=str, keep_default_na=False)
    is_private = np.random.default_rng(0).permutation(len(raw_table)) < len(raw_table) // 3
    test_columns, sample = list(pd.read_csv(source / "test.csv")), pd.read_csv(source / spec["sample_submission"])
    raw_table[~is_private].to_csv(directory / "train.csv", index=False)
    raw_table.loc[is_private, test_columns].to_csv(directory / "test.csv", index=False)
    sample.iloc[[0] * is_private.sum()].assign(**{spec["id"]: raw_table[spec["id"]][is_private].to_numpy()}).to_csv(
        directory / "sample_submission.csv", index=False
    )
    command = [sys.executable, "-m", "autostack", "submit", ".", "--metric", metric, "--out", "ours.csv", "--json"]
    result = json.loads(
        subprocess.check_output([*command, "--time-limit", str(seconds)], cwd=directory, stderr=subprocess.DEVNULL)
    )

    train = pd.read_csv(source / "train.csv")
    table = train[test_columns].drop(columns=spec["id"])
    if not pd.api.types.is_numeric_dtype(train[spec["id"]]):  # the baseline gets a timestamp's parts too
        timestamps = pd.to_datetime(train[spec["id"]]).dt
        table = table.assign(
            year=timestamps.year, month=timestamps.month, weekday=timestamps.day_of_week, hour=timestamps.hour
        )
    table = to_categorical(table)
    baseline_predictions = [
        predict_baseline(metric, table[~is_private], train[target][~is_private], table[is_private])
        for target in targets
    ]
    labels, predictions = (
        train[targets][is_private].to_numpy().squeeze(),
        pd.read_csv(directory / "ours.csv").iloc[:, 1:].to_numpy().squeeze(),
    )
    score = SCORERS[metric]
    draws = np.random.default_rng(0).integers(len(labels), size=(200, len(labels)))
    private, error = score(labels, predictions), np.std([score(labels[draw], predictions[draw]) for draw in draws])
    z_score = abs(result["score"] - private) / np.hypot(error, result["score_error"])
    measurements = [
        result["score"],
        result["score_error"],
        private,
        error,
        score(labels, np.column_stack(baseline_predictions).squeeze()),
    ]
    return "| {} | {} | {:.4f} ± {:.4f} | {:.4f} ± {:.4f} | {:.4f} | {:.1f} |".format(
        spec["name"], metric, *measurements, z_score
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("competitions", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    print(
        "| Competition | Metric | Our estimate | Private | LightGBM, private | Standard errors apart |\n"
        + "|---" * 6
        + "|"
    )
    for spec in json.loads((args.competitions / "index.json").read_text()):
        with tempfile.TemporaryDirectory() as work_directory:
            print(
                measure_competition(args.competitions / spec["name"], spec, args.seconds, Path(work_directory)),
                flush=True,
            )


if __name__ == "__main__":
    main()
