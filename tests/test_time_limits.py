"""What is sized or refused to keep a time limit. The limits themselves are timed by benchmarks/time_limits.py."""

import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, run_cli

from autostack import InputError
from autostack.analysis import explanation
from autostack.distillation import sizing
from autostack.distillation.students import get_student_configs
from autostack.model.stack import Model
from autostack.preparation.cost import check_preparation_time
from autostack.preparation.table import TrainingTable
from autostack.stacking.learner_config import LearnerConfig


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame(np.zeros((30, 20_000))), pd.DataFrame({"text": 20_000 * [500 * "word "]})],
    ids=["wide", "text"],
)
def test_slow_preparation_is_refused_only_under_a_short_limit(frame):
    with pytest.raises(InputError, match="needs a time_limit at least"):
        check_preparation_time(TrainingTable(frame, frame), 5)
    check_preparation_time(TrainingTable(frame, frame), 60)


def test_very_many_classes_are_refused_before_any_fit():
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.random(9000), "y": [f"c{i % 900}" for i in range(9000)]}).to_csv("train.csv", index=False)
    result = run_cli("fit", "train.csv", "--target", "y", "--time-limit", 3, "--no-tracking", status=2)
    assert "needs at least" in result.stderr and not Path("model").exists()


@pytest.fixture(scope="module")
def wide_model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 120))).add_prefix("x")
    return make_estimator("regression").fit(table, rng.normal(3 * table.x77)), table


def test_explain_shuffles_many_columns_in_one_prediction(wide_model, monkeypatch):
    (model, table), predict, row_counts = wide_model, Model.predict, []
    monkeypatch.setattr(Model, "predict", lambda self, frame: row_counts.append(len(frame)) or predict(self, frame))
    monkeypatch.setattr(explanation, "_MAX_SHUFFLES", 1)
    monkeypatch.setattr(explanation, "_measure_seconds_per_row", lambda *_: 1e-5)
    importance = explanation.explain(model._result, table, None, 0, time.monotonic() + 600).importance
    assert importance.column[0] == "x77" and importance.importance[0] > 10 * importance.importance[1]
    assert sum(row_counts) == 121 * 100 and len(row_counts) == 2


def test_explain_refuses_a_deadline_that_it_cannot_meet(wide_model, monkeypatch):
    monkeypatch.setattr(explanation, "_SECONDS_PER_BATCH", 0)
    with pytest.raises(InputError, match="longer for 120 columns"):
        explanation.explain(wide_model[0]._result, wide_model[1], None, 0, time.monotonic() - 5)


def test_distillation_rows_follow_the_time_limit():
    short, long, unlimited = (sizing.RowLimits.from_seconds(seconds, 10) for seconds in (3, 60, math.inf))
    assert 20 * short.student == pytest.approx(long.student) and unlimited.student == math.inf
    assert short.probe < long.probe <= unlimited.probe


def test_distillation_refuses_a_limit_too_short_to_compile_its_network():
    sizing.check_seconds(3, get_student_configs(1, 3, False)["lightgbm_engineered"])
    with pytest.raises(InputError, match="needs a time_limit"):
        sizing.check_seconds(3, LearnerConfig.from_family("mlp"))
