"""Reading and writing the recorded pool of one table."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tasks import Table, compute_error

from autostack.config import FitConfig
from autostack.execution.replay import Recording
from autostack.preparation.data import TrainingData, prepare_data
from autostack.preparation.table import TrainingTable


@dataclass(eq=False)
class Pool:
    """A local cache, so it is pickled."""

    train: Table
    test: Table
    recordings: dict[str, Recording]

    @cached_property
    def data(self) -> TrainingData:
        config = FitConfig(task="regression" if self.train.task_type == "regression" else "classification")
        return prepare_data(TrainingTable.from_arrays(self.train.features, self.train.labels), config, None, str)

    def compute_test_error(self, predictions) -> float:
        return compute_error(self.test.task_type, self.test.labels, predictions)

    def predict_ensemble(self, names: list[str], combiner: str = "auto"):
        """Fit weights to the OOF predictions of `names`, and apply them to the refits' test predictions."""
        scorer, recordings = self.data.tasks[0].scorer, [self.recordings[name] for name in names]
        oofs = [recording.oof for recording in recordings]
        ensemble = scorer.fit_ensemble(combiner, oofs, scorer.get_covered_rows(oofs))
        return ensemble.predict([recording.refit_predictors[0].test_predictions for recording in recordings])

    def save(self, directory: Path) -> None:
        (directory / f"{self.train.name}.pickle").write_bytes(pickle.dumps((self.train, self.test, self.recordings)))


def load_pools(directory: Path) -> list[Pool]:
    return [Pool(*pickle.loads(path.read_bytes())) for path in sorted(directory.glob("*.pickle"))]
