"""`distill` and `export`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from autostack.cli import START_TIME
from autostack.cli import options as o
from autostack.cli.output import print_fit, print_table
from autostack.config import FitConfig
from autostack.errors import InputError
from autostack.utils.progress import print_message, print_warning


def distill(
    config: FitConfig,
    model: o.ModelSource,
    train: o.Train,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: student, student-2, ...")] = None,
    test: Annotated[Path | None, Option(metavar="TABLE", help="Labelled rows to score the student on.")] = None,
    unlabelled: Annotated[Path | None, Option(metavar="TABLE", help="More rows for the teacher to label.")] = None,
    max_latency: Annotated[float, Option(metavar="MS", help="Limit for one row.", show_default=False)] = math.inf,
    max_size: Annotated[float, Option(metavar="MB", help="Limit for the model file.", show_default=False)] = math.inf,
    onnx: Annotated[bool, Option("--onnx", help="Use only features that `export` supports.")] = False,
    related: o.Related = None,
    as_json: o.Json = False,
) -> None:
    """Distil a stack into one small, fast student."""
    from autostack.publishing import Publisher

    if out and out.resolve() == Path(model).resolve():
        raise InputError(f"{out} is the teacher's directory; choose another --out.")
    with (
        o.claim_output_directory(out, stem="student") as directory,
        Publisher(directory, config.tracking, config.run_name, config.tags) as publisher,
    ):
        from autostack.distillation.distiller import DistillRequest, distill_model
        from autostack.distillation.limits import StudentLimits
        from autostack.io.files import read_raw_table
        from autostack.parsing.frames import find_name

        teacher = o.open_result(model, config, related, with_evidence=True)
        frame = read_raw_table(train, config.read_options)
        tables = [read_raw_table(path, config.read_options) if path else None for path in (unlabelled, test)]
        labels = frame[find_name(teacher.model.stacks[0].target.name, frame.columns)]
        request = DistillRequest(StudentLimits(max_latency, max_size, onnx), *tables)
        student = distill_model(teacher, frame, labels, config, request, publisher, START_TIME.get(), print_warning)
        comparison = [row.model_dump() for row in student.report.comparison]
        publisher.publish_result(student, print_warning)
    if not as_json:
        scores = ["score", "test_score"] if test else ["score"]
        print_table(comparison, ["model", *scores, "row_ms", "size_mb"])
        print()
    print_fit(student.report, directory, as_json, comparison=comparison)


def export(config: FitConfig, model: o.ModelSource, out: Annotated[Path, Option(metavar="FILE.onnx")]) -> None:
    """Write a student as ONNX, with its columns as named inputs."""
    from autostack.export import graph
    from autostack.tracking.locating import open_model

    graph.export_student(open_model(model, config.trust), out)
    print_message(f"Wrote {out}.")
