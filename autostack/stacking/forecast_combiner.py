"""Ensemble weights for forecasts. A few origins cannot support a fitted bias or scale, so the weights sum to 1."""

from dataclasses import replace

import numpy as np

from autostack.model.ensemble import Ensemble
from autostack.stacking.combiner import EnsembleData, select_greedily
from autostack.utils.arrays import Array, subsample_indices

_MAX_ROWS, _MAX_VALUES, _MIN_DRAWS, _MAX_DRAWS = 20_000, 2_000_000, 16, 128
_STEP_COUNT, _MIN_DRAWN_CANDIDATES, _DRAWN_FRACTION, _MIN_WEIGHT = 3, 6, 0.7, 0.025
_LAST_FOLD_WEIGHT = 6.0  # relative to the first fold's


def fit_forecast_ensemble(data: EnsembleData, rows: Array, fold_ids: Array, unit_ids: Array) -> Ensemble:
    """Average short greedy selections, each on a draw of whole units and of the candidates."""
    rows, rng = subsample_indices(rows, _MAX_ROWS), np.random.default_rng(0)
    values, labels = np.array([each[rows, 0] for each in data.predictions]), data.labels[rows]
    (_, folds), (_, units) = (np.unique(each[rows], return_inverse=True) for each in (fold_ids, unit_ids))
    weights = _weight_folds(data.loss.compute_from_values(labels, values), data.sample_weight[rows], folds)
    if data.loss.name == "squared":  # the R of a unit's errors has the same sums of squares, in far fewer rows
        errors = ((values - labels) * np.sqrt(weights)).T
        factors = [np.linalg.qr(errors[units == unit], "r") for unit in range(units.max() + 1)]
        values, units = np.vstack(factors).T, np.repeat(np.arange(len(factors)), list(map(len, factors)))
        labels, weights = np.zeros(len(units)), np.ones(len(units))
    # Among few candidates, leaving out the best would give weight to a far worse one.
    count, totals = max(_MIN_DRAWN_CANDIDATES, round(_DRAWN_FRACTION * len(values))), np.zeros(len(values))
    for _ in range(np.clip(_MAX_VALUES // values.size, _MIN_DRAWS, _MAX_DRAWS) if len(values) > 1 else 1):
        drawn = replace(data, labels=labels, sample_weight=weights * rng.exponential(size=units.max() + 1)[units])
        indices = rng.permutation(len(values))[:count]
        totals[indices] += select_greedily(values[indices], drawn, slice(None), _STEP_COUNT)
    totals *= (totals > _MIN_WEIGHT * totals.sum()) | (totals == totals.max())
    return Ensemble.from_weights(totals / totals.sum())


def _weight_folds(losses: Array, weights: Array, folds: Array) -> Array:
    """No fold counts more for being harder, and later folds count more."""
    fold_losses = np.median([np.bincount(folds, each * weights) for each in losses], axis=0)
    fold_losses /= np.bincount(folds, weights)
    recency = _LAST_FOLD_WEIGHT ** (folds / max(1, folds.max()))
    return weights * recency / (fold_losses + 0.01 * fold_losses.mean() + 1e-30)[folds]
