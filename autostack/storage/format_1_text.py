"""The text encoding and score of release 0.1.0. Its models predict with them, and its fits resume with them."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from autostack.features.transformer import FeatureTransformer
from autostack.parsing.parser import TableParser
from autostack.parsing.values import CategoryLevels, count_texts
from autostack.schema.columns import CategoricalColumn, count_embedded_numbers, pad_with_nan
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureSpec, FeatureType
from autostack.schema.strings import StringColumn
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array

_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+")
_ASCII_PUNCTUATION_TO_SPACE = {code: chr(code) if _WORD.match(chr(code)) else " " for code in range(128)}
_MAX_INDICATORS, _MAX_VOCABULARY_SIZE, _MAX_TOKENS = 24, 20_000, 96


class TextColumn(CategoricalColumn, type_id="text_column"):
    """Adds the character and space counts, indicators of the most frequent terms, and the ids of words and bigrams."""

    vocabulary: list[str]
    token_count: int

    @classmethod
    def from_counts(cls, name: str, counts: Counter[str], levels: CategoryLevels) -> "TextColumn":
        frequencies: Counter[str] = Counter()
        lengths, row_count = [], counts.total()
        for text, count in counts.most_common(50_000):
            terms = list(dict.fromkeys(words := _extract_words(text)))
            if len(terms) < _MAX_TOKENS:  # otherwise the words fill all tokens
                terms += map(" ".join, dict.fromkeys(pairwise(words)))
            lengths.append(len(terms))
            frequencies.update(terms if count == 1 else dict.fromkeys(terms, count))  # a list is counted in C
        terms = [term for term, count in frequencies.items() if 2 <= count < row_count]
        vocabulary = sorted(terms, key=lambda term: (-frequencies[term], term))[:_MAX_VOCABULARY_SIZE]
        token_count = min(_MAX_TOKENS, int(np.quantile(lengths, 0.95)) + 1) if vocabulary else 0
        return cls(name, levels, count_embedded_numbers(counts), vocabulary, token_count)

    @cached_property
    def _term_ids(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.vocabulary)}

    @cached_property
    def _indicator_bigrams(self) -> list[str]:
        return [term for term in self.vocabulary[:_MAX_INDICATORS] if " " in term]

    def get_feature_specs(self) -> list[FeatureSpec]:
        numeric = [NUMERIC_FEATURE] * (2 + min(_MAX_INDICATORS, len(self.vocabulary)))
        return super().get_feature_specs() + numeric + [(FeatureType.TOKEN, len(self.vocabulary))] * self.token_count

    def encode_text(self, text: str) -> list[float]:
        category = super().encode_text(text)
        text = "" if np.isnan(category[0]) else text
        ids = dict.fromkeys(map(self._term_ids.get, words := _extract_words(text)))
        if len(ids) <= self.token_count:
            ids |= dict.fromkeys(map(self._term_ids.get, map(" ".join, pairwise(words))))
        else:  # the words fill all tokens, so only the indicators need bigrams
            joined = " ".join(["", *words, ""])
            ids |= {self._term_ids[term]: None for term in self._indicator_bigrams if f" {term} " in joined}
        indicators = [float(index in ids) for index in range(min(_MAX_INDICATORS, len(self.vocabulary)))]
        tokens: list[float] = [index for index in islice(ids, self.token_count + 1) if index is not None]
        return [*category, len(text), text.count(" "), *indicators, *pad_with_nan(tokens, self.token_count)]


def _extract_words(text: str) -> list[str]:
    text = text[:4000].casefold()
    return text.translate(_ASCII_PUNCTUATION_TO_SPACE).split() if text.isascii() else _WORD.findall(text)


def downgrade_schema(schema: Schema, parser: TableParser) -> Schema:
    """Return `schema` with the features that the candidates of release 0.1.0 were fitted on."""
    columns, kinds = list(schema.columns), {profile.name: profile.kind for profile in schema.profiles}
    for index, column in enumerate(columns):
        if isinstance(column, StringColumn):
            column_type = TextColumn if kinds[column.name] == "text" else CategoricalColumn
            counts = count_texts(parser.columns[column.name])
            columns[index] = column_type.from_counts(column.name, counts, column.levels)
    return replace(schema, columns=columns)


class TextScore(FeatureTransformer, type_id="text_score"):
    token_columns: Array
    idf: Array  # one per token, then a zero for padding
    coefficients: Array

    def transform(self, values: Array) -> Array:
        tokens = values[:, self.token_columns]
        token_ids = np.where(np.isnan(tokens), len(self.idf) - 1, tokens).astype(np.int64)
        weights = self.idf[token_ids]
        weights /= np.linalg.norm(weights, axis=1, keepdims=True) + np.float32(1e-9)
        return np.einsum("rs,rsk->rk", weights, self.coefficients[token_ids])
