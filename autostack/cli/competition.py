"""`submit`, `blend` and `predictions`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autostack.cli import START_TIME, options
from autostack.cli.fit import fit_table
from autostack.cli.options import claim_output_directory
from autostack.cli.output import print_fit
from autostack.config import FitConfig
from autostack.errors import InputError
from autostack.utils.progress import print_message, print_warning

File = Annotated[Path | None, Option(metavar="FILE", help="Default: found by its name.")]


def submit(
    config: FitConfig,
    source: Annotated[Path, Argument(metavar="DIR", help="The competition's directory, or its zip.")],
    out: Annotated[Path, Option(metavar="FILE", help="The submission to write.")] = Path("submission.csv"),
    model: Annotated[str | None, Option(help="Predict with this saved model instead of fitting.")] = None,
    model_out: Annotated[Path | None, Option(metavar="DIR", help="Default: model, model-2, ...")] = None,
    train: File = None,
    test: File = None,
    sample: File = None,
    target: Annotated[list[str] | None, Option(metavar="COL", help="Default: from the sample. Repeatable.")] = None,
    form: Annotated[str | None, Option(help="label, probability or top-k. Default: from the metric.")] = None,
    pseudo_labels: Annotated[bool, Option("--pseudo-labels", help="Also train on pseudo-labelled test rows.")] = False,
    extra: options.Extra = None,
    related: options.Related = None,
    no_related: Annotated[bool, Option("--no-related", help="Do not look for related tables in DIR.")] = False,
    as_json: options.Json = False,
) -> None:
    """Fit a downloaded competition, and write a validated submission."""
    from autostack.publishing import Publisher

    claim = nullcontext() if model else claim_output_directory(model_out, config.warm_start)
    with (
        claim as directory,
        Publisher(directory, config.tracking and not model, config.run_name, config.tags) as publisher,
    ):
        from autostack.competition.files import read_competition
        from autostack.competition.roles import select_related_frames
        from autostack.competition.submission import Submission
        from autostack.fit import resolve_config
        from autostack.io.writing import write_table
        from autostack.related.source import read_related_tables, to_related_tables

        config = config if model else resolve_config(config)
        if not (config.metric or model):
            raise InputError("Pass the competition's --metric: it selects the loss and the form of the predictions.")
        paths = {"sample": sample, "test": test} | ({} if model else {"train": train})
        tables, others = read_competition(source, paths, out, config.read_options, not (related or no_related))
        submission = Submission(tables, config, form)
        if model:
            result = options.open_result(model, config, related, out)
            if others := result.model.select_related(others):
                result = result.attach_related(others, config.read_options)
            submission.plan_from_result(result)
        else:
            table, config = submission.prepare_fit(target, str(source))
            table.related, table.is_related_optional = (
                read_related_tables(related, config.read_options, out),
                not related,
            )
            table.related |= to_related_tables(select_related_frames(others, table.labels.columns, tables))
            request = {"test_table": submission.test, "uses_pseudo_labels": pseudo_labels}
            result = fit_table(table, extra, config, publisher, check_data=submission.plan_from_data, **request)
    write_table(submission.build_table(result.model), out)
    print_fit(result.report, model or str(publisher.output_directory), as_json, submission=str(out))
    print_message(f"Wrote {len(submission.table):,} validated rows to {out}.")


def blend(
    config: FitConfig,
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Directories, MLflow URIs or run ids.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: blend, blend-2, ...")] = None,
    oof: Annotated[list[Path] | None, Option(metavar="FILE", help="External OOF predictions. Repeatable.")] = None,
    test: Annotated[list[Path] | None, Option(metavar="FILE", help="Their test predictions, one per --oof.")] = None,
    metric: Annotated[str | None, Option(help="Default: the first model's.")] = None,
    as_json: options.Json = False,
) -> None:
    """Fit a new ensemble over earlier fits and external predictions, without refitting them."""
    from autostack.publishing import Publisher

    if len(oof or []) != len(test or []):
        raise InputError("Each --oof file requires one --test file.")
    with (
        claim_output_directory(out, stem="blend") as directory,
        Publisher(directory, config.tracking, config.run_name, config.tags) as publisher,
    ):
        from autostack.competition.blending import publish_blend
        from autostack.tracking.locating import open_model

        fits = {source: open_model(source, config.trust) for source in models}
        external = list(zip(oof or [], test or []))
        result = publish_blend(fits, external, metric, config.pos_label, publisher, START_TIME.get(), print_warning)
    print_fit(result.report, directory, as_json, unverified=result.report.unverified)


def predictions(
    config: FitConfig,
    model: options.ModelSource,
    out: Annotated[Path, Option(metavar="DIR", help="The directory to write the files to.")],
    test: Annotated[Path | None, Option(metavar="TABLE", help="Write each member's predictions for it too.")] = None,
    related: options.Related = None,
) -> None:
    """Write a fit's fold ids, and each member's OOF and test predictions."""
    from autostack.competition.predictions import export_predictions
    from autostack.io.files import read_raw_table

    table = read_raw_table(test, config.read_options) if test else None
    result = options.open_result(model, config, related, with_evidence=True)
    file_count = export_predictions(result, table, config.read_options, out)
    print_message(f"Wrote {file_count} files to {out}.")
