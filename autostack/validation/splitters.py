"""Which rows validate which. Only this module knows whether rows are shuffled, grouped or ordered in time.

Fold assignment depends only on the labels, the fold options and the fold seed. Runs of different releases are paired
and blended by their folds, so the assignment must not change.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from autostack.errors import InputError
from autostack.utils.arrays import Array

Split = tuple[Array, Array]  # train indices, validation indices
NEVER_VALIDATED = -1
_REPEAT_SEED_STEP = 7919
_MAX_ENSEMBLE_SPLITS, _BLOCKS_PER_FOLD = 8, 4


def get_default_fold_count(row_count: int) -> int:
    """Small tables can afford more folds, and lose most accuracy from the rows that a fold holds out."""
    return 8 if row_count < 3_000 else 6 if row_count < 100_000 else 4


@dataclass(frozen=True)
class InnerSplits:
    """Blocks of rows for cross-fitting. A block trains on all others or, if `is_ordered`, on earlier ones only."""

    block_ids: Array
    is_ordered: bool = False

    def __iter__(self) -> Iterator[Split]:
        for block in np.unique(self.block_ids):
            is_held_out = self.block_ids == block
            yield (
                np.flatnonzero(self.block_ids < block if self.is_ordered else ~is_held_out),
                np.flatnonzero(is_held_out),
            )

    def merge_blocks(self, block_count: int) -> "InnerSplits":
        """Join adjacent blocks. Ordered splits keep twice as many, because each trains on half as many on average."""
        block_count *= 2 if self.is_ordered else 1
        return replace(self, block_ids=self.block_ids * block_count // (self.block_ids.max() + 1))


@dataclass(frozen=True, eq=False)
class Splitter:
    """Shuffled folds, stratified by `class_ids`, that keep each group whole; or `predefined_splits`.

    The last `extra_row_count` rows are never validated. Use `make_splitter` to construct one.
    """

    row_count: int
    fold_count: int
    seed: int = 0
    class_ids: Array | None = None
    group_keys: Array | None = None
    timestamps: Array | None = None
    predefined_splits: list[Split] | None = None
    extra_row_count: int = 0
    saved_fold_ids: Array | None = field(default=None, kw_only=True)

    folds_are_exchangeable: ClassVar[bool] = True
    """Whether any fold stands for any other, so that fold models can serve as the final model."""
    is_rolling: ClassVar[bool] = False
    """Whether every choice for a fold, even of a stage or a weight, must come from earlier folds."""

    @property
    def kind(self) -> str:
        bases = {"given": self.predefined_splits, "forward-in-time": self.timestamps}
        bases |= {"group": self.group_keys, "stratified": self.class_ids}
        return next((kind for kind, basis in bases.items() if basis is not None), "shuffled")

    @property
    def own_row_count(self) -> int:
        return self.row_count - self.extra_row_count

    @cached_property
    def _fold_ids_by_repeat(self) -> dict[int, Array]:
        return {} if self.saved_fold_ids is None else {0: self.saved_fold_ids}

    def get_fold_ids(self, repeat: int = 0) -> Array:
        """Return the fold that validates each row."""
        if repeat not in self._fold_ids_by_repeat:
            fold_ids = np.full(self.row_count, NEVER_VALIDATED, np.int16)
            if self.predefined_splits:
                fold_ids[: self.own_row_count] = _get_split_ids(self.predefined_splits, self.own_row_count)
            else:
                fold_ids[: self.own_row_count] = self._assign_folds(self.seed + _REPEAT_SEED_STEP * repeat)
            self._fold_ids_by_repeat[repeat] = fold_ids
        return self._fold_ids_by_repeat[repeat]

    def _assign_folds(self, seed: int) -> Array:
        row_count = self.own_row_count
        class_ids = np.zeros(row_count, int) if self.class_ids is None else self.class_ids[:row_count]
        if self.group_keys is not None:
            return _assign_groups(self.group_keys[:row_count], class_ids, self.fold_count, seed)
        if self.class_ids is not None and np.unique(class_ids, return_counts=True)[1].min() < self.fold_count:
            return _assign_groups(np.arange(row_count), class_ids, self.fold_count, seed)
        splitter_class = KFold if self.class_ids is None else StratifiedKFold
        splitter = splitter_class(self.fold_count, shuffle=True, random_state=seed % 2**32)
        return _get_split_ids(list(splitter.split(class_ids, class_ids)), row_count)

    def get_splits(self, repeat: int = 0) -> list[Split]:
        if self.predefined_splits:
            extra_rows = np.arange(self.own_row_count, self.row_count)
            return [(np.concatenate([train, extra_rows]), validation) for train, validation in self.predefined_splits]
        masks = (self.get_fold_ids(repeat) == fold for fold in range(self.fold_count))
        return [self._make_split(mask) for mask in masks if mask.any()]

    def _make_split(self, is_validation: Array) -> Split:
        train = self._get_eligible_rows(is_validation)
        if self.group_keys is not None:
            train = train[~np.isin(self.group_keys[train], self.group_keys[is_validation])]
        return train, np.flatnonzero(is_validation)

    def _get_eligible_rows(self, is_validation: Array) -> Array:
        return np.flatnonzero(~is_validation)

    def subsample_splits(self, splits: list[Split], count: int) -> list[Split]:
        """Return the `count` splits that best stand for the final model."""
        return splits[:count]

    def get_holdout_splits(self, repeat: int = 0) -> list[Split]:
        """Return one split, in which the later half of the folds validates."""
        return [self._make_split(self.get_fold_ids(repeat) >= max(1, self.fold_count // 2))]

    def get_bootstrap_splits(self, sample_count: int, repeat: int = 0) -> list[Split]:
        """Draw rows, or whole groups, with replacement; those never drawn validate."""
        if self.predefined_splits or not self.folds_are_exchangeable:
            raise InputError(f"resampling: bootstrap cannot be combined with {self.kind} folds. Use resampling: kfold.")
        rng, units = np.random.default_rng([self.seed, repeat]), self.get_bootstrap_units()
        unit_count, splits = units.max() + 1, []
        for _ in range(sample_count):
            draw_counts = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)[units]
            is_out_of_bag = (draw_counts == 0) & (self.get_fold_ids() != NEVER_VALIDATED)
            splits.append((np.repeat(np.arange(self.row_count), draw_counts), np.flatnonzero(is_out_of_bag)))
        return splits

    def get_bootstrap_units(self) -> Array:
        """Return an id per row. Rows that share one are a single observation, and stay on one side of any split."""
        return np.arange(self.row_count) if self.group_keys is None else self.group_keys

    def get_inner_splits(self, rows: Array, block_count: int = 5, repeat: int = 0) -> InnerSplits:
        """Split `rows` for cross-fitting, under the same constraints as the folds."""
        if self.predefined_splits and self.group_keys is None and len(np.unique(self.get_fold_ids()[rows])) > 1:
            return InnerSplits(np.unique(self.get_fold_ids()[rows], return_inverse=True)[1])
        units = np.unique(self.get_bootstrap_units()[rows], return_inverse=True)[1]
        return InnerSplits(np.random.default_rng(self.seed + repeat).permutation(units.max() + 1)[units] % block_count)

    def get_ensemble_splits(self, rows: Array) -> InnerSplits:
        """Split OOF `rows` to cross-validate ensemble weights: by fold where possible, since folds are stratified."""
        block_ids = self.get_fold_ids()[rows] % _MAX_ENSEMBLE_SPLITS
        is_usable = self.folds_are_exchangeable and len(np.unique(block_ids)) >= 3
        return InnerSplits(block_ids) if is_usable else self.get_inner_splits(rows)

    def get_fingerprint(self) -> str:
        return hashlib.sha256(self.get_fold_ids()[: self.own_row_count].tobytes()).hexdigest()[:16]


class TimeSplitter(Splitter):
    """Given or saved folds whose training rows precede their validation rows."""

    timestamps: Array
    folds_are_exchangeable = False

    def _get_eligible_rows(self, is_validation: Array) -> Array:
        return np.flatnonzero(self.timestamps < self.timestamps[is_validation].min())

    def subsample_splits(self, splits: list[Split], count: int) -> list[Split]:
        return splits[-count:]

    def get_inner_splits(self, rows: Array, block_count: int = 5, repeat: int = 0) -> InnerSplits:
        return InnerSplits(_assign_time_blocks(self.timestamps[rows], 2 * block_count), is_ordered=True)


@dataclass(frozen=True, eq=False)
class RollingSplitter(TimeSplitter):
    """Each fold validates the periods from its entry in `fold_starts` to the next. `timestamps` are periods."""

    fold_starts: Array = field(kw_only=True)
    is_rolling = True

    @property
    def _periods(self) -> Array:
        return np.asarray(self.timestamps)

    def _assign_folds(self, seed: int) -> Array:
        return np.searchsorted(self.fold_starts, self._periods[: self.own_row_count], "right") - 1

    @cached_property
    def _period_blocks(self) -> Array:
        block_ids, fold_ids = np.zeros(self.row_count, np.int32), self.get_fold_ids()
        for fold in range(self.fold_count):
            if len(rows := np.flatnonzero(fold_ids == fold)):
                block_ids[rows] = (
                    1 + _BLOCKS_PER_FOLD * fold + _assign_time_blocks(self._periods[rows], _BLOCKS_PER_FOLD)
                )
        return block_ids

    def get_bootstrap_units(self) -> Array:
        """Errors in adjacent periods are alike, so a run of periods is one observation."""
        return self._period_blocks

    def get_ensemble_splits(self, rows: Array) -> InnerSplits:
        return InnerSplits(self.get_fold_ids()[rows], is_ordered=True)


def make_splitter(row_count: int, fold_count: int, fold_starts: Array | None = None, **fields: Any) -> Splitter:
    """Return the splitter that `fields` require, with `fold_count` reduced to what the rows allow."""
    if fold_starts is not None:
        return RollingSplitter(row_count, len(fold_starts), fold_starts=fold_starts, **fields)
    splitter = (Splitter if fields.get("timestamps") is None else TimeSplitter)(row_count, fold_count, **fields)
    if splitter.predefined_splits:
        return replace(splitter, fold_count=len(splitter.predefined_splits))
    description = "rows" if splitter.group_keys is None else "distinct values in groups"
    key_count = len(np.unique(splitter.get_bootstrap_units()[: splitter.own_row_count]))
    if key_count < 2:
        raise InputError(f"Cross-validation requires at least 2 {description}; got {key_count}.")
    return replace(splitter, fold_count=min(fold_count, key_count))


def _get_split_ids(splits: list[Split], row_count: int) -> Array:
    fold_ids = np.full(row_count, NEVER_VALIDATED)
    for fold, (_, validation) in reversed(list(enumerate(splits))):
        fold_ids[validation] = fold
    return fold_ids


def _assign_time_blocks(timestamps: Array, block_count: int) -> Array:
    """Return blocks of about equal size in time order, with ties in one block."""
    _, time_indices, sizes = np.unique(timestamps, return_inverse=True, return_counts=True)
    if len(sizes) <= block_count:
        return time_indices
    earlier_counts = np.cumsum(sizes) - sizes
    return np.unique(earlier_counts * block_count // len(timestamps), return_inverse=True)[1][time_indices]


def _assign_groups(group_keys: Array, class_ids: Array, fold_count: int, seed: int) -> Array:
    """Assign shuffled groups round-robin within each class, so that every fold gets its share of every class."""
    _, first_rows, group_indices, sizes = np.unique(group_keys, True, True, True)
    tie_breaks = np.random.default_rng(seed).permutation(len(sizes))
    order = np.lexsort((tie_breaks, -np.log2(sizes).astype(int), class_ids[first_rows]))
    fold_ids = np.empty(len(sizes), int)
    fold_ids[order] = np.arange(len(sizes)) % fold_count
    return fold_ids[group_indices]
