"""The one entry point of a fit: prepare the data, search a stack for each target, distil if asked, save and log."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from autostack.analysis.evaluation import record_test_scores
from autostack.analysis.profile import profile_model
from autostack.analysis.summary import add_training_profile, record_segment_scores
from autostack.config import FitConfig
from autostack.errors import InputError
from autostack.execution.executor import Executor
from autostack.execution.factory import open_executor
from autostack.learners import chronos
from autostack.model.report import FitReport
from autostack.model.stack import Model
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import TableParser
from autostack.preparation.checks import describe_data, describe_scheme, find_duplicate_groups
from autostack.preparation.cost import check_preparation_time
from autostack.preparation.data import TrainingData, prepare_data
from autostack.preparation.table import TrainingTable
from autostack.preparation.text_model import TextModelRequest
from autostack.publishing import Publisher
from autostack.schema.embeddings import get_token_limits
from autostack.schema.sentence_encoder import SentenceEncoder
from autostack.schema.strings import StringColumn
from autostack.schema.table_schema import Schema
from autostack.search.context import SearchContext
from autostack.search.loop import make_budget
from autostack.search.parameters import PolicyParameters
from autostack.search.policy import SearchPolicy
from autostack.search.portfolio import get_listed_configs, get_portfolio
from autostack.search.run import SearchResult, run_search
from autostack.search.sizing import estimate_min_seconds, subsample_data
from autostack.search.state import SearchState
from autostack.stacking.recipe import Recipe, load_recipe
from autostack.storage.checkpoints import (
    CHECKPOINT_DIRECTORY,
    CheckpointStore,
    check_no_checkpoints,
    delete_checkpoints,
    read_saved_signature,
)
from autostack.storage.directory import FitResult
from autostack.storage.format_1_text import downgrade_schema
from autostack.storage.manifest import MANIFEST_NAME, read_manifest
from autostack.utils.events import Event, InfoEvent, Listener, WarningEvent, ignore_event

TEACHER_DIRECTORY = "teacher"
_TEACHER_TIME_SHARE = 0.55
_SECONDS_PER_HISTORY_ROW = 2e-6  # to save and log the history, and to plot the backtest
_PROFILE_SECONDS, _SECONDS_PER_COLUMN, _SECONDS_PER_TEST_ROW = 0.25, 2e-4, 8e-5


@dataclass(frozen=True)
class FitRequest:
    """What a fit needs beside its table and config. The time limit started at `start_time`.

    Attributes:
        check_data: May refuse the prepared data before any time is spent.
        test_table: Rows to compare with the training rows. They are scored if `scores_test_table`, and are learned
            from only if `uses_pseudo_labels`.
        previous: The result that `warm_start` continues, if the output directory has none.
    """

    start_time: float
    listener: Listener = ignore_event
    check_data: Callable[[TrainingData], None] = lambda data: None
    test_table: pd.DataFrame | None = None
    scores_test_table: bool = False
    uses_pseudo_labels: bool = False
    previous: FitResult | None = None
    parameters: PolicyParameters = field(default_factory=PolicyParameters)

    def emit_warning(self, text: str) -> None:
        self.listener(WarningEvent(text))

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time


def resolve_config(config: FitConfig) -> FitConfig:
    """Return `config` with its recipe loaded, and with the options that the recipe saved."""
    recipe = load_recipe(config.recipe)
    return replace(config, recipe=recipe).apply_recipe_options(recipe.options)


def fit_model(table: TrainingTable, config: FitConfig, request: FitRequest, publisher: Publisher) -> FitResult:
    """Fit, save and log a model. `table` loses its features, which frees their memory."""
    config = resolve_config(config)
    result = (_fit_student if load_recipe(config.recipe).distill else _fit_stack)(table, config, request, publisher)
    try:
        if request.scores_test_table and request.test_table is not None:
            record_test_scores(result.model, result.report, request.test_table, config.read_options)
    finally:
        _publish_result(result, request, publisher)
    return result


def _publish_result(result: FitResult, request: FitRequest, publisher: Publisher) -> None:
    if result.report.interrupted and (directory := publisher.output_directory) and _has_finished_model(directory):
        publisher.output_directory = directory / CHECKPOINT_DIRECTORY / "model"
        request.emit_warning(f"{directory} keeps its finished model. This one is in {publisher.output_directory}.")
    publisher.publish_result(result, request.emit_warning)
    if not result.report.interrupted:
        delete_checkpoints(publisher.output_directory)


def _has_finished_model(directory: Path) -> bool:
    try:
        return not read_manifest(directory).summary.interrupted
    except InputError:
        return (directory / MANIFEST_NAME).exists()  # it may be of a newer format


def _fit_student(table: TrainingTable, config: FitConfig, request: FitRequest, publisher: Publisher) -> FitResult:
    """The teacher is saved and logged first, so that a failure to distil does not lose it."""
    from autostack.distillation.distiller import DistillRequest, check_distillable, distill_model

    check_distillable(table.labels.shape[1], config.features is not None)
    directory = publisher.output_directory and publisher.output_directory / TEACHER_DIRECTORY
    teacher_config = replace(config, time_limit=config.time_limit and _TEACHER_TIME_SHARE * config.time_limit)
    with Publisher(
        directory, config.tracking, config.run_name and f"{config.run_name}-teacher", config.tags
    ) as teacher_publisher:
        teacher = _fit_stack(replace(table), teacher_config, request, teacher_publisher)
        _publish_result(teacher, request, teacher_publisher)
    if teacher.report.interrupted:
        publisher.start_run("student")
        return teacher
    frame, labels = table.features.iloc[: table.own_row_count], table.labels.iloc[: table.own_row_count, 0]
    student_request = DistillRequest(unlabelled=request.test_table if request.uses_pseudo_labels else None)
    return distill_model(
        teacher, frame, labels, config, student_request, publisher, request.start_time, request.emit_warning
    )


def _fit_stack(table: TrainingTable, config: FitConfig, request: FitRequest, publisher: Publisher) -> FitResult:
    warnings: list[str] = []

    def record_event(event: Event) -> None:
        if isinstance(event, WarningEvent):
            warnings.append(event.text)
        request.listener(event)

    def on_warning(text: str) -> None:
        record_event(WarningEvent(text))

    def on_info(text: str) -> None:
        record_event(InfoEvent(text))

    if config.forecast_model:
        chronos.check_installed()
    if not config.warm_start:
        check_no_checkpoints(publisher.output_directory)
    check_preparation_time(table, (config.time_limit or math.inf) - request.get_elapsed_seconds())
    recipe, start_time = load_recipe(config.recipe), request.start_time
    with open_executor(config, on_warning) as executor:
        test = None if request.test_table is None else TableParser(get_columns(request.test_table), config.read_options)
        adapt_schema = _make_schema_adapter(config, request, publisher, test, on_warning)
        data = prepare_data(table, config, recipe.folds, on_warning, test, on_info, adapt_schema)
        test = data.related.extend_table(test) if test and data.related else test
        table.release_features()
        for event in describe_data(data, data.schema.encode_table(test) if test else None, table.is_from_file):
            record_event(event)
        request.check_data(data)
        if config.forecast_model and not any(task.data.supports_local_forecasts for task in data.tasks):
            on_warning("forecast_model is not used: it needs a numeric target in evenly spaced series.")
        signature = _get_signature(data, recipe)
        checkpoints = CheckpointStore(publisher.output_directory, signature, request.get_elapsed_seconds, on_warning)
        arguments = replace(request, listener=record_event), executor, checkpoints, publisher, test
        search = _StackSearch(data, config, *arguments)
        search.prepare_search()
        publisher.start_run(recipe.name, config.time_limit, on_info)
        search_time = time.monotonic()
        results = search.search_targets()
        seconds = {"prepare": search_time - start_time, "search": time.monotonic() - search_time}
        related = [data.related] if data.related else None
        model = Model(
            [result.stack for result in results],
            data.schema.id_column,
            data.background,
            related,
        )
        profile, importance = profile_model(model)
    report = FitReport(
        **dict(profile),
        targets=[result.report for result in results],
        kind="stack",
        source=table.source,
        rows=len(data.row_indices),
        inputs=[str(name) for name in table.features.columns],
        named_inputs=all(isinstance(name, str) for name in table.features.columns),
        columns=[profile.to_json() for profile in data.schema.profiles],
        params={},
        options=config.get_saved_options(),
        weight_column=config.weight_column,
        signature=signature,
        validation=describe_scheme(data),
        warnings=warnings,
        interrupted=any(result.is_interrupted for result in results),
        seconds=seconds | {"total": checkpoints.spent_seconds + time.monotonic() - start_time},
    )
    report.params = _get_params(data, config, report) | {"jobs": executor.worker_count}
    rows = table.own_row_count, data.row_indices, data.row_ids
    pairs = zip(results, data.tasks)
    evidence = [result.get_oof_results(*rows).add_baselines(task.data.dataset.features) for result, task in pairs]
    result = FitResult(model, evidence, report)
    record_segment_scores(result, data.features)
    return add_training_profile(result, data.features, importance)


def _make_schema_adapter(
    config: FitConfig,
    request: FitRequest,
    publisher: Publisher,
    test: TableParser | None,
    on_warning: Callable[[str], None],
) -> Callable[[Schema, TableParser], Schema]:
    """Return what adds the text model's embeddings. A resumed fit keeps the string features of its candidates."""
    saved = read_saved_signature(publisher.output_directory, request.previous) if config.warm_start else {}
    if config.text_model:
        encoder = SentenceEncoder.load(str(config.text_model), config.n_jobs)
        deadline = request.start_time + (config.time_limit or math.inf)
        text_model = TextModelRequest(encoder, deadline, on_warning, saved.get("text_model"))
        return partial(text_model.add_embeddings, test=test)
    return downgrade_schema if saved and "strings" not in saved else lambda schema, parser: schema


