"""Key values as text, so that 7, 7.0 and "7" match whatever their dtypes, and a table indexed by them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.parsing.dates import to_local_times, to_timestamps
from autostack.parsing.frames import find_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import MISSING_MARKERS, RawValues
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

_KEY_SEPARATOR = ", "


def factorize_values(values: RawValues, keeps_na: bool = False, is_level: bool = False) -> tuple[Array, pd.Index]:
    """Return each value's index into sorted, distinct texts, or -1 if it is missing, and those texts.

    With `keeps_na`, the text `NA` is a value, as it is among country codes. A level ignores case and a final period.
    """
    indices, distinct = pd.factorize(values)
    texts = pd.Series(distinct).infer_objects()
    if texts.dtype.kind == "f" and (texts.abs() < 2**63).all() and not (texts % 1).any():
        texts = texts.astype(np.int64)
    if texts.dtype.kind in "iu":
        texts = pd.Series(pd.array(texts, "uint64[pyarrow]" if texts.dtype.kind == "u" else "int64[pyarrow]"))
        texts = texts.astype("string[pyarrow]")
    else:
        normalized = pc.utf8_normalize(pa.array(texts.astype("string[pyarrow]").array), "NFKC")
        texts = pd.Series(pd.array(normalized, "string[pyarrow]")).str.strip()
        texts = texts.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        is_missing = texts.str.lower().isin(MISSING_MARKERS - {"na" * keeps_na} | {""})
        if is_level:
            texts = texts.str.lower().str.replace(r"\s+", " ", regex=True).str.removesuffix(".")
        texts = texts.mask(is_missing)
    codes, distinct_texts = pd.factorize(texts, sort=True)
    return np.append(codes, -1)[indices], distinct_texts


class KeyColumn(Serializable, type_id="key_column"):
    """A date key matches by its time, whatever its format."""

    name: str
    is_date: bool = False
    date_order: str | None = None
    keeps_na: bool = False

    def factorize_keys(self, parser: TableParser) -> tuple[Array, pd.Index]:
        values = parser.columns[find_name(self.name, parser.columns)]
        if not self.is_date:
            return factorize_values(values, self.keeps_na)
        times = to_local_times(values, parser.get_date_order(self.name, values, self.date_order, "-/."))
        codes, distinct = pd.factorize(to_timestamps(times.wall_seconds))
        return codes, pd.Index(np.datetime_as_string(distinct, "auto"), "string[pyarrow]")


@dataclass(frozen=True)
class Keys:
    """One key per row, as an index into the distinct `texts`, or -1 if it is missing."""

    codes: Array
    texts: pd.Index

    @classmethod
    def from_columns(cls, columns: list[KeyColumn], parser: TableParser) -> "Keys":
        """Without columns, all rows share one key."""
        if not columns:
            return cls(np.zeros(count_rows(parser), np.int64), pd.Index([""], "string[pyarrow]"))
        codes, texts = columns[0].factorize_keys(parser)
        for column in columns[1:]:
            more_codes, more_texts = column.factorize_keys(parser)
            is_present = (codes >= 0) & (more_codes >= 0)
            pair_codes, pairs = pd.factorize((codes * len(more_texts) + more_codes)[is_present])
            codes = np.full(len(codes), -1)
            codes[is_present] = pair_codes
            # Escaping the separator keeps ("a, b", "c") distinct from ("a", "b, c").
            more_texts = more_texts.str.replace(",", ",,")
            left, right = np.divmod(pairs, max(1, len(more_texts)))
            texts = texts[left] + _KEY_SEPARATOR + more_texts[right]
        return cls(codes, texts)

    @cached_property
    def counts(self) -> Array:
        """The number of rows of each of `texts`."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    @property
    def is_unique(self) -> bool:
        return bool(self.counts.max(initial=0) <= 1)

    def find_codes(self, other: "Keys") -> Array:
        """Return, for each row of `other`, the code that its key has here, or -1."""
        indices = pc.index_in(
            pa.array(other.texts.array, pa.large_string()), pa.array(self.texts.array, pa.large_string())
        )
        return np.append(indices.fill_null(-1).to_numpy(), -1)[other.codes]

    def find_rows(self, codes: Array) -> Array:
        """Return the first row of each of `codes`, or -1."""
        rows = np.full(len(self.texts) + 1, -1)
        rows[self.codes[::-1]] = np.arange(len(self.codes))[::-1]
        return np.where(codes >= 0, rows[codes], -1)

    def select_rows(self, codes: Array) -> Array:
        """Return the rows that have any of `codes`."""
        is_selected = np.zeros(len(self.texts) + 1, bool)
        is_selected[codes[codes >= 0]] = True
        return np.flatnonzero(is_selected[self.codes])

    def find_variants(self, other: "Keys") -> list[tuple[str, str]]:
        """Pair each key of `other` that is absent here with one that differs in case, punctuation or leading zeros."""
        absent = other.texts[np.unique(other.codes[(self.find_codes(other) < 0) & (other.codes >= 0)])]
        if not len(absent):
            return []
        unmatched = self.texts.difference(other.texts)
        variants = pd.Series(unmatched, _simplify_keys(unmatched))
        matches = variants[~variants.index.duplicated()].reindex(_simplify_keys(absent))
        return list(zip(absent[matches.notna()], matches.dropna()))


def _simplify_keys(texts: pd.Index) -> pd.Index:
    return texts.str.lower().str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True).str.replace("[-_ ']", "", regex=True)


def count_rows(parser: TableParser) -> int:
    return len(next(iter(parser.columns.values())))
