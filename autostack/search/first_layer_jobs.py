"""Jobs that reuse the first layer's leading config: the duplicate check and the pseudo-labelled member."""

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autostack.model.report import TargetReport
from autostack.schema.matrix import FeatureMatrix
from autostack.search.context import SearchContext
from autostack.search.jobs import Job
from autostack.search.layer import LayerSearch
from autostack.search.loop import Plan, Submit, Wait
from autostack.stacking.candidate import Candidate
from autostack.stacking.pseudo_labels import PseudoLabels
from autostack.stacking.task import AlternativeFolds
from autostack.utils.arrays import Array
from autostack.validation.splitters import Splitter


class AlternativeScore(NamedTuple):
    """One member's scores: on `folds`, with its standard error, and on the fit's own folds."""

    folds: AlternativeFolds
    score: float
    error: float
    own_score: float


def _refit_on_folds(layer: LayerSearch, splitter: Splitter) -> Generator[Submit | Wait, None, Candidate | None]:
    """Return the leading member that the time allows, fitted on other folds."""
    context, state = layer.context, layer.context.state
    data, deadline = replace(layer.data, splitter=splitter), context.get_deadline(context.parameters.fold_check_share)
    max_seconds = context.parameters.job_time_slack * (deadline - context.now)
    for member in [*state.get_weighted_candidates(layer.number), *state.get_candidates(layer.number)]:
        if context.estimate_wall_seconds(data, member.config) < max_seconds:
            job = Job(context.make_tasks(data, member.name, member.config), deadline)
            yield from context.run_jobs([job])
            if (result := state.finished.pop(job)).is_complete:
                return member.drop_results().add_repeat(job.tasks, result.get_ordered_results())
            break
    return None


def plan_duplicate_check(layer: LayerSearch, duplicate_groups: Array) -> Plan:
    """Warn about duplicate rows, with a member's score when each row's duplicates share its fold."""
    state = layer.context.state
    text = (
        f"{1 - (duplicate_groups.max() + 1) / len(duplicate_groups):.0%} of the rows repeat another row. "
        "The score assumes that new rows will repeat these too; if not, pass --group or remove the duplicates."
    )
    if grouped := (yield from _refit_on_folds(layer, replace(layer.data.splitter, group_keys=duplicate_groups))):
        scores = [state.scorer.score(candidate.oof) for candidate in (grouped, state.candidates[grouped.name])]
        text += f" With duplicates kept in one fold, {grouped.name} scores {scores[0]:.4g}, against {scores[1]:.4g}."
    layer.context.emit_warning(text)


def plan_alternative_check(
    layer: LayerSearch, folds: AlternativeFolds
) -> Generator[Submit | Wait, None, AlternativeScore | None]:
    state = layer.context.state
    if not (member := (yield from _refit_on_folds(layer, folds.splitter))):
        layer.context.emit_warning(f"time_limit allows no check of the score if {folds.assumption}.")
        return None
    scorer = replace(state.scorer, splitter=folds.splitter)
    estimate = scorer.cross_validate_ensemble("mean", [member.oof])
    error = scorer.compute_standard_error(estimate.row_indices, estimate.metric_inputs)
    return AlternativeScore(folds, estimate.score, error, state.scorer.score(state.candidates[member.name].oof))


def apply_alternative_score(context: SearchContext, report: TargetReport, other: AlternativeScore) -> None:
    """Report the cautious score, if the two assumptions about new rows give different ones."""
    to_error = context.state.scorer.metric.to_error
    min_excess = max(context.parameters.min_fold_check_excess * to_error(other.own_score), np.nan_to_num(other.error))
    if to_error(other.score) - max(to_error(other.own_score), to_error(report.score)) > min_excess:
        context.emit_warning(
            f"The {report.metric} of {report.name!r} is {report.score:.4g} if new rows are like the training rows, and "
            f"{other.score:.4g} if {other.folds.assumption}. The data cannot decide, so the score is the latter. "
            f"--shuffle (time_column=False) or {other.folds.option} decides."
        )
        report.score, report.score_error = other.score, other.error


def plan_pseudo_labelled_member(layer: LayerSearch, unlabelled: FeatureMatrix) -> Plan:
    """Add a member that also trains on `unlabelled`. Each fold's soft labels come from models that never saw it."""
    context, state, parameters = layer.context, layer.context.state, layer.context.parameters
    members = [each for each in state.get_weighted_candidates(layer.number) if not each.is_refitted]
    members = [each for each in members if len(each.fold_models) >= each.repeat_count * layer.data.fold_count]
    if layer.data.series_rows:  # the features of later rows read the labels that the folds validate
        context.emit_warning("A forecast uses no pseudo-labels, so the unlabelled rows only set its horizon.")
        return
    if not members or (name := f"{members[0].name}_pseudo") in state.candidates:
        return
    weights, labels_by_fold = [layer.ensemble.weights[member.name] for member in members], []
    for fold, (train, _) in enumerate(layer.data.get_splits(0)):
        models = [member.fold_models[fold] for member in members]
        predictions = [model.predict(model.view.transform(unlabelled), None, is_last_batch=True) for model in models]
        row_weight = parameters.pseudo_label_weight * min(1.0, len(train) / len(unlabelled))
        labels_by_fold.append(PseudoLabels(unlabelled, np.average(predictions, axis=0, weights=weights), row_weight))
    yield from context.refresh_time()
    # Its fold models are final: a refit or a repeat would need other pseudo-labels.
    candidate = replace(layer.make_candidate(name, members[0].config), is_refitted=True)
    deadline, data = (
        context.get_deadline(parameters.pseudo_label_share),
        replace(layer.data, pseudo_labels=labels_by_fold),
    )
    yield from context.run_jobs([layer.make_job(candidate, deadline, data=data)])
