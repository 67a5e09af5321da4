"""The view of a table with monotone constraints.

No derived feature may read a constrained column, since a learner could not tell in which direction that feature moves.
A learner that cannot honor constraints does not get the column at all, so its prediction is constant in it.
"""

from dataclasses import replace

import numpy as np

from autostack.features.views import FeatureView
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array


def hide_constrained_columns(features: FeatureMatrix) -> FeatureMatrix:
    if features.directions is None:
        return features
    values = features.values.copy()
    values[:, np.flatnonzero(features.directions)] = 0
    return replace(features, values=values, directions=None)


class MonotoneView(FeatureView, type_id="monotone_view"):
    """Applies the view with the constrained columns set to 0. With `is_visible`, those columns then come first."""

    directions: Array | None = None
    is_visible: bool = False

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        hidden = hide_constrained_columns(replace(features, directions=self.directions))
        return self.prepend_columns(features, super().transform(hidden))

    def prepend_columns(self, features: FeatureMatrix, output: FeatureMatrix) -> FeatureMatrix:
        if not self.is_visible or self.directions is None:
            return output
        columns = np.flatnonzero(self.directions)
        joined = FeatureMatrix.concatenate_columns([FeatureMatrix.from_numbers(features.values[:, columns]), output])
        return replace(joined, directions=self.directions[columns])
