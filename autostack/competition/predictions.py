"""Prediction files: exporting those of a fit, and importing external ones."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.io.files import read_raw_table
from autostack.io.writing import write_table
from autostack.model.external import LookupColumn, build_external_member
from autostack.model.member import BatchPredictor, Member
from autostack.model.outputs import insert_keys
from autostack.model.stack import Stack, to_label_scale
from autostack.parsing.frames import match_name
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import to_text
from autostack.stacking.oof_results import OOFResults
from autostack.stacking.scorer import Scorer
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array

_FOLD_COLUMN, _ROW_COLUMN = "fold", "row"
_MIN_CHECKED_ROWS, _MIN_Z_SCORE, _MAX_ERROR_RATIO, _MAX_SCALE_RATIO = 20, 4, 1.2, 10


def _get_output_names(stack: Stack) -> list[str]:
    return [str(label) for label in stack.target.classes] or [stack.target.name]


def export_predictions(result: FitResult, test: pd.DataFrame | None, options: ReadOptions, directory: Path) -> int:
    """Write an OOF file for every candidate and a test file for every saved member. Return the file count."""
    model, tables = result.model, {}
    encoded = None if test is None else model.encode_frame(test, options)
    for index, (stack, oof_results) in enumerate(zip(model.stacks, result.oof_results)):
        id_column = model.id_column if oof_results.row_ids else _ROW_COLUMN
        ids = oof_results.row_ids or oof_results.row_indices + 1
        tables["folds.csv"] = folds = pd.DataFrame({id_column: ids, _FOLD_COLUMN: oof_results.fold_ids})
        prefix = f"target{index + 1}-" if len(model.stacks) > 1 else ""
        outputs = {("stack", "oof"): oof_results.oof}
        outputs |= {(candidate.name, "oof"): candidate.oof for candidate in oof_results.restore_candidates()}
        if encoded:
            predictor = BatchPredictor(encoded.__getitem__)
            outputs["stack", "test"] = stack.predict_batch(predictor)
            outputs |= {(member.name, "test"): predictor.predict(member) for member in stack.all_members}
        for (name, split), predictions in outputs.items():
            values = to_label_scale(predictions, stack.log_target, stack.min_prediction)
            table = pd.DataFrame(values, columns=_get_output_names(stack))
            table = (
                pd.concat([folds, table], axis=1) if split == "oof" else insert_keys(model, test, table, only_id=True)
            )
            tables[prefix + re.sub(r"[^\w+-]", "_", name) + f".{split}.csv"] = table
    if existing := [name for name in tables if (directory / name).exists()]:
        raise InputError(f"{directory} already contains {format_names(existing, 3)}. Choose another directory.")
    for name, table in tables.items():
        write_table(table, directory / name)
    return len(tables)


def read_external_oof(path: Path, stack: Stack, oof_results: OOFResults, id_column: str | None) -> Array:
    """Return external OOF predictions in the fit's row order, after checking that its rows and folds match."""
    table, row_indices = read_raw_table(path), oof_results.row_indices
    if oof_results.row_ids and (name := match_name(id_column, table.columns)):
        ids = pd.Index(table[name].map(to_text))
        if not ids.is_unique or (order := ids.get_indexer(oof_results.row_ids)).min() < 0:
            raise InputError(f"{path} is for other rows: it must contain each of the fit's ids once.")
    elif len(table) in (len(row_indices), oof_results.row_count):
        order = row_indices if len(table) == oof_results.row_count else np.arange(len(table))
        if _ROW_COLUMN in table and not np.array_equal(to_numbers(table[_ROW_COLUMN])[order], row_indices + 1):
            raise InputError(f"{path} is for other rows, or has them in another order.")
    else:
        raise InputError(f"{path} has {len(table):,} rows, and the fit has {len(row_indices):,}.")
    name = match_name(_FOLD_COLUMN, table.columns)
    if name and not np.array_equal(pd.factorize(table[name].iloc[order])[0], pd.factorize(oof_results.fold_ids)[0]):
        raise InputError(f"{path} was made on other folds. `autostack predictions` writes the fit's folds.csv.")
    table = table.drop(columns=[_FOLD_COLUMN, _ROW_COLUMN, id_column], errors="ignore")
    return _parse_predictions(table, path, stack, allows_missing_rows=True)[order]


