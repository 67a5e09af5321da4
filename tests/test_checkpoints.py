import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COMMAND,
    QUICK_RECIPE,
    make_estimator,
    make_table,
    predict_outputs,
    run_cli,
    run_cli_json,
    write_table,
    write_to_full_disk,
)

from autostack import InputError, Layer, Recipe, load
from autostack.execution import executor
from autostack.search.state import SearchState
from autostack.storage import checkpoints, directory
from autostack.storage.format_1 import upgrade_index
from autostack.utils.serialization import read_object

FIT_ARGUMENTS = ["fit", "train.csv", "--target", "y", "--out", "m", "--no-tracking"]
REFIT_RECIPE = Recipe([Layer([*QUICK_RECIPE.layers[0].members, "kernel_ridge"], repeats=2)], folds=3, refit=True)


def get_finished_candidates(progress):
    return set(re.findall(r"layer 1  (.+)  ", progress))


def interrupt_fit(signal_number):
    """Signal a long fit once it has reported three candidates, and return its exit status and their names."""
    command, names = [*COMMAND, *FIT_ARGUMENTS, "--time-limit", "600"], set()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while len(names) < 3:
            line = process.stderr.readline()
            assert line
            names |= {name.partition(",")[0] for name in get_finished_candidates(line)}
        process.send_signal(signal_number)
        return process.wait(30), names


@pytest.mark.slow
def test_sigint_saves_the_best_model_so_far():
    write_table()
    status, names = interrupt_fit(signal.SIGINT)
    assert status == 130
    assert names <= set(load("m").leaderboard_.name)


@pytest.mark.slow
def test_killed_fit_resumes_and_refuses_changed_data():
    write_table()
    _, names = interrupt_fit(signal.SIGKILL)
    write_table(seed=1)
    assert "its data" in run_cli(*FIT_ARGUMENTS, "--resume", status=2).stderr
    write_table()
    assert not names & get_finished_candidates(run_cli(*FIT_ARGUMENTS, "--resume", "--time-limit", 5).stderr)
    assert names <= set(load("m").leaderboard_.name)
    assert not Path("m/autostack-checkpoint").exists()


@pytest.mark.slow
def test_resume_adds_candidates_to_a_finished_fit():
    write_table(rows=2000)
    first = run_cli_json(*FIT_ARGUMENTS, "--time-limit", 1)
    second = run_cli_json(*FIT_ARGUMENTS, "--time-limit", 5, "--resume")
    assert {row["name"] for row in first["leaderboard"]} < {row["name"] for row in second["leaderboard"]}
    assert run_cli_json("evaluate", "m", "train.csv")["score"] > 0.9


@pytest.mark.slow
def test_warm_start_adds_candidates_and_refuses_changed_data(capsys):
    table, y = make_table(rows=2000)
    model = make_estimator(recipe="default", time_limit=1, warm_start=True).fit(table, y)
    first_names = set(model.leaderboard_.query("layer == 1").name)
    model.set_params(time_limit=5, verbose=True).fit(table, y)
    assert first_names < set(model.leaderboard_.query("layer == 1").name)
    assert not first_names & get_finished_candidates(capsys.readouterr().err)
    with pytest.raises(InputError, match="Cannot resume the previous fit: its data"):
        model.fit(table.assign(x1=-table.x1), y)


@pytest.fixture(scope="module")
def uninterrupted_outputs():
    table, y = make_table()
    return predict_outputs(make_estimator(recipe=REFIT_RECIPE).fit(table, y), table)


@pytest.fixture
def refit_arguments():
    write_table()
    Path("refit.yaml").write_text(REFIT_RECIPE.to_yaml())
    return [*FIT_ARGUMENTS, "--recipe", "refit.yaml", "--time-limit", "none"]


