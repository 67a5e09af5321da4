"""A logged model under MLflow's own request parsing, without a server process."""

import io
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_cli
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, Schema

from autostack import AutoStackWarning
from autostack.storage.manifest import read_manifest
from autostack.tracking.packaging import add_model, create_package

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
CODES, LEVELS = ["007", "7", "A1", "070"], ["None", "Mild", "Severe", None]


def make_rows(row_count, seed):
    random = np.random.default_rng(seed)
    codes, levels, days = (
        random.integers(4, size=row_count),
        random.integers(4, size=row_count),
        random.integers(700, size=row_count),
    )
    amounts, rates = random.normal(size=row_count).round(3), random.integers(100, size=row_count)
    table = pd.DataFrame(
        {"amount": amounts, "code": np.take(CODES, codes), "level": [LEVELS[index] for index in levels]}
    )
    table["rate"], table["day"] = (
        [f"{rate}%" for rate in rates],
        pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"),
    )
    table.loc[random.random(row_count) < 0.1, "amount"] = np.nan
    return table, pd.Series(amounts + 3 * codes - 2 * levels + rates / 20 + days / 100, name="y")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("serving")


@pytest.fixture(scope="module")
def model(directory):
    (model := make_estimator("regression").fit(*make_rows(400, 0))).save(directory / "model")
    create_package(directory / "package")
    add_model(directory / "package", directory / "model", read_manifest(directory / "model"), None)
    return model


@pytest.fixture(scope="module")
def served(model, directory):
    return mlflow.pyfunc.load_model(str(directory / "package"), suppress_warnings=True)


@pytest.fixture
def post(served, monkeypatch):
    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "true")  # as `scoring_server.init` does

    def post_request(body):
        content = (body, "text/csv") if isinstance(body, str) else (json.dumps(body), "application/json")
        response = scoring_server.invocations(*content, served, served.metadata.get_input_schema())
        return json.loads(response.response)["predictions"]

    return post_request


def make_requests(table):
    split, records = (json.loads(table.to_json(orient=orient, date_format="iso")) for orient in ("split", "records"))
    columns = {name: [record[name] for record in records] for name in table}
    epoch_records = [record | {"day": day.value // 10**6} for record, day in zip(records, table.day)]
    return [
        table.to_csv(index=False),
        {"dataframe_split": split},
        {"dataframe_records": epoch_records},
        *({key: rows} for key in ("instances", "inputs") for rows in (records, split["data"])),
        {"inputs": columns},
    ]


@pytest.mark.parametrize(("seed", "row_count"), [(1, 1), (2, 2), (3, 9), (4, 40)])
def test_prediction_does_not_depend_on_the_interface(model, served, post, directory, seed, row_count):
    table, _ = make_rows(40, seed)
    expected, rows = model.predict(table)[:row_count], table[:row_count]
    rows.to_csv("rows.csv", index=False)
    run_cli("predict", directory / "model", "rows.csv", "--out", "predictions.csv")
    np.testing.assert_allclose(pd.read_csv("predictions.csv").y, expected, atol=1e-5)
    retyped = rows.astype({"code": "category", "amount": object}).rename(columns=str.upper).assign(unused=1)
    for frame in (rows, retyped, rows.to_numpy()):
        np.testing.assert_allclose(served.predict(frame), expected, atol=1e-5)
    for body in make_requests(rows):
        np.testing.assert_allclose(post(body), expected, atol=1e-5, err_msg=str(body))


def test_csv_request_keeps_codes_and_levels_that_pandas_would_convert(model, post):
    rows = pd.DataFrame({"amount": 0.0, "code": ["007", "7", "7"], "level": ["None", "None", None], "rate": "5%"})
    expected = model.predict(rows := rows.assign(day="2022-03-01"))
    assert np.abs(np.diff(expected)).min() > 1
    np.testing.assert_allclose(post(rows.to_csv(index=False)), expected, atol=1e-5)
    texts = rows[:2].astype(str).to_dict("list")
    np.testing.assert_allclose(post({"inputs": texts}), expected[:2], atol=1e-5)


def test_invalid_request_gets_a_400_that_names_the_column(post):
    rows = make_rows(3, 1)[0]
    for invalid_rows, message in [
        (rows.assign(amount="abc"), "column 'amount'"),
        (rows.drop(columns="code"), "'code'"),
    ]:
        for body in make_requests(invalid_rows)[:4]:
            with pytest.raises(mlflow.MlflowException) as raised:
                post(body)
            assert raised.value.get_http_status_code() == 400 and message in raised.value.message.split("Error: ")[-1]


def test_pyfunc_outside_a_server_warns_as_the_estimator_does(model, served):
    rows = make_rows(3, 1)[0]
    with pytest.warns(AutoStackWarning, match="'amount'"):
        predictions = served.predict(rows.assign(amount=["abc", "1", "2"]))
    np.testing.assert_allclose(predictions, model.predict(rows.assign(amount=[np.nan, 1, 2])))


def test_signature_names_the_inputs_and_outputs(directory, model):
    signature = Model.load(str(directory / "package")).signature
    assert signature.inputs.required_input_names() == ["amount", "code", "level", "rate", "day"]
    assert signature.outputs == Schema([ColSpec("double", "y")])


@pytest.mark.slow
def test_requirements_include_the_imports_of_a_feature_file():
    Path("features.py").write_text("import click\n\ndef add(rows):\n    return rows.assign(z=rows.x1 * 2)\n")
    make_estimator(features="features.py:add").fit(*make_table(rows=60)).save("model")
    Path("package").mkdir()
    add_model(Path("package"), Path("model"), read_manifest(Path("model")), None)
    for name in ("requirements.txt", "conda.yaml"):
        assert f"click=={version('click')}" in Path("package", name).read_text()


def test_other_models_keep_the_parsing_and_enforcement_of_mlflow(served):
    schema = Schema([ColSpec("long", "code")])
    assert scoring_server.parse_csv_input(io.StringIO("code\n007"), schema).code.tolist() == [7]
    other = mlflow.pyfunc.PyFuncModel(Model(signature=ModelSignature(schema), flavors={"python_function": {}}), served)
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        other.predict(pd.DataFrame({"other": [1]}))


def test_bundled_code_does_not_shadow_the_installed_package(directory, model):
    """It does what MLflow does with a model's code, without the time of importing MLflow."""
    program = (
        f"import sys; sys.path.insert(0, {str(directory / 'package/code')!r}); import autostack_loader\n"
        "sys.modules['autostack.tracking.serving'] = sys; sys._load_pyfunc = str; autostack_loader._load_pyfunc('')\n"
        "import autostack; print(autostack.__file__)"
    )
    assert str(directory) not in subprocess.check_output([sys.executable, "-c", program], text=True)
