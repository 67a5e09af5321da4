"""Feature transformers and views: their values, label leakage, and what they let a learner find."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator
from sklearn.metrics import roc_auc_score

from autostack import Layer, Recipe
from autostack.features.arithmetic import CompoundArithmetic
from autostack.features.encodings import build_level_statistics, encode_target
from autostack.features.grids import RandomGrids, fit_grid_averages
from autostack.features.keys import UNUSED
from autostack.features.proportions import fit_proportion_indicators
from autostack.features.ranking import FeatureRanking, rank_features
from autostack.features.transformer import INNER_BLOCK_COUNT, TrainingFold, is_skewed
from autostack.features.views import VIEWS, fit_view
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureMatrix, FeatureType
from autostack.validation.splitters import InnerSplits


def make_training_fold(is_ordered=False, row_count=1000):
    rng = np.random.default_rng(0)
    columns = [rng.integers(200, size=row_count), rng.integers(5, size=row_count), rng.normal(size=(row_count, 2))]
    specs = [(FeatureType.CATEGORICAL, 200), (FeatureType.CATEGORICAL, 5), NUMERIC_FEATURE, NUMERIC_FEATURE]
    features = FeatureMatrix.from_specs(np.column_stack(columns).astype(np.float32), specs)
    labels, splits = rng.integers(2, size=row_count), InnerSplits(np.arange(row_count) % INNER_BLOCK_COUNT, is_ordered)
    return TrainingFold(features, labels, np.ones(row_count), class_count=2, inner_splits=splits)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_target_encoding_matches_a_group_by_over_the_allowed_blocks(is_ordered):
    fold = make_training_fold(is_ordered)
    encoding, values, block_ids = encode_target(fold, (0, 1)), fold.features.values, fold.inner_splits.block_ids
    frame = pd.DataFrame({"key": values[:, 0] * 5 + values[:, 1], "signal": fold.target_signals[:, 0]})

    def compute_expected(train_frame):
        totals = train_frame.groupby("key").signal.agg(["sum", "size"])
        return frame.key.map(totals["sum"] / (totals["size"] + 5)).fillna(0).to_numpy()

    is_validation = block_ids == 2
    expected = compute_expected(frame[block_ids < 2 if is_ordered else ~is_validation])
    np.testing.assert_allclose(encoding.train_columns[is_validation, 1], expected[is_validation], atol=1e-6)
    transformer, _ = build_level_statistics([encoding], 0)
    np.testing.assert_allclose(transformer.transform(values)[:, 1], compute_expected(frame), atol=1e-6)


def test_target_encoding_of_a_common_level_excludes_a_coarse_block():
    fold = make_training_fold(row_count=1500)
    fold.features.values[:, 1] = 0
    is_validation = fold.inner_splits.block_ids < 3
    expected = fold.target_signals[~is_validation, 0].sum() / (1200 + 5)
    np.testing.assert_allclose(encode_target(fold, (1,)).train_columns[is_validation, 1], expected, atol=1e-6)


@pytest.mark.parametrize("view_name", VIEWS)
def test_no_view_leaks_a_training_label_in_either_direction(view_name):
    """Leave-one-out encoding leaks with an AUC below 0.5, so both tails count."""
    fold, token_ids = make_training_fold(), np.random.default_rng(1).integers(400, size=(1000, 4))
    tokens = FeatureMatrix.from_specs(token_ids.astype(np.float32), [(FeatureType.TOKEN, 400)] * 4)
    fold = replace(fold, features=FeatureMatrix.concatenate_columns([fold.features, tokens]))
    view, train_features = fit_view(view_name, fold)
    aucs = np.array([roc_auc_score(fold.labels, np.nan_to_num(column)) for column in train_features.values.T])
    assert np.abs(aucs - 0.5).max() < 0.08
    in_sample_text_score = view.transform(fold.features).values[:, -1]
    assert roc_auc_score(fold.labels, in_sample_text_score) > 0.7


def make_regression_fold(values, labels):
    splits = InnerSplits(np.arange(len(labels)) % INNER_BLOCK_COUNT, False)
    features = FeatureMatrix.from_numbers(values)
    return TrainingFold(features, labels, np.ones(len(labels)), class_count=0, inner_splits=splits)


def test_ranking_finds_flags_that_a_random_sample_would_miss():
    rng = np.random.default_rng(0)
    values = np.zeros((100_000, 20), np.float32)
    values[rng.choice(100_000, (20, 15), replace=False), np.arange(20)[:, None]] = 1
    fold = make_regression_fold(values, 10 * values[:, ::2].sum(axis=1) + rng.normal(size=100_000))
    ranking = rank_features(fold, values[fold.sample_indices])
    assert sorted(ranking.select_best(np.arange(20), 10)) == list(range(0, 20, 2))


def test_ranking_of_a_wide_table_finds_the_relevant_columns(monkeypatch):
    monkeypatch.setattr("autostack.features.ranking.MAX_RANKED_COLUMNS", 20)
    values = np.random.default_rng(0).normal(size=(200, 500)).astype(np.float32)
    labels = values[:, 123] - values[:, 456]
    values[::10, 123], values[:, 456], values[:, 0] = np.nan, 1e-9 * values[:, 456], np.nan
    ranking = rank_features(make_regression_fold(values, labels), values)
    assert sorted(ranking.select_best(np.arange(500), 2)) == [123, 456] and (ranking.importance > 0).sum() <= 20


def test_proportion_indicators_select_only_the_pairs_that_predict_the_label():
    rng = np.random.default_rng(0)
    values, masks = rng.lognormal(size=(1000, 30)).astype(np.float32), rng.random((3, 1000)) < 0.1
    for mask, (left, right, ratio) in zip(masks, [(20, 3, 1), (29, 11, 1.19), (7, 5, 1)]):
        values[mask, left] = ratio * values[mask, right]
    values[:50, 3], values[:25, 20], values[25:50, 20], masks[0, :50] = 0, 0, np.nan, False
    fold = make_regression_fold(values, 2 * masks[0] + masks[1] + rng.normal(size=1000))
    [(transformer, train_columns)] = fit_proportion_indicators(fold, fold.labels, np.arange(30))
    np.testing.assert_array_equal(train_columns, masks[:2].T)
    np.testing.assert_allclose(transformer.ratios, [1, 1 / 1.19], rtol=1e-6)
    assert not fit_proportion_indicators(fold, rng.normal(size=1000), np.arange(30))


def test_compound_arithmetic_evaluates_from_left_to_right():
    transformer = CompoundArithmetic(np.array([[2, 0, 0, 1, 2], [1, UNUSED, 2, 0, UNUSED], [0, 3, 1, 2, 0]]))
    values = np.array([[7, 1, 2], [1, 3, 0]], np.float32)  # the terms are (a - b) / c, c * a and b / c + a
    np.testing.assert_array_equal(transformer.transform(values), [[3, 14, 7.5], [np.nan, 0, np.nan]])


def test_grid_cells_are_quantile_bins_with_missing_values_apart():
    axes = np.array([[0, 0, 9, 12345], [1, 0, 0, 987654321]], np.uint32)
    grids = RandomGrids(np.arange(2), [np.linspace(0, 1, 1023), np.zeros(0)], np.zeros(1, int), axes)
    values = np.array([[-5, 0], [0.4, 0], [0.6, 0], [9, 0], [np.nan, 0], [0.4, 1], [0.4, np.nan]], np.float32)
    assert pd.factorize(grids.compute_keys(values)[0])[0].tolist() == [0, 0, 1, 1, 2, 3, 4]


def fit_grids(fold):
    ranking = FeatureRanking(np.ones(fold.features.column_count), np.zeros(len(fold)))
    return fit_grid_averages(fold, ranking, np.random.default_rng(0))[0]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_grid_averages_ignore_the_labels_of_own_and_later_blocks(is_ordered):
    fold = make_training_fold(is_ordered)
    block_ids = fold.inner_splits.block_ids
    is_hidden, labels = block_ids >= 7 if is_ordered else block_ids == 7, fold.labels.copy()
    labels[is_hidden] = labels[is_hidden][::-1]  # a permutation keeps the mean label
    before, after = fit_grids(fold)[1], fit_grids(replace(fold, labels=labels))[1]
    np.testing.assert_allclose(before[block_ids == 7], after[block_ids == 7], atol=1e-3)
    assert np.abs(before - after)[block_ids == 8].max() > 0.05


def test_grid_averages_match_a_group_by_within_the_size_limit(monkeypatch):
    monkeypatch.setattr("autostack.features.grids._MAX_TABLE_BYTES", 50_000)
    fold = make_training_fold()
    transformer, signals = fit_grids(fold)[0], pd.Series(fold.target_signals[:, 0])
    cells = [signals.groupby(keys) for keys in transformer.grids.compute_keys(fold.features.values)]
    means = np.array([cell.transform("sum") / (cell.transform("size") + 5) for cell in cells])
    expected = np.column_stack([group.mean(axis=0) for group in np.array_split(means, transformer.group_count)])
    np.testing.assert_allclose(transformer.transform(fold.features.values), expected, atol=1e-3)
    assert transformer.keys.nbytes + transformer.means[:-1].nbytes <= 50_000


def test_wide_view_finds_a_term_of_three_columns_and_transforms_rows_independently():
    values = np.random.default_rng(0).uniform(1, 3, size=(1000, 4)).astype(np.float32)
    fold = make_regression_fold(values, np.sin(2 * values[:, 0] * values[:, 1] / values[:, 2]))
    view, train_features = fit_view("wide", fold)
    term = values[:, :1] * values[:, 1:2] / values[:, 2:3]
    assert any(np.isclose(train_features.values, each).all(axis=0).any() for each in (term, 1 / term))
    rows = [
        view.transform(fold.features.select_rows(slice(start, end))).values for start, end in [(0, 0), (0, 1), (1, 9)]
    ]
    np.testing.assert_array_equal(np.vstack(rows), view.transform(fold.features).values[:9])


@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (6, 4), (40, 3)])
def test_wide_view_fits_tiny_tables_with_constant_and_missing_columns(shape):
    values = np.random.default_rng(0).normal(size=(shape[0], shape[1] + 2)).astype(np.float32)
    values[:, -2:] = 1, np.nan
    fold = make_regression_fold(values, values[:, 0].astype(float))
    view, train_features = fit_view("wide", fold)
    assert view.transform(fold.features).values.shape == train_features.values.shape
    np.testing.assert_array_equal(train_features.values[:, : values.shape[1]], values)


@pytest.mark.filterwarnings("error")
def test_is_skewed_requires_non_negative_labels_with_a_right_tail():
    labels = np.random.default_rng(0).exponential(size=500)
    assert is_skewed(labels)
    assert not any(map(is_skewed, [labels - 1, 100 - labels, np.full(9, 0.1), np.resize([0.3, 0.1 + 0.2], 10)]))


def score_view(view_name, table, y, task="binary"):
    member = {"family": "lightgbm", "view": view_name, "params": {"learning_rate": 0.3, "num_leaves": 6, "rounds": 60}}
    return make_estimator(task, Recipe([Layer([member])], folds=2)).fit(table, y).score_


def test_engineered_view_finds_interactions_of_levels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(15, size=(3000, 2)), columns=["a", "b"])
    y = rng.integers(2, size=(15, 15))[table.a, table.b]
    assert score_view("engineered", table, y) > 0.98 > score_view("raw", table, y)


def test_engineered_view_finds_spatial_structure():
    table = pd.DataFrame(np.random.default_rng(0).random((3000, 3)), columns=["east", "north", "noise"])
    height = np.sin(20 * table.east) * np.sin(20 * table.north)
    assert score_view("engineered", table, height, "regression") < 0.6 * score_view("raw", table, height, "regression")


def test_words_and_date_parts_are_learned():
    rng = np.random.default_rng(0)
    word_ids = rng.integers(150, size=(1500, 5))
    texts = [" ".join(f"w{chr(97 + word_id % 26)}{chr(97 + word_id // 26)}" for word_id in row) for row in word_ids]
    assert score_view("raw", pd.DataFrame({"text": texts}), rng.normal(size=150)[word_ids].sum(axis=1) > 0) > 0.9
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(3000, size=600), "D")
    assert score_view("raw", pd.DataFrame({"day": days.strftime("%d/%m/%Y")}), days.day_of_week > 4) > 0.99
