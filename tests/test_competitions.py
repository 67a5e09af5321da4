import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_cli, run_cli_json, run_quick_fit, write_quick_recipe
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import roc_auc_score

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.competition.alignment import align_test_rows
from autostack.competition.label_notation import spell_labels
from autostack.schema.target import Target

SMALL_LIGHTGBM = {"family": "lightgbm", "params": {"rounds": 10, "learning_rate": 0.3}}
SMALL_FOREST = {"family": "extra_trees", "params": {"n_estimators": 10, "min_samples_leaf": 1}}


def check_submission(path, sample_path, is_valid_row):
    """Validate as a competition's server would, with the csv module and independently of the writer."""
    rows, sample_rows = (list(csv.reader(Path(each).read_text().splitlines())) for each in (path, sample_path))
    assert rows[0] == sample_rows[0]
    assert [row[0] for row in rows] == [row[0] for row in sample_rows]
    assert all(len(row) == len(rows[0]) and is_valid_row(row[1:]) for row in rows[1:])
    assert len({tuple(row[1:]) for row in rows[1:]}) > 1


def are_probabilities(fields):
    return all(0 <= float(field) <= 1 for field in fields)


def is_distribution(fields):
    return are_probabilities(fields) and abs(sum(map(float, fields)) - 1) < 1e-6


def is_non_negative(fields):
    return 0 <= float(fields[0]) < math.inf


def write_recipe(name, member, folds=3):
    Path(f"{name}.yaml").write_text(Recipe([Layer([member])], folds=folds).to_yaml())
    return f"{name}.yaml"


def run_submit(source, metric, *arguments, recipe=None, **options):
    common = ["--out", "out.csv", "--recipe", recipe or write_quick_recipe(), "--no-tracking"]
    return run_cli("submit", source, "--metric", metric, *common, *arguments, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "is_valid_row"),
    [
        ("titanic", "accuracy", lambda fields: fields[0] in {"0", "1"}),
        ("house-prices", "rmsle", is_non_negative),
        ("bike-sharing-demand", "rmsle", is_non_negative),
        ("s3e26-cirrhosis", "log_loss", is_distribution),
        ("s5e3-rainfall", "roc_auc", lambda fields: 0 < float(fields[0]) < 1),
        ("s3e5-wine-quality", "qwk", lambda fields: fields[0] in set("345678")),
        ("s4e3-steel-plates", "roc_auc", are_probabilities),
    ],
)
def test_submit_on_real_competitions(shared, name, metric, is_valid_row):
    spec = next(spec for spec in json.loads((shared / "competitions/index.json").read_text()) if spec["name"] == name)
    recipe = write_recipe("small", SMALL_LIGHTGBM, folds=2)
    run_submit(shared / "competitions" / name, metric, recipe=recipe, warning="'datetime' differs")
    check_submission("out.csv", shared / "competitions" / name / spec["sample_submission"], is_valid_row)


def make_competition(task="multiclass", output_names=("y_a", "y_b", "y_c")):
    table, y = make_table(task, 400)
    table.insert(0, "id", ["007", "7", "07", *(f"{number:04}" for number in range(397))])
    Path("competition").mkdir()
    table[100:].assign(leaked=(y == "a") + table.x1, y=y).to_csv("competition/train.csv", index=False)
    table[:100].to_csv("competition/test.csv", index=False)
    table[["id"]][:100].assign(**dict.fromkeys(output_names, 0)).to_csv(
        "competition/sample_submission.csv", index=False
    )
    return table[:100], y[:100]


def read_with_string_ids(path):
    return pd.read_csv(path, dtype={"id": str})


