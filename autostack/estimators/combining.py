"""`compare` and `blend`: functions of several models."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from autostack.errors import InputError, emit_warning
from autostack.estimators.predictors import AutoStackClassifier, AutoStackRegressor, load, to_estimator
from autostack.io.files import read_raw_table
from autostack.parsing.parser import ReadOptions
from autostack.publishing import Publisher
from autostack.utils.paths import resolve_path

Estimator = AutoStackClassifier | AutoStackRegressor
Models = Sequence[Estimator | str | Path] | Mapping[str, Estimator | str | Path]


def _open_models(models: Models, trust: bool) -> dict[str, Estimator]:
    """An estimator is named after its run, or else after its position."""
    if not isinstance(models, Mapping):
        items = [models] if isinstance(models, str | Path | Estimator) else list(models)
        names = [each.run_name or "" if isinstance(each, Estimator) else str(each) for each in items]
        names = [
            name if name and names.count(name) == 1 else f"{name or 'model'}-{number}"
            for number, name in enumerate(names, 1)
        ]
        models = dict(zip(names, items))
    if not models:
        raise InputError("At least one model is required.")
    return {name: each if isinstance(each, Estimator) else load(each, trust=trust) for name, each in models.items()}


def compare(
    runs: Models = (),
    test: Any = None,
    *,
    metric: str | None = None,
    related: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> pd.DataFrame:
    """Rank models, and test each against the best: by their out-of-fold scores, or on the rows of `test`.

    Args:
        runs: Run ids or their prefixes, run names, MLflow URIs, model directories or estimators. Default: the whole
            experiment. With `test`: estimators, directories, URIs or full run ids, in a list or by name.
        test: `(X, y)`, or a table or file with the target column. Any models of one target can be compared on it.
        metric: With `test`, the metric. Default: the first model's.
        related: With `test`, the related tables by name.
        trust: Allow a model to run its author's code.

    Returns:
        A frame with one row per run, or per target if a run's targets have different metrics. Runs of one `group`
        share their labels, metric and kind of `folds`, and are sorted best first. `p_value` is that of a paired
        bootstrap test against the group's best run. `verdict` is `best`, `worse` (p < 0.01), `within noise`, or
        `other folds` where no paired test is possible. `settings` maps the parameters that differ within the group to
        the run's values. The other columns are `run_id`, `name`, `target`, `metric`, `score`, `score_error`,
        `test_score`, `total_seconds`, `row_ms` and `size_mb`.

        With `test`, `score` is for those rows, and `difference` is from the leading model's. That model is `best` only
        if every other one is `worse`.

    Example:
        >>> compare({"champion": first, "challenger": second}, test=(X_test, y_test))[["name", "score", "verdict"]]
    """
    from autostack.analysis.comparison import rank_runs
    from autostack.analysis.paired_test import compare_on_table

    if test is None:
        items = [runs] if isinstance(runs, str | Path) else list(runs.values() if isinstance(runs, Mapping) else runs)
        if metric or any(isinstance(each, Estimator) and not each.run_id_ for each in items):
            raise InputError("Another metric, or an estimator without an MLflow run, requires test rows: pass test=.")
        return rank_runs([str(each.run_id_ if isinstance(each, Estimator) else each) for each in items])
    estimators = _open_models(runs, trust)
    test = read_raw_table(test) if isinstance(test, str | Path) else test
    frame = next(iter(estimators.values()))._join_labels(*(test if isinstance(test, tuple) else (test, None)))
    results = {
        name: each._attach_related(each._result.model.select_related(related)) for name, each in estimators.items()
    }
    return compare_on_table(results, frame, ReadOptions(), metric)


def blend(
    models: Models,
    *,
    external: Sequence[tuple[str | Path, str | Path]] = (),
    metric: str | None = None,
    tracking: bool = True,
    run_name: str | None = None,
    trust: bool = False,
) -> Estimator:
    """Return a new ensemble over the members of fits on the same rows and folds, without refitting them.

    Args:
        models: Estimators, directories, MLflow URIs or run ids, in a list or by name.
        external: Pairs of files with other tools' out-of-fold and test predictions.
        metric: Default: the first model's.
        tracking: Log the blend to MLflow, as a run named `run_name`.
        trust: Allow a model to run its author's code.

    Example:
        >>> blend([first, second]).predict(X_new)
    """
    from autostack.competition.blending import publish_blend

    with Publisher(None, tracking, run_name) as publisher:
        start_time, fits = (
            time.monotonic(),
            {name: each._attach_related(None) for name, each in _open_models(models, trust).items()},
        )
        paths = [(resolve_path(oof), resolve_path(test)) for oof, test in external]
        return to_estimator(publish_blend(fits, paths, metric, None, publisher, start_time, emit_warning), trust)
