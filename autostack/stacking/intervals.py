"""Fitting a conformal calibrator to a regression's OOF residuals."""

import numpy as np

from autostack.features.views import MAX_NATIVE_LEVELS
from autostack.learners import FAMILIES
from autostack.learners.family import ConstantPredictor, FitContext, Predictor
from autostack.model.conformal import ConformalCalibrator, ForecastCalibrator
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.stacking.scorer import Scorer
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.losses import Loss

_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS = 100, 20_000, 60
_PRIOR_EXPONENTS, _EXPONENT_BOUNDS, _EXPONENT_PENALTY = (0.4, 0.4, 0.25), ((0, 0, 0.05), (1, 1, 0.6)), 3.0
_SCALE_MODEL_PARAMS = {"rounds": 40, "learning_rate": 0.2, "num_leaves": 6, "max_bin": 63, "feature_fraction": 1.0}


def fit_calibrator(
    scorer: Scorer, rows: Array, predictions: Array, features: FeatureMatrix | None
) -> ConformalCalibrator | None:
    """`predictions` are for `rows`. Each half of them is normalized by a scale model fitted on the other half."""
    if predictions.shape[1] > 1:
        return None
    sample = subsample_indices(np.arange(len(rows)), _MAX_ROWS)
    rows, predictions = rows[sample], predictions[sample]
    residuals = scorer.train_labels[rows] - predictions[:, 0]
    scale = float(np.abs(residuals).mean()) or 1.0
    errors = np.abs(residuals) / scale + 0.02  # keeps every predicted scale positive
    features = None if features is None else features.select_rows(rows)
    has_units = scorer.splitter.is_rolling or scorer.splitter.group_keys is not None
    unit_count = len(np.unique(scorer.splitter.get_bootstrap_units()[rows])) * has_units
    if features is not None and features.series_rows:
        return _fit_forecast_calibrator(features, predictions, residuals, scale, unit_count)
    columns = np.zeros(0, np.int64) if features is None else _select_columns(features, errors)
    calibrator = ConformalCalibrator(columns, float(predictions.mean()), scale, [], residuals, unit_count)
    inputs = calibrator.build_inputs(features, predictions)
    is_first_half = scorer.splitter.get_inner_splits(rows, 2).block_ids % 2 == 0
    for held_out in (is_first_half, ~is_first_half):
        calibrator.scale_models.append(_fit_scale_model(inputs.select_rows(~held_out), errors[~held_out]))
        if held_out.any():
            residuals[held_out] /= scale * calibrator.scale_models[-1].predict(inputs.select_rows(held_out))[:, 0]
    calibrator.scores = np.sort(residuals).astype(np.float32)
    return calibrator


def _fit_forecast_calibrator(
    features: FeatureMatrix, predictions: Array, residuals: Array, scale: float, unit_count: int
) -> ForecastCalibrator:
    """A few origins say little about the exponents or about the errors' sign, so both are shrunk."""
    deviations = np.nan_to_num(get_series_column(features, "deviation_long"))
    calibrator = ForecastCalibrator(np.zeros(0, np.int64), float(deviations.mean()), scale, [], residuals, unit_count)
    factors, errors = calibrator.compute_log_factors(features, predictions), np.log(np.abs(residuals) / scale + 0.01)
    factors -= factors.mean(axis=0)
    penalty = np.eye(3) * _EXPONENT_PENALTY * np.sqrt(len(errors))
    exponents = np.linalg.solve(factors.T @ factors + penalty, factors.T @ errors + penalty @ _PRIOR_EXPONENTS)
    calibrator.exponents = exponents.clip(*_EXPONENT_BOUNDS)
    scores = residuals / calibrator.predict_scales(features, predictions)[:, 0]
    calibrator.scores = np.sort(np.append(scores, scores - 2 * np.median(scores))).astype(np.float32)
    return calibrator


def _select_columns(features: FeatureMatrix, errors: Array) -> Array:
    """In a wide table, keep the columns whose rank, or distance from the median rank, covaries most with `errors`."""
    columns = np.flatnonzero(~features.is_token & (features.level_counts <= MAX_NATIVE_LEVELS))
    if len(columns) <= _MAX_COLUMNS:
        return columns
    rows = subsample_indices(np.arange(len(features)), 2000)
    ranks = features.values[np.ix_(rows, columns)].argsort(axis=0, kind="stable").argsort(axis=0) - len(rows) / 2
    log_errors = np.log(errors[rows]) - np.log(errors[rows]).mean()
    covariances = np.maximum(np.abs(log_errors @ ranks), 2 * np.abs(log_errors @ np.abs(ranks)))
    return np.sort(columns[np.argsort(-covariances, kind="stable")[:_MAX_COLUMNS]])


def _fit_scale_model(inputs: FeatureMatrix, errors: Array) -> Predictor:
    if len(errors) < _MIN_ROWS:
        return ConstantPredictor(np.ones(1))
    params = FAMILIES["lightgbm"].default_params | _SCALE_MODEL_PARAMS | {"min_data_in_leaf": _MIN_ROWS}
    context = FitContext(inputs, errors, None, inputs.select_rows(slice(1)), 0, Loss("poisson"), params)
    return list(FAMILIES["lightgbm"].fit_stages(context))[-1].get_predictor()
