"""Write the models that later releases must still open, with the predictions that they must reproduce.

Run it with a release on the path, once per model format: `python write_fixtures.py format-N`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import yaml

import autostack

COMMAND = [sys.executable, "-m", "autostack"]
TARGETS = ["price", "sold", "grade", "rare"]
FEATURE_SOURCE = "def add_initial(table):\n    return table.assign(initial=table.colour.str[0], area=table.east**2)\n"
BOOSTER = {"family": "lightgbm", "params": {"rounds": 12, "learning_rate": 0.3, "num_leaves": 6}}
ENGINEERED_BOOSTER = BOOSTER | {"view": "engineered", "transform": "log"}
SMALL_FAMILIES = [
    {"family": "xgboost", "params": {"rounds": 6, "max_depth": 3, "learning_rate": 0.3}},
    {"family": "extra_trees", "params": {"n_estimators": 3, "max_depth": 4}},
    {"family": "adaboost", "params": {"n_estimators": 4}},
    {"family": "mlp", "params": {"width": 8, "depth": 2, "epochs": 4, "embed_numbers": True}},
    {"family": "linear", "params": {"knots": 3}},
    "kernel_ridge",
]


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    words = ["late", "broken", "fine", "box", "again", "quick", "refund", "thanks"]
    table = pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000 * seed + 1,
            "east": rng.random(row_count).round(4),
            "north": rng.random(row_count).round(4),
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "shop": [f"shop{number}" for number in rng.integers(40, size=row_count)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=row_count), "D"),
            "note": [" ".join(rng.choice(words, 4)) for _ in range(row_count)],
        }
    )
    signal = 2 * np.sin(14 * table.east) * np.sin(14 * table.north) + table.east + (table.colour == "red")
    signal += table.note.str.contains("broken") + 0.1 * rng.normal(size=row_count)
    table.loc[::17, "colour"] = None
    return table.assign(
        price=np.exp(signal / 2).round(3),
        sold=np.where(signal > 1.2, "yes", "no"),
        grade=np.digitize(signal, [0.7, 1.8]),
        rare=np.arange(row_count) == 3,
    )


def run_cli(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def get_fit_arguments(name, targets, recipe, train="train.csv", drop=()):
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"folds": 2} | recipe))
    dropped = ",".join([*(column for column in TARGETS if column not in targets), *drop])
    arguments = ["fit", train, "--target", ",".join(targets), "--drop", dropped, "--recipe", f"{name}.yaml"]
    return [*arguments, "--time-limit", "none", "--out", name]


def fit_model(name, targets, recipe, *options, **keywords):
    run_cli(*get_fit_arguments(name, targets, recipe, **keywords), "--no-tracking", *options)


def write_models():
    regression = {"layers": [{"members": [ENGINEERED_BOOSTER, "linear"]}], "combiner": "mean", "refit": True}
    fit_model("regression", ["price"], regression, "--metric", "rmsle", train="large.csv")
    second_layer = {"members": [BOOSTER], "start_from_below": True, "keep": "always"}
    fit_model("two-layers", ["grade"], {"layers": [{"members": SMALL_FAMILIES}, second_layer]}, "--metric", "qwk")
    fit_model("families", ["price"], {"layers": [{"members": SMALL_FAMILIES}], "combiner": "mean", "refit": True})
    fit_model("several-targets", ["sold", "rare"], {"layers": [{"members": [BOOSTER]}]}, "--metric", "f1")
    estimator = {"estimator": "sklearn.tree.DecisionTreeClassifier", "params": {"max_depth": 3}}
    Path("features.py").write_text(FEATURE_SOURCE)
    fit_model("user-code", ["sold"], {"layers": [{"members": [estimator]}]}, "--features", "features.py:add_initial")
    run_cli(*get_fit_arguments("logged", ["sold"], {"layers": [{"members": [BOOSTER]}]}, drop=["note"]))
    run_cli("distill", "logged", "train.csv", "--out", "student", "--time-limit", 5, "--no-tracking")
    fit_model("linear", ["sold"], {"layers": [{"members": ["linear"]}]})
    fit_model("external", ["sold"], {"layers": [{"members": [BOOSTER | {"view": "engineered"}]}]})
    run_cli("predictions", "external", "--test", "test.csv", "--out", "files")
    files = ["--oof", "files/stack.oof.csv", "--test", "files/stack.test.csv"]
    run_cli("blend", "logged", "linear", *files, "--out", "blend", "--no-tracking")
    return ["regression", "two-layers", "families", "several-targets", "user-code", "logged", "student", "blend"]


def write_expected(name):
    model, test = autostack.load(name, trust=True), pd.read_csv("test.csv")
    is_classifier = hasattr(model, "predict_proba")
    outputs = model.predict_proba(test) if is_classifier else model.predict_interval(test, 0.8)
    expected = {"predictions": model.predict(test).tolist(), "outputs": np.asarray(outputs).tolist()}
    expected |= {"score": model.score_, "members": model.leaderboard_.name.tolist()}
    expected["oof_sum"] = float(np.nansum(np.square(model.oof_)))
    Path(name, "expected.json").write_text(json.dumps(expected) + "\n")


def write_interrupted_checkpoint():
    """Kill a fit after its first member; importing JAX keeps the second one running until then."""
    recipe = {"layers": [{"members": [BOOSTER, SMALL_FAMILIES[3]]}], "combiner": "mean"}
    arguments = [*get_fit_arguments("interrupted", ["sold"], recipe), "--no-tracking"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while "layer 1  lightgbm" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)


def export_run(output_directory):
    """Store the run's contents, not its database, which holds absolute paths and one MLflow version's schema."""
    run_id = autostack.load("logged").run_id_
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    data = mlflow.get_run(run_id).data
    tags = {key: value for key, value in data.tags.items() if key.startswith("autostack.")}
    model_directory = Path(mlflow.artifacts.download_artifacts(f"runs:/{run_id}/model"))
    description = yaml.safe_load((model_directory / "MLmodel").read_text())
    description["flavors"]["python_function"].pop("code")
    contents = {"params": data.params, "metrics": data.metrics, "tags": tags, "MLmodel": description}
    (output_directory / "run.json").write_text(json.dumps(contents, indent=1) + "\n")


def main():
    output_directory = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        for name, row_count, seed in [("train", 150, 0), ("large", 700, 1), ("test", 12, 2)]:
            make_table(row_count, seed).to_csv(f"{name}.csv", index=False)
        names = write_models()
        for name in names:
            write_expected(name)
        write_interrupted_checkpoint()
        for name in [*names, "interrupted"]:
            ignored = shutil.ignore_patterns("report.html", "leaderboard.csv", ".autostack.lock")
            shutil.copytree(name, output_directory / name, ignore=ignored)
        for name in ("train.csv", "test.csv", "interrupted.yaml"):
            shutil.copy(name, output_directory)
        export_run(output_directory)


if __name__ == "__main__":
    main()
