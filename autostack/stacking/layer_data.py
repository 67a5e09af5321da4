"""What one layer trains on, and the cache of fitted views that its candidates share."""

import math
import threading
import zlib
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from autostack.features.levels import LABEL_FREE_LEVELS, RELATIVE_LEVELS, LevelTransform, normalize_labels
from autostack.features.monotone import MonotoneView, hide_constrained_columns
from autostack.features.transformer import INNER_BLOCK_COUNT, TrainingFold, is_skewed
from autostack.features.views import MAX_NATIVE_LEVELS, VIEWS, FeatureView, fit_view
from autostack.learners.family import FoldShape
from autostack.model.fold_model import TARGET_TRANSFORMS
from autostack.schema.dataset import Dataset
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import append_series_features
from autostack.schema.target import Target
from autostack.series.panel import SeriesRows
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.pseudo_labels import PseudoLabels
from autostack.utils.arrays import Array, get_margin_width, subsample_indices
from autostack.utils.user_code import UserObject
from autostack.validation.losses import Loss
from autostack.validation.splitters import Split, Splitter

_MAX_CACHE_BYTES, _SECONDS_PER_SERIES_ROW = 100e6, 4e-6
_ROWS_PER_MINORITY_ROW, _MAX_UNREAD_ROWS, _MAX_ROWS_PER_CELL = 10, 2000, 1.5


@dataclass(frozen=True)
class Resampling:
    kind: str = "kfold"
    sample_count: int = 0


@dataclass(frozen=True)
class FoldFeatures:
    """A fitted view with its fold's rows. `learner_caches` lets learners keep binned copies of those rows."""

    view: FeatureView
    train: FeatureMatrix
    validation: FeatureMatrix
    learner_caches: dict[Hashable, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))


