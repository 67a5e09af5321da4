"""The views `raw`, `encoded`, `engineered` and `wide`. Each is fitted on a fold's training rows only."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from autostack.features.arithmetic import ArithmeticTransformer, CompoundArithmetic
from autostack.features.encodings import Encoding, build_level_statistics, encode_means, encode_target
from autostack.features.grids import fit_grid_averages
from autostack.features.keys import find_discrete_columns
from autostack.features.levels import LevelTransform
from autostack.features.neighbors import fit_neighbor_averages
from autostack.features.proportions import fit_proportion_indicators
from autostack.features.ranking import MAX_RANKED_COLUMNS, FeatureRanking, rank_features, score_residual_dependence
from autostack.features.text import fit_text_scores
from autostack.features.transformer import MAX_TARGET_SIGNALS, FeatureTransformer, FittedTransformer, TrainingFold
from autostack.features.user_features import UserFeatures, fit_user_features
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, select_largest
from autostack.utils.serialization import Serializable
from autostack.utils.user_code import UserObject

MAX_NATIVE_LEVELS = 32
_MAX_ARITHMETIC_TERMS, _MAX_ENCODED_COLUMNS, _MAX_SELECTED_COLUMNS = 40, 64, 300
_MAX_OPERAND_COLUMNS, _DRAWN_TERM_COUNT, _SCREENED_TERM_COUNT = 150, 1000, 120


class FeatureView(Serializable, type_id="feature_view"):
    selected_columns: Array
    transformers: list[FeatureTransformer]
    user_features: UserFeatures | None = None
    level: LevelTransform | None = None

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        features = self.level.transform(features) if self.level else features
        output = self.append_columns(features, [each.transform(features.values) for each in self.transformers])
        if self.user_features is None:
            return output
        return FeatureMatrix.concatenate_columns([output, self.user_features.transform(features.frame)])

    def append_columns(self, features: FeatureMatrix, generated: list[Array]) -> FeatureMatrix:
        selected = features.select_columns(self.selected_columns)
        output = FeatureMatrix.concatenate_columns([selected, *map(FeatureMatrix.from_numbers, generated)])
        return output if features.frame is None else replace(output, frame=features.frame)


def fit_view(name: str, fold: TrainingFold, user_object: UserObject | None = None) -> tuple[FeatureView, FeatureMatrix]:
    """Return the view and the fold's features under it, which are cross-fitted and so differ from `transform`."""
    selected_columns, fitted = VIEWS[name].fit_transformers(fold)
    fitted += fit_text_scores(fold)
    view = FeatureView(selected_columns, [transformer for transformer, _ in fitted])
    train_features = view.append_columns(fold.features, [columns for _, columns in fitted])
    if user_object is None or fold.features.frame is None:
        return view, train_features
    arguments = user_object, fold.features.frame, fold.labels, fold.class_labels
    view.user_features, user_columns = fit_user_features(*arguments)
    return view, FeatureMatrix.concatenate_columns([train_features, user_columns])


def _fit_encoded(fold: TrainingFold) -> tuple[Array, list[FittedTransformer]]:
    """Replace each categorical column that has many levels by its count and mean label."""
    has_many_levels = fold.features.level_counts > MAX_NATIVE_LEVELS
    encodings = [encode_target(fold, (column,)) for column in np.flatnonzero(has_many_levels).tolist()]
    selected_columns = np.flatnonzero(~fold.features.is_token & ~has_many_levels)
    return selected_columns, [build_level_statistics(encodings, 0)] if encodings else []


