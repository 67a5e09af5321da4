"""Keeping a numeric column's values distinct in a float32 matrix."""

import math

import numpy as np

from autostack.utils.arrays import Array

MAX_MAGNITUDE = 1e30  # sums of such values do not overflow float32
_MIN_RANGE, _MAX_INTERQUARTILE_RANGE = 1e-3, 1e15
_MIN_STEP = 1e-7  # scikit-learn's trees do not split between closer values
_ROUNDING_ERROR = 1e-14
_MAX_LEVEL_COUNT, _MAX_KNOT_COUNT = 1000, 100_000


def fit_origin_and_scale(distinct: Array) -> tuple[float, float]:
    """`distinct` are the sorted finite values. The scale is a power of two, so it adds no rounding error."""
    if len(distinct) < 2:
        return float(distinct.sum()), 1.0
    low, high = float(distinct[0]), float(distinct[-1])
    # float32 has seven significant digits, so a narrow range far from zero is offset by its minimum.
    origin = low if abs(low) > 1000 * (high - low) else 0.0
    interquartile_range = float(distinct[len(distinct) * 3 // 4]) - float(distinct[len(distinct) // 4])
    if high - low < _MIN_RANGE:
        spread = high - low
    elif interquartile_range > _MAX_INTERQUARTILE_RANGE:
        spread = interquartile_range
    else:
        return origin, 1.0
    return origin, math.ldexp(1, min(1000, -math.frexp(spread)[1]))


def rescale_numbers(numbers: Array, origin: float, scale: float) -> Array:
    if scale == 1:
        return np.minimum(np.maximum(numbers - origin, -MAX_MAGNITUDE), MAX_MAGNITUDE)
    with np.errstate(over="ignore"):
        return rescale_numbers((numbers - origin) * scale, 0, 1)


def fit_rank_knots(distinct: Array, row_count: int, origin: float, scale: float) -> Array | None:
    """Return the values to interpolate ranks between, if the rescaled float32 values merge too many of `distinct`.

    Any merge of repeated codes counts. Continuous values collide by chance, so there 1% must merge into one.
    """
    encoded = rescale_numbers(distinct, origin, scale).astype(np.float32)
    if len(distinct) < 2 or (encoded[1:] - encoded[:-1]).min() >= _MIN_STEP:
        return None
    are_integers = bool((distinct == np.round(distinct)).all())
    if not are_integers:  # 0.1 + 0.2 is 0.3
        is_distinct = np.append(True, np.diff(distinct) > _ROUNDING_ERROR * np.abs(distinct[1:]))
        distinct, encoded = distinct[is_distinct], encoded[is_distinct]
    are_codes = len(distinct) <= min(row_count / 2, _MAX_KNOT_COUNT if are_integers else _MAX_LEVEL_COUNT)
    lag = 1 if are_codes else max(3, len(distinct) // 100)
    if (encoded[lag:] - encoded[:-lag] >= _MIN_STEP).all():
        return None
    return distinct[:: math.ceil(len(distinct) / _MAX_KNOT_COUNT)].copy()


def compute_ranks(numbers: Array, knots: Array) -> Array:
    """Interpolate linearly from 1 at the first knot. `np.interp` overflows between knots as close as 1e-310."""
    indices = np.searchsorted(knots[1:-1], numbers)
    return indices + 1 + (numbers.clip(knots[0], knots[-1]) - knots[indices]) / (knots[indices + 1] - knots[indices])
