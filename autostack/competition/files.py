"""Finding and reading a competition's train, test and sample files."""

import re
import tempfile
import zipfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from autostack.errors import InputError, format_names
from autostack.io.files import read_raw_table
from autostack.io.streams import check_archive_size
from autostack.parsing.parser import ReadOptions
from autostack.related.source import TABLE_SUFFIX, get_table_name
from autostack.storage.manifest import MANIFEST_NAME
from autostack.utils.progress import print_message

_SPLIT_WORD = re.compile(r"^(train|test)[-_ .]|[-_ .](train|test)$", re.IGNORECASE)
_NAME_PATTERNS = {
    "sample": [r"sample.?subm|subm.*(sample|format|example)", r"submission|sample"],
    "train": [r"^train(ing)?$", r"train"],
    "test": [r"^test(ing)?$", r"test"],
}


def read_competition(
    source: Path, requested: dict[str, Path | None], output: Path, options: ReadOptions, reads_others: bool
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.DataFrame]]:
    """Return the raw table for each role in `requested` and, with `reads_others`, the other tables by name.

    Args:
        source: The competition's directory or zip.
        requested: A path for each of `sample`, `train` and `test` that is needed, or None to find it by name.
        output: The submission, which must not overwrite an input.
    """
    with ExitStack() as exit_stack:
        directory = source
        if source.is_file() and zipfile.is_zipfile(source):
            check_archive_size(source)
            directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
            with zipfile.ZipFile(source) as archive:
                archive.extractall(directory, [name for name in archive.namelist() if TABLE_SUFFIX.search(name)])
        elif not source.is_dir():
            raise InputError(f"There is no competition directory or zip {source}.")
        files = [path for glob in ("*", "*/*") for path in sorted(directory.glob(glob)) if _is_table(path, directory)]
        paths: dict[str, Path] = {}
        for role in (role for role in _NAME_PATTERNS if role in requested):
            if path := requested[role]:
                paths[role] = path if path.exists() else directory / path
            else:
                paths[role] = _find_file(role, [path for path in files if path not in paths.values()], source, output)
        if output.exists() and any(path.exists() and output.samefile(path) for path in [source, *paths.values()]):
            raise InputError(f"{output} is one of the competition's files, and writing there would destroy it.")
        tables = {role: read_raw_table(path, options) for role, path in paths.items()}
        print_message("; ".join(f"{role}: {path.name}" for role, path in paths.items()))
        used = {path.resolve() for path in [output, *paths.values()]}
        others = [path for path in files if reads_others and path.resolve() not in used and path.suffix != ".txt"]
        return tables, _read_others([path for path in others if not (path.parent / MANIFEST_NAME).exists()], options)


def _read_others(paths: list[Path], options: ReadOptions) -> dict[str, pd.DataFrame]:
    """Files such as `train_identity` and `test_identity` are the parts of one table."""
    parts: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        if (name := get_table_name(path)).casefold() not in ("train", "test"):
            parts[_SPLIT_WORD.sub("", name)].setdefault(name, path)
    tables = {}
    for name, named_paths in parts.items():
        try:
            frames = [read_raw_table(path, options) for path in named_paths.values()]
            if len({frozenset(frame.columns) for frame in frames}) > 1:
                raise InputError(f"Its parts {format_names(named_paths)} have different columns.")
        except InputError as error:
            print_message(f"The table {name!r} is not used. {error}")
        else:
            tables[name] = pd.concat(frames, ignore_index=True)
    return tables


def _is_table(path: Path, directory: Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
    return path.is_file() and bool(TABLE_SUFFIX.search(path.name)) and not is_hidden


def _find_file(role: str, files: list[Path], source: Path, output: Path) -> Path:
    for pattern in _NAME_PATTERNS[role]:
        matches = [path for path in files if re.search(pattern, get_table_name(path), re.IGNORECASE)]
        if len(matches) > 1:  # exclude an earlier submission, and copies in subdirectories
            matches = [path for path in matches if path.resolve() != output.resolve()]
            matches = [path for path in matches if len(path.parts) == min(len(other.parts) for other in matches)]
        if len(matches) == 1:
            return matches[0]
        if names := format_names(path.name for path in matches):
            raise InputError(f"The {role} file could be any of {names}. Pass --{role}.")
    raise InputError(f"No {role} file was found in {source}. Pass --{role}.")
