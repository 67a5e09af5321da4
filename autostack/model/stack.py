"""The fitted model: a stack for each target."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from autostack import learners  # noqa: F401  (registers the predictors for loading)
from autostack.errors import InputError, emit_warning, format_names, make_unknown_name_error
from autostack.model.conformal import ConformalCalibrator
from autostack.model.drift import TrainingProfile
from autostack.model.ensemble import Ensemble
from autostack.model.member import BatchPredictor, Member, collect_members
from autostack.parsing.frames import get_columns, match_name
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.related.schema import RelatedSchema
from autostack.related.source import to_related_frames
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import SeriesSchema
from autostack.schema.table_schema import Schema
from autostack.schema.target import Target
from autostack.utils.arrays import Array
from autostack.utils.resources import get_job_count, limit_library_threads
from autostack.utils.serialization import Serializable
from autostack.validation.decisions import DecisionRule

EncodedTable = Mapping[Schema, FeatureMatrix]
_MAX_BATCH_ROWS, _MIN_ROWS_PER_THREAD = 4096, 100


class Stack(Serializable, type_id="stack"):
    """With `log_target`, the members predict log(1 + y). Values are clipped at `min_prediction`."""

    target: Target
    members: list[Member]
    ensemble: Ensemble
    decision_rule: DecisionRule
    log_target: bool
    min_prediction: float
    calibrator: ConformalCalibrator | None = None

    @property
    def all_members(self) -> list[Member]:
        return collect_members(self.members)

    @property
    def series(self) -> SeriesSchema | None:
        return self.members[0].schema.series

    def predict_batch(self, batch: BatchPredictor) -> Array:
        return self.ensemble.predict([batch.predict(member) for member in self.members])

    def to_label_scale(self, predictions: Array) -> Array:
        return to_label_scale(predictions, self.log_target, self.min_prediction)

    def decode_predictions(self, predictions: Array) -> Array:
        """Return labels or values, given the output of `Model.predict`."""
        return self.target.labels[self.decision_rule.predict(predictions)] if self.target.classes else predictions[:, 0]

    def predict_interval(self, encoded: EncodedTable, predictions: Array, level: float) -> Array:
        """Return bounds of shape (rows, 2), given the output of `Model.predict`."""
        assert self.calibrator
        transformed = np.log1p(predictions) if self.log_target else predictions
        bounds = self.calibrator.predict_bounds(encoded[self.members[0].schema], transformed, level)
        return np.hstack(list(map(self.to_label_scale, bounds)))


def to_label_scale(predictions: Array, log_target: bool, min_prediction: float) -> Array:
    if predictions.shape[1] > 1:
        return predictions
    return np.maximum(np.expm1(predictions.clip(max=700)) if log_target else predictions, min_prediction)


class Model(Serializable, type_id="model"):
    stacks: list[Stack]
    id_column: str | None
    background: dict[str, Any]  # a sample of parsed training rows, the baseline of explanations
    related: list[RelatedSchema] | None = None  # one per fit with related tables; a blend may have several
    profile: TrainingProfile | None = None  # of the columns of the first of `schemas`

    @cached_property
    def members(self) -> list[Member]:
        return [member for stack in self.stacks for member in stack.all_members]

    @cached_property
    def schemas(self) -> list[Schema]:
        """Only a blend of several fits, or a forecast of several targets, has more than one."""
        return list(dict.fromkeys(member.schema for member in self.members))

    @property
    def feature_names(self) -> list[str]:
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.column_slices))

    def estimate_latency(self) -> float:
        """Return the approximate prediction time per row, in microseconds."""
        return sum(model.predictor.estimate_latency() for member in self.members for model in member.fold_models)

    def replace_threshold(self, threshold: float | None) -> "Model":
        """Return a model that predicts each positive class above this probability. None changes nothing."""
        if threshold is None:
            return self
        indices = [stack.target.positive_index for stack in self.stacks]
        if all(index is None for index in indices):
            raise InputError("A threshold requires a target with two classes.")
        rules = [None if index is None else DecisionRule.from_threshold(threshold, index) for index in indices]
        return replace(
            self,
            stacks=[
                replace(stack, decision_rule=rule or stack.decision_rule) for stack, rule in zip(self.stacks, rules)
            ],
        )

    def select_related(self, tables: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return those of `tables` that the model was fitted with."""
        names = [name for each in self.related or () for name in each.table_names]
        return {name: table for name, table in (tables or {}).items() if match_name(name, names)}

    def attach_related(self, tables: Mapping[str, Any] | None, options: ReadOptions | None = None) -> "Model":
        """Return a model that reads these related tables, and no others but its saved ones."""
        frames = to_related_frames(tables)
        if frames and not self.related:
            emit_warning(f"The model uses no related table, so {format_names(frames)} is not read.")
        if not self.related or not (frames or any(each.tables for each in self.related)):
            return self
        known_names = [name for each in self.related for name in each.table_names]
        for name in (name for name in frames if not match_name(name, known_names)):
            raise make_unknown_name_error("related table", name, known_names)
        return replace(self, related=[each.attach_tables(frames, options or ReadOptions()) for each in self.related])

    @cached_property
    def _related_names(self) -> set[str]:
        return {feature.name for related in self.related or () for feature in related.features}

    def extend_table(self, table: TableParser) -> TableParser:
        """Return `table` with the features of the related tables as further columns."""
        for related in self.related or ():
            # Parsed rows have the features already, and a blend may use none of one fit's.
            if {feature.name for feature in related.features}.intersection(self.feature_names) - table.columns.keys():
                table = related.extend_table(table)
        return table

    def parse_frame(self, frame: pd.DataFrame, options: ReadOptions | None = None) -> pd.DataFrame:
        return self.parse_table(TableParser(get_columns(frame), options or ReadOptions()))

    def parse_table(self, table: TableParser) -> pd.DataFrame:
        table = self.extend_table(table)
        columns = {name: values for schema in self.schemas for name, values in schema.parse_table(table).items()}
        return pd.DataFrame(columns)

    def encode_frame(self, frame: pd.DataFrame, options: ReadOptions | None = None) -> EncodedTable:
        return self.encode_table(TableParser(get_columns(frame), options or ReadOptions()))

    def encode_table(self, table: TableParser) -> EncodedTable:
        table = self.extend_table(table)
        encoded = {schema: schema.encode_table(table) for schema in self.schemas}
        for schema, features in encoded.items():
            schema.check_values(table, features, self._related_names)  # those are checked by table
        return encoded

    def predict(
        self, frame: pd.DataFrame, options: ReadOptions | None = None, n_jobs: int | None = None
    ) -> list[Array]:
        """Return one array per target: probabilities of shape (rows, classes), or values of shape (rows, 1)."""
        return self.predict_encoded(self.encode_frame(frame, options), n_jobs)

    def predict_encoded(self, encoded: EncodedTable, n_jobs: int | None = None) -> list[Array]:
        row_count = len(encoded[self.schemas[0]])
        if not row_count:
            return [np.empty((0, len(stack.target.classes) or 1)) for stack in self.stacks]

        def predict_batch(rows: slice) -> list[Array]:
            batch = BatchPredictor(lambda schema: encoded[schema].select_rows(rows))
            return [stack.to_label_scale(stack.predict_batch(batch)) for stack in self.stacks]

        if row_count < 2 * _MIN_ROWS_PER_THREAD:
            return predict_batch(slice(None))
        thread_count = min(get_job_count(n_jobs), row_count // _MIN_ROWS_PER_THREAD)
        size = min(_MAX_BATCH_ROWS, math.ceil(row_count / thread_count))
        with limit_library_threads(), ThreadPoolExecutor(thread_count) as pool:
            batches = list(pool.map(predict_batch, (slice(start, start + size) for start in range(0, row_count, size))))
        return [np.vstack(parts) for parts in zip(*batches)]
