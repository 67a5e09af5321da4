"""The tracking settings: MLflow's environment variables, then `mlflow.yaml`, then a local SQLite file."""

import os
from pathlib import Path

import pydantic

from autostack.errors import InputError
from autostack.utils.yaml_files import StrictModel, format_validation_error, read_yaml

KIND_TAG, PAIRING_TAG = "autostack.kind", "autostack.pairing"
MODEL_DATA_PATH = "data/model"  # in a logged model
EVIDENCE_PATH, SUMMARY_PATH = "evidence", "summary.json"  # among a run's artifacts
# Telemetry is on by default, and MLflow's default retries block for minutes on a server that is down.
DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
}
_SETTINGS_PATH = Path("mlflow.yaml")
_VARIABLES = {"tracking_uri": "TRACKING_URI", "experiment": "EXPERIMENT_NAME", "experiment_id": "EXPERIMENT_ID"}


class Settings(StrictModel):
    tracking_uri: str = "sqlite:///mlflow.db"
    experiment: str = "autostack"
    experiment_id: str | None = None
    artifact_location: str | None = None
    tags: dict[str, str | int | float | bool] = {}

    @property
    def is_remote(self) -> bool:
        return self.tracking_uri.startswith(("http:", "https:", "databricks", "postgresql", "mysql", "mssql"))


def read_settings() -> Settings:
    fields = read_yaml(_SETTINGS_PATH) if _SETTINGS_PATH.is_file() else {}
    fields |= {key: value for key, name in _VARIABLES.items() if (value := os.environ.get(f"MLFLOW_{name}"))}
    try:
        return Settings(**{key: value for key, value in fields.items() if value is not None})
    except pydantic.ValidationError as error:
        raise InputError(f"In {_SETTINGS_PATH}, {format_validation_error(error)}") from None
