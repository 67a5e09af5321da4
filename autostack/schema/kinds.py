"""Inferring a column's kind, and whether it is an id."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from autostack.parsing.dates import are_dates
from autostack.parsing.detection import sample_values
from autostack.parsing.numbers import are_numbers, count_units, parse_plain_numbers
from autostack.parsing.values import RawValues, count_texts, is_datetime, is_numeric, split_camel_case
from autostack.schema.terms import UNSPACED_CHARACTER
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

KINDS = ("number", "category", "date", "text")
ID_NAME = re.compile(r"(?i:^(id|index|idx|key|uuid|row|no|unnamed: \d+)$|[ _.\-](id|no)$|^(id|row)[ _.\-])|[a-z]I[dD]$")
NUMBER_REASON, MIXED_UNITS_REASON = "its values parse as numbers", "its numbers have several units or suffixes"
ROW_NUMBER_REASON = "a row number"
_TIME_NAME = re.compile(
    r"(?i)(?<![a-z])(t|time|date|period|step|year|yr|quarter|month|week|day|hour|minute)s?(?![a-z])"
)
_MIN_ID_ROWS, _MAX_SORTED_RUN_COUNT = 20, 5
_FALSE_POSITIVE_RATE, _MIN_Z_SCORE = 0.001, 3.3


class ColumnProfile(Serializable, type_id="column_profile"):
    """A column's inferred kind and role (`feature`, `id` or `ignored`), with the reason.

    `missing_share` and `rare_share` are the fractions of training rows that are missing, and that have a rare level.
    """

    name: str
    kind: str
    reason: str
    role: str
    missing_count: int
    distinct_count: int
    unparsed_values: list[str]
    missing_share: float = 1.0
    rare_share: float = 1.0

    def to_json(self) -> dict[str, Any]:
        """The keys are the released output format of `inspect --json`."""
        counts = {"gaps": self.missing_count, "distinct": self.distinct_count, "strays": self.unparsed_values}
        return {"name": self.name, "kind": self.kind, "reason": self.reason, "use": self.role} | counts


def infer_kind(values: RawValues) -> tuple[str, str]:
    """Return one of `KINDS`, and the reason."""
    if is_numeric(values):
        return "number", "stored as numbers"
    if is_datetime(values):
        return "date", "stored as dates"
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category", "stored as a category"
    if values.dtype.kind == "m":
        return "number", "stored as durations"
    sample = sample_values(values)
    if parse_plain_numbers(sample) or are_numbers(counts := count_texts(sample)):
        return "number", NUMBER_REASON
    if are_dates(counts):
        return "date", "its values parse as dates"
    if _have_mixed_units(counts):
        return "category", MIXED_UNITS_REASON
    word_count = np.mean(
        [text.count(" ") + 1 if text.isascii() else _estimate_word_count(text) for text in counts or [""]]
    )
    if len(counts) > min(60, 0.5 * counts.total()) and len(counts) > 10 and word_count >= 2:
        return "text", f"many distinct values, of {word_count:.1f} words on average"
    return "category", "its values are labels"


def _estimate_word_count(text: str) -> float:
    return max(len(text) / 4, len(UNSPACED_CHARACTER.findall(text)) / 2)


def _have_mixed_units(counts: Counter[str]) -> bool:
    """Return whether most values are numbers in a few units, and many are too rare to be levels."""
    if 10 * sum(count == 1 for count in counts.values()) < counts.total():
        return False
    row_counts, units = count_units(counts)
    return 1 < len(row_counts) <= len(units) / 4 and 2 * row_counts.total() > sum(counts[text] for text in units)


def get_id_reason(name: str, kind: str, numbers: Array, distinct_count: int, labels: Array | None) -> str | None:
    """Return why the column is an id, or None if it is not. `numbers` are its parsed values or its level codes."""
    row_count = len(numbers)
    if distinct_count < row_count or row_count < _MIN_ID_ROWS or kind in ("date", "text"):
        return None
    if kind == "category":
        return "a unique label in every row"
    if ID_NAME.search(name):
        return "named like an id, and unique in every row" if np.all(numbers == np.round(numbers)) else None
    if numbers[0] % 1 or numbers[-1] - numbers[0] != row_count - 1 or not np.all(np.diff(numbers) == 1):
        return None
    is_time = _TIME_NAME.search(split_camel_case(name))
    if numbers[0] not in (0, 1) and (is_time or row_count < 200):  # such as years
        return None
    labels = np.empty(0) if labels is None else labels[~np.isnan(labels)]
    if len(labels) < _MIN_ID_ROWS:
        return None if is_time else ROW_NUMBER_REASON
    is_feature = not _are_sorted(labels) and (is_time or _depend_on_position(labels))
    return None if is_feature else ROW_NUMBER_REASON


def _are_sorted(labels: Array) -> bool:
    """Return whether equal labels are adjacent, or the labels form a few sorted runs, as in concatenated files."""
    steps, distinct_count = np.diff(labels), len(np.unique(labels))
    if distinct_count <= len(labels) / 5 and np.count_nonzero(steps) < distinct_count:
        return True
    # Noise around a trend reverses by small steps; a new run starts with a large one.
    reversals = min(-steps[steps < 0], steps[steps > 0], key=len)
    return len(reversals) < _MAX_SORTED_RUN_COUNT and bool((reversals > np.ptp(labels) / 4).all())


def _depend_on_position(labels: Array) -> bool:
    """Test the label ranks for a trend, and with Fisher's g-test for a cycle."""
    ranks = pd.Series(labels).rank().to_numpy()
    power = np.abs(np.fft.rfft(ranks)[1:]) ** 2
    has_trend = abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) * np.sqrt(len(ranks)) > _MIN_Z_SCORE
    return bool(has_trend or power.max() > power.mean() * np.log(len(power) / _FALSE_POSITIVE_RATE))
