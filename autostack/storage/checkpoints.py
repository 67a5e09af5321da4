"""Saving each candidate and each slow fold as it finishes, so that an interrupted fit can resume."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from autostack.errors import InputError
from autostack.stacking.candidate import Candidate
from autostack.stacking.fold_task import FoldResult, FoldTask
from autostack.stacking.progress import SavedFold, SearchProgress
from autostack.storage import format_1
from autostack.storage.directory import FitResult, load_result
from autostack.storage.manifest import MANIFEST_NAME, read_manifest
from autostack.utils.atomic import replace_atomically
from autostack.utils.serialization import read_object, write_object

CHECKPOINT_DIRECTORY = "autostack-checkpoint"
_STATE_NAME, _CANDIDATE_SUFFIX, _FOLD_SUFFIX = "state.json", ".bag", ".fold"
_MIN_FOLD_SECONDS = 0.5  # a quicker fold costs less to fit again after an interruption than to save in every fit


class _CheckpointState(BaseModel):
    """`spent` is the time used so far. `continues` is whether the fit builds on the finished model beside it."""

    signature: dict[str, Any]
    spent: float = 0.0
    continues: bool = False


class CheckpointStore:
    """`signature` holds what must not change between a fit and its resumption.

    Without an `output_directory` nothing is written, and only a result in memory can be resumed.
    """

    def __init__(
        self,
        output_directory: Path | None,
        signature: dict[str, Any],
        get_elapsed_seconds: Callable[[], float],
        on_warning: Callable[[str], None],
    ) -> None:
        self._output_directory, self._get_elapsed_seconds = output_directory, get_elapsed_seconds
        self._directory, self._on_warning = (output_directory or Path()) / CHECKPOINT_DIRECTORY, on_warning
        self._state, self._is_writable = _CheckpointState(signature=signature), output_directory is not None
        self.progress = [_TargetProgress(self, index) for index in range(len(signature["metric"]))]

    @property
    def spent_seconds(self) -> float:
        return self._state.spent

    def restore_progress(self, previous: FitResult | None, extra_row_count: int, trust: bool) -> None:
        """Fill `progress` from a finished fit, and then from the checkpoints of an interrupted one."""
        saved_state = _read_state(self._output_directory)
        if self._output_directory and (self._output_directory / MANIFEST_NAME).exists():
            previous = load_result(self._output_directory, trust)
        latest = saved_state or (previous and previous.report)
        if latest and (changed := self._find_changes(latest.signature)):
            raise InputError(f"Cannot resume the previous fit: its {' and '.join(changed)} changed.")
        is_continued = not saved_state or saved_state.continues
        if previous and is_continued and not self._find_changes(previous.report.signature):
            self._state.spent, self._state.continues = previous.report.seconds["total"], True
            for progress, stack, oof_results in zip(self.progress, previous.model.stacks, previous.oof_results):
                models = {member.name: member.fold_models for member in stack.all_members}
                for each in oof_results.restore_candidates(extra_row_count):
                    progress.candidates[each.name] = replace(each, fold_models=models.get(each.name, []))
        if saved_state:
            self._state.spent = max(self._state.spent, saved_state.spent)
            for index, candidate in self._read_checkpoints(_CANDIDATE_SUFFIX, trust):
                self.progress[index].candidates[candidate.name] = candidate
            for index, fold in self._read_checkpoints(_FOLD_SUFFIX, trust):
                self.progress[index].folds.append(fold)
            for progress in self.progress:
                progress.delete_orphans()

    def _read_checkpoints(self, suffix: str, trust: bool) -> Iterator[Any]:
        for path in sorted(self._directory.glob(f"[0-9a-f]*{suffix}")):
            try:
                yield read_object(path, trust, format_1.upgrade_index)
            except InputError as error:
                if error.__cause__ is None:  # intact, but it needs trust or a plug-in
                    raise
                self._on_warning(f"The checkpoint {path} is damaged, so its work is done again.")

    def _find_changes(self, saved: dict[str, Any]) -> list[str]:
        current, saved = (
            each | {"recipe": _parse_recipe(each.get("recipe", ""))} for each in (self._state.signature, saved)
        )
        return [key for key, value in current.items() if saved.get(key) != value]

    def write_checkpoint(self, name: str, get_content: Callable[[], Any]) -> None:
        self._write_file(name, lambda path: write_object(path, get_content()))
        self.save_state(self._get_elapsed_seconds())

    def save_state(self, elapsed_seconds: float = 0.0) -> None:
        state = self._state.model_copy(update={"spent": self._state.spent + elapsed_seconds})
        self._write_file(_STATE_NAME, lambda path: path.write_text(state.model_dump_json(), encoding="utf-8"))

    def _write_file(self, name: str, write_content: Callable[[Path], object]) -> None:
        if self._is_writable:
            try:
                with replace_atomically(self._directory / name) as temporary_path:
                    write_content(temporary_path)
            except OSError as error:
                self._is_writable = False
                self._on_warning(f"Checkpoints cannot be written ({error}); the fit continues without them.")

    def delete_files(self, pattern: str) -> None:
        for path in self._directory.glob(pattern) if self._is_writable else ():
            path.unlink()


class _TargetProgress(SearchProgress):
    def __init__(self, store: CheckpointStore, index: int) -> None:
        super().__init__()
        self._store, self._index = store, index

    def _get_stem(self, name: str) -> str:
        return hashlib.sha256(f"{self._index} {name}".encode()).hexdigest()[:16]

    def save_candidate(self, candidate: Candidate) -> None:
        self._store.write_checkpoint(
            self._get_stem(candidate.name) + _CANDIDATE_SUFFIX, lambda: [self._index, candidate]
        )

    def save_fold(self, candidate: Candidate, task: FoldTask, result: FoldResult) -> None:
        if result.learner_seconds + result.view_seconds >= _MIN_FOLD_SECONDS:
            name = f"{self._get_stem(candidate.name)}-{task.fold}{_FOLD_SUFFIX}"
            self._store.write_checkpoint(name, lambda: [self._index, SavedFold.from_result(candidate, task, result)])

    def delete_folds(self, name: str) -> None:
        super().delete_folds(name)
        self._store.delete_files(f"{self._get_stem(name)}*{_FOLD_SUFFIX}")

    def delete_orphans(self) -> None:
        """Delete the work of deeper layers that read a candidate whose checkpoint was damaged."""
        candidates = [*self.candidates.values(), *(fold.candidate for fold in self.folds)]
        for each in sorted(candidates, key=lambda candidate: candidate.layer):
            if each.stack_features and not set(each.stack_features.member_names) <= set(self.candidates):
                self.candidates.pop(each.name, None)
                self.delete_folds(each.name)
                self._store.delete_files(self._get_stem(each.name) + _CANDIDATE_SUFFIX)


def _read_state(output_directory: Path | None) -> _CheckpointState | None:
    if not output_directory or not (path := output_directory / CHECKPOINT_DIRECTORY / _STATE_NAME).exists():
        return None
    try:
        return _CheckpointState.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({error.errors()[0]['msg']}).") from error


def read_saved_signature(output_directory: Path | None, previous: FitResult | None) -> dict[str, Any]:
    """Return the signature of the fit that `restore_progress` would resume. It is empty if there is none."""
    if state := _read_state(output_directory):
        return state.signature
    if output_directory and (output_directory / MANIFEST_NAME).exists():
        return read_manifest(output_directory).summary.signature
    return previous.report.signature if previous else {}


def _parse_recipe(text: str) -> dict[str, Any]:
    """A description changes no result, and releases reword those of the built-in recipes."""
    return (yaml.safe_load(text) or {}) | {"description": ""}


def check_no_checkpoints(output_directory: Path | None) -> None:
    """Refuse to start a new fit over the work of an interrupted one."""
    directory = output_directory and output_directory / CHECKPOINT_DIRECTORY
    if directory and any(path.suffix in (_CANDIDATE_SUFFIX, _FOLD_SUFFIX) for path in directory.glob("[0-9a-f]*")):
        raise InputError(
            f"{output_directory} holds an unfinished fit. Continue it with --resume (warm_start=True), "
            f"or delete {directory} to start again."
        )


def delete_checkpoints(output_directory: Path | None) -> None:
    if output_directory:
        shutil.rmtree(output_directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
