"""Any scikit-learn estimator."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from autostack.features.scaling import Scaler
from autostack.learners.family import FitContext, LearnerFamily, Predictor, StagedFit, make_stage
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, compute_softmax, encode_one_hot, from_margin
from autostack.utils.user_code import (
    UserObject,
    call_with_first_accepted,
    check_round_trip,
    clone_estimator,
    find_column_transformers,
)

_ROUND_TRIP_ROWS = 200


class EstimatorPredictor(Predictor, type_id="estimator_predictor"):
    """Without a `scaler`, the estimator reads the frame. `transform_output` is scikit-learn's setting at the fit.

    `class_indices` holds the index of each of the estimator's `classes_`, or is None if those are the indices.
    """

    estimator: UserObject
    scaler: Scaler | None
    class_count: int
    class_indices: Array | None = None
    transform_output: str | None = None

    def predict(self, features: FeatureMatrix) -> Array:
        from sklearn import config_context

        estimator, inputs = self.estimator.value, _get_inputs(features, self.scaler)
        with config_context(transform_output=self.transform_output):
            if not self.class_count:
                return np.reshape(estimator.predict(inputs), (-1, 1))
            classes = getattr(estimator, "classes_", np.arange(self.class_count))
            if hasattr(estimator, "predict_proba"):
                output = estimator.predict_proba(inputs)
            elif hasattr(estimator, "decision_function"):
                scores = estimator.decision_function(inputs)
                output = from_margin(scores, 2) if scores.ndim == 1 else compute_softmax(scores)
            else:
                output = encode_one_hot(pd.Index(classes).get_indexer(estimator.predict(inputs)), len(classes))
        probabilities = np.zeros((len(features), self.class_count))
        probabilities[:, np.asarray(classes, np.int64) if self.class_indices is None else self.class_indices] = output
        return probabilities


def _get_inputs(features: FeatureMatrix, scaler: Scaler | None) -> Any:
    if scaler is None:
        assert features.frame is not None
        return features.frame.copy()
    return np.hstack([scaler.impute_numbers(features.values), scaler.get_indicators(features.values)], dtype=np.float64)


def fit_estimator(context: FitContext) -> EstimatorPredictor:
    """Fit on the first form of the data that the estimator accepts.

    The features are the encoded matrix, or else the frame; a `ColumnTransformer` reverses that order. The labels are
    the user's, or else class indices, which XGBoost requires and which would change the meaning of `class_weight`.
    """
    estimator, features = context.params["estimator"].value, context.train_features
    scalers: list[Scaler | None] = [Scaler.fit(features)]
    if features.frame is not None:
        scalers.insert(0 if find_column_transformers(estimator) else 1, None)
    params = estimator.get_params()
    has_class_weight = any(key.endswith("class_weight") and isinstance(value, dict) for key, value in params.items())
    labels = [context.class_labels] + ([] if context.class_labels is None or has_class_weight else [None])
    predictor = call_with_first_accepted(partial(_fit_predictor, context), product(scalers, labels))
    sample = features.select_rows(slice(_ROUND_TRIP_ROWS))
    checked = check_round_trip(predictor.estimator, lambda each: replace(predictor, estimator=each).predict(sample))
    return replace(predictor, estimator=checked)


def _fit_predictor(context: FitContext, scaler: Scaler | None, class_labels: Array | None) -> EstimatorPredictor:
    from sklearn import get_config
    from sklearn.utils.validation import has_fit_parameter

    estimator = clone_estimator(context.params["estimator"].value)
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unseeded, context.seed))
    features, weights = context.train_features, context.sample_weight
    labels = context.labels if class_labels is None else class_labels[context.labels]
    if weights is None:
        estimator.fit(_get_inputs(features, scaler), labels)
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(_get_inputs(features, scaler), labels, sample_weight=weights)
    else:  # resampling in proportion to the weights has the same expected loss
        indices = np.random.default_rng(context.seed).choice(len(weights), len(weights), p=weights / weights.sum())
        estimator.fit(_get_inputs(features.select_rows(indices), scaler), labels[indices])
    class_indices = None
    if class_labels is not None:
        index_by_label = {label: index for index, label in enumerate(class_labels)}
        class_indices = np.array([index_by_label[label] for label in estimator.classes_])
    transform_output = get_config()["transform_output"]
    return EstimatorPredictor(UserObject(estimator), scaler, context.class_count, class_indices, transform_output)


def _fit_stages(context: FitContext) -> StagedFit:
    yield make_stage(fit_estimator(context), context)


FAMILY = LearnerFamily(
    name="estimator",
    description="A member's scikit-learn `estimator`, on encoded features or, if it selects columns, on the table.",
    fit_stages=_fit_stages,
    default_params={},
    standardizes_target=False,
    supports_refit=False,
    is_tunable=False,
)
