"""Decision rules, which turn probabilities into labels for metrics where the most probable class is not optimal."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import numpy as np

from autostack.errors import InputError
from autostack.utils.arrays import Array, compute_log_probability
from autostack.utils.serialization import Serializable


class DecisionRule(Serializable, type_id="decision_rule"):
    """Selects the most probable class after adding `log_offsets`, or bins the expected class rank by `thresholds`.

    `class_ranks` goes with `thresholds`. Without it, a class's rank is its index.
    """

    log_offsets: Array | None = None
    thresholds: Array | None = None
    class_ranks: Array | None = None

    @classmethod
    def from_threshold(cls, threshold: float, positive_index: int) -> "DecisionRule":
        """Of two classes, predict the positive one where its probability exceeds `threshold`."""
        if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
            raise InputError(f"A threshold must be a probability from 0 to 1, not {threshold!r}.")
        return cls(thresholds=np.array([threshold], float), class_ranks=np.array([1 - positive_index, positive_index]))

    def predict(self, probabilities: Array) -> Array:
        if self.thresholds is not None:
            ranks = np.arange(probabilities.shape[1]) if self.class_ranks is None else self.class_ranks
            return np.argsort(ranks)[np.searchsorted(self.thresholds, probabilities @ ranks)]
        if self.log_offsets is None:
            return probabilities.argmax(axis=1)
        return (compute_log_probability(probabilities) + self.log_offsets).argmax(axis=1)

    def map_ranks_to_classes(self, class_ranks: Array | None) -> "DecisionRule":
        """Convert a rule that was tuned on class ranks to one on class indices."""
        if class_ranks is not None and self.log_offsets is not None:
            return replace(self, log_offsets=self.log_offsets[class_ranks])
        return replace(self, class_ranks=class_ranks)

    def get_threshold(self, positive_index: int) -> float:
        """For two classes, return the probability of the positive one above which it is predicted."""
        if self.thresholds is not None:
            is_upper = positive_index if self.class_ranks is None else self.class_ranks[positive_index]
            return float(self.thresholds[0] if is_upper else 1 - self.thresholds[0])
        offsets = np.zeros(2) if self.log_offsets is None else self.log_offsets
        return float(1 / (1 + np.exp(offsets[positive_index] - offsets[1 - positive_index])))


RuleScore = Callable[[DecisionRule], float]  # greater is better


def fit_balanced_rule(class_count: int, labels: Array, weights: Array, score: RuleScore) -> DecisionRule:
    """Divide by the class priors, which is the Bayes rule for balanced accuracy."""
    class_weights = np.bincount(labels, weights, class_count) + 1e-9
    return DecisionRule(log_offsets=-np.log(class_weights / class_weights.sum()))


def tune_log_offsets(class_count: int, labels: Array, weights: Array, score: RuleScore) -> DecisionRule:
    """Tune one number: the threshold for two classes, or the exponent of the class priors for more."""
    if class_count == 2:
        rarer_index = int(np.average(labels, weights=weights) <= 0.5)
        direction, grid = np.eye(2)[rarer_index], np.linspace(-3, 5, 41)
    else:
        direction = np.asarray(fit_balanced_rule(class_count, labels, weights, score).log_offsets)
        grid = np.linspace(-0.25, 1.25, 13)
    return _select_rule([DecisionRule(log_offsets=factor * direction) for factor in grid], score)


def tune_thresholds(class_count: int, labels: Array, weights: Array, score: RuleScore) -> DecisionRule:
    """Move the thresholds toward the mean label, because expected classes have less variance than labels."""
    center, midpoints = np.average(labels, weights=weights), np.arange(class_count - 1) + 0.5
    rules = [DecisionRule(thresholds=center + (midpoints - center) / factor) for factor in np.geomspace(0.8, 4, 25)]
    return _select_rule(rules, score)


def _select_rule(rules: list[DecisionRule], score: RuleScore) -> DecisionRule:
    """Return the rule with the highest moving average of scores, because label metrics are noisy step functions."""
    scores = np.pad([score(rule) for rule in rules], 1, mode="edge")
    return rules[np.convolve(scores, [1, 2, 1], "valid").argmax()]
