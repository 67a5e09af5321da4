import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, make_table, run_cli, run_cli_json, run_quick_fit, write_quick_recipe, write_table
from sklearn.metrics import roc_auc_score

from autostack import load


def test_fit_predict_evaluate_inspect():
    table, y = make_table()
    ids = ["9007199254740993", "007", "07", "1e5", *map(str, range(1000, 1296))]
    frame = table.assign(key=ids, y=y.map({"a": "01", "b": "02"}))
    frame.to_csv("train.csv", index=False)
    result = run_quick_fit("--test", "train.csv", "--id", "key", "--out", "m")
    assert (result["model"], result["task"], result["metric"], result["run_id"]) == ("m", "binary", "roc_auc", None)

    run_cli("predict", "m", "train.csv", "--out", "labels.csv")
    labels = pd.read_csv("labels.csv", dtype=str)
    assert list(labels) == ["key", "y"] and labels.key.tolist() == ids
    assert (labels.y == frame.y).mean() > 0.85

    run_cli("predict", "m", "train.csv", "--out", "proba.csv", "--proba")
    proba = pd.read_csv("proba.csv")
    np.testing.assert_allclose(proba[["01", "02"]], load("m").predict_proba(table), atol=1e-6)
    expected = pytest.approx(roc_auc_score(y, proba["02"]))
    assert run_cli_json("evaluate", "m", "train.csv")["score"] == expected == result["test_score"]

    report = run_cli_json("inspect", "train.csv", "--kind", "x2=category")
    assert report["rows"] == 300
    assert [column["kind"] for column in report["columns"][:3]] == ["number", "category", "category"]


def test_weight_and_fold_columns_are_not_features():
    table, y = make_table("regression")
    table.assign(y=y, w=np.arange(300) % 3, fold=np.arange(300) % 4).to_csv("train.csv", index=False)
    assert run_quick_fit("--weight", "w", "--fold-column", "fold")["task"] == "regression"
    model = load("model")
    assert model.feature_names_in_.tolist() == ["x1", "x2", "c"]
    weights = np.arange(300) % 3
    assert model.score_ == pytest.approx(
        np.average((model.oof_ - y)[weights > 0] ** 2, weights=weights[weights > 0]) ** 0.5
    )


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["absent.csv", "--target", "y"], "absent.csv"),
        (["train.csv", "--target", "z"], "'z'"),
        (["train.csv", "--target", "y", "--drop", "x9"], "'x9'"),
        (["train.csv", "--target", "y", "--metric", "luck"], "'luck'"),
        (["train.csv", "--target", "y", "--recipe", "best"], "'best'"),
        (["train.csv", "--target", "y", "--time-limit", "soon"], "'soon'"),
        (["train.csv", "--target", "y", "--test", "narrow.csv"], "'x2'"),
        (["train.csv", "--target", "y", "--recipe", "long.yaml", "--time-limit", "3"], "needs at least"),
        (["single.csv", "--target", "y"], "only one class"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_file(arguments, expected_text):
    table, y = write_table()
    table.assign(y="a").to_csv("single.csv", index=False)
    table.assign(y=y).drop(columns="x2").to_csv("narrow.csv", index=False)
    Path("long.yaml").write_text(f"layers: [{{members: {50 * ['mlp', 'adaboost']}}}]")
    file_names = sorted(os.listdir())
    result = run_cli("fit", *arguments, status=2)
    assert expected_text in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr and not result.stdout
    assert sorted(os.listdir()) == file_names


def test_user_files_are_not_overwritten():
    write_table()
    Path("existing").mkdir()
    Path("existing/recipe.yaml").write_text("existing")
    assert "recipe.yaml" in run_cli("fit", "train.csv", "--target", "y", "--out", "existing", status=2).stderr
    Path("existing/recipe.yaml").rename("existing/notes.txt")
    run_quick_fit("--out", "existing")
    run_quick_fit("--out", "existing")
    assert Path("existing/notes.txt").read_text() == "existing"
    assert len(list(Path("existing").glob("*.bin"))) == 2
    assert "destroy" in run_cli("predict", "existing", "train.csv", "--out", "train.csv", status=2).stderr
    Path("model").mkdir()
    assert run_quick_fit()["model"] == "model-2"


@pytest.mark.slow
def test_saved_recipe_refits_without_a_search():
    write_table()
    first = run_cli_json("fit", "train.csv", "--target", "y", "--time-limit", 2, "--no-tracking")
    second = run_cli_json("fit", "train.csv", "--target", "y", "--recipe", "model/recipe.yaml", "--no-tracking")
    assert {row["name"] for row in second["leaderboard"]} == {
        row["name"] for row in first["leaderboard"] if row["weight"]
    }


def test_help_imports_no_slow_library():
    program = "import sys, autostack.cli.app; print(sorted({'numpy', 'pandas', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
    assert "predict" in run_cli("--help").stdout


def test_logging_process_needs_no_slow_library_to_start():
    program = "import sys, autostack.publishing; print(sorted({'numpy', 'pandas', 'sklearn'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.slow
def test_terminal_gets_a_live_display_and_stdout_stays_json():
    write_table()
    controller, terminal = pty.openpty()
    command = [*COMMAND, "fit", "train.csv", "--target", "y", "--recipe", write_quick_recipe(), "--no-tracking"]
    stdout = subprocess.check_output([*command, "--json"], stderr=terminal, env=os.environ | {"TERM": "xterm"})
    display = os.read(controller, 2**16).decode(errors="replace")
    assert "s of 60" in display and "\x1b[" in display
    assert json.loads(stdout)["score"] > 0.9


def test_group_option_keeps_each_group_in_one_fold():
    table, y = make_table()
    table.assign(y=y, shop=np.arange(300) % 20).to_csv("train.csv", index=False)
    run_quick_fit("--group", "shop")
    run_cli("predictions", "model", "--out", "files")
    folds = pd.read_csv("files/folds.csv").fold
    assert folds.nunique() == 3 and (folds.groupby(np.arange(300) % 20).nunique() == 1).all()
    assert "shop" not in load("model").feature_names_in_


def test_time_column_option_orders_the_folds():
    table, y = make_table()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(60, size=300), "D")
    table.assign(y=y, day=days).to_csv("train.csv", index=False)
    run_quick_fit("--time-column", "day")
    run_cli("predictions", "model", "--out", "files")
    ranges = pd.Series(days).groupby(pd.read_csv("files/folds.csv").fold).agg(["min", "max"])
    assert ranges.index.tolist() == [-1, 0, 1, 2]
    assert (ranges["max"].to_numpy()[:-1] < ranges["min"].to_numpy()[1:]).all()


