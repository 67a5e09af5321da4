"""The validation scheme: what the options say about new rows, completed by what the table shows."""

from dataclasses import dataclass, replace

import numpy as np

from autostack.config import FitConfig, split_names
from autostack.errors import InputError, format_names
from autostack.inference.columns import Finding, TableEvidence
from autostack.inference.entities import find_entities
from autostack.inference.time_order import find_time_order, get_time_candidates, infer_series
from autostack.parsing.dates import to_seconds
from autostack.parsing.frames import find_name
from autostack.parsing.numbers import to_numbers
from autostack.schema.kinds import infer_kind
from autostack.series.grid import TimeGrid
from autostack.utils.arrays import Array
from autostack.validation.origins import get_default_horizon

_MIN_PERIODS, _MAX_HORIZON_SPANS = 3, 5


@dataclass(frozen=True)
class Timeline:
    """`periods` has one entry per labelled row; a row that is not `is_dated` has the first period.

    `series` is None if the time column is no feature. New rows then need no time, so nothing can read the history.
    """

    column: str
    grid: TimeGrid
    periods: Array
    is_dated: Array
    horizon: int
    series: list[str] | None


@dataclass(frozen=True)
class Scheme:
    """New rows come later on `timeline`, or have new values in `group_column`, or are like the training rows.

    `reason` is the evidence, if the scheme was inferred. Where that cannot decide, `alternative` is scored too.
    """

    timeline: Timeline | None = None
    group_column: str | None = None
    reason: str = ""
    alternative: "Scheme | None" = None

    @property
    def assumption(self) -> str:
        if self.timeline:
            return f"new rows come later by {self.timeline.column!r}"
        return (
            f"new rows have a new {self.group_column!r}" if self.group_column else "new rows are like the training rows"
        )

    @property
    def option(self) -> str:
        return f"--time-column {self.timeline.column}" if self.timeline else f"--group {self.group_column}"

    def format_decision(self) -> str:
        """Return one line with the decision and its override."""
        text, override = f"Validation assumes that {self.assumption}", "--shuffle (time_column=False) overrides that"
        text += f", since {self.reason}" if self.reason else ""
        if timeline := self.timeline:
            series = f"series by {format_names(timeline.series)}" if timeline.series else "one series"
            text += f"; {series}; horizon {timeline.grid.format_duration(timeline.horizon)}"
            override = f"{'--shuffle (time_column=False), ' * bool(self.reason)}--series and --horizon override that"
        elif self.alternative:
            other = self.alternative
            override = f"It is also tried whether {other.assumption}; {other.option} or --shuffle decides"
        elif not self.group_column:
            override = "--time-column or --group overrides that"
        return f"{text}. {override}."


def infer_scheme(table: TableEvidence, config: FitConfig, is_fixed: bool = False) -> Scheme:
    """With `is_fixed`, the user has said how to split the rows, so only named options apply."""
    if isinstance(config.time_column, str) and config.time_column:
        return Scheme(_build_timeline(table, find_name(config.time_column, table.parser.columns), config, True))
    is_requested = config.series is not None or config.horizon is not None
    if is_requested and config.time_column is False:
        raise InputError("series and horizon require a time order, which --shuffle (time_column=False) turns off.")
    if config.time_column is False or (is_fixed and not is_requested):
        return Scheme()
    times = list(find_time_order(table))
    if is_requested:
        times = times or [Finding(name, "a series or a horizon is given") for name in get_time_candidates(table)[:1]]
        if not times:
            raise InputError("series and horizon require a time column, and none was found. Pass --time-column.")
        times = [replace(each, is_decisive=True) for each in times]
    time_columns = {each.column for each in times}
    entities = [] if is_requested else [each for each in find_entities(table) if each.column not in time_columns]
    if not (finding := max([*times, *entities], key=lambda each: (each.is_decisive, each.strength), default=None)):
        return Scheme()
    if finding in times:
        scheme = Scheme(_build_timeline(table, finding.column, config, False), reason=finding.reason)
    else:
        scheme = Scheme(group_column=finding.column, reason=finding.reason)
    return scheme if finding.is_decisive else Scheme(alternative=scheme)


def _parse_times(table: TableEvidence, name: str) -> tuple[Array, bool]:
    """Return the labelled rows' numbers or seconds, and whether they are seconds."""
    if table.kinds.get(name) in ("number", "date"):
        return table.get_numbers(name), table.kinds[name] == "date"
    parser, values = table.parser, table.parser.columns[name]
    if infer_kind(values)[0] == "number":
        return to_numbers(values, parser.get_decimal_mark(name, values) or ".")[table.rows], False
    return to_seconds(values, parser.get_date_order(name, values) or "dmy")[table.rows], True


def _build_timeline(table: TableEvidence, name: str, config: FitConfig, is_named: bool) -> Timeline:
    times, is_date = _parse_times(table, name)
    if not (is_dated := np.isfinite(times)).all() and is_named:
        raise InputError(f"The time column {name!r} has no date or number in row {table.rows[is_dated.argmin()] + 1}.")
    grid = TimeGrid.from_times(times, is_date, name)
    periods = grid.to_periods(np.where(is_dated, times, times[is_dated].min()))
    if (count := len(np.unique(periods))) < _MIN_PERIODS:
        raise InputError(
            f"Cross-validation requires at least {_MIN_PERIODS} distinct values in time_column; got {count}."
        )
    is_feature, span = table.kinds.get(name) in ("number", "date"), int(np.ptp(periods)) + 1
    test_times = table.get_test_numbers(name) if is_feature else None
    if config.horizon is not None:
        if (horizon := grid.parse_horizon(config.horizon)) > _MAX_HORIZON_SPANS * span:
            length = grid.format_duration(span)
            raise InputError(f"horizon {config.horizon!r} is over {_MAX_HORIZON_SPANS} times the {length} of history.")
    elif test_times is None or (horizon := min(span, int(grid.to_periods(test_times).max() - periods.max()))) < 1:
        horizon = get_default_horizon(periods, grid.short_cycles)
    if config.series is None:
        series = infer_series(table, name, grid, periods) if is_feature else None
    else:
        columns = list(table.parser.columns)
        series = [find_name(key, columns) for key in dict.fromkeys(split_names(config.series, columns)) if key]
        ignored = {profile.name for profile in table.schema.profiles if profile.role == "ignored"}
        series = [key for key in series if key not in ignored]  # a constant key separates no series
        if unusable := [key for key in series if key == name or key not in table.kinds] + [name] * (not is_feature):
            raise InputError(
                f"series needs its keys and the time column as distinct features; {format_names(unusable)} is not one."
            )
    return Timeline(name, grid, periods, is_dated, horizon, series)
