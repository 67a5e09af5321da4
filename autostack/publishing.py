"""Saving a finished model and logging it, for fits, blends and students alike."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from autostack.tracking.autologging import suspend_autologging
from autostack.tracking.timing import SECONDS_TO_START
from autostack.tracking.tracker import Tracker

if TYPE_CHECKING:
    from autostack.storage.directory import FitResult

_SECONDS_TO_SAVE = 0.15


def save_model_directory(result: "FitResult", directory: Path) -> None:
    from autostack.analysis.report import render_report
    from autostack.io.writing import escape_formulas
    from autostack.storage.directory import save_result

    renderers = {
        "leaderboard.csv": lambda: escape_formulas(result.get_leaderboard()).to_csv(index=False, lineterminator="\n"),
        "report.html": lambda: str(render_report(result)),
    }
    if recipe := result.report.targets[0].recipe:
        renderers["recipe.yaml"] = lambda: recipe
    save_result(result, directory, renderers)


class Publisher:
    """Create it before the slow imports, so that MLflow starts in parallel with them."""

    def __init__(
        self,
        output_directory: Path | None,
        tracking: bool,
        run_name: str | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        self.output_directory, self.run_name, self.tags = output_directory, run_name, tags or {}
        self.tracker = Tracker() if tracking else None
        self._start_time, self._deadline, self._exit_stack = time.monotonic(), math.inf, ExitStack()

    def __enter__(self) -> Self:
        from autostack.storage.directory import lock_output_directory

        with ExitStack() as on_error:
            on_error.push(self)
            if self.output_directory:
                self._exit_stack.enter_context(lock_output_directory(self.output_directory))
            self._exit_stack.enter_context(suspend_autologging())
            on_error.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()
        if self.tracker:
            self.tracker.close()

    @property
    def reserved_seconds(self) -> float:
        """The time that `publish_result` will need at the time limit. It is refined as MLflow starts, so poll it."""
        if self.tracker:
            return _SECONDS_TO_SAVE + self.tracker.estimate_wait(self._deadline - time.monotonic())
        return _SECONDS_TO_SAVE if self.output_directory else 0.0

    def start_run(self, name: str, time_limit: float | None = None, on_info: Callable[[str], None] = print) -> None:
        if self.tracker:
            self.tracker.start_run(self.run_name or name, self.tags)
            if time_limit and time_limit < SECONDS_TO_START:
                on_info(f"Logging to MLflow needs about {SECONDS_TO_START} s. --no-tracking keeps a shorter limit.")
            elif time_limit:
                self._deadline = self._start_time + time_limit

    def publish_result(self, result: "FitResult", on_warning: Callable[[str], None]) -> None:
        """The model is saved before anything waits for MLflow."""
        from autostack.storage.manifest import record_run_id
        from autostack.utils.user_code import UnsavableModelError

        start_time = time.monotonic()
        result.report.run_name, result.report.tags = (
            self.run_name,
            {str(key): str(value) for key, value in self.tags.items()},
        )
        if self.output_directory:
            save_model_directory(result, self.output_directory)
        if self.tracker:
            try:
                with tempfile.TemporaryDirectory() as temporary_directory:
                    directory = self.output_directory or Path(temporary_directory)
                    if not self.output_directory:
                        save_model_directory(result, directory)
                    run_id = self.tracker.log_model(directory)
                    record_run_id(directory, run_id)
                    result.report.run_id = run_id
            except UnsavableModelError:
                pass  # the fit has warned that this model cannot be saved or logged
            except Exception as error:
                command = f"autostack log {self.output_directory or 'DIR'}"
                on_warning(f"The run could not be logged to MLflow ({error}). `{command}` logs the saved model later.")
            for text in self.tracker.warnings:
                on_warning(text)
        result.report.seconds["publish"] = time.monotonic() - start_time
