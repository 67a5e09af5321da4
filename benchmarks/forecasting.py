"""Tasks whose test rows come later: the error without options, over the claimed one, and interval coverage."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from tasks import compute_error, read_specs, read_split

from autostack import AutoStackRegressor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help='those with "kind": "time" are run')
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--forecast-model")
    parser.add_argument("--only", nargs="+", metavar="TASK")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Validation assumes")
    print("| Task | Seconds | RMSE | Over claimed | 90% intervals cover | Leading members |\n" + 6 * "|---" + "|")
    for spec in read_specs(args.tasks, args.only):
        if spec.get("kind") != "time":
            continue
        train, test = (read_split(args.tasks, spec, split) for split in ("train", "test"))
        model, start_time = AutoStackRegressor(args.seconds, forecast_model=args.forecast_model), time.monotonic()
        model.fit(train.features, train.labels)
        seconds = time.monotonic() - start_time
        error = compute_error("regression", test.labels, model.predict(test.features))
        lower, upper = model.predict_interval(test.features, 0.9).T
        coverage = np.mean((lower <= test.labels) & (test.labels <= upper))
        members = ", ".join(
            f"{row.name} {row.weight:.2f}" for row in model.leaderboard_.nlargest(4, "weight").itertuples()
        )
        cells = [
            spec["name"],
            f"{seconds:.0f}",
            f"{error:.5g}",
            f"{error / model.score_:.2f}",
            f"{coverage:.0%}",
            members,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
