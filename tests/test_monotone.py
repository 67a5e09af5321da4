import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_quick_fit, write_table

from autostack import InputError, Layer, Recipe, load

FAST = {"learning_rate": 0.3}
MEMBERS = [
    {"family": "lightgbm", "view": "engineered", "params": FAST},
    {"family": "xgboost", "params": FAST},
    {"family": "linear", "view": "engineered"},
    "tree",
]
DEEP_RECIPE = Recipe(
    [Layer(MEMBERS), Layer([{"family": "lightgbm", "params": FAST}, "linear"], keep="always")], folds=3
)
DIRECTIONS = {"up": 1, "down": -1}


def make_wavy_table(seed, rows=400):
    """The truth rises with `up` and falls with `down` overall, but not everywhere."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["up", "other", "down"]).assign(
        c=rng.choice([*"abc"], rows)
    )
    signal = table.up + 1.5 * np.sin(3 * table.up) - table.down * (1 + 2 * table.other) + rng.normal(0, 0.3, rows)
    return table.mask(rng.random(table.shape) < 0.03), signal


def get_steps(predict, table, name):
    """Return each row's changes as the column moves in its direction, within and beyond its training range."""
    grid = np.r_[-1e6, np.linspace(-3, 3, 25), 1e6] * DIRECTIONS[name]
    rows = table.loc[table.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(table))})
    return np.diff(predict(rows).reshape(len(table), -1))


@pytest.mark.filterwarnings("ignore:Columns that the model relies on")
@pytest.mark.parametrize(
    ("seed", "options"), list(enumerate([{}, {"metric": "mae"}, {"pos_label": False}, {"pos_label": True}]))
)
@pytest.mark.slow
def test_stack_is_monotone_on_every_row(seed, options):
    (table, signal), is_binary = make_wavy_table(seed), "pos_label" in options
    labels = (signal > 0) == options["pos_label"] if is_binary else signal
    model = make_estimator("binary" if is_binary else "regression", DEEP_RECIPE, monotone=DIRECTIONS, **options)
    model.fit(table, labels).save("model")
    model = load("model")

    def predict(rows):
        return model.predict_proba(rows)[:, int(options["pos_label"])] if is_binary else model.predict(rows)

    for name in DIRECTIONS:
        steps = get_steps(predict, make_wavy_table(9, 60)[0], name)
        assert steps.min() > -1e-6 and steps.sum(axis=1).mean() > 0.2


@pytest.mark.filterwarnings("ignore:Columns that the model relies on", "ignore:The student is no better")
@pytest.mark.slow
def test_student_and_its_export_are_monotone():
    table, signal = make_wavy_table(0)
    assert get_steps(make_estimator("regression").fit(table, signal).predict, table, "up").min() < -0.1
    student = make_estimator("regression", monotone=DIRECTIONS).fit(table, signal).distill(table, signal, 6, onnx=True)
    steps = get_steps(student.predict, table, "up")
    assert steps.min() > -1e-6 and steps.sum(axis=1).mean() > 1
    student.export("student.onnx")
    session, rows = onnxruntime.InferenceSession("student.onnx"), table.dropna()
    inputs = {
        each.name: rows[[each.name]].to_numpy(object if each.name == "c" else float) for each in session.get_inputs()
    }
    inputs = {
        name: values.reshape(-1, *[1] * (len(each.shape) - 1))
        for each, (name, values) in zip(session.get_inputs(), inputs.items())
    }
    np.testing.assert_allclose(session.run(None, inputs)[0].ravel(), student.predict(rows), atol=1e-4)


def test_command_saves_constraints_for_the_next_fit():
    write_table(task="regression")
    run_quick_fit("--monotone", "x1=+", "--monotone", "X2=-")
    assert load("model").monotone == {"x1": 1, "X2": -1}


@pytest.mark.parametrize(
    ("task", "monotone", "message"),
    [
        ("multiclass", {"x1": 1}, "two classes"),
        ("binary", {"c": 1}, "numeric"),
        ("binary", {"x1": 2}, "1 or -1"),
        ("binary", {"x9": 1}, "x9"),
    ],
)
def test_invalid_constraint_is_refused(task, monotone, message):
    with pytest.raises(InputError, match=message):
        make_estimator(task, monotone=monotone).fit(*make_table(task, 60))
