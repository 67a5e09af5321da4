"""Per-row losses. Learners minimize them, and early stopping, ensemble weights and paired tests compare them."""

from dataclasses import dataclass

import numpy as np

from autostack.errors import make_unknown_name_error
from autostack.utils.arrays import Array, compute_log_probability

_LOSS_NAMES = ("log", "squared", "pinball", "poisson")


@dataclass(frozen=True)
class Loss:
    """The per-row loss that is minimized on behalf of a `Metric`.

    Args:
        name: "log" for classification; "squared", "pinball" or "poisson" for regression.
        quantile: The quantile of the pinball loss. At 0.5, that loss is half the absolute error.

    Example:
        >>> Metric("p90", partial(mean_pinball_loss, alpha=0.9), Loss("pinball", quantile=0.9))
    """

    name: str
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if self.name not in _LOSS_NAMES:
            raise make_unknown_name_error("loss", self.name, _LOSS_NAMES)

    def select_values(self, labels: Array, predictions: Array) -> Array:
        """Return the one value per row that the loss depends on. It is linear in `predictions`."""
        return predictions[np.arange(len(labels)), labels] if self.name == "log" else predictions[:, 0]

    def compute_from_values(self, labels: Array, values: Array) -> Array:
        if self.name == "log":
            return -compute_log_probability(values)
        if self.name == "squared":
            return (values - labels) ** 2
        if self.name == "pinball":
            return np.maximum(self.quantile * (labels - values), (1 - self.quantile) * (values - labels))
        values = np.maximum(values, 1e-9)
        return values - labels + labels * np.log(np.maximum(labels, 1e-300) / values)

    def compute_row_losses(self, labels: Array, predictions: Array) -> Array:
        return self.compute_from_values(labels, self.select_values(labels, predictions))

    def compute_mean(self, labels: Array, predictions: Array, weights: Array) -> float:
        return float(self.compute_row_losses(labels, predictions) @ weights / max(weights.sum(), 1e-300))


def compute_paired_gain(before: Array, after: Array, weights: Array, unit_ids: Array) -> tuple[float, float]:
    """Return the mean decrease of the row losses, and its standard error clustered by `unit_ids`."""
    gain = np.average(before - after, weights=weights)
    unit_sums = np.bincount(np.unique(unit_ids, return_inverse=True)[1], weights * (before - after - gain))
    unit_count = len(unit_sums)
    return float(gain), float(np.sqrt((unit_sums**2).sum() * unit_count / max(1, unit_count - 1)) / weights.sum())
