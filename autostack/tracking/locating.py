"""Opening the tracking store, and finding a model by its directory, MLflow URI or run id."""

import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from autostack.errors import InputError, format_error
from autostack.storage.manifest import read_manifest
from autostack.tracking.settings import DEFAULT_ENVIRONMENT, EVIDENCE_PATH, MODEL_DATA_PATH, read_settings
from autostack.tracking.store import prepare_store
from autostack.utils.paths import resolve_path

if TYPE_CHECKING:
    from autostack.storage.directory import FitResult

RUN_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_ENVIRONMENT_LOCK = threading.RLock()


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    original = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in original.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def open_existing_store(action: str) -> Iterator[Any]:
    """Yield an `MlflowClient`. An error in the block becomes an `InputError` that names `action`."""
    with _ENVIRONMENT_LOCK:
        settings = read_settings()
        uri, defaults = settings.tracking_uri, DEFAULT_ENVIRONMENT.items()
        try:
            with _override_environment({name: value for name, value in defaults if name not in os.environ}):
                from mlflow import MlflowClient

                uri = prepare_store(settings, may_create=False).tracking_uri
                # MLflow resolves `models:/` URIs and a run's logged model in its global store, whatever it is passed.
                with _override_environment({"MLFLOW_TRACKING_URI": uri}):
                    yield MlflowClient(uri)
        except InputError:
            raise
        except Exception as error:
            # Not chained, since a traceback would show the password in the cause.
            raise InputError(f"Cannot {action} at {uri}: {format_error(error, uri)}") from None


def download_model(client: Any, uri: str, directory: str) -> Path:
    """Return the logged model's directory. `client` comes from `open_existing_store`."""
    from mlflow.artifacts import download_artifacts

    return Path(download_artifacts(uri, dst_path=directory, tracking_uri=client.tracking_uri))


def open_model(source: str | Path, trust: bool = False, with_evidence: bool = True) -> "FitResult":
    """Without `with_evidence`, only what prediction needs is downloaded and read."""
    from autostack.storage.directory import load_result  # `compare` needs no learner

    uri = str(source)
    if RUN_ID_PATTERN.fullmatch(uri) and not Path(uri).exists():
        uri = f"runs:/{uri}/model"
    if not uri.startswith(("runs:/", "models:/")):
        return load_result(resolve_path(source), trust, with_evidence)
    with TemporaryDirectory() as temporary_directory:
        with open_existing_store(f"fetch the model {uri}") as client:
            directory = download_model(client, uri, temporary_directory) / MODEL_DATA_PATH
            if with_evidence and (run_id := read_manifest(directory).evidence_run):
                with suppress(Exception):  # the model still predicts, and what needs the evidence names the run
                    evidence_directory = client.download_artifacts(run_id, EVIDENCE_PATH, temporary_directory)
                    shutil.copytree(evidence_directory, directory, dirs_exist_ok=True)
        return load_result(directory, trust, with_evidence)
