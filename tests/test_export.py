from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import make_estimator, predict_outputs
from onnx import helper

from autostack import InputError
from autostack.distillation import sizing, students
from autostack.export import tensors
from autostack.export.columns import encode_column, make_inputs
from autostack.export.views import compute_float_bits
from autostack.parsing.dates import get_date_parts
from autostack.parsing.parser import TableParser
from autostack.schema.columns import DateColumn, NumericColumn

pytestmark = pytest.mark.filterwarnings("ignore:The student is no better")


def make_mixed_table(task, row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size (m²)": rng.lognormal(3, 1, row_count),
            "balance": rng.normal(size=row_count),
            "rooms": rng.integers(-2, 9, row_count) / 4,
            "color": rng.choice(
                ["red", "green", "blue", "cyan", "pink", "grey", "teal", "lime", "tan", "jet"], row_count
            ),
            "shop": [f"shop{n}" for n in rng.integers(40 + 20 * seed, size=row_count)],
            "day": pd.Timestamp("2019-12-01") + pd.to_timedelta(rng.integers(20_000, size=row_count), "h"),
        }
    )
    signal = np.log(table["size (m²)"]) * table.rooms + 2 * table.color.isin(["red", "teal", "jet"]) + table.balance
    signal += table.day.dt.day_of_week / 3 + table.shop.str[4:].astype(int) % 3
    is_missing = rng.random(table.shape) < 0.05
    is_missing[:, 1] &= bool(seed)  # this column has missing values only in the test table
    y = 1e5 * (signal + 9) if task == "regression" else pd.qcut(signal, 2 if task == "binary" else 3, labels=False)
    return table.mask(is_missing), y.map("abc".__getitem__) if task == "binary" else y


