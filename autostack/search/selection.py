"""Which layers and members enter the model, and the score that they justify."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from autostack.model.report import LayerReport
from autostack.search.audit import AuditPlanner
from autostack.search.context import SearchContext
from autostack.search.layer import LayerSearch
from autostack.search.loop import Plan
from autostack.stacking.candidate import Candidate
from autostack.stacking.layer_data import LayerData, Resampling
from autostack.stacking.nested_validation import Audit
from autostack.stacking.scorer import EnsembleEstimate
from autostack.utils.arrays import Array


@dataclass(frozen=True)
class Selection:
    """The final ensemble of `member_names`. `score_error` is set only where an audit determines the score."""

    member_names: list[str]
    estimate: EnsembleEstimate
    first_layer_estimate: EnsembleEstimate
    score: float
    score_error: float | None


class LayerSelector:
    """The combiner sees `included_layers`. The OOF predictions of `validated_layers` are known not to leak."""

    def __init__(self, context: SearchContext, data: LayerData, combiner: str, will_refit: bool) -> None:
        self.context, self._data, self._combiner, self._will_refit = context, data, combiner, will_refit
        self.included_layers, self.validated_layers = [1], [1]
        self.reports: dict[int, LayerReport] = defaultdict(LayerReport)
        self._audited_score: tuple[float, float] | None = None  # with its standard error

    def get_candidates(self, layers: list[int]) -> list[Candidate]:
        return [candidate for layer in layers for candidate in self.context.state.get_usable_candidates(layer)]

    def _estimate_ensemble(self, layers: list[int], rows: Array | None = None) -> tuple[list[str], EnsembleEstimate]:
        candidates = self.get_candidates(layers)
        is_single = [self._will_refit and each.config.family.supports_refit for each in candidates]
        model_counts = np.where(is_single, 1, [len(each.fold_models) for each in candidates])
        latencies, oofs = model_counts * [each.latency for each in candidates], [each.oof for each in candidates]
        estimate = self.context.state.scorer.cross_validate_ensemble(self._combiner, oofs, rows, latencies)
        return [candidates[index].name for index in estimate.ensemble.member_indices], estimate

    def plan_layer_decision(self, layer: LayerSearch, resamplings: Mapping[int, Resampling], later_count: int) -> Plan:
        """Audit a deeper layer if it shows a gain, in a share of the time that leaves some for `later_count` layers."""
        context, parameters, report = self.context, self.context.parameters, self.reports[layer.number]
        is_forced, state = layer.recipe.keep == "always", context.state
        layers = [layer.number] if is_forced else [*self.included_layers, layer.number]
        upper_names, upper = self._estimate_ensemble(layers)
        rows = state.scorer.get_covered_rows([each.oof for each in self.get_candidates(layers)])
        lower_names, lower = self._estimate_ensemble(self.included_layers, rows)
        gain, error = state.scorer.compute_gain(upper.row_indices, lower.predictions, upper.predictions)
        report.oof_score, report.claimed_gain, report.status = upper.score, gain, "left out: it shows no gain"
        min_gain = (
            max(parameters.audit_margin * error, parameters.min_optional_layer_gain) if layer.recipe.optional else error
        )
        yield from context.refresh_time()
        if is_forced or (gain > min_gain and any(state.candidates[name].layer == layer.number for name in upper_names)):
            context.emit_info(f"Auditing layer {layer.number} on rows that no lower layer saw.")
            report.status = "left out: there was no time or no fold to audit it"
            seconds = (context.budget.deadline - layer.get_reserved_seconds() - context.now) / (1 + later_count)
            arguments = self._data, resamplings, self._combiner, lower_names, upper_names, context.now + seconds
            if audit := (yield from AuditPlanner(context, *arguments).plan_jobs(can_stop_early=not is_forced)):
                report.audit_gain, report.audit_error, report.audit_rows = (
                    audit.gain,
                    audit.error,
                    len(audit.row_indices),
                )
                report.status = "left out: it failed the audit"
                if audit.gain > parameters.audit_margin * audit.error:
                    self.validated_layers.append(layer.number)
                    report.status = "in the model: it passed the audit"
            if is_forced or layer.number in self.validated_layers:
                report.status = "in the model, as the recipe asks" if is_forced else report.status
                self._include_layers(layers, audit, lower, upper.score)
        context.emit_info(f"Layer {layer.number} is {report.status}.")

    def _include_layers(
        self, layers: list[int], audit: Audit | None, lower: EnsembleEstimate, oof_score: float
    ) -> None:
        scorer = self.context.state.scorer
        if len(lower.row_indices) < len(scorer.get_covered_rows([self.get_candidates(self.included_layers)[0].oof])):
            lower = self._estimate_ensemble(self.included_layers)[1]
        score, error = self._audited_score or (
            lower.score,
            scorer.compute_standard_error(lower.row_indices, lower.metric_inputs),
        )
        self.included_layers = layers
        if audit is None:
            self._audited_score = max(score, oof_score, key=scorer.metric.to_error), error  # leakage only inflates
            self.context.emit_warning(
                f"Layer {layers[-1]} could not be audited, so the score is the worse of its own OOF score "
                "and that of the layers below it."
            )
        else:
            is_complete = len(audit.row_indices) >= self.context.parameters.audit_full_coverage * len(lower.row_indices)
            self._audited_score = audit.estimate_score(scorer, score, is_complete) or (score, error)

    def select_members(self) -> Selection:
        names, estimate = self._estimate_ensemble(self.included_layers)
        first = estimate if self.included_layers == [1] else self._estimate_ensemble([1])[1]
        self.reports[1].status, self.reports[1].oof_score = "in the model", first.score
        audited, to_error = self._audited_score, self.context.state.scorer.metric.to_error
        if audited and (1 not in self.included_layers or to_error(audited[0]) < to_error(first.score)):
            return Selection(names, estimate, first, *audited)
        return Selection(names, estimate, first, first.score, None)
