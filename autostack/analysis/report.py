"""A fit's report: one self-contained HTML page, rendered from stored results."""

from collections.abc import Iterator
from html import escape

import numpy as np

from autostack.analysis import svg
from autostack.analysis.html import Page, Section, format_number, render_sections, render_table
from autostack.analysis.oof_sections import iter_oof_sections
from autostack.errors import make_unknown_name_error
from autostack.model.report import FitReport, TargetReport
from autostack.storage.directory import FitResult
from autostack.utils.formatting import format_standard_error

_MAX_CANDIDATES, _MAX_COLUMNS, _PLOT_HEIGHT = 10, 40, 440
_LEADERBOARD_COLUMNS = ("name", "family", "view", "layer", "repeats", "score", "weight", "seconds")
_LAYER_COLUMNS = {
    "layer": "layer",
    "members": "candidates",
    "seconds": "seconds",
    "oof_score": "out-of-fold score",
    "claimed_gain": "gain out of fold",
    "audit_gain": "gain in the audit",
    "audit_error": "its standard error",
    "status": "result",
}


def render_report(result: FitResult) -> Page:
    report = result.report
    title = _format_heading(report.params["target"], report) if report.has_one_metric else report.params["target"]
    body = [f"<h1>{escape(title)}</h1>", '<p class="note">The score expected on new rows, with its standard error.</p>']
    unverified = ["The score is unverified: it depends on external files."] if report.unverified else []
    warnings = [text for text in report.warnings + unverified if text != report.validation]
    body += [f'<p class="warning">{escape(text)}</p>' for text in warnings]
    chapters = {"Data and validation": list(_iter_data_sections(report))}
    for index, target in enumerate(report.targets):
        suffix = f": {target.name}" * (len(report.targets) > 1)
        chapters |= {heading + suffix: sections for heading, sections in _get_target_chapters(result, index).items()}
    body += [
        f"<h2>{escape(heading)}</h2>{render_sections(sections)}" for heading, sections in chapters.items() if sections
    ]
    return Page(title, "".join(body))


