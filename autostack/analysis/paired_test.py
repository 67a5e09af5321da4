"""`compare --test`: a paired test of any models on one holdout."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.analysis.comparison import SIGNIFICANCE_LEVEL, compute_p_value, get_differing_params
from autostack.analysis.evaluation import get_metric
from autostack.analysis.holdout import Holdout, iter_holdouts
from autostack.errors import InputError, format_names
from autostack.parsing.parser import ReadOptions
from autostack.stacking.scorer import compute_standard_deviation
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array
from autostack.validation.metrics import Metric


def compare_on_table(
    results: Mapping[str, FitResult], frame: pd.DataFrame, options: ReadOptions, metric_name: str | None
) -> pd.DataFrame:
    """The first model's metric, positive class, weights and groups apply to all, so that the scores are comparable."""
    if len(results) < 2:
        raise InputError("A comparison on a test table requires at least two different models.")
    first = next(iter(results.values()))
    layouts = {
        name: [(stack.target.name, list(map(str, stack.target.classes))) for stack in each.model.stacks]
        for name, each in results.items()
    }
    if others := [name for name, layout in layouts.items() if layout != next(iter(layouts.values()))]:
        raise InputError(f"{format_names(others)} has other targets or classes than {next(iter(results))!r}.")
    holdouts = {name: list(iter_holdouts(each.model, first.report, frame, options)) for name, each in results.items()}
    settings = get_differing_params(
        [{key: str(value) for key, value in each.report.params.items()} for each in results.values()]
    )
    details = {
        name: {"run_id": each.report.run_id, "settings": own} for (name, each), own in zip(results.items(), settings)
    }
    rows = []
    for index, stack in enumerate(first.model.stacks):
        metric = get_metric(first.report, index, stack.target, metric_name)
        for row in _rank_holdouts({name: each[index] for name, each in holdouts.items()}, metric):
            rows.append({"target": stack.target.name, "metric": metric.name} | row | details[row["name"]])
    return pd.DataFrame(rows)


def _rank_holdouts(holdouts: dict[str, Holdout], metric: Metric) -> Iterator[dict[str, Any]]:
    splitter = next(iter(holdouts.values())).splitter
    scores = {name: each.compute_score(metric) for name, each in holdouts.items()}
    if not np.isfinite(list(scores.values())).all():
        raise InputError(f"{metric.name} has no value on the test rows, which may have only one class.")
    deviations: dict[str, Array] = {
        name: replace(each, splitter=splitter).compute_deviations(metric) for name, each in holdouts.items()
    }
    best, *others = names = sorted(scores, key=lambda name: metric.to_error(scores[name]))
    p_values = {
        name: compute_p_value(scores[name] - scores[best], deviations[name] - deviations[best]) for name in others
    }
    verdicts = {name: "worse" if p_value < SIGNIFICANCE_LEVEL else "within noise" for name, p_value in p_values.items()}
    verdicts[best] = "within noise" if "within noise" in verdicts.values() else "best"
    for name in names:
        yield {
            "name": name,
            "score": scores[name],
            "score_error": compute_standard_deviation(deviations[name]),
            "difference": scores[name] - scores[best],
            "difference_error": compute_standard_deviation(deviations[name] - deviations[best]),
            "p_value": p_values.get(name),
            "verdict": verdicts[name],
        }
