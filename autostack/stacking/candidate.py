"""A candidate: one config fitted on every fold, with its out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from autostack.model.fold_model import FoldModel
from autostack.model.member import Member, StackFeatures
from autostack.schema.table_schema import Schema
from autostack.stacking.fold_task import FoldResult, FoldTask, select_stages
from autostack.stacking.layer_data import LayerData, Resampling
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable


class Candidate(Serializable, type_id="candidate"):
    """`oof` averages `validation_counts` predictions per row, and is NaN for a row that no fold validated.

    `parent_name` is the candidate that this one promotes to a higher fidelity. `fold_seconds` is a slow fold's time.
    """

    name: str
    layer: int
    config: LearnerConfig
    stack_features: StackFeatures | None = None
    trial_number: int | None = None
    parent_name: str | None = None
    oof: Array = field(default_factory=lambda: np.zeros((0, 0)))
    validation_counts: Array = field(default_factory=lambda: np.ones(1, np.uint8))
    fold_models: list[FoldModel] = field(default_factory=list)
    best_stage: int = 0
    seconds: float = 0.0
    fold_seconds: float = 0.0
    repeat_count: int = 0
    is_refitted: bool = False

    @property
    def latency(self) -> float:
        """The estimated microseconds per row of one fold model."""
        return self.fold_models[0].predictor.estimate_latency() if self.fold_models else 0.0

    @property
    def refit_stage(self) -> int:
        return self.best_stage + self.config.family.extra_refit_stages

    def drop_results(self) -> "Candidate":
        return Candidate(self.name, self.layer, self.config, self.stack_features, self.trial_number, self.parent_name)

    def add_repeat(self, tasks: Sequence[FoldTask], results: Sequence[FoldResult]) -> "Candidate":
        """Return a copy that includes the results of one more repeat."""
        data = tasks[0].data
        best_stage, fold_predictions = select_stages(results, data.splitter.is_rolling)
        totals = np.zeros((len(data.dataset), data.class_count or 1), np.float32 if data.class_count else np.float64)
        counts = np.zeros(len(data.dataset), np.int32)
        if self.repeat_count:
            totals += np.nan_to_num(self.oof) * self.validation_counts[:, None]
            counts += self.validation_counts
        for task, predictions in zip(tasks, fold_predictions):
            rows = task.get_split()[1]
            totals[rows] += predictions
            counts[rows] += 1
        is_final = self.is_refitted and self.repeat_count
        candidate = replace(
            self,
            oof=totals / np.where(counts > 0, counts, np.nan).astype(totals.dtype)[:, None],
            validation_counts=counts,
            fold_models=self.fold_models + ([] if is_final else [result.get_model(best_stage) for result in results]),
            seconds=self.seconds + sum(result.learner_seconds + result.view_seconds for result in results),
            repeat_count=self.repeat_count + 1,
        )
        if not self.repeat_count:
            # The second slowest fold, since the slowest may have paid for an import or a compilation.
            fold_seconds = sorted(result.learner_seconds for result in results)[-2 if len(results) > 2 else -1]
            candidate.best_stage, candidate.fold_seconds = best_stage, fold_seconds
        return candidate

    def add_refit(self, model: FoldModel) -> "Candidate":
        """Return a copy in which `model` replaces the fold models, or joins earlier refits."""
        return replace(self, fold_models=[*self.fold_models, model] if self.is_refitted else [model], is_refitted=True)


def build_layer_data(
    base: LayerData, resampling: Resampling, stack_features: StackFeatures | None, candidates: Mapping[str, Candidate]
) -> LayerData:
    """A deeper layer trains on the OOF predictions below it, and only on rows that have them."""
    if stack_features is None:
        return replace(base, resampling=resampling)
    oofs = [candidates[name].oof for name in stack_features.member_names]
    is_usable = base.is_usable & ~np.any([np.isnan(oof[:, 0]) for oof in oofs], axis=0)
    filled = [np.nan_to_num(oof, nan=1 / oof.shape[1]) for oof in oofs]
    features, base_prediction = stack_features.transform(base.dataset.features, filled)
    data = replace(base, dataset=replace(base.dataset, features=features), base_prediction=base_prediction)
    return replace(data, is_usable=is_usable, resampling=resampling, max_fold_count=None, is_first_layer=False)


def collect_candidates(names: Sequence[str], candidates: Mapping[str, Candidate]) -> list[Candidate]:
    """Return the named candidates and all of their inputs, lowest layer first."""
    collected: dict[str, Candidate] = {}
    for candidate in (candidates[name] for name in names):
        input_names = candidate.stack_features.member_names if candidate.stack_features else []
        collected |= {each.name: each for each in [*collect_candidates(input_names, candidates), candidate]}
    return sorted(collected.values(), key=lambda candidate: candidate.layer)


def build_members(names: Sequence[str], candidates: Mapping[str, Candidate], schema: Schema) -> list[Member]:
    members: dict[str, Member] = {}
    for each in collect_candidates(names, candidates):
        inputs = [members[name] for name in each.stack_features.member_names] if each.stack_features else []
        members[each.name] = Member(each.name, schema, each.fold_models, each.stack_features, inputs)
    return [members[name] for name in names]
