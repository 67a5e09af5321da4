"""The OOF score by fold, period and entity, beside a naive baseline's."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import concatenate_targets, get_metric
from autostack.model.stack import Stack
from autostack.stacking.oof_results import OOFResults
from autostack.stacking.scorer import Scorer
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array, encode_one_hot

_MAX_PERIOD_RANGES = 12
COLUMNS = ("by", "value", "rows", "score", "baseline")


def compute_scores(result: FitResult) -> pd.DataFrame:
    """Return the `COLUMNS`, after `target` if there are several targets."""
    frames = {
        stack.target.name: compute_target_scores(result, index) for index, stack in enumerate(result.model.stacks)
    }
    return concatenate_targets(frames)


def compute_target_scores(result: FitResult, target_index: int) -> pd.DataFrame:
    stack, results = result.model.stacks[target_index], result.oof_results[target_index]
    scorer = results.get_scorer(get_metric(result.report, target_index, stack.target))
    rows = scorer.get_covered_rows([results.oof])
    baseline = _predict_baseline(scorer, results)[rows]
    inputs = [scorer.to_metric_input(each, stack.decision_rule) for each in (results.oof[rows], baseline)]
    if stack.target.classes and scorer.metric.uses_labels:  # the decision rule is cross-validated too
        is_decided = results.predicted_labels[rows] >= 0
        inputs = [np.where(is_decided, results.predicted_labels[rows], inputs[0]), baseline.argmax(axis=1)]
    records = []
    for by, value, mask in _iter_segments(stack, results, rows):
        if mask.any():
            scores = [scorer.score_metric_input(rows[mask], each[mask]) for each in inputs]
            records.append((by, value, int(mask.sum()), *scores))
    return pd.DataFrame(records, columns=COLUMNS)


def _predict_baseline(scorer: Scorer, results: OOFResults) -> Array:
    """Return the seasonal naive forecast, or else the mean label of each fold's training rows."""
    baseline, width = np.full(results.oof.shape, np.nan), results.oof.shape[1]
    labels = encode_one_hot(scorer.labels, width) if width > 1 else scorer.train_labels[:, None]
    for train, validation in scorer.splitter.get_splits():
        train = train if scorer.sample_weight[train].any() else validation
        baseline[validation] = np.average(labels[train], axis=0, weights=scorer.sample_weight[train])
    naive = results.naive_predictions
    return baseline if naive is None else np.where(np.isnan(naive[:, None]), baseline, naive[:, None])


def _iter_segments(stack: Stack, results: OOFResults, rows: Array) -> Iterator[tuple[str, str, Array]]:
    yield "all", "", np.ones(len(rows), bool)
    for fold in np.unique(results.fold_ids[rows]).tolist():
        yield "fold", str(fold), results.fold_ids[rows] == fold
    if (series := stack.series) and results.timestamps is not None:
        periods = results.timestamps[rows]
        for part in np.array_split(distinct := np.unique(periods), min(len(distinct), _MAX_PERIOD_RANGES)):
            name = " to ".join(dict.fromkeys(series.panel.grid.format_periods(part[[0, -1]])))
            yield "period", name, (periods >= part[0]) & (periods <= part[-1])
    is_new = results.is_new_entity
    if is_new is None and results.group_keys is not None:
        is_new = np.ones(len(results.labels), bool)
    if is_new is not None:
        yield "entity", "known", ~is_new[rows]
        yield "entity", "new", is_new[rows]
