from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    QUICK_RECIPE,
    TASKS,
    make_estimator,
    make_table,
    predict_outputs,
    run_cli,
    run_cli_json,
    write_quick_recipe,
    write_table,
)
from sklearn.metrics import roc_auc_score

from autostack import InputError, Layer, Recipe, load
from autostack.distillation import students
from autostack.distillation.scoring import HeldOutFold, select_held_out_split
from autostack.distillation.synthesis import compute_coordinates, mix_neighbors, resample_columns
from autostack.distillation.teacher import Teacher
from autostack.parsing.parser import TableParser
from autostack.schema.schema_inference import infer_schema
from autostack.stacking.fold_task import FoldTask
from autostack.stacking.scorer import Scorer
from autostack.validation.decisions import DecisionRule
from autostack.validation.metrics import METRICS
from autostack.validation.splitters import make_splitter

pytestmark = pytest.mark.filterwarnings("ignore:The student is no better")


@pytest.fixture
def small_students(monkeypatch):
    """One candidate, a short GBDT, on few synthetic rows. It finishes well before any time limit."""
    monkeypatch.setattr("autostack.distillation.students._SECONDS_PER_CANDIDATE", 1e9)
    monkeypatch.setattr("autostack.distillation.students._MAX_TREES", 75)
    monkeypatch.setattr("autostack.distillation.sizing._MIN_SYNTHETIC_ROWS", 1000)
    monkeypatch.setattr("autostack.distillation.sizing._MAX_SYNTHETIC_PER_ROW", 5)


@pytest.mark.parametrize("synthesize", [mix_neighbors, resample_columns])
def test_synthetic_rows_keep_column_domains_and_correlations(synthesize):
    table, _ = make_table()
    table = table.assign(x2=table.x1 + 0.1 * table.x2, rooms=np.arange(300.0) % 4)
    schema = infer_schema(parser := TableParser(dict(table.items())))
    coordinates = compute_coordinates(schema, schema.encode_table(parser))
    synthetic = synthesize(table, coordinates, 5000, np.random.default_rng(0))
    assert set(synthetic.c) == set(table.c) and set(synthetic.rooms) == set(table.rooms)
    assert synthetic.x1.between(table.x1.min(), table.x1.max()).all() and len(synthetic.drop_duplicates()) > 2000
    assert (synthetic.x1 - synthetic.x2).abs().median() < 0.25


@pytest.fixture
def hard_fold():
    """Labels of 0. The teacher's RMSE on the held-out rows is 2, and the baseline's is 3."""
    scorer = Scorer(METRICS["rmse"], np.zeros(100), np.ones(100), make_splitter(100, 5, None))
    return HeldOutFold(scorer, DecisionRule(), np.arange(20), *(np.full((20, 1), error) for error in (2.0, 3.0, 2.0)))


@pytest.mark.parametrize(
    ("probe_error", "teacher_error", "oof_error", "expected_score"),
    [(2.5, 2, 2, 1.5), (2.5, 9, 2, 1.5), (2.5, 2, np.nan, 1.5), (1.5, 2, 2, 1.0)],
    ids=["deficit", "truncated_probe_teacher", "skipped_fold", "probe_beats_teacher"],
)
def test_score_is_the_teachers_less_the_deficit(hard_fold, probe_error, teacher_error, oof_error, expected_score):
    probe, teacher, oof = (np.full((20, 1), float(error)) for error in (probe_error, teacher_error, oof_error))
    fold = replace(hard_fold, teacher_predictions=teacher, oof_predictions=oof)
    estimate = fold.estimate_score(probe, SimpleNamespace(score=1.0, score_error=0.1))
    assert estimate == pytest.approx((expected_score, 0.1))


def test_held_out_fold_is_one_that_the_teacher_validated():
    splitter = make_splitter(100, 5)
    validated_folds = [rows for _, rows in splitter.get_splits(0)[:2]]
    _, held_out = select_held_out_split(splitter, np.concatenate(validated_folds))
    np.testing.assert_array_equal(held_out, validated_folds[-1])


def test_gbdt_is_selected_only_with_a_clear_lead(hard_fold):
    def compute_loss(error, is_gbdt):
        return hard_fold.compute_selection_loss(np.full((20, 1), error), is_gbdt)

    assert compute_loss(2.0, True) < compute_loss(2.5, False) < compute_loss(2.45, True)


def test_teacher_predicts_the_real_rows_that_its_members_skipped(monkeypatch):
    monkeypatch.setattr(Teacher, "predict", lambda _, frame: frame.to_numpy())
    teacher = Teacher(SimpleNamespace(target=SimpleNamespace(classes=[]), series=None), None, 3, 1)
    frame, oof = pd.DataFrame({"x": [4.0, 5.0, 6.0]}), np.array([[0.0], [0.0], [np.nan]])
    soft_labels = teacher.compute_soft_labels(frame, np.full(3, 10.0), oof, np.array([1]), np.inf)
    np.testing.assert_allclose(soft_labels[:, 0], [3, 5, 10])


