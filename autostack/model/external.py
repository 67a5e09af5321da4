"""A member that looks up external predictions by id, and so predicts only the ids in their file."""

from functools import cached_property

import numpy as np

from autostack.errors import InputError, format_names
from autostack.features.views import FeatureView
from autostack.learners.family import Predictor
from autostack.model.fold_model import FoldModel, OutputTransform, TargetTransform
from autostack.model.member import Member
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues, to_text
from autostack.schema.columns import ColumnSpec
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureMatrix, FeatureSpec
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array


class LookupColumn(ColumnSpec, type_id="lookup_column"):
    ids: list[str]
    predictions: Array

    @cached_property
    def _row_indices(self) -> dict[str, int]:
        return {row_id: index for index, row_id in enumerate(self.ids)}

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [NUMERIC_FEATURE] * self.predictions.shape[1]

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        ids = [to_text(value) for value in values]
        if absent := [row_id for row_id in ids if row_id not in self._row_indices]:
            raise InputError(f"The blend's external predictions have no row for {self.name} {format_names(absent, 3)}.")
        return self.predictions[[self._row_indices[row_id] for row_id in ids]]


class IdentityPredictor(Predictor, type_id="identity_predictor"):
    def predict(self, x: FeatureMatrix) -> Array:
        return x.values


def build_external_member(name: str, column: LookupColumn, is_regression: bool) -> Member:
    view = FeatureView(np.arange(column.predictions.shape[1]), [])
    fold_model = FoldModel(view, IdentityPredictor(), OutputTransform(TargetTransform() if is_regression else None))
    return Member(name, Schema([column], [], column.name), [fold_model], None, [])
