"""Models, checkpoints and runs saved by released versions. tests/saved/write_fixtures.py wrote them."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, predict_outputs, run_cli, run_cli_json

from autostack import InputError, compare, load
from autostack.storage import checkpoints  # noqa: F401  (registers its saved type)
from autostack.storage.directory import load_result
from autostack.utils.serialization import FORMAT_VERSION, Serializable

SAVED = ROOT / "tests/saved"
FORMAT_1 = SAVED / "format-1"
TEST_TABLE = pd.read_csv(FORMAT_1 / "test.csv")
FIT_ARGUMENTS = ["fit", FORMAT_1 / "train.csv", "--target", "sold", "--drop", "price,grade,rare"]
# A user's estimator is saved with the scikit-learn version that fitted it.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_matches_fixture(model, directory):
    expected = json.loads((directory / "expected.json").read_text())
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(model.predict_proba(TEST_TABLE), expected["outputs"], rtol=0, atol=1e-6)
        assert model.predict(TEST_TABLE).tolist() == expected["predictions"]
    else:
        np.testing.assert_allclose(model.predict_interval(TEST_TABLE, 0.8), expected["outputs"], rtol=0, atol=1e-6)
        np.testing.assert_allclose(model.predict(TEST_TABLE), expected["predictions"], rtol=0, atol=1e-6)
    assert (model.score_, model.leaderboard_.name.tolist()) == (expected["score"], expected["members"])
    assert np.nansum(np.square(model.oof_)) == pytest.approx(expected["oof_sum"])


@pytest.mark.parametrize(
    "directory", [path.parent for path in sorted(SAVED.glob("*/*/expected.json"))], ids=lambda path: path.name
)
def test_released_model_predicts_the_same_after_load_and_after_saving_again(directory):
    model = load(directory, trust=directory.name == "user-code")
    assert_matches_fixture(model, directory)
    model.save("upgraded")
    assert_matches_fixture(load("upgraded", trust=directory.name == "user-code"), directory)


@pytest.mark.parametrize("directory", sorted(SAVED.glob("format-1-*")), ids=lambda path: path.name)
def test_model_saved_before_optional_fields_existed_predicts_the_same(directory):
    table, model = pd.read_csv(directory / "rows.csv"), load(directory)
    expected = table.filter(like="expected").to_numpy().squeeze()
    np.testing.assert_allclose(predict_outputs(model, table), expected, rtol=1e-4, atol=1e-5)
    assert len(model.leaderboard_) and np.isfinite(model.oof_).any()


def test_fixtures_contain_every_class_of_format_1():
    class_names = set()

    def collect_class_name(node):
        class_names.add("Foreign" if "foreign" in node else node.get("record"))
        return node

    for path in FORMAT_1.glob("*/*.bin"):
        json.loads(zipfile.ZipFile(path).read("index.json"), object_hook=collect_class_name)
    abstract_classes = {"Column", "Step", "Predictor"}
    assert len(class_names - {None} | abstract_classes) == 49


def test_saved_types_match_the_snapshot_of_their_format():
    """To change a type id or a field, raise FORMAT_VERSION, and add a migration and the new format's snapshot."""
    types = {
        type_id: [field.name for field in dataclasses.fields(saved_type)]
        for type_id, saved_type in Serializable.registry.items()
        if saved_type.__module__.startswith("autostack.")
    }
    assert types == json.loads((SAVED / f"format-{FORMAT_VERSION}-types.json").read_text())


def test_released_user_code_requires_trust():
    with pytest.raises(InputError, match="trust"):
        load(FORMAT_1 / "user-code")


@pytest.mark.slow
def test_released_checkpoint_resumes_without_refitting_its_candidate():
    shutil.copytree(FORMAT_1 / "interrupted", "model")
    Path("interrupted.yaml").write_text((FORMAT_1 / "interrupted.yaml").read_text() + "description: reworded\n")
    options = ["--recipe", "interrupted.yaml", "--time-limit", "none", "--no-tracking", "--resume"]
    progress = run_cli(*FIT_ARGUMENTS, *options).stderr
    assert "layer 1  mlp" in progress and "layer 1  lightgbm" not in progress
    assert set(load("model").leaderboard_.query("weight > 0").name) == {"lightgbm", "mlp"}


def restore_released_run():
    contents = json.loads((FORMAT_1 / "run.json").read_text())
    shutil.copytree(FORMAT_1 / "logged", "package/data/model")
    Path("package/MLmodel").write_text(yaml.safe_dump(contents["MLmodel"]))
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    experiment_id = client.create_experiment("autostack", Path("mlruns").resolve().as_uri())
    run_id = client.create_run(experiment_id, tags=contents["tags"], run_name="released").info.run_id
    params = [mlflow.entities.Param(*item) for item in contents["params"].items()]
    client.log_batch(run_id, [mlflow.entities.Metric(*item, 0, 0) for item in contents["metrics"].items()], params)
    model_id = client.create_logged_model(experiment_id, "model", run_id).model_id
    client.log_model_artifacts(model_id, "package")
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(model_id, 0)])
    client.set_terminated(run_id)
    return run_id


@pytest.mark.slow
def test_released_run_loads_serves_compares_pairs_and_blends_with_a_new_run():
    released_id = restore_released_run()
    released = load(released_id)
    assert_matches_fixture(released, FORMAT_1 / "logged")
    assert mlflow.pyfunc.load_model("package").predict(TEST_TABLE).tolist() == released.predict(TEST_TABLE).tolist()

    Path("linear.yaml").write_text("{layers: [{members: [linear]}], folds: 2}")
    new_id = run_cli_json(*FIT_ARGUMENTS, "--drop", "note", "--recipe", "linear.yaml")["run_id"]
    runs = compare()
    assert set(runs.run_id) == {released_id, new_id} and runs.group.tolist() == [1, 1]
    assert 0 < runs.p_value[1] <= 1
    assert [set(settings) - {"jobs"} for settings in runs.settings] == [{"recipe", "time_limit"}] * 2

    blend = run_cli_json("blend", released_id, new_id, "--out", "blend", "--no-tracking")
    assert {row["name"] for row in blend["leaderboard"]} == {f"{released_id}/lightgbm", f"{new_id}/linear"}
    assert load("blend").predict_proba(TEST_TABLE).shape == (12, 2)


@pytest.mark.slow
def test_released_model_is_logged_without_its_sample_rows():
    shutil.copytree(FORMAT_1 / "logged", "model")
    run_id, original = run_cli("log", "model").stdout.strip(), load_result(FORMAT_1 / "logged").model
    run = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}").get_run(run_id)
    released_run = json.loads((FORMAT_1 / "run.json").read_text())
    assert run.data.params == released_run["params"]
    assert json.loads(run.data.tags["autostack.pairing"]) == json.loads(released_run["tags"]["autostack.pairing"])

    (model_path,) = Path("mlruns").glob("**/data/model/*.bin")
    sample = original.background["east"].tobytes()
    assert sample in (FORMAT_1 / "logged" / model_path.name).read_bytes() and sample not in model_path.read_bytes()
    assert load_result(model_path.parent).model.background == {}
    assert load(model_path.parent).predict(TEST_TABLE).tolist() == load("model").predict(TEST_TABLE).tolist()
    assert_matches_fixture(load(run_id), FORMAT_1 / "logged")
    assert len(load(run_id).explain(TEST_TABLE, rows=1, time_limit=0).contributions) == 1
