"""A scikit-learn scorer, `scorer(estimator, X, y)`, as a `Metric` of out-of-fold predictions."""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing

from autostack.errors import InputError, format_error
from autostack.parsing.frames import to_frame
from autostack.schema.target import Target
from autostack.utils.arrays import Array, compute_softmax, encode_one_hot, subsample_indices
from autostack.validation.decisions import tune_log_offsets
from autostack.validation.losses import Loss
from autostack.validation.metrics import SQUARED, Metric, make_label_metric, make_probability_metric

_MAX_PROBE_ROWS = 2000


@dataclass(frozen=True)
class ScorerInput:
    """`X` as the user passed it, and the index of `y` if that was a Series. The labelled rows are at `row_indices`."""

    X: Any
    label_index: pd.Index | None
    row_indices: Array


class _StoredPredictor(BaseEstimator):
    """Stands in for the model, and returns the existing `predictions` for the rows of `X`."""

    def __init__(self, X: Any, predictions: Array, classes_: Array) -> None:
        self.X, self.predictions, self.classes_ = X, predictions, classes_

    def _get_predictions(self, X: Any) -> Array:
        if X is self.X:
            return self.predictions
        frames = [to_frame(self.X), to_frame(X)]
        if has_index := isinstance(X, pd.DataFrame) and isinstance(self.X, pd.DataFrame):
            frames = [frame[X.columns.intersection(self.X.columns)] for frame in frames]
        known, requested = (pd.util.hash_pandas_object(frame, index=has_index).to_numpy() for frame in frames)
        hashes, first_rows = np.unique(known, return_index=True)
        if (indices := pd.Index(hashes).get_indexer(requested)).min(initial=0) < 0:
            raise InputError("A scorer can predict only unchanged rows of its X, which have out-of-fold predictions.")
        return self.predictions if np.array_equal(known, requested) else self.predictions[first_rows[indices]]


class _StoredRegressor(RegressorMixin, _StoredPredictor):
    def predict(self, X: Any) -> Array:
        return self._get_predictions(X)


class _ProbabilitiesRequiredError(Exception):
    pass


class _StoredClassifier(ClassifierMixin, _StoredPredictor):
    """`predictions` are class indices or probabilities."""

    def predict(self, X: Any) -> Array:
        predictions = self._get_predictions(X)
        return self.classes_[predictions if predictions.ndim == 1 else predictions.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        if self.predictions.ndim == 1:
            raise _ProbabilitiesRequiredError
        return self._get_predictions(X)


@dataclass(frozen=True)
class _ScorerFunction:
    scorer: Any
    target: Target
    inputs: ScorerInput

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None, rows: Array) -> float:
        options = {} if sample_weight is None or np.ptp(sample_weight) == 0 else {"sample_weight": sample_weight}
        indices, classes = self.inputs.row_indices[rows], self.target.labels
        reads_features = not type(self.scorer).__module__.startswith("sklearn.")  # `make_scorer` only passes X on
        X = _safe_indexing(self.inputs.X, indices) if reads_features else np.empty((len(rows), 0))
        y = classes[y_true] if len(classes) else y_true
        if self.inputs.label_index is not None:
            y = pd.Series(y, self.inputs.label_index[indices], name=self.target.name)
        if not len(classes):
            return self.scorer(_StoredRegressor(X, y_pred, classes), X, y, **options)
        try:
            return self.scorer(_StoredClassifier(X, y_pred, classes), X, y, **options)
        except ValueError:
            if y_pred.ndim == 1 or len(present := np.unique(y_true)) == len(classes):
                raise
        # These rows lack a class, and scorers such as log loss require one column for each class in `y`.
        probabilities = np.maximum(y_pred[:, present], 1e-15)
        estimator = _StoredClassifier(X, probabilities / probabilities.sum(axis=1, keepdims=True), classes[present])
        return self.scorer(estimator, X, y, **options) if len(present) > 1 else np.nan


def wrap_scorer(scorer: Any, target: Target, inputs: ScorerInput, labels: Array, weights: Array) -> Metric:
    """Call `scorer` on synthetic predictions, to learn what it reads, which values it accepts, and its name.

    The name contains a hash of those scores, so it differs between scorers and is the same in every process.
    """
    rows = subsample_indices(np.flatnonzero(weights > 0), _MAX_PROBE_ROWS)
    function, rng = _ScorerFunction(scorer, target, inputs), np.random.default_rng(0)
    y_true, sample_weight = labels[rows], weights[rows]

    def score_probes(metric: Metric, probes: list[Array]) -> list[float]:
        return [metric.score(y_true, probe, sample_weight, rows) for probe in probes]

    def is_valid_prediction(value: float) -> bool:
        try:
            return bool(np.isfinite(score_probes(metric, [np.append(value, probes[0][1:])])[0]))
        except ValueError:
            return False

    try:
        if target.classes:
            one_hot = encode_one_hot(y_true, len(target.classes))
            probes = [compute_softmax(signal * one_hot + rng.normal(size=one_hot.shape)) for signal in (0.5, 2)]
            metric = make_label_metric("", function, rule=tune_log_offsets, uses_rows=True)
            try:
                scores = score_probes(metric, [probe.argmax(axis=1) for probe in probes])
            except _ProbabilitiesRequiredError:
                scores = score_probes(metric := make_probability_metric("", function, uses_rows=True), probes)
        else:
            probes = [y_true + share * (rng.permutation(y_true) + y_true.std() / 9 - y_true) for share in (0.1, 0.7)]
            metric = Metric("", function, SQUARED, greater_is_better=True, uses_rows=True)
            scores = score_probes(metric, probes)
            if labels.min() >= 0 and not is_valid_prediction(-2):
                metric = replace(metric, min_label=0, loss=SQUARED if is_valid_prediction(0) else Loss("poisson"))
    except Exception as error:
        raise InputError(
            f"The metric failed as scorer(estimator, X, y) with {type(error).__name__}: {format_error(error)}. "
            "Wrap a function of (y_true, y_pred) in sklearn.metrics.make_scorer."
        ) from error
    function_name = getattr(getattr(scorer, "_score_func", scorer), "__name__", type(scorer).__name__)
    digest = hashlib.sha256(" ".join(f"{score:.9g}" for score in scores).encode()).hexdigest()[:8]
    return replace(metric, name="-".join(["custom", *re.findall(r"\w+", function_name), digest]))
