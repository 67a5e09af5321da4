"""`diagnose`: whether a table needs more rows, bagging, boosting or stacking."""

import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autostack.config import FitConfig
from autostack.diagnosis.bias_variance import DEPTHS, Experiments
from autostack.errors import InputError, emit_warning
from autostack.execution.factory import open_executor
from autostack.preparation.data import prepare_data
from autostack.preparation.table import TrainingTable
from autostack.publishing import Publisher
from autostack.search.loop import run_jobs
from autostack.search.portfolio import get_listed_configs
from autostack.stacking.recipe import Layer
from autostack.tracking.tracker import Tracker, TrackingError
from autostack.utils.arrays import Array
from autostack.utils.json_values import to_json_value

LEARNERS = ("linear", "tree", {"family": "random_forest", "params": {"n_estimators": 40}}, "lightgbm", "mlp")
_SUMMARY_SECONDS, _PLOT_SECONDS, _LOG_SECONDS = 0.2, 1.0, 0.3


@dataclass
class Diagnosis:
    """The result of `diagnose`. Every error is in units of `loss`.

    Attributes:
        loss: "squared error", or "Brier score" for classes.
        rows_a_fit: The number of training rows in each fit of a pair.
        rounds: The number of pairs of fits that the figures average.
        learners: One row per learner: `name`, `error`, `variance` and `bias`. `bias` is squared and includes the
            noise. With a true function, `squared_bias` and `noise` separate the two.
        complexity: The same terms for a single tree, with one row per `tree_depth`.
        learning_curve: A booster's `error` by the number of training `rows`.
        members: The `error` of bagged trees by the number of `members`.
        pairs: For the learners `left` and `right`, the `correlation` of their errors, and `gain`: the fraction of
            the better one's error that their best weighted average removes.
        advice: Dictionaries with the keys `remedy` and `reason`.
        run_id: The MLflow run, or None.

    Example:
        >>> diagnosis = diagnose(X, y)
        >>> diagnosis.learners.set_index("name")[["bias", "variance"]]
    """

    loss: str
    rows_a_fit: int
    rounds: int
    learners: pd.DataFrame
    complexity: pd.DataFrame
    learning_curve: pd.DataFrame
    members: pd.DataFrame
    pairs: pd.DataFrame
    advice: list[dict[str, str]] = field(default_factory=list)
    run_id: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as JSON values, with each frame as a list of records."""
        frames = {key: value.to_dict("records") for key, value in vars(self).items() if isinstance(value, pd.DataFrame)}
        return to_json_value(vars(self) | frames)


def diagnose(
    X: Any,
    y: Any,
    *,
    time_limit: float | None = 60,
    learners: Sequence[Any] = LEARNERS,
    true_function: Callable[[Any], Any] | None = None,
    task: str | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    plots: str | Path | None = None,
    tracking: bool = True,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Diagnosis:
    """Decompose each learner's error into bias and variance, and recommend a kind of ensemble.

    Args:
        X: A pandas, Polars or NumPy table of shape (rows, columns).
        y: The labels of one target, of shape (rows,). At least 20 are required.
        time_limit: Seconds in total. With None, all 24 rounds run.
        learners: The learners to compare, written as a recipe's members.
        true_function: Maps `X` to the true mean or class probabilities, which separates the noise from the bias.
        task: "binary", "multiclass" or "regression". By default it is inferred from `y`.
        sample_weight: Non-negative row weights, for training and scoring.
        groups: A key per row. Rows that share a key stay in one fold and in one half of the training rows.
        plots: A directory to write the plots to.
        tracking: Log the result and the plots to MLflow.
        n_jobs: The number of parallel fits. By default, one per core.
        random_state: The seed of the splits and the learners.

    Returns:
        A `Diagnosis`, with the measurements as frames and the advice that they support.

    Example:
        >>> for advice in diagnose(X, y, time_limit=30, plots="plots").advice:
        ...     print(advice["remedy"], advice["reason"])
    """
    start_time = time.monotonic()
    config = FitConfig(time_limit=time_limit, task=task, random_state=random_state, n_jobs=n_jobs, tracking=tracking)
    true_values = None if true_function is None else np.asarray(true_function(X), float)
    table, directory = TrainingTable.from_arrays(X, y, sample_weight, groups), Path(plots) if plots else None
    return DiagnosisRun(table, config, start_time, emit_warning, directory).diagnose(learners, true_values)


@dataclass(frozen=True)
class DiagnosisRun:
    """What the Python function and the command share. The time limit started at `start_time`."""

    table: TrainingTable
    config: FitConfig
    start_time: float
    on_warning: Callable[[str], None]
    plot_directory: Path | None

    def diagnose(self, learners: Sequence[Any] = LEARNERS, true_values: Array | None = None) -> Diagnosis:
        with Publisher(None, self.config.tracking) as publisher, tempfile.TemporaryDirectory() as temporary:
            from autostack.diagnosis.plots import write_plots  # before the deadline, because matplotlib loads slowly

            experiments, tracker = self._prepare_experiments(learners, true_values), publisher.tracker
            deadline = self.start_time + (self.config.time_limit or math.inf) - _SUMMARY_SECONDS
            if has_plots := bool(self.plot_directory or tracker):
                deadline -= _PLOT_SECONDS
            if tracker:
                tracker.start_run("diagnosis")
                deadline -= _LOG_SECONDS
            with open_executor(self.config, self.on_warning) as executor:
                jobs = experiments.generate_jobs(executor.worker_count, deadline, self.config.random_state)
                run_jobs(jobs, executor, experiments)
            for (_, name), error in experiments.failures.items():
                self.on_warning(f"{name} failed ({error}), and is excluded.")
            diagnosis = _summarize_experiments(experiments)
            paths = write_plots(diagnosis, self.plot_directory or Path(temporary)) if has_plots else []
            if tracker:
                (json_path := Path(temporary, "diagnosis.json")).write_text(json.dumps(diagnosis.to_json(), indent=1))
                diagnosis.run_id = self._log_diagnosis(tracker, diagnosis, [json_path, *paths])
        return diagnosis

    def _prepare_experiments(self, learners: Sequence[Any], true_values: Array | None) -> Experiments:
        configs = {entry.name: entry.config for entry in get_listed_configs(Layer(list(learners)), self.config.trust)}
        config = replace(self.config, time_column=self.config.time_column or False)  # it reports no score to protect
        data = prepare_data(self.table, config, None, self.on_warning)
        if len(data.tasks) > 1 or len(data.row_indices) < 20:
            raise InputError("A diagnosis requires one target and at least 20 labelled rows.")
        if true_values is not None:
            true_values = true_values.reshape(len(true_values), -1)[data.row_indices]
            if data.tasks[0].data.class_count == 2 and true_values.shape[1] == 1:
                true_values = np.hstack([1 - true_values, true_values])
        return Experiments(data.tasks[0].data, configs, true_values)

    def _log_diagnosis(self, tracker: Tracker, diagnosis: Diagnosis, paths: list[Path]) -> str | None:
        """Return the run id, or None if logging failed."""
        terms = diagnosis.learners.set_index("name").stack()
        metrics = {f"{name}_{term}": value for (name, term), value in terms.items()}
        params = {"target": self.table.labels.columns[0], "source": self.table.source}
        params |= {"loss": diagnosis.loss, "rounds": diagnosis.rounds}
        try:
            run_id = tracker.wait_for_run_id()
            tracker.log_analysis("diagnosis", to_json_value(params), to_json_value(metrics), paths)
        except TrackingError as error:
            self.on_warning(f"The diagnosis could not be logged to MLflow ({error}).")
            return None
        return run_id


def _summarize_experiments(experiments: Experiments) -> Diagnosis:
    learners = pd.DataFrame(experiments.decompose_losses("learner", "name", experiments.learners))
    if learners.empty:
        raise InputError("No learner could be fitted to this table.")
    names = learners["name"].tolist()
    diagnosis = Diagnosis(
        loss="Brier score" if experiments.data.class_count else "squared error",
        rows_a_fit=experiments.rounds[0].train_count // 2,
        rounds=len(experiments.get_rounds(("learner", names[0]))),
        learners=learners,
        complexity=pd.DataFrame(experiments.decompose_losses("depth", "tree_depth", DEPTHS)),
        learning_curve=pd.DataFrame(experiments.compute_learning_curve()),
        members=pd.DataFrame(experiments.compute_member_curve()),
        pairs=pd.DataFrame(experiments.compare_learners(left, right) for left in names for right in names),
    )
    best = learners["name"][learners.error.idxmin()]
    fallback = "new columns", f"No measured method improves on {best}; the remaining error is noise for these columns."
    advice = list(_generate_advice(diagnosis, best)) or [fallback]
    diagnosis.advice = [{"remedy": remedy, "reason": reason} for remedy, reason in advice]
    return diagnosis


def _generate_advice(diagnosis: Diagnosis, best: str) -> Iterator[tuple[str, str]]:
    """Yield each remedy that a measurement supports, with its reason. `best` is the learner of lowest error."""
    learners = diagnosis.learners.set_index("name")
    if len(curve := diagnosis.learning_curve) > 1 and (gain := _compute_gain(*curve.error.iloc[-2:])) > 0.04:
        yield "more rows", f"The last doubling of the rows reduced a booster's error by {gain:.0%}."
    if len(curve := diagnosis.members) > 1:
        asymptote = 2 * curve.error.iloc[-1] - curve.error.iloc[-2]  # each doubling halves the remaining variance
        if (gain := _compute_gain(curve.error.iloc[0], asymptote)) > 0.15 and asymptote < 1.03 * learners.error[best]:
            yield "bagging", f"Averaging deep trees reduces their error by {gain:.0%}, to that of the best learner."
    boosters = [name for name in learners.index if name in ("lightgbm", "xgboost", "adaboost")]
    if boosters and len(diagnosis.complexity):
        gain = _compute_gain(diagnosis.complexity.bias.iloc[0], learners.bias[boosters[0]])
        if gain > 0.1 and learners.error[boosters[0]] < 1.1 * learners.error[best]:
            yield "boosting", f"{boosters[0]} has {gain:.0%} less bias than a stump, and is among the best learners."
    pairs = diagnosis.pairs[diagnosis.pairs.left == best]
    if (pair := pairs.loc[pairs.gain.idxmax()]).gain > 0.01:
        yield "stacking", f"A weighted average of {best} and {pair.right} has {pair.gain:.0%} less error than {best}."


def _compute_gain(before: float, after: float) -> float:
    return 1 - after / before if before > 0 else 0.0
