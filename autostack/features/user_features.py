"""User-defined features: a function of the table, or a transformer that is fitted inside each fold."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_error
from autostack.parsing.values import CategoryLevels, count_texts, is_numeric
from autostack.schema.columns import MAX_MAGNITUDE
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureMatrix, FeatureType
from autostack.utils.arrays import Array
from autostack.utils.paths import resolve_path
from autostack.utils.serialization import Serializable
from autostack.utils.tracebacks import format_user_traceback
from autostack.utils.user_code import (
    UserObject,
    call_with_first_accepted,
    check_round_trip,
    clone_estimator,
    import_source,
)

_SINGLE_ROW_CHECK_COUNT = 4


class UserFeatures(Serializable, type_id="user_features"):
    """`is_new_column` masks the output columns that are not copies of an input; it is None in format 1.

    With `aligns_rows`, the output's index identifies its rows. `transform_output` is scikit-learn's setting at the fit.
    """

    transformer: UserObject
    levels: list[CategoryLevels | None]  # None for a numeric column
    is_new_column: Array | None = None
    aligns_rows: bool = False
    transform_output: str | None = None

    def transform(self, frame: pd.DataFrame) -> FeatureMatrix:
        from sklearn import config_context

        function = getattr(self.transformer.value, "transform", self.transformer.value)
        with config_context(transform_output=self.transform_output):
            output = _to_frame(function(frame.copy()), frame)
        if self.aligns_rows and _has_same_rows(output, frame):
            output = output.loc[frame.index]
        is_new = self.is_new_column
        if is_new is None:  # an output with more columns than `levels` repeats every input column
            is_new = ~output.columns.isin(frame.columns if output.shape[1] > len(self.levels) else [])
        if (count := output.shape[1]) != len(is_new) or is_new.sum() != len(self.levels):
            raise InputError(f"The feature function returned {count} columns, and another number in training.")
        return self.encode_output(output.iloc[:, is_new])

    def encode_output(self, output: pd.DataFrame) -> FeatureMatrix:
        values = np.empty(output.shape, np.float32)
        for index, ((_, column), levels) in enumerate(zip(output.items(), self.levels)):
            if levels is None:
                values[:, index] = column.to_numpy(float, na_value=np.nan).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            else:
                codes = levels.get_codes(column)
                values[:, index] = np.select([codes == levels.MISSING, codes < 0], [np.nan, len(levels.names)], codes)
        specs = [(FeatureType.CATEGORICAL, len(each.names) + 1) if each else NUMERIC_FEATURE for each in self.levels]
        return FeatureMatrix.from_specs(values, specs)


def load_user_features(features: Any) -> UserObject:
    """`features` is a function, a scikit-learn transformer, or `FILE.py:NAME` of either."""
    if not isinstance(features, str):
        return UserObject(features)
    path, _, name = features.rpartition(":")
    if not resolve_path(path).is_file():
        raise InputError(f"--features takes FILE.py:NAME, and there is no file {path or features!r}.")
    try:
        source = resolve_path(path).read_text(encoding="utf-8")
        value = getattr(import_source(source), name)
    except Exception as error:
        raise InputError(f"Cannot import {name!r} from {path}: {error!r}.{format_user_traceback(error)}") from error
    return UserObject(value() if isinstance(value, type) else value, source)


def fit_user_features(
    definition: UserObject, frame: pd.DataFrame, labels: Array, class_labels: Array | None
) -> tuple[UserFeatures, FeatureMatrix]:
    """A transformer's `fit_transform` computes the training rows' values, so that it can cross-fit them.

    It receives `class_labels[labels]`, or the class indices `labels` if it rejects those.
    """
    from sklearn import get_config

    def fit_transformer(y: Array) -> tuple[Any, Any]:
        if not hasattr(definition.value, "fit_transform"):
            return definition.value, definition.value(frame.copy())
        transformer = clone_estimator(definition.value)
        return transformer, transformer.fit_transform(frame.copy(), y)

    alternatives = [(labels,)] if class_labels is None else [(class_labels[labels],), (labels,)]
    transformer, output = call_with_first_accepted(fit_transformer, alternatives)
    output = _to_frame(output, frame)
    if aligns_rows := _has_same_rows(output, frame):
        output = output.loc[frame.index]
    is_new = np.array([name not in frame or not values.equals(frame[name]) for name, values in output.items()], bool)
    output = output.iloc[:, is_new]
    levels = [
        None if is_numeric(values) else CategoryLevels.from_counts(count_texts(values), min_count=2)
        for _, values in output.items()
    ]
    user_object = replace(definition, value=transformer)
    fitted = UserFeatures(user_object, levels, is_new, aligns_rows, get_config()["transform_output"])
    return fitted, fitted.encode_output(output)


def check_user_features(
    definition: UserObject, frame: pd.DataFrame, labels: Array, class_labels: Array | None
) -> UserObject:
    """Fit `definition` once, and refuse it if a row's values depend on its batch. Return it with any `save_error`."""
    try:
        fitted = fit_user_features(definition, frame, labels, class_labels)[0]
        expected = fitted.transform(frame).values
    except InputError:
        raise
    except Exception as error:
        text = f"The feature function failed ({type(error).__name__}: {format_error(error)})."
        raise InputError(text + format_user_traceback(error)) from error
    if reason := _find_batch_dependence(fitted, frame, expected):
        raise InputError(
            f"The feature function depends on the other rows of its batch ({reason}), and so would predictions. "
            "Pass a scikit-learn transformer that learns its statistics in `fit` and applies them in `transform`."
        )
    checked = check_round_trip(
        fitted.transformer, lambda each: replace(fitted, transformer=each).transform(frame).values
    )
    return replace(definition, save_error=checked.save_error)


def _find_batch_dependence(fitted: UserFeatures, frame: pd.DataFrame, expected: Array) -> str | None:
    """Compare `expected` with the output for two shuffled halves of the rows, and for a few single rows."""
    order = np.random.default_rng(0).permutation(len(frame))
    tolerances = 1e-5 * np.abs(np.nan_to_num(expected)).mean(axis=0, dtype=float)  # for rounding in matrix products
    for rows in [*np.array_split(order, min(2, len(order))), *order[:_SINGLE_ROW_CHECK_COUNT, None]]:
        try:
            actual = fitted.transform(frame.iloc[rows].reset_index(drop=True)).values
        except Exception as error:
            return f"a batch of size {len(rows)} raises {type(error).__name__}: {format_error(error)}"
        is_equal = np.isclose(actual, expected[rows], rtol=1e-4, atol=tolerances, equal_nan=True).all(axis=0)
        if not is_equal.all():
            return f"new column {is_equal.argmin() + 1} changes in a batch of size {len(rows)}"
    return None


def _to_frame(output: Any, frame: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(output.toarray() if hasattr(output, "toarray") else output)
    if len(table) != len(frame):
        raise InputError(f"The feature function was given {len(frame)} rows, but returned {len(table)}.")
    return table


def _has_same_rows(output: pd.DataFrame, frame: pd.DataFrame) -> bool:
    return output.index.equals(frame.index) or bool(output.index.is_unique and output.index.isin(frame.index).all())
