"""A column's raw values, of any dtype, as distinct strings and as category levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd

from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable

RawValues: TypeAlias = pd.Series | Array
# The dtype `str` of pandas 3. Before that release, `str` would turn a missing value into the text `nan`.
TEXT_DTYPE = pd.StringDtype("pyarrow_numpy") if pd.__version__ < "2.3" else pd.StringDtype("pyarrow", np.nan)

SMALL_ROW_COUNT = 8  # up to this many rows, a Python loop costs less than the overhead of a pandas call
_SHORT_ROW_COUNT = 500  # the same, for factorizing strings
MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "(null)", "nil", "?", "-", "--", "---", "–", "—"}
    | {".", "<na>", "#na", "#n/a", "#n/a n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?", "\\n"}
    | {"#nv", "(blank)", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
# The added markers are missing values in numeric and date columns, but valid levels in a categorical one.
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none", "missing", "unknown", "not available", "n/d", "nd", "undefined"}
NUMERIC_MISSING_MARKERS |= {":", "..", "...", "…"}
BOOLEAN_WORDS = dict.fromkeys(("yes", "true", "y", "t", "1"), 1) | dict.fromkeys(("no", "false", "n", "f", "0"), 0)
AMBIGUOUS = "ambiguous"  # the format of a text that has two readings
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0+")


def is_numeric(values: RawValues) -> bool:
    return getattr(values.dtype, "kind", "O") in "iuf"


def is_datetime(values: RawValues) -> bool:
    return getattr(values.dtype, "kind", "O") == "M"


def to_text(value: Any) -> str:
    """Return `value` as a string with normalized whitespace; a missing value becomes the empty string."""
    if isinstance(value, str):
        # Splitting a long text is slow, and a space is the only printable whitespace.
        is_normalized = len(value) > 100 and value.isprintable() and "  " not in value
        return value.strip() if is_normalized else " ".join(value.split())
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


def normalize_text(text: str) -> str:
    """Return the comparison key of a name or level, which ignores case, extra whitespace and a trailing `.0`."""
    match = _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else to_text(normalize("NFKC", text)).casefold()


def split_camel_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name)


def get_name_words(name: str) -> list[str]:
    return re.findall("[a-z]+", split_camel_case(name).lower())


def to_list(values: RawValues) -> list[Any]:
    """pandas' own conversion of Arrow strings has several times this overhead, which dominates a wide table."""
    if isinstance(values, pd.Series) and isinstance(array := values.array, pd.arrays.ArrowStringArray):
        return array.__arrow_array__().to_numpy().tolist()
    return values.tolist()


def factorize_texts(values: RawValues) -> tuple[Array, list[str]]:
    """Return each value's index into a list of strings, and that list."""
    if len(values) <= SMALL_ROW_COUNT:
        return np.arange(len(values)), [to_text(value) for value in values]
    if len(values) <= _SHORT_ROW_COUNT and isinstance(values.dtype, pd.StringDtype):
        index_by_text: dict[Any, int] = {}
        indices = np.array([index_by_text.setdefault(text, len(index_by_text)) for text in to_list(values)])
        return indices, list(map(to_text, index_by_text))
    indices, distinct = pd.factorize(values)
    return np.where(indices < 0, len(distinct), indices), [*map(to_text, distinct.tolist()), ""]


def map_texts(function: Callable[[str], Any], values: RawValues, dtype: type = np.float64) -> Array:
    """Apply `function` to the text of each value, with one call per distinct value."""
    indices, texts = factorize_texts(values)
    return np.array([function(text) for text in texts], dtype)[indices]


def count_texts(values: RawValues) -> Counter[str]:
    indices, texts = factorize_texts(values)
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(indices, minlength=len(texts)).tolist()):
        if count:
            counts[text] += count
    return counts


class CategoryLevels(Serializable, type_id="category_levels"):
    """The levels of a categorical column by descending frequency, each named after its most frequent variant."""

    names: list[str]

    MISSING, UNSEEN = -1, -2

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int = 1) -> "CategoryLevels":
        variants_by_key: dict[str, Counter[str]] = defaultdict(Counter)
        for text, count in counts.items():
            variants_by_key[normalize_text(text)][text] = count
        totals: Counter[str] = Counter()
        for key, variants in variants_by_key.items():
            if key in MISSING_MARKERS and not _is_marker_a_level(key, variants_by_key):
                continue
            if len(variants) == 1 or _is_case_sensitive(key, variants):
                totals.update(variants)
            else:
                totals[max(sorted(variants), key=variants.__getitem__)] = variants.total()
        names = [name for name, count in totals.items() if count >= min_count]
        return cls(sorted(names, key=lambda name: (-totals[name], name.casefold(), name)))

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {normalize_text(name): code for code, name in reversed(list(enumerate(self.names)))}
        # `Y`, `true` and `1` all name the level `Yes`. Among other levels, letters and digits are not booleans.
        words = {key: BOOLEAN_WORDS[key] for key in BOOLEAN_WORDS.keys() & codes.keys()}
        if len(words) == len(codes) or words.keys() in ({"yes", "no"}, {"true", "false"}):
            codes_by_value = {value: codes[key] for key, value in sorted(words.items())}
            codes = {
                key: codes_by_value[value] for key, value in BOOLEAN_WORDS.items() if value in codes_by_value
            } | codes
        return codes | {name: code for code, name in enumerate(self.names)}

    def get_code(self, text: str) -> int:
        if (code := self._codes.get(text)) is not None:
            return code
        key = normalize_text(text)
        if key in self._codes or key in MISSING_MARKERS:
            return self._codes.get(key, self.MISSING)
        return self._codes.get(key.removesuffix("."), self.UNSEEN)

    def get_codes(self, values: RawValues) -> Array:
        return map_texts(self.get_code, values, np.int64)


def _is_marker_a_level(marker: str, variants_by_key: dict[str, Counter[str]]) -> bool:
    """`NA` is a level among other short codes, such as `EU`, and `-` is a level beside `+`."""
    others = [text for key, variants in variants_by_key.items() if key not in MISSING_MARKERS for text in variants]
    if marker != "na":
        return marker in ("-", "--") and "+" in others
    code_count = sum(2 <= len(text) <= 5 and text.isalpha() and text.isupper() for text in others)
    is_boolean = {text.casefold() for text in others} <= {"yes", "no", "true", "false"}
    return not is_boolean and ("" in variants_by_key or 2 * code_count > len(others))


def _is_case_sensitive(key: str, variants: Counter[str]) -> bool:
    """Short codes that are frequent in several cases, such as `AA`, `Aa` and `aa`, are distinct levels."""
    is_code = len(key) <= 2 and key.isalpha() and key not in ("no", "y", "n", "m", "f", "t", "ok")
    return is_code and max(variants.values()) < 0.75 * variants.total()
