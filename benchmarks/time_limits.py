"""How long commands take, start-up included, on shapes that make a time limit hard to keep."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def generate_numbers(row_count: int, column_count: int, class_count: int = 2) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)).round(4)
    y = X[:, :5].sum(axis=1) + X[:, 0] * X[:, 1] + rng.normal(size=row_count)
    labels = np.char.add("c", pd.qcut(y, class_count, labels=False).astype(str)) if class_count else y
    return pd.concat([pd.DataFrame(X).add_prefix("x"), pd.Series(labels, name="y")], axis=1)


def generate_texts(row_count: int, word_count: int) -> pd.DataFrame:
    frequencies = 1 / np.arange(1, 30_001)
    ids = np.random.default_rng(0).choice(len(frequencies), (row_count, word_count), p=frequencies / frequencies.sum())
    texts = [" ".join(f"w{index}" for index in row) for row in ids.tolist()]
    return pd.DataFrame({"text": texts, "y": np.isin(ids, (50, 90)).sum(axis=1) > 2})


FIT = "fit t.csv --target y --out m --no-tracking"
CASES = {  # each table's commands, with their limits
    "150 x 4,000": (lambda: generate_numbers(150, 4000), [(FIT, 60)]),
    "300 x 2,000": (lambda: generate_numbers(300, 2000), [("inspect t.csv", None), (FIT, 6)]),
    "30 x 19,999": (lambda: generate_numbers(30, 19_999), [(FIT, 5), (FIT, 25)]),
    "2,000 x 500": (lambda: generate_numbers(2000, 500), [(FIT, 8), *(("explain m t.csv", limit) for limit in (3, 6))]),
    "10,000 texts of 500 words": (lambda: generate_texts(10_000, 500), [(FIT, 5), (FIT, 10)]),
    "10,000 x 20, 1,000 classes": (lambda: generate_numbers(10_000, 20, 1000), [(FIT, 5), (FIT, 15)]),
    "4,300 x 12, `multi-layer`": (lambda: generate_numbers(4300, 12), [(f"{FIT} --recipe multi-layer", 15)]),
    "200,000 x 10": (lambda: generate_numbers(200_000, 10, 0), [(FIT, 15), ("distill m t.csv --no-tracking", 6)]),
    "3,900 x 85, with tracking": (lambda: generate_numbers(3900, 85), [(FIT.removesuffix(" --no-tracking"), 10)]),
}


def main() -> None:
    print("| Table | Command | Limit, s | Took, s |\n|---|---|---|---|")
    for name, (generate_table, commands) in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            generate_table().to_csv(Path(directory) / "t.csv", index=False)
            for command, limit in commands:
                arguments = [*command.split(), *(["--time-limit", str(limit)] if limit else [])]
                start_time = time.monotonic()
                result = subprocess.run(
                    [sys.executable, "-m", "autostack", *arguments], cwd=directory, capture_output=True, text=True
                )
                seconds = time.monotonic() - start_time
                if result.returncode and "time_limit" not in result.stderr.splitlines()[-1]:
                    raise RuntimeError(result.stderr)
                outcome = ", refused" if result.returncode else ""
                print(f"| {name} | `{arguments[0]}` | {limit or ''} | {seconds:.1f}{outcome} |", flush=True)


if __name__ == "__main__":
    main()
