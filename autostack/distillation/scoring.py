"""Ranking probes on the held-out fold, and extending a probe's score from that fold to all of the teacher's."""

from dataclasses import dataclass

import numpy as np

from autostack.model.report import TargetReport
from autostack.stacking.scorer import Scorer, compute_standard_deviation
from autostack.utils.arrays import Array
from autostack.validation.decisions import DecisionRule
from autostack.validation.splitters import Split, Splitter

# Of the teacher's gain over the baseline. A GBDT converges within its probe while an MLP improves with the final
# training, and a GBDT predicts several times as slowly.
_GBDT_PENALTY = 0.15


def select_held_out_split(splitter: Splitter, validated_rows: Array) -> Split:
    """Return the last split that the teacher's members validated: in another, the OOF prediction is a weaker model's.

    A forecast always holds out its last fold, at whose start the probe teacher's history ends.
    """
    splits = splitter.get_splits(0)
    validated_splits = [split for split in splits if np.isin(split[1], validated_rows).any()]
    return (validated_splits if validated_splits and not splitter.is_rolling else splits)[-1]


@dataclass(frozen=True)
class HeldOutFold:
    """The predictions for `rows` of the probe teacher, the baseline and the teacher's own cross-validation."""

    scorer: Scorer
    rule: DecisionRule
    rows: Array
    teacher_predictions: Array
    baseline_predictions: Array
    oof_predictions: Array

    def compute_score(self, predictions: Array) -> float:
        return self.scorer.score_metric_input(self.rows, self.scorer.to_metric_input(predictions, self.rule))

    def compute_selection_loss(self, predictions: Array, is_gbdt: bool) -> float:
        """Return the sum of two losses, and the penalty of a GBDT.

        The loss on the labels is noisy. That on the probe teacher's predictions is not, but favors its learners.
        """
        teacher_loss, baseline_loss = map(self._sum_losses, (self.teacher_predictions, self.baseline_predictions))
        return self._sum_losses(predictions) + is_gbdt * _GBDT_PENALTY * max(0.0, baseline_loss - teacher_loss)

    def _sum_losses(self, predictions: Array) -> float:
        if predictions.shape[1] > 1:
            distances = -(self.teacher_predictions * np.log(predictions + 1e-6)).sum(axis=1)
        else:
            distances = self.scorer.metric.loss.compute_row_losses(self.teacher_predictions[:, 0], predictions)
        distance = np.average(distances, weights=self.scorer.train_weights[self.rows])
        return self.scorer.compute_loss(self.rows, predictions) + float(distance)

    def estimate_score(self, predictions: Array, teacher: TargetReport) -> tuple[float, float]:
        """Return the teacher's score on all folds less the probe's deficit on this one, and its standard error.

        The deficit is paired, so the difficulty of the fold cancels. It is measured from the better of the teacher's
        two predictions, since the time limit can weaken either, and is not negative, since the probe was selected here.
        """
        scorer, references = self.scorer, [self.teacher_predictions]
        references += [self.oof_predictions] * bool(np.isfinite(self.oof_predictions).all())
        reference = min(references, key=lambda each: scorer.metric.to_error(self.compute_score(each)))
        score = teacher.score + self.compute_score(predictions) - self.compute_score(reference)
        deviations, reference_deviations = (
            scorer.bootstrap_deviations(self.rows, scorer.to_metric_input(each, self.rule))
            for each in (predictions, reference)
        )
        error = np.hypot(teacher.score_error, compute_standard_deviation(deviations - reference_deviations))
        return max(score, teacher.score, key=scorer.metric.to_error), float(error)
