"""Detecting which of two formats a column uses, from the values that are valid under only one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.parsing.values import AMBIGUOUS, SMALL_ROW_COUNT, RawValues, is_datetime, is_numeric, to_text

SAMPLE_ROW_COUNT = 1000
_MIN_EVIDENCE_COUNT, _MIN_EVIDENCE_SHARE = 2, 0.25  # about 60% of all dates are valid in one order only


class Detection(NamedTuple):
    """The detected format, a text that is valid under both formats, and one that is valid only under the other."""

    format: str | None
    ambiguous_text: str | None
    conflicting_text: str | None


@dataclass(frozen=True)
class FormatDetector:
    """Detects the format that most texts imply.

    Attributes:
        classify: Returns the format that a text implies, `AMBIGUOUS`, or None if the text does not depend on it.
        expected: The training format. The other one is detected only if no text implies this one and many imply that.
    """

    classify: Callable[[str], str | None]
    expected: str | None = None

    def __call__(self, texts: Iterable[str]) -> Detection:
        groups = defaultdict(list)
        for text in dict.fromkeys(texts):
            if verdict := self.classify(text):
                groups[verdict].append(text)
        ambiguous = groups.pop(AMBIGUOUS, [])
        detected = (
            self.expected if self.expected in groups else max(groups, key=lambda key: len(groups[key]), default=None)
        )
        if detected and self.expected not in (None, detected) and ambiguous:
            count = len(groups[detected])
            if count < max(_MIN_EVIDENCE_COUNT, _MIN_EVIDENCE_SHARE * (count + len(ambiguous))):
                detected = None
        conflicts = (group[0] for key, group in groups.items() if key != detected)
        return Detection(detected, next(iter(ambiguous), None), next(conflicts, None))


def detect_format(detect: FormatDetector, values: RawValues) -> Detection:
    """Apply `detect` to a sample, and to all distinct values only if the sample is inconclusive."""
    if is_numeric(values) or is_datetime(values):
        return detect([])
    detection = detect(get_distinct_strings(sample_values(values)))
    if detection.format or len(values) <= SAMPLE_ROW_COUNT:
        return detection
    if isinstance(values.dtype, pd.StringDtype):
        texts = pd.Series(values).str  # an ISO date has one reading
        values = values[texts.contains(r"[.,/]|\d-", na=False) & ~texts.match(r"\d{4}-\d\d-\d\d", na=False)]
    return detect(get_distinct_strings(values))


def sample_values(values: RawValues) -> RawValues:
    """Return an evenly spaced sample. That of a mostly empty column is drawn from its non-empty values."""
    if len(values) <= SAMPLE_ROW_COUNT:
        return values
    series = pd.Series(values)
    sample = series.iloc[np.linspace(0, len(series) - 1, SAMPLE_ROW_COUNT).astype(int)]
    if (
        sum(isinstance(value, str) and not value.strip() for value in sample.tolist()) + sample.isna().sum()
        < len(sample) / 2
    ):
        return sample
    present = series[series.notna() & (series != "")]
    return present.iloc[:: max(1, len(present) // SAMPLE_ROW_COUNT)]


def get_distinct_strings(values: RawValues) -> list[str]:
    """Return the texts of the values that have a format: not of typed numbers or dates."""
    if is_numeric(values) or is_datetime(values):
        return []
    distinct = values if len(values) <= SMALL_ROW_COUNT else pd.Series(values).unique().tolist()
    return [to_text(value) for value in distinct if isinstance(value, str | time | timedelta)]
