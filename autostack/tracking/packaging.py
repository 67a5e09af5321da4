"""A saved model as an MLflow model. It includes autostack's code, which cannot be installed by name."""

import shutil
import zipfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from autostack import __version__
from autostack.model.report import FitReport
from autostack.storage import format_1
from autostack.storage.manifest import Manifest, write_manifest
from autostack.tracking.settings import MODEL_DATA_PATH

_REQUIREMENTS = (
    "mlflow numpy scipy pandas pyarrow scikit-learn lightgbm xgboost treelite statsmodels "
    "python-dateutil joblib psutil threadpoolctl filelock"
)
_LOADER_PATH = Path(__file__).with_name("autostack_loader.py")
_LABEL_TYPES = {bool: "boolean", int: "long", float: "double"}


def create_package(path: Path, user_requirements: Sequence[str] = ()) -> None:
    """Write everything but the model, which can be done while the fit runs. The code is one file, so one upload."""
    requirements = dict.fromkeys([*(f"{name}=={version(name)}" for name in _REQUIREMENTS.split()), *user_requirements])
    with TemporaryDirectory() as directory:
        archive_path, source_directory = Path(directory, f"autostack-{__version__}.zip"), Path(__file__).parents[1]
        with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for source_path in source_directory.rglob("*.py"):
                archive.write(source_path, source_path.relative_to(source_directory.parent))
        (data_directory := Path(directory, MODEL_DATA_PATH)).mkdir(parents=True)
        paths = {"data_path": str(data_directory), "code_paths": [str(archive_path), str(_LOADER_PATH)]}
        mlflow.pyfunc.save_model(str(path), _LOADER_PATH.stem, pip_requirements=list(requirements), **paths)


def add_model(path: Path, model_directory: Path, manifest: Manifest, model_id: str | None) -> None:
    """Add only what prediction needs. Warnings and column profiles quote training values, so they are left out."""
    if manifest.requirements:
        shutil.rmtree(path)
        create_package(path, manifest.requirements)
    model_path = shutil.copyfile(model_directory / manifest.parts.model, path / MODEL_DATA_PATH / manifest.parts.model)
    if manifest.format == 1:
        format_1.remove_sample_rows(model_path)
    targets = [target.model_copy(update={"deviations": [], "segments": []}) for target in manifest.summary.targets]
    report = manifest.summary.model_copy(
        update={"targets": targets, "warnings": [], "columns": [], "dependence": [], "source": ""}
    )
    write_manifest(model_path.parent, manifest.model_copy(update={"summary": report}).model_dump())
    metadata = Model.load(str(path))
    metadata.run_id, metadata.model_id, metadata.signature = report.run_id, model_id, _build_signature(manifest.summary)
    metadata.save(str(path / "MLmodel"))


def _build_signature(report: FitReport) -> ModelSignature:
    """Inputs have no type, since the model parses raw values such as `12%`. Outputs are those without parameters."""
    features = {column["name"] for column in report.columns if column["use"] == "feature"}
    inputs = [ColSpec(AnyType(), name, required=name in features) for name in report.inputs]
    outputs = [
        ColSpec(_LABEL_TYPES.get(type(target.classes[0]), "string") if target.classes else "double", target.name)
        for target in report.targets
    ]
    params = [ParamSpec("proba", "boolean", False), ParamSpec("interval", "double", 0.0)]
    if report.params.get("horizon"):
        params += [ParamSpec("history", "boolean", False), ParamSpec("horizon", "string", "")]
    if any(target.threshold is not None for target in report.targets):
        params.append(ParamSpec("threshold", "double", 0.0))
    if report.params.get("related"):
        params.append(ParamSpec("related", "string", ""))
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))
