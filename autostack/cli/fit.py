"""`fit` and `recipes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from autostack.cli import START_TIME, options
from autostack.cli.output import print_fit, print_table
from autostack.config import FitConfig
from autostack.errors import make_unknown_name_error
from autostack.utils.progress import show_progress

if TYPE_CHECKING:
    from autostack.preparation.data import TrainingData
    from autostack.preparation.table import TrainingTable
    from autostack.publishing import Publisher
    from autostack.storage.directory import FitResult


def fit(
    config: FitConfig,
    train: options.Train,
    target: Annotated[list[str], Option(metavar="COL", help="The column to predict. Repeatable.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: model, model-2, ...")] = None,
    test: Annotated[Path | None, Option(metavar="TABLE", help="Labelled rows to score the model on.")] = None,
    extra: options.Extra = None,
    related: options.Related = None,
    as_json: options.Json = False,
) -> None:
    """Build a stack from a table, save it, and log the run."""
    from autostack.publishing import Publisher

    with (
        options.claim_output_directory(out, config.warm_start) as directory,
        Publisher(directory, config.tracking, config.run_name, config.tags) as publisher,
    ):
        from autostack.analysis.holdout import read_labels
        from autostack.fit import resolve_config
        from autostack.io.files import read_raw_table
        from autostack.parsing.parser import TableParser
        from autostack.preparation.table import TrainingTable
        from autostack.related.source import read_related_tables

        config, test_table = resolve_config(config), read_raw_table(test, config.read_options) if test else None

        def check_test_labels(data: "TrainingData") -> None:
            if test_table is not None:
                parser = TableParser(dict(test_table.items()), config.read_options)
                for task in data.tasks:
                    task.scorer.metric.check_labels(read_labels(task.target, parser), task.target.name)

        table = TrainingTable.from_frame(read_raw_table(train, config.read_options), target, str(train))
        table.related = read_related_tables(related, config.read_options)
        request = {"check_data": check_test_labels, "test_table": test_table, "scores_test_table": True}
        result = fit_table(table, extra, config, publisher, **request)
    print_fit(result.report, str(publisher.output_directory), as_json)
    raise Exit(130 if result.report.interrupted else 0)


def fit_table(
    table: "TrainingTable", extra: Path | None, config: FitConfig, publisher: "Publisher", **request: Any
) -> "FitResult":
    """Run a fit with progress on stderr. `request` holds fields of `FitRequest`."""
    from autostack.fit import FitRequest, fit_model
    from autostack.io.files import read_raw_table

    prepared = table.extract_roles(config)
    if extra:
        extra_table = table.from_frame(
            read_raw_table(extra, config.read_options), list(table.labels.columns), str(extra)
        )
        prepared = prepared.append_extra_rows(extra_table.extract_roles(config, is_optional=True))
    if prepared is not table:
        table.release_features()
    with show_progress(config.time_limit, START_TIME.get()) as listener:
        return fit_model(prepared, config, FitRequest(START_TIME.get(), listener, **request), publisher)


def recipes(name: Annotated[str | None, Argument(help="The recipe to print as YAML.")] = None) -> None:
    """List the built-in recipes, or print one."""
    from autostack.stacking.recipe import get_builtin_recipes, load_recipe

    paths = get_builtin_recipes()
    if name is None:
        print_table([load_recipe(each).model_dump() for each in paths], ["name", "description"])
    elif name in paths:
        print(paths[name].read_text(encoding="utf-8"), end="")
    else:
        raise make_unknown_name_error("recipe", name, paths)
