import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    """Each test has its own working directory, and so its own MLflow store."""
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real tables are not beside this checkout")
    return SHARED
