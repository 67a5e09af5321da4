import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest
from helpers import (
    COMMAND,
    QUICK_RECIPE,
    get_free_port,
    make_estimator,
    make_table,
    run_cli,
    run_cli_json,
    run_server,
    write_quick_recipe,
    write_table,
)
from mlflow import MlflowClient
from mlflow.utils.autologging_utils import autologging_integration, safe_patch
from sklearn.linear_model import LogisticRegression

from autostack import AutoStackWarning, InputError, Layer, Recipe, compare, load
from autostack.learners import FAMILIES
from autostack.storage.directory import load_result
from autostack.tracking.tracker import Tracker

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")]
PASSWORD = "s3cret-password"


@pytest.fixture
def uri():
    yield f"sqlite:///{Path('mlflow.db').resolve()}"
    mlflow.set_tracking_uri(None)


def list_runs(uri, experiment="autostack"):
    client = MlflowClient(uri)
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def read_all_files(directory):
    """Return the bytes of every file but source code, with model parts also unpacked."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and path.suffix != ".py"]
    archives = [zipfile.ZipFile(path) for path in paths if path.suffix == ".bin"]
    entries = [archive.read(name) for archive in archives for name in archive.namelist()]
    return b"".join([*map(Path.read_bytes, paths), *entries])


def test_fit_logs_a_parent_run_with_layers_trials_and_a_model(uri):
    Path("mlflow.yaml").write_text("experiment: churn\ntags: {team: growth}\n")
    table, y = make_table("multiclass")
    table["count"] = np.arange(300) % 7
    recipe = Recipe([Layer(["linear"], trials=2), Layer(["linear"])], folds=3, description="long " * 2000)
    model = make_estimator(recipe=recipe, tracking=True, metric="map@3").fit(table, y)

    runs = {run.info.run_name: run for run in list_runs(uri, "churn")}
    parent = runs["custom"]
    assert parent.info.run_id == model.run_id_ and parent.data.tags["team"] == "growth"
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert parent.data.metrics["score"] == parent.data.metrics["map_at_3"] == model.score_
    assert parent.data.params["data_fingerprint"] != parent.data.params["folds_fingerprint"]
    assert parent.inputs.dataset_inputs[0].dataset.digest == parent.data.params["data_fingerprint"]
    assert [runs[f"layer {n}"].data.tags["mlflow.parentRunId"] for n in (1, 2)] == [model.run_id_] * 2
    trial = next(run for name, run in runs.items() if name.startswith("trial"))
    assert trial.data.tags["mlflow.parentRunId"] == runs["layer 1"].info.run_id

    mlflow.set_tracking_uri(uri)
    assert len(mlflow.artifacts.load_text(f"{parent.info.artifact_uri}/params/recipe_yaml.txt")) > 10_000
    logged = MlflowClient(uri).load_table(parent.info.experiment_id, "leaderboard.json", [model.run_id_])
    assert logged.name.tolist() == model.leaderboard_.name.tolist()
    retyped = table.astype({"count": float, "c": "category"})
    retyped.loc[0, "count"] = np.nan
    served = mlflow.pyfunc.load_model(f"runs:/{model.run_id_}/model")
    np.testing.assert_array_equal(served.predict(retyped), model.predict(retyped))
    np.testing.assert_allclose(served.predict(retyped, params={"proba": True}), model.predict_proba(retyped))
    mlflow.register_model(f"runs:/{model.run_id_}/model", "churn")
    for source in (f"runs:/{model.run_id_}/model", "models:/churn/1", model.run_id_):
        np.testing.assert_array_equal(load(source).predict(table), model.predict(table))


def test_active_run_of_the_caller_is_unchanged(uri):
    mlflow.set_tracking_uri(uri)
    with mlflow.start_run() as caller_run:
        ids = {make_estimator(tracking=True).fit(*make_table()).run_id_ for _ in range(2)}
        assert mlflow.active_run() is caller_run and mlflow.get_tracking_uri() == uri
        assert not mlflow.get_run(caller_run.info.run_id).data.metrics
    assert len(ids) == 2
    assert {run.info.run_id for run in list_runs(uri) if "mlflow.parentRunId" not in run.data.tags} == ids


def test_four_logging_processes_create_one_store_concurrently(uri):
    make_estimator().fit(*make_table()).save("model")
    trackers = [Tracker() for _ in range(4)]
    for tracker in trackers:
        tracker.start_run("concurrent")
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda tracker: tracker.log_model(Path("model")), trackers))
    for tracker in trackers:
        tracker.close()
    assert len(ids) == 4 and ids <= {run.info.run_id for run in list_runs(uri) if run.info.status == "FINISHED"}


def test_unavailable_server_does_not_lose_the_model(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    for is_listening in (False, True):
        with socket.socket() as mock:
            mock.bind(("127.0.0.1", 0))
            if is_listening:
                mock.listen()
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:{PASSWORD}@127.0.0.1:{mock.getsockname()[1]}")
            with pytest.warns(AutoStackWarning, match=r"could not be logged.*ada:\*\*\*@") as records:
                model = make_estimator(tracking=True).fit(*make_table())
        model.save("model")
        assert model.run_id_ is None
        assert PASSWORD not in str(records[0].message) and PASSWORD.encode() not in read_all_files("model")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run_id = run_cli("log", "model").stdout.strip()
    assert MlflowClient(uri).get_run(run_id).data.metrics["score"] == model.score_
    assert load("model").run_id_ == run_id


class PasswordEchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.end_headers()
        self.wfile.write(f"Wrong password {PASSWORD}".encode())

    def log_message(self, *arguments):
        pass


def test_server_errors_do_not_show_the_password(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), PasswordEchoHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:{PASSWORD}@127.0.0.1:{server.server_port}")
        predict_arguments = ["predict", "models:/churn/1", "test.csv", "--out", "predictions.csv"]
        results = [run_cli("compare", status=2), run_cli(*predict_arguments, status=2), run_cli("ui")]
        with pytest.raises(InputError, match=r"Wrong password \*\*\*") as raised:
            compare()
        server.shutdown()
    for text in [*(result.stderr for result in results), "".join(traceback.format_exception(raised.value))]:
        assert "ada:***@" in text and PASSWORD not in text


def test_invalid_settings_file_does_not_show_the_password():
    Path("mlflow.yaml").write_text(f"tracking_uri: {'x' * 50}://ada:{PASSWORD}: @127.0.0.1")
    message = run_cli("compare", status=2).stderr
    assert "mlflow.yaml is not valid YAML" in message and PASSWORD not in message


def test_ui_keeps_the_password_out_of_command_lines_and_server_errors():
    """The server refuses the URI's scheme with an error that quotes the URI."""
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"unknown://ada:{PASSWORD}@127.0.0.1/runs"}
    command = [*COMMAND, "ui", "--port", str(get_free_port())]
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        while not (command_lines := [each.cmdline() for each in process.children() if "server" in each.cmdline()]):
            assert process.poll() is None
            time.sleep(0.01)
        output = process.communicate(timeout=120)[0]
    assert PASSWORD not in str(command_lines) + output
    assert "***@127.0.0.1" in output and process.returncode