def render_plot(result: FitResult, key: str) -> Page:
    """Return the report's sections named `key`, for every target."""
    chapters = (_get_target_chapters(result, index).values() for index in range(len(result.report.targets)))
    sections = [section for target in chapters for chapter in target for section in chapter]
    if not (selected := [section for section in sections if section.key == key]):
        raise make_unknown_name_error("plot", key, dict.fromkeys(section.key for section in sections))
    return Page(key, render_sections(selected), _PLOT_HEIGHT * -(-len(selected) // 2))


def _format_heading(name: str, report: FitReport | TargetReport) -> str:
    return f"{name}: {report.metric} {format_number(report.score)}{format_standard_error(report.score_error)}"


def _get_target_chapters(result: FitResult, index: int) -> dict[str, list[Section]]:
    target, oof_sections = result.report.targets[index], iter_oof_sections(result, index) if result.evidence else ()
    return {
        "How well it predicts": [*_iter_score_sections(target), *oof_sections, *_iter_segment_sections(target)],
        "What it relies on": list(_iter_column_sections(result.report, index)),
        "How it was built": list(_iter_search_sections(result, index)),
    }


def _iter_data_sections(report: FitReport) -> Iterator[Section]:
    params = report.params
    facts = {"Table": report.source, "Labelled rows": f"{report.rows:,}", "Task": report.task, "Folds": params["folds"]}
    facts |= {"Related tables": params.get("related"), "Row weights": report.weight_column, "Recipe": params["recipe"]}
    directions, costs = report.options.get("monotone", {}).items(), report.options.get("costs")
    facts["Monotone"] = "; ".join(f"never {'falls' if sign > 0 else 'rises'} with {name}" for name, sign in directions)
    facts["Costs"] = costs and "{fp:g} per false positive, {fn:g} per false negative".format_map(costs)
    facts["MLflow run"] = report.run_id
    for target in report.targets:
        if target.threshold is not None:
            facts[f"Threshold for {target.name}"] = f"{target.pos_label} above probability {target.threshold:.3g}"
    table = render_table(["", ""], [[name, str(value)] for name, value in facts.items() if value])
    note = "Each out-of-fold row was predicted by models that did not train on it."
    yield Section("data", "The fit", table, f"{report.validation} {note}")
    rows = [[each["name"], each["kind"], each["use"], each["gaps"], each["distinct"]] for each in report.columns]
    if rows:
        table = render_table(["column", "kind", "use", "missing", "distinct"], rows[:_MAX_COLUMNS])
        yield Section(
            "columns", "Columns", table, f"{len(rows[:_MAX_COLUMNS])} of {len(rows):,} columns, in all training rows."
        )


def _iter_score_sections(target: TargetReport) -> Iterator[Section]:
    rows = [["OOF", target.metric, target.score, target.score_error]]
    rows += [["test", each.metric, each.score, each.error] for each in target.test_metrics]
    note = f"{'Higher' if target.greater_is_better else 'Lower'} {target.metric} is better."
    note += f" OOF: {target.scored_rows:,} out-of-fold rows."
    note += f" Test: {target.test_rows:,} rows that took no part in training." * bool(target.test_metrics)
    yield Section("scores", "Scores", render_table(["rows", "metric", "score", "standard error"], rows), note)


def _iter_segment_sections(target: TargetReport) -> Iterator[Section]:
    if rows := [
        [each.by, each.value, each.rows, each.score, each.predicted, each.observed] for each in target.segments
    ]:
        table = render_table(["column", "value", "rows", target.metric, "predicted", "observed"], rows)
        yield Section("segments", "Score by segment", table, "Out-of-fold rows, by the most important columns.")


def _iter_column_sections(report: FitReport, target_index: int) -> Iterator[Section]:
    if report.importance and not target_index:
        note = (
            "Each column's share of the change in predictions when it is shuffled, in a small sample of training rows."
        )
        yield Section("importance", "Column importance", svg.render_bars(report.importance), note)
    target = report.targets[target_index]
    for curve in report.dependence:
        y_label = f"probability of {curve.classes[target_index]}" if target.classes else "prediction"
        chart = svg.render_dependence(curve.values, curve.means[target_index], curve.column, y_label)
        note = f"The mean prediction for {curve.rows} training rows, with this column set to each value."
        yield Section("dependence", f"Partial dependence on {curve.column}", chart, note)


def _iter_search_sections(result: FitResult, target_index: int) -> Iterator[Section]:
    target = result.report.targets[target_index]
    note = "The members of the saved model, with their weights."
    yield Section("stack", "Stack", svg.render_stack(result.model.stacks[target_index]), note, True)
    if points := [(point.elapsed, point.score) for point in target.timeline if np.isfinite(point.score)]:
        chart = svg.render_chart(np.array(points), "seconds", target.metric, is_line=True)
        note = "The first layer's ensemble, on the out-of-fold rows that its weights were fitted to."
        yield Section("timeline", "Score over time", chart, note)
    if target.layers:
        rows = [[getattr(layer, key) for key in _LAYER_COLUMNS] for layer in target.layers]
        note = "A gain is the fraction of the loss that a layer removed. The audit uses rows that no layer trained on."
        yield Section("layers", "Gain by layer", render_table(list(_LAYER_COLUMNS.values()), rows), note, True)
    candidates = [
        row for index, row in enumerate(target.leaderboard) if index < _MAX_CANDIDATES or row.weight or row.layer > 1
    ]
    table = render_table(
        _LEADERBOARD_COLUMNS, [[getattr(row, key) for key in _LEADERBOARD_COLUMNS] for row in candidates]
    )
    note = f"{len(candidates)} of {len(target.leaderboard)} candidates, scored on out-of-fold rows."
    yield Section("leaderboard", "Leaderboard", table, note, True)
