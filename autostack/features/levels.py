"""Levels: a forecasting member predicts a row's label relative to its series' past, so that trends extrapolate."""

from dataclasses import replace

import numpy as np

from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.series.features import get_feature_layout
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable
from autostack.validation.losses import Loss

# The column that is the offset, and whether the scale is the offset's size or else the series' deviation.
RELATIVE_LEVELS = {
    "recent": ("medium", False),
    "recent_ratio": ("medium", True),
    "mean": ("long", False),
    "mean_ratio": ("long", True),
    "seasonal": ("seasonal", False),
    "seasonal_ratio": ("seasonal", True),
}
LABEL_FREE_LEVELS = ("off", "calendar")
_MIN_SCALE_FRACTION, _MAX_NORMALIZED_VALUE, _HALF_LIFE_COUNT = 0.02, 20.0, 2
_MIN_NEW_WEIGHT, _LATE_FRACTION = 1e-3, 0.1


class LevelTransform(Serializable, type_id="level_transform"):
    """The first step of a view. `calendar` removes the columns that read labels, and `off` the calendar's too.

    `default_offset` and `default_scale` stand in for a series without history. `dropped_columns` grow with time.
    """

    name: str
    dropped_columns: Array
    default_offset: float
    default_scale: float

    @classmethod
    def fit(cls, name: str, features: FeatureMatrix, labels: Array) -> "LevelTransform":
        transform = cls(name, np.zeros(0, np.int64), float(labels.mean()), float(labels.std()) or 1.0)
        if name in RELATIVE_LEVELS:
            scales = transform._compute_scales(features, transform._compute_offsets(features))
            transform.default_scale = (
                float(np.median(scales[scales > 0])) if (scales > 0).any() else transform.default_scale
            )
            transform.dropped_columns = _find_trend_columns(features)
        return transform

    def _compute_offsets(self, features: FeatureMatrix) -> Array:
        assert features.series_rows
        offsets = get_series_column(features, RELATIVE_LEVELS[self.name][0])
        if "pooled" in get_feature_layout(features.series_rows).values:
            offsets = np.where(np.isnan(offsets), get_series_column(features, "pooled"), offsets)
        return np.nan_to_num(offsets, nan=self.default_offset)

    def _compute_scales(self, features: FeatureMatrix, offsets: Array) -> Array:
        """A short history underestimates the deviation, so the scale then leans on the size of the labels."""
        sizes, deviations = np.abs(get_series_column(features, "long")), get_series_column(features, "deviation_long")
        if RELATIVE_LEVELS[self.name][1]:
            return 0.8 * np.abs(offsets) + 0.2 * (sizes + deviations)
        return deviations

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        rows = features.series_rows
        assert rows
        layout, columns = get_feature_layout(rows), np.arange(features.column_count)
        value_start = features.column_count - len(layout.values)
        spread_start = value_start - len(layout.spreads)
        if self.name not in RELATIVE_LEVELS:
            count = features.column_count - len(layout.columns) + len(layout.calendar) * (self.name == "calendar")
            return replace(features.select_columns(columns[:count]), frame=features.frame)
        offsets = self._compute_offsets(features)
        counts = np.expm1(get_series_column(features, "row_count"))
        scales = np.nan_to_num(self._compute_scales(features, offsets))
        scales += self.default_scale * (_MIN_SCALE_FRACTION + 1 / (1 + counts) ** 2)
        values = features.values.copy()
        history = values[:, spread_start:]
        history[:, len(layout.spreads) :] -= offsets[:, None].astype(np.float32)
        history /= scales[:, None].astype(np.float32)
        history.clip(-_MAX_NORMALIZED_VALUE, _MAX_NORMALIZED_VALUE, out=history)
        # The offset's own column is now zero. It takes the series' size instead, since small ones behave differently.
        size_column = value_start + list(layout.values).index(RELATIVE_LEVELS[self.name][0])
        values[:, size_column] = np.log(scales) * (len(rows.panel.series_keys) > 1)
        output = replace(features, values=values).select_columns(np.setdiff1d(columns, self.dropped_columns))
        return replace(
            output, frame=features.frame, series_rows=replace(rows, levels=np.column_stack([offsets, scales]))
        )


def _find_trend_columns(features: FeatureMatrix) -> Array:
    """Return the columns that never fall as time passes. New rows lie outside their range."""
    assert features.series_rows
    order = np.argsort(features.series_rows.periods[:: 1 + len(features) // 2000], kind="stable")
    sample = features.values[:: 1 + len(features) // 2000][order]
    table_count = features.column_count - len(get_feature_layout(features.series_rows).columns)
    steps = np.diff(sample[:, :table_count], axis=0)
    return np.flatnonzero((steps >= 0).all(axis=0) & (steps > 0).any(axis=0))


def get_levels(features: FeatureMatrix) -> Array | None:
    """Return each row's offset and scale, if `features` went through a relative level."""
    return features.series_rows.levels if features.series_rows else None


def normalize_labels(features: FeatureMatrix, labels: Array) -> Array:
    levels = get_levels(features)
    return labels if levels is None else (labels - levels[:, 0]) / levels[:, 1]


def compute_series_weights(features: FeatureMatrix, loss: Loss) -> Array | float:
    """Weight recent rows more, and restore the loss of the labels themselves where a level has rescaled them."""
    if (rows := features.series_rows) is None or rows.levels is None:
        return 1.0
    ages = (rows.periods.max() - rows.periods) / (np.ptp(rows.periods) + 1)
    weights = 0.5 ** (_HALF_LIFE_COUNT * ages) * rows.levels[:, 1] ** (2 if loss.name == "squared" else 1)
    # The first row of every series has no past. Such rows count only as far as late rows lack one too.
    if (is_new := get_series_column(features, "row_count") == 0).any():
        weights[is_new] *= np.clip(is_new[ages < _LATE_FRACTION].mean() / is_new.mean(), _MIN_NEW_WEIGHT, 1)
    return weights / weights.mean()
