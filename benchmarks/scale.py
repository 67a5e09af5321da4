"""Large generated tables, as tasks for run.py; and the time and memory of the command line on them."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

SHAPES = {"long": (1_000_000, 50, 200), "wide": (10_000, 2000, 200), "levels": (400_000, 12, 100_000)}
TEST_ROWS, STREAMED_ROWS = 100_000, 10_000_000


def generate_table(rows: int, columns: int, levels: int, seed: int) -> pd.DataFrame:
    """Two categories and many numbers. The label depends on both categories and on up to 20 of the numbers."""
    parameter_rng, rng = np.random.default_rng(0), np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, columns - 2)).round(3)
    shop, kind = rng.integers(levels, size=rows), rng.integers(6, size=rows)
    used = numbers[:, parameter_rng.permutation(columns - 2)[:20]]
    odds = used @ parameter_rng.normal(0, 0.25, used.shape[1]) + parameter_rng.normal(0, 0.7, levels)[shop]
    odds += used[:, 0] * used[:, 1] + np.sin(2 * used[:, 2]) + (kind - 2.5) * (used[:, 3] > 0.3) / 2 - abs(used[:, 4])
    table = pd.DataFrame(numbers).add_prefix("x")
    names = {"shop": "s" + pd.Series(shop).astype("str"), "kind": np.array(list("abcdef"))[kind]}
    return table.assign(**names, y=(rng.logistic(odds) > 0).astype(int))


def write_tables(directory: Path) -> None:
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    for name, (rows, *shape) in SHAPES.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        for seed, (split, count) in enumerate({"train": rows, "test": min(rows, TEST_ROWS)}.items(), 1):
            with pa.output_stream(directory / name / f"{split}.csv") as stream:
                pyarrow.csv.write_csv(pa.table(generate_table(count, *shape, seed)), stream, options)
    (directory / "index.json").write_text(
        json.dumps([{"name": name, "target": "y", "task": "binary"} for name in SHAPES])
    )


def run_command(*arguments: object) -> str:
    start_time = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "autostack", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.monotonic() - start_time:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def time_fit(directory: Path, name: str, seconds: int) -> None:
    os.chdir(directory / name)
    costs = run_command("fit", "train.csv", "--target", "y", "--time-limit", seconds, "--out", "model")
    print(f"{name}: {costs}", flush=True)
    run_command("evaluate", "model", "test.csv")


def time_streaming(directory: Path, name: str, model: str) -> None:
    os.chdir(directory / name)
    header, *rows = Path("test.csv").read_text().splitlines(keepends=True)
    for count in (STREAMED_ROWS // 10, STREAMED_ROWS):
        with open("many.csv", "w") as file:
            file.writelines([header, *["".join(rows)] * (count // len(rows))])
        print(f"{count:,} rows: {run_command('predict', model, 'many.csv', '--out', 'out.csv', '--proba')}", flush=True)
    Path("many.csv").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("step", choices=["write", "fit", "stream"])
    parser.add_argument("--table", choices=SHAPES, default="long")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--model", default="model")
    args = parser.parse_args()
    if args.step == "write":
        write_tables(args.directory)
    elif args.step == "fit":
        time_fit(args.directory, args.table, args.seconds)
    else:
        time_streaming(args.directory, args.table, args.model)


if __name__ == "__main__":
    main()
