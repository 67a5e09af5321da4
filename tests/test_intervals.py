import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_estimator, make_table, run_cli, run_quick_fit, write_table

from autostack import InputError, load


def make_heteroscedastic_table(row_count, seed):
    """The noise scale is a column that is independent of the mean."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=row_count), "noise": rng.uniform(0.2, 2, row_count)})
    return table, 20 + 2 * table.x + table.noise * rng.normal(size=row_count)


@pytest.mark.parametrize("metric", ["rmse", "rmsle"])
def test_intervals_have_nominal_coverage_and_scale_with_noise(metric):
    model = make_estimator("regression", metric=metric).fit(*make_heteroscedastic_table(4000, 0))
    test_table, y = make_heteroscedastic_table(20_000, 1)
    for level in (0.5, 0.9):
        lower, upper = model.predict_interval(test_table, level).T
        assert y.between(lower, upper).mean() == pytest.approx(level, abs=0.025)
    for mask in (test_table.noise < 0.6, test_table.noise > 1.6):
        assert y.between(lower, upper)[mask].mean() == pytest.approx(0.9, abs=0.05)
        assert np.median(((upper - lower) / test_table.noise)[mask]) == pytest.approx(2 * 1.645, rel=0.2)


def test_invalid_or_unreachable_level_raises():
    table, y = make_table("regression", 60)
    model = make_estimator("regression").fit(table, y)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(table, 90)
    with pytest.raises(InputError, match="needs 199 validated rows"):
        model.predict_interval(table, 0.99)


def test_predict_command_writes_same_bounds_as_python():
    table, _ = write_table(task="regression")
    run_quick_fit()
    run_cli("predict", "model", "train.csv", "--out", "out.csv", "--interval", 0.8)
    output = pd.read_csv("out.csv")
    assert list(output) == ["y", "y_lower", "y_upper"] and output.y.between(output.y_lower, output.y_upper).all()
    np.testing.assert_allclose(output[["y_lower", "y_upper"]], load("model").predict_interval(table, 0.8))


def test_model_saved_without_calibrator_gets_one_from_oof_residuals():
    directory = ROOT / "tests/saved/format-1-regression"
    model, table = load(directory), pd.read_csv(directory / "rows.csv")
    lower, upper = model.predict_interval(table).T
    assert np.median(np.log1p(upper) - np.log1p(lower)) == pytest.approx(2 * 1.645 * model.score_, rel=0.3)
