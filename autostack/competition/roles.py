"""Inferring a competition's id column and targets, and aligning its sample with its test rows."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from autostack.competition.form import match_class_columns
from autostack.errors import InputError, format_names
from autostack.parsing.frames import match_name
from autostack.parsing.values import CategoryLevels, count_texts
from autostack.utils.progress import print_message

_MAX_LINK_COLUMNS = 3  # a test file of only keys and a time shares all its columns with its children


def find_id_column(sample: pd.DataFrame, test: pd.DataFrame, target_names: Sequence[str]) -> str | None:
    """Return the sample's column that the test file has too, or else its first column if that is unique."""
    shared = [name for name in sample.columns if match_name(name, test.columns) and not match_name(name, target_names)]
    shared = [name for name in shared if sample[name].is_unique] or shared
    if len(shared) > 1:
        raise InputError(f"The id could be any of {format_names(shared)}. Pass --id.")
    first = sample.columns[0]
    is_first_an_id = sample.shape[1] > 1 and sample[first].is_unique and not match_name(first, target_names)
    return next(iter(shared), first if is_first_an_id else None)


def find_train_only_columns(train: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    """Return the training columns that are absent from `test`, or empty in it."""
    test_names = [name for name in test.columns if any(count_texts(test[name]))]
    return [name for name in train.columns if not match_name(name, test_names)]


def find_targets(output_names: Sequence[str], train: pd.DataFrame, train_only_names: list[str]) -> list[str]:
    """Return the training columns that the sample's `output_names` match, or the one whose classes they match."""
    if all(matches := [match_name(name, train_only_names) for name in output_names]):
        return list(filter(None, matches))
    names = train_only_names
    if len(output_names) > 1:
        levels = {name: CategoryLevels.from_counts(count_texts(train[name])).names for name in names}
        names = [name for name in names if match_class_columns(output_names, levels[name])]
    if len(names) != 1:
        choices = f"any of {format_names(names)}" if names else "no training column that the test file lacks"
        raise InputError(f"The sample's {format_names(output_names)} could be for {choices}. Pass --target.")
    return names


def select_related_frames(
    frames: Mapping[str, pd.DataFrame], target_names: Iterable[str], tables: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Leave out what could hold the test labels: solutions, earlier submissions, and versions of the main table."""
    layouts = [[name] for name in target_names] + [list(tables["sample"].columns)]
    layouts += [list(tables["test"].columns)] if tables["test"].shape[1] > _MAX_LINK_COLUMNS else []
    selected = {}
    for name, frame in frames.items():
        if any(all(match_name(column, frame.columns) for column in layout) for layout in layouts):
            print_message(f"The table {name!r} is not used, since it has the target or the main table's columns.")
        else:
            selected[name] = frame
    return selected
