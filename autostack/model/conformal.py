"""Conformal prediction intervals: a row's predicted error scale, times a quantile of the normalized residuals."""

import math
from dataclasses import field, replace

import numpy as np

from autostack.errors import InputError
from autostack.learners.family import Predictor
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_MIN_SIZE = 0.05  # relative to the mean absolute residual


class ConformalCalibrator(Serializable, type_id="conformal_calibrator"):
    """`scale_models` read the prediction and `columns`. `scores` are the sorted residuals over predicted scales."""

    columns: Array
    center: float
    residual_scale: float
    scale_models: list[Predictor]
    scores: Array
    unit_count: int = 0  # of groups or runs of periods, where the rows are not independent

    def build_inputs(self, features: FeatureMatrix | None, predictions: Array) -> FeatureMatrix:
        inputs = FeatureMatrix.from_numbers((predictions - self.center) / self.residual_scale)
        if features is None or not len(self.columns):
            return inputs
        return FeatureMatrix.concatenate_columns([inputs, features.select_columns(self.columns)])

    def predict_scales(self, features: FeatureMatrix, predictions: Array) -> Array:
        inputs = self.build_inputs(features, predictions)
        return self.residual_scale * np.mean([model.predict(inputs) for model in self.scale_models], axis=0)

    def rescale_scores(self, features: FeatureMatrix, labels: Array, old: Array, new: Array) -> "ConformalCalibrator":
        """Return a calibrator for the model that predicted `new`, by the ratio of its errors to those of `old`."""
        errors = [np.abs((labels[:, None] - each) / self.predict_scales(features, each)).mean() for each in (old, new)]
        return replace(self, scores=self.scores * np.float32(errors[1] / errors[0] if errors[0] else 1))

    def predict_bounds(self, features: FeatureMatrix, predictions: Array, level: float) -> tuple[Array, Array]:
        """Each tail has probability (1 - `level`) / 2, so skewed residuals give an asymmetric interval."""
        if not 0 < level < 1:
            raise InputError(f"An interval's level must be between 0 and 1, such as 0.9; got {level!r}.")
        rank = math.floor((len(self.scores) + 1) * (1 - level) / 2 + 1e-9)
        if rank < 1:
            needed, count = math.ceil(2 / (1 - level) - 1 - 1e-9), len(self.scores)
            raise InputError(f"Interval level {level:g} needs {needed:,} validated rows; the model has {count:,}.")
        if self.unit_count:  # a new unit can be worse than all of these, which takes 1 / unit_count of the probability
            rank = max(1, math.floor(rank * max(0.5, 1 - level / (1 - level) / self.unit_count)))
        scales = self.predict_scales(features, predictions) if len(predictions) else predictions
        lower, upper = min(self.scores[rank - 1], 0), max(self.scores[-rank], 0)
        return predictions + scales * lower, predictions + scales * upper


class ForecastCalibrator(ConformalCalibrator, type_id="forecast_calibrator"):
    """The scale is a product of powers of the forecast's size, its series' deviation and its horizon.

    Unlike a tree, that keeps growing past the levels and horizons that were validated.
    """

    exponents: Array = field(default_factory=lambda: np.zeros(3))

    def compute_log_factors(self, features: FeatureMatrix, predictions: Array) -> Array:
        assert features.series_rows
        deviations = np.nan_to_num(get_series_column(features, "deviation_long"), nan=self.center)
        sizes = [np.abs(predictions[:, 0]), deviations]
        factors = [each / self.residual_scale + _MIN_SIZE for each in sizes]
        return np.log(np.column_stack([*factors, 1 + features.series_rows.horizons]))

    def predict_scales(self, features: FeatureMatrix, predictions: Array) -> Array:
        return self.residual_scale * np.exp(self.compute_log_factors(features, predictions) @ self.exponents)[:, None]
