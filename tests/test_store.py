"""Tracking stores that are moved, outdated, full, slow or limited."""

import json
import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import numpy as np
import pytest
from helpers import make_estimator, make_table, run_cli
from mlflow import MlflowClient
from mlflow.store.entities import PagedList
from tracking_helpers import get_empty_database, log_directory

from autostack import InputError, Layer, Recipe, compare, load
from autostack.tracking import database, store
from autostack.tracking.settings import Settings
from autostack.tracking.timing import LoggingTimes
from autostack.tracking.tracker import Tracker

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    recipe = Recipe([Layer(["linear"], trials=3)], folds=2)
    make_estimator(recipe=recipe).fit(*make_table(rows=100)).save(path := tmp_path_factory.mktemp("model"))
    return path


def register_model(run_id, uri):
    client = MlflowClient(uri, uri)
    model_id = client.get_run(run_id).outputs.model_outputs[0].model_id
    client.create_registered_model("m")
    client.create_model_version("m", client.get_logged_model(model_id).artifact_location, run_id)


@pytest.mark.slow
def test_store_of_the_settings_file_is_used_and_the_environment_is_restored(directory, monkeypatch):
    Path("a%20b c/runs").mkdir(parents=True)
    monkeypatch.chdir("a%20b c")
    Path("mlflow.yaml").write_text("tracking_uri: sqlite:///runs/x.db?timeout=30")
    run_id = log_directory(directory, database="runs/x.db")
    register_model(run_id, store.prepare_store(Settings(tracking_uri="sqlite:///runs/x.db"), False).tracking_uri)
    environment = dict(os.environ)
    for source in (run_id, "models:/m/1"):
        np.testing.assert_array_equal(load(source).oof_, load(directory).oof_)
    assert compare().run_id.tolist() == [run_id] and dict(os.environ) == environment
    assert sorted(os.listdir()) == ["mlflow.yaml", "runs"] and os.listdir("..") == ["a%20b c"]


@pytest.mark.slow
def test_copied_project_uses_its_own_artifacts(directory, monkeypatch, tmp_path):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    register_model(run_id := log_directory(directory), f"sqlite:///{tmp_path}/old/mlflow.db")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    monkeypatch.chdir(tmp_path / "new")
    new_run_id = log_directory(directory)
    assert Path("mlruns", new_run_id).is_dir() and not Path("../old/mlruns", new_run_id).exists()
    shutil.rmtree(tmp_path / "old")
    for source in (run_id, "models:/m/1"):
        np.testing.assert_array_equal(load(source).oof_, load(directory).oof_)


@pytest.mark.slow
def test_deleted_experiment_stays_deleted_and_has_a_successor(directory):
    Path("mlflow.db").write_bytes(get_empty_database())
    client, replies = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}"), []
    client.delete_experiment(client.create_experiment("autostack"))
    run_id = log_directory(directory, send_reply=lambda **fields: replies.append(fields))
    assert "'autostack-2'" in replies[0]["warnings"][0] and compare().run_id.tolist() == [run_id]
    assert client.get_experiment_by_name("autostack").lifecycle_stage == "deleted"


@pytest.mark.parametrize("statement", ["DROP TABLE webhooks", "UPDATE alembic_version SET version_num = 'other'"])
def test_database_of_another_version_is_refused_and_unchanged(directory, statement):
    Path("mlflow.db").write_bytes(get_empty_database())
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        connection.execute(statement)
    content = Path("mlflow.db").read_bytes()
    assert "mlflow db upgrade" in run_cli("compare", status=2).stderr
    with pytest.raises((InputError, mlflow.MlflowException), match="mlflow db upgrade"):
        log_directory(directory)
    assert Path("mlflow.db").read_bytes() == content


def test_file_store_is_refused_with_a_message(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("runs").resolve().as_uri())
    assert "Cannot read the runs at file:" in run_cli("compare", status=2).stderr


def test_database_is_not_left_half_created(monkeypatch):
    def fill_disk(engine):
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE experiments (name TEXT)")
        raise OSError("No space left on device")

    monkeypatch.setattr(database, "_initialize_tables", fill_disk)
    with pytest.raises(OSError, match="No space"):
        store.prepare_store(Settings(), may_create=True)
    assert set(os.listdir()) <= {"mlflow.db.lock"} and "no runs yet" in run_cli("compare", status=2).stderr


def test_paging_passes_an_empty_page_and_stops_at_a_repeated_token(monkeypatch):
    Path("mlflow.db").write_bytes(get_empty_database())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    next_tokens, tokens = iter(["a", "b", "b"]), []

    def search_runs(*arguments, page_token, **options):
        tokens.append(page_token)
        return PagedList([], next(next_tokens))

    monkeypatch.setattr(MlflowClient, "search_runs", search_runs)
    assert "no runs yet" in run_cli("compare", status=2).stderr and tokens == [None, "a", "b"]


class LimitedServer(BaseHTTPRequestHandler):
    """A slow tracking server without logged models, which throttles the first request of each kind."""

    def handle_request(self):
        server, path = self.server, self.path.partition("?")[0]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            status = 429 if path not in server.paths else 404 if "logged-models" in path else 200
            server.paths.append(path)
            server.active_count += 1
            server.max_active_count = max(server.max_active_count, server.active_count)
        time.sleep(0.05)
        with server.lock:
            server.active_count -= 1
        info = {"run_id": "1" * 32, "experiment_id": "1", "artifact_uri": "mlflow-artifacts:/run"}
        body = {"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}, "run": {"info": info}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if status == 200 else b"<html>")

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_run_is_logged_to_a_slow_throttling_server_without_logged_models(directory, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), LimitedServer) as server:
        server.lock, server.paths, server.active_count, server.max_active_count = threading.Lock(), [], 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        with closing(Tracker()) as tracker:
            tracker.start_run("run")
            tracker.wait_for_run_id()
            assert tracker.estimate_wait(0) > 10 * 0.1  # the run's creation took two requests
            assert tracker.log_model(directory) == "1" * 32
        server.shutdown()
    uploads = {path.partition("/run/")[2] for path in server.paths}
    assert {"model/MLmodel", "model/data/model/autostack.json", "report.html"} <= uploads
    assert len(set(server.paths)) < 30 and server.max_active_count > 4


def test_estimated_wait_includes_only_the_start_up_that_will_be_left():
    slow, started = LoggingTimes(False, import_seconds=6), LoggingTimes(False, import_seconds=6, request_seconds=0.01)
    assert slow.estimate_wait(7, 60) == started.estimate_wait(7, 0) < 1.5
    assert slow.estimate_wait(7, 0) - slow.estimate_wait(9, 0) == pytest.approx(2)
