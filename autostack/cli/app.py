"""The command table, and the exit status of each kind of error."""

import warnings
from collections.abc import Sequence

import typer

from autostack.cli import START_TIME, analysis, competition, diagnosis, distillation, evaluation, fit, runs, use
from autostack.cli.options import add_config_options, resolve_path_parameters
from autostack.errors import InputError
from autostack.utils.progress import print_message, print_warning

app = typer.Typer(
    help="AutoML for tables: tuned multi-layer stacks with a score that can be trusted.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(fit.fit, use.predict, use.forecast, evaluation.evaluate, evaluation.monitor, use.inspect),
    *(competition.submit, competition.blend, competition.predictions),
    *(analysis.compare, analysis.explain, diagnosis.diagnose),
    *(distillation.distill, distillation.export, fit.recipes, runs.log, runs.ui),
):
    app.command()(resolve_path_parameters(add_config_options(command)))


def run_command(arguments: Sequence[str], start_time: float) -> int:
    """Run a command in this process, and return its exit status."""
    START_TIME.set(start_time)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *location, **options: print_warning(str(message))
            app(arguments, prog_name="autostack")
    except SystemExit as exit_request:
        return exit_request.code if isinstance(exit_request.code, int) else int(exit_request.code is not None)
    except InputError as error:
        print_message(f"Error: {error}")
    except OSError as error:
        print_message(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
    return 2
