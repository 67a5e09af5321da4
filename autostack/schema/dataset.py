"""Labelled rows, parsed once."""

from dataclasses import dataclass

from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array


@dataclass(frozen=True)
class Dataset:
    """The rows of one target. `labels` are class indices or values; rows with one group key are held out together."""

    features: FeatureMatrix
    labels: Array
    sample_weight: Array
    timestamps: Array | None = None
    group_keys: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, indices: Array) -> "Dataset":
        timestamps, group_keys = (
            None if each is None else each[indices] for each in (self.timestamps, self.group_keys)
        )
        features = self.features.select_rows(indices)
        return Dataset(features, self.labels[indices], self.sample_weight[indices], timestamps, group_keys)
