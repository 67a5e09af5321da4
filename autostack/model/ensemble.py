"""A fitted combination of members' predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autostack.utils.arrays import Array, compute_log_probability, compute_softmax, encode_one_hot
from autostack.utils.serialization import Serializable


class Ensemble(Serializable, type_id="ensemble"):
    """With p the members' predictions and m = `mixture_weights` @ p, the ensemble predicts:

    - for regression, m + `bias`;
    - for classes, softmax(`inverse_temperature` * log(m) + `logit_weights` @ log(p)).

    With `hard_voting`, p is first replaced by each member's most probable class, one-hot encoded.
    """

    mixture_weights: Array
    logit_weights: Array
    inverse_temperature: float = 1.0
    bias: float = 0.0
    hard_voting: bool = False

    @classmethod
    def from_weights(cls, weights: Array, hard_voting: bool = False) -> "Ensemble":
        return cls(weights, np.zeros(len(weights)), hard_voting=hard_voting)

    @property
    def weights(self) -> Array:
        weights = self.inverse_temperature * self.mixture_weights + self.logit_weights
        return weights / weights.sum() if weights.any() else self.mixture_weights

    @property
    def member_indices(self) -> Array:
        return np.flatnonzero((self.mixture_weights > 0) | (self.logit_weights > 0))

    def drop_unused_members(self) -> "Ensemble":
        indices = self.member_indices
        return replace(self, mixture_weights=self.mixture_weights[indices], logit_weights=self.logit_weights[indices])

    def predict(self, predictions: Sequence[Array]) -> Array:
        output_count = predictions[0].shape[1]
        if self.hard_voting and output_count > 1:
            predictions = [encode_one_hot(each.argmax(axis=1), output_count) for each in predictions]
        mixture = np.zeros(predictions[0].shape)
        for index in np.flatnonzero(self.mixture_weights).tolist():
            mixture += self.mixture_weights[index] * predictions[index]
        if output_count == 1:
            return mixture + self.bias
        if self.inverse_temperature == 1 and not self.logit_weights.any():
            return mixture / mixture.sum(axis=1, keepdims=True)
        logits = self.inverse_temperature * compute_log_probability(mixture)
        for index in np.flatnonzero(self.logit_weights).tolist():
            logits += self.logit_weights[index] * compute_log_probability(predictions[index])
        return compute_softmax(logits)
