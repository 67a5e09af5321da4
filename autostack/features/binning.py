"""Binning for LightGBM, which drops a column that is constant in its sample of rows."""

from typing import Any

import numpy as np
import pandas as pd

from autostack.utils.arrays import Array, subsample_indices

_MIN_SAMPLED_COUNT, _MODE_SAMPLE_ROWS, _MAX_SPARSE_DENSITY = 10, 15, 0.25
RARE_VALUE_LEAF_ROWS = 5  # a leaf size that can isolate rare values


def find_rare_value_rows(values: Array, sample_size: int, max_rows_per_column: int) -> Array:
    """Return rows that differ from the mode, for each column that is nearly constant in `sample_size` random rows."""
    if len(values) <= sample_size:
        return np.zeros(0, np.int64)
    bits = values.view(np.int32)  # so that NaN equals NaN
    sample = bits[np.random.default_rng(0).integers(len(values), size=sample_size)]
    modes = np.sort(sample[:_MODE_SAMPLE_ROWS], axis=0)[_MODE_SAMPLE_ROWS // 2]
    if not (is_rare := (sample != modes).sum(axis=0) < _MIN_SAMPLED_COUNT).any():
        return np.zeros(0, np.int64)
    rows, columns = np.nonzero((bits != modes) & is_rare)
    return np.unique(pd.Series(rows).groupby(columns).head(max_rows_per_column))


def build_dataset(values: Array, sample_size: int, params: dict[str, Any], **arguments: Any) -> tuple[Any, bool]:
    """Return a `lightgbm.Dataset` binned on `sample_size` rows and on rows with rare values, and whether it has any."""
    import lightgbm

    params = params | {"bin_construct_sample_cnt": sample_size, "min_data_in_bin": 1, "feature_pre_filter": False}
    rare_rows, reference = find_rare_value_rows(values, sample_size, _MIN_SAMPLED_COUNT), None
    if len(rare_rows):
        params["bin_construct_sample_cnt"] = len(values)
        sample = values[np.union1d(subsample_indices(np.arange(len(values)), sample_size), rare_rows)]
        # A sparse table is quick to bin on all rows, and a reference would disable the bundling of its columns.
        if np.count_nonzero(sample) > _MAX_SPARSE_DENSITY * sample.size:
            categorical_columns = arguments.get("categorical_feature", "auto")
            reference = lightgbm.Dataset(sample, categorical_feature=categorical_columns, params=params)
    return lightgbm.Dataset(values, reference=reference, params=params, **arguments).construct(), len(rare_rows) > 0
