"""A teacher's pseudo-labels for unlabelled rows."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from autostack.model.stack import Model, Stack
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.stacking.pseudo_labels import PseudoLabels
from autostack.utils.arrays import Array, encode_one_hot

_MIN_BATCH_ROWS, _FUTURE_HORIZONS = 1000, 2
# Pseudo-labelled rows are weighted toward this multiple of the real rows' total. More hides the real rows, which
# alone have the true distribution.
_WEIGHT_RATIO = 3.0
_LABEL_WEIGHT = 0.3  # in a real row's target; the remainder is the teacher's OOF prediction, which is less noisy


def encode_frame(schema: Schema, frame: pd.DataFrame) -> FeatureMatrix:
    return schema.encode_table(TableParser(get_columns(frame)))


def truncate_history(schema: Schema, end: int) -> Schema:
    """Return a schema whose features read no label from the period `end` on."""
    series = schema.series
    return replace(schema, series=replace(series, panel=replace(series.panel, end=end))) if series else schema


@dataclass(frozen=True)
class Teacher:
    """Predicts on the scale of the training labels, which is log(1 + y) if the stack has `log_target`."""

    stack: Stack
    student_schema: Schema
    real_row_count: int
    thread_count: int

    def predict(self, frame: pd.DataFrame) -> Array:
        model = Model([replace(self.stack, log_target=False, min_prediction=-math.inf)], None, {})
        encoded = {schema: encode_frame(schema, frame) for schema in model.schemas}
        return model.predict_encoded(encoded, self.thread_count)[0]

    def move_to_future(self, frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """A student reads no history, so it must learn a forecast from rows that lie past the last label."""
        if not (series := self.stack.series):
            return frame
        panel = series.panel
        periods = panel.end + rng.integers(_FUTURE_HORIZONS * panel.horizon, size=len(frame))
        return frame.assign(**{series.time_column: panel.grid.to_times(periods)})

    def estimate_max_rows(self, sample: pd.DataFrame, deadline: float) -> float:
        """Return a high estimate of the number of rows like `sample` that can be labelled before `deadline`."""
        self.predict(sample.head(1))  # the first call deserializes the members
        start_time, row_count = time.monotonic(), len(self.predict(sample.head(_MIN_BATCH_ROWS // 2)))
        return 1.3 * row_count * (deadline - start_time) / (time.monotonic() - start_time + 1e-9)

    def predict_until(self, frame: pd.DataFrame, deadline: float) -> Array:
        """Predict the leading rows of `frame`, in growing batches, until `deadline`."""
        start_time = time.monotonic()
        batches, row_count = [self.predict(frame.iloc[:_MIN_BATCH_ROWS])], _MIN_BATCH_ROWS
        while row_count < len(frame) and (now := time.monotonic()) < deadline:
            size = max(_MIN_BATCH_ROWS, int(row_count * min(4, (deadline - now) / (now - start_time + 1e-9))))
            batches.append(self.predict(frame.iloc[row_count : row_count + size]))
            row_count += size
        return np.vstack(batches)

    def compute_soft_labels(
        self, frame: pd.DataFrame, labels: Array, oof: Array, skipped_rows: Array, deadline: float
    ) -> Array:
        """Return the targets of the real rows.

        The members did not validate `skipped_rows`, so `oof` is a weaker model's there, and they are predicted instead.
        """
        labels = encode_one_hot(labels, oof.shape[1]) if self.stack.target.classes else labels[:, None]
        soft_labels = np.where(np.isnan(oof), labels, _LABEL_WEIGHT * labels + (1 - _LABEL_WEIGHT) * oof)
        if len(skipped_rows) and not self.stack.series:  # a forecast cannot predict rows within its history
            predictions = self.predict_until(frame.iloc[skipped_rows], deadline)
            soft_labels[skipped_rows[: len(predictions)]] = predictions
        return soft_labels

    def label_rows(self, frame: pd.DataFrame, deadline: float) -> PseudoLabels:
        predictions = self.predict_until(frame, deadline)
        weight = float(np.clip(_WEIGHT_RATIO * self.real_row_count / len(predictions), 1, _WEIGHT_RATIO))
        return PseudoLabels(encode_frame(self.student_schema, frame.iloc[: len(predictions)]), predictions, weight)
