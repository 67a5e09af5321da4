"""Seasonal naive, Theta and ETS forecasts. The last two are statsmodels'."""

import numpy as np

from autostack.learners.family import FitContext, FoldShape, Params, Predictor, StagedFit, declare_params, make_stage
from autostack.learners.local_forecast import LocalForecaster, get_series_rows, make_fit_stages, make_local_family
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.utils.arrays import Array

_MIN_CONTEXT_LENGTH, _CONTEXT_SEASONS = 200, 12


class SeasonalNaivePredictor(Predictor, type_id="seasonal_naive_predictor"):
    default_value: float

    def predict(self, features: FeatureMatrix) -> Array:
        return np.nan_to_num(get_series_column(features, "naive"), nan=self.default_value)[:, None]


def _fit_seasonal_naive(context: FitContext) -> StagedFit:
    get_series_rows(context)
    yield make_stage(SeasonalNaivePredictor(float(context.labels.mean())), context)


class _StatisticalForecaster(LocalForecaster):
    def get_context_length(self, season_length: int) -> int:
        return max(_MIN_CONTEXT_LENGTH, _CONTEXT_SEASONS * season_length)

    def forecast_values(self, values: Array, step_count: int, season_length: int, is_multiplicative: bool) -> Array:
        raise NotImplementedError

    def forecast_series(self, series: list[Array], step_count: int, season_length: int) -> Array:
        forecasts = np.full((len(series), step_count), np.nan)
        for forecast, values in zip(forecasts, series):
            if not np.ptp(values):
                forecast[:] = values[0]
            elif len(values) >= 2 * season_length + 8:  # with fewer, the fallback keeps the season
                scale, is_multiplicative = np.abs(values).mean(), values.min() > 0.05 * values.mean() > 0
                with np.errstate(all="ignore"):
                    forecast[:] = scale * self.forecast_values(
                        values / scale, step_count, season_length, is_multiplicative
                    )
                forecast.clip(values.min() - 3 * np.ptp(values), values.max() + 3 * np.ptp(values), out=forecast)
        return forecasts


class ThetaForecaster(_StatisticalForecaster, type_id="theta_forecaster"):
    def forecast_values(self, values: Array, step_count: int, season_length: int, is_multiplicative: bool) -> Array:
        from statsmodels.tsa.forecasting.theta import ThetaModel

        method = "multiplicative" if is_multiplicative else "additive"
        model = ThetaModel(values, period=season_length, deseasonalize=season_length > 1, method=method)
        return np.asarray(model.fit().forecast(step_count))


class ETSForecaster(_StatisticalForecaster, type_id="ets_forecaster"):
    def forecast_values(self, values: Array, step_count: int, season_length: int, is_multiplicative: bool) -> Array:
        from statsmodels.tsa.exponential_smoothing.ets import ETSModel

        mode, trend = "mul" if is_multiplicative else "add", self.params["trend"]
        options = {"trend": None if trend == "none" else "add", "damped_trend": trend == "damped"}
        options |= {"seasonal": mode, "seasonal_periods": season_length} if season_length > 1 else {}
        model = ETSModel(
            values,
            error=mode,
            initialization_method="heuristic" if len(values) >= 10 + 2 * season_length else "estimated",
            **options,
        )
        return np.asarray(model.fit(disp=False, maxiter=50, warn_convergence=False).forecast(step_count))


def _estimate_cost(seconds_per_series: float, shape: FoldShape, params: Params) -> float:
    return 0.01 + seconds_per_series * shape.row_count


SEASONAL_NAIVE = make_local_family(
    name="seasonal_naive",
    description="The series' latest label at the same point of the day, the week or the year.",
    fit_stages=_fit_seasonal_naive,
    default_params={},
    estimate_cost=lambda shape, params: 0.01,
)
THETA = make_local_family(
    name="theta",
    description="The Theta method of statsmodels, for each series.",
    fit_stages=make_fit_stages(ThetaForecaster),
    default_params={},
    estimate_cost=lambda shape, params: _estimate_cost(0.012, shape, params),
    import_seconds=0.7,
    shared_imports=("polars",),
)
_DEFAULTS, _DESCRIPTIONS = declare_params(trend=("damped", "The trend component."))
ETS = make_local_family(
    name="ets",
    description="Exponential smoothing with trend and season from statsmodels, for each series.",
    fit_stages=make_fit_stages(ETSForecaster),
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    param_choices={"trend": ("none", "linear", "damped")},
    estimate_cost=lambda shape, params: _estimate_cost(0.03, shape, params),
    import_seconds=0.7,
    shared_imports=("polars",),
)