def test_logged_model_holds_no_training_data_and_outlives_its_run(uri):
    table, y = make_table("regression")
    table = table.assign(key=[f"patient-{index}" for index in range(300)], y=y)
    table.to_csv("train.csv", index=False)
    for name in ("uv.lock", "pyproject.toml"):
        Path(name).write_text("# private-project")
    fit_options = ["--target", "y", "--id", "key", "--recipe", write_quick_recipe()]
    run_id = run_cli_json("fit", "train.csv", *fit_options)["run_id"]
    local, source = load("model"), "models:/prices/1"
    (package,) = Path("mlruns").glob("**/models/*/artifacts")
    (evidence,) = Path("mlruns").glob(f"**/{run_id}/artifacts/evidence")
    sample_rows = load_result(Path("model")).model.background["x1"].tobytes()
    for content in (b"patient-17", y.to_numpy().tobytes(), local.oof_.tobytes(), sample_rows, b"strays", b"train.csv"):
        assert content in read_all_files(evidence) and content not in read_all_files(package)
    assert b"private-project" not in read_all_files("mlruns")

    mlflow.set_tracking_uri(uri)
    mlflow.register_model(f"runs:/{run_id}/model", "prices")
    commands = [
        ["blend", source, "model", "--no-tracking"],
        ["explain", source, "train.csv", "--time-limit", 0],
        ["predictions", source, "--out", "files"],
        ["distill", source, "train.csv", "--no-tracking", "--time-limit", 2],
    ]
    np.testing.assert_array_equal(load(source).oof_, local.oof_)
    for arguments in commands:
        run_cli(*arguments, warning="no better")
    assert compare([source]).run_id.tolist() == [run_id]

    MlflowClient(uri).delete_run(run_id)
    shutil.rmtree(evidence.parent)
    (model := load(source)).save("copy")
    for each in (model, load("copy"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict_interval(table), local.predict_interval(table))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(source).predict(table), local.predict(table))
    for arguments in commands:
        assert f"artifacts of MLflow run {run_id}" in run_cli(*arguments, status=2).stderr


