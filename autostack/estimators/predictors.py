"""The two estimators, and loading a saved model as one."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from autostack.config import EstimatorConfig, iter_options
from autostack.errors import emit_warning
from autostack.estimators.analysis import AnalyzableStack
from autostack.estimators.base import RelatedTables, unwrap_single
from autostack.estimators.options import get_estimator_options
from autostack.preparation.table import TrainingTable
from autostack.publishing import Publisher
from autostack.storage.directory import FitResult
from autostack.tracking.locating import open_model
from autostack.utils.paths import resolve_path

_PARAMETER_DOCS = "\n".join(f"        {name}: {option.description}" for name, option in iter_options(EstimatorConfig))
_ATTRIBUTE_DOCS = """\
        score_: The metric expected on new rows. `score_error_` is its standard error.
        target_scores_: Each target's score, by name. `score_` is their mean, or NaN if their metrics differ.
        leaderboard_: A frame with one row per candidate. `layers_` has one row per layer.
        oof_: The ensemble's out-of-fold predictions; NaN where a row was never validated.
        scores_: A frame of the score `by` fold, period and known or new entity, beside a naive `baseline`.
        validation_: One line on what the score assumes about new rows.
        feature_importances_: Each input column's share of how far shuffling it moves the predictions.
        report_: The fit's HTML report, which a notebook shows inline.
        run_id_: The MLflow run, or None."""


class _AutoStack(AnalyzableStack):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("        {parameters}", _PARAMETER_DOCS)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("        {attributes}", _ATTRIBUTE_DOCS)

    def distill(
        self,
        X: Any,
        y: Any,
        time_limit: float | None = 60,
        *,
        unlabelled: Any = None,
        max_latency: float = math.inf,
        max_size: float = math.inf,
        onnx: bool = False,
        related: RelatedTables = None,
    ) -> "AutoStackClassifier | AutoStackRegressor":
        """Return a student: one small, fast model that imitates this one.

        Args:
            X: The rows that this model was fitted on, in the same order. `y` holds their labels.
            time_limit: Seconds in total, or None.
            unlabelled: More rows for this model to label.
            max_latency: The limit for predicting one row, in milliseconds.
            max_size: The limit for the saved student, in megabytes.
            onnx: Use only what `export` can write.
            related: The related tables, as for `predict`.

        Example:
            >>> model.distill(X, y, max_latency=2, onnx=True).export("student.onnx")
        """
        start_time = time.monotonic()
        with Publisher(None, self.tracking, self.run_name and f"{self.run_name}-student", self.tags) as publisher:
            from autostack.distillation.distiller import DistillRequest, distill_model
            from autostack.distillation.limits import StudentLimits

            frame, config = self._align_columns(X), replace(self._get_config(), time_limit=time_limit)
            request = DistillRequest(
                StudentLimits(max_latency, max_size, onnx),
                None if unlabelled is None else self._align_columns(unlabelled),
            )
            labels = TrainingTable.from_arrays(X, y).labels.iloc[:, 0]
            teacher = self._attach_related(related)
            student = distill_model(teacher, frame, labels, config, request, publisher, start_time, emit_warning)
            publisher.publish_result(student, emit_warning)
        return to_estimator(student)

    def export(self, path: str | Path) -> None:
        """Write a student to `path` as an ONNX file, with one input per column.

        Example:
            >>> student.export("student.onnx")
        """
        from autostack.export.graph import export_student

        check_is_fitted(self)
        export_student(self._result, resolve_path(path))


class AutoStackClassifier(ClassifierMixin, _AutoStack):
    """A tuned stack for two or more classes.

    Args:
        {parameters}

    Attributes:
        {attributes}
        classes_: The sorted classes, in the order of `predict_proba`'s columns.
        pos_label_: The positive one of two classes, and otherwise None.
        threshold_: The probability of `pos_label_` above which `predict` returns it. Assign it to override it.

    Example:
        >>> model = AutoStackClassifier(time_limit=60, metric="roc_auc").fit(X, y)
        >>> model.score_, model.predict_proba(X_new)
    """

    _task_type = "classification"

    @property
    def threshold_(self) -> Any:
        pairs = [(stack.decision_rule, stack.target.positive_index) for stack in self._result.model.stacks]
        return unwrap_single([None if index is None else rule.get_threshold(index) for rule, index in pairs])

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        model, report = self._result.model.replace_threshold(threshold), self._result.report.model_copy(deep=True)
        for target in report.targets:
            target.threshold = None if target.threshold is None else float(threshold)
        self._result = replace(self._result, model=model, report=report)

    def predict_proba(self, X: Any, history: tuple[Any, Any] | None = None, related: RelatedTables = None) -> Any:
        """Return probabilities of shape (rows, classes); for several targets, a list of such arrays.

        Example:
            >>> model.predict_proba(X_new)[:, 1]
        """
        model, _, outputs = self._predict_outputs(X, history, related)
        pairs = zip(model.stacks, outputs)
        return unwrap_single([each[:, : len(stack.target.classes)] for stack, each in pairs])


class AutoStackRegressor(RegressorMixin, _AutoStack):
    """A tuned stack for a numeric target.

    Args:
        {parameters}

    Attributes:
        {attributes}

    Example:
        >>> model = AutoStackRegressor(time_limit=60, metric="mae").fit(X, y)
        >>> model.score_, model.predict(X_new)
    """

    _task_type = "regression"

    def predict_interval(
        self, X: Any, level: float = 0.9, history: tuple[Any, Any] | None = None, related: RelatedTables = None
    ) -> Any:
        """Return bounds of shape (rows, 2) that contain a fraction `level` of new labels; one array per target.

        Example:
            >>> lower, upper = model.predict_interval(X_new, 0.9).T
        """
        model, encoded, outputs = self._predict_outputs(X, history, related)
        pairs = zip(model.stacks, outputs)
        return unwrap_single([stack.predict_interval(encoded, predictions, level) for stack, predictions in pairs])


def to_estimator(result: FitResult, trust: bool = False) -> AutoStackClassifier | AutoStackRegressor:
    estimator_class = (
        AutoStackClassifier if any(stack.target.classes for stack in result.model.stacks) else AutoStackRegressor
    )
    return estimator_class(**get_estimator_options(result, trust))._set_result(result)


def load(source: str | Path, *, trust: bool = False) -> AutoStackClassifier | AutoStackRegressor:
    """Return a saved model as a fitted estimator.

    Args:
        source: A model's directory, an MLflow URI or a run id.
        trust: Allow a model with a user-defined estimator or feature function, which runs its author's code.

    Example:
        >>> load("model").predict(X_new)
    """
    return to_estimator(open_model(source, trust), trust)
