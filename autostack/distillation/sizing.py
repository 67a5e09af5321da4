"""Sizing a distillation to its time limit. Fitting a view, binning and compiling cannot be stopped at a deadline."""

import math
from dataclasses import dataclass

from autostack.errors import InputError
from autostack.features.views import VIEWS
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.candidate import Candidate
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig

_VALUES_PER_SECOND = 1e6  # of the final student's training matrix; binning them takes about a seventh of the time
_MIN_ROWS, _MAX_PROBE_ROWS, _MAX_HELD_OUT_ROWS, _PROBE_FRACTION = 1000, 100_000, 20_000, 1 / 7
_MIN_SYNTHETIC_ROWS, _MAX_SYNTHETIC_ROWS, _MAX_SYNTHETIC_VALUES, _MAX_SYNTHETIC_PER_ROW = 2000, 300_000, 9_000_000, 200
_MIN_SECONDS, _MIN_FIT_SECONDS, _STUDENT_FIT_COUNT = 1.0, 0.25, 3


@dataclass(frozen=True)
class RowLimits:
    """The most real rows that a probe trains and is scored on, and the most real or synthetic rows of a student."""

    probe: int
    held_out: int
    student: float

    @classmethod
    def from_seconds(cls, seconds: float, column_count: int) -> "RowLimits":
        row_count = seconds * _VALUES_PER_SECOND / VIEWS["engineered"].estimate_column_count(column_count)
        probe_count = int(min(max(_PROBE_FRACTION * row_count, _MIN_ROWS), _MAX_PROBE_ROWS))
        return cls(probe_count, min(probe_count, _MAX_HELD_OUT_ROWS), max(row_count, probe_count))


def count_synthetic_rows(features: FeatureMatrix, training_seconds: float, labelled_rows: float, is_probe: bool) -> int:
    """Return how many rows to synthesize from `features`, if the teacher has time to label `labelled_rows`."""
    affordable_rows = RowLimits.from_seconds(training_seconds, features.column_count).student
    max_rows = min(_MAX_SYNTHETIC_ROWS, _MAX_SYNTHETIC_VALUES // features.column_count, affordable_rows)
    max_rows = min(max_rows, _MAX_SYNTHETIC_PER_ROW * len(features)) * (_PROBE_FRACTION if is_probe else 1)
    return int(max(_MIN_SYNTHETIC_ROWS, min(max_rows, labelled_rows)))


def _get_setup_seconds(config: LearnerConfig) -> float:
    return config.family.import_seconds + config.family.setup_seconds


def check_seconds(seconds: float, first_student: LearnerConfig) -> None:
    if (missing_seconds := _MIN_SECONDS + _STUDENT_FIT_COUNT * _get_setup_seconds(first_student) - seconds) > 0:
        raise InputError(f"Distillation needs a time_limit at least {math.ceil(missing_seconds + 1)} s longer here.")


def select_affordable(candidates: list[Candidate], data: LayerData, core_seconds: float) -> list[Candidate]:
    """Return the leading `candidates` whose shortest fits take `core_seconds` together, or else the quickest one."""
    seconds = {
        each.name: _MIN_FIT_SECONDS + _get_setup_seconds(each.config) + data.estimate_view_seconds(each.config.view)
        for each in candidates
    }
    selected = []
    for candidate in candidates:
        if seconds[candidate.name] <= core_seconds:
            selected.append(candidate)
            core_seconds -= seconds[candidate.name]
    return selected or [min(candidates, key=lambda candidate: seconds[candidate.name])]
