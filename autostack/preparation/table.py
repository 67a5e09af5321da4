"""The user's labelled rows, before parsing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from autostack.config import FitConfig, split_names
from autostack.errors import InputError, format_names
from autostack.parsing.frames import find_name, get_columns, match_name, to_frame
from autostack.parsing.parser import sample_values
from autostack.parsing.values import CategoryLevels, RawValues, count_texts, to_text
from autostack.related.source import Related
from autostack.schema.booleans import respell_booleans


@dataclass
class TrainingTable:
    """Extra rows, which are never validated, come last in `features`, `sample_weight` and `groups`.

    Attributes:
        extra_only_names: The extra rows' columns that the training table lacks.
        is_from_file: Whether labels may be unparsed text.
        user_input: `X` and `y` as they were passed in Python, for a scorer.
        is_related_optional: Whether a related table that cannot be linked is skipped instead of refused.
        link_only_names: The group column, which stays among `features` only as a key of related tables.
    """

    features: pd.DataFrame
    labels: pd.DataFrame
    sample_weight: RawValues | None = None
    groups: RawValues | None = None
    fold_ids: RawValues | None = None
    extra_labels: pd.DataFrame | None = None
    extra_only_names: list[str] = field(default_factory=list)
    is_from_file: bool = False
    source: str = "python"
    user_input: tuple[Any, Any] | None = None
    related: dict[str, Related] = field(default_factory=dict)
    is_related_optional: bool = False
    link_only_names: list[str] = field(default_factory=list)

    @classmethod
    def from_arrays(cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "TrainingTable":
        features = to_frame(X)
        if not features.shape[1]:
            raise InputError(f"0 feature(s) (shape={features.shape}) while a minimum of 1 is required.")
        return cls(features, _to_label_frame(y), _to_vector(sample_weight), _to_vector(groups), user_input=(X, y))

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, targets: Sequence[str], source: str) -> "TrainingTable":
        """Build it from one table that contains the labels too."""
        names = list(
            dict.fromkeys(find_name(name, frame.columns) for name in split_names(targets, list(frame.columns)))
        )
        return cls(frame.drop(columns=names), frame[names], is_from_file=True, source=source)

    @property
    def own_row_count(self) -> int:
        return len(self.labels)

    @property
    def extra_row_count(self) -> int:
        return 0 if self.extra_labels is None else len(self.extra_labels)

    def extract_roles(self, config: FitConfig, is_optional: bool = False) -> "TrainingTable":
        """Return a copy without the weight, group and fold columns of `config` among its features.

        A column may be absent if its values were passed separately, or with `is_optional`.
        """
        columns = {"sample_weight": config.weight_column, "groups": config.group_column, "fold_ids": config.fold_column}
        known, roles = {to_text(name): name for name in self.features.columns}, {}
        for role, column in columns.items():
            if column and (clash := match_name(column, map(to_text, self.labels.columns))):
                raise InputError(
                    f"The target {format_names([clash])} cannot also be the weight, the group or the fold."
                )
            if column and (match_name(column, known) or not (is_optional or getattr(self, role) is not None)):
                roles[role] = known[find_name(column, known)]
        values: dict[str, Any] = {
            role: self.features[name] for role, name in roles.items() if getattr(self, role) is None
        }
        if (
            config.time_column
            and "groups" in roles
            and _is_series_key(self.features[roles["groups"]], self.features, config)
        ):
            del roles["groups"]
        elif self.related and "groups" in roles:
            values["link_only_names"] = [to_text(roles.pop("groups"))]
        return (
            replace(self, features=self.features.drop(columns=list(roles.values())), **values)
            if values or roles
            else self
        )

    def release_features(self) -> None:
        """Keep only the column names: raw values take several times the memory of the matrix made from them."""
        self.features = pd.DataFrame(columns=self.features.columns)
        pa.default_memory_pool().release_unused()

    def append_extra_rows(self, extra: "TrainingTable") -> "TrainingTable":
        """`extra` may lack feature columns, which become missing values, but not the labels."""
        names = [to_text(name) for name in self.features.columns]
        matched = {match_name(name, names): values for name, values in extra.features.items()}
        shared = {
            name: _match_notation(matched[to_text(name)], values)
            for name, values in self.features.items()
            if to_text(name) in matched
        }
        count = len(extra.features)
        if not shared or extra.labels.shape != (count, self.labels.shape[1]):
            raise InputError("The extra rows need the training table's columns, and a label each.")
        if self.groups is not None and extra.groups is None:
            raise InputError(
                "The extra rows need a group each, or they could train on a group that is being validated. "
                "Add the --group column to them; in Python, pass extra=(X, y, groups)."
            )
        return replace(
            self,
            features=pd.concat([self.features, pd.DataFrame(shared)], ignore_index=True),
            sample_weight=_append_values(
                self.sample_weight, ["1"] * count if extra.sample_weight is None else extra.sample_weight
            ),
            groups=_append_values(self.groups, extra.groups),
            extra_labels=extra.labels,
            extra_only_names=[to_text(name) for name in extra.features.columns if not match_name(name, names)],
        )


def _is_series_key(keys: pd.Series, features: pd.DataFrame, config: FitConfig) -> bool:
    """Whether the groups share their times, as the series of a panel do. Their column then stays a feature."""
    columns = get_columns(features)
    times = pd.Series(columns[find_name(config.time_column, columns)])
    return bool(
        2 * len(pd.DataFrame({"key": keys.array, "time": times.array}).drop_duplicates())
        > keys.nunique() * times.nunique()
    )


def _match_notation(extra: pd.Series, own: pd.Series) -> pd.Series:
    levels = CategoryLevels.from_counts(count_texts(sample_values(own))).names
    return pd.Series(respell_booleans(extra, levels), extra.index)


def _append_values(values: RawValues | None, extra: Any) -> RawValues | None:
    return None if values is None else pd.concat([pd.Series(values), pd.Series(extra)])


def _to_vector(values: Any) -> Any:
    return values if values is None or isinstance(values, pd.Series) else np.asarray(values)


def _to_label_frame(y: Any) -> pd.DataFrame:
    if y is None or sparse.issparse(y):
        raise InputError("Fitting requires y to be passed, but the target y is None or sparse.")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.Series):
        return y.to_frame("target" if y.name is None else y.name)
    if isinstance(y, pd.DataFrame):
        return y
    values = np.asarray(y, dtype=object if isinstance(y, list) else None)
    frame = to_frame(values.reshape(-1, 1) if values.ndim == 1 else values)
    return frame.set_axis(["target"] if frame.shape[1] == 1 else [f"target_{n}" for n in frame.columns], axis=1)
