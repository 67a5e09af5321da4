"""The view of a training table that the evidence is read from."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from autostack.parsing.frames import match_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues, get_name_words
from autostack.schema.kinds import ID_NAME
from autostack.schema.series import to_time_numbers
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array

_MAX_KEY_CANDIDATES, _MIN_ROWS_PER_KEY = 40, 1.9
_ENTITY_WORDS = {
    *("id", "uid", "subject", "subj", "patient", "participant", "person", "individual", "respondent", "user"),
    *("customer", "client", "account", "household", "student", "employee", "player", "speaker", "writer", "animal"),
    *("session", "device", "machine", "specimen"),
}


def is_entity_name(name: str) -> bool:
    """`patient` and `user_id` are; `patient_age` is not."""
    words = [word for word in get_name_words(name) if word not in ("name", "number", "num", "code", "key", "no")]
    is_id = ID_NAME.search(name) or re.search(r"(?i)(user|pat|cust|sub|item|person)\w*id$", name)
    return bool(is_id or (words and words[-1] in _ENTITY_WORDS))


@dataclass(frozen=True)
class TableEvidence:
    """`rows` are the labelled rows of `parser`, and `labels` their first target's, if there is a target."""

    schema: Schema
    parser: TableParser
    rows: Array
    labels: Array | None = None
    has_classes: bool = False
    test: TableParser | None = None

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {profile.name: profile.kind for profile in self.schema.profiles if profile.role == "feature"}

    @cached_property
    def key_codes(self) -> dict[str, Array]:
        """The columns that could identify an entity or a series, the likeliest first, with a code per row."""
        max_count = len(self.rows) / _MIN_ROWS_PER_KEY
        names = [
            each.name
            for each in self.schema.profiles
            if each.role == "feature" and each.kind != "date" and each.distinct_count <= max_count
        ]
        names.sort(key=lambda name: (not is_entity_name(name), self.kinds[name] == "number"))
        codes = {}
        for name in names[:_MAX_KEY_CANDIDATES]:
            values = pd.Series(self.parser.columns[name])
            if self.kinds[name] == "number":
                values = pd.Series(self.schema.get_column(name).parse_values(values, self.parser))
            if self.kinds[name] != "number" or not (values.head(1000) % 1).any():
                codes[name] = pd.factorize(values, use_na_sentinel=False)[0].astype(np.int32)[self.rows]
        return codes

    def get_test_values(self, name: str) -> RawValues | None:
        match = self.test and match_name(name, self.test.columns)
        return self.test.columns[match] if self.test and match and len(self.test.columns[match]) else None

    def get_numbers(self, name: str) -> Array:
        """Return a numeric column, or a date column's seconds."""
        return to_time_numbers(self.schema.get_column(name).parse_values(self.parser.columns[name], self.parser))[
            self.rows
        ]

    def get_test_numbers(self, name: str) -> Array | None:
        if (values := self.get_test_values(name)) is None or self.test is None:
            return None
        numbers = to_time_numbers(self.schema.get_column(name).parse_values(values, self.test))
        return numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else None


@dataclass(frozen=True)
class Finding:
    """Evidence that new rows come later by `column`, or have new values in it. Weak evidence is not `is_decisive`."""

    column: str
    reason: str
    is_decisive: bool = True
    strength: float = 0
