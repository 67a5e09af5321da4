"""The Dask executor. Each local thread sends its task to a remote one, and waits for the result."""

import math
import pickle
import platform
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import cloudpickle
from distributed import Client

from autostack.config import FitConfig
from autostack.errors import InputError, format_error
from autostack.execution import cluster_worker
from autostack.execution.executor import ThreadExecutor
from autostack.features.views import FeatureView
from autostack.stacking.fold_task import FoldResult, FoldTask, TaskStatus
from autostack.utils.devices import check_device
from autostack.utils.resources import get_core_count

_CONNECT_TIMEOUT, _UPLOAD_ATTEMPTS = 4, 3
_MIN_STALL_TIMEOUT, _MAX_STALL_TIMEOUT, _STALL_TIME_FRACTION = 1.5, 20, 0.1
_MATCHING_PACKAGES = ("autostack", "distributed", "numpy", "pandas", "scikit-learn", "lightgbm", "xgboost", "jax")
_CONNECTION_ERRORS = (OSError, CancelledError, RuntimeError)


class DaskExecutor(ThreadExecutor):
    """`config.cluster` is an address or a client. If the cluster is lost or stalls, the remaining tasks run locally."""

    def __init__(self, config: FitConfig, on_warning: Callable[[str], None]) -> None:
        cluster, self._time_limit = config.cluster, config.time_limit
        self._on_warning, self._owns_client = on_warning, not isinstance(cluster, Client)
        self._client = _connect_client(cluster) if self._owns_client else cluster
        self._is_lost, self._key_prefix, self._last_result_time = False, f"autostack-{uuid.uuid4().hex}-", 0.0
        self._uploads: dict[int, tuple[str, object]] = {}  # the reference keeps the object's id from being reused
        self._views: dict[tuple[object, ...], FeatureView | None] = {}
        self._lock, self._local_slots = threading.Lock(), threading.Semaphore(get_core_count())
        try:
            thread_count = _check_workers(self._client, config.device)
            self._client.register_plugin(cluster_worker.CleanupPlugin())
        except BaseException:
            self._disconnect_client()
            raise
        max_workers = config.n_jobs if config.n_jobs and config.n_jobs > 0 else thread_count
        super().__init__(min(thread_count, max_workers), max_task_threads=1)

    @property
    def _is_connected(self) -> bool:
        return self._client.status == "running"

    def close(self) -> None:
        super().close()
        self._disconnect_client()

    def _disconnect_client(self) -> None:
        with suppress(Exception):
            for name, _ in list(self._uploads.values()) if self._is_connected else ():
                self._client.unregister_worker_plugin(name)
        if self._owns_client:
            with suppress(*_CONNECTION_ERRORS):
                self._client.close(timeout=2)

    def _run_task(self, task: FoldTask, cancellation: threading.Event) -> list[FoldResult]:
        results = None
        try:
            results = None if self._is_lost else pickle.loads(self._run_remotely(task, cancellation))
        except Exception as error:
            if cancellation.is_set():
                return [FoldResult(TaskStatus.CANCELLED)]
            if self._is_connected and not isinstance(error, _CONNECTION_ERRORS):
                return [FoldResult(TaskStatus.FAILED, error=error)]
            with self._lock:
                if not self._is_lost:
                    self._on_warning(f"The cluster was lost: {format_error(error)}. The fit continues on this machine.")
                self._is_lost = True
        if results is None:
            with self._local_slots:
                return super()._run_task(task, cancellation)
        if view := results[0].view:  # members that share a view compute it once when they predict, and save it once
            key = task.data, task.data.get_view_key(task.config), task.repeat, task.fold
            results[0].view = self._views.setdefault(key, view)
        return results

    def _upload_once(self, key: object, get_content: Callable[[], object]) -> str:
        with self._lock:
            if id(key) not in self._uploads:
                plugin = cluster_worker.DataPlugin(f"autostack-{self._client.id}-{uuid.uuid4().hex}", get_content())
                try:
                    self._register_plugin(plugin)
                except Exception:
                    with suppress(Exception):  # the scheduler keeps a plugin that a worker refused
                        if self._is_connected:
                            self._client.unregister_worker_plugin(plugin.name)
                    raise
                self._uploads[id(key)] = plugin.name, key
            return self._uploads[id(key)][0]

    def _register_plugin(self, plugin: cluster_worker.DataPlugin) -> None:
        """A worker that drops fails the whole broadcast, although the other workers are usable."""
        for attempt in range(1, _UPLOAD_ATTEMPTS + 1):
            if not self._is_connected:
                raise OSError("the scheduler is not connected")
            try:
                self._client.register_plugin(plugin)
                return
            except OSError:
                if attempt == _UPLOAD_ATTEMPTS:
                    raise

    def _run_remotely(self, task: FoldTask, cancellation: threading.Event) -> bytes:
        """The features are uploaded apart from the other data, because audits and layers share them."""
        data, features = task.data, task.data.dataset.features
        features_name = self._upload_once(features, lambda: features)
        empty_dataset = replace(data.dataset, features=features.select_rows(slice(0)))
        data_name = self._upload_once(data, lambda: replace(data, dataset=empty_dataset))
        task_id, is_done = uuid.uuid4().hex, threading.Event()
        fields = cloudpickle.dumps(vars(replace(task)) | {"data": None})
        arguments = (task_id, features_name, data_name, fields)
        future = self._client.submit(cluster_worker.run_remote_task, *arguments, key=self._key_prefix + task_id)
        future.add_done_callback(lambda _: is_done.set())
        active_time = time.monotonic()
        timeout = _STALL_TIME_FRACTION * (self._time_limit or math.inf)
        timeout = min(max(_MIN_STALL_TIMEOUT, timeout), _MAX_STALL_TIMEOUT)
        while not is_done.wait(0.5):
            if cancellation.is_set():
                self._client.run(cluster_worker.cancel_remote_task, task_id, on_error="ignore")
                raise CancelledError
            is_executing, has_worker = self._client.run_on_scheduler(cluster_worker.get_activity, self._key_prefix)
            if is_executing or (has_worker and not self._time_limit):  # without a limit, it waits for busy workers
                active_time = time.monotonic()
            elif time.monotonic() > max(active_time, self._last_result_time) + timeout:
                raise OSError(f"no worker started a fold for {timeout:.2g} s")
        self._last_result_time = time.monotonic()
        return future.result()


