"""Limits, memory, threads and processes."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import joblib
import numpy as np
import pyarrow
import pytest
from helpers import ROOT, make_estimator, make_table, run_cli, run_quick_fit, write_quick_recipe, write_table
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.cli.app import run_command
from autostack.model.ensemble import Ensemble
from autostack.model.member import StackFeatures
from autostack.schema.matrix import FeatureMatrix
from autostack.utils import limits, resources
from autostack.utils.devices import get_jax_device
from autostack.utils.paths import resolve_path

PYTHON_PATH = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
# The expected error message, by oversized file.
LIMIT_MESSAGES = {
    "columns.csv": "Too many columns",
    "classes.csv": "Too many classes",
    "cell.csv": "Too many characters",
    "compressed.csv.zst": "Too many uncompressed bytes",
    "long.yaml": "Too many bytes",
    "aliases.yaml": "aliases",
}


def write_oversized_files():
    Path("columns.csv").write_text((",".join(f"c{n}" for n in range(5 * limits.MAX_COLUMNS)) + "\n") * 3)
    Path("classes.csv").write_text("x,y\n" + "".join(f"{n % 7},c{n // 4}\n" for n in range(40 * limits.MAX_CLASSES)))
    Path("cell.csv").write_text("x,y\n" + "1,2\n" * 300 + "1," + "x" * 10 * limits.MAX_FIELD_CHARACTERS + "\n")
    frame = pyarrow.compress(bytes(2**24), "zstd", asbytes=True)
    Path("compressed.csv.zst").write_bytes(frame * (2 * limits.MAX_UNCOMPRESSED_BYTES // 2**24))
    Path("long.yaml").write_text("#" * 10 * limits.MAX_RECIPE_BYTES)
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    Path("aliases.yaml").write_text("a0: &a0 [1]\n" + aliases)


def assert_oversized_files_are_rejected():
    for name, message in LIMIT_MESSAGES.items():
        arguments = ["train.csv", "--recipe", name] if name.endswith(".yaml") else [name]
        stderr = run_cli("fit", *arguments, "--target", "y", "--no-tracking", status=2).stderr
        assert message in stderr, stderr


@pytest.mark.slow
def test_oversized_input_is_rejected_within_memory_and_cpu_limits():
    """All cases share one process, because its imports take longer than they do."""
    write_table()
    write_oversized_files()
    program = "import test_resources; test_resources.assert_oversized_files_are_rejected()"
    command = ["bash", "-c", 'ulimit -d 3000000 -t 60 && exec "$@"', "-", sys.executable, "-c", program]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": PYTHON_PATH}, check=True)


def test_wide_stack_features_are_reduced_to_ensemble_prediction():
    predictions = [np.full((10, 200), 1 / 200)] * 5
    stack_features = StackFeatures(list("abcde"), False, Ensemble.from_weights(np.full(5, 0.2)), False)
    assert stack_features.transform(FeatureMatrix.from_numbers(np.zeros((10, 3))), predictions)[0].values.shape == (
        10,
        200,
    )


class ConcurrencyRecorder(LogisticRegression):
    """Records the number of concurrent fits and of BLAS threads."""

    lock, running, observations = threading.Lock(), [], []

    def fit(self, X, y):
        with self.lock:
            self.running.append(self)
            blas_threads = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
            self.observations.append((len(self.running), blas_threads))
        time.sleep(0.15)
        self.running.remove(self)
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "expected_concurrency"), [(3, 1e9, 3), (1, 1e9, 1), (3, 1e3, 1)]
)
@pytest.mark.slow
def test_concurrency_respects_core_count_and_memory(core_count, memory_bytes, expected_concurrency, monkeypatch):
    monkeypatch.setattr("autostack.utils.resources.get_core_count", lambda: core_count)
    monkeypatch.setattr("autostack.execution.factory.get_available_memory", lambda: memory_bytes)
    ConcurrencyRecorder.observations.clear()
    make_estimator(recipe=Recipe([Layer([ConcurrencyRecorder()])], folds=4)).fit(*make_table())
    assert np.max(ConcurrencyRecorder.observations, axis=0).tolist() == [expected_concurrency, 1]


@pytest.mark.slow
def test_separate_processes_agree_for_any_job_count():
    table, _ = write_table()
    members = ["lightgbm", {"family": "mlp", "params": {"width": 16, "depth": 1}}]
    Path("r.yaml").write_text(Recipe([Layer(members, trials=4)], folds=2, refit=True).to_yaml())
    arguments = ["fit", "train.csv", "--target", "y", "--recipe", "r.yaml", "--time-limit", "none", "--no-tracking"]
    run_cli(*arguments, "--jobs", 1)
    run_cli(*arguments, "--jobs", 2, in_subprocess=True)
    np.testing.assert_allclose(load("model").predict_proba(table), load("model-2").predict_proba(table), atol=1e-6)


@pytest.mark.slow
def test_script_without_main_guard_fits_after_using_openmp():
    Path("script.py").write_text(
        "import helpers, lightgbm\n"
        "table, y = helpers.make_table()\n"
        "lightgbm.LGBMClassifier(n_estimators=5, n_jobs=2, verbose=-1).fit(table[['x1']], y)\n"
        "print(len(helpers.make_estimator(tracking=True).fit(table, y).run_id_))\n"
    )
    environment = os.environ | {"PYTHONPATH": PYTHON_PATH}
    assert subprocess.check_output([sys.executable, "script.py"], env=environment, timeout=120, text=True) == "32\n"


def get_process_state():
    blas_threads = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return blas_threads, sys.getswitchinterval(), warnings.showwarning, list(warnings.filters)


def test_overlapping_calls_restore_the_process_state():
    table, y = make_table()
    model = make_estimator().fit(table, y)
    with threadpool_limits(2, "blas"):
        expected = get_process_state()
        first, second = ExitStack(), ExitStack()
        for stack in (first, second):
            stack.enter_context(resources.limit_library_threads())
            stack.enter_context(resources.restore_warning_filters())
        first.close()
        assert set(get_process_state()[0]) == {1}
        second.close()
        assert get_process_state() == expected
        with ThreadPoolExecutor(4) as pool:
            predictions = list(pool.map(model.predict_proba, [table] * 20))
        assert get_process_state() == expected and not np.ptp(predictions, axis=0).any()


@pytest.mark.parametrize(
    ("cgroups", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/cpu.max": "250000 100000", "slurm/job/step/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/a/b\n2:pids:/", {"cpu/a/cpu.cfs_quota_us": "300000", "cpu/a/cpu.cfs_period_us": "100000"}),
    ],
)
def test_limits_of_nested_cgroups_apply(cgroups, files, monkeypatch):
    files = files | {"slurm/memory.max": "1000000", "memory/m/memory.limit_in_bytes": "1000000", "memory.max": "max"}
    for name, text in (files | {"list": cgroups + ("" if cgroups.startswith("0") else "\n4:memory:/m/n")}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_CGROUP_LIST", Path("list"))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", Path())
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    assert resources.get_core_count.__wrapped__() == 3 and resources.get_available_memory() < 1e6


def test_default_job_count_inside_a_joblib_worker_is_its_share(monkeypatch):
    def get_job_counts(worker_count, n_jobs=None):
        calls = [joblib.delayed(resources.get_job_count)(n_jobs)] * 2
        return joblib.Parallel(worker_count, backend="threading")(calls)

    monkeypatch.setattr(resources, "get_core_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")  # as in a worker process of two
    assert [resources.get_job_count(n_jobs) for n_jobs in (None, 3, -1, -2)] == [8, 3, 8, 7]
    assert get_job_counts(2) == [4, 4] and get_job_counts(2, -1) == get_job_counts(1) == [8, 8]


def test_path_arguments_expand_the_home_directory_and_file_uris(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    write_table("a b.csv", rows=60)
    uri = Path("a b.csv").resolve().as_uri()
    run_quick_fit("--out=~/m", train=uri)
    run_cli("predict", "~/m", uri, "--out=~/p.csv")
    assert sorted(os.listdir("home")) == ["m", "p.csv"] and sorted(os.listdir()) == ["a b.csv", "home", "quick.yaml"]
    assert resolve_path(Path(uri)) == tmp_path / "a b.csv" and resolve_path("a:b.csv") == Path("a:b.csv")
    for remote in ("s3://bucket/m", Path("s3://bucket/m"), "file://host/m"):
        with pytest.raises(InputError, match="local path"):
            resolve_path(remote)


def test_fit_saves_its_model_when_its_output_pipe_is_closed(monkeypatch):
    write_table(rows=60)
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["fit", "train.csv", "--target", "y", "--recipe", write_quick_recipe(), "--no-tracking"]
    with open(writer, "wb", buffering=0) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", io.TextIOWrapper(pipe, write_through=True))
        assert run_command(arguments, time.monotonic()) == 0
    assert load("model").score_ > 0.7


def test_new_parts_are_synced_before_earlier_parts_are_deleted(monkeypatch):
    (model := make_estimator().fit(*make_table(rows=60))).save("model")
    earlier_parts, synced_inodes = list(Path("model").glob("*.bin")), set()

    def record_sync(descriptor):
        if all(map(Path.exists, earlier_parts)):
            synced_inodes.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_sync)
    model.save("model")
    assert [path.stat().st_ino in synced_inodes for path in Path("model").glob("*.bin")] == [True, True]


def test_prediction_uses_at_most_n_jobs_threads(monkeypatch):
    table, y = make_table()
    model, thread_counts = make_estimator().fit(table, y), []
    monkeypatch.setattr(
        "autostack.model.stack.ThreadPoolExecutor",
        lambda count: thread_counts.append(count) or ThreadPoolExecutor(count),
    )
    for n_jobs in (1, 3):
        model.set_params(n_jobs=n_jobs).predict(table)
    assert thread_counts == [1, 3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")
def test_forked_child_refuses_jax_that_its_parent_used():
    def fit_in_child():
        with pytest.warns(AutoStackWarning, match="spawn"):
            make_estimator(recipe=Recipe([Layer(["mlp", "linear"])], folds=2)).fit(*make_table())

    get_jax_device("cpu")
    (child := multiprocessing.get_context("fork").Process(target=fit_in_child)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
