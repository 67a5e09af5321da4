"""Text scores: cross-fitted ridge regressions of the label on a table's terms and sentence embeddings."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from autostack.features.ridge import CrossFittedRidge, multiply_stack
from autostack.features.scaling import Scaler
from autostack.features.transformer import FeatureTransformer, FittedTransformer, TrainingFold
from autostack.schema.matrix import FeatureMatrix, FeatureType
from autostack.utils.arrays import Array, multiply_rows

_GROUP_STEP_COUNT, _JOINT_STEP_COUNT, _EMBEDDING_STEP_COUNT = 10, 24, 15
_PRIOR_WEIGHT, _MIN_RELEVANCE = 5, 0.05
_NUMBER_SCALE = np.float32(0.1)  # of a standardized number, beside TF-IDF rows of norm 1


class TermScores(FeatureTransformer, type_id="term_scores"):
    """One score per group of tokens, then a joint score on the words, the categories and the numbers.

    The joint score learns what a term adds to the other columns. The categories form the last group.

    Attributes:
        offsets: For each of `columns`, the row of `table` that its id 0 maps to.
        group_ends: The end of each group in `columns`.
        table: Shape (terms + 1, 2, 1 + signals). For the group's score and the joint score: the term's squared weight,
            then its weighted coefficients. The last row is zero, for padding.
    """

    columns: Array
    offsets: Array
    group_ends: Array
    table: Array
    scaler: Scaler
    number_coefficients: Array

    @cached_property
    def _group_starts(self) -> Array:
        return np.append(0, self.group_ends[:-1]).astype(np.int32)

    def transform(self, values: Array) -> Array:
        # One sparse product, with a row per group, scores them all. Every fold's view repeats it for each prediction.
        term_ids = values.take(self.columns, axis=1) + self.offsets
        term_ids = np.fmin(term_ids, len(self.table) - 1).astype(np.int32).ravel()
        starts = np.append(np.arange(len(values))[:, None] * len(self.columns) + self._group_starts, len(term_ids))
        presence = sparse.csr_array(
            (np.ones(len(term_ids), np.float32), term_ids, starts.astype(np.int32)), (len(starts) - 1, len(self.table))
        )
        sums = multiply_stack(presence, self.table).reshape(len(values), len(self.group_ends), *self.table.shape[1:])
        scores = sums[..., 1:] / _to_norms(sums[..., :1])
        joint = scores[:, :, 1].sum(axis=1) + multiply_rows(self.scaler.transform(values), self.number_coefficients)
        return np.hstack([*scores[:, :-1, 0].swapaxes(0, 1), joint])


class EmbeddingScore(FeatureTransformer, type_id="embedding_score"):
    columns: Array
    coefficients: Array

    def transform(self, values: Array) -> Array:
        return multiply_rows(values.take(self.columns, axis=1), self.coefficients)


def _to_norms(squared_norms: Array) -> Array:
    return np.sqrt(squared_norms + np.float32(1e-12))


def fit_text_scores(fold: TrainingFold) -> list[FittedTransformer]:
    if "text_scores" not in fold.shared_fits:
        fold.shared_fits["text_scores"] = _fit_scores(fold)
    return fold.shared_fits["text_scores"]


def _fit_scores(fold: TrainingFold) -> list[FittedTransformer]:
    token_groups = _find_groups(fold.features, FeatureType.TOKEN) + _find_groups(fold.features, FeatureType.TRIGRAM)
    embeddings = _find_groups(fold.features, FeatureType.EMBEDDING)
    if not token_groups and not embeddings:
        return []
    ridge = CrossFittedRidge(fold)
    fitted = [_fit_embedding_score(ridge, fold.features, columns) for columns in embeddings]
    return fitted + ([_fit_term_scores(ridge, fold.features, token_groups)] if token_groups else [])


def _find_groups(features: FeatureMatrix, feature_type: FeatureType) -> list[Array]:
    """Return the runs of adjacent columns of `feature_type`. Each comes from one encoder."""
    columns = np.flatnonzero(features.feature_types == feature_type)
    return np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1) if len(columns) else []


def _fit_embedding_score(ridge: CrossFittedRidge, features: FeatureMatrix, columns: Array) -> FittedTransformer:
    design = features.values.take(columns, axis=1)
    operators = partial(multiply_stack, design), partial(multiply_stack, design.T)
    coefficients, train_columns = ridge.solve_blocks(*operators, _EMBEDDING_STEP_COUNT)
    return EmbeddingScore(columns, coefficients), train_columns


def _fit_term_scores(ridge: CrossFittedRidge, features: FeatureMatrix, token_groups: list[Array]) -> FittedTransformer:
    from sklearn.feature_extraction.text import TfidfTransformer

    groups = [*token_groups, features.categorical_columns]
    level_ends = np.cumsum([0, *features.cardinalities[groups[-1]]])
    group_offsets = [*(np.zeros(len(columns), np.int64) for columns in token_groups), level_ends[:-1]]
    sizes = [*(features.cardinalities[columns[0]] for columns in token_groups), max(1, level_ends[-1])]
    term_starts = np.cumsum([0, *sizes])
    table = np.zeros((term_starts[-1] + 1, 2, 1 + ridge.signals.shape[2]), np.float32)
    designs, train_columns = [], []
    for index, (columns, offsets) in enumerate(zip(groups, group_offsets)):
        presence = _build_presence(features.values.take(columns, axis=1) + offsets.astype(np.float32), sizes[index])
        tfidf, rows = TfidfTransformer().fit(presence), slice(*term_starts[index : index + 2])
        # In the joint score, trigrams would triple the cost and add little to the words.
        is_trigram = FeatureType.TRIGRAM in features.feature_types[columns]
        designs.append(sparse.csr_array(presence.shape, dtype=np.float32) if is_trigram else tfidf.transform(presence))
        table[rows, 1, 0] = tfidf.idf_
        if index < len(token_groups):
            table[rows, 0, 0], table[rows, 0, 1:], scores = _fit_group_score(ridge, presence, table[rows, 1, 0])
            train_columns.append(scores)
    scaler = _fit_number_scaler(features)
    numbers = _NUMBER_SCALE * scaler.transform(features.values)
    coefficients, scores = _fit_joint_score(ridge, sparse.hstack(designs, "csr"), numbers)
    table[:-1, 1, 1:], number_coefficients = np.split(coefficients, [len(table) - 1])
    table *= table[:, :, :1].copy()
    offsets = np.concatenate([start + each for start, each in zip(term_starts, group_offsets)]).astype(np.float32)
    layout = np.concatenate(groups), offsets, np.cumsum(list(map(len, groups)))
    return TermScores(*layout, table, scaler, _NUMBER_SCALE * number_coefficients), np.hstack([*train_columns, scores])


def _build_presence(term_ids: Array, term_count: int) -> sparse.csr_array:
    is_present = ~np.isnan(term_ids)
    indices, starts = term_ids[is_present].astype(np.int32), np.append(0, is_present.sum(axis=1).cumsum())
    parts = np.ones(len(indices), np.float32), indices, starts.astype(np.int32)
    return sparse.csr_array(parts, (len(term_ids), term_count))


def _fit_number_scaler(features: FeatureMatrix) -> Scaler:
    numbers = features.numeric_columns
    scaler, no_columns = Scaler.fit(features.select_columns(numbers)), np.zeros(0, np.int64)
    return Scaler(numbers, scaler.center, scaler.scale, no_columns, no_columns, np.zeros(0, np.float32))


def _fit_group_score(ridge: CrossFittedRidge, presence: sparse.csr_array, idf: Array) -> tuple[Array, Array, Array]:
    """Return the term weights, the coefficients and the cross-fitted scores.

    As in NBSVM, a term's weight grows with its own mean label, which penalizes irrelevant terms more.
    """
    transposed = presence.T
    label_sums, weight_sums = (multiply_stack(transposed, ridge.weights * each) for each in (ridge.signals, 1))
    relevance = np.sqrt(np.abs(label_sums).mean(axis=2, keepdims=True) / (weight_sums + _PRIOR_WEIGHT))
    term_weights = idf[:, None, None] * (relevance + _MIN_RELEVANCE)
    norms = _to_norms(multiply_stack(presence, term_weights**2))
    coefficients, scores = ridge.solve_blocks(
        lambda stack: multiply_stack(presence, term_weights * stack) / norms,
        lambda stack: term_weights * multiply_stack(transposed, stack / norms),
        _GROUP_STEP_COUNT,
    )
    return term_weights[:, -1, 0], coefficients, scores


def _fit_joint_score(ridge: CrossFittedRidge, terms: sparse.csr_array, numbers: Array) -> tuple[Array, Array]:
    term_count, transposed = terms.shape[1], terms.T
    return ridge.solve_blocks(
        lambda stack: multiply_stack(terms, stack[:term_count]) + multiply_stack(numbers, stack[term_count:]),
        lambda stack: np.vstack([multiply_stack(transposed, stack), multiply_stack(numbers.T, stack)]),
        _JOINT_STEP_COUNT,
    )