def _connect_client(address: object) -> Client:
    try:
        return Client(str(address), timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, ImportError) as error:
        reason = format_error(error, str(address))
        raise InputError(
            f"Cannot use the Dask scheduler at {address}: {reason}. Is `dask scheduler` running?"
        ) from None


def _check_workers(client: Client, device: str) -> int:
    """Return the number of worker threads, after checking that every worker gives this machine's results."""
    try:
        client.wait_for_workers(1, _CONNECT_TIMEOUT)
    except TimeoutError:
        raise InputError(
            "The Dask scheduler has no workers, or all are paused. `dask worker ADDRESS` adds one."
        ) from None
    for worker, remote_version in client.run(platform.python_version).items():
        if remote_version.split(".")[:2] != platform.python_version().split(".")[:2]:
            raise _make_version_error(worker, "Python", remote_version, platform.python_version())
    for package in _MATCHING_PACKAGES:
        for worker, remote_version in client.run(version, package, on_error="return").items():
            if remote_version != version(package):
                description = remote_version if isinstance(remote_version, str) else "none"
                raise _make_version_error(worker, package, description, version(package))
    for worker, error in client.run(check_device, device, on_error="return").items():
        if error:
            raise InputError(f"On the Dask worker {worker}: {error}")
    return sum(client.nthreads().values())


def _make_version_error(worker: str, package: str, remote: str, local: str) -> InputError:
    return InputError(
        f"The Dask worker {worker} has version {remote} of {package}, and this machine has {local}. They must match."
    )
