import io
import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from autostack import AutoStackClassifier, AutoStackRegressor, AutoStackWarning, Layer, Recipe
from autostack.cli.app import run_command

ROOT = Path(__file__).parents[1]
TASKS = ["binary", "multiclass", "regression"]
QUICK_RECIPE = Recipe([Layer([{"family": "lightgbm", "params": {"learning_rate": 0.3}}, "linear"])], folds=3)
SUBSAMPLING_WARNING = "time_limit allows"  # depends on the machine's speed
COMMAND = [sys.executable, "-m", "autostack"]


def make_table(task="binary", rows=300, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x1": random.normal(size=rows), "x2": random.normal(size=rows)}).round(4)
    table["c"] = random.choice(["red", "green", "blue"], rows)
    signal = 2 * table.x1 + np.abs(table.x2) + (table.c == "red") + 0.5 * random.normal(size=rows)
    if task == "regression":
        return table, signal.round(4).rename("y")
    edges = [1] if task == "binary" else [0, 2]
    return table, pd.Series(np.array(["a", "b", "c"])[np.searchsorted(edges, signal)], name="y")


def make_estimator(task="binary", recipe=QUICK_RECIPE, **options):
    kind = AutoStackRegressor if task == "regression" else AutoStackClassifier
    return kind(recipe=recipe, **({"time_limit": None, "tracking": False} | options))


def predict_outputs(model, table):
    return model.predict_proba(table) if hasattr(model, "predict_proba") else model.predict(table)


def write_table(path="train.csv", task="binary", rows=300, seed=0):
    table, y = make_table(task, rows, seed)
    table.assign(y=y).to_csv(path, index=False)
    return table, y


def write_quick_recipe():
    Path("quick.yaml").write_text(QUICK_RECIPE.to_yaml())
    return "quick.yaml"


def run_cli(*arguments, status=0, warning=None, in_subprocess=False):
    """Run a command. Any warning that does not match the pattern `warning` fails the test."""
    arguments = [*map(str, arguments)]
    if in_subprocess:
        result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    else:
        with (
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("always", AutoStackWarning)
            exit_status = run_command(arguments, time.monotonic())
        result = subprocess.CompletedProcess(arguments, exit_status, stdout.getvalue(), stderr.getvalue())
    assert result.returncode == status, result.stderr
    messages = [line for line in result.stderr.splitlines() if line.startswith("Warning: ")]
    assert all(re.search(warning or SUBSAMPLING_WARNING, line) or SUBSAMPLING_WARNING in line for line in messages), (
        messages
    )
    return result


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def run_quick_fit(*arguments, train="train.csv", **options):
    return run_cli_json(
        "fit", train, "--target", "y", "--recipe", write_quick_recipe(), "--no-tracking", *arguments, **options
    )


def get_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, port, path="/health", **options):
    """A server of our own on loopback, with all of its processes ended afterwards."""
    with open("server.log", "w") as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **options)
    try:
        for _ in range(240):
            assert process.poll() is None, Path("server.log").read_text()
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5).close()
                break
            except OSError:
                time.sleep(0.25)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
        process.wait()


def write_to_full_disk(path, root):
    path.write_bytes(b"partial")
    raise OSError(28, "No space left on device")


def make_panel(period_count=120, store_count=4, frequency="MS", seed=0, season=12):
    """Series of different sizes, each with a linear trend, a season and 2% noise."""
    rng = np.random.default_rng(seed)
    dates, steps = pd.date_range("2010-01-01", periods=period_count, freq=frequency), np.arange(period_count)
    table = pd.MultiIndex.from_product([[f"s{index}" for index in range(store_count)], dates], names=["store", "date"])
    shape = (1 + steps / 60) * (1 + 0.3 * np.sin(2 * np.pi * steps / season))
    labels = np.outer(10 * 2.0 ** (np.arange(store_count) % 5), shape).ravel() * rng.normal(1, 0.02, len(table))
    return table.to_frame(index=False), pd.Series(labels.round(3), name="y")
