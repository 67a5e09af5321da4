"""Building a target's report, and the recipe that refits its selected members."""

from collections.abc import Mapping, Sequence

from autostack.model.report import LeaderboardRow, TargetReport
from autostack.schema.target import Target
from autostack.stacking.candidate import Candidate
from autostack.stacking.recipe import Layer, Learner, Recipe
from autostack.stacking.scorer import EnsembleEstimate, Scorer, compute_standard_deviation
from autostack.utils.json_values import to_json_value


def build_leaderboard_row(candidate: Candidate, score: float, weight: float) -> LeaderboardRow:
    return LeaderboardRow(
        name=candidate.name,
        family=candidate.config.family_name,
        view=candidate.config.view,
        layer=candidate.layer,
        repeats=max(1, candidate.repeat_count),
        trial=candidate.trial_number,
        score=score,
        weight=weight,
        seconds=candidate.seconds,
        refitted=candidate.is_refitted,
    )


def build_target_report(
    scorer: Scorer,
    target: Target,
    estimate: EnsembleEstimate,
    leaderboard: Sequence[LeaderboardRow],
    score: float,
    score_error: float | None = None,
) -> TargetReport:
    deviations = scorer.bootstrap_deviations(estimate.row_indices, estimate.metric_inputs)
    positive_index = target.positive_index
    return TargetReport(
        name=target.name,
        task=target.task_type,
        classes=to_json_value(target.classes),
        pos_label=target.positive_class,
        threshold=None if positive_index is None else estimate.decision_rule.get_threshold(positive_index),
        metric=scorer.metric.name,
        greater_is_better=scorer.metric.greater_is_better,
        score=score,
        score_error=compute_standard_deviation(deviations) if score_error is None else score_error,
        oof_score=estimate.score,
        scored_rows=len(estimate.row_indices),
        deviations=deviations.tolist(),
        leaderboard=sorted(leaderboard, key=lambda row: (row.layer, scorer.metric.to_error(row.score), row.name)),
    )


def get_selected_recipe(recipe: Recipe, members: Sequence[Candidate], listed: Mapping[str, Learner]) -> Recipe:
    """Return a recipe that fits `members` without a search. `listed` maps names to the recipe's own members."""
    layers = []
    for number in sorted({member.layer for member in members}):
        layer_members, layer = [member for member in members if member.layer == number], recipe.layers[number - 1]
        learners = [_to_learner(member, listed.get(member.name), layer) for member in layer_members]
        search_keys = {"members", "add_portfolio", "trials", "grow", "optional", "repeats"}
        fields = layer.model_dump(exclude_defaults=True, exclude=search_keys)
        repeat_count = max(1 if member.is_refitted else member.repeat_count for member in layer_members)
        layers.append(Layer(learners, repeats=repeat_count, **fields))
    return Recipe(
        layers, name=f"{recipe.name}-chosen", **recipe.model_dump(include={"folds", "combiner", "refit", "options"})
    )


def _to_learner(member: Candidate, listed: Learner | None, layer: Layer) -> Learner:
    config = member.config
    if "estimator" in config.params:
        return listed or next(learner for learner in layer.members if learner.estimator is not None)
    name, params = member.name.removesuffix(f"_L{member.layer}"), to_json_value(config.get_changed_params())
    fields = {"family": config.family_name, "view": config.view, "transform": config.transform}
    fields["level"] = config.level
    return Learner.model_validate(fields | {"name": name, "params": params})