def test_run_on_a_tracking_server_is_served_with_the_local_predictions(monkeypatch):
    table, _ = write_table()
    port = get_free_port()
    with run_server([*COMMAND, "ui", "--port", port], port) as address:
        Path("client").mkdir()
        monkeypatch.chdir("client")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        run_id = run_cli_json("fit", "../train.csv", "--target", "y", "--recipe", write_quick_recipe())["run_id"]
        expected_recipe, source = QUICK_RECIPE.model_copy(update={"name": "quick"}).to_yaml(), f"runs:/{run_id}/model"
        assert MlflowClient(address).get_run(run_id).data.params["recipe_yaml"] == expected_recipe
        assert run_cli_json("evaluate", source, "../train.csv")["score"] > 0.9
        np.testing.assert_array_equal(load(source).oof_, load("model").oof_)
        port = get_free_port()
        serve = [sys.executable, "-m", "mlflow", "models", "serve", "-m", source, "--env-manager", "local"]
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        with run_server([*serve, "--host", "127.0.0.1", "--port", port], port, env=os.environ | path) as model_address:
            rows = table.head(20).assign(x2=[None, *table.x2[1:20]])
            body = {"dataframe_split": json.loads(rows.to_json(orient="split", index=False)), "params": {"proba": True}}
            request = urllib.request.Request(
                f"{model_address}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            predictions = json.load(urllib.request.urlopen(request))["predictions"]
    np.testing.assert_allclose([[row["a"], row["b"]] for row in predictions], load("model").predict_proba(rows))


def test_failed_trial_leaves_no_run_open(uri, monkeypatch):
    family, recipe = FAMILIES["lightgbm"], Recipe([Layer(["lightgbm"], trials=2)], folds=2)
    monkeypatch.setitem(FAMILIES, "lightgbm", replace(family, suggest_params=lambda trial: {"num_leaves": 1}))
    with pytest.warns(AutoStackWarning, match="trial.* failed"):
        model = make_estimator(recipe=recipe, tracking=True).fit(*make_table())
    assert [trial["state"] for trial in model.layers_.trials[0]] == ["failed"] * 2
    assert [run.info.status for run in list_runs(uri)] == ["FINISHED"] * 2


def test_ui_does_not_show_the_password_of_an_invalid_database_uri(monkeypatch):
    """The unescaped password makes the URI invalid, and the parser's error quotes part of it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://ada:x@127.0.0.1:{PASSWORD}@127.0.0.1/runs")
    message = run_cli("ui", status=2).stderr
    assert "Cannot open the store" in message and PASSWORD not in message


@pytest.mark.filterwarnings("ignore:.*cannot be saved")
def test_autologging_ignores_the_members_and_resumes_afterwards():
    """Patching one class as MLflow does is much faster than `mlflow.sklearn.autolog()`."""
    logged = []

    class LoggedEstimator(LogisticRegression):
        def fit(self, X, y):
            return super().fit(X, y)

    def log_fit(original, *arguments):
        logged.append(arguments)
        return original(*arguments)

    autolog = autologging_integration("example")(lambda disable=False, silent=False: None)
    autolog()
    safe_patch("example", LoggedEstimator, "fit", log_fit)
    make_estimator(recipe=Recipe([Layer([LoggedEstimator()])], folds=2)).fit(*make_table())
    assert not logged
    LoggedEstimator().fit([[0], [1]], [0, 1])
    assert len(logged) == 1