@dataclass
class _StackSearch:
    """Divides the time limit among the targets."""

    data: TrainingData
    config: FitConfig
    request: FitRequest
    executor: Executor
    checkpoints: CheckpointStore
    publisher: Publisher
    test: TableParser | None

    @property
    def deadline(self) -> float:
        """When the search must end. It moves as the publisher learns how long logging will take."""
        seconds = _PROFILE_SECONDS + _SECONDS_PER_COLUMN * len(self.data.schema.columns)
        history_row_count = sum(len(task.data.dataset) for task in self.data.tasks if task.data.series_rows)
        seconds += _SECONDS_PER_HISTORY_ROW * history_row_count
        test_row_count = 0 if self.request.test_table is None else len(self.request.test_table)
        seconds += self.publisher.reserved_seconds + _SECONDS_PER_TEST_ROW * test_row_count
        return self.request.start_time + (self.config.time_limit or math.inf) - self.checkpoints.spent_seconds - seconds

    def _get_target_deadline(self, start_time: float, share: float) -> float:
        return start_time + share * (self.deadline - start_time) if share else start_time

    def prepare_search(self) -> None:
        """Restore an earlier fit if asked, and refuse a recipe that cannot meet the deadline."""
        config, request, checkpoints = self.config, self.request, self.checkpoints
        if config.warm_start:
            checkpoints.restore_progress(request.previous, self.data.splitter.extra_row_count, config.trust)
            count = sum(len(progress.candidates) for progress in checkpoints.progress)
            request.listener(
                InfoEvent(f"Resuming with {count} candidates, {checkpoints.spent_seconds:.0f} s into the limit.")
            )
        self._import_shared_modules()
        if config.time_limit and not all(each.candidates or each.folds for each in checkpoints.progress):
            self._check_time_limit(config.time_limit)
        if not config.warm_start:
            delete_checkpoints(self.publisher.output_directory)
        checkpoints.save_state()

    def _import_shared_modules(self) -> None:
        layers, trust = load_recipe(self.config.recipe).layers, self.config.trust
        entries = [entry for layer in layers for entry in get_listed_configs(layer, trust)]
        if not layers[0].members or layers[0].add_portfolio:
            entries += [
                entry for task in self.data.tasks for entry in get_portfolio(1, task.data, self.request.parameters)
            ]
        for name in filter(find_spec, {name for entry in entries for name in entry.config.family.shared_imports}):
            import_module(name)

    def _check_time_limit(self, time_limit: float) -> None:
        recipe, parameters, worker_count = (
            load_recipe(self.config.recipe),
            self.request.parameters,
            self.executor.worker_count,
        )
        available_seconds, needed_seconds = self.deadline - time.monotonic(), 0.0
        for task in self.data.tasks:
            data = subsample_data(task.data, available_seconds / len(self.data.tasks), worker_count, parameters, True)
            needed_seconds += estimate_min_seconds(data, recipe, worker_count, parameters, self.config.trust)
        if needed_seconds > available_seconds + max(1.0, 0.05 * time_limit):
            min_limit = math.ceil(1.3 * needed_seconds + time_limit - available_seconds)
            raise InputError(
                f"The recipe {recipe.name!r} needs at least {min_limit} s here, and time_limit is {time_limit:g} s."
            )

    def search_targets(self) -> list[SearchResult]:
        config, request, results = self.config, self.request, list[SearchResult]()
        recipe = load_recipe(config.recipe).model_copy(update={"options": config.get_saved_options(only_reused=True)})
        for index, task in enumerate(self.data.tasks):
            share = 0.0 if any(result.is_interrupted for result in results) else 1 / (len(self.data.tasks) - index)
            get_deadline = partial(self._get_target_deadline, time.monotonic(), share)
            progress = self.checkpoints.progress[index]
            state = SearchState(
                task.scorer, request.parameters, request.get_elapsed_seconds, request.listener, progress
            )
            budget = make_budget(self.executor, get_deadline())
            if progress.candidates or progress.folds:  # its jobs must have the folds and rows of the restored ones
                budget = replace(budget, spent_seconds=self.checkpoints.spent_seconds / len(self.data.tasks))
            context = SearchContext(state, budget, config.random_state)
            unlabelled = task.schema.encode_table(self.test) if self.test and request.uses_pseudo_labels else None
            task = replace(task, duplicate_groups=find_duplicate_groups(task), unlabelled=unlabelled)
            policy = SearchPolicy(context, task, recipe, config.trust)
            results.append(run_search(policy, self.executor, get_deadline))
        return results


