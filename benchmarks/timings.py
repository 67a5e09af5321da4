"""Each feature's seconds through the command line, a Python program and a served model, start-up included."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from many_series import DAY_COUNT, generate_panel
from run import time_call
from summarize import format_markdown

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from make_table import make_subscriber_table

PORT, LIMIT = 18787, 15
READ = "from autostack import *; X = read_table('t.csv'); y = X.pop('fee'); "
FEATURES = {
    "inspect": ("inspect t.csv", ""),
    f"fit, {LIMIT} s limit": (
        f"fit t.csv --target fee --time-limit {LIMIT} --out model",
        f"AutoStackRegressor({LIMIT}).fit(X, y).save('other')",
    ),
    "predict": ("predict model t.csv --out p.csv", "load('model').predict(X)"),
    "intervals": ("predict model t.csv --out p.csv --interval 0.9", "load('model').predict_interval(X)"),
    "evaluate": ("evaluate model t.csv --by plan", "load('model').evaluate(X, y, by='plan')"),
    "reasons": ("predict model t.csv --out p.csv --reasons 3", "load('model').get_reasons(X, 3)"),
    "monitor": ("monitor model t.csv", "load('model').detect_drift(X)"),
    f"explain, {LIMIT} s limit": (
        f"explain model t.csv --time-limit {LIMIT}",
        f"load('model').explain(X, y, time_limit={LIMIT})",
    ),
    f"diagnose, {LIMIT} s limit": (
        f"diagnose t.csv --target fee --time-limit {LIMIT}",
        f"diagnose(X, y, time_limit={LIMIT})",
    ),
    f"distill, {LIMIT} s limit": (
        f"distill model t.csv --time-limit {LIMIT} --onnx --out student",
        f"load('model').distill(X, y, {LIMIT}, onnx=True)",
    ),
    "predict, student": ("predict student t.csv --out p.csv", "load('student').predict(X)"),
    "export": ("export student --out s.onnx", "load('student').export('s.onnx')"),
    "submit, saved model": ("submit . --model model --test test.csv --sample sample.csv --no-related", None),
    "blend": ("blend model other --out blend", "blend(['model', 'other'])"),
    "blend, untracked": ("blend model other --no-tracking", "blend(['model', 'other'], tracking=False)"),
    "compare": ("compare", "compare()"),
    "compare, directories": ("compare model other", "compare(['model', 'other'])"),
    "compare, test rows": ("compare model other --test t.csv", "compare(['model', 'other'], (X, y))"),
    f"fit, related, {LIMIT} s limit": (
        f"fit t.csv --target fee --related calls.csv:id --time-limit {LIMIT} --out linked",
        None,
    ),
    "predict, related": (
        "predict linked t.csv --related calls.csv --out p.csv",
        "load('linked').predict(X, related={'calls': read_table('calls.csv')})",
    ),
    f"fit, series, {LIMIT} s limit": (f"fit panel.csv --target sales --time-limit {LIMIT} --out series", None),
    "forecast": ("forecast series --out p.csv", "load('series').forecast()"),
}


def time_process(*arguments: str) -> float:
    return time_call(lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL))


def time_serving(table: pd.DataFrame) -> dict[str, float]:
    def send_request(rows: pd.DataFrame) -> None:
        body, headers = rows.to_csv(index=False).encode(), {"Content-Type": "text/csv"}
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{PORT}/invocations", body, headers)).read()

    from autostack import load

    command = ["-m", "mlflow", "models", "serve", "-m", f"runs:/{load('model').run_id_}/model", "-p", str(PORT)]
    start_time, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = psutil.Popen([sys.executable, *command, "-h", "127.0.0.1", "--env-manager", "local"], **quiet)
    try:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
                break
            time.sleep(0.1)
        send_request(table[:1])
        measurements = {"served: first response": time.perf_counter() - start_time}
        return measurements | {
            "served: one row": time_call(lambda: send_request(table[:1])),
            "served: all rows": time_call(lambda: send_request(table)),
        }
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def measure_features(rows: int) -> dict[str, dict[str, float]]:
    table = make_subscriber_table(rows, seed=7)
    table.to_csv("t.csv", index=False)
    table.drop(columns="fee").to_csv("test.csv", index=False)
    table[["id", "fee"]].to_csv("sample.csv", index=False)
    table[["id", "hours", "region"]].sample(5 * rows, replace=True, random_state=0).to_csv("calls.csv", index=False)
    generate_panel(rows // DAY_COUNT).drop(columns="promotion").to_csv("panel.csv", index=False)
    command, python = {}, {}
    for name, (arguments, program) in FEATURES.items():
        command[name] = time_process("-m", "autostack", *arguments.split())
        if program is not None:
            python[name] = time_process("-c", READ + program)
    return {f"command, {rows:,}": command | time_serving(table), f"Python, {rows:,}": python}


def main() -> None:
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    columns = {}
    for rows in map(int, sys.argv[1:] or (1000, 100_000)):
        with tempfile.TemporaryDirectory() as work_directory:
            os.chdir(work_directory)
            columns |= measure_features(rows)
    print(format_markdown(pd.DataFrame(columns).rename_axis("feature").reset_index()))


if __name__ == "__main__":
    main()