def _fit_engineered(fold: TrainingFold, is_portable: bool = False) -> tuple[Array, list[FittedTransformer]]:
    """Generate features from the most important columns, and keep those with the most gain in a small booster."""
    selected_columns, fitted = _fit_encoded(fold)
    features, sample = fold.features, fold.features.values[fold.sample_indices]
    ranking = _rank_columns(fold, sample)
    operand_columns = _select_operand_columns(fold, sample, ranking)
    numeric_columns = operand_columns[:10]
    discrete_numbers = _select_discrete_numbers(fold, ranking)
    discrete_columns = ranking.select_best(np.union1d(features.categorical_columns, discrete_numbers), 9)
    arithmetic = ArithmeticTransformer.from_pairs(numeric_columns)
    encodings = _encode_combinations(fold, discrete_columns.tolist())
    if not is_portable:
        fitted += fit_proportion_indicators(fold, ranking.residuals, operand_columns)
        fitted += fit_neighbor_averages(fold, ranking.residuals, numeric_columns)
    group_columns = _select_many_valued(sample, discrete_columns, 3)
    if group_columns and len(numeric_columns):
        group_means = [encode_means(fold, column, numeric_columns[:3]) for column in group_columns]
        fitted.append(build_level_statistics(group_means, np.nan))
    selected_columns = np.sort(ranking.select_best(selected_columns, _MAX_SELECTED_COLUMNS))

    proposed = [arithmetic.transform(sample), *(encoding.train_columns[fold.sample_indices] for encoding in encodings)]
    term_gains, *encoding_gains = _compute_gains(fold, proposed, sample[:, selected_columns], fitted)
    if len(term_gains):
        arithmetic = ArithmeticTransformer(arithmetic.terms[select_largest(term_gains, _MAX_ARITHMETIC_TERMS)])
        fitted.append((arithmetic, arithmetic.transform(features.values)))
    if encodings:
        max_count = _MAX_ENCODED_COLUMNS // encodings[0].train_columns.shape[1]
        indices = select_largest(np.array([gain.sum() for gain in encoding_gains]), max_count)
        fitted.append(build_level_statistics([encodings[index] for index in indices], 0))
    return selected_columns, fitted


def _fit_wide(fold: TrainingFold) -> tuple[Array, list[FittedTransformer]]:
    """Generate features from random subsets of many columns, where `_fit_engineered` enumerates those of a few."""
    selected_columns, fitted = _fit_encoded(fold)
    sample, rng = fold.features.values[fold.sample_indices], np.random.default_rng(fold.seed)
    ranking = _rank_columns(fold, sample)
    operand_columns = _select_operand_columns(fold, sample, ranking)
    selected_columns = np.sort(ranking.select_best(selected_columns, _MAX_SELECTED_COLUMNS))
    fitted += fit_proportion_indicators(fold, ranking.residuals, operand_columns)
    fitted += fit_neighbor_averages(fold, ranking.residuals, operand_columns[:10])
    fitted += fit_grid_averages(fold, ranking, rng)
    if repeating_columns := _select_many_valued(sample, _select_discrete_numbers(fold, ranking), 6):
        fitted.append(build_level_statistics([encode_target(fold, (column,)) for column in repeating_columns], 0))
    if len(operand_columns) > 1:
        drawn = CompoundArithmetic.draw_terms(ranking.draw_columns(operand_columns, _DRAWN_TERM_COUNT, rng), rng)
        proposed = drawn.transform(sample)
        indices = select_largest(score_residual_dependence(proposed, ranking.residuals), _SCREENED_TERM_COUNT)
        [gains] = _compute_gains(fold, [proposed[:, indices]], sample[:, selected_columns], fitted)
        arithmetic = CompoundArithmetic(drawn.terms[indices[select_largest(gains, _MAX_ARITHMETIC_TERMS)]])
        fitted.append((arithmetic, arithmetic.transform(fold.features.values)))
    return selected_columns, fitted


def _select_operand_columns(fold: TrainingFold, sample: Array, ranking: FeatureRanking) -> Array:
    """Return the numeric columns with more than three values, in order of importance."""
    ordered = np.sort(sample[:500, fold.features.numeric_columns], axis=0)
    distinct_counts = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0) + np.isnan(ordered[-1])
    return ranking.select_best(fold.features.numeric_columns[distinct_counts > 3], _MAX_OPERAND_COLUMNS)


def _select_discrete_numbers(fold: TrainingFold, ranking: FeatureRanking) -> Array:
    return find_discrete_columns(fold.features.values, ranking.select_best(fold.features.numeric_columns, 40))


