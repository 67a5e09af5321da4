"""The finished work that a search saves as it goes, and starts from when it resumes."""

from dataclasses import dataclass, field

import numpy as np

from autostack.learners.family import Stage
from autostack.model.fold_model import FoldModel
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldResult, FoldTask, TaskStatus
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable


class SavedFold(Serializable, type_id="saved_fold"):
    """A finished fold of an unfinished job. It has every stage's predictions, but only its best stage's model."""

    candidate: Candidate
    repeat: int
    fold: int
    model: FoldModel
    predictions: list[Array]
    losses: list[float]
    learner_seconds: float

    @classmethod
    def from_result(cls, candidate: Candidate, task: FoldTask, result: FoldResult) -> "SavedFold":
        model, predictions = result.get_model(int(np.argmin(result.losses))), [each[0] for each in result.stages]
        key = candidate.drop_results(), task.repeat, task.fold or 0
        return cls(*key, model, predictions, result.losses, result.learner_seconds)

    def to_result(self) -> FoldResult:
        stages = [Stage(predictions, lambda: self.model.predictor) for predictions in self.predictions]
        transforms = self.model.view, self.model.output_transform
        return FoldResult(TaskStatus.COMPLETE, *transforms, stages, self.losses, self.learner_seconds)


@dataclass
class SearchProgress:
    """What an earlier search of one target finished. A subclass saves what this one finishes."""

    candidates: dict[str, Candidate] = field(default_factory=dict)
    folds: list[SavedFold] = field(default_factory=list)

    def get_unfinished_candidates(self, layer: int) -> list[Candidate]:
        """Return the candidates of `layer` whose next repeat has saved folds."""
        latest = {fold.candidate.name: self.candidates.get(fold.candidate.name, fold.candidate) for fold in self.folds}
        return [each for each in latest.values() if each.layer == layer and self.get_folds(each)]

    def get_folds(self, candidate: Candidate) -> list[SavedFold]:
        key = candidate.name, candidate.repeat_count
        return [fold for fold in self.folds if (fold.candidate.name, fold.repeat) == key]

    def save_candidate(self, candidate: Candidate) -> None: ...

    def save_fold(self, candidate: Candidate, task: FoldTask, result: FoldResult) -> None: ...

    def delete_folds(self, name: str) -> None:
        self.folds = [fold for fold in self.folds if fold.candidate.name != name]
