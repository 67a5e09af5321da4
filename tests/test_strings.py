"""Terms of strings, their label scores, and pretrained sentence encoders."""

import shutil
import sys
from collections import Counter
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import make_estimator
from onnx import TensorProto, helper, numpy_helper
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.distillation.students import build_student_schema
from autostack.features.ridge import CrossFittedRidge, multiply_stack
from autostack.features.text import fit_text_scores
from autostack.features.transformer import TrainingFold
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.preparation.text_model import TextModelRequest
from autostack.schema.columns import CategoricalColumn, ClosedCategoricalColumn
from autostack.schema.embeddings import get_token_limits
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.schema_inference import infer_schema
from autostack.schema.sentence_encoder import SentenceEncoder
from autostack.schema.terms import detect_delimiter
from autostack.storage.manifest import read_manifest
from autostack.validation.splitters import InnerSplits

LINEAR_RECIPE = Recipe([Layer(["linear"])], folds=3)
WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice([*"ghijklmnopqrstuvwxyz"], (2000, 6))]
WORD_VECTORS = np.random.default_rng(0).normal(size=(len(WORDS) + 1, 8)).astype(np.float32)


def make_texts(row_count=300, length=4, word_count=40, separator=" ", seed=0):
    ids = np.random.default_rng(seed).integers(word_count, size=(row_count, length))
    return [separator.join(WORDS[index] for index in row) for row in ids], ids


def make_parser(**columns):
    return TableParser(get_columns(pd.DataFrame(columns)))


def fit_column(texts, kind=None):
    return infer_schema(make_parser(x=texts), kind and {"x": kind}).columns[0]


def decode_tokens(encoder, texts):
    rows = encoder.encode_texts(texts)[:, -encoder.token_count :]
    return [{encoder.vocabulary[int(index)] for index in row if index >= 0} for row in rows]