def refit_saved_recipe(*arguments, **options):
    recipe_options = ["--recipe", "model/recipe.yaml", "--no-tracking", "--out", "next"]
    return run_cli("fit", "train.csv", "--target", "y", *recipe_options, *arguments, **options)


def read_report(directory):
    return json.loads(Path(directory, "autostack.json").read_text())["summary"]


@pytest.mark.parametrize("flag", ["--group", "--time-column"])
@pytest.mark.slow
def test_saved_recipe_reuses_options_unless_flags_override_them(flag):
    table, y = make_table()
    table.assign(y=y, first=np.arange(300) % 20, second=np.arange(300) % 23).to_csv("train.csv", index=False)
    run_quick_fit("--drop", "x2", flag, "first", "--metric", "log_loss")
    refit_saved_recipe()
    original, reused, key = read_report("model"), read_report("next"), flag[2:].replace("-", "_")
    assert (reused["metric"], reused["params"][key]) == ("log_loss", "first")
    assert reused["params"]["folds_fingerprint"] == original["params"]["folds_fingerprint"]
    assert {"x2", "c"} & {column["name"] for column in reused["columns"]} == {"c"}

    refit_saved_recipe("--drop", "c", flag, "second", "--metric", "roc_auc")
    overridden = read_report("next")
    assert (overridden["metric"], overridden["params"][key]) == ("roc_auc", "second")
    assert overridden["params"]["folds_fingerprint"] != original["params"]["folds_fingerprint"]
    assert {"x2", "c"} & {column["name"] for column in overridden["columns"]} == {"x2"}


@pytest.mark.slow
def test_saved_features_option_requires_trust():
    write_table()
    source = "def add_product(table):\n    return table.assign(product=table.x1 * table.x2)\n"
    Path("user_features.py").write_text(source)
    run_quick_fit("--features", "user_features.py:add_product")
    Path("user_features.py").write_text(f"open('executed', 'w').close()\n{source}")
    assert "--trust" in refit_saved_recipe(status=2).stderr and not Path("executed").exists()
    refit_saved_recipe("--trust")
    assert Path("executed").exists() and read_report("next")["params"]["features"] == "user_features.py:add_product"