def test_probes_get_equal_training_time_besides_their_setup(monkeypatch):
    jobs = []
    monkeypatch.setattr(students, "_collect_results", lambda _, created_jobs: jobs.extend(created_jobs))
    monkeypatch.setattr(students, "time", SimpleNamespace(monotonic=lambda: 10.0 * len(jobs)))  # each job overruns
    data = SimpleNamespace(estimate_view_seconds=lambda view_name: float(view_name == "engineered"))
    configs = students.get_student_configs(1, 60, onnx=False, worker_count=2).values()
    students.run_probes(SimpleNamespace(worker_count=2), [FoldTask(data, each, 0, 0, 0) for each in configs], 8)
    assert [job.tasks[0].max_learner_seconds for job in jobs] == [4, 4, 4, 4]
    assert [job.deadline - 10 * index for index, job in enumerate(jobs)] == [8, 8, 7, 7]


@pytest.mark.usefixtures("small_students")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_student_approximates_teacher_and_survives_save_and_load(task):
    (table, y), (test_table, test_y) = make_table(task), make_table(task, seed=1)
    teacher = make_estimator(task).fit(table, y)
    student = teacher.distill(table, y)
    student.save("student")
    predictions = predict_outputs(student, test_table)
    np.testing.assert_array_equal(predict_outputs(load("student"), test_table), predictions)
    assert np.corrcoef(predictions.ravel(), predict_outputs(teacher, test_table).ravel())[0, 1] > 0.97
    if task == "regression":
        assert 0.8 < test_y.between(*student.predict_interval(test_table).T).mean() < 0.98
    else:
        assert student.classes_.tolist() == teacher.classes_.tolist()
    with pytest.raises(InputError, match="same order"):
        teacher.distill(table[::-1], y[::-1])


@pytest.mark.usefixtures("small_students")
def test_student_is_scored_on_held_out_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 10)
    table = pd.DataFrame(rng.normal(size=(100, 4))[groups] + 0.01 * rng.normal(size=(1000, 4)))
    y = rng.integers(2, size=100)[groups]
    recipe = Recipe([Layer([{"family": "extra_trees", "params": {"n_estimators": 20}}])], folds=2, combiner="mean")
    student = make_estimator(recipe=recipe).fit(table, y, groups=groups).distill(table, y)
    assert roc_auc_score(y, student.predict_proba(table)[:, 1]) > 0.75 and student.score_ < 0.7


@pytest.mark.slow
def test_distill_command_meets_limits_and_reports_comparison():
    write_table()
    teacher = run_cli_json("fit", "train.csv", "--target", "y", "--recipe", write_quick_recipe())
    options = ["--time-limit", 7, "--test", "train.csv", "--unlabelled", "train.csv", "--max-size", 1]
    result = run_cli_json("distill", "model", "train.csv", *options, warning="no better")
    assert [row["model"] for row in result["comparison"]] == ["teacher", "student", "plain"]
    assert result["comparison"][1]["size_mb"] <= 1 and all(row["test_score"] > 0.9 for row in result["comparison"])
    assert result["score"] == run_cli_json("evaluate", "student", "train.csv")["score"]
    run_cli("export", "student", "--out", "student.onnx")
    assert {each.name for each in onnxruntime.InferenceSession("student.onnx").get_inputs()} == {"x1", "x2", "c"}
    assert "Only a student" in run_cli("export", "model", "--out", "model.onnx", status=2).stderr
    compared_ids = {run["run_id"] for run in run_cli_json("compare")["runs"] if run["group"] == 1}
    assert compared_ids == {teacher["run_id"], result["run_id"]}


@pytest.mark.usefixtures("small_students")
def test_unreachable_latency_limit_raises():
    table, y = make_table()
    with pytest.raises(InputError, match="within the limits"):
        make_estimator().fit(table, y).distill(table, y, max_latency=1e-4)


@pytest.mark.usefixtures("small_students")
def test_recipe_with_distill_saves_student_and_teacher():
    table, _ = write_table()
    Path("small.yaml").write_text(QUICK_RECIPE.to_yaml() + "distill: true\n")
    options = ["--target", "y", "--recipe", "small.yaml", "--time-limit", 30, "--no-tracking"]
    result = run_cli_json("fit", "train.csv", *options, warning="no better")
    student, teacher = load("model"), load("model/teacher")
    assert student.score_ == result["score"] and (student.leaderboard_.weight > 0).sum() == 1
    assert set(teacher.leaderboard_.name) == {"lightgbm", "linear"}
    assert (student.predict(table) == teacher.predict(table)).mean() > 0.9
