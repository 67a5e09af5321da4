"""A model's directory. Saving commits by replacing one small file, so a failure leaves the earlier model intact."""

import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from autostack import __version__
from autostack.errors import InputError, format_names
from autostack.model import external  # noqa: F401  (registers its types for loading)
from autostack.model.report import FitReport
from autostack.model.stack import Model
from autostack.parsing.parser import ReadOptions
from autostack.schema.embeddings import get_text_requirements
from autostack.stacking.oof_results import OOFResults
from autostack.storage import format_1, format_1_text  # noqa: F401  (the latter registers its types)
from autostack.storage.manifest import MANIFEST_NAME, READABLE_NAMES, Manifest, Parts, read_manifest, write_manifest
from autostack.utils.atomic import replace_atomically
from autostack.utils.serialization import FORMAT_VERSION, read_object, write_object
from autostack.utils.user_code import get_required_distributions

_NO_EVIDENCE_MESSAGE = (
    "This needs the model's OOF results and sample rows. They are artifacts of MLflow run {}, "
    "which is deleted or cannot be read from here. The model can still predict."
)


@dataclass(frozen=True)
class FitResult:
    """`evidence` has one entry per target, like `model.stacks`, or none if that part of the model was not loaded."""

    model: Model
    evidence: list[OOFResults]
    report: FitReport

    def check_evidence(self) -> None:
        if not self.evidence:
            raise InputError(_NO_EVIDENCE_MESSAGE.format(self.report.run_id))

    @property
    def oof_results(self) -> list[OOFResults]:
        self.check_evidence()
        return self.evidence

    def attach_related(self, tables: Mapping[str, object] | None, options: ReadOptions | None = None) -> "FitResult":
        return replace(self, model=self.model.attach_related(tables, options))

    def get_leaderboard(self) -> pd.DataFrame:
        targets = self.report.targets
        rows = [{"target": target.name, **dict(row)} for target in targets for row in target.leaderboard]
        return pd.DataFrame(rows).astype({"trial": "Int64"}).iloc[:, 0 if len(targets) > 1 else 1 :]


def check_output_directory(directory: Path) -> None:
    """Refuse a directory where saving would overwrite files that are not an earlier model's."""
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"{ancestor} is not a writable directory.")
    names = format_names(name for name in READABLE_NAMES if (directory / name).exists())
    if names and not (directory / MANIFEST_NAME).exists():
        raise InputError(f"{directory} is not a model, and already contains {names}. Choose another directory.")


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Refuse a second command that would save a model in `directory`. One that fails leaves no new directory."""
    check_output_directory(directory)
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path := directory / ".autostack-running.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{directory} is in use by another running command. Choose another --out.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # a directory is removed only if it is empty
                lock_path.unlink()
                for path in created:
                    path.rmdir()


def save_result(result: FitResult, directory: Path, renderers: Mapping[str, Callable[[], str]]) -> None:
    """`renderers` produce the files of `READABLE_NAMES`."""
    check_output_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    token, manifest_path = uuid.uuid4().hex[:12], directory / MANIFEST_NAME
    parts = Parts(model=f"autostack-model-{token}.bin", evidence=f"autostack-evidence-{token}.bin")
    with FileLock(directory / ".autostack.lock"):
        try:
            _write_part(directory / parts.model, replace(result.model, background={}))
            manifest = Manifest(format=FORMAT_VERSION, version=__version__, parts=parts, summary=result.report)
            manifest.requirements = get_required_distributions(result.model)
            manifest.requirements += get_text_requirements(result.model.schemas)
            manifest.requirements += _get_predictor_requirements(result.model)
            if result.evidence:
                evidence = {"oof_results": result.oof_results, "background": result.model.background}
                _write_part(directory / parts.evidence, evidence)
            else:
                manifest.evidence_run = result.report.run_id
            write_manifest(directory, manifest.model_dump())
        except BaseException:
            if not manifest_path.is_file() or token.encode() not in manifest_path.read_bytes():
                for _, name in parts:
                    (directory / name).unlink(missing_ok=True)
            raise
        for path in directory.iterdir():
            if re.match(Parts.NAME_PATTERN, path.name) and token not in path.name:
                path.unlink()
        for name, render_text in renderers.items():
            with replace_atomically(directory / name) as temporary_path:
                temporary_path.write_text(render_text(), encoding="utf-8")


def _get_predictor_requirements(model: Model) -> list[str]:
    names = {name for member in model.members for each in member.fold_models for name in each.predictor.requirements}
    return [f"{name}=={version(name)}" for name in sorted(names)]


def _write_part(path: Path, root: object) -> None:
    """The part must be on the disk before the manifest names it, and before the earlier parts are deleted."""
    write_object(path, root)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def load_result(directory: Path, trust: bool = False, with_evidence: bool = True) -> FitResult:
    """Without `with_evidence`, only what prediction needs is read."""
    manifest = read_manifest(directory)
    model = read_object(directory / manifest.parts.model, trust, format_1.upgrade_index)
    with_evidence |= manifest.format == 1 and bool(format_1.get_uncalibrated_indices(model))
    evidence_path = directory / manifest.parts.evidence
    if not with_evidence or (manifest.evidence_run and not evidence_path.exists()):
        return FitResult(model, [], manifest.summary)
    evidence = read_object(evidence_path, trust, format_1.upgrade_index)
    if manifest.format == 1:
        evidence = format_1.upgrade_evidence(model, evidence)
    return FitResult(replace(model, background=evidence["background"]), evidence["oof_results"], manifest.summary)