def test_submit_aligns_a_shuffled_sample_by_id_and_class():
    test, test_labels = make_competition()
    assert "'leaked'" in run_submit(shutil.make_archive("competition", "zip", ".", "competition"), "log_loss").stderr
    expected = read_with_string_ids("out.csv").set_index("id")
    assert expected.index.tolist() == test.id.tolist()
    assert (expected.idxmax(axis=1).str[-1].to_numpy() == test_labels).mean() > 0.75
    sample = read_with_string_ids("competition/sample_submission.csv").sample(frac=1, random_state=0)[
        ["id", "y_c", "y_a", "y_b"]
    ]
    sample.to_csv("competition/sample_submission.csv", index=False)
    run_cli("submit", "competition", "--model", "model", "--out", "again.csv")
    check_submission("again.csv", "competition/sample_submission.csv", are_probabilities)
    pd.testing.assert_frame_equal(
        read_with_string_ids("again.csv").set_index("id").loc[expected.index, expected.columns], expected
    )


def test_submit_writes_top_k_labels():
    _, test_labels = make_competition(output_names=["y"])
    run_submit("competition", "map@2")
    check_submission("out.csv", "competition/sample_submission.csv", lambda fields: len(set(fields[0].split())) == 2)
    assert (read_with_string_ids("out.csv").y.str[0] == test_labels).mean() > 0.75


def test_submit_takes_its_metric_from_a_saved_recipe():
    make_competition(output_names=["y"])
    assert "--metric" in run_cli("submit", "competition", "--no-tracking", status=2).stderr
    run_submit("competition", "map@2")
    arguments = ["submit", "competition", "--recipe", "model/recipe.yaml", "--no-tracking"]
    assert run_cli_json(*arguments)["metric"] == "map@2"
    check_submission("submission.csv", "competition/sample_submission.csv", lambda fields: len(fields[0].split()) == 2)
    assert run_cli_json(*arguments, "--metric", "accuracy")["metric"] == "accuracy"


def test_submit_ambiguity_error_names_the_option():
    _, test_labels = make_competition("binary", ["prediction"])
    assert "--target" in run_submit("competition", "roc_auc", status=2).stderr
    assert "--positive" in run_submit("competition", "roc_auc", "--target", "y", status=2).stderr
    run_submit("competition", "roc_auc", "--target", "y", "--positive", "a")
    assert roc_auc_score(test_labels == "a", read_with_string_ids("out.csv").prediction) > 0.9
    assert (
        "destroy" in run_submit("competition", "roc_auc", "--out", "competition/sample_submission.csv", status=2).stderr
    )
    Path("competition/train.csv").rename("competition/train_a.csv")
    shutil.copy("competition/train_a.csv", "competition/train_b.csv")
    assert "--train" in run_submit("competition", "roc_auc", status=2).stderr


WEEKLY_TEST = pd.MultiIndex.from_product(
    [["1", "10", "New York"], ["1", "2"], ["2012-11-02", "2012-11-09"]], names=["store", "dept", "date"]
).to_frame(index=False)


@pytest.mark.parametrize("pattern", ["{store}_{dept}_{date}", "w-{date}-{store}-{dept}", "row_{index}", "{index}"])
def test_sample_is_paired_by_what_its_id_is_made_of(pattern):
    order = np.random.default_rng(0).permutation(12)
    ids = [pattern.format(**row) for row in WEEKLY_TEST.reset_index().iloc[order].to_dict("records")]
    np.testing.assert_array_equal(align_test_rows(pd.DataFrame({"Id": ids}), WEEKLY_TEST, "Id")[1], order)


@pytest.mark.parametrize(
    "ids", [["x7", "k2", "q9", "b4"], ["2_1", "1_1", "2_2", "1_2"]], ids=["unrelated", "ambiguous"]
)
def test_sample_that_cannot_be_paired_is_refused(ids):
    test = pd.DataFrame({"store": list("1122"), "dept": list("1212")})
    with pytest.raises(InputError, match="Add the column 'Id'"):
        align_test_rows(pd.DataFrame({"Id": ids}), test, "Id")


@pytest.mark.parametrize(
    ("classes", "sample", "expected"),
    [
        ([0.0, 1.0], ["0", "1"], ["0", "1"]),
        ([3.0, 4.0, 5.0], ["0"], ["3", "4", "5"]),
        (["No", "Yes"], ["0"], ["0", "1"]),
        ([0, 1], ["False"], ["False", "True"]),
        (["Cat", "Dog"], ["cat"], ["cat", "dog"]),
        (["Cat", "Dog"], ["0"], ["Cat", "Dog"]),
        ([0, 1], ["0.5"], ["0", "1"]),
        ([0, 1], ["-1"], ["0", "1"]),
    ],
)
def test_labels_take_the_notation_of_the_sample(classes, sample, expected):
    assert list(map(str, spell_labels(Target("y", classes), pd.Series(sample), False))) == expected


