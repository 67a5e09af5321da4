"""The client of the logging process.

In a separate process, MLflow's import and set-up overlap the training, an unresponsive server cannot block the fit,
and the caller's MLflow state does not change.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from autostack.tracking.settings import DEFAULT_ENVIRONMENT, read_settings
from autostack.tracking.timing import CONCURRENT_REQUESTS, LoggingTimes

_REPLY_TIMEOUT, _EXIT_TIMEOUT = 120, 10
_DEFAULT_ENVIRONMENT = DEFAULT_ENVIRONMENT | {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # a rate limit refuses concurrent requests more often
    "MLFLOW_HTTP_POOL_MAXSIZE": str(CONCURRENT_REQUESTS + 1),
}
# MLflow would copy uv.lock and pyproject.toml from the working directory into the logged model.
_FIXED_ENVIRONMENT = {"MLFLOW_UV_AUTO_DETECT": "false", "OPENBLAS_NUM_THREADS": "1"}
# The process is short-lived, and garbage collection would be a fifth of its start-up time.
_PROGRAM = f"""import gc, sys; gc.disable(); sys.path.append({str(Path(__file__).parents[2])!r})
from autostack.tracking.process import serve_requests; serve_requests()"""


class TrackingError(Exception):
    """The run could not be logged."""


class Tracker:
    """Call `start_run`, then `log_model` or `log_analysis`, and always `close`. A run with neither ends as failed."""

    def __init__(self) -> None:
        self.settings, self._is_started, self._run_id = read_settings(), False, ""
        self.warnings, self._times = list[str](), LoggingTimes(self.settings.is_remote)
        command = [sys.executable, "-P", "-c", _PROGRAM]
        environment = _DEFAULT_ENVIRONMENT | dict(os.environ) | _FIXED_ENVIRONMENT
        options: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": True}
        # In its own process group it does not receive Ctrl-C, after which the fit still logs its model.
        options |= {"start_new_session": True, "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}
        self._process: Any = subprocess.Popen(command, env=environment, **options)
        self._replies: queue.Queue[dict[str, str]] = queue.Queue()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def _read_replies(self) -> None:
        with self._process.stdout as lines:
            for reply in map(json.loads, lines):
                self._times = replace(self._times, **reply.pop("times", {}))
                self.warnings += reply.pop("warnings", [])
                if reply:
                    self._replies.put(reply)
        self._replies.put({"error": "the logging process exited"})

    def _send_request(self, **fields: Any) -> None:
        with suppress(OSError):  # if the process has exited, its reply gives the reason
            print(json.dumps(fields), file=self._process.stdin, flush=True)

    def _wait_for_reply(self) -> str:
        try:
            reply = self._replies.get(timeout=_REPLY_TIMEOUT)
        except queue.Empty:
            self._process.kill()
            reply = {"error": f"timed out after {_REPLY_TIMEOUT} s"}
        if "error" in reply:
            raise TrackingError(reply["error"])
        return reply["run_id"]

    def start_run(self, name: str, run_tags: Mapping[str, object] | None = None) -> None:
        """If the caller has an active MLflow run, a tag holds its id."""
        tags = {str(key): str(value) for key, value in {**self.settings.tags, **(run_tags or {})}.items()}
        if caller_run := "mlflow" in sys.modules and sys.modules["mlflow"].active_run():
            tags["autostack.caller_run"] = caller_run.info.run_id
        self._send_request(**self.settings.model_dump())
        self._send_request(name=name, tags=tags)
        self._is_started = True

    def estimate_wait(self, seconds_ahead: float) -> float:
        """Return the seconds that `log_model` will take if it is called `seconds_ahead` from now."""
        import psutil

        with suppress(psutil.Error):
            if self._process.poll() is None:
                cpu_times = psutil.Process(self._process.pid).cpu_times()
                return self._times.estimate_wait(cpu_times.user + cpu_times.system, seconds_ahead)
        return 0.0

    def wait_for_run_id(self) -> str:
        self._run_id = self._run_id or self._wait_for_reply()
        return self._run_id

    def log_model(self, directory: Path) -> str:
        """Log a model's directory, and return the run's id."""
        self.wait_for_run_id()
        self._send_request(directory=str(directory.resolve()))
        return self._wait_for_reply()

    def log_analysis(self, kind: str, params: dict[str, Any], metrics: dict[str, float], paths: list[Path]) -> str:
        """Log a run that has no model, and return its id."""
        self.wait_for_run_id()
        self._send_request(kind=kind, params=params, metrics=metrics, paths=[str(path.resolve()) for path in paths])
        return self._wait_for_reply()

    def close(self) -> None:
        with suppress(OSError):
            self._process.stdin.close()
        if not self._is_started:
            self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT)
