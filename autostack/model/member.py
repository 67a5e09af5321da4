"""The members of a stack, and how predictions pass from one layer to the next."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from autostack.model.ensemble import Ensemble
from autostack.model.fold_model import FoldModel
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array, to_margin
from autostack.utils.serialization import Serializable

LayerInputs = tuple[FeatureMatrix, Array | None]  # the features, and the base prediction
_MAX_STACK_COLUMNS = 256


class StackFeatures(Serializable, type_id="stack_features"):
    """A deeper layer's inputs: the predictions of `member_names`; with `passthrough`, the original columns too."""

    member_names: list[str]
    passthrough: bool
    ensemble: Ensemble
    uses_base_prediction: bool

    def transform(self, features: FeatureMatrix, predictions: Sequence[Array]) -> LayerInputs:
        """If the members' `predictions` have too many columns, only their ensemble's are passed on."""
        combined = self.ensemble.predict(predictions)
        if len(predictions) * combined.shape[1] > _MAX_STACK_COLUMNS:
            predictions = [combined]
        margins = FeatureMatrix.from_numbers(np.hstack(list(map(to_margin, predictions))))
        inputs = FeatureMatrix.concatenate_columns([margins, features]) if self.passthrough else margins
        if features.directions is not None:  # the members below are monotone, so this layer must rise with each
            directions = np.append(
                np.ones(margins.column_count, int), features.directions[: None if self.passthrough else 0]
            )
            inputs = replace(inputs, directions=directions)
        return inputs, combined if self.uses_base_prediction else None


class Member(Serializable, type_id="member"):
    """The average of `fold_models`: those of every fold and repeat, or refits on all rows."""

    name: str
    schema: Schema
    fold_models: list[FoldModel]
    stack_features: StackFeatures | None
    input_members: list["Member"]


class BatchPredictor:
    """Predicts one batch of rows, and caches what members share: inputs, views and the members below.

    With `is_last_batch`, predictors do not cache their native models for another batch.
    """

    def __init__(self, get_features: Callable[[Schema], FeatureMatrix], is_last_batch: bool = False) -> None:
        self._get_features, self._is_last_batch = get_features, is_last_batch
        self._views: dict[object, FeatureMatrix] = {}
        self._inputs: dict[object, LayerInputs] = {}
        self._predictions: dict[Member, Array] = {}

    def predict(self, member: Member) -> Array:
        if member not in self._predictions:
            (features, base_prediction), total = self._get_inputs(member), np.zeros(1)
            for model in member.fold_models:
                if model.view not in self._views:
                    self._views[model.view] = model.view.transform(features)
                total = total + model.predict(self._views[model.view], base_prediction, self._is_last_batch)
            self._predictions[member] = total / len(member.fold_models)
        return self._predictions[member]

    def _get_inputs(self, member: Member) -> LayerInputs:
        if (key := (member.schema, member.stack_features)) not in self._inputs:
            features, below = self._get_features(member.schema), list(map(self.predict, member.input_members))
            stack_features = member.stack_features
            self._inputs[key] = stack_features.transform(features, below) if stack_features else (features, None)
        return self._inputs[key]


def collect_members(members: Sequence[Member]) -> list[Member]:
    """Return `members` and all the members below them, each once and after its inputs."""
    return list(dict.fromkeys(each for member in members for each in [*collect_members(member.input_members), member]))
