"""A generated panel of many daily series: the command line's time, memory and error, and the time of the features."""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scale import run_command

from autostack.schema.series import to_time_numbers
from autostack.series.features import get_feature_layout, write_features
from autostack.series.grid import TimeGrid
from autostack.series.panel import Panel

DAY_COUNT, HORIZON, STORE_COUNT = 100, 14, 30


def generate_panel(series_count: int) -> pd.DataFrame:
    """Poisson sales with a size, a drifting level, a weekly pattern by store, and promotions."""
    rng, shape = np.random.default_rng(0), (series_count, DAY_COUNT + HORIZON)
    stores, items = np.arange(series_count) % STORE_COUNT, np.arange(series_count) // STORE_COUNT
    weekly = rng.normal(0, 0.2, (STORE_COUNT, 7))[stores][:, np.arange(shape[1]) % 7]
    promotions, drift = rng.random(shape) < 0.1, rng.normal(0, 0.03, shape).cumsum(axis=1)
    sales = rng.poisson(np.exp(rng.normal(2, 1, (series_count, 1)) + drift + weekly + 0.4 * promotions))
    columns = {"store": stores.repeat(shape[1]), "item": items.repeat(shape[1])}
    columns["date"] = np.tile(pd.date_range("2024-01-01", periods=shape[1]), series_count)
    return pd.DataFrame(columns | {"promotion": promotions.ravel().astype(int), "sales": sales.ravel()})


def time_features(table: pd.DataFrame) -> float:
    times, key_codes = to_time_numbers(table.date.to_numpy()), table[["store", "item"]].to_numpy()
    grid, start_time = TimeGrid.from_times(times, True), time.perf_counter()
    periods = grid.to_periods(times)
    panel = Panel.from_rows(grid, HORIZON, key_codes, periods, table[["sales"]].to_numpy(float))
    rows = panel.get_rows(key_codes, periods).draw_origins(0)
    write_features(rows, np.empty((len(table), len(get_feature_layout(rows).columns)), np.float32))
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--series", type=int, default=30_000)
    parser.add_argument("--seconds", type=int, default=300)
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    os.chdir(args.directory)
    table = generate_panel(args.series)
    is_future = table.date >= table.date[DAY_COUNT]
    train, test = table[~is_future], table[is_future]
    for rows in (train.head(len(train) // divisor) for divisor in (100, 10, 1)):
        print(f"Features of {len(rows):,} rows: {time_features(rows):.2f} s", flush=True)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    print("Fit:", run_command("fit", "train.csv", "--target", "sales", "--time-limit", args.seconds, "--out", "model"))
    print("Predict:", run_command("predict", "model", "test.csv", "--out", "predictions.csv"))
    naive = np.tile(train.sales.to_numpy().reshape(-1, DAY_COUNT)[:, -7:], HORIZON // 7).ravel()
    for name, predictions in {"autostack": pd.read_csv("predictions.csv").sales, "seasonal naive": naive}.items():
        print(f"RMSE of {name}: {np.sqrt(np.mean((test.sales.to_numpy() - predictions) ** 2)):.3f}")


if __name__ == "__main__":
    main()
