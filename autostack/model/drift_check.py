"""The drift warning of a prediction."""

from autostack.errors import emit_warning
from autostack.model.drift import MIN_DRIFT_ROWS
from autostack.model.stack import EncodedTable, Model
from autostack.utils.arrays import Array

_MAX_SAMPLE_ROWS = 2000


class DriftCheck:
    """Counts the important columns over the batches of one table, so that a sorted file is judged as a whole."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._counts: Array | float = 0.0
        self._row_count = 0

    def add_batch(self, encoded: EncodedTable) -> None:
        profile, features = self.model.profile, encoded[schema := self.model.schemas[0]]
        if profile and self._row_count + len(features) >= MIN_DRIFT_ROWS:
            counts = profile.count_values(schema, features, profile.important_indices, _MAX_SAMPLE_ROWS)
            self._counts = self._counts + counts * max(1, len(features) / _MAX_SAMPLE_ROWS)
            self._row_count += len(features)

    def emit_warning(self) -> None:
        profile, counts = self.model.profile, self._counts
        if profile and not isinstance(counts, float) and (text := profile.format_warning(counts)):
            emit_warning(text)


def check_drift(model: Model, encoded: EncodedTable) -> EncodedTable:
    """Return `encoded`, after any warning about it."""
    check = DriftCheck(model)
    check.add_batch(encoded)
    check.emit_warning()
    return encoded
