"""Extension from outside the package, through examples/plugin.py."""

import inspect
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, make_estimator, make_table, run_cli, write_table

import autostack
from autostack import InputError, Layer, Loss, Metric, Recipe, load, register_family, register_metric
from autostack.learners import FAMILIES
from autostack.utils.serialization import Serializable
from autostack.validation.metrics import METRICS

EXAMPLE = ROOT / "examples" / "plugin.py"


@pytest.fixture(autouse=True)
def restore_registries():
    registries = [(registry, dict(registry)) for registry in (FAMILIES, METRICS, Serializable.registry)]
    yield
    for registry, original in registries:
        registry.clear()
        registry.update(original)


@pytest.fixture
def imported_plugin():
    runpy.run_path(EXAMPLE, run_name="example_plugin")


@pytest.fixture
def plugin_python_path():
    """A PYTHONPATH on which the example is an installed distribution with an entry point."""
    metadata = Path("site/example_plugin-1.0.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: example-plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[autostack.plugins]\nexample = example_plugin\n")
    shutil.copy(EXAMPLE, "site/example_plugin.py")
    return os.pathsep.join([str(Path("site").resolve()), str(ROOT)])


def fit_model(members, **options):
    return make_estimator(recipe=Recipe([Layer(members)], folds=2), **options).fit(*make_table())


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_example_fits_saves_and_loads(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
    model = load("plugin-model")
    assert model.metric == "spherical" and 0.9 < model.score_ < 1
    assert model.leaderboard_.set_index("family").weight["centroid"] == 0.5


def test_minimal_family_works_in_trials_deeper_layers_refits_and_as_combiner(imported_plugin):
    recipe = Recipe([Layer(["centroid", "linear"], trials=2)], combiner="centroid", folds=3, refit=True)
    model = make_estimator(recipe=recipe, metric="SPHERICAL").fit(*make_table())
    assert model.leaderboard_.query("layer == 2").family.tolist() == ["centroid"]
    assert model.score(*make_table(seed=1)) > 0.8
    with pytest.raises(InputError, match="Did you mean 'temperature'"):
        Layer([{"family": "centroid", "params": {"temprature": 1}}])


@pytest.mark.slow
def test_missing_plugin_is_named_in_a_fresh_process(imported_plugin):
    fit_model(["centroid"]).save("family-model")
    fit_model(["linear"], metric="spherical").save("metric-model")
    write_table()
    output = run_python(
        "import sys, time\n"
        "from autostack.cli.app import run_command\n"
        "sys.stderr = sys.stdout\n"
        "for command in [\n"
        "    'predict family-model train.csv --out a.csv',\n"
        "    'fit train.csv --target y --recipe family-model/recipe.yaml --no-tracking',\n"
        "    'evaluate metric-model train.csv',\n"
        "    'predict metric-model train.csv --out b.csv',\n"
        "]:\n"
        "    print('status', run_command(command.split(), time.monotonic()), end='|')\n"
    )
    load_output, recipe_output, evaluate_output, predict_output, _ = output.split("|")
    assert "needs the plug-in 'example_plugin'" in load_output
    assert "no family 'centroid'" in recipe_output and "import the plug-in" in recipe_output
    assert "no metric 'spherical'" in evaluate_output and "import the plug-in" in evaluate_output
    assert predict_output.endswith("status 0") and Path("b.csv").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("member", ["centroid", "linear"], ids=["family-lookup", "metric-lookup"])
def test_command_line_loads_entry_points(member, plugin_python_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", plugin_python_path)
    write_table()
    Path("recipe.yaml").write_text(f"{{layers: [{{members: [{member}]}}], folds: 2}}")
    options = ["--recipe", "recipe.yaml", "--metric", "spherical", "--out", "model", "--no-tracking"]
    run_cli("fit", "train.csv", "--target", "y", *options, in_subprocess=True)
    if member == "centroid":
        assert "spherical" in run_cli("evaluate", "model", "train.csv", in_subprocess=True).stdout
    else:
        assert load("model").metric == "spherical"


@pytest.mark.slow
def test_dask_workers_load_entry_points(plugin_python_path, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.syspath_prepend(Path("site").resolve())  # spawned workers inherit sys.path
    monkeypatch.setitem(sys.modules, "example_plugin", None)  # so that the import below is undone
    del sys.modules["example_plugin"]
    __import__("example_plugin")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        is_imported = "'example_plugin' in __import__('sys').modules"
        assert list(client.run(eval, is_imported).values()) == [False]
        model = fit_model(["centroid"], cluster=client)
        assert list(client.run(eval, is_imported).values()) == [True]
    np.testing.assert_allclose(model.oof_, fit_model(["centroid"]).oof_)


def test_builtin_names_cannot_be_registered_and_plugin_names_can_be_replaced(imported_plugin):
    family, metric = FAMILIES["centroid"], METRICS["spherical"]
    with pytest.raises(InputError, match="'linear': a built-in family"):
        register_family(replace(family, name="linear"))
    for name in ["RMSE", "auc", "map@7", "custom"]:
        with pytest.raises(InputError, match=f"'{name}': a built-in metric"):
            register_metric(replace(metric, name=name))
    runpy.run_path(EXAMPLE, run_name="example_plugin")
    assert FAMILIES["centroid"] is not family and METRICS["spherical"] is not metric


def test_metric_misuse_is_explained():
    with pytest.raises(InputError, match="no loss 'logg'"):
        Loss("logg")
    with pytest.raises(InputError, match="must be a Loss"):
        register_metric(Metric("mine", max, "log"))
    with pytest.raises(InputError, match="register_metric"):
        fit_model(["linear"], metric=Metric("mine", max, Loss("log")))


@pytest.mark.parametrize("name", ["FitContext", "Layer", "LearnerFamily", "Metric", "Recipe"])
def test_docstring_lists_every_parameter(name):
    documented = getattr(autostack, name)
    parameters = getattr(documented, "model_fields", None) or inspect.signature(documented).parameters
    assert [parameter for parameter in parameters if f" {parameter}: " not in documented.__doc__] == []
    assert ">>>" in documented.__doc__


@pytest.mark.slow
def test_new_builtin_family_needs_one_file_and_discovery_imports_no_learner_library():
    shutil.copytree(ROOT / "autostack", "autostack")
    Path("autostack/learners/new_family.py").write_text(
        "from autostack.learners.family import LearnerFamily\nFAMILY = LearnerFamily('new', print, {})\n"
    )
    output = run_python("import sys, autostack.learners as learners; print(*learners.FAMILIES); print(*sys.modules)")
    family_names, module_names = map(str.split, output.splitlines())
    assert sorted(family_names) == sorted([*FAMILIES, "new"])
    assert not {"jax", "lightgbm", "optuna", "sklearn", "treelite", "xgboost"} & set(module_names)
