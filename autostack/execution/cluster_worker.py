"""The code that runs on a Dask cluster. The scheduler imports it too, so the learners are imported on first use."""

import pickle
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import cloudpickle
from distributed import SchedulerPlugin, WorkerPlugin

_uploads: dict[str, Any] = {}
_cancelled_ids: set[str] = set()
_thread_limits = ExitStack()


class DataPlugin(WorkerPlugin):
    """Keeps data on every worker. The scheduler keeps a copy for workers that join or restart."""

    def __init__(self, name: str, content: object) -> None:
        self.name, self.pickled = name, cloudpickle.dumps(content)

    def setup(self, worker: Any) -> None:
        from autostack.utils.resources import limit_library_threads, restore_warning_filters

        content, self.pickled = pickle.loads(self.pickled), b""
        if not _uploads:
            _thread_limits.enter_context(limit_library_threads())
            _thread_limits.enter_context(restore_warning_filters())
        _uploads[self.name] = content

    def teardown(self, worker: Any) -> None:
        _uploads.pop(self.name, None)
        if not _uploads:
            _thread_limits.close()
            _cancelled_ids.clear()


class CleanupPlugin(SchedulerPlugin):
    """Removes a client's data from the cluster if the client dies first."""

    name, idempotent = "autostack-cleanup", True

    def remove_client(self, scheduler: Any, client: str) -> None:
        for name in [name for name in scheduler.worker_plugins if name.startswith(f"autostack-{client}-")]:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


def get_activity(key_prefix: str, dask_scheduler: Any) -> tuple[bool, bool]:
    """Return whether a task with `key_prefix` is executing, and whether there is a worker that is not paused."""
    keys = (task.key for worker in dask_scheduler.workers.values() for task in worker.executing)
    return any(str(key).startswith(key_prefix) for key in keys), bool(dask_scheduler.running)


def cancel_remote_task(task_id: str) -> None:
    _cancelled_ids.add(task_id)


def run_remote_task(task_id: str, features_name: str, data_name: str, task_fields: bytes) -> bytes:
    """Return the pickled results, or None if this worker dropped its data, as it does when it shuts down."""
    from autostack.stacking.fold_task import FoldTask, run_fold_task

    result = None
    if (features := _uploads.get(features_name)) is not None and (data := _uploads.get(data_name)) is not None:
        if data.dataset.features is not features:
            data = _uploads[data_name] = replace(data, dataset=replace(data.dataset, features=features))
        task = FoldTask(**pickle.loads(task_fields) | {"data": data})
        result = run_fold_task(task, lambda: task_id in _cancelled_ids or data_name not in _uploads)
    return cloudpickle.dumps(result if {features_name, data_name} <= _uploads.keys() else None)
