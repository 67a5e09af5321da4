"""HTML fragments. Every text from the user's data is escaped here or in `svg`."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; max-width: 1040px; margin: 24px auto; padding: 0 16px;
  background: #fff; overflow-wrap: anywhere }
h1 { font-size: 24px; margin-bottom: 4px } h3 { font-size: 15px; margin: 16px 0 6px } p { margin: 4px 0 }
h2 { font-size: 19px; margin: 30px 0 0; padding-bottom: 4px; border-bottom: 2px solid #e3e7ec }
.sections { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)); gap: 0 32px }
.wide { grid-column: 1 / -1 } section { overflow-x: auto } .note { color: #5a6675; font-size: 13px }
.warning { background: #fff4dc; border-left: 4px solid #d9960a; padding: 6px 10px }
table { border-collapse: collapse; font-size: 13px; overflow-wrap: normal }
td, th { padding: 2px 10px; border-bottom: 1px solid #e3e7ec; text-align: left }
.number { text-align: right; font-variant-numeric: tabular-nums }
svg { width: 100%; max-width: 520px; font-size: 11px } .wide svg { max-width: none; min-width: 700px }
circle, rect { fill: #2b6cb0 } .box { fill: #eaf1fa; stroke: #2b6cb0 }
polyline, path { fill: none } .line { stroke: #2b6cb0; stroke-width: 2 } .grid { stroke: #e3e7ec }
.forecast { stroke: #dd6b20; stroke-width: 2 }
.guide { stroke: #5a6675; stroke-dasharray: 4 } path { stroke: #2b6cb0; opacity: .45 }
"""


@dataclass(frozen=True)
class Section:
    """`content` is HTML, and `title` and `note` are text. `plot` finds it by `key`."""

    key: str
    title: str
    content: str
    note: str
    is_wide: bool = False

    def render_html(self) -> str:
        body = f'<h3>{escape(self.title)}</h3>{self.content}<p class="note">{escape(self.note)}</p>'
        return f'<section class="{"wide" * self.is_wide}">{body}</section>'


@dataclass(frozen=True, repr=False)
class Page:
    """A self-contained HTML page, which a notebook shows inline. `str(page)` is its source."""

    title: str
    body: str
    height: int = 800

    def __str__(self) -> str:
        head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        head += f"<title>{escape(self.title)}</title>"
        return f'<!doctype html><html lang="en"><head>{head}</head><body>{self.body}</body></html>'

    def __repr__(self) -> str:
        return f"<HTML page: {self.title}>"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles apart from the notebook's."""
        style = f"width: 100%; height: {self.height}px; border: 0"
        return f'<iframe sandbox srcdoc="{escape(str(self))}" style="{style}"></iframe>'


def render_sections(sections: Sequence[Section]) -> str:
    return f'<div class="sections">{"".join(each.render_html() for each in sections)}</div>'


def render_frame(frame: pd.DataFrame) -> str:
    return render_table(list(frame.columns), frame.to_numpy(object).tolist())


def render_table(header: Sequence[object], rows: Sequence[Sequence[Any]]) -> str:
    is_number = [not any(isinstance(row[index], str) for row in rows) for index in range(len(header))]
    head = "".join(f'<th class="{"number" * each}">{escape(str(name))}</th>' for name, each in zip(header, is_number))
    body = "".join(f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _render_cell(value: Any) -> str:
    return f"<td>{escape(value)}</td>" if isinstance(value, str) else f'<td class="number">{format_number(value)}</td>'


def format_number(value: Any) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else f"{value:,.0f}"
