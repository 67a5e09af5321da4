"""Columns whose strings have content beyond their level: prose, names, codes and delimited lists."""

import re
from collections import Counter

import numpy as np

from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues, factorize_texts
from autostack.schema.columns import CategoricalColumn
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureSpec
from autostack.schema.terms import (
    MAX_TEXT_LENGTH,
    TRIGRAMS,
    WORDS,
    StringEncoder,
    TermEncoder,
    TextSample,
    detect_delimiter,
)
from autostack.utils.arrays import Array

_MAX_SAMPLE_TEXTS, _MAX_SAMPLE_CHARACTERS, _MAX_DETECTION_TEXTS = 30_000, 2_000_000, 2000
_BATCH_SIZE = 10_000  # strings, which bounds the memory of their terms
_WORD_INDICATOR_COUNT, _ITEM_INDICATOR_COUNT = 16, 24
_TEXT_COMPONENT_COUNT, _LABEL_COMPONENT_COUNT = 16, 8
_MAX_PLAIN_LEVELS, _MAX_RARE_LEVEL_ROWS, _MIN_RARE_SHARE = 60, 10, 0.1
_MIN_LIST_LEVELS, _MIN_LABEL_LENGTH = 10, 3
_HASH = re.compile(r"(?i)(?=.*[a-f])[0-9a-f-]{8,}")


class StringColumn(CategoricalColumn, type_id="string_column"):
    """The features of a category, the string's length, and the features of each of `encoders`."""

    encoders: list[StringEncoder]

    def get_feature_specs(self) -> list[FeatureSpec]:
        specs = [spec for encoder in self.encoders for spec in encoder.get_feature_specs()]
        return [*super().get_feature_specs(), NUMERIC_FEATURE, *specs]

    def encode_values(self, values: RawValues, parser: TableParser) -> Array:
        indices, texts = factorize_texts(values)
        if not texts:
            return np.empty((0, len(self.get_feature_specs())), np.float32)
        batches = (texts[start : start + _BATCH_SIZE] for start in range(0, len(texts), _BATCH_SIZE))
        return np.vstack(list(map(self._encode_texts, batches)))[indices]

    def _encode_texts(self, texts: list[str]) -> Array:
        categories = np.array(list(map(self.encode_text, texts)), np.float32)
        texts = ["" if is_missing else text for text, is_missing in zip(texts, np.isnan(categories[:, 0]).tolist())]
        lengths = np.array(list(map(len, texts)), np.float32)
        return np.column_stack([categories, lengths, *(encoder.encode_texts(texts) for encoder in self.encoders)])


def add_string_encoders(column: CategoricalColumn, counts: Counter[str], is_text: bool) -> CategoricalColumn:
    """Return `column` itself if it is a category whose levels are frequent enough to be learned one by one."""
    if not is_text and len(counts) <= _MIN_LIST_LEVELS:
        return column
    sample = sample_texts(column, counts)
    texts = sample.texts[:_MAX_DETECTION_TEXTS]
    if delimiter := detect_delimiter(texts):
        component_count = _LABEL_COMPONENT_COUNT if _has_rare_levels(counts) else 0
        fitted = [TermEncoder.fit(delimiter, sample, _ITEM_INDICATOR_COUNT, component_count)]
    elif is_text:
        fitted = [
            TermEncoder.fit(WORDS, sample, _WORD_INDICATOR_COUNT, 0),
            TermEncoder.fit(TRIGRAMS, sample, 0, _TEXT_COMPONENT_COUNT),
        ]
    elif _has_rare_levels(counts) and _are_descriptive(texts):
        fitted = [TermEncoder.fit(TRIGRAMS, sample, 0, _LABEL_COMPONENT_COUNT)]
    else:
        return column
    return StringColumn(column.name, column.levels, column.embedded_number_count, list(filter(None, fitted)))


def sample_texts(column: CategoricalColumn, counts: Counter[str]) -> TextSample:
    """Return a bounded sample of the non-missing strings, in a random order that does not depend on the rows'."""
    texts = sorted(counts)
    texts = [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:_MAX_SAMPLE_TEXTS]]
    total_lengths = np.cumsum([min(len(text), MAX_TEXT_LENGTH) for text in texts])
    texts = texts[: 1 + np.searchsorted(total_lengths, _MAX_SAMPLE_CHARACTERS)]
    texts = [text for text in texts if column.levels.get_code(text) != column.levels.MISSING]
    return TextSample(texts, np.array([counts[text] for text in texts]), counts.total())


def _has_rare_levels(counts: Counter[str]) -> bool:
    rare_row_count = sum(count for count in counts.values() if count <= _MAX_RARE_LEVEL_ROWS)
    return len(counts) > _MAX_PLAIN_LEVELS and rare_row_count >= _MIN_RARE_SHARE * (counts.total() - counts[""])


def _are_descriptive(texts: list[str]) -> bool:
    """Similar hashes, or similar codes of two characters, do not denote similar things."""
    return 2 * sum(len(text) >= _MIN_LABEL_LENGTH and not _HASH.fullmatch(text) for text in texts) > len(texts)