def read_external_member(name: str, path: Path, stack: Stack, id_column: str | None) -> Member:
    """Return a member that looks up the external test predictions at `path`."""
    table = read_raw_table(path)
    id_column = match_name(id_column, table.columns) or table.columns[0]
    if id_column in _get_output_names(stack) or not table[id_column].is_unique:
        raise InputError(f"{path} requires a first column with a unique id for each test row.")
    ids = table.pop(id_column).map(to_text).tolist()
    column = LookupColumn(id_column, ids, _parse_predictions(table, path, stack))
    return build_external_member(name, column, is_regression=not stack.target.classes)


def check_external_scale(oof_path: Path, oof: Array, test_path: Path, member: Member, scorer: Scorer) -> None:
    """Refuse predictions that follow the labels on another scale, as logarithms or those of the other class do."""
    rows, column = scorer.get_covered_rows([oof]), member.schema.columns[0]
    assert isinstance(column, LookupColumn)
    if oof.shape[1] > 2 or len(rows) < _MIN_CHECKED_ROWS:
        return
    values, labels, test_values = oof[rows, -1], scorer.train_labels[rows], column.predictions[:, -1]
    is_related = values.std() and abs(np.corrcoef(values, labels)[0, 1]) > _MIN_Z_SCORE / np.sqrt(len(rows))
    if is_related and np.mean((values - labels) ** 2) > _MAX_ERROR_RATIO * labels.var():
        raise InputError(
            f"{oof_path} is not on the scale of the labels: it follows them, but predicts them worse than their mean. "
            f"Its mean is {values.mean():.4g}, and theirs is {labels.mean():.4g}."
        )
    low, high = values.min(), values.max()
    ratio = test_values.std() / (values.std() or np.nan) if len(test_values) >= _MIN_CHECKED_ROWS else 1
    if (
        not 2 * low - high <= np.median(test_values) <= 2 * high - low
        or ratio > _MAX_SCALE_RATIO
        or ratio < 1 / _MAX_SCALE_RATIO
    ):
        raise InputError(
            f"{test_path} is not on the scale of {oof_path}: their means are {test_values.mean():.4g} and "
            f"{values.mean():.4g}, and their deviations {test_values.std():.4g} and {values.std():.4g}."
        )


def _parse_predictions(table: pd.DataFrame, path: Path, stack: Stack, allows_missing_rows: bool = False) -> Array:
    """Columns are matched by name. A single one can have any name for regression, or if it can mean only one class."""
    expected, names = _get_output_names(stack), list(table.columns)
    matches = [match_name(name, names) or match_name(f"{stack.target.name}_{name}", names) for name in expected]
    is_ambiguous = stack.target.positive_index == 0 and not any(matches)  # the positive class, or the second?
    if not all(matches) and (len(names) != 1 or len(expected) > 2 or is_ambiguous):
        raise InputError(f"{path} requires the columns {format_names(expected)}, and has {format_names(names)}.")
    values = np.column_stack([to_numbers(table[name]) for name in (matches if all(matches) else names)])
    if len(expected) == 2 and values.shape[1] == 1:
        values = np.hstack([values, 1 - values] if matches[0] else [1 - values, values])
    present = values[~np.isnan(values).all(axis=1)] if allows_missing_rows else values
    if not len(present) or not np.isfinite(present).all():
        raise InputError(f"{path} contains predictions that are not finite numbers.")
    if stack.target.classes and (present.min() < 0 or np.abs(present.sum(axis=1) - 1).max() > 0.01):
        raise InputError(f"{path} contains values that are not probabilities summing to 1.")
    return np.log1p(np.maximum(values, 0)) if stack.log_target else values
