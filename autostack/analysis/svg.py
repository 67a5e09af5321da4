"""The report's charts, as inline SVG. Importing a plotting library would exceed the time reserved for saving."""

from collections.abc import Callable, Iterable, Sequence
from html import escape

import numpy as np

from autostack.model.member import Member
from autostack.model.stack import Stack
from autostack.utils.arrays import Array

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 440, 270, 66, 42, 14
_WIDE_WIDTH, _MAX_MARKED_POINTS, _MAX_LABEL_LENGTH = 980, 30, 44
Point = tuple[float, float]


def truncate_text(text: object, max_length: int) -> str:
    return str(text) if len(str(text)) <= max_length else str(text)[: max_length - 1] + "…"


def _render_text(x: float, y: float, content: object, anchor: str = "middle", attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {attributes}>{escape(str(content))}</text>'


def _render_svg(elements: Sequence[str], width: float = _WIDTH, height: float = _HEIGHT) -> str:
    return f'<svg viewBox="0 0 {width:.0f} {height:.0f}" role="img">{"".join(elements)}</svg>'


class _Axis:
    """Maps the range of `values` to the pixels from `start` to `end`."""

    def __init__(self, values: Array, start: float, end: float) -> None:
        low, high = float(values.min()), float(values.max())
        padding = 0.04 * (high - low) or 0.05 * abs(high) or 1.0
        self.low, self.high, self.start, self.end = low - padding, high + padding, start, end

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def get_ticks(self) -> Array:
        min_step = (self.high - self.low) / 6
        power = 10 ** np.floor(np.log10(min_step))
        step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= min_step)
        return np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0  # no negative zero


class _Plot:
    """Axes that span `points`, of shape (count, 2)."""

    def __init__(self, points: Array, width: float = _WIDTH) -> None:
        self.x_axis, self.y_axis = (
            _Axis(points[:, 0], _LEFT, width - _MARGIN),
            _Axis(points[:, 1], _HEIGHT - _BOTTOM, _MARGIN),
        )

    def render_line(self, vertices: Iterable[Point], css_class: str) -> str:
        coordinates = " ".join(f"{self.x_axis(x):.1f},{self.y_axis(y):.1f}" for x, y in vertices)
        return f'<polyline class="{css_class}" points="{coordinates}"/>'

    def render_axes(self, x_ticks: Iterable[tuple[float, str]], x_label: str, y_label: str) -> list[str]:
        x_axis, y_axis = self.x_axis, self.y_axis
        elements = [_render_text(x_axis(tick), y_axis.start + 15, text) for tick, text in x_ticks]
        for tick in y_axis.get_ticks():
            elements.append(self.render_line([(x_axis.low, tick), (x_axis.high, tick)], "grid"))
            elements.append(_render_text(_LEFT - 5, y_axis(tick) + 4, f"{tick:.6g}", "end"))
        elements.append(_render_text((x_axis.start + x_axis.end) / 2, _HEIGHT - 6, x_label))
        return [*elements, _render_text(-y_axis.start / 2, 11, y_label, attributes='transform="rotate(-90)"')]


def render_chart(points: Array, x_label: str, y_label: str, is_line: bool, guide: Sequence[Point] = ()) -> str:
    """Plot `points` of shape (count, 2), joined if `is_line`, over a dashed line through `guide`."""
    plot = _Plot(np.vstack([points, *guide]))
    elements = plot.render_axes(((tick, f"{tick:.4g}") for tick in plot.x_axis.get_ticks()), x_label, y_label)
    elements += [plot.render_line(guide, "guide"), plot.render_line(points, "line") if is_line else ""]
    opacity, centers = 1 if is_line else 0.35, [(plot.x_axis(x), plot.y_axis(y)) for x, y in points]
    centers = [] if is_line and len(points) > _MAX_MARKED_POINTS else centers
    elements += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" opacity="{opacity}"/>' for x, y in centers]
    return _render_svg(elements)


