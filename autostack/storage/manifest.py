"""`autostack.json`, which names a model's parts and holds its report. It is read without importing a learner."""

import json
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from autostack import __version__
from autostack.errors import InputError, format_error
from autostack.model.report import FitReport
from autostack.storage import format_1
from autostack.utils.atomic import replace_atomically
from autostack.utils.json_values import to_json_value
from autostack.utils.serialization import FORMAT_VERSION

MANIFEST_NAME = "autostack.json"
READABLE_NAMES = ("leaderboard.csv", "recipe.yaml", "report.html")


class Parts(BaseModel):
    """`model` holds what prediction needs. `evidence` holds labels, ids, OOF predictions and sample rows."""

    NAME_PATTERN: ClassVar[str] = r"^autostack-(model|evidence)-[0-9a-f]{12}\.bin$"

    model: str = Field(pattern=NAME_PATTERN)
    evidence: str = Field(pattern=NAME_PATTERN)


class Manifest(BaseModel):
    """With `evidence_run`, the evidence part is an artifact of that MLflow run, and the directory may lack it.

    `requirements` pins the distributions that the model's user-defined code or text model imports.
    """

    format: int
    version: str
    parts: Parts
    evidence_run: str | None = None
    requirements: list[str] = []
    summary: FitReport


def write_manifest(directory: Path, fields: dict[str, Any]) -> None:
    with replace_atomically(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(to_json_value(fields), indent=1), encoding="utf-8")


def record_run_id(directory: Path, run_id: str) -> None:
    """Only this key changes, so a model of an earlier format stays in that format."""
    fields = json.loads((directory / MANIFEST_NAME).read_bytes())
    fields["summary"]["run_id"] = run_id
    write_manifest(directory, fields)


def read_manifest(directory: Path) -> Manifest:
    if not (path := directory / MANIFEST_NAME).is_file():
        raise InputError(f"There is no model in {directory}: it has no {MANIFEST_NAME}.")
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] <= FORMAT_VERSION:
            return Manifest.model_validate(format_1.upgrade_manifest(fields))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {format_error(error)}).") from error
    raise InputError(
        f"{directory} has model format {fields['format']}, and autostack {__version__} reads up to "
        f"format {FORMAT_VERSION}. Upgrade autostack."
    )
