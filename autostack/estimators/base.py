"""Fitting and predicting, which both estimators share."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from autostack.config import EstimatorConfig, FitConfig, iter_options
from autostack.errors import InputError, emit_warning
from autostack.model.drift_check import check_drift
from autostack.model.forecasting import add_history
from autostack.model.outputs import build_forecast_table
from autostack.model.stack import EncodedTable, Model, Stack, to_label_scale
from autostack.parsing.frames import to_frame
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import to_text
from autostack.preparation.table import TrainingTable
from autostack.publishing import Publisher, save_model_directory
from autostack.related.source import to_related_tables
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array
from autostack.utils.paths import resolve_path
from autostack.validation.metrics import find_metric_name

RelatedTables = Mapping[str, Any] | None


class BaseStack(EstimatorConfig, BaseEstimator):
    _task_type: ClassVar[str]
    _result: FitResult

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        extra: tuple[Any, ...] | None = None,
        unlabelled: Any = None,
        related: RelatedTables = None,
    ) -> Self:
        """Search for the best stack within `time_limit`.

        Args:
            X: A pandas, Polars or NumPy table of shape (rows, columns).
            y: The labels, of shape (rows,) or (rows, targets). Rows without a label are left out.
            sample_weight: Non-negative row weights, for training and scoring.
            groups: A key per row. Rows that share a key stay in one fold.
            extra: `(X, y)` of further rows that train and are never validated; with `groups`, `(X, y, groups)`.
            unlabelled: Rows to pseudo-label, for one further member.
            related: Other tables by name, each a frame or a `Related`, to join or aggregate.

        Example:
            >>> model = AutoStackClassifier(time_limit=60, warm_start=True).fit(X, y)
            >>> model.set_params(time_limit=180).fit(X, y)  # two more minutes
        """
        start_time = time.monotonic()
        with Publisher(None, self.tracking, self.run_name, self.tags) as publisher:
            from autostack.fit import FitRequest, fit_model, resolve_config
            from autostack.utils.progress import show_progress

            config = resolve_config(self._get_config())
            table = TrainingTable.from_arrays(X, y, sample_weight, groups)
            table = replace(table, related=to_related_tables(related)).extract_roles(config)
            if extra is not None:
                extra_table = TrainingTable.from_arrays(extra[0], extra[1], None, *extra[2:])
                table = table.append_extra_rows(extra_table.extract_roles(config, is_optional=True))
            with show_progress(self.time_limit, start_time, not self.verbose, emit_warning) as listener:
                request = FitRequest(start_time, listener, previous=getattr(self, "_result", None))
                if unlabelled is not None:
                    request = replace(request, test_table=to_frame(unlabelled), uses_pseudo_labels=True)
                return self._set_result(fit_model(table, config, request, publisher))

    def _get_config(self) -> FitConfig:
        options, seed = {name: getattr(self, name) for name, _ in iter_options(EstimatorConfig)}, self.random_state
        options["random_state"] = int(
            seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31)
        )
        # In these forms, the metric and the label are saved with the model.
        options["metric"] = find_metric_name(self.metric) or self.metric
        if not isinstance(self.pos_label, str | int | float | None):
            options["pos_label"] = to_text(self.pos_label)
        return FitConfig(**options, task=self._task_type)

    def _set_result(self, result: FitResult) -> Self:
        result = result.attach_related(None)  # new rows need new related rows
        report, stacks = result.report, result.model.stacks
        self._result, self.run_id_, self.n_features_in_ = result, report.run_id, len(report.inputs)
        self.score_, self.score_error_, self.leaderboard_ = report.score, report.score_error, result.get_leaderboard()
        self.validation_ = report.validation
        self.target_scores_ = {target.name: target.score for target in report.targets}
        self.layers_ = pd.DataFrame([layer.model_dump() for target in report.targets for layer in target.layers])
        self.__dict__.pop("feature_names_in_", None)
        if report.named_inputs:
            self.feature_names_in_ = np.array(report.inputs, object)
        if any(stack.target.classes for stack in stacks):
            self.classes_ = unwrap_single([stack.target.labels for stack in stacks])
            self.pos_label_ = unwrap_single([_get_positive_label(stack) for stack in stacks])
        return self

    @property
    def oof_(self) -> Any:
        pairs = zip(self._result.model.stacks, self._result.oof_results)
        oofs = [
            each.expand_rows(to_label_scale(each.oof, stack.log_target, stack.min_prediction)) for stack, each in pairs
        ]
        return unwrap_single(oofs) if hasattr(self, "classes_") else _stack_columns([oof[:, 0] for oof in oofs])

    def _attach_related(self, related: RelatedTables) -> FitResult:
        check_is_fitted(self)
        return self._result.attach_related(related)

    def _get_model(self, history: tuple[Any, Any] | None, related: RelatedTables = None) -> Model:
        model = self._attach_related(related).model
        if history is None:
            return model
        if not (isinstance(history, tuple | list) and len(history) == 2):
            raise InputError("history must be a pair (X, y) of rows and their labels.")
        return add_history(model, self._join_labels(*history), ReadOptions())

    def _join_labels(self, X: Any, y: Any) -> pd.DataFrame:
        """Return `X` with a column for each target. Without `y`, it must have them already."""
        frame, names = self._align_columns(X), [stack.target.name for stack in self._result.model.stacks]
        if y is None:
            return frame
        labels = TrainingTable.from_arrays(X, y).labels
        if labels.shape != (len(frame), len(names)):
            raise InputError(f"X has {len(frame)} rows, so its labels must have shape {len(frame), len(names)}.")
        labels = labels[names] if set(labels.columns) == set(names) else labels
        return frame.assign(**{name: values.array for name, (_, values) in zip(names, labels.items())})

    def forecast(
        self, horizon: str | int | None = None, *, history: tuple[Any, Any] | None = None, level: float | None = None
    ) -> pd.DataFrame:
        """Return the series keys, the time and the prediction for each series and each period after the last label.

        Args:
            horizon: A duration such as "28d", or a number of periods. Default: that of the fit.
            history: `(X, y)` of labelled rows since the fit.
            level: Add the bounds of an interval with this coverage.

        Raises:
            InputError: The model needs a column that changes over time. Use `predict` on rows that have it.

        Example:
            >>> model.forecast("12w", level=0.9)
        """
        return build_forecast_table(self._get_model(history), horizon, False, level)

    def _align_columns(self, X: Any) -> pd.DataFrame:
        """Match columns by name where both tables have names, and otherwise by position."""
        check_is_fitted(self)
        frame, report = to_frame(X), self._result.report
        if report.named_inputs and not isinstance(frame.columns, pd.RangeIndex):
            return frame
        if (count := frame.shape[1]) != self.n_features_in_:
            name, expected = type(self).__name__, self.n_features_in_
            raise InputError(f"X has {count} features, but {name} is expecting {expected} features as input.")
        is_reordered = not report.named_inputs and set(map(str, frame.columns)) == set(report.inputs)
        return frame if is_reordered else frame.set_axis(report.inputs, axis=1)

    def predict(self, X: Any, history: tuple[Any, Any] | None = None, related: RelatedTables = None) -> Array:
        """Return a label or a value for each row of `X`, of shape (rows,) or (rows, targets).

        A forecast also reads `history`: `(X, y)` of labelled rows since the fit. Each row uses only earlier ones.
        `related` has the related tables by name. Small parents are saved with the model, and may be left out.

        Example:
            >>> model.predict(X_new)
        """
        model, _, outputs = self._predict_outputs(X, history, related)
        return _stack_columns([stack.decode_predictions(each) for stack, each in zip(model.stacks, outputs)])

    def _predict_outputs(
        self, X: Any, history: tuple[Any, Any] | None, related: RelatedTables
    ) -> tuple[Model, EncodedTable, list[Array]]:
        frame, model = self._align_columns(X), self._get_model(history, related)
        encoded = check_drift(model, model.encode_frame(frame))
        return model, encoded, model.predict_encoded(encoded, self.n_jobs)

    def save(self, path: str | Path) -> None:
        """Write the model to the directory `path`, which `load` and the command line read.

        Example:
            >>> model.save("model")
        """
        check_is_fitted(self)
        save_model_directory(self._result, resolve_path(path))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        tags.non_deterministic = self.time_limit is not None
        return tags


def unwrap_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _get_positive_label(stack: Stack) -> Any:
    return None if stack.target.positive_index is None else stack.target.labels[stack.target.positive_index]


def _stack_columns(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    if len({column.dtype for column in columns}) > 1:  # NumPy would convert timestamps to integers
        columns = [pd.Series(column).to_numpy(object) for column in columns]
    return np.stack(columns, axis=1)