def test_checkpoints_record_refits(refit_arguments, uninterrupted_outputs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(directory, "write_object", write_to_full_disk)
        run_cli(*refit_arguments, status=2)
    candidates = [read_object(path, False, upgrade_index)[1] for path in Path("m").glob("*/*.bag")]
    assert not get_finished_candidates(run_cli(*refit_arguments, "--resume").stderr)
    members = set(load("m").leaderboard_.query("weight > 0").name)
    assert members and members <= {candidate.name for candidate in candidates if candidate.is_refitted}
    np.testing.assert_allclose(predict_outputs(load("m"), make_table()[0]), uninterrupted_outputs, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_kill_at_a_random_time_resumes_to_the_same_model(seed, refit_arguments, uninterrupted_outputs):
    """Odd seeds kill while the model is being saved, and even ones at any time after the first checkpoint."""
    pattern, max_delay = ("*.bin", 0.006) if seed % 2 else ("*/[0-9a-f]*.bag", 0.4)
    with subprocess.Popen([*COMMAND, *refit_arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not list(Path("m").glob(pattern)):
            time.sleep(0.001)
        time.sleep(np.random.default_rng(seed).uniform(0, max_delay))
        process.kill()
        finished_before = get_finished_candidates(process.stderr.read().decode())
    finished_after = get_finished_candidates(run_cli(*refit_arguments, "--resume").stderr)
    assert not finished_before & finished_after and len(finished_after) < 6
    np.testing.assert_allclose(predict_outputs(load("m"), make_table()[0]), uninterrupted_outputs, atol=0.02)


def interrupt_after(monkeypatch, method_name, call_count):
    """Raise KeyboardInterrupt, as Ctrl-C does, once the search has called this method of its state often enough."""
    method, calls = getattr(SearchState, method_name), []

    def call_then_interrupt(*arguments):
        method(*arguments)
        calls.append(arguments)
        if len(calls) == call_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(SearchState, method_name, call_then_interrupt)


@pytest.fixture
def fitted_folds(monkeypatch):
    """The (family, fold) of each task that runs."""
    run_fold_task, folds = executor.run_fold_task, []

    def record_task(task, is_cancelled):
        folds.append((task.config.family_name, task.fold))
        return run_fold_task(task, is_cancelled)

    monkeypatch.setattr(executor, "run_fold_task", record_task)
    return folds


def fit_layers(*layers, options=(), status=0):
    write_table()
    Path("layers.yaml").write_text(Recipe([Layer(members, keep="always") for members in layers], folds=4).to_yaml())
    arguments = [*FIT_ARGUMENTS, "--recipe", "layers.yaml", "--jobs", 1, "--time-limit", 600, *options]
    return run_cli(*arguments, status=status, warning="Interrupted|keeps its finished model|is damaged")


def assert_same_oof_as_a_new_fit(*layers):
    resumed = load("m")
    fit_layers(*layers)
    np.testing.assert_allclose(resumed.oof_, load("m").oof_, atol=1e-6)


def test_resume_fits_only_the_unfinished_folds(monkeypatch, fitted_folds):
    monkeypatch.setattr(checkpoints, "_MIN_FOLD_SECONDS", 0)
    interrupt_after(monkeypatch, "record_fold_results", 7)
    fit_layers(["linear", "lightgbm"], status=130)
    fitted_folds.clear()
    fit_layers(["linear", "lightgbm"], options=["--resume"])
    assert fitted_folds == [("lightgbm", 3)]
    assert_same_oof_as_a_new_fit(["linear", "lightgbm"])


def test_new_fit_does_not_discard_an_unfinished_one(monkeypatch):
    interrupt_after(monkeypatch, "record_result", 1)
    fit_layers(["linear", "tree"], status=130)
    assert "--resume" in fit_layers(["linear", "tree"], status=2).stderr
    assert len(list(Path("m").glob("*/*.bag"))) == 1


def test_interrupted_fit_leaves_a_finished_model_unchanged(monkeypatch):
    fit_layers(["lightgbm"])
    interrupt_after(monkeypatch, "record_result", 1)
    assert "Model: m/autostack-checkpoint/model" in fit_layers(["linear", "tree"], status=130).stdout
    assert list(load("m").leaderboard_.name) == ["lightgbm"]
    assert list(load("m/autostack-checkpoint/model").leaderboard_.name) == ["linear"]
    fit_layers(["linear", "tree"], options=["--resume"])
    assert set(load("m").leaderboard_.name) == {"linear", "tree"}


@pytest.mark.slow
def test_damaged_checkpoint_is_fitted_again_with_the_layers_that_read_it(monkeypatch, fitted_folds):
    layers = ["lightgbm", "tree"], ["linear"]
    interrupt_after(monkeypatch, "record_result", 3)
    fit_layers(*layers, status=130)
    path = next(each for each in Path("m").glob("*/*.bag") if read_object(each, False, upgrade_index)[1].name == "tree")
    path.write_bytes(path.read_bytes()[:100])
    fitted_folds.clear()
    assert f"{path.name} is damaged" in fit_layers(*layers, options=["--resume"]).stderr
    assert [family for family, _ in fitted_folds[:8]] == 4 * ["tree"] + 4 * ["linear"]
    assert_same_oof_as_a_new_fit(*layers)


def test_second_fit_into_a_busy_directory_is_refused(monkeypatch):
    record_result, messages = SearchState.record_result, []

    def start_second_fit(*arguments):
        messages.append(run_cli(*FIT_ARGUMENTS, "--time-limit", 1, status=2).stderr)
        record_result(*arguments)

    monkeypatch.setattr(SearchState, "record_result", start_second_fit)
    fit_layers(["linear"])
    assert "in use by another" in messages[0] and list(load("m").leaderboard_.name) == ["linear"]
