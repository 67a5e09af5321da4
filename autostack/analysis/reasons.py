"""Reason codes: the columns that moved each row's prediction most.

Sampled Shapley values of the stack cost hundreds of predictions per row. For more than a few rows, a small booster
learns the stack instead, and its exact Shapley values stand in for the stack's.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from autostack.analysis.explanation import compute_shapley_values, gather_cells
from autostack.analysis.tree_shapley import compute_tree_shapley_values
from autostack.errors import InputError
from autostack.model.stack import EncodedTable, Model, Stack
from autostack.parsing.values import TEXT_DTYPE
from autostack.utils.arrays import Array, subsample_indices

MAX_SAMPLE_ROWS = 20_000
_MAX_STACK_MICROSECONDS, _MIN_TRAIN_ROWS, _MAX_TRAIN_ROWS, _MAX_TRAIN_CELLS, _HELD_OUT_ROWS = (
    3e6,
    5000,
    60_000,
    8e6,
    1000,
)
_PARAMS = {"objective": "l2", "learning_rate": 0.2, "num_leaves": 24, "max_depth": 6, "min_data_in_leaf": 5}
_PARAMS |= {"verbosity": -1, "force_col_wise": True, "deterministic": True, "cat_smooth": 1, "cat_l2": 1}
_PARAMS |= {"min_data_per_group": 5, "max_cat_threshold": 256, "num_threads": 1}
_ROUND_COUNT = 160


@dataclass
class ReasonFinder:
    """`boosters` has one surrogate per target and class, or none if the stack itself is used.

    `fidelity` is their R² for the stack's predictions, on held-out rows of the sample.
    """

    model: Model
    count: int
    boosters: list[dict[int, Any]]
    fidelity: float

    @classmethod
    def from_sample(cls, model: Model, sample: pd.DataFrame, row_count: int, count: int) -> "ReasonFinder":
        """`sample` has parsed rows from all parts of the `row_count` rows to explain."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The number of reasons must be a positive integer, not {count!r}.")
        background, latency = pd.DataFrame(model.background)[sample.columns], model.estimate_latency() + 10
        finder = cls(model, min(count, sample.shape[1]), [], 1.0)
        if row_count * (sample.shape[1] + 1) * len(background) * latency <= _MAX_STACK_MICROSECONDS:
            return finder
        # A Shapley value compares mixtures of a row and a background row, so the surrogate must learn those too.
        rng, width = np.random.default_rng(0), sample.shape[1]
        size = int(
            np.clip(min(_MAX_STACK_MICROSECONDS / latency, _MAX_TRAIN_CELLS / width), _MIN_TRAIN_ROWS, _MAX_TRAIN_ROWS)
        )
        is_own = rng.random((size, width)) < rng.random((size, 1))
        own_rows, other_rows = rng.integers(len(sample), size=(size, 1)), rng.integers(len(background), size=(size, 1))
        held_out = np.tile(subsample_indices(np.arange(len(sample)), _HELD_OUT_ROWS)[:, None], width)
        source_rows = np.vstack([np.where(is_own, own_rows, len(sample) + other_rows), held_out])
        encoded = model.encode_frame(gather_cells(pd.concat([sample, background], ignore_index=True), source_rows))
        finder._fit_boosters(encoded, size)
        return finder

    def _get_inputs(self, encoded: EncodedTable) -> tuple[Array, Array, Array]:
        """Return the features without tokens or NaN, their level counts, and the index of each one's column."""
        names, parts = self.model.feature_names, []
        for schema in self.model.schemas:
            features = encoded[schema]
            sources = np.full(features.column_count, names.index(schema.series.time_column) if schema.series else 0)
            for name, span in schema.column_slices.items():
                sources[span] = names.index(name)
            parts.append([each[..., ~features.is_token] for each in (features.values, features.level_counts, sources)])
        values, level_counts, sources = (np.concatenate(each, axis=-1) for each in zip(*parts))
        missing_values = np.where(level_counts, level_counts, -np.finfo(np.float32).max).astype(np.float32)
        return np.where(np.isnan(values), missing_values, values), level_counts, sources

    def _fit_boosters(self, encoded: EncodedTable, train_count: int) -> None:
        import lightgbm

        values, level_counts, _ = self._get_inputs(encoded)
        fidelities = []
        categorical = np.flatnonzero(level_counts).tolist()
        dataset = lightgbm.Dataset(
            values[:train_count], params=_PARAMS, categorical_feature=categorical, free_raw_data=False
        )
        for stack, predictions in zip(self.model.stacks, self.model.predict_encoded(encoded)):
            outputs, fitted, boosters = get_explained_outputs(stack, predictions), np.zeros(predictions.shape), {}
            for output in range(predictions.shape[1]) if predictions.shape[1] > 2 else outputs[:1].tolist():
                dataset.set_label(np.ascontiguousarray(predictions[:train_count, output]))
                boosters[output] = lightgbm.train(_PARAMS, dataset, _ROUND_COUNT)
                fitted[train_count:, output] = boosters[output].predict(values[train_count:], num_threads=1)
            columns = list(boosters)
            errors = (fitted - predictions)[train_count:, columns]
            fidelities.append(1 - (errors**2).mean() / (predictions[train_count:, columns].var(axis=0).mean() or 1))
            self.boosters.append(boosters)
        self.fidelity = float(min(fidelities))

    def _compute_effects(self, table: pd.DataFrame, encoded: EncodedTable, predictions: list[Array]) -> Array:
        """Return shape (targets, rows, columns)."""
        all_outputs = list(map(get_explained_outputs, self.model.stacks, predictions))
        if not self.boosters and len(table):
            return compute_shapley_values(self.model, table, all_outputs, math.inf)[0]
        values, _, sources = self._get_inputs(encoded)
        background = self._get_inputs(self.model.encode_frame(pd.DataFrame(self.model.background)))[0]
        effects = np.zeros((len(predictions), *table.shape))
        for index, (outputs, boosters) in enumerate(zip(all_outputs, self.boosters)):
            for output in np.unique(outputs).tolist():
                rows = outputs == output
                arguments = values[rows], background, sources, table.shape[1]
                effects[index, rows] = compute_tree_shapley_values(boosters[output], *arguments)
        return effects

    def find_reasons(
        self, table: pd.DataFrame, encoded: EncodedTable, predictions: list[Array] | None = None
    ) -> pd.DataFrame:
        """Return the column, its value and its effect for each reason. `table` has the parsed rows."""
        if predictions is None:  # they only select among more than two classes
            has_many = any(len(stack.target.classes) > 2 for stack in self.model.stacks)
            predictions = (
                self.model.predict_encoded(encoded)
                if has_many
                else [np.empty((len(table), 1))] * len(self.model.stacks)
            )
        names, columns = np.array(table.columns, object), dict[str, Any]()
        for stack, effects in zip(self.model.stacks, self._compute_effects(table, encoded, predictions)):
            order = np.argsort(-np.abs(effects), axis=1, kind="stable")
            for rank, indices in enumerate(order.T[: self.count], 1):
                name = f"{stack.target.name}_" * (len(self.model.stacks) > 1) + f"reason_{rank}"
                columns |= {name: pd.array(names[indices], TEXT_DTYPE), f"{name}_value": _format_cells(table, indices)}
                columns[f"{name}_effect"] = effects[np.arange(len(table)), indices]
        return pd.DataFrame(columns)


def _format_cells(table: pd.DataFrame, column_indices: Array) -> pd.Series:
    """Return, as text, each row's value in its own column."""
    texts = np.full(len(table), None, object)
    for index in np.unique(column_indices):
        values = table.iloc[column_indices == index, index]
        formatted = values.map("{:.12g}".format) if values.dtype.kind == "f" else values.astype(TEXT_DTYPE)
        texts[column_indices == index] = formatted.where(values.notna(), None).to_numpy(object)
    return pd.Series(texts, dtype=TEXT_DTYPE)


def get_explained_outputs(stack: Stack, predictions: Array) -> Array:
    """Return each row's column of `predictions`: the value, the positive class, or the most probable of more."""
    if predictions.shape[1] > 2:
        return predictions.argmax(axis=1)
    return np.full(len(predictions), stack.target.positive_index or 0)
