"""What the families that forecast each series by itself share. They learn from no row, only from `History`."""

import threading
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from autostack.errors import InputError
from autostack.learners.family import FitContext, LearnerFamily, Params, Predictor, StagedFit, make_stage
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.series.history import Window
from autostack.series.panel import SeriesRows
from autostack.utils.arrays import Array

_MIN_LENGTH, _SAVED_HORIZON_RATIO, _MAX_HORIZON_RATIO, _BATCH_SIZE = 4, 2, 16, 16


class LocalForecaster(Predictor):
    """Row i of `forecasts` continues the series that has `cell_ends[i]` cells of the fitted panel before it.

    Other forecasts past the last label are computed when needed. Rows within the history, where each would need a
    fit of its own, and series of a few labels get the `seasonal` feature instead.
    """

    params: Params
    cell_ends: Array
    forecasts: Array
    default_value: float

    def get_context_length(self, season_length: int) -> int:
        raise NotImplementedError

    def forecast_series(self, series: list[Array], step_count: int, season_length: int) -> Array:
        """Return the next values of each series, of shape (series, `step_count`). NaN marks a failure."""
        raise NotImplementedError

    def compute_forecasts(self, rows: SeriesRows, window: Window, indices: Array, step_count: int) -> Array:
        season_length = rows.panel.grid.season_length
        series = [window.get_values(index, self.get_context_length(season_length)) for index in indices.tolist()]
        return self.forecast_series(series, step_count, season_length)

    @cached_property
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def predict_without_caching(self, features: FeatureMatrix) -> Array:
        return self.predict(features)

    def predict(self, features: FeatureMatrix) -> Array:
        rows = features.series_rows
        assert rows
        window, values, width = rows.get_window(), np.full(len(features), np.nan), self.forecasts.shape[1]
        steps, is_usable = _get_steps(rows, window)
        positions = np.searchsorted(self.cell_ends, window.ends)
        is_saved = is_usable & (steps < width) & (np.append(self.cell_ends, -1)[positions] == window.ends)
        is_saved &= not rows.panel.is_updated
        values[is_saved] = self.forecasts[positions[is_saved], steps[is_saved]]
        is_new = is_usable & ~is_saved & (rows.origins == rows.panel.end)
        # Each row alone determines the length of its forecast, so that the batch does not.
        for multiple in np.unique(1 + steps[is_new] // width).tolist():
            indices = np.flatnonzero(is_new & (1 + steps // width == multiple))
            forecasts = self._get_cached_forecasts(rows, window, indices, multiple * width)
            values[indices] = [each[step] for each, step in zip(forecasts, steps[indices])]
        fallback = np.nan_to_num(get_series_column(features, "seasonal"), nan=self.default_value)
        return np.where(np.isfinite(values), values, fallback)[:, None]

    def _get_cached_forecasts(self, rows: SeriesRows, window: Window, indices: Array, step_count: int) -> list[Array]:
        with self._lock:
            cache, ends = rows.panel.cache.setdefault((self, step_count), {}), window.ends[indices].tolist()
            if absent := {end: index for end, index in zip(ends, indices.tolist()) if end not in cache}:
                cache |= zip(absent, self.compute_forecasts(rows, window, np.array([*absent.values()]), step_count))
            return [cache[end] for end in ends]

    def estimate_latency(self) -> float:
        return 0.2


def _get_steps(rows: SeriesRows, window: Window) -> tuple[Array, Array]:
    """Return each row's index in its series' forecast, and whether a forecast can serve it."""
    steps = np.nan_to_num(rows.periods - window.get_last_period() - 1).astype(np.int64)
    return steps, (window.ends - window.starts >= _MIN_LENGTH) & (steps < _MAX_HORIZON_RATIO * rows.panel.horizon)


def get_series_rows(context: FitContext) -> SeriesRows:
    if (rows := context.validation_features.series_rows) is None or context.class_count:
        raise InputError("it forecasts numbers, and requires a time column")
    return rows


def _fit_stages(forecaster_type: type[LocalForecaster], context: FitContext) -> StagedFit:
    """A fold forecasts from its validation rows' origins. A refit saves every series' forecast for new rows."""
    rows = get_series_rows(context)
    panel = rows.panel
    if context.is_refit:
        rows = panel.get_rows(panel.series_keys, np.full(len(panel.series_keys), panel.end))
    window = rows.get_window()
    steps, is_usable = _get_steps(rows, window)
    indices = np.flatnonzero(is_usable & (steps < _SAVED_HORIZON_RATIO * panel.horizon))
    cell_ends, first_indices = np.unique(window.ends[indices], return_index=True)
    width = (_SAVED_HORIZON_RATIO if context.is_refit else 1) * panel.horizon
    forecasts = np.full((len(cell_ends), width), np.nan, np.float32)
    forecaster = forecaster_type(context.params, cell_ends, forecasts, float(context.labels.mean()))
    for start in range(0, len(cell_ends), _BATCH_SIZE):
        if start and context.is_expired():
            break
        batch = slice(start, start + _BATCH_SIZE)
        forecasts[batch] = forecaster.compute_forecasts(rows, window, indices[first_indices[batch]], width)
    yield make_stage(forecaster, context)


make_local_family: Callable[..., LearnerFamily] = partial(
    LearnerFamily, views=("raw",), reads_history=True, standardizes_target=False, is_stochastic=False, is_tunable=False
)


def make_fit_stages(forecaster_type: type[LocalForecaster]) -> Callable[[FitContext], StagedFit]:
    return partial(_fit_stages, forecaster_type)