def make_fold(features, labels, is_ordered=False):
    splits = InnerSplits(np.arange(len(labels)) * 15 // len(labels), is_ordered)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(labels))
    return TrainingFold(features, labels, weights, class_count=0, inner_splits=splits)


def test_word_tokens_are_the_recurring_words_punctuation_and_bigrams():
    texts = [f"{text.title()} !" if index % 2 else text for index, text in enumerate(make_texts()[0])]
    terms = [{*words, *map(" ".join, pairwise(words))} for words in (text.lower().split() for text in texts)]
    frequencies = Counter(term for row in terms for term in row)
    expected = [{term for term in row if frequencies[term] > 1} for row in terms]
    assert decode_tokens(fit_column(texts).encoders[0], texts) == expected


def test_long_text_keeps_its_words_before_its_bigrams():
    encoder = fit_column(make_texts()[0]).encoders[0]
    words = WORDS[: encoder.token_count]
    assert decode_tokens(encoder, [" ".join(words * 2)]) == [set(words)]


def test_trigram_components_project_the_tfidf_of_scikit_learn():
    encoder = fit_column(texts := make_texts()[0]).encoders[1]
    options = {"analyzer": "char_wb", "ngram_range": (3, 3), "binary": True, "vocabulary": encoder.vocabulary}
    tfidf = TfidfVectorizer(**options).fit_transform(texts).toarray()
    projected = encoder.encode_texts(texts)[:, 1 : -encoder.token_count]
    np.testing.assert_allclose(projected, tfidf @ encoder.components, atol=1e-5)
    assert (projected**2).sum() > 0.9 * (np.linalg.svd(tfidf, compute_uv=False)[:16] ** 2).sum()


@pytest.mark.parametrize("kind", [None, "text", "category"])
@pytest.mark.parametrize("join_items", ["|".join, "; ".join, ",".join, str])
def test_list_items_are_whole_tokens(join_items, kind):
    rng, items = np.random.default_rng(0), ["science fiction", "film-noir", "c++", "r&b", "动作片", "war"]
    rows = [rng.choice(items, rng.integers(1, 4), replace=False).tolist() for _ in range(200)]
    (encoder,) = fit_column(texts := list(map(join_items, rows)), kind).encoders
    assert decode_tokens(encoder, texts) == list(map(set, rows))
    indicators = encoder.encode_texts(texts)[:, 1:7]
    assert indicators.tolist() == [[item in row for item in encoder.vocabulary] for row in rows]


@pytest.mark.parametrize("template", ["{}, {}", "{} | Daily News", "{}; and {}"])
def test_prose_and_titles_are_not_lists(template):
    assert detect_delimiter([template.format(*pair) for pair in pairwise(make_texts(600)[0])][::2]) is None


@pytest.mark.parametrize(
    "texts",
    [
        WORDS[:100] * 20,
        [f"{index**5:012x}ab" for index in range(300)] * 2,
        [a + b for a in "ABCDEFGHI" for b in "JKLMOPQR"] * 2,
    ],
    ids=["frequent", "hashes", "short"],
)
def test_plain_categories_get_no_string_features(texts):
    assert type(fit_column(texts)) is CategoricalColumn


def test_unseen_codes_are_predicted_from_their_trigrams_and_students_reduce_them_to_a_lookup():
    rng = np.random.default_rng(0)
    families = rng.integers(10, size=600)
    table = pd.DataFrame({"part": [f"{WORDS[family]}_{word}" for family, word in zip(families, WORDS)]})
    train = [*range(400), *range(5)]
    model = make_estimator("binary", LINEAR_RECIPE).fit(table.iloc[train], families[train] < 5)
    assert roc_auc_score(families[400:] < 5, model.predict_proba(table[400:])[:, 1]) > 0.99
    schema = infer_schema(parser := make_parser(part=table.part[train]))
    assert type(build_student_schema(schema, schema.encode_table(parser), False).columns[0]) is ClosedCategoricalColumn


@pytest.mark.parametrize("first_character", ["一", "ก"], ids=["chinese", "thai"])
def test_text_without_spaces_is_learned(first_character):
    ids = np.random.default_rng(0).integers(40, size=(600, 6))
    table = pd.DataFrame({"x": ["".join(chr(ord(first_character) + index) for index in row) for row in ids]})
    assert make_estimator("binary", LINEAR_RECIPE).fit(table, (ids < 4).any(axis=1)).score_ > 0.97


@pytest.mark.parametrize("texts", [["!", "?!", None] * 4, ["a b", "c d", "e f"], ["|", "||", "a|"] * 2])
def test_degenerate_text_is_encoded_and_scored(texts):
    schema = infer_schema(parser := make_parser(x=texts), {"x": "text"})
    features = schema.encode_table(parser)
    assert schema.encode_table(make_parser(x=texts[:0])).values.shape == (0, features.column_count)
    for transformer, columns in fit_text_scores(make_fold(features, np.arange(len(texts), dtype=float))):
        assert np.isfinite(columns).all() and np.isfinite(transformer.transform(features.values)).all()


def test_cross_fitted_ridge_equals_scikit_learn():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(150, 6)).astype(np.float32)
    fold = make_fold(FeatureMatrix.from_numbers(design), rng.normal(design[:, 0]))
    operators = lambda stack: multiply_stack(design, stack), lambda stack: multiply_stack(design.T, stack)
    coefficients, scores = CrossFittedRidge(fold).solve_blocks(*operators, 20)
    ridge, signal, params = Ridge(fit_intercept=False), fold.target_signals[:, 0], {"sample_weight": fold.sample_weight}
    expected = cross_val_predict(ridge, design, signal, cv=PredefinedSplit(fold.coarse_splits.block_ids), params=params)
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-4)
    np.testing.assert_allclose(coefficients[:, 0], ridge.fit(design, signal, **params).coef_, atol=1e-4)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_term_scores_of_a_block_ignore_its_labels_and_equal_a_fit_without_it(is_ordered):
    rng = np.random.default_rng(0)
    texts, ids = make_texts()
    parser = make_parser(x=texts, color=rng.choice(["red", "blue", None], 300), size=rng.normal(size=300))
    fold = make_fold(infer_schema(parser).encode_table(parser), rng.normal(ids[:, 0] % 2), is_ordered)
    is_held_out = fold.coarse_splits.block_ids == fold.coarse_splits.block_ids.max()
    masked = replace(fold, sample_weight=fold.sample_weight * ~is_held_out, shared_fits={})
    masked.__dict__["target_signals"] = np.where(is_held_out[:, None], 99, fold.target_signals).astype(np.float32)
    ((_, train_columns),), ((transformer, _),) = fit_text_scores(fold), fit_text_scores(masked)
    expected = transformer.transform(fold.features.values[is_held_out])
    assert expected.shape[1] == 3 and expected.std(axis=0).min() > 0.1
    np.testing.assert_allclose(train_columns[is_held_out], expected, atol=5e-3)


@pytest.fixture
def encoder_directory():
    """Word vectors plus the largest value in the batch, on which dynamic quantization also depends."""
    tokenizers = pytest.importorskip("tokenizers")
    (directory := Path("encoder")).mkdir()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip([*WORDS, "?"], count())), "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=50)
    tokenizer.save(str(directory / "tokenizer.json"))
    nodes = [
        helper.make_node("Gather", ["vectors", "input_ids"], ["rows"]),
        helper.make_node("ReduceMax", ["rows"], ["peak"]),
        helper.make_node("Add", ["rows", "peak"], ["output"]),
    ]
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", "length", 8])
    graph = helper.make_graph(nodes, "encoder", [ids], [output], [numpy_helper.from_array(WORD_VECTORS, "vectors")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, directory / "model.onnx")
    return directory


def test_embeddings_equal_those_of_each_string_alone(encoder_directory):
    texts, ids = make_texts(20)
    expected = np.array([rows.mean(axis=0) + rows.max() for rows in WORD_VECTORS[ids]])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    encoder = SentenceEncoder.load(str(encoder_directory))
    np.testing.assert_allclose(encoder.embed_texts([*texts, "? " * 30], 256)[:20], expected, atol=1e-3)


def test_text_model_predicts_unseen_words_and_is_saved_with_the_model(encoder_directory, monkeypatch):
    import onnxruntime

    texts, ids = make_texts(400, 2, len(WORDS))
    table, y = pd.DataFrame({"x": texts}), WORD_VECTORS[ids, 0].sum(axis=1) > 0
    run, inputs = onnxruntime.InferenceSession.run, []
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *args: inputs.append(args[2]) or run(*args))
    model = make_estimator("binary", LINEAR_RECIPE, text_model=encoder_directory).fit(table[:300], y[:300])
    assert len(inputs) == 1 + len(set(texts[:300]))  # loading runs one string
    table.loc[399, "x"] = None
    expected = model.predict_proba(table[300:])
    assert roc_auc_score(y[300:], expected[:, 1]) > 0.9
    model.save("model")
    shutil.rmtree(encoder_directory)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    loaded = load("model")
    np.testing.assert_allclose(
        np.vstack([loaded.predict_proba(table[300:301]), loaded.predict_proba(table[301:])]), expected, atol=1e-6
    )
    assert [each.partition("==")[0] for each in read_manifest(Path("model")).requirements] == [
        "onnxruntime",
        "tokenizers",
    ]
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match="requires the extra `text`: pip install tokenizers"):
        load("model").predict(table)


