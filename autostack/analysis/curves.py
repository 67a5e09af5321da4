"""Calibration, lift and ROC tables, for OOF rows and for test rows alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from autostack.schema.target import Target
from autostack.utils.arrays import Array

_BIN_COUNT, _ROC_POINT_COUNT = 10, 100


@dataclass(frozen=True)
class RankedRows:
    """A prediction and an outcome per row: values, or a class's probability and whether it was the label."""

    predictions: Array
    outcomes: Array
    weights: Array

    @classmethod
    def from_predictions(cls, target: Target, predictions: Array, labels: Array, weights: Array) -> "RankedRows":
        """The class is the positive one of two, or each row's most probable one. Rows without weight are left out."""
        predictions, labels, weights = (each[weights > 0] for each in (predictions, labels, weights))
        if not target.classes:
            return cls(predictions[:, 0], labels, weights)
        indices = predictions.argmax(axis=1) if target.positive_index is None else target.positive_index
        return cls(predictions[np.arange(len(labels)), indices], 1.0 * (labels == indices), weights)

    @cached_property
    def bins(self) -> pd.DataFrame:
        """Deciles by descending prediction. Equal predictions share a bin, since their order carries no evidence."""
        ranks = pd.Series(-self.predictions).rank(method="min") - 1
        columns = {"predicted": self.predictions, "observed": self.outcomes, "weight": 1.0}
        frame = pd.DataFrame(columns).mul(self.weights, axis=0).assign(rows=1)
        sums = frame.groupby(ranks * _BIN_COUNT // len(ranks)).sum().reset_index(drop=True)
        return sums.assign(predicted=sums.predicted / sums.weight, observed=sums.observed / sums.weight)

    def get_calibration(self) -> pd.DataFrame:
        return self.bins[["rows", "predicted", "observed"]][::-1].reset_index(drop=True)

    def get_lift(self) -> pd.DataFrame:
        """For each `top` fraction of the rows: the share of the outcomes that it has `captured`, and their ratio."""
        top, totals = self.bins.weight.cumsum() / self.bins.weight.sum(), self.bins.observed * self.bins.weight
        captured = totals.cumsum() / (totals.sum() or np.nan)
        return pd.DataFrame({"top": top, "captured": captured, "lift": captured / top})

    def get_roc_points(self) -> Array:
        """Return pairs of false and true positive rates."""
        ranks = np.unique(-self.predictions, return_inverse=True)[1]
        sums = [
            np.append(0, np.bincount(ranks, self.weights * each).cumsum())
            for each in (1 - self.outcomes, self.outcomes)
        ]
        points = np.column_stack([each / (each[-1] or 1) for each in sums])
        return points[
            np.unique(np.searchsorted(points.sum(axis=1), np.linspace(0, points[-1].sum(), _ROC_POINT_COUNT)))
        ]