def render_dependence(values: Sequence[float | str], means: Sequence[float], x_label: str, y_label: str) -> str:
    """Draw a line over numbers, and a bar for each level."""
    if isinstance(values[0], str):
        return render_bars(list(zip(map(str, values), means)), ".3g")
    return render_chart(np.column_stack([values, means]), truncate_text(x_label, 60), truncate_text(y_label, 40), True)


def render_backtest(
    labels: Array, forecasts: Array, fold_starts: Array, format_periods: Callable[[Array], list[str]], y_label: str
) -> str:
    """`labels` and `forecasts` are points of a period and a value."""
    plot = _Plot(np.vstack([labels, forecasts]), _WIDE_WIDTH)
    ticks = np.unique(np.linspace(labels[0, 0], labels[-1, 0], 6).astype(np.int64))
    elements = plot.render_axes(zip(ticks, format_periods(ticks)), "", y_label)
    elements += [
        plot.render_line([(start, plot.y_axis.low), (start, plot.y_axis.high)], "guide") for start in fold_starts
    ]
    return _render_svg(
        [*elements, plot.render_line(labels, "line"), plot.render_line(forecasts, "forecast")], _WIDE_WIDTH + 20
    )


def render_bars(items: Sequence[tuple[str, float]], number_format: str = ".0%") -> str:
    labels, elements = [truncate_text(name, _MAX_LABEL_LENGTH) for name, _ in items], []
    left, max_value = 16 + 6.2 * max(map(len, labels)), max(abs(value) for _, value in items) or 1
    for index, (label, (_, value)) in enumerate(zip(labels, items)):
        top, length = 4 + 18 * index, (_WIDTH - 60 - left) * abs(value) / max_value
        elements.append(_render_text(left - 6, top + 11, label, "end"))
        elements.append(f'<rect x="{left:.0f}" y="{top}" width="{length:.1f}" height="14"/>')
        elements.append(_render_text(left + 4 + length, top + 11, format(value, number_format), "start"))
    return _render_svg(elements, height=8 + 18 * len(items))


def render_stack(stack: Stack) -> str:
    """Draw one column of members per layer. An edge to the ensemble is as thick as the member's weight."""
    depths: dict[Member, int] = {}
    for member in stack.all_members:
        depths[member] = 1 + max((depths[each] for each in member.input_members), default=0)
    layers = [[member for member in depths if depths[member] == depth] for depth in sorted(set(depths.values()))]
    height, step, width = 12 + 26 * max(map(len, layers)), 900 / (len(layers) + 1), min(230, 640 / (len(layers) + 1))
    weights, centers = dict(zip(stack.members, stack.ensemble.weights)), dict[Member, Point]()
    source, sink = (50, height / 2), (950, height / 2)
    edges, nodes = [], [_render_node(*source, 80, "table"), _render_node(*sink, 80, "ensemble")]
    for depth, layer in enumerate(layers, 1):
        for index, member in enumerate(layer):
            x, y = centers[member] = 50 + step * depth, height * (index + 0.5) / len(layer)
            inputs = [(centers[each][0] + width / 2, centers[each][1]) for each in member.input_members]
            edges += [_render_edge(*start, x - width / 2, y) for start in inputs or [source]]
            label = truncate_text(member.name, int(width / 7))
            if member in weights:
                edges.append(_render_edge(x + width / 2, y, *sink, 1 + 14 * weights[member]))
                label += f"  {weights[member]:.0%}"
            nodes.append(_render_node(x, y, width, label))
    return _render_svg(edges + nodes, 1000, height)


def _render_edge(x1: float, y1: float, x2: float, y2: float, thickness: float = 1) -> str:
    curve = f"M{x1:.0f} {y1:.0f}C{(x1 + x2) / 2:.0f} {y1:.0f} {(x1 + x2) / 2:.0f} {y2:.0f} {x2:.0f} {y2:.0f}"
    return f'<path stroke-width="{thickness:.1f}" d="{curve}"/>'


def _render_node(x: float, y: float, width: float, label: str) -> str:
    box = f'<rect class="box" x="{x - width / 2:.0f}" y="{y - 10:.0f}" width="{width:.0f}" height="20" rx="4"/>'
    return box + _render_text(x, y + 4, label)