@pytest.mark.parametrize(
    ("seconds", "expected_limits", "pattern"),
    [
        (100, {"short": 256, "long": 256}, None),
        (42, {"short": 256, "long": 64}, "first 64 tokens of 'long'"),
        (10, {"short": 256}, "leaves out 'long'. Embedding all text needs a time_limit about 55 s longer"),
        (1, None, "takes about 2 s for column 'short', so the fit needs a time_limit about 3 s longer"),
    ],
)
def test_embedding_is_reduced_to_its_share_of_the_time(
    encoder_directory, monkeypatch, seconds, expected_limits, pattern
):
    """At 1 ms per token, the short column takes 1.8 s, and the long one 30.6 s."""
    monkeypatch.setattr(TextModelRequest, "_measure_token_seconds", lambda *args: 1e-3)
    monkeypatch.setattr("autostack.preparation.text_model.time", SimpleNamespace(monotonic=lambda: 0))
    parser = make_parser(long=make_texts(length=100)[0], short=make_texts()[0], tags=make_texts(separator="|")[0])
    schema, messages = infer_schema(parser, {"tags": "text"}), []
    request = TextModelRequest(SentenceEncoder.load(str(encoder_directory)), seconds, messages.append)
    if expected_limits is None:
        with pytest.raises(InputError, match=pattern):
            request.add_embeddings(schema, parser, None)
    else:
        assert get_token_limits(request.add_embeddings(schema, parser, None)) == expected_limits
        assert [pattern in message for message in messages] == [True] * bool(pattern)


def test_resumed_fit_keeps_its_token_limits(encoder_directory, monkeypatch):
    texts, ids = make_texts(100)
    table, y = pd.DataFrame({"x": texts}), ids[:, 0] < 20
    model = make_estimator("binary", LINEAR_RECIPE, text_model=str(encoder_directory), warm_start=True)
    with monkeypatch.context() as patch:
        patch.setattr(TextModelRequest, "_choose_limits", lambda *args: {"x": 2})
        expected = model.fit(table, y).predict_proba(table)
    np.testing.assert_allclose(model.fit(table, y).predict_proba(table), expected, atol=1e-4)


def test_text_model_without_a_text_column_warns(encoder_directory):
    with pytest.warns(AutoStackWarning, match="text_model is not used"):
        make_estimator("binary", LINEAR_RECIPE, text_model="encoder").fit(np.arange(60)[:, None] % 7, [0, 1] * 30)


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("model.onnx", None, "has no ONNX file"),
        ("tokenizer.json", b"{}", "cannot be run"),
        ("model.onnx", b"weights", "cannot be run"),
    ],
)
def test_bad_directory_is_refused(encoder_directory, name, content, pattern):
    (encoder_directory / name).write_bytes(content) if content else (encoder_directory / name).unlink()
    with pytest.raises(InputError, match=f"'encoder' {pattern}"):
        SentenceEncoder.load("encoder")


def test_graph_cannot_read_weights_from_other_files(encoder_directory, monkeypatch):
    monkeypatch.chdir(encoder_directory)
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(InputError, match="cannot be run"):
        SentenceEncoder.load(".")


def test_invalid_name_is_refused_without_a_request():
    pytest.importorskip("tokenizers"), pytest.importorskip("huggingface_hub")
    with pytest.raises(InputError, match="'no/such/directory' is not a directory"):
        SentenceEncoder.load("no/such/directory")


@pytest.mark.slow
def test_minilm_places_paraphrases_together_whatever_the_batch():
    name = "Xenova/all-MiniLM-L6-v2"
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "tokenizer.json")
    except OSError:
        pytest.skip("the model hub cannot be reached")
    texts = ["The flight was delayed for hours.", "Our plane left very late.", "This dress fits perfectly."]
    vectors = SentenceEncoder.load(name).embed_texts(texts, 256)
    assert vectors[0] @ vectors[1] > 0.3 + vectors[0] @ vectors[2]
    np.testing.assert_array_equal(SentenceEncoder.load(name).embed_texts(texts[1:2], 256), vectors[1:2])
