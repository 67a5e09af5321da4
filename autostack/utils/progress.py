"""Showing a fit's events on stderr: a live display on a terminal, a bar in a notebook, plain lines elsewhere."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from autostack.errors import mask_passwords
from autostack.utils.events import CandidateEvent, Event, InfoEvent, Listener, WarningEvent


def escape_control_characters(text: object) -> str:
    """Prevent terminal escape sequences in the user's data from being interpreted."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def print_message(text: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal must not stop the work
        lines = mask_passwords(text).split("\n  ")  # only the indented lines of a traceback stay separate
        print("\n  ".join(map(escape_control_characters, lines)), file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_message(f"Warning: {text}")


@contextmanager
def show_progress(
    time_limit: float | None, start_time: float, quiet: bool = False, on_warning: Callable[[str], None] = print_warning
) -> Iterator[Listener]:
    is_live, lines = sys.stderr.isatty() and not quiet, list[str]()
    notebook_bar = _NotebookBar(time_limit, start_time) if "ipykernel" in sys.modules and quiet else None

    def handle_event(event: Event) -> None:
        if isinstance(event, WarningEvent):
            on_warning(event.text)
        elif isinstance(event, InfoEvent) and not quiet:
            print_message(event.text)
        elif isinstance(event, CandidateEvent):
            repeat = f", repeat {event.repeat}" if event.repeat > 1 else ""
            lines.append(f"layer {event.layer}  {event.name}{repeat}  {event.score:.5g}")
            if notebook_bar:
                notebook_bar.show_status(lines)
            elif not (is_live or quiet):
                print_message(f"{event.elapsed:6.1f} s  {lines[-1]}")

    with _make_live_display(time_limit, start_time, lines) if is_live else notebook_bar or nullcontext():
        yield handle_event


def _format_status(time_limit: float | None, elapsed: float, lines: list[str]) -> tuple[str, str]:
    clock = f"{elapsed:.0f} s" + (f" of {time_limit:g}" if time_limit else "")
    return clock, escape_control_characters(f"{len(lines)} results; last: {lines[-1]}" if lines else "starting")


class _NotebookBar:
    """An HTML bar, which needs no widget extension. It disappears when the fit ends."""

    def __init__(self, time_limit: float | None, start_time: float) -> None:
        from IPython.display import DisplayHandle

        self.time_limit, self.start_time, self.handle = time_limit, start_time, DisplayHandle()

    def _render_bar(self, lines: list[str]) -> dict[str, str]:
        elapsed = time.monotonic() - self.start_time
        value = f' max="{self.time_limit}" value="{elapsed:.1f}"' if self.time_limit else ""
        status = html.escape("; ".join(_format_status(self.time_limit, elapsed, lines)))
        return {"text/html": f"<progress{value}></progress> {status}"}

    def show_status(self, lines: list[str]) -> None:
        self.handle.update(self._render_bar(lines), raw=True)

    def __enter__(self) -> None:
        self.handle.display(self._render_bar([]), raw=True)

    def __exit__(self, *exception_info: object) -> None:
        self.handle.update({"text/html": ""}, raw=True)


def _make_live_display(time_limit: float | None, start_time: float, lines: list[str]) -> AbstractContextManager[object]:
    from rich import console, live, progress_bar, table, text

    def render_status() -> table.Table:
        elapsed, grid = time.monotonic() - start_time, table.Table.grid(padding=(0, 1))
        clock, status = _format_status(time_limit, elapsed, lines)
        bar = progress_bar.ProgressBar(time_limit, min(elapsed, time_limit or 0), width=20)
        grid.add_row(bar, clock, text.Text(status, no_wrap=True))
        return grid

    stderr = console.Console(stderr=True)
    return live.Live(get_renderable=render_status, console=stderr, transient=True, redirect_stdout=False)
