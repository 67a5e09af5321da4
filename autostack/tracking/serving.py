"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run. Logged models name this module."""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import scoring_server

from autostack.errors import InputError, format_error
from autostack.model.drift_check import check_drift
from autostack.model.forecasting import add_history
from autostack.model.outputs import build_forecast_table, build_prediction_table
from autostack.parsing.frames import to_frame
from autostack.parsing.parser import ReadOptions
from autostack.storage.directory import load_result

_served_schemas: list[Any] = []


class RequestError(mlflow.MlflowException, InputError):
    """MLflow's server sends the message of its own exceptions only."""

    def __init__(self, message: str) -> None:
        mlflow.MlflowException.__init__(self, message, BAD_REQUEST)


class ServedModel:
    def __init__(self, directory: Path) -> None:
        result = load_result(directory, os.environ.get("AUTOSTACK_TRUST") == "1", with_evidence=False)
        self.model, self.input_names = result.model, result.report.inputs

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> Any:
        """Return labels or values; with the parameter `proba`, one column per class; with `interval`, bounds too.

        With `history`, a forecast reads the labels in `rows`. With `horizon`, it predicts the periods after them.
        `related` is a JSON object with the rows of each related table. `threshold` overrides the saved one.
        """
        params = params or {}
        proba, level = bool(params.get("proba")), params.get("interval") or None
        # A server's client would not see the warning about an unparsed value.
        options = ReadOptions(strict=os.environ.get("_MLFLOW_IS_IN_SERVING_ENVIRONMENT") == "true")
        try:
            frame = self._to_frame(rows)
            model = self.model.attach_related(_parse_related(params.get("related")), options)
            model = model.replace_threshold(params.get("threshold") or None)
            model = add_history(model, frame, options) if params.get("history") else model
            if params.get("horizon"):
                return build_forecast_table(model, params["horizon"], proba, level)
            table = build_prediction_table(model, check_drift(model, model.encode_frame(frame, options)), proba, level)
        except InputError as error:
            raise RequestError(str(error)) from None
        return table.iloc[:, 0].to_numpy() if table.shape[1] == 1 else table

    def _to_frame(self, rows: Any) -> pd.DataFrame:
        """The `instances` and `inputs` forms arrive as a mapping of columns, a list of records or a list of rows."""
        if isinstance(rows, Mapping):
            columns = {name: _to_column(values) for name, values in rows.items()}
            if len(set(map(len, columns.values()))) > 1:
                raise InputError("The columns of the request differ in length.")
            return pd.DataFrame(columns)
        frame = to_frame(rows)
        is_positional = isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(self.input_names)
        return frame.set_axis(self.input_names, axis=1) if is_positional else frame


def _parse_related(text: str | None) -> dict[str, pd.DataFrame]:
    """Each table is a list of records, or an object of columns."""
    try:
        return {name: pd.DataFrame(rows, dtype=object) for name, rows in json.loads(text or "{}").items()}
    except (AttributeError, ValueError) as error:
        raise InputError(f"related must be a JSON object with a list of records per table: {error}") from None


def _to_column(values: Any) -> Any:
    """A scalar is one row. A list becomes objects, since NumPy would convert mixed values to one type."""
    return np.ravel(values if hasattr(values, "dtype") else np.array(values, object))


def _read_csv_texts(source: Any) -> pd.DataFrame:
    try:
        lines = pd.read_csv(source, header=None, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise RequestError(f"The request is not valid CSV: {format_error(error)}") from None
    return lines[1:].set_axis(lines.iloc[0].tolist(), axis=1).reset_index(drop=True)


@cache
def _install_raw_input_hooks() -> None:
    """Make MLflow pass raw values to the models of `_served_schemas`; other models are not affected.

    No signature can do that. MLflow's CSV reader turns the level `None` into a missing value and `007` into 7, and its
    schema enforcement copies every cell in Python and refuses column names that the model accepts.
    """
    parse_csv, enforce_schema = scoring_server.parse_csv_input, mlflow.pyfunc._enforce_schema

    def parse_csv_input(csv_input: Any, schema: Any = None) -> Any:
        return _read_csv_texts(csv_input) if schema in _served_schemas else parse_csv(csv_input, schema)

    def enforce_input_schema(rows: Any, schema: Any, *arguments: Any) -> Any:
        return rows if schema in _served_schemas else enforce_schema(rows, schema, *arguments)

    scoring_server.parse_csv_input, mlflow.pyfunc._enforce_schema = parse_csv_input, enforce_input_schema


def _load_pyfunc(path: str) -> ServedModel:
    schema = Model.load(str(Path(path).parents[1])).get_input_schema()  # release 0.1.0 logged none
    if schema and schema not in _served_schemas:
        _served_schemas.append(schema)
        _install_raw_input_hooks()
    return ServedModel(Path(path))
