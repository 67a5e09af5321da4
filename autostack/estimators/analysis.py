"""Evaluating, explaining and monitoring a fitted estimator. Each method imports what it needs."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from autostack.config import split_names
from autostack.errors import make_unknown_name_error
from autostack.estimators.base import BaseStack, RelatedTables, unwrap_single
from autostack.model.member import BatchPredictor
from autostack.model.outputs import insert_keys
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import to_text
from autostack.preparation.table import TrainingTable
from autostack.utils.arrays import Array, subsample_indices

if TYPE_CHECKING:
    from autostack.analysis.evaluation import Evaluation
    from autostack.analysis.explanation import Explanation
    from autostack.analysis.html import Page

_MAX_IMPORTANCE_ROWS = 50_000


class AnalyzableStack(BaseStack):
    @property
    def scores_(self) -> pd.DataFrame:
        from autostack.analysis.scores import compute_scores

        return compute_scores(self._result)

    @property
    def feature_importances_(self) -> Array:
        from autostack.analysis.profile import compute_importance

        model, names = self._result.model, self._result.report.inputs
        self._result.check_evidence()
        shares = dict(zip(model.feature_names, compute_importance(model, _MAX_IMPORTANCE_ROWS)))
        return np.array([shares.get(to_text(name), 0.0) for name in names])

    @property
    def report_(self) -> "Page":
        from autostack.analysis.report import render_report

        return render_report(self._result)

    def plot(self, name: str) -> "Page":
        """Return one of the report's charts, which a notebook shows inline.

        Args:
            name: `importance`, `dependence`, `roc`, `lift`, `calibration`, `confusion`, `predictions`, `residuals`,
                `backtest`, `segments`, `stack` or `timeline`, where the report has it.

        Example:
            >>> model.plot("roc")
        """
        from autostack.analysis.report import render_plot

        check_is_fitted(self)
        return render_plot(self._result, name)

    def predict_member(self, X: Any, name: str, *, related: RelatedTables = None) -> Any:
        """Return the probabilities or values of one saved member: a row of `leaderboard_` with weight, or its input.

        Example:
            >>> model.predict_member(X_new, "lightgbm")
        """
        frame, model = self._align_columns(X), self._get_model(None, related)
        pairs = [(stack, member) for stack in model.stacks for member in stack.all_members if member.name == name]
        if not pairs:
            raise make_unknown_name_error("saved member", name, dict.fromkeys(member.name for member in model.members))
        predictor = BatchPredictor(model.encode_frame(frame).__getitem__)
        outputs = [stack.to_label_scale(predictor.predict(member)) for stack, member in pairs]
        return unwrap_single([each if each.shape[1] > 1 else each[:, 0] for each in outputs])

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        metric: str | None = None,
        related: RelatedTables = None,
    ) -> "Evaluation":
        """Return the task's usual metrics with standard errors, the calibration, the lift and the scores by segment.

        Args:
            X: Rows that the model did not train on. Without `y`, it has the target column.
            y: Their labels.
            by: Columns of `X` to split the rows by. They need not be features.
            metric: The first metric, which also scores the segments. Default: that of the fit.
            related: The related tables, as for `predict`.

        Example:
            >>> model.evaluate(X_test, y_test, by="region").metrics
        """
        from autostack.analysis.evaluation import evaluate_model

        frame, model = self._join_labels(X, y), self._get_model(None, related)
        names = split_names(by, list(map(to_text, frame.columns)))
        return evaluate_model(model, self._result.report, frame, ReadOptions(), metric, names)

    def detect_drift(self, X: Any, *, related: RelatedTables = None) -> pd.DataFrame:
        """Return how far the predictions and each column are from those of the training rows.

        Returns:
            A frame with `column`, its `importance`, its population stability index `psi`, their product `weighted_psi`,
            whether it has `drifted`, and the `change` in words.

        Example:
            >>> model.detect_drift(X_new).query("drifted")
        """
        from autostack.analysis.monitoring import detect_drift

        return detect_drift(self._get_model(None, related), self._align_columns(X), ReadOptions())

    def get_reasons(self, X: Any, count: int = 3, *, related: RelatedTables = None) -> pd.DataFrame:
        """Return the `count` columns that moved each row's prediction most.

        Returns:
            A frame with the index and the id of `X`, then `reason_1`, `reason_1_value`, `reason_1_effect` and so on. An
            effect is a Shapley value for the prediction, or for the probability of the positive or most probable class.
            For many rows it comes from a surrogate, whose R² for the model's predictions is in `attrs["fidelity"]`.

        Example:
            >>> model.get_reasons(X_new, 3)
        """
        from autostack.analysis.reasons import MAX_SAMPLE_ROWS, ReasonFinder

        frame, model = self._align_columns(X), self._get_model(None, related)
        self._result.check_evidence()
        table = model.parse_frame(frame)
        sample = table.iloc[subsample_indices(np.arange(len(table)), MAX_SAMPLE_ROWS)]
        finder, encoded = ReasonFinder.from_sample(model, sample, len(table), count), model.encode_frame(table)
        reasons = insert_keys(model, frame.rename(columns=to_text), finder.find_reasons(table, encoded)).set_axis(
            frame.index
        )
        reasons.attrs["fidelity"] = finder.fidelity
        return reasons

    def explain(
        self, X: Any, y: Any = None, *, rows: int = 100, time_limit: float = 30, related: RelatedTables = None
    ) -> "Explanation":
        """Return the permutation importance of the columns, and their contributions to single predictions.

        Args:
            X: Rows that the model did not train on.
            y: Their labels. Without them, importance is how far the predictions move.
            rows: The number of leading rows to compute contributions for, time allowing.
            time_limit: Seconds in total.
            related: The related tables, as for `predict`.

        Example:
            >>> model.explain(X_test, y_test).importance
        """
        from autostack.analysis.explanation import explain

        deadline, frame = time.monotonic() + time_limit, self._align_columns(X)
        return explain(
            self._attach_related(related),
            frame,
            None if y is None else TrainingTable.from_arrays(X, y).labels,
            rows,
            deadline,
        )
