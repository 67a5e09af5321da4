"""Arguments that several commands share, and the options that `FitConfig` declares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from autostack.config import FitConfig, iter_options
from autostack.utils.paths import resolve_path

if TYPE_CHECKING:
    from autostack.storage.directory import FitResult

ModelSource = Annotated[str, Argument(metavar="MODEL", help="A model's directory, MLflow URI or run id.")]
Table = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, Parquet or xlsx.")]
Train = Annotated[Path, Argument(metavar="TRAIN", help="CSV, TSV, Parquet or xlsx.")]
Output = Annotated[Path, Option(metavar="FILE", help="CSV, TSV, Parquet or xlsx, by its suffix.")]
Proba = Annotated[bool, Option("--proba", help="Write one probability per class.")]
Interval = Annotated[float | None, Option(metavar="LEVEL", help="Add bounds with this coverage, as 0.9.")]
History = Annotated[Path | None, Option(metavar="TABLE", help="Labelled rows since the fit, for a forecast to read.")]
Threshold = Annotated[float | None, Option(metavar="P", help="Predict the positive class above this probability.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Extra = Annotated[Path | None, Option(metavar="TABLE", help="Additional training rows, never used for validation.")]
Related = Annotated[
    list[str] | None,
    Option(
        metavar="FILE[:KEY,KEY[:TIME]]", help="Another table to join or aggregate, named after its file. Repeatable."
    ),
]

_TEXT_TYPES: dict[Any, Any] = {Path: str, Path | None: str | None, list[Path] | None: list[str] | None}


def resolve_path_parameters(command: Callable[..., None]) -> Callable[..., None]:
    """Parse each `Path` parameter as text, which keeps a URI intact, and pass it through `resolve_path`."""
    parameters, path_names = dict(signature(command).parameters), []
    for name, parameter in parameters.items():
        value_type, *metadata = get_args(parameter.annotation) or [None]
        if value_type in _TEXT_TYPES:
            parameters[name] = parameter.replace(annotation=Annotated[_TEXT_TYPES[value_type], *metadata])
            path_names.append(name)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name in path_names:
            if (value := arguments[name]) is not None:
                arguments[name] = list(map(resolve_path, value)) if isinstance(value, list) else resolve_path(value)
        command(**arguments)

    return _set_parameters(run_command, list(parameters.values()))


def _set_parameters(command: Callable[..., None], parameters: list[Parameter]) -> Callable[..., None]:
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def add_config_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `config` parameter with the options that `FitConfig` declares for that command."""
    options = {name: option for name, option in iter_options() if command.__name__ in option.commands}
    parameters = [each for each in signature(command).parameters.values() if each.name != "config"]
    for name, option in options.items():
        default, cli_type, description = getattr(FitConfig, name), option.cli_type, option.description
        if isinstance(default, bool):
            description = f"Do not {description[0].lower()}{description[1:]}" if default else description
            default, cli_type = False, bool
        description += " Repeatable." if cli_type == list[str] | None else ""
        annotation: Any = Annotated[cli_type, Option(option.flag, metavar=option.metavar, help=description)]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {}
        for name, option in options.items():
            value = arguments.pop(name)
            if option.flag.startswith("--no-"):
                value = not value
            values[name] = option.parse(value) if option.parse and value is not None else value
        command(**arguments, config=FitConfig(**values))

    return _set_parameters(run_command, parameters) if options else command


def open_result(
    source: str, config: FitConfig, related: list[str] | None, out: Path | None = None, with_evidence: bool = False
) -> "FitResult":
    """Open a model that reads the tables of `--related`, none of which may be the output file `out`."""
    from autostack.related.source import read_related_tables
    from autostack.tracking.locating import open_model

    result = open_model(source, config.trust, with_evidence=with_evidence)
    tables = read_related_tables(related, config.read_options, out)
    return result.attach_related(tables, config.read_options)


@contextmanager
def claim_output_directory(out: Path | None, resume: bool = False, stem: str = "model") -> Iterator[Path]:
    """Without `out`, an earlier model is never replaced: the next free name is created, or the last one resumed."""
    directories = (Path(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    if out or resume:
        yield out or [Path(stem), *takewhile(Path.exists, directories)][-1]
        return
    for directory in directories:
        with suppress(FileExistsError):
            directory.mkdir()
            break
    try:
        yield directory
    finally:
        with suppress(OSError):  # it is removed only if it is still empty
            directory.rmdir()