def _get_signature(data: TrainingData, recipe: Recipe) -> dict[str, Any]:
    user_features, timeline = data.tasks[0].data.user_features, data.scheme.timeline
    optional: dict[str, Any] = {"series": [timeline.series, timeline.horizon]} if timeline else {}
    if token_limits := get_token_limits(data.schema):
        optional["text_model"] = token_limits
    if names := [column.name for column in data.schema.columns if isinstance(column, StringColumn)]:
        optional["strings"] = names
    if monotone := data.tasks[0].schema.monotone:
        optional["monotone"] = monotone
    return optional | {
        "data": data.get_fingerprint(),
        "folds": data.splitter.get_fingerprint(),
        "metric": [task.scorer.metric.name for task in data.tasks],
        "recipe": recipe.to_yaml(),
        "features": user_features and (user_features.source or "own"),
    }


def _get_params(data: TrainingData, config: FitConfig, report: FitReport) -> dict[str, Any]:
    """Every run has the same keys, so that MLflow's comparison aligns them."""
    scheme, timeline = data.scheme, data.scheme.timeline
    inferred: dict[str, Any] = {"group": scheme.group_column} if scheme.group_column else {}
    if timeline:
        horizon = timeline.grid.format_duration(timeline.horizon)
        inferred = {"time_column": timeline.column, "series": repr(timeline.series), "horizon": horizon}
    return (
        config.get_logged_params()
        | inferred
        | {
            "target": ", ".join(target.name for target in report.targets),
            "task": report.task,
            "metric": report.metric,
            "recipe": load_recipe(config.recipe).name,
            "recipe_yaml": report.signature["recipe"],
            "folds": f"{data.splitter.fold_count} {data.splitter.kind}",
            "related": data.related and ", ".join(each.name for each in data.related.all_relations),
            "extra_rows": data.splitter.extra_row_count,
            "rows": report.rows,
            "feature_count": len(data.schema.columns),
            "data_fingerprint": report.signature["data"],
            "labels_fingerprint": data.get_labels_fingerprint(),
            "folds_fingerprint": report.signature["folds"],
        }
    )