def run_onnx(path, table):
    def to_input(column):
        if column.dtype.kind == "M":
            return (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        return column.to_numpy(float) if column.dtype.kind in "if" else column.fillna("").to_numpy(object)

    session = onnxruntime.InferenceSession(path)
    return session.run(None, {each.name: to_input(table[each.name])[:, None] for each in session.get_inputs()})


def restrict_students(monkeypatch, name):
    """Make a small version of `name` the only candidate: agreement with ONNX does not depend on accuracy."""
    get_configs = students.get_student_configs
    params = {"width": 16, "depth": 2, "epochs": 2.0} if name.startswith("mlp") else {"rounds": 30}

    def get_small_configs(*arguments):
        config = get_configs(*arguments)[name]
        return {name: replace(config, params=config.params | params)}

    monkeypatch.setattr(students, "get_student_configs", get_small_configs)
    monkeypatch.setattr(sizing, "_MIN_SYNTHETIC_ROWS", 500)
    monkeypatch.setattr(sizing, "_MAX_SYNTHETIC_PER_ROW", 2)


@pytest.mark.parametrize(
    ("name", "task", "metric"),
    [
        ("mlp", "regression", "rmsle"),
        ("mlp_engineered", "regression", "rmse"),
        ("mlp_plain", "multiclass", "qwk"),
        ("lightgbm_engineered", "binary", "f1"),
        ("lightgbm_engineered", "multiclass", "log_loss"),
        ("lightgbm_engineered", "regression", "poisson"),
    ],
)
@pytest.mark.filterwarnings("ignore:Columns that the model relies on")  # the test rows drift on purpose
@pytest.mark.slow
def test_onnx_runtime_matches_student_on_missing_values_and_unseen_levels(monkeypatch, name, task, metric):
    restrict_students(monkeypatch, name)
    (table, y), (test_table, _) = make_mixed_table(task), make_mixed_table(task, seed=1)
    test_table.loc[:20, "color"], test_table.loc[21:30, "color"] = "mauve", "RED"
    test_table.loc[31:35, "balance"] = np.inf
    student = make_estimator(task, metric=metric).fit(table, y).distill(table, y, time_limit=None, onnx=True)
    student.export("student.onnx")
    outputs = run_onnx("student.onnx", test_table)
    np.testing.assert_allclose(outputs[-1], predict_outputs(student, test_table), rtol=1e-7, atol=1e-4)
    assert task == "regression" or outputs[0].tolist() == student.predict(test_table).tolist()


@pytest.mark.slow
def test_text_features_require_onnx_option(monkeypatch):
    restrict_students(monkeypatch, "mlp_plain")
    table, y = make_mixed_table("binary")
    table["note"] = table.color + " door at " + table.shop
    teacher = make_estimator().fit(table, y)
    with pytest.raises(InputError, match="'note'.*--onnx"):
        teacher.distill(table, y, time_limit=None).export("student.onnx")
    (student := teacher.distill(table, y, time_limit=None, onnx=True)).export("student.onnx")
    np.testing.assert_allclose(run_onnx("student.onnx", table)[1], student.predict_proba(table), atol=1e-4)


def run_subgraph(sources, result, *arrays):
    inputs = [
        helper.make_tensor_value_info(each.name, helper.np_dtype_to_tensor_dtype(each.dtype), None) for each in sources
    ]
    nodes = list(result.nodes.values())
    graph = helper.make_graph(nodes, "part", inputs, [helper.make_empty_tensor_value_info(result.name)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    feeds = {source.name: values[:, None] for source, values in zip(sources, arrays)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def test_float_bits_match_ieee_754():
    bits = np.random.default_rng(0).integers(1, 0x7F800000, 50_000, dtype=np.uint32)
    powers = np.arange(1, 255, dtype=np.uint32) << 23
    bits = np.concatenate([bits, bits | np.uint32(2**31), powers, powers - 1, np.zeros(1, np.uint32)])
    source = tensors.Tensor(np.zeros((1, 1), np.float32), "x")
    actual = run_subgraph([source], compute_float_bits(source), bits.view(np.float32))
    np.testing.assert_array_equal(actual[:, 0], bits)


def test_date_parts_match_python_implementation():
    seconds = np.append(np.arange(-80_000, 80_000) * 86_400.0 + 5400, np.nan)
    (source,) = make_inputs(column := DateColumn("day", None, 0.0, list(range(7))))
    actual = run_subgraph([source], encode_column(column, source), seconds)
    np.testing.assert_array_equal(actual, get_date_parts(seconds).astype(np.float32))


@pytest.mark.parametrize(
    "numbers", [np.geomspace(1e-300, 1, 64), np.linspace(0, 1e-8, 50), np.tile([1e8, 987_654_321, 987_654_322], 2)]
)
def test_scaled_and_ranked_numbers_match_python_implementation(numbers):
    column, _ = NumericColumn.from_values("x", numbers, parser := TableParser({}))
    later = np.concatenate([numbers, numbers * 0.7, [np.nan, np.inf, -np.inf, 0]])
    actual = run_subgraph(sources := make_inputs(column), encode_column(column, *sources), later)
    np.testing.assert_array_equal(actual, column.encode_values(later, parser).astype(np.float32))


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Europe/Berlin"])
def test_local_times_match_python_implementation(zone):
    times = pd.Series(pd.date_range("2024-01-01", periods=200, freq="31h", tz=zone))
    column, _ = DateColumn.from_values("x", times, parser := TableParser({}))
    inputs = times.map(pd.Timestamp.timestamp), times.map(lambda time: time.utcoffset().total_seconds())
    actual = run_subgraph(sources := make_inputs(column), encode_column(column, *sources), *map(np.array, inputs))
    np.testing.assert_array_equal(actual, column.encode_values(times, parser).astype(np.float32))
    np.testing.assert_array_equal(actual[:, -1], times.dt.hour)


@pytest.mark.slow
def test_onnx_labels_follow_the_order_of_the_classes(monkeypatch):
    restrict_students(monkeypatch, "lightgbm_engineered")
    table, signal = make_mixed_table("regression")
    y = pd.qcut(signal, 3, labels=["low", "medium", "high"])
    student = make_estimator(metric="qwk").fit(table, y).distill(table, y, time_limit=None, onnx=True)
    student.export("student.onnx")
    assert run_onnx("student.onnx", table)[0].tolist() == student.predict(table).tolist()
