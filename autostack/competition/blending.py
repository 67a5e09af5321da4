"""Fitting a new ensemble over the members of earlier fits and over external predictions, with no refit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autostack.analysis.evaluation import get_metric, replace_positive_label
from autostack.analysis.profile import profile_model
from autostack.competition.predictions import check_external_scale, read_external_member, read_external_oof
from autostack.errors import InputError
from autostack.model.conformal import ForecastCalibrator
from autostack.model.external import LookupColumn
from autostack.model.member import Member
from autostack.model.report import ModelProfile, TargetReport
from autostack.model.stack import Model, Stack
from autostack.preparation.data import compute_labels_fingerprint
from autostack.publishing import Publisher
from autostack.stacking.candidate import Candidate
from autostack.stacking.intervals import fit_calibrator
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.oof_results import OOFResults
from autostack.stacking.reporting import build_leaderboard_row, build_target_report
from autostack.stacking.scorer import Scorer
from autostack.storage.directory import FitResult
from autostack.utils.resources import limit_library_threads


@dataclass
class _BlendInput:
    """`member` is None unless the fit saved it. Above layer 1, `optimism` is the fit's audited error / OOF error."""

    candidate: Candidate
    member: Member | None
    optimism: float = 1.0


def publish_blend(
    fits: Mapping[str, FitResult],
    external: Sequence[tuple[Path, Path]],
    metric: str | None,
    pos_label: str | None,
    publisher: Publisher,
    start_time: float,
    on_warning: Callable[[str], None],
) -> FitResult:
    with limit_library_threads():
        result = blend_fits(fits, external, metric, pos_label)
    publisher.start_run("blend")
    result.report.seconds["total"] = time.monotonic() - start_time
    publisher.publish_result(result, on_warning)
    return result


def blend_fits(
    fits: Mapping[str, FitResult], external: Sequence[tuple[Path, Path]], metric: str | None, pos_label: str | None
) -> FitResult:
    """Blend `fits`, keyed by name, and the `external` pairs of OOF and test prediction files."""
    (first_name, first), *others = fits.items()
    if students := [name for name, fit in fits.items() if fit.report.kind == "student"]:
        raise InputError(f"{students[0]} is a student, which has no OOF predictions to blend. Use its teacher.")
    for name, other in others:
        if reason := _find_mismatch(first, other):
            raise InputError(f"{first_name} and {name} cannot be blended: {reason}.")
    if external and len(first.model.stacks) > 1:
        raise InputError(f"--oof requires a model with one target, and {first_name} has {len(first.model.stacks)}.")
    fits = {**fits, first_name: (first := replace(first, model=replace_positive_label(first.model, pos_label)))}
    scorers = [
        results.get_scorer(get_metric(first.report, index, stack.target, metric))
        for index, (stack, results) in enumerate(zip(first.model.stacks, first.oof_results))
    ]
    blends = [_blend_target(fits, index, external, scorer) for index, scorer in enumerate(scorers)]
    stacks, oof_results, targets = (list(each) for each in zip(*blends))
    background = {name: values for fit in fits.values() for name, values in fit.model.background.items()}
    related = [each for fit in fits.values() for each in fit.model.related or ()]
    model = Model(stacks, first.model.id_column, background, related or None)
    profiles = (fit.model.profile for fit in fits.values() if fit.model.schemas[0].columns is model.schemas[0].columns)
    model.profile = next(profiles, None)
    inputs = list(dict.fromkeys(name for fit in fits.values() for name in fit.report.inputs))
    unverified = any(isinstance(schema.columns[0], LookupColumn) for schema in model.schemas)
    sources = ", ".join([*fits, *(str(oof_path) for oof_path, _ in external)])
    profile = ModelProfile() if unverified else profile_model(model)[0]
    params = {"recipe": "blend", "recipe_yaml": sources, "time_limit": None}
    report = first.report.derive_report(
        profile, params, kind="blend", targets=targets, inputs=inputs, unverified=unverified
    )
    report.params |= {"metric": report.metric, "labels_fingerprint": compute_labels_fingerprint(scorers)}
    if len({fit.report.params.get("monotone") for fit in fits.values()}) > 1 or external:
        report.params["monotone"] = None
        report.options.pop("monotone", None)
    if related:
        report.params["related"] = ", ".join({each.name: None for schema in related for each in schema.all_relations})
    if pos_label is not None:
        report.options["pos_label"] = report.params["positive"] = pos_label
    return FitResult(model, oof_results, report)


