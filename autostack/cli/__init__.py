"""The command line. Commands import what they need when they run, so that `--help` is fast."""

import os
import sys
import time
from contextlib import suppress
from contextvars import ContextVar

START_TIME: ContextVar[float] = ContextVar("start_time")
"""When the current command's time limit started."""
_INTERPRETER_START_SECONDS = 0.05


def main() -> None:
    start_time = time.monotonic() - _INTERPRETER_START_SECONDS
    from autostack.cli.app import run_command

    if not any(argument.endswith("cuda") for argument in sys.argv):
        os.environ["JAX_PLATFORMS"] = "cpu"  # JAX would otherwise open every GPU that it has a plugin for
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run_command(sys.argv[1:], start_time)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # a cancelled fold may still be running, and a normal exit would wait for it
