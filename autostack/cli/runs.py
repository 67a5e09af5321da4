"""`log` and `ui`."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from autostack.errors import InputError, format_error, mask_passwords
from autostack.utils.progress import print_message, print_warning


def log(directory: Annotated[Path, Argument(metavar="DIR", help="A saved model.")]) -> None:
    """Log a saved model to MLflow, as a new run."""
    from autostack.storage.manifest import read_manifest, record_run_id
    from autostack.tracking.tracker import Tracker, TrackingError

    report = read_manifest(directory).summary
    with closing(Tracker()) as tracker:
        tracker.start_run(report.run_name or report.params["recipe"], report.tags)
        try:
            run_id = tracker.log_model(directory)
        except TrackingError as error:
            raise InputError(f"The run could not be logged to {tracker.settings.tracking_uri}: {error}") from error
    for text in tracker.warnings:
        print_warning(text)
    if os.access(directory, os.W_OK):
        record_run_id(directory, run_id)
    print(run_id)


def ui(port: Annotated[int, Option(help="The TCP port.")] = 5000) -> None:
    """Serve MLflow's UI for the configured store, on loopback."""
    from autostack.tracking.settings import read_settings
    from autostack.tracking.store import prepare_store

    uri = (settings := read_settings()).tracking_uri
    if uri.startswith(("http://", "https://")):
        return print_message(f"Runs go to a tracking server, which has its own UI: {uri}")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        uri = prepare_store(settings, may_create=True).tracking_uri
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot open the store at {uri}: {format_error(error, uri)}") from None
    print_message(f"MLflow's UI: http://127.0.0.1:{port}  (Ctrl-C stops it)")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(os.environ)
    environment["MLFLOW_BACKEND_STORE_URI"] = uri  # other users can read a command line
    if os.name == "posix" and mask_passwords(uri) == uri:
        os.execve(sys.executable, command, environment)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        for line in server.stdout or ():  # the server's errors can quote the URI
            print_message(mask_passwords(line.decode(errors="replace").rstrip(), uri))
    raise Exit(server.returncode)
