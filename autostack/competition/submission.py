"""Planning a submission before the fit, and filling in and validating it afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import get_metric
from autostack.competition.alignment import align_test_rows
from autostack.competition.form import OutputColumn, plan_columns
from autostack.competition.label_notation import spell_labels
from autostack.competition.roles import find_id_column, find_targets, find_train_only_columns
from autostack.config import FitConfig, split_names
from autostack.errors import InputError, format_names
from autostack.model.stack import Model, Stack
from autostack.parsing.frames import find_name, match_name
from autostack.preparation.data import TrainingData
from autostack.preparation.table import TrainingTable
from autostack.schema.kinds import infer_kind
from autostack.schema.target import Target, set_positive_label
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array
from autostack.utils.progress import print_message, print_warning
from autostack.validation.metrics import Metric


class Submission:
    """Maps a model's predictions onto the sample submission, and prints each inference on stderr.

    For a saved model, call `plan_from_result`. For a new fit, call `prepare_fit`, and pass `plan_from_data` as the
    fit's `check_data`, so that an ambiguous sample fails before the search starts. Then call `build_table`.
    """

    def __init__(self, tables: dict[str, pd.DataFrame], config: FitConfig, form: str | None):
        self.tables, self.sample, self.test = tables, tables["sample"], tables["test"]
        self.config, self.form = config, form

    def _align_rows(self, target_names: list[str]) -> str | None:
        """Return the sample's id column, if it has one."""
        sample, name = self.sample, self.config.id_column
        id_column = find_name(name, sample.columns) if name else find_id_column(sample, self.test, target_names)
        self.table, self.row_indices = align_test_rows(sample, self.test, id_column)
        if len(self.table) > len(sample):
            print_warning(f"The sample has only {len(sample):,} rows. All {len(self.test):,} test rows are written.")
        self.output_names = [name for name in sample.columns if name != id_column]
        print_message(f"Id: {id_column!r}." if id_column else "No id: the rows keep the test file's order.")
        return id_column

    def _plan_columns(self, metrics: dict[Target, Metric], positive_label: Any) -> None:
        self.metrics, self.labels = metrics, {}
        self.columns = plan_columns(self.output_names, metrics, self.form, positive_label)
        for column in self.columns:
            notation = ""
            if column.form in ("label", "top-k") and column.target.classes:
                self.labels[column] = spell_labels(column.target, self.sample[column.name], column.form == "top-k")
                notation = f", written as {format_names(map(str, self.labels[column]), 5)}"
            print_message(f"Column {column}{notation}.")

    def prepare_fit(self, target_names: list[str] | None, source: str) -> tuple[TrainingTable, FitConfig]:
        """Return the training table, and a config that drops the columns that the test file lacks."""
        train, config = self.tables["train"], self.config
        train_only = find_train_only_columns(train, self.test)
        id_column = self._align_rows(train_only)
        role_columns = (config.weight_column, config.group_column, config.fold_column)
        reserved = [find_name(name, train.columns) for name in role_columns if name]
        train_only = [name for name in train_only if name not in reserved]
        targets = [find_name(name, train.columns) for name in split_names(target_names, list(train.columns))]
        targets = targets or find_targets(self.output_names, train, train_only)
        id_column = id_column and match_name(id_column, train.columns)
        # A timestamp or a title can identify the rows and still be a useful feature.
        if not id_column or id_column in reserved or infer_kind(train[id_column])[0] in ("date", "text"):
            id_column = None
        if dropped := [name for name in train_only if name not in targets]:
            print_message(f"Not features, since the test file lacks them: {format_names(dropped)}.")
        config = replace(config, id_column=id_column, drop=[*(config.drop or []), *dropped])
        return TrainingTable.from_frame(train, targets, source), config

    def plan_from_data(self, data: TrainingData) -> None:
        self._plan_columns({task.target: task.scorer.metric for task in data.tasks}, self.config.pos_label)

    def plan_from_result(self, result: FitResult) -> None:
        report, label = result.report, self.config.pos_label
        targets = set_positive_label([stack.target for stack in result.model.stacks], label)
        self._align_rows([target.name for target in targets])
        metrics = {each: get_metric(report, index, each, self.config.metric) for index, each in enumerate(targets)}
        self._plan_columns(metrics, report.options.get("pos_label") if label is None else label)

    def build_table(self, model: Model) -> pd.DataFrame:
        """Return the sample with its output columns replaced, so that its header, ids and row order are unchanged."""
        table = self.table.copy()
        for stack, predictions in zip(model.stacks, model.predict(self.test, self.config.read_options)):
            for column in self.columns:
                if column.target.name == stack.target.name:
                    table[column.name] = self._format_predictions(column, stack, predictions[self.row_indices])
                    _check_values(column, table[column.name])
        return table

    def _format_predictions(self, column: OutputColumn, stack: Stack, predictions: Array) -> Array | list[str] | float:
        if column.form == "probability":
            return predictions[:, column.class_index]
        if column.form == "top-k":
            top_labels = self.labels[column][np.argsort(-predictions, axis=1, kind="stable")[:, : column.label_count]]
            return [" ".join(map(str, labels)) for labels in top_labels]
        if column.form == "zero":
            return 0.0
        if column.target.classes:
            return self.labels[column][stack.decision_rule.predict(predictions)]
        return self.metrics[column.target].to_metric_input(predictions, stack.decision_rule)


def _check_values(column: OutputColumn, values: pd.Series) -> None:
    if column.form == "probability":
        is_valid = values.between(0, 1)
    elif not column.target.classes:
        is_valid = np.isfinite(values)
    else:
        return
    if len(invalid := values[~is_valid]):
        raise InputError(f"The prediction {invalid.iloc[0]!r} in {column.name!r} is not a valid {column.form}.")
