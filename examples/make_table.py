"""Write train.csv and test.csv to a directory: synthetic subscribers, and whether each one left."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def make_subscriber_table(row_count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    plan = rng.choice(["basic", "family", "business"], row_count, p=[0.5, 0.3, 0.2])
    fee = (rng.lognormal(3, 0.3, row_count) * np.where(plan == "business", 2.5, 1)).round(2)
    hours = rng.gamma(2, 8, row_count).round(1)
    region = rng.integers(40, size=row_count)
    days = rng.integers(1500, size=row_count)
    mood = rng.choice(["all fine", "slow again", "billed twice", "great help"], row_count)
    topic = rng.choice(["the app", "my router", "the invoice", "streaming", "support", "the new plan"], row_count)
    risk = (
        np.log(fee / (hours + 2)) + np.sin(region) + days / 1000 + 1.2 * np.isin(mood, ["slow again", "billed twice"])
    )
    return pd.DataFrame(
        {
            "id": np.arange(1, row_count + 1),
            "plan": plan,
            "fee": fee,
            "hours": np.where(rng.random(row_count) < 0.05, np.nan, hours),
            "region": [f"R{number}" for number in region],
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
            "last_message": [f"{a} with {b}, day {c}" for a, b, c in zip(mood, topic, rng.integers(1, 29, row_count))],
            "left": np.where(rng.logistic(1.5 * (risk - 2.5)) > 0, "yes", "no"),
        }
    )


if __name__ == "__main__":
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "example")
    directory.mkdir(exist_ok=True)
    table = make_subscriber_table(4000)
    table[:3000].to_csv(directory / "train.csv", index=False)
    table[3000:].to_csv(directory / "test.csv", index=False)
