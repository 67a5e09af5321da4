"""A column's sentence embeddings, on their principal axes."""

from importlib.metadata import packages_distributions, version

import numpy as np

from autostack.schema.matrix import NUMERIC_FEATURE, FeatureSpec, FeatureType
from autostack.schema.sentence_encoder import RUNTIME_PACKAGES, SentenceEncoder, check_installed
from autostack.schema.strings import StringColumn
from autostack.schema.table_schema import Schema
from autostack.schema.terms import MIN_TEXTS_PER_COMPONENT, StringEncoder
from autostack.utils.arrays import Array, multiply_rows

_MAX_NUMERIC_AXES, _MAX_AXES, _MAX_PCA_TEXTS = 30, 256, 10_000


class EmbeddingEncoder(StringEncoder, type_id="embedding_encoder"):
    """Learners read the first `numeric_count` axes, and the embedding score reads all. A missing value is the mean."""

    encoder: SentenceEncoder
    max_token_count: int
    mean: Array
    axes: Array
    numeric_count: int

    @classmethod
    def fit(cls, encoder: SentenceEncoder, texts: list[str], max_token_count: int) -> "EmbeddingEncoder":
        """`texts` are distinct, and in a random order."""
        vectors = encoder.embed_texts(texts[:_MAX_PCA_TEXTS], max_token_count)
        centered = (vectors - (mean := vectors.mean(axis=0))).astype(np.float64)
        variances, axes = np.linalg.eigh(centered.T @ centered)
        axes = axes[:, variances >= 1e-5 * variances[-1]][:, ::-1][:, :_MAX_AXES].astype(np.float32)
        numeric_count = min(_MAX_NUMERIC_AXES, axes.shape[1], 1 + len(texts) // MIN_TEXTS_PER_COMPONENT)
        return cls(encoder, max_token_count, mean, axes, numeric_count)

    def get_feature_specs(self) -> list[FeatureSpec]:
        return [NUMERIC_FEATURE] * self.numeric_count + [(FeatureType.EMBEDDING, 0)] * self.axes.shape[1]

    def encode_texts(self, texts: list[str]) -> Array:
        coordinates = np.zeros((len(texts), self.axes.shape[1]), np.float32)
        if indices := [index for index, text in enumerate(texts) if text]:
            vectors = self.encoder.embed_texts([texts[index] for index in indices], self.max_token_count)
            coordinates[indices] = multiply_rows(vectors - self.mean, self.axes)
        return np.hstack([coordinates[:, : self.numeric_count], coordinates])


def get_token_limits(schema: Schema) -> dict[str, int]:
    """Return the `max_token_count` of each column that has embeddings."""
    columns = [column for column in schema.columns if isinstance(column, StringColumn)]
    pairs = [(column.name, encoder) for column in columns for encoder in column.encoders]
    return {name: encoder.max_token_count for name, encoder in pairs if isinstance(encoder, EmbeddingEncoder)}


def get_text_requirements(schemas: list[Schema]) -> list[str]:
    """Return the pinned packages that embedding needs at prediction."""
    if not any(map(get_token_limits, schemas)):
        return []
    check_installed(*RUNTIME_PACKAGES)
    distributions = packages_distributions()  # onnxruntime-gpu also provides onnxruntime
    return [f"{name}=={version(name)}" for name in (distributions[package][0] for package in RUNTIME_PACKAGES)]
