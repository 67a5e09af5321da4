"""A fit's results, which the terminal, the HTML report and MLflow all read.

Field names are the JSON keys of `autostack.json` and `--json`, so they are part of the model format.
"""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, computed_field

Score = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
"""NaN where there is none, which JSON stores as null."""


class _Report(BaseModel):
    model_config = ConfigDict(defer_build=True)

    def to_json(self) -> dict[str, Any]:
        from autostack.utils.json_values import to_json_value

        return to_json_value(self.model_dump())


class LeaderboardRow(_Report):
    name: str
    family: str
    view: str
    layer: int
    repeats: int
    trial: int | None
    score: Score
    weight: float
    seconds: float
    refitted: bool


class TrialReport(_Report):
    """`value` is the ensemble's loss with the trial, relative to the loss without it."""

    number: int
    state: str
    score: float | None = None
    value: float | None = None
    params: dict[str, Any]


class LayerReport(_Report):
    """A gain is the fraction of the loss that the layer removed: `claimed_gain` OOF, `audit_gain` in the audit."""

    layer: int = 0
    members: int = 0
    seconds: float = 0.0
    status: str = "not finished"
    oof_score: float | None = None
    claimed_gain: float | None = None
    audit_gain: float | None = None
    audit_error: float | None = None
    audit_rows: int | None = None
    trials: list[TrialReport] = []


class TimelinePoint(_Report):
    elapsed: float
    score: Score


class MetricScore(_Report):
    metric: str
    score: Score
    error: Score


class SegmentScore(_Report):
    """The rows with one `value` of the column `by`. `predicted` and `observed` are their mean outcomes."""

    by: str
    value: str
    rows: int
    score: Score
    error: Score
    predicted: Score
    observed: Score


class DependenceCurve(_Report):
    """Per target, the mean prediction for `rows` rows at each of `values`; for classes, that of one in `classes`."""

    column: str
    rows: int
    values: list[Any]
    classes: list[str]
    means: list[list[Score]]


class TargetReport(_Report):
    """`deviations` are the OOF score's over bootstrap draws, for paired tests. `recipe` refits the selected members.

    Of two classes, `pos_label` is predicted where its probability exceeds `threshold`.
    """

    name: str
    task: str
    classes: list[Any]
    pos_label: Any = None
    threshold: float | None = None
    metric: str
    greater_is_better: bool
    score: Score
    score_error: Score
    oof_score: Score
    test_score: float | None = None
    scored_rows: int
    deviations: list[Score]
    leaderboard: list[LeaderboardRow]
    layers: list[LayerReport] = []
    timeline: list[TimelinePoint] = []
    recipe: str | None = None
    test_rows: int = 0
    test_metrics: list[MetricScore] = []
    segments: list[SegmentScore] = []


class ModelProfile(_Report):
    """`importance` pairs each leading column with its share of how far shuffling moves the predictions."""

    row_ms: float | None = None
    importance: list[tuple[str, float]] = []
    dependence: list[DependenceCurve] = []


class ComparisonRow(_Report):
    """A student, its teacher or a plain model, scored on the same rows."""

    model: str
    score: Score
    test_score: float | None
    row_ms: float
    size_mb: float


class FitReport(ModelProfile):
    """`params` are logged to MLflow, `options` rebuild the estimator, and `signature` must match to resume the fit."""

    targets: Annotated[list[TargetReport], Field(min_length=1)]
    kind: Literal["stack", "blend", "student"]
    source: str
    rows: int
    inputs: list[str]
    named_inputs: bool
    columns: list[dict[str, Any]]
    params: dict[str, Any]
    options: dict[str, Any] = {}
    weight_column: str | None = None
    signature: dict[str, Any] = {}
    validation: str = ""
    warnings: list[str] = []
    interrupted: bool = False
    seconds: dict[str, float] = {}
    run_id: str | None = None
    run_name: str | None = None
    tags: dict[str, str] = {}
    test_score: float | None = None
    unverified: bool = False
    teacher_run: str | None = None
    comparison: list[ComparisonRow] = []

    @computed_field
    @property
    def task(self) -> str:
        return "+".join(dict.fromkeys(target.task for target in self.targets))

    @computed_field
    @property
    def metric(self) -> str:
        return "+".join(dict.fromkeys(target.metric for target in self.targets))

    @property
    def has_one_metric(self) -> bool:
        return len({target.metric for target in self.targets}) == 1

    @computed_field
    @property
    def score(self) -> float:
        """The mean over the targets, or NaN if their metrics differ."""
        return sum(target.score for target in self.targets) / len(self.targets) if self.has_one_metric else math.nan

    @computed_field
    @property
    def score_error(self) -> float:
        errors = [target.score_error for target in self.targets]
        return math.hypot(*errors) / len(errors) if self.has_one_metric else math.nan

    def derive_report(self, profile: ModelProfile, params: dict[str, Any], **fields: Any) -> "FitReport":
        """Return the report of a blend or a student of this fit. It keeps only what describes the training table."""
        kept = {"source", "rows", "inputs", "named_inputs", "columns", "options", "weight_column", "validation"}
        return FitReport(**self.model_dump(include=kept) | dict(profile) | fields, params=self.params | params)
