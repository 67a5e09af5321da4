"""The audit: scoring a deeper layer on rows whose labels no lower layer saw.

Among similar rows, an OOF prediction is low exactly where the held-out labels were high. A deeper layer can learn
that, so its own OOF score proves nothing. The audit holds out a fold, rebuilds the members in question without it,
and only then predicts it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autostack.model.member import BatchPredictor, StackFeatures
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.stacking.candidate import Candidate, build_members
from autostack.stacking.scorer import Scorer, apply_ensemble
from autostack.utils.arrays import Array


class AuditFold(NamedTuple):
    """Predictions for held-out rows, without the layer (`lower`) and with it (`upper`)."""

    row_indices: Array
    lower_predictions: Array
    lower_metric_inputs: Array
    upper_predictions: Array
    upper_metric_inputs: Array


@dataclass(frozen=True)
class Audit:
    """`gain` is the fraction of the loss that the layer removes, and `error` its standard error."""

    row_indices: Array
    lower_metric_inputs: Array
    upper_metric_inputs: Array
    gain: float
    error: float

    @classmethod
    def from_folds(cls, scorer: Scorer, folds: Sequence[AuditFold]) -> "Audit":
        rows, lower, lower_inputs, upper, upper_inputs = map(np.concatenate, zip(*folds))
        return cls(rows, lower_inputs, upper_inputs, *scorer.compute_gain(rows, lower, upper))

    def estimate_score(self, scorer: Scorer, lower_score: float, is_complete: bool) -> tuple[float, float] | None:
        """Return the score with the layer and its standard error.

        Unless the audit `is_complete`, its rows are few, so it only adjusts `lower_score`, which all rows measured.
        """
        rows, to_error = self.row_indices, scorer.metric.to_error
        scores = [
            scorer.score_metric_input(rows, each) for each in (self.lower_metric_inputs, self.upper_metric_inputs)
        ]
        if not np.isfinite(scores).all():
            return None
        known, before, after = map(to_error, (lower_score, *scores))
        error = known * after / before if min(known, before, after) > 0 else known + after - before
        return scores[1] if is_complete else to_error(error), scorer.compute_standard_error(
            rows, self.upper_metric_inputs
        )


def predict_held_out(
    scorer: Scorer,
    combiner: str,
    name_lists: Sequence[list[str]],
    replicas: Mapping[str, Candidate],
    features: FeatureMatrix,
) -> Iterator[Array]:
    """For each list of names, yield its ensemble's predictions for `features`, then their metric inputs."""
    predictor, schema = BatchPredictor(lambda _: features, is_last_batch=True), Schema([], [], None)
    for names in name_lists:
        oofs = [replicas[name].oof for name in names]
        rows = scorer.get_covered_rows(oofs)
        ensemble = scorer.fit_ensemble(combiner, oofs, rows)
        yield (predictions := ensemble.predict(list(map(predictor.predict, build_members(names, replicas, schema)))))
        yield scorer.to_metric_input(predictions, scorer.fit_decision_rule(rows, apply_ensemble(ensemble, oofs, rows)))


def build_stack_features(
    scorer: Scorer, candidates: Mapping[str, Candidate], names: list[str], passthrough: bool, uses_base_prediction: bool
) -> StackFeatures:
    oofs = [candidates[name].oof for name in names]
    ensemble = scorer.fit_ensemble("auto", oofs, scorer.get_covered_rows(oofs))
    return StackFeatures(names, passthrough, ensemble, uses_base_prediction)
