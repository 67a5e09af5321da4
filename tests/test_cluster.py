"""A real scheduler and real worker processes, on loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster, Status, get_worker
from distributed.comm import CommClosedError
from helpers import get_free_port, make_estimator, make_panel, make_table, run_quick_fit, write_table
from sklearn.linear_model import LogisticRegression

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.execution import cluster, cluster_worker

pytestmark = pytest.mark.slow

FAST_PARAMS = {"learning_rate": 0.3}
TUNED_RECIPE = Recipe(
    [
        Layer(
            [
                {"family": "lightgbm", "view": "engineered", "params": FAST_PARAMS},
                {"family": "xgboost", "params": FAST_PARAMS},
            ],
            trials=4,
        ),
        Layer(["linear"], keep="always"),
    ],
    folds=3,
    refit=True,
)


def start_cluster(worker_count, **options):
    return LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as local_cluster, Client(local_cluster, set_as_default=False) as connected:
        yield connected


def get_uploads(client):
    return [name for name in client.cluster.scheduler.worker_plugins if name.startswith("autostack")]


def test_cluster_matches_threads_when_worker_is_killed(client, monkeypatch):
    table, y = make_table()
    expected = make_estimator(recipe=TUNED_RECIPE).fit(table, y)
    submit, futures, upload_keys = client.submit, [], []

    def submit_and_kill(*arguments, **options):
        future = submit(*arguments, **options)
        futures.append(future)
        upload_keys.append(arguments[2])
        if futures.index(future) == 4:  # two threads submit at once, so len(futures) can skip a value
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        return future

    monkeypatch.setattr(client, "submit", submit_and_kill)
    model = make_estimator(recipe=TUNED_RECIPE, cluster=client).fit(table, y)
    np.testing.assert_array_equal(model.predict_proba(table), expected.predict_proba(table))
    assert model.score_ == expected.score_ and not model._result.report.warnings
    assert len(futures) > 12 and len(set(upload_keys[:12])) == 1 and not get_uploads(client)


def test_cluster_forecast_matches_threads(client):
    recipe = Recipe([Layer(["linear", {"family": "linear", "level": "calendar"}, "seasonal_naive"])], combiner="mean")
    models = [make_estimator("regression", recipe, time_column="date", cluster=each) for each in (client, None)]
    np.testing.assert_allclose(*(model.fit(*make_panel()).forecast().y for model in models), rtol=1e-6)


def test_fit_command_accepts_scheduler_address(client):
    table, _ = write_table()
    run_quick_fit("--cluster", client.scheduler.address, "--time-limit", "none", "--out", "model")
    expected = make_estimator().fit(*make_table()).predict_proba(table)
    np.testing.assert_allclose(load("model").predict_proba(table), expected)


def test_uploads_are_deleted_when_client_disconnects(client):
    with Client(client.scheduler.address, set_as_default=False) as second_client:
        second_client.register_plugin(cluster_worker.CleanupPlugin())
        second_client.register_plugin(cluster_worker.DataPlugin(f"autostack-{second_client.id}-0", [1]))
        assert get_uploads(client)
    for _ in range(100):
        if get_uploads(client):
            time.sleep(0.05)
    assert not get_uploads(client)


def test_fit_continues_locally_when_cluster_is_lost(client, monkeypatch):
    table, y = make_table()
    with Client(client.scheduler.address, set_as_default=False) as second_client:
        upload = cluster.DaskExecutor._upload_once
        monkeypatch.setattr(
            cluster.DaskExecutor, "_upload_once", lambda *arguments: (upload(*arguments), second_client.close())[0]
        )
        with pytest.warns(AutoStackWarning, match="cluster was lost"):
            model = make_estimator(cluster=second_client, n_jobs=1).fit(table, y)
    np.testing.assert_array_equal(model.predict_proba(table), make_estimator().fit(table, y).predict_proba(table))


class ShutdownSimulator(LogisticRegression):
    """On a worker, it drops the uploaded data during the fit, as a shutdown does, and trains on reversed labels."""

    def fit(self, X, y):
        if not cluster_worker._uploads:
            return super().fit(X, y)
        for name, plugin in list(get_worker().plugins.items()):
            if name.startswith("autostack"):
                plugin.teardown(None)
        return super().fit(X, y[::-1])


def test_fold_interrupted_by_worker_shutdown_is_retried(client):
    table, y = make_table()
    recipe = Recipe([Layer([ShutdownSimulator()])], folds=3)
    expected = make_estimator(recipe=recipe).fit(table, y)
    np.testing.assert_array_equal(make_estimator(recipe=recipe, cluster=client).fit(table, y).oof_, expected.oof_)


def test_missing_scheduler_missing_workers_and_version_mismatch_raise(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT", 1)
    with pytest.raises(InputError, match="Is `dask scheduler` running"):
        make_estimator(cluster=f"tcp://127.0.0.1:{get_free_port()}").fit(*make_table())
    (metadata := Path("other/autostack-9.9.dist-info")).mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: autostack\nVersion: 9.9\n")
    with start_cluster(0) as empty_cluster:
        with pytest.raises(InputError, match="no workers"):
            make_estimator(cluster=empty_cluster.scheduler_address).fit(*make_table())
        command = [
            sys.executable,
            "-m",
            "dask",
            "worker",
            empty_cluster.scheduler_address,
            "--no-nanny",
            "--no-dashboard",
        ]
        with subprocess.Popen([*command, "--host", "127.0.0.1"], env=os.environ | {"PYTHONPATH": "other"}) as worker:
            try:
                empty_cluster.wait_for_workers(1, 60)
                with pytest.raises(InputError, match="version 9.9 of autostack"):
                    make_estimator(cluster=empty_cluster.scheduler_address).fit(*make_table())
            finally:
                worker.kill()


def call_after_connecting(monkeypatch, function):
    initialize = cluster.DaskExecutor.__init__
    monkeypatch.setattr(cluster.DaskExecutor, "__init__", lambda *arguments: (initialize(*arguments), function())[0])


def set_worker_status(status, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = False  # or the memory monitor would resume it
    dask_worker.status = status


def test_fit_continues_locally_when_workers_are_paused(client, monkeypatch):
    monkeypatch.setattr(cluster, "_MAX_STALL_TIMEOUT", 0.1)
    call_after_connecting(monkeypatch, lambda: client.run(set_worker_status, Status.paused))
    try:
        with pytest.warns(AutoStackWarning, match="no worker started a fold"):
            model = make_estimator(cluster=client).fit(*make_table())
    finally:
        client.run(set_worker_status, Status.running)
    np.testing.assert_array_equal(model.oof_, make_estimator().fit(*make_table()).oof_)
    assert not get_uploads(client)


def test_fit_continues_locally_when_scheduler_ends_during_preparation(client, monkeypatch):
    with Client(client.scheduler.address, set_as_default=False) as second_client:
        call_after_connecting(monkeypatch, second_client.close)
        with pytest.warns(AutoStackWarning, match="cluster was lost"):
            model = make_estimator(cluster=second_client).fit(*make_table())
    np.testing.assert_array_equal(model.oof_, make_estimator().fit(*make_table()).oof_)


def test_cluster_is_kept_when_a_worker_drops_during_the_upload(client, monkeypatch):
    scheduler, failures = client.cluster.scheduler, [CommClosedError("the worker dropped")]
    broadcast = scheduler.broadcast

    async def broadcast_or_fail(*, msg, **options):
        if msg["op"] == "plugin-add" and failures:
            raise failures.pop()
        return await broadcast(msg=msg, **options)

    monkeypatch.setattr(scheduler, "broadcast", broadcast_or_fail)
    model = make_estimator(cluster=client).fit(*make_table())
    assert not failures and not model._result.report.warnings and not get_uploads(client)
