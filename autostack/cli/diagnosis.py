"""`diagnose`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from autostack.cli import START_TIME
from autostack.cli import options as o
from autostack.cli.output import print_json, print_table
from autostack.config import FitConfig
from autostack.utils.progress import print_warning


def diagnose(
    config: FitConfig,
    train: o.Train,
    target: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write the plots to this directory.")] = None,
    as_json: o.Json = False,
) -> None:
    """Measure bias and variance, and recommend a kind of ensemble."""
    from autostack.diagnosis.diagnose import DiagnosisRun
    from autostack.io.files import read_raw_table
    from autostack.preparation.table import TrainingTable

    table = TrainingTable.from_frame(read_raw_table(train, config.read_options), [target], str(train)).extract_roles(
        config
    )
    result = DiagnosisRun(table, config, START_TIME.get(), print_warning, out).diagnose()
    if as_json:
        print_json(result.to_json())
        return
    print(f"{result.loss.capitalize()}, from {result.rounds} pairs of fits on {result.rows_a_fit:,} rows each.")
    print("The bias is squared, and includes the noise.\n")
    print_table(result.to_json()["learners"], ["name", "error", "bias", "variance"])
    print()
    for advice in result.advice:
        print(f"Try {advice['remedy']}. {advice['reason']}")
    if result.run_id:
        print(f"\nThe plots are in MLflow run {result.run_id}.")
