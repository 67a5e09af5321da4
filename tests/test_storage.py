import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    make_estimator,
    make_table,
    run_cli,
    run_cli_json,
    write_table,
    write_to_full_disk,
)

from autostack import InputError, load
from autostack.storage import directory

FIT_ARGUMENTS = ["fit", "train.csv", "--target", "y", "--out", "m", "--no-tracking"]


@pytest.fixture(scope="module")
def fitted_model():
    return make_estimator().fit(*make_table())


@pytest.fixture
def saved(fitted_model):
    fitted_model.save("model")
    return fitted_model, make_table()[0]


def test_moved_read_only_model_loads(saved):
    model, table = saved
    moved = Path(shutil.move("model", "mon modèle à moi"))
    for path in [*moved.iterdir(), moved]:
        path.chmod(0o555)
    loaded = load(moved)
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    np.testing.assert_array_equal(loaded.oof_, model.oof_)
    assert loaded.score_ == model.score_ and loaded.leaderboard_.equals(model.leaderboard_)


@pytest.mark.parametrize("pattern", ["autostack.json", "*-model-*", "*-evidence-*"])
@pytest.mark.parametrize("damage", ["emptied", "flipped"])
def test_damaged_file_is_named(saved, pattern, damage):
    path = next(Path("model").glob(pattern))
    content = bytearray(path.read_bytes())
    content[0 if pattern.endswith("json") else len(content) * 2 // 3] ^= 1
    path.write_bytes(b"" if damage == "emptied" else content)
    with pytest.raises(InputError, match=path.name):
        load("model")


@pytest.mark.parametrize("key", ["format", "version", "parts", "summary", "parts.evidence", "summary.targets"])
def test_manifest_without_a_key_is_named(saved, key):
    path, (parent, _, name) = Path("model/autostack.json"), key.rpartition(".")
    fields = json.loads(path.read_text())
    del (fields[parent] if parent else fields)[name]
    path.write_text(json.dumps(fields))
    with pytest.raises(InputError, match=f"autostack.json is damaged.*{name}"):
        load("model")


def test_empty_checkpoint_state_is_named():
    write_table()
    Path("m/autostack-checkpoint").mkdir(parents=True)
    Path("m/autostack-checkpoint/state.json").touch()
    assert "state.json is damaged" in run_cli(*FIT_ARGUMENTS, "--resume", status=2).stderr


def test_predict_and_evaluate_do_not_read_the_evidence_part(saved):
    model, table = saved
    write_table()
    next(Path("model").glob("*-evidence-*")).unlink()
    run_cli("predict", "model", "train.csv", "--out", "predictions.csv")
    assert Path("predictions.csv").read_text().split()[1:] == model.predict(table).tolist()
    assert run_cli_json("evaluate", "model", "train.csv")["score"] > 0.9
    with pytest.raises(InputError, match="evidence.* is damaged or missing"):
        load("model")


def test_newer_format_names_both_versions(saved):
    path = Path("model/autostack.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=f"format 99.*format {directory.FORMAT_VERSION}"):
        load("model")


def test_full_disk_leaves_the_earlier_model_intact(saved, monkeypatch):
    model, table = saved
    file_names = sorted(os.listdir("model"))
    monkeypatch.setattr(directory, "write_object", write_to_full_disk)
    with pytest.raises(OSError, match="No space"):
        make_estimator().fit(*make_table(seed=1)).save("model")
    assert sorted(os.listdir("model")) == file_names
    np.testing.assert_array_equal(load("model").predict_proba(table), model.predict_proba(table))