class ViewCache:
    """Evicts the oldest entries beyond `_MAX_CACHE_BYTES`. Fitting a view again gives the same result."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, FoldFeatures] = {}
        self.key_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self.shared_fits: dict[Hashable, dict[str, Any]] = defaultdict(dict)
        self._lock = threading.Lock()

    def add_entry(self, key: Hashable, features: FoldFeatures) -> None:
        with self._lock:
            self.entries[key] = features
            while sum(entry.train.values.nbytes for entry in self.entries.values()) > _MAX_CACHE_BYTES:
                del self.entries[next(iter(self.entries))]

    def clear_entries(self) -> None:
        with self._lock:
            self.entries.clear()
            self.shared_fits.clear()


def _get_sklearn_config() -> dict[str, Any]:
    from sklearn import get_config

    return get_config()


@dataclass(frozen=True, eq=False)
class LayerData:
    """Rows outside `is_usable` neither train nor validate. `base_prediction` is that of the layer below.

    A short time limit on a large table uses only `max_fold_count` folds, each trained on `max_train_rows` rows.
    `pseudo_labels` has one entry per fold. `sklearn_config` is the caller's, which is local to its thread.
    A forecast `has_covariates` if a column besides the time changes within a series.
    """

    dataset: Dataset
    class_count: int
    loss: Loss
    splitter: Splitter
    is_usable: Array
    base_prediction: Array | None = None
    resampling: Resampling = field(default_factory=Resampling)
    max_fold_count: int | None = None
    max_train_rows: int | None = None
    user_features: UserObject | None = None
    pseudo_labels: list[PseudoLabels] | None = None
    device: str = "cpu"
    target: Target | None = None
    is_first_layer: bool = True
    has_covariates: bool = True
    pretrained_config: LearnerConfig | None = None
    sklearn_config: dict[str, Any] = field(default_factory=_get_sklearn_config)

    @cached_property
    def view_cache(self) -> ViewCache:
        return ViewCache()

    @cached_property
    def _splits_by_repeat(self) -> dict[int, list[Split]]:
        return {}

    @property
    def class_labels(self) -> Array | None:
        return self.target.labels if self.target and self.class_count else None

    @property
    def output_count(self) -> int:
        return get_margin_width(self.class_count)

    @property
    def fold_count(self) -> int:
        return len(self.get_splits(0))

    @cached_property
    def effective_row_count(self) -> float:
        """The effective sample size. Where one class has nearly all rows, the others' count determines it."""
        row_count = len(self.dataset)
        minority_count = row_count - np.bincount(self.dataset.labels).max() if self.class_count else row_count
        return float(np.clip(_ROWS_PER_MINORITY_ROW * minority_count, 0.01 * row_count, row_count))

    @cached_property
    def target_transforms(self) -> tuple[str, ...]:
        """The target transforms that are worth trying."""
        is_plain_regression = self.loss.name == "squared" and self.base_prediction is None
        return (
            TARGET_TRANSFORMS if is_plain_regression and is_skewed(self.dataset.labels[self.is_usable]) else ("none",)
        )

    def count_folds_for_rows(self, effective_row_count: int) -> int:
        """Return how many folds validate at least `effective_row_count` effective rows."""
        fold_fraction = len(self.get_splits(0)[0][1]) / len(self.dataset)
        return math.ceil(effective_row_count / (fold_fraction * self.effective_row_count))

    def restrict_rows(self, rows: Array) -> "LayerData":
        return replace(self, is_usable=np.isin(np.arange(len(self.dataset)), rows))

    def get_splits(self, repeat: int) -> list[Split]:
        if repeat not in self._splits_by_repeat:
            if self.resampling.kind == "bootstrap":
                splits = self.splitter.get_bootstrap_splits(self.resampling.sample_count, repeat)
            elif self.resampling.kind == "holdout":
                splits = self.splitter.get_holdout_splits(repeat)
            else:
                splits = self.splitter.get_splits(repeat)
            splits = [(self._get_train_rows(train), rows[self.is_usable[rows]]) for train, rows in splits]
            splits = [(train, validation) for train, validation in splits if len(train) and len(validation)]
            self._splits_by_repeat[repeat] = self.splitter.subsample_splits(splits, self.max_fold_count or len(splits))
        return self._splits_by_repeat[repeat]

    def _get_train_rows(self, rows: Array) -> Array:
        rows = rows[self.is_usable[rows] & (self.dataset.sample_weight[rows] > 0)]
        return subsample_indices(rows, self.max_train_rows or len(rows))

    def get_split(self, repeat: int, fold: int | None) -> Split:
        """A `fold` of None is a refit on all rows. One row then stands in for validation, and is not scored."""
        if fold is None:
            train = self._get_train_rows(np.arange(len(self.dataset)))
            return train, train[:1]
        return self.get_splits(repeat)[fold]

    @property
    def series_rows(self) -> SeriesRows | None:
        """A deeper layer has none: the features of its rows stay as they were when the layer below predicted them."""
        return self.dataset.features.series_rows if self.is_first_layer else None

    @property
    def supports_levels(self) -> bool:
        return self.series_rows is not None and self.loss.name in ("squared", "pinball")

    @property
    def supports_local_forecasts(self) -> bool:
        return self.series_rows is not None and self.series_rows.panel.is_dense and self.is_forecast

    @cached_property
    def is_forecast(self) -> bool:
        """Whether numbers are predicted for evenly spaced periods, rather than classes or events."""
        return (
            self.series_rows is not None
            and self.series_rows.panel.grid.is_regular
            and not self.class_count
            and (self.series_rows.panel.histories[0].counts.mean() < _MAX_ROWS_PER_CELL)
        )

    def get_level(self, config: LearnerConfig) -> str:
        """Return the level that `config` has on this data. A user's estimator gets the user's table by default."""
        if self.dataset.features.series_rows is None or config.family.reads_history:
            return "none"
        is_plain = config.transform != "none" or not self.is_forecast
        default = "off" if "estimator" in config.params else "none" if is_plain else "seasonal"
        level = default if config.level == "auto" else config.level
        return "none" if level in RELATIVE_LEVELS and not self.supports_levels else level

    def draws_origins(self, config: LearnerConfig) -> bool:
        return (
            bool(self.series_rows)
            and not config.family.reads_history
            and self.get_level(config) not in LABEL_FREE_LEVELS
        )

    def get_config_split(self, config: LearnerConfig, repeat: int, fold: int | None) -> Split:
        """A family that reads only the history needs no features of the training rows."""
        train, validation = self.get_split(repeat, fold)
        return train[-_MAX_UNREAD_ROWS:] if config.family.reads_history else train, validation

    def get_view_key(self, config: LearnerConfig) -> tuple[str, str]:
        """Return the names of a view and a level. Configs with equal keys share their features."""
        is_raw = config.view == "encoded" and not (self.dataset.features.level_counts > MAX_NATIVE_LEVELS).any()
        return "history" if config.family.reads_history else "raw" if is_raw else config.view, self.get_level(config)

    def get_fold_features(self, config: LearnerConfig, repeat: int, fold: int | None) -> FoldFeatures:
        view_name, level = self.get_view_key(config)
        train, validation = self.get_config_split(config, repeat, fold)
        if config.family.reads_history:
            view = FeatureView(np.arange(self.dataset.features.column_count), [])
            features = self.dataset.features
            return FoldFeatures(view, features.select_rows(train), features.select_rows(validation))
        is_visible = config.family.supports_monotone and self.dataset.features.directions is not None
        key = (view_name, level, repeat, fold, *["monotone"] * is_visible)
        with self.view_cache.key_locks[key]:
            if (entry := self.view_cache.entries.get(key)) is None:
                view, train_features = self._fit_view(view_name, level, train, repeat, fold)
                if (directions := self.dataset.features.directions) is not None:
                    view = MonotoneView(**view.__getstate__(), directions=directions, is_visible=is_visible)
                    train_features = view.prepend_columns(self.dataset.features.select_rows(train), train_features)
                entry = FoldFeatures(
                    view, train_features, view.transform(self.dataset.features.select_rows(validation))
                )
                self.view_cache.add_entry(key, entry)
        return entry

    def _fit_view(
        self, name: str, level: str, train: Array, repeat: int, fold_index: int | None
    ) -> tuple[FeatureView, FeatureMatrix]:
        rows, level_transform = self.dataset.select_rows(train), None
        rows = replace(rows, features=hide_constrained_columns(rows.features))
        if self.series_rows and level not in LABEL_FREE_LEVELS:
            series_rows = self.series_rows.select_rows(train).draw_origins(zlib.crc32(f"{level} {repeat}".encode()))
            rows = replace(rows, features=append_series_features(rows.features, series_rows))
        if level != "none":
            level_transform = LevelTransform.fit(level, rows.features, rows.labels)
            features = level_transform.transform(rows.features)
            rows = replace(rows, features=features, labels=normalize_labels(features, rows.labels))
        fold = TrainingFold(
            **vars(rows),
            class_count=self.class_count,
            inner_splits=self.splitter.get_inner_splits(train, INNER_BLOCK_COUNT, repeat),
            seed=repeat,
            class_labels=self.class_labels,
            shared_fits=self.view_cache.shared_fits[level, repeat, fold_index],
        )
        view, train_features = fit_view(name, fold, self.user_features)
        view.level = level_transform
        return view, train_features

    @cached_property
    def _history_shape(self) -> FoldShape:
        if (rows := self.series_rows) is None:
            return self._raw_shape
        forecast_count = len(np.unique(rows.select_rows(self.get_splits(0)[-1][1]).get_window().ends))
        return FoldShape(forecast_count, len(self.dataset) // len(rows.panel.series_keys), rows.panel.horizon)

    @cached_property
    def _raw_shape(self) -> FoldShape:
        row_count = max(len(train) for train, _ in self.get_splits(0)[-2:])
        return FoldShape(row_count, int((~self.dataset.features.is_token).sum()), self.output_count)

    def get_fold_shape(self, view_name: str = "raw") -> FoldShape:
        return self._raw_shape._replace(
            column_count=VIEWS[view_name].estimate_column_count(self._raw_shape.column_count)
        )

    def uses_gpu(self, config: LearnerConfig) -> bool:
        """Whether all folds of `config` train in one GPU task. Small ones finish on a CPU before a GPU has compiled."""
        shape, family = self.get_fold_shape(config.view), config.family
        gpu_seconds = (
            math.inf if self.device == "cpu" else family.estimate_gpu_cost(shape, config.params, self.fold_count)
        )
        return gpu_seconds < math.inf and gpu_seconds < family.estimate_cost(shape, config.params)

    def estimate_learner_seconds(self, config: LearnerConfig) -> float:
        """Return the time of one fold, which on a GPU is also that of all folds."""
        shape, family = self.get_fold_shape(config.view), config.family
        if family.reads_history:
            return family.estimate_cost(self._history_shape, config.params)
        if self.uses_gpu(config):
            return family.estimate_gpu_cost(shape, config.params, self.fold_count)
        return family.estimate_cost(shape, config.params)

    def estimate_view_seconds(self, view_name: str) -> float:
        token_count = self.dataset.features.column_count - self._raw_shape.column_count
        series_seconds = _SECONDS_PER_SERIES_ROW * self._raw_shape.row_count if self.series_rows else 0.0
        return series_seconds + VIEWS[view_name].estimate_seconds(*self._raw_shape, token_count)

    def can_cache_view(self, view_name: str) -> bool:
        shape = self.get_fold_shape(view_name)
        is_small = 4 * shape.row_count * shape.column_count * self.fold_count <= _MAX_CACHE_BYTES
        return is_small and not self.series_rows  # each level has a view of its own

    def estimate_memory_bytes(self, config: LearnerConfig) -> float:
        """Return one fold's peak: float32 copies of the view, and about 12 arrays of gradients and predictions."""
        shape, copy_count = (
            self.get_fold_shape(config.view),
            config.family.memory_copies + VIEWS[config.view].memory_copies,
        )
        return 4.0 * shape.row_count * (copy_count * shape.column_count + 12 * shape.output_count)
