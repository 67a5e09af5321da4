"""The feature transformer interface, and the training fold that a transformer may learn from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from autostack.features.binning import find_rare_value_rows
from autostack.schema.dataset import Dataset
from autostack.utils.arrays import Array, encode_one_hot, subsample_indices
from autostack.utils.serialization import Serializable
from autostack.validation.splitters import InnerSplits

MAX_TARGET_SIGNALS = 8
INNER_BLOCK_COUNT, _COARSE_BLOCK_COUNT = 15, 5
_MAX_SAMPLE_CELLS, _ROWS_PER_RARE_VALUE = 8_000_000, 30


class FeatureTransformer(Serializable):
    """Computes new numeric columns from a table's features.

    A function fits it on a `TrainingFold` and returns it with the columns of that fold's rows. Where it reads labels,
    those columns are cross-fitted over `inner_splits`, and so differ from `transform` of the same rows.
    """

    def transform(self, values: Array) -> Array:
        raise NotImplementedError


FittedTransformer = tuple[FeatureTransformer, Array]  # with the columns of the training fold's rows


@dataclass(frozen=True, kw_only=True)
class TrainingFold(Dataset):
    """A fold's training rows, with the inner splits for cross-fitting."""

    class_count: int
    inner_splits: InnerSplits
    seed: int = 0
    class_labels: Array | None = None  # the user's label for each class index
    shared_fits: dict[str, list[FittedTransformer]] = field(default_factory=dict)  # among the views of these rows

    @cached_property
    def target_signals(self) -> Array:
        """The label as a few standardized columns that can be averaged."""
        labels = self.labels
        if self.class_count == 2:
            columns = labels[:, None]
        elif self.class_count:
            class_order = np.argsort(-np.bincount(labels, minlength=self.class_count), kind="stable")
            columns = encode_one_hot(labels, self.class_count)[:, class_order[:MAX_TARGET_SIGNALS]]
        else:
            columns = (np.log(labels + get_log_shift(labels)) if is_skewed(labels) else labels)[:, None]
        centered = columns - np.average(columns, axis=0, weights=self.sample_weight)
        return (centered / (centered.std() or 1)).astype(np.float32)

    @cached_property
    def _sample_size(self) -> int:
        return int(np.clip(_MAX_SAMPLE_CELLS / self.features.column_count, 2000, 6000))

    @cached_property
    def rare_value_indices(self) -> Array:
        """Rows with values, such as rare flags, that a random sample would miss."""
        rows = find_rare_value_rows(self.features.values, self._sample_size, _ROWS_PER_RARE_VALUE)
        return subsample_indices(rows, self._sample_size, self.seed)

    @cached_property
    def sample_indices(self) -> Array:
        rows = subsample_indices(np.arange(len(self)), self._sample_size, self.seed)
        return np.union1d(rows, self.rare_value_indices)

    @cached_property
    def coarse_splits(self) -> InnerSplits:
        """Fewer, larger blocks, for transformers where small ones are too slow or would reveal their labels."""
        return self.inner_splits.merge_blocks(_COARSE_BLOCK_COUNT)


def is_skewed(labels: Array) -> bool:
    """Whether `labels` are non-negative with a long right tail, as prices and counts are."""
    # The shift avoids SciPy's precision warning for nearly constant labels.
    return bool(labels.min() >= 0 and np.ptp(labels) > 0 and scipy.stats.skew(labels - labels.min()) > 1)


def get_log_shift(labels: Array) -> float:
    """Return the offset that keeps the logarithm of zeros and tiny values near the others."""
    return float(0.05 * labels.mean() - min(0.0, labels.min()))
