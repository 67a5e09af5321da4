"""The README's commands, the examples, and installation outside the checkout."""

import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write_table

from autostack import load
from autostack.stacking.recipe import get_builtin_recipes

pytestmark = pytest.mark.slow

README_LINES = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()


def run_process(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def checkout(monkeypatch):
    """A git repository with a copy of the working tree."""
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it could shadow the installed package
    ignored = [line.strip("/\n") for line in (ROOT / ".gitignore").read_text().splitlines() if not line.startswith("/")]
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".git", *ignored))
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    run_process("bash", "-c", commit, cwd="source")
    return Path("source").resolve()


def install_package(requirement):
    """Install into a new environment, `.venv`, which takes only the dependencies from the current one."""
    run_process(sys.executable, "-m", "venv", "--without-pip", ".venv")
    packages = run_process(".venv/bin/python", "-c", "import site; print(site.getsitepackages()[0])").strip()
    Path(packages, "dependencies.pth").write_text(site.getsitepackages()[0])
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run_process(".venv/bin/python", "-m", "pip", "install", *options, requirement)
    assert run_process(".venv/bin/python", "-c", "import autostack; print(autostack.__file__)").startswith(packages)


def test_readme_commands_run_from_installed_wheel(checkout):
    run_process(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", checkout)
    install_package(next(Path("dist").glob("*.whl")))
    shutil.copytree(checkout / "examples", "examples")
    shutil.rmtree(checkout)
    start = README_LINES.index("pip install .")
    assert README_LINES[start - 1] == "python3 -m venv .venv && . .venv/bin/activate"
    run_process("bash", "-c", " && ".join([". .venv/bin/activate", *README_LINES[start + 1 : start + 3]]))
    model = load("model")
    leaderboard = model.leaderboard_
    assert leaderboard.layer.max() == 2 and leaderboard.repeats.max() >= 2 and leaderboard.trial.notna().any()
    assert model.run_id_ and model.score_ > 0.8
    commands = [line for line in README_LINES if re.match(r"autostack \w+ model|autostack compare", line)]
    assert len(commands) >= 3
    for command in commands:
        run_process("bash", "-c", f". .venv/bin/activate && {command}")


def test_git_install_includes_recipes_and_fits(checkout):
    install_package(f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    installed_recipes = {path.stem for path in Path(".venv").glob("lib/*/site-packages/autostack/recipes/*.yaml")}
    assert installed_recipes == set(get_builtin_recipes())
    write_table()
    run_process(".venv/bin/autostack", "fit", "train.csv", "--target", "y", "--recipe", "gbdt", "--no-tracking")
    assert load("model").score_ > 0.8


def test_python_example_runs():
    assert "hours" in run_process(sys.executable, ROOT / "examples/in_python.py")


def test_monthly_example_promotes_the_challenger():
    assert "The champion is february" in run_process(sys.executable, ROOT / "examples/monthly.py")


def test_related_example_names_its_features():
    assert "(orders.spend" in run_process(sys.executable, ROOT / "examples/related.py")


def test_bagging_reduces_variance_and_boosting_reduces_bias():
    options = ["--methods", 6, "--draws", 5, "--rows", 400]
    lines = run_process(sys.executable, ROOT / "examples/which_ensemble.py", *options).splitlines()
    rows = {cells[1]: cells for cells in ([cell.strip(" %") for cell in line.split("|")] for line in lines[2:])}
    assert float(rows["bagged trees"][6]) < -50
    assert abs(float(rows["bagged linear"][6])) < 15
    assert float(rows["boosted stumps"][5]) < -50