@pytest.mark.parametrize("classes", [["cat", "dog"], [1, 2]])
def test_sample_with_other_labels_is_refused(classes):
    with pytest.raises(InputError, match="as the sample does"):
        spell_labels(Target("y", classes), pd.Series(["0", "1"]), False)


@pytest.mark.slow
def test_submit_writes_every_test_row_in_the_notation_of_a_short_sample():
    test, test_labels = make_competition("binary", ["y"])
    train = read_with_string_ids("competition/train.csv")
    train.assign(y=train.y.map({"a": "No", "b": "Yes"})).to_csv("competition/train.csv", index=False)
    test[["id"]][5:10].assign(y=[0, 1, 0, 0, 1]).to_csv("competition/sample_submission.csv", index=False)
    assert (
        run_cli_json(
            "submit",
            "competition",
            "--metric",
            "f1",
            "--positive",
            "No",
            "--recipe",
            write_recipe("linear", "linear"),
            "--no-tracking",
            warning="only 5 rows",
        )["pos_label"]
        == "No"
    )
    submission = pd.read_csv("submission.csv", dtype=str).set_index("id").y
    assert len(submission) == 100 and set(submission) == {"0", "1"}
    assert ((submission[test.id] == "1").to_numpy() == (test_labels == "b")).mean() > 0.8


def test_submit_clips_a_saved_model_to_the_domain_of_the_metric():
    test, _ = make_competition("regression", ["y"])
    fit_competition("linear", "linear")
    run_cli("submit", "competition", "--model", "linear", "--metric", "rmsle", "--out", "out.csv")
    predictions = load("linear").predict(test)
    assert predictions.min() < 0
    np.testing.assert_allclose(read_with_string_ids("out.csv").y, predictions.clip(0), atol=1e-5)


def fit_competition(name, member, *arguments):
    options = ["--drop", "leaked", "--recipe", write_recipe(name, member), "--out", name, "--no-tracking"]
    return run_cli_json("fit", "competition/train.csv", "--target", "y", *options, *arguments)


def test_blend_of_fits_scores_like_the_best_and_requires_equal_folds():
    test, test_labels = make_competition("binary", ["y"])
    scores = [fit_competition("gbdt", SMALL_LIGHTGBM)["score"], fit_competition("forest", SMALL_FOREST)["score"]]
    result = run_cli_json("blend", "gbdt", "forest", "--no-tracking")
    assert result["score"] > max(scores) - result["score_error"] and not result["unverified"]
    assert roc_auc_score(test_labels, load("blend").predict_proba(test)[:, 1]) > 0.9
    fit_competition("reseeded", SMALL_LIGHTGBM, "--fold-seed", 1)
    assert "different folds" in run_cli("blend", "gbdt", "reseeded", "--no-tracking", status=2).stderr


def test_blend_of_external_predictions_equals_blend_of_their_fit():
    test, _ = make_competition("binary", ["y"])
    fit_competition("gbdt", SMALL_LIGHTGBM)
    for name, fold_seed in (("linear", 0), ("reseeded", 1)):
        fit_competition(name, "linear", "--fold-seed", fold_seed)
        run_cli("predictions", name, "--test", "competition/test.csv", "--out", f"{name}-files")
    stack_oof = read_with_string_ids("linear-files/stack.oof.csv")
    np.testing.assert_allclose(stack_oof[["a", "b"]], load("linear").oof_, atol=1e-6)
    oof = read_with_string_ids("linear-files/linear.oof.csv")
    oof[["id", "fold", "b", "a"]][::-1].to_csv("reordered.csv", index=False)
    arguments = ["blend", "gbdt", "--no-tracking", "--test", "linear-files/linear.test.csv", "--oof"]
    assert run_cli_json(*arguments, "reordered.csv", "--out", "external")["unverified"]
    run_cli("blend", "gbdt", "linear", "--no-tracking", "--out", "internal")
    np.testing.assert_allclose(load("external").predict_proba(test), load("internal").predict_proba(test), atol=1e-4)
    assert "other folds" in run_cli(*arguments, "reseeded-files/stack.oof.csv", status=2).stderr


