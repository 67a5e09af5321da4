"""The notations of a two-valued label, such as yes/no and 1/0."""

from collections.abc import Iterable, Sequence

from autostack.parsing.values import MISSING_MARKERS, RawValues, count_texts, map_texts, normalize_text

BOOLEAN_SPELLINGS = (
    *(("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")),
    *(("negative", "positive"), ("neg", "pos"), ("absence", "presence"), ("absent", "present")),
)
_TRUE_WORDS = {true_word for _, true_word in BOOLEAN_SPELLINGS}


def find_true_index(texts: Sequence[str]) -> int | None:
    """Return the index of the one yes-like text of two. A 1 beside a 2 is only the first of two codes."""
    keys = [normalize_text(text) for text in texts]
    indices = [index for index, key in enumerate(keys) if key in _TRUE_WORDS]
    has_codes = any(key.isdigit() and key not in ("0", "1") for key in keys)
    return indices[0] if len(keys) == 2 and len(indices) == 1 and not has_codes else None


def are_booleans(texts: Iterable[str]) -> bool:
    """Return whether the non-missing `texts` all belong to one of `BOOLEAN_SPELLINGS`."""
    keys = set(map(normalize_text, texts)) - MISSING_MARKERS
    return any(keys <= set(notation) for notation in BOOLEAN_SPELLINGS)


def respell_booleans(values: RawValues, levels: Sequence[str]) -> RawValues:
    """Return `values` in the notation of the two `levels` if both are Boolean, and otherwise unchanged."""
    if (true_index := find_true_index(levels)) is None or not (
        are_booleans(levels) and are_booleans(count_texts(values))
    ):
        return values

    def respell_text(text: str) -> str:
        key = normalize_text(text)
        return "" if key in MISSING_MARKERS else levels[true_index if key in _TRUE_WORDS else 1 - true_index]

    return map_texts(respell_text, values, object)
