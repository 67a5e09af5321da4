"""What a fit keeps of its validation, so that runs can be compared, blended and resumed without refitting."""

from dataclasses import replace

import numpy as np

from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import get_series_column
from autostack.stacking.candidate import Candidate
from autostack.stacking.scorer import EnsembleEstimate, Scorer
from autostack.utils.arrays import Array, from_margin, to_margin
from autostack.utils.serialization import Serializable
from autostack.validation.metrics import Metric
from autostack.validation.splitters import RollingSplitter, make_splitter


class OOFResults(Serializable, type_id="oof_results"):
    """One target's results. The arrays cover the labelled rows, at `row_indices` among the table's `row_count` rows.

    `oof` is the final ensemble's cross-validated prediction, or the first member's in folds that the others skipped.
    `candidates` have no fold models, and only those in `validated_names` may be blended.
    """

    row_count: int
    row_indices: Array
    row_ids: list[str] | None
    labels: Array
    sample_weight: Array
    fold_ids: Array
    group_keys: Array | None
    timestamps: Array | None
    oof: Array
    predicted_labels: Array  # class indices, or -1
    candidates: list[Candidate]
    validated_names: list[str]
    fold_starts: Array | None = None
    naive_predictions: Array | None = None
    is_new_entity: Array | None = None

    @classmethod
    def from_estimate(
        cls,
        row_count: int,
        row_indices: Array,
        row_ids: list[str] | None,
        scorer: Scorer,
        estimate: EnsembleEstimate,
        candidates: list[Candidate],
        validated_names: list[str],
    ) -> "OOFResults":
        """Extra rows, which are never validated, are left out."""
        splitter, own, width = scorer.splitter, slice(scorer.splitter.own_row_count), estimate.predictions.shape[1]
        oof = np.full((splitter.row_count, width), np.nan, np.float32 if width > 1 else float)
        predicted_labels = np.full(splitter.row_count, -1, np.int16)
        for candidate in reversed(
            [candidate for candidate in candidates if candidate.layer == 1 and not splitter.is_rolling]
        ):
            rows = scorer.get_covered_rows([candidate.oof])
            oof[rows] = candidate.oof[rows]
        oof[estimate.row_indices] = estimate.predictions
        if width > 1:
            labels = (
                estimate.metric_inputs
                if scorer.metric.uses_labels
                else estimate.decision_rule.predict(estimate.predictions)
            )
            predicted_labels[estimate.row_indices] = labels
        keys, times = (None if each is None else each[own] for each in (splitter.group_keys, splitter.timestamps))
        arrays = scorer.labels[own], scorer.sample_weight[own], splitter.get_fold_ids()[own], keys, times, oof[own]
        candidates = [_compress_candidate(candidate, own) for candidate in candidates]
        row_ids = row_ids and row_ids[own]
        results = cls(row_count, row_indices[own], row_ids, *arrays, predicted_labels[own], candidates, validated_names)
        return replace(results, fold_starts=splitter.fold_starts) if isinstance(splitter, RollingSplitter) else results

    def add_baselines(self, features: FeatureMatrix) -> "OOFResults":
        """Return a copy with what the history says about each row, if `features` have one."""
        if (rows := features.series_rows) is None:
            return self
        own, naive = slice(len(self.labels)), get_series_column(features, "naive").astype(np.float32)
        is_new = get_series_column(features, "row_count")[own] == 0 if rows.key_codes.size else None
        return replace(self, naive_predictions=naive[own] if self.oof.shape[1] == 1 else None, is_new_entity=is_new)

    def get_scorer(self, metric: Metric) -> Scorer:
        """Return a scorer on the folds of the first repeat."""
        fields = {"group_keys": self.group_keys, "timestamps": self.timestamps, "saved_fold_ids": self.fold_ids}
        splitter = make_splitter(len(self.labels), max(2, self.fold_ids.max() + 1), self.fold_starts, **fields)
        return Scorer(metric, self.labels, self.sample_weight, splitter)

    def expand_rows(self, values: Array) -> Array:
        """Return `values` for all rows of the table, with NaN for those that had no label."""
        expanded = np.full((self.row_count, *values.shape[1:]), np.nan)
        expanded[self.row_indices] = values
        return expanded

    def restore_candidates(self, extra_row_count: int = 0) -> list[Candidate]:
        width, restored = self.oof.shape[1], []
        for candidate in self.candidates:
            oof = from_margin(candidate.oof.astype(np.float32), width) if width > 1 else candidate.oof
            oof = np.pad(oof, [(0, extra_row_count), (0, 0)], constant_values=np.nan)
            counts = np.pad(candidate.validation_counts, (0, extra_row_count))
            restored.append(replace(candidate, oof=oof, validation_counts=counts))
        return restored


def _compress_candidate(candidate: Candidate, rows: slice) -> Candidate:
    """Half-precision logits keep three digits of a probability in a quarter of the space."""
    oof = to_margin(candidate.oof[rows]).astype(np.float16) if candidate.oof.shape[1] > 1 else candidate.oof[rows]
    counts = candidate.validation_counts[rows].astype(np.min_scalar_type(candidate.validation_counts.max()))
    return replace(candidate, fold_models=[], oof=oof, validation_counts=counts)