@pytest.mark.filterwarnings("ignore:.*rows repeat another row")
@pytest.mark.slow
def test_blend_excludes_layers_that_failed_the_audit():
    rng = np.random.default_rng(0)
    table, y = rng.integers(4, size=(600, 3)), rng.integers(2, size=600)
    recipe = Recipe([Layer([SMALL_FOREST], repeats=3), Layer([SMALL_FOREST], keep="always")], folds=3)
    make_estimator(recipe=recipe).fit(table, y).save("deep")
    make_estimator().fit(table, y).save("flat")
    result = run_cli_json("blend", "deep", "flat", "--no-tracking")
    assert {row["layer"] for row in result["leaderboard"]} == {1} and result["score"] < 0.58


def test_extra_rows_are_trained_on_and_not_validated():
    table, y = make_table("regression", 60)
    extra, extra_y = make_table("regression", 2000, seed=1)
    table.assign(id=np.arange(60), y=y).to_csv("train.csv", index=False)
    pd.concat([extra.assign(y=extra_y), table.assign(y=y)]).to_csv("extra.csv", index=False)
    baseline = run_quick_fit("--out", "baseline")
    augmented = run_quick_fit("--out", "augmented", "--extra", "extra.csv", warning="extra rows repeat")
    assert augmented["score"] < 0.85 * baseline["score"]
    assert any("60 extra rows repeat" in text for text in augmented["warnings"])
    assert load("augmented").oof_.shape == (60,)
    run_cli("blend", "baseline", "augmented", "--no-tracking")


class LabelMemorizer(TransformerMixin, BaseEstimator):
    """Leaks every label if it is fitted on all rows."""

    def fit(self, X, y):
        self.labels_ = dict(zip(X.x1, y))
        return self

    def transform(self, X):
        return X[["x1"]].map(lambda value: self.labels_.get(value, 0.5))


@pytest.mark.slow
def test_user_transformer_is_fitted_inside_each_fold():
    table, _ = make_table()
    assert make_estimator(features=LabelMemorizer()).fit(table, np.arange(300) % 2).score_ < 0.6


def test_user_feature_file_is_saved_with_the_model():
    rng = np.random.default_rng(0)
    codes = ["".join(rng.choice(list("abcdef"), 6)) for _ in range(300)]
    pd.DataFrame({"code": codes, "y": [code[2] < "d" for code in codes]}).to_csv("train.csv", index=False)
    Path("features.py").write_text("def get_third_letter(table):\n    return table.code.str[2]\n")
    assert run_quick_fit("--features", "features.py:get_third_letter", "--kind", "code=category")["score"] > 0.99
    Path("features.py").unlink()
    assert "--trust" in run_cli("evaluate", "model", "train.csv", status=2).stderr
    assert run_cli_json("evaluate", "model", "train.csv", "--trust")["score"] > 0.99


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_pseudo_labels_add_a_candidate_without_label_leakage(task):
    table, y = make_table(task)
    recipe = Recipe([Layer([SMALL_FOREST])], folds=3)
    shuffled = y.sample(frac=1, random_state=0).to_numpy()
    # The unlabelled rows are the training rows, so a model that had trained on a fold would leak its labels.
    leaderboard = make_estimator(task, recipe).fit(table, shuffled, unlabelled=table).leaderboard_.set_index("name")
    chance_score = y.std() if task == "regression" else 1.0
    assert leaderboard.score["extra_trees_pseudo"] > 0.97 * chance_score


def test_train_test_shift_warning_names_the_column():
    (table, y), (test, _) = make_table(), make_table(seed=1)
    with pytest.warns(AutoStackWarning, match="Column 'x2' differs"):
        make_estimator().fit(table, y, unlabelled=test.assign(x2=test.x2 + 2))