def _select_many_valued(sample: Array, columns: Array, max_count: int) -> list[int]:
    """Return the first of `columns` that have too many values for a tree to separate."""
    return [column for column in columns.tolist() if len(np.unique(sample[:, column])) > 12][:max_count]


def _compute_gains(
    fold: TrainingFold, proposed: list[Array], selected: Array, fitted: list[FittedTransformer]
) -> list[Array]:
    """Return the gains of each matrix of `proposed` sample columns, in a booster that also has the accepted ones."""
    accepted = [selected, *(columns[fold.sample_indices] for _, columns in fitted)]
    gains = rank_features(fold, np.hstack([*proposed, *accepted]), 0.25).importance
    return np.split(gains, np.cumsum([columns.shape[1] for columns in proposed]))[:-1]


def _rank_columns(fold: TrainingFold, sample: Array) -> FeatureRanking:
    """Rank categorical columns by their target encoding, which does not favor those with many levels."""
    sample = sample.copy()
    sample[:, fold.features.is_token] = 0
    for column in fold.features.categorical_columns:
        sample[:, column] = encode_target(fold, (column,)).train_columns[fold.sample_indices, 1]
    return rank_features(fold, sample)


def _encode_combinations(fold: TrainingFold, columns: list[int]) -> list[Encoding]:
    """Target-encode single columns, pairs and triples, except those whose levels are nearly unique."""
    singles = [(column,) for column in columns if fold.features.level_counts[column] <= MAX_NATIVE_LEVELS]
    pairs = sorted(combinations(columns, 2), key=lambda pair: columns.index(pair[1]))
    proposed: list[tuple[int, ...]] = [*singles, *pairs, *combinations(columns[:6], 3)]
    encodings = (encode_target(fold, each) for each in proposed[: 160 // (1 + fold.target_signals.shape[1])])
    return [encoding for encoding in encodings if len(encoding.keys) < 0.8 * len(fold)]


@dataclass(frozen=True)
class ViewSpec:
    """How to fit a view, and its cost. `fit_transformers` also returns the input columns that the view keeps.

    Generated features differ at random between repeats. `generated_column_count` is their typical number, and
    `cost_factor` is the time to fit them, relative to the engineered view. A fold's views share its text scores, which
    the first member's view fits, so the others pay only for the `text_share` of folds that it did not reach.
    """

    fit_transformers: Callable[[TrainingFold], tuple[Array, list[FittedTransformer]]]
    generated_column_count: int = 0
    memory_copies: int = 0
    cost_factor: float = 1.0
    text_share: float = 0.3

    @property
    def generates_features(self) -> bool:
        return self.generated_column_count > 0

    def estimate_column_count(self, column_count: int) -> int:
        if not self.generates_features:
            return column_count
        return min(column_count, _MAX_SELECTED_COLUMNS) + self.generated_column_count

    def estimate_seconds(self, row_count: int, column_count: int, output_count: int, token_count: int) -> float:
        signal_count = min(output_count, MAX_TARGET_SIGNALS)
        text_seconds = self.text_share * row_count * token_count * signal_count**0.5 * 1.1e-7
        if not self.generates_features:
            return 0.001 + text_seconds + row_count * column_count * 5e-9
        sample_size = min(row_count, 6000)
        column_seconds = min(column_count, MAX_RANKED_COLUMNS) * (min(sample_size, 150) * 3e-6 + sample_size * 1e-7)
        ranking_seconds = (0.04 + sample_size * 3e-5 + column_seconds) * signal_count**0.5
        return text_seconds + self.cost_factor * (ranking_seconds + row_count * (8e-6 + column_count * 2e-8))


VIEWS = {
    "raw": ViewSpec(lambda fold: (np.flatnonzero(~fold.features.is_token), []), text_share=1.0),
    "encoded": ViewSpec(_fit_encoded),
    "engineered": ViewSpec(_fit_engineered, generated_column_count=90, memory_copies=3),
    "wide": ViewSpec(_fit_wide, generated_column_count=55, memory_copies=3, cost_factor=0.9),
    # For students that are exported: only transformers that have an ONNX form.
    "portable": ViewSpec(partial(_fit_engineered, is_portable=True), generated_column_count=90, memory_copies=3),
}
