"""Choosing what a pretrained text model embeds within its share of the time limit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from autostack.errors import InputError, format_names
from autostack.parsing.parser import TableParser
from autostack.parsing.values import count_texts
from autostack.schema.embeddings import EmbeddingEncoder
from autostack.schema.sentence_encoder import MAX_TOKEN_COUNT, SentenceEncoder
from autostack.schema.strings import StringColumn, sample_texts
from autostack.schema.table_schema import Schema
from autostack.schema.terms import WORDS, TermEncoder
from autostack.utils.arrays import Array

TokenLimits = dict[str, int]  # by the name of each embedded column

_TIME_SHARE = 0.55
_TOKEN_LIMITS = (MAX_TOKEN_COUNT, 128, 96, 80, 64, 48, 40, 32)
_OVERHEAD_TOKENS = 2  # the fixed cost of a run, in tokens
_LENGTH_SAMPLE_SIZE, _TIMED_BATCH_SIZE, _TIMED_SECONDS = 300, 32, 0.5


@dataclass(frozen=True)
class TextModelRequest:
    """`deadline` is that of the whole fit. A resumed fit has the `saved_limits` that its candidates were fitted on."""

    encoder: SentenceEncoder
    deadline: float
    on_warning: Callable[[str], None]
    saved_limits: TokenLimits | None = None

    def add_embeddings(self, schema: Schema, parser: TableParser, test: TableParser | None) -> Schema:
        """Return `schema` with embeddings of its text columns. The strings of `test` count toward the time."""
        columns = {each.name: each for each in schema.columns if isinstance(each, StringColumn) and _has_words(each)}
        if not columns:
            self.on_warning("text_model is not used: no column has the kind text, except delimited lists.")
            return schema
        samples, text_counts = {}, {}
        for name, column in columns.items():
            samples[name] = sample_texts(column, counts := count_texts(parser.columns[name])).texts
            test_counts = count_texts(test.columns[name]) if test and name in test.columns else {}
            text_counts[name] = len({*counts, *test_counts})
        limits = self.saved_limits or self._choose_limits(samples, text_counts)
        for name in columns.keys() & limits.keys():
            embedding = EmbeddingEncoder.fit(self.encoder, samples[name], limits[name])
            columns[name] = replace(columns[name], encoders=[*columns[name].encoders, embedding])
        return replace(schema, columns=[columns.get(each.name, each) for each in schema.columns])

    def _choose_limits(self, samples: dict[str, list[str]], text_counts: dict[str, int]) -> TokenLimits:
        """Truncate long strings first, and then leave out the slowest columns."""
        if self.deadline == math.inf:
            return dict.fromkeys(samples, MAX_TOKEN_COUNT)
        lengths = {name: self._count_tokens(texts[:_LENGTH_SAMPLE_SIZE]) for name, texts in samples.items()}
        slowest_name = max(samples, key=lambda name: text_counts[name] * lengths[name].mean())
        token_seconds = self._measure_token_seconds(samples[slowest_name])
        available_seconds = _TIME_SHARE * (self.deadline - time.monotonic())

        def estimate_seconds(names: list[str], limit: int) -> float:
            return token_seconds * sum(
                text_counts[name] * (np.minimum(lengths[name], limit).mean() + _OVERHEAD_TOKENS) for name in names
            )

        def format_extension(names: list[str], limit: int) -> str:
            missing_seconds = (1.1 * estimate_seconds(names, limit) - available_seconds) / _TIME_SHARE
            return f"a time_limit about {math.ceil(missing_seconds)} s longer"

        min_limit = _TOKEN_LIMITS[-1]
        all_names = sorted(samples, key=lambda name: estimate_seconds([name], min_limit))
        ends = range(1, len(all_names) + 1)
        names = all_names[: sum(estimate_seconds(all_names[:end], min_limit) <= available_seconds for end in ends)]
        if not names:
            raise InputError(
                f"text_model takes about {estimate_seconds(all_names[:1], min_limit):.0f} s for column "
                f"{all_names[0]!r}, so the fit needs {format_extension(all_names[:1], min_limit)}."
            )
        limit = next(each for each in _TOKEN_LIMITS if estimate_seconds(names, each) <= available_seconds)
        reductions = []
        if truncated := [name for name in names if lengths[name].max() > limit]:
            reductions.append(f"reads only the first {limit} tokens of {format_names(truncated)}")
        if omitted := all_names[len(names) :]:
            reductions.append(f"leaves out {format_names(omitted)}")
        if reductions:
            extension = format_extension(all_names, MAX_TOKEN_COUNT)
            self.on_warning(f"text_model {' and '.join(reductions)}. Embedding all text needs {extension}.")
        return {name: limit if name in truncated else MAX_TOKEN_COUNT for name in names}

    def _count_tokens(self, texts: list[str]) -> Array:
        return np.array([len(self.encoder.tokenize_text(text, MAX_TOKEN_COUNT)) for text in texts])

    def _measure_token_seconds(self, texts: list[str]) -> float:
        """The encoder caches these embeddings, so only strings that are later truncated run twice."""
        start_time, end = time.monotonic(), 0
        while not end or (end < len(texts) and time.monotonic() - start_time < _TIMED_SECONDS):
            self.encoder.embed_texts(texts[end : (end := end + _TIMED_BATCH_SIZE)], MAX_TOKEN_COUNT)
        return (time.monotonic() - start_time) / (self._count_tokens(texts[:end]) + _OVERHEAD_TOKENS).sum()


def _has_words(column: StringColumn) -> bool:
    return any(isinstance(encoder, TermEncoder) and encoder.unit == WORDS for encoder in column.encoders)
