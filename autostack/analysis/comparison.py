"""`compare`: ranked runs, with a paired test of each against the best."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from autostack.errors import InputError
from autostack.tracking.history import LoggedRun, load_runs
from autostack.utils.arrays import Array

# Selecting the best of several runs biases its score, so 5% would give too many false positives.
SIGNIFICANCE_LEVEL = 0.01
_HIDDEN_PARAMS = {"recipe_yaml", "data_fingerprint", "labels_fingerprint", "folds_fingerprint"}
_BASIS_PARAMS = {"group": "group", "forward-in-time": "time_column", "given": "folds_fingerprint"}
_SHOWN_METRICS = ("score", "score_error", "test_score", "total_seconds", "row_ms", "size_mb")


def rank_runs(references: Sequence[str]) -> pd.DataFrame:
    groups = group_runs(load_runs(references))
    if not groups:
        raise InputError("There are no runs yet in this experiment.")
    largest_first = enumerate(sorted(groups, key=len, reverse=True), 1)
    return pd.DataFrame([{"group": number} | row for number, group in largest_first for row in _rank_runs(group)])


def group_runs(runs: Sequence[LoggedRun]) -> list[list[LoggedRun]]:
    """Scores are comparable only if their folds estimate the same thing: new rows, new groups or later times."""
    bases = {}  # by the folds' fingerprint, because release 0.1.0 did not log the columns
    for run in runs:
        if (key := _BASIS_PARAMS.get(_get_fold_kind(run))) and run.params.get(key, "None") != "None":
            bases[run.params["folds_fingerprint"]] = run.params[key]
    groups: dict[tuple[object, ...], list[LoggedRun]] = defaultdict(list)
    for run in runs:
        validation = _get_fold_kind(run), bases.get(run.params["folds_fingerprint"]), run.params.get("horizon", "None")
        groups[run.params["labels_fingerprint"], _get_metric_key(run), validation].append(run)
    return list(groups.values())


def _get_metric_key(run: LoggedRun) -> tuple[object, ...]:
    """A metric such as f1 is a different quantity for each positive class."""
    name, indices = run.params["metric"], run.pairing.get("first_is_positive", ())
    if indices:
        from autostack.validation.metrics import METRICS  # scikit-learn takes a second to import

        indices = () if name in METRICS and not METRICS[name].uses_class_order else indices
    return name, *indices


def _get_fold_kind(run: LoggedRun) -> str:
    return run.params["folds"].partition(" ")[2].replace("stratified", "shuffled")


def _rank_runs(runs: list[LoggedRun]) -> Iterator[dict[str, Any]]:
    sign = -1 if runs[0].pairing["greater_is_better"] else 1
    runs = sorted(runs, key=lambda run: sign * run.metrics.get("score", sign * np.inf))
    for run, settings in zip(runs, get_differing_params([run.params for run in runs])):
        p_value, verdict = None, "best"
        if run is not runs[0]:
            p_value = compute_paired_p_value(runs[0], run)
            verdict = "other folds" if p_value is None else "worse" if p_value < SIGNIFICANCE_LEVEL else "within noise"
        row = {"run_id": run.run_id, "name": run.name} | {key: run.params[key] for key in ("target", "metric")}
        metrics = {key: run.metrics.get(key) for key in _SHOWN_METRICS}
        yield {
            **row,
            "folds": _get_fold_kind(run),
            **metrics,
            "p_value": p_value,
            "verdict": verdict,
            "settings": settings,
        }


def get_differing_params(params: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return each run's values for the parameters that differ. One that an earlier release did not log does not."""
    keys = sorted({key for each in params for key in each} - _HIDDEN_PARAMS)
    keys = [key for key in keys if len({each[key] for each in params if key in each}) > 1]
    keys += ["data_fingerprint"] * (not keys and len({each.get("data_fingerprint") for each in params}) > 1)
    return [{key: each[key] for key in keys if key in each} for each in params]


def compute_paired_p_value(left: LoggedRun, right: LoggedRun) -> float | None:
    """Runs on the same folds store their score's deviations over the same bootstrap draws, so these are paired."""
    left_folds, right_folds = ((run.params["folds_fingerprint"], run.pairing["rows"]) for run in (left, right))
    if left_folds != right_folds or not (left.pairing["deviations"] and right.pairing["deviations"]):
        return None
    deviations = np.array(left.pairing["deviations"], float) - np.array(right.pairing["deviations"], float)
    return compute_p_value(left.metrics.get("score", np.nan) - right.metrics.get("score", np.nan), deviations)


def compute_p_value(difference: float, deviations: Array) -> float:
    """`deviations` are those of `difference` over bootstrap draws."""
    deviations, difference = deviations[np.isfinite(deviations)], abs(difference)
    if len(deviations) < 2 or not difference > 0:
        return 1.0
    return float(2 * stdtr(len(deviations) - 1, -difference / max(deviations.std(ddof=1), 1e-300)))
