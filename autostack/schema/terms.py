"""The terms of strings: words and bigrams, character trigrams, or the items of a delimited list."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autostack.schema.matrix import NUMERIC_FEATURE, FeatureSpec, FeatureType
from autostack.utils.arrays import Array, select_largest
from autostack.utils.serialization import Serializable

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

WORDS, TRIGRAMS = "words", "trigrams"
_DELIMITERS = "|;,"
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, so each character counts as one.
UNSPACED_CHARACTER = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
# `\w` lacks combining marks, such as Indic vowels. Punctuation and emoji are terms, since they carry sentiment.
_WORD_PATTERN = r"[\w\u0300-\u036f\u0900-\u0dff]+|\S"
MAX_TEXT_LENGTH, _MAX_TRIGRAM_TEXT_LENGTH = 4000, 600
_MAX_VOCABULARY_SIZE, _MAX_TRIGRAM_COUNT, _MAX_CACHED_WORDS = 20_000, 8000, 20_000
_MIN_TOKEN_LIMIT, _MAX_TOKEN_LIMIT, _MAX_TOKEN_CELLS = 64, 256, 10_000_000
_MAX_SVD_ROWS, MIN_TEXTS_PER_COMPONENT = 4000, 10
_MIN_DELIMITED_SHARE, _MIN_REPEATED_SHARE, _MAX_MEAN_ITEM_LENGTH = 0.1, 0.8, 50


class TextSample(NamedTuple):
    """Distinct strings in a random order with their row counts, from a column of `row_count` rows."""

    texts: list[str]
    counts: Array
    row_count: int


class StringEncoder(Serializable):
    """Computes features of a string without reading labels."""

    def get_feature_specs(self) -> list[FeatureSpec]:
        raise NotImplementedError

    def encode_texts(self, texts: list[str]) -> Array:
        """Return shape (texts, features). A missing value is the empty string."""
        raise NotImplementedError


class TermEncoder(StringEncoder, type_id="term_encoder"):
    """The count of known terms, indicators of frequent ones, the SVD of the TF-IDF, and the term ids.

    Attributes:
        unit: `WORDS`, `TRIGRAMS`, or the delimiter of a list.
        vocabulary: In order of priority: a string with more than `token_count` terms keeps the ids of the first.
        components: Of shape (terms, components).
    """

    unit: str
    vocabulary: list[str]
    token_count: int
    indicator_ids: Array
    idf: Array
    components: Array

    @classmethod
    def fit(cls, unit: str, sample: TextSample, indicator_count: int, component_count: int) -> "TermEncoder | None":
        """Return None if no term distinguishes two rows."""
        from sklearn.feature_extraction.text import TfidfTransformer

        vectorizer = _make_vectorizer(unit)
        try:
            presence = vectorizer.fit_transform(sample.texts)
        except ValueError:  # no string has a term
            return None
        terms, frequencies = vectorizer.get_feature_names_out(), presence.T @ sample.counts
        ids = np.flatnonzero((frequencies > 1) & (frequencies < sample.counts.sum()))
        ids = ids[np.argsort(-frequencies[ids], kind="stable")]
        ids = ids[: _MAX_TRIGRAM_COUNT if unit == TRIGRAMS else _MAX_VOCABULARY_SIZE]
        if not len(ids):
            return None
        # Long strings lose their rarest bigrams first, then their most frequent words.
        is_bigram = np.array([unit == WORDS and " " in term for term in terms[ids]])
        ids = np.concatenate([ids[~is_bigram][::-1], ids[is_bigram]])
        presence = presence[:, ids]
        token_limit = np.clip(_MAX_TOKEN_CELLS // sample.row_count, _MIN_TOKEN_LIMIT, _MAX_TOKEN_LIMIT)
        token_count = int(np.clip(np.quantile(np.diff(presence.indptr), 0.98, method="higher"), 1, token_limit))
        tfidf = TfidfTransformer().fit(presence)
        components = _fit_components(tfidf.transform(presence[:_MAX_SVD_ROWS]), component_count)
        indicator_ids = select_largest(frequencies[ids], indicator_count)
        return cls(unit, terms[ids].tolist(), token_count, indicator_ids, tfidf.idf_.astype(np.float32), components)

    @cached_property
    def _vectorizer(self) -> Any:
        return _make_vectorizer(self.unit, vocabulary=self.vocabulary).fit([])

    @cached_property
    def _projection(self) -> Array:
        """One product gives all numeric features and the squared norm."""
        indicators = np.arange(len(self.idf))[:, None] == self.indicator_ids
        columns = [np.ones_like(self.idf), indicators, self.idf[:, None] * self.components, self.idf**2]
        return np.ascontiguousarray(np.column_stack(columns), np.float32)

    def get_feature_specs(self) -> list[FeatureSpec]:
        numeric_count = 1 + len(self.indicator_ids) + self.components.shape[1]
        token_type = FeatureType.TRIGRAM if self.unit == TRIGRAMS else FeatureType.TOKEN
        return [NUMERIC_FEATURE] * numeric_count + [(token_type, len(self.vocabulary))] * self.token_count

    def encode_texts(self, texts: list[str]) -> Array:
        presence = self._vectorizer.transform(texts)
        sums = presence @ self._projection
        sums[:, 1 + len(self.indicator_ids) : -1] /= np.sqrt(np.maximum(sums[:, -1:], 1))
        positions = presence.indptr[:-1, None] + np.arange(self.token_count, dtype=np.int32)
        is_present = positions < presence.indptr[1:, None]
        tokens = np.full(positions.shape, np.nan, np.float32)
        tokens[is_present] = presence.indices[positions[is_present]]
        return np.hstack([sums[:, :-1], tokens])


def _make_vectorizer(unit: str, **options: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer  # a model without strings does not import it

    if unit == WORDS:
        options |= {"preprocessor": _preprocess_text, "token_pattern": _WORD_PATTERN, "ngram_range": (1, 2)}
    elif unit == TRIGRAMS:
        split_word = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3)).build_analyzer()
        options["analyzer"] = partial(_extract_trigrams, lru_cache(_MAX_CACHED_WORDS)(split_word))
    else:
        options["token_pattern"] = _get_item_pattern(unit)
    return CountVectorizer(binary=True, dtype=np.float32, **options)


def _preprocess_text(text: str) -> str:
    text = text[:MAX_TEXT_LENGTH].casefold()
    return text if text.isascii() else UNSPACED_CHARACTER.sub(r" \g<0> ", text)


def _extract_trigrams(split_word: Callable[[str], list[str]], text: str) -> set[str]:
    """Equal to the `char_wb` analyzer on the whole text, but `split_word` is cached."""
    return set().union(*map(split_word, set(_preprocess_text(text[:_MAX_TRIGRAM_TEXT_LENGTH]).split())))


def _get_item_pattern(delimiter: str) -> str:
    """An item excludes the spaces, quotes and brackets around it, as in `["a", "b"]`."""
    edge = rf"""[^{delimiter}\s"'\[\]{{}}]"""
    return rf"{edge}(?:[^{delimiter}]*{edge})?"


def _fit_components(tfidf: "csr_matrix", max_count: int) -> Array:
    from sklearn.utils.extmath import randomized_svd

    count = min(max_count, tfidf.shape[0] // MIN_TEXTS_PER_COMPONENT, tfidf.shape[1])
    if not count:
        return np.zeros((tfidf.shape[1], 0), np.float32)
    _, singular_values, axes = randomized_svd(tfidf, count, n_iter=2, random_state=0)
    # A scaler would amplify the rounding noise on an axis without variance.
    return axes[singular_values > 1e-3 * singular_values[0]].T.astype(np.float32)


def detect_delimiter(texts: list[str]) -> str | None:
    """Return the delimiter if the distinct `texts` are lists. Unlike the clauses of prose, items recur."""
    for delimiter in _DELIMITERS:
        if (delimited_count := sum(delimiter in text for text in texts)) < max(2, _MIN_DELIMITED_SHARE * len(texts)):
            continue
        find_items = re.compile(_get_item_pattern(delimiter)).findall
        items = Counter(item for text in texts for item in find_items(text[:MAX_TEXT_LENGTH]))
        if not items or np.mean(list(map(len, items))) > _MAX_MEAN_ITEM_LENGTH:
            continue
        # Titles have bars too, but with spaces around them.
        is_bare_bar = delimiter == "|" and 2 * sum(" | " in text for text in texts) < delimited_count
        if is_bare_bar or sum(count for count in items.values() if count > 1) >= _MIN_REPEATED_SHARE * items.total():
            return delimiter
    return None
