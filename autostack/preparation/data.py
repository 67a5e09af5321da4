"""Parsing a training table once into a schema, and a task for each target."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.config import FitConfig, split_names
from autostack.errors import InputError, format_names
from autostack.inference.columns import TableEvidence
from autostack.inference.scheme import Scheme, Timeline, infer_scheme
from autostack.parsing.frames import find_name, get_columns
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues, count_texts, to_text
from autostack.preparation.duplicates import find_leaking_extra_rows, hash_rows, is_oversampled
from autostack.preparation.extra_rows import check_extra_columns, encode_extra_labels
from autostack.preparation.forecasting import attach_history
from autostack.preparation.monotone import attach_constraints
from autostack.preparation.related import RelatedPreparation
from autostack.preparation.related_selection import LabelledRows
from autostack.preparation.roles import build_splitter, has_given_folds, parse_weights
from autostack.preparation.table import TrainingTable
from autostack.related.schema import RelatedSchema
from autostack.schema.dataset import Dataset
from autostack.schema.kinds import ColumnProfile
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.schema_inference import infer_schema
from autostack.schema.table_schema import Schema
from autostack.schema.target import Target, set_positive_label
from autostack.schema.task_inference import infer_target
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.scorer import Scorer
from autostack.stacking.task import AlternativeFolds, Task
from autostack.stacking.user_code_setup import attach_user_code
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.metrics import apply_costs, get_implied_task_type, resolve_metric
from autostack.validation.origins import OriginPlan
from autostack.validation.scorers import ScorerInput, wrap_scorer
from autostack.validation.splitters import Splitter

_BACKGROUND_ROW_COUNT, _MAX_LISTED_COLUMNS, _MIN_WINDOW_FRACTION = 64, 20, 0.5


@dataclass(frozen=True)
class TrainingData:
    """`row_indices` are the positions of the labelled rows in the user's table.

    `schema` and `features` cover the table's own columns. Each task's also cover its history.
    """

    schema: Schema
    features: FeatureMatrix
    splitter: Splitter
    tasks: list[Task]
    row_indices: Array
    row_ids: list[str] | None
    background: dict[str, Any]
    is_task_inferred: bool
    scheme: Scheme
    related: RelatedSchema | None = None

    def get_fingerprint(self) -> str:
        arrays = [array for task in self.tasks for array in (task.scorer.labels, task.scorer.sample_weight)]
        return _hash_arrays(self.features.values, *arrays)

    def get_labels_fingerprint(self) -> str:
        return compute_labels_fingerprint([task.scorer for task in self.tasks])


def compute_labels_fingerprint(scorers: Sequence[Scorer]) -> str:
    """Runs that share it scored the same rows and the same positive class, whatever their features."""
    arrays = [
        each[: scorer.splitter.own_row_count] for scorer in scorers for each in (scorer.labels, scorer.sample_weight)
    ]
    return _hash_arrays(*arrays, *(ranks for scorer in scorers if (ranks := scorer.metric.class_ranks) is not None))


def _hash_arrays(*arrays: Array) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def prepare_data(
    table: TrainingTable,
    config: FitConfig,
    fold_count: int | None,
    on_warning: Callable[[str], None],
    test: TableParser | None = None,
    on_info: Callable[[str], object] = str,
    adapt_schema: Callable[[Schema, TableParser], Schema] = lambda schema, parser: schema,
) -> TrainingData:
    """The columns of `test`, never its labels, are evidence for the validation scheme."""
    row_count = len(table.features)
    if (own_count := row_count - table.extra_row_count) != len(table.labels):
        raise InputError(f"The table has {own_count} rows, and there are {len(table.labels)} labels.")
    if row_count < 2:
        raise InputError(f"The table has {row_count} sample{'s' * (row_count != 1)} (rows); at least 2 are required.")
    parser = TableParser(get_columns(table.features), config.read_options)
    label_columns = {to_text(name): values for name, values in table.labels.items()}
    label_parser = TableParser({**parser.columns, **label_columns}, config.read_options)
    task_type = config.task or get_implied_task_type(config.metric)
    targets = [infer_target(*item, label_parser, task_type, table.is_from_file) for item in label_columns.items()]
    targets = set_positive_label(targets, config.pos_label)
    if config.pos_label is not None and all(target.task_type != "binary" for target in targets):
        on_warning("pos_label (--positive) does not affect the metric, which averages over more than two classes.")
    if config.costs and all(target.task_type != "binary" for target in targets):
        raise InputError("costs (--cost-fp and --cost-fn) require a target with two classes.")
    labels = _encode_labels(table, targets, label_parser, on_warning)
    rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
    weights = parse_weights(table.sample_weight, label_parser, row_count, rows)
    related, own_names = None, set(parser.columns)
    if table.related:
        labelled = LabelledRows(labels, [len(target.classes) for target in targets])
        related, table, config = RelatedPreparation(table, config, test, on_warning, on_info).add_features(labelled)
        parser = TableParser(get_columns(table.features), config.read_options)
    schema = _infer_feature_schema(table, parser, labels[:, 0], config, on_warning, related)
    own_schema = replace(schema, profiles=[each for each in schema.profiles if each.name in own_names])
    evidence = TableEvidence(own_schema, parser, rows, labels[rows, 0], bool(targets[0].classes), test)
    is_fixed = table.groups is not None or has_given_folds(table, config) or table.extra_row_count > 0
    scheme = infer_scheme(evidence, config, is_fixed)
    schema = adapt_schema(_remove_group_column(schema, scheme.group_column), parser)
    features = schema.encode_table(parser)
    features, labels = features if len(rows) == row_count else features.select_rows(rows), labels[rows]
    class_ids = np.nan_to_num(labels[:, 0]).astype(int) if targets[0].classes else None
    splitter, plan = build_splitter(table, scheme, config, fold_count, rows, class_ids)
    if plan and scheme.timeline:
        for text in _find_timeline_problems(table, splitter, scheme.timeline, plan):
            on_warning(text)
    splitter = _group_oversampled_rows(splitter, features, targets, labels, on_warning)
    if splitter.extra_row_count and (is_leak := find_leaking_extra_rows(features.values, splitter.own_row_count)).any():
        on_warning(f"{is_leak.sum():,} extra rows repeat a training row, which would leak. They are left out.")
        weights = weights * ~is_leak
    X, y = table.user_input or (table.features if callable(config.metric) else None, None)
    scorer_input = ScorerInput(X, y.index if isinstance(y, pd.Series | pd.DataFrame) else None, rows)
    datasets = [Dataset(features, column, weights, splitter.timestamps, splitter.group_keys) for column in labels.T]
    tasks = [_build_task(*pair, schema, splitter, config, scorer_input) for pair in zip(targets, datasets)]
    if other := scheme.alternative:
        other_splitter = build_splitter(table, other, config, fold_count, rows, class_ids)[0]
        tasks = [
            replace(task, alternative=AlternativeFolds(other_splitter, other.assumption, other.option))
            for task in tasks
        ]
    tasks = attach_user_code(tasks, schema, parser, rows, config, on_warning, must_be_saved=table.is_from_file)
    if plan and scheme.timeline:
        tasks = attach_history(tasks, scheme.timeline, parser, rows, plan.get_cutoffs(scheme.timeline.periods))
    tasks = [attach_constraints(task, config.monotone, related.input_names if related else ()) for task in tasks]
    row_ids = pd.Series(parser.columns[schema.id_column]).iloc[rows].map(to_text).tolist() if schema.id_column else None
    sample = TableParser(
        get_columns(table.features.iloc[subsample_indices(rows, _BACKGROUND_ROW_COUNT)]), config.read_options
    )
    background = {
        name: each.tolist() if each.dtype == object else each for name, each in schema.parse_table(sample).items()
    }
    return TrainingData(
        schema, features, splitter, tasks, rows, row_ids, background, task_type is None, scheme, related
    )


def _remove_group_column(schema: Schema, name: str | None) -> Schema:
    """New groups have keys that no model has seen, so the key is no feature."""
    if name is None or len(schema.columns) == 1:
        return schema
    profiles = [replace(each, role="group") if each.name == name else each for each in schema.profiles]
    return replace(schema, columns=[column for column in schema.columns if column.name != name], profiles=profiles)


def _find_timeline_problems(
    table: TrainingTable, splitter: Splitter, timeline: Timeline, plan: OriginPlan
) -> Iterator[str]:
    if table.groups is not None and splitter.group_keys is None:
        yield "The groups continue over time, so they are not held out: the score is for later rows of known groups."
    if plan.window_length < _MIN_WINDOW_FRACTION * timeline.horizon:
        length, horizon = map(timeline.grid.format_duration, (plan.window_length, timeline.horizon))
        yield f"The history is too short to validate a horizon of {horizon}. The score is for one of {length}."


def _encode_labels(
    table: TrainingTable, targets: list[Target], parser: TableParser, on_warning: Callable[[str], None]
) -> Array:
    """Return one column per target, for own and extra rows."""
    labels = np.column_stack([target.encode_labels(parser.columns[target.name], parser) for target in targets])
    if table.extra_labels is not None:
        labels = np.vstack([labels, encode_extra_labels(targets, table.extra_labels, parser.options)])
    for target, is_missing in zip(targets, np.isnan(labels).T):
        if is_missing.any():
            texts = list(filter(None, count_texts(parser.columns[target.name][is_missing[: table.own_row_count]])))
            on_warning(
                f"{is_missing.sum():,} of {len(labels):,} rows have no usable label in {target.name!r}, and are left "
                "out." + (f" They contain {format_names(texts, 3)}." if texts else "")
            )
    return labels


def _infer_feature_schema(
    table: TrainingTable,
    parser: TableParser,
    labels: Array,
    config: FitConfig,
    on_warning: Callable[[str], None],
    related: RelatedSchema | None,
) -> Schema:
    columns = parser.columns
    excluded = {find_name(name, columns) for name in split_names(config.drop, list(columns))}
    copies = [name for name, values in columns.items() if any(_are_equal(values, y) for _, y in table.labels.items())]
    if set(copies) - excluded and len(copies) < len(columns):
        on_warning(f"Column {format_names(copies)} is a copy of the target, and is not used.")
        excluded |= set(copies)
    id_column = config.id_column and find_name(config.id_column, columns)
    required_names = [config.time_column, *split_names(config.series, list(columns))]
    required = [find_name(name, columns) for name in required_names if name]

    def infer_from_rows(rows: TableParser, labels: Array, id_column: str | None) -> Schema:
        return infer_schema(rows, config.kinds, excluded - {id_column}, id_column, labels, required)

    if table.extra_row_count:  # among extra rows, an id may repeat or be blank
        own_parser = TableParser(get_columns(table.features.iloc[: table.own_row_count]), config.read_options)
        own_schema = infer_from_rows(own_parser, labels[: table.own_row_count], id_column)
        check_extra_columns(table, own_schema.profiles, on_warning)
        excluded |= {profile.name for profile in own_schema.profiles if profile.role != "feature"}
        schema = infer_from_rows(parser, labels, own_schema.id_column)
    else:
        schema = own_schema = infer_from_rows(parser, labels, id_column)
    if not schema.columns:
        reasons = "; ".join(f"{profile.name!r}: {profile.reason}" for profile in schema.profiles[:10])
        raise InputError(f"No column can serve as a feature ({reasons or 'the table has none beside the target'}).")
    expected = {id_column, *related.input_names, *(each.name for each in related.features)} if related else {id_column}
    unrequested = [profile for profile in own_schema.profiles if profile.name not in expected]
    if names := _format_columns(unrequested, "ignored"):
        on_warning(f"These columns have no information, and are ignored: {names}.")
    if not table.is_from_file and (names := _format_columns(unrequested, "id")):  # a command prints its ids anyway
        on_warning(
            f"These columns look like ids, and are not features: {names}. "
            "Confirm that with id_column or drop, or keep one with kinds."
        )
    return schema


def _format_columns(profiles: list[ColumnProfile], role: str) -> str:
    texts = [f"{profile.name!r} ({profile.reason})" for profile in profiles if profile.role == role]
    return ", ".join(texts[:_MAX_LISTED_COLUMNS]) + (" ..." if len(texts) > _MAX_LISTED_COLUMNS else "")


def _are_equal(values: RawValues, labels: pd.Series) -> bool:
    return all(to_text(value) == to_text(label) for value, label in zip(values, labels))


def _group_oversampled_rows(
    splitter: Splitter, features: FeatureMatrix, targets: list[Target], labels: Array, on_warning: Callable[[str], None]
) -> Splitter:
    """Where having a copy reveals the label, a copy in another fold would inflate the score."""
    own_rows = slice(splitter.own_row_count)
    for target, column in zip(targets, labels[own_rows].T):
        if splitter.kind in ("shuffled", "stratified") and is_oversampled(
            features.values[own_rows], column, bool(target.classes)
        ):
            on_warning(
                f"How often a row is repeated depends on {target.name!r}, as after oversampling, "
                "so the copies of each row stay in one fold."
            )
            return replace(splitter, group_keys=pd.factorize(hash_rows(features.values))[0])
    return splitter


def _build_task(
    target: Target, rows: Dataset, schema: Schema, splitter: Splitter, config: FitConfig, scorer_input: ScorerInput
) -> Task:
    """`rows.labels` has NaN where this target has no label."""
    is_labelled, own_rows = ~np.isnan(rows.labels), slice(splitter.own_row_count)
    labels = np.nan_to_num(rows.labels).astype(int if target.classes else float)
    weights = rows.sample_weight * is_labelled
    if target.classes and len(np.unique(labels[weights > 0])) < 2:
        raise InputError(f"Only one class of {target.name!r} has any weight; at least 2 are required.")
    if callable(config.metric):
        metric = wrap_scorer(config.metric, target, scorer_input, labels[own_rows], weights[own_rows])
    else:
        metric = resolve_metric(config.metric, target)
    metric = apply_costs(metric, target, config.costs)
    metric.check_labels(rows.labels, target.name)
    scorer = Scorer(metric, labels, weights, splitter)
    dataset = replace(rows, labels=scorer.train_labels, sample_weight=scorer.train_weights)
    data = LayerData(
        dataset, len(target.classes), metric.loss, splitter, is_labelled, device=config.device, target=target
    )
    if config.forecast_model:
        data = replace(data, pretrained_config=LearnerConfig.from_family("chronos", model=config.forecast_model))
    return Task(target, schema, scorer, data)
