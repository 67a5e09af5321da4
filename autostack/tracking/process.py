"""The logging process, which answers a `Tracker`."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.utils import request_utils
from urllib3 import Retry

from autostack.errors import format_error
from autostack.tracking.logger import log_directory
from autostack.tracking.packaging import create_package
from autostack.tracking.run_writer import RequestPool, RunWriter
from autostack.tracking.settings import KIND_TAG, Settings
from autostack.tracking.store import find_experiment, prepare_store
from autostack.tracking.timing import CONCURRENT_REQUESTS

_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI pages


def serve_requests() -> None:
    """Read the settings, and reply to the tracker's two requests. Libraries cannot write to the reply pipe."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send_reply(**fields: Any) -> None:
        with suppress(OSError):
            print(json.dumps(fields), file=replies, flush=True)

    send_reply(times={"import_seconds": time.process_time()})
    # Retry a status such as 429, but not a refused or silent connection, which would delay the fit for longer.
    request_utils.Retry = lambda **options: Retry(**options | {"connect": 0, "read": 0})
    settings = Settings(**json.loads(sys.stdin.readline()))
    try:
        mlflow.set_tracking_uri(settings.tracking_uri)
        send_reply(run_id=log_run(settings, lambda: json.loads(sys.stdin.readline()), send_reply))
    except Exception as error:
        send_reply(error=format_error(error, settings.tracking_uri))
    os._exit(0)  # interpreter shutdown would only delay the fit


def log_run(settings: Settings, read_request: Callable[[], dict[str, Any]], send_reply: Callable[..., None]) -> str:
    """Start the run of the first request, log the contents of the second, and return the run's id."""
    request, settings = read_request(), prepare_store(settings, may_create=True)
    client = mlflow.MlflowClient(settings.tracking_uri)
    experiment_id, warnings = _open_experiment(client, settings)
    with TemporaryDirectory() as directory:
        create_package(package_path := Path(directory, "model"))
        start_time = time.monotonic()
        info = client.create_run(experiment_id, tags=request["tags"], run_name=request["name"]).info
        send_reply(run_id=info.run_id, times={"request_seconds": time.monotonic() - start_time}, warnings=warnings)
        run = RunWriter(client, info, RequestPool(CONCURRENT_REQUESTS if settings.is_remote else 1), Path(directory))
        try:
            if "directory" in (request := read_request()):
                log_directory(run, Path(request["directory"]), package_path)
            else:
                run.log_values(request["params"], request["metrics"], {KIND_TAG: request["kind"]})
                run.log_files(map(Path, request["paths"]))
            run.pool.wait_for_requests()
        except Exception:
            with suppress(Exception):
                run.pool.shutdown(cancel_futures=True)
                client.set_terminated(info.run_id, "FAILED")
            raise
    client.set_terminated(info.run_id)
    return info.run_id


def _open_experiment(client: mlflow.MlflowClient, settings: Settings) -> tuple[str, list[str]]:
    """Return the experiment's id, and a warning if it had to be created under another name."""
    if settings.experiment_id:
        return settings.experiment_id, []
    name, experiment = find_experiment(client, settings.experiment)
    if not experiment:
        warning = f"The MLflow experiment {settings.experiment!r} is deleted, so runs go to {name!r}."
        try:
            experiment_id = client.create_experiment(name, settings.artifact_location, _EXPERIMENT_TAGS)
            return experiment_id, [] if name == settings.experiment else [warning]
        except mlflow.MlflowException:  # a concurrent fit may have created it
            if not (experiment := client.get_experiment_by_name(name)):
                raise
    return experiment.experiment_id, []
