"""A student's report: its score beside its teacher's and a baseline's, on rows that none of them trained on."""

from dataclasses import dataclass

from autostack.analysis.profile import profile_model
from autostack.analysis.summary import add_training_profile
from autostack.distillation.limits import Costs
from autostack.distillation.scoring import HeldOutFold
from autostack.distillation.students import Configs
from autostack.model.stack import Model
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.candidate import Candidate
from autostack.stacking.oof_results import OOFResults
from autostack.stacking.reporting import build_leaderboard_row, build_target_report
from autostack.stacking.scorer import EnsembleEstimate
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array


@dataclass(frozen=True)
class Trial:
    """A model, with its probe's `predictions` for the held-out rows. `test_score` is that of `model` itself."""

    name: str
    model: Model
    predictions: Array
    costs: Costs
    test_score: float | None = None


def build_student_result(
    teacher: FitResult,
    compared: dict[str, Trial],
    trials: list[Trial],
    configs: Configs,
    fold: HeldOutFold,
    features: FeatureMatrix,
) -> FitResult:
    """`compared` has the keys "teacher", "student" and "plain". `trials` make the leaderboard."""
    student, source = compared["student"], teacher.oof_results[0]
    stack, scorer, rows, rule = student.model.stacks[0], fold.scorer, fold.rows, fold.rule

    def score(trial: Trial) -> float:
        return fold.compute_score(trial.predictions)

    comparison, scores = [], {}
    for role, trial in compared.items():
        comparison.append({"model": role, "score": score(trial), "test_score": trial.test_score} | trial.costs)
        scores[role] = score(trial) if trial.test_score is None else trial.test_score
    metric_inputs = scorer.to_metric_input(student.predictions, rule)
    estimate = EnsembleEstimate(stack.ensemble, rule, rows, student.predictions, metric_inputs, score(student))
    leaderboard = []
    for trial in trials:
        candidate = Candidate(trial.name, 1, configs[trial.name])
        weight = float(trial.predictions is student.predictions)
        leaderboard.append(build_leaderboard_row(candidate, score(trial), weight))
    if student.test_score is None:
        reported_score, score_error = fold.estimate_score(student.predictions, teacher.report.targets[0])
    else:
        reported_score, score_error = student.test_score, None
    profile, importance = profile_model(student.model)
    report = teacher.report.derive_report(
        profile,
        {"recipe": "student", "recipe_yaml": student.name},
        kind="student",
        targets=[build_target_report(scorer, stack.target, estimate, leaderboard, reported_score, score_error)],
        comparison=comparison,
        teacher_run=teacher.report.run_id,
        test_score=student.test_score,
    )
    if scorer.metric.to_error(scores["student"]) >= scorer.metric.to_error(scores["plain"]):
        row_kind = "held-out" if student.test_score is None else "test"
        report.warnings = [f"The student is no better than a plain LightGBM on the {row_kind} rows."]
    results = OOFResults.from_estimate(source.row_count, source.row_indices, source.row_ids, scorer, estimate, [], [])
    return add_training_profile(FitResult(student.model, [results], report), features, importance)