def _find_mismatch(first: FitResult, other: FitResult) -> str | None:
    targets = [[(stack.target.name, stack.log_target) for stack in fit.model.stacks] for fit in (first, other)]
    if targets[0] != targets[1]:
        return "they predict different targets, or on different scales"
    if any(left.conflicts_with(right) for left in first.model.related or () for right in other.model.related or ()):
        return "they link a related table of one name by different keys or times"
    for left_stack, right_stack in zip(first.model.stacks, other.model.stacks):
        if list(map(str, left_stack.target.classes)) != list(map(str, right_stack.target.classes)):
            return f"their classes differ: {left_stack.target.classes} and {right_stack.target.classes}"
    for left, right in zip(first.oof_results, other.oof_results):
        is_equal = np.array_equal(left.labels, right.labels) and np.array_equal(left.sample_weight, right.sample_weight)
        if not is_equal or (left.row_ids and right.row_ids and left.row_ids != right.row_ids):
            return "they were fitted on different rows, or on the same rows in another order"
        if not np.array_equal(left.fold_ids, right.fold_ids) or not _have_one_horizon(first, other):
            return "they were fitted on different folds. Use the same --fold-seed, fold options and number of folds"
    return None


def _have_one_horizon(first: FitResult, other: FitResult) -> bool:
    """Equal folds can hold different origins, and forecasts from a later origin would win every weight."""
    return len({fit.report.params.get("horizon") for fit in (first, other)}) == 1


def _iter_inputs(fit_name: str, fit: FitResult, target_index: int, scorer: Scorer) -> Iterator[_BlendInput]:
    oof_results, report = fit.oof_results[target_index], fit.report.targets[target_index]
    members = {member.name: member for member in fit.model.stacks[target_index].all_members}
    oof_error, audited_error = scorer.metric.to_error(report.oof_score), scorer.metric.to_error(report.score)
    for candidate in oof_results.restore_candidates():
        if candidate.name in oof_results.validated_names:
            name, member = f"{fit_name}/{candidate.name}", members.get(candidate.name)
            optimism = audited_error / oof_error if candidate.layer > 1 and min(oof_error, audited_error) > 0 else 1.0
            renamed = replace(candidate, name=name, stack_features=None)
            yield _BlendInput(renamed, member and replace(member, name=name), optimism)


def _blend_target(
    fits: Mapping[str, FitResult], target_index: int, external: Sequence[tuple[Path, Path]], scorer: Scorer
) -> tuple[Stack, OOFResults, TargetReport]:
    first = next(iter(fits.values()))
    stack, base, id_column = first.model.stacks[target_index], first.oof_results[target_index], first.model.id_column
    scorer.metric.check_labels(base.labels[base.sample_weight > 0], stack.target.name)
    if scorer.metric.log_target != stack.log_target:
        raise InputError(f"These fits were not trained on the label scale that {scorer.metric.name} requires.")
    inputs = [each for name, fit in fits.items() for each in _iter_inputs(name, fit, target_index, scorer)]
    for oof_path, test_path in external:
        oof = read_external_oof(oof_path, stack, base, id_column)
        member = read_external_member(oof_path.name, test_path, stack, id_column)
        check_external_scale(oof_path, oof, test_path, member, scorer)
        candidate = Candidate(oof_path.name, 1, LearnerConfig("outside", "raw", {}), oof=oof)  # a released family name
        inputs.append(_BlendInput(candidate, member))

    saved = [each for each in inputs if each.member]
    candidates, names = [each.candidate for each in saved], [each.candidate.name for each in saved]
    rows = scorer.get_covered_rows([candidate.oof for candidate in candidates])
    estimate = scorer.cross_validate_ensemble("auto", [candidate.oof for candidate in candidates], rows)
    selected = [saved[index] for index in estimate.ensemble.member_indices]
    # The saved members were selected on these same rows. Cross-validating a selection from all candidates covers that.
    reselected = scorer.cross_validate_ensemble("auto", [each.candidate.oof for each in inputs], rows)
    error = max(map(scorer.metric.to_error, (reselected.score, estimate.score)))
    error *= max(1.0, *(each.optimism for each in selected))

    ensemble, members = estimate.ensemble.drop_unused_members(), [each.member for each in selected if each.member]
    weights = dict(zip((member.name for member in members), ensemble.weights.tolist()))
    leaderboard = [
        build_leaderboard_row(each, scorer.score(each.oof), weights.get(each.name, 0.0)) for each in candidates
    ]
    report = build_target_report(scorer, stack.target, estimate, leaderboard, scorer.metric.to_error(error))
    oofs = OOFResults.from_estimate(base.row_count, base.row_indices, base.row_ids, scorer, estimate, candidates, names)
    rule, calibrator = estimate.decision_rule, fit_calibrator(scorer, estimate.row_indices, estimate.predictions, None)
    oofs = replace(oofs, naive_predictions=base.naive_predictions, is_new_entity=base.is_new_entity)
    if isinstance(stack.calibrator, ForecastCalibrator) and members[0].schema.series:  # its features are not saved
        rows = estimate.row_indices
        errors = [np.nanmean(np.abs(scorer.train_labels[rows] - each.oof[rows, 0])) for each in (base, oofs)]
        calibrator = replace(
            stack.calibrator, scores=stack.calibrator.scores * (errors[1] / errors[0] if errors[0] else 1)
        )
    min_prediction = max(scorer.min_prediction, stack.min_prediction)
    blend = Stack(stack.target, members, ensemble, rule, stack.log_target, min_prediction, calibrator)
    return blend, oofs, report
