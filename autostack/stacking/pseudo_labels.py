"""Rows that a model labelled, appended to a fold's training rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from autostack.features.levels import normalize_labels
from autostack.features.views import FeatureView
from autostack.learners.family import FitContext
from autostack.model.fold_model import TargetTransform
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, encode_one_hot

_MAX_CLASSES_PER_ROW, _MIN_CLASS_PROBABILITY = 5, 0.001


@dataclass(frozen=True)
class PseudoLabels:
    """Each row of `features` has the sample weight `weight`. `soft_labels` replace the labels of the real rows."""

    features: FeatureMatrix
    predictions: Array
    weight: float
    soft_labels: Array | None = None

    def extend_context(
        self, context: FitContext, train: Array, view: FeatureView, scaler: TargetTransform | None, is_soft: bool
    ) -> FitContext:
        """Append the rows to `context`. `is_soft` is whether the learner accepts probabilities as labels."""

        def to_labels(values: Array) -> Array:
            return scaler.transform(values[:, 0].clip(min=scaler.min_label)) if scaler else values.astype(np.float32)

        labels = encode_one_hot(context.labels, context.class_count) if context.class_count else context.labels
        labels = labels if self.soft_labels is None else to_labels(self.soft_labels[train])
        added = view.transform(self.features)
        labels = np.concatenate([labels, to_labels(normalize_labels(added, self.predictions.T).T)])
        features = context.train_features.append_rows(added)
        if (frame := context.train_features.frame) is not None:
            features = replace(features, frame=pd.concat([frame, self.features.frame], ignore_index=True))
        weights = np.append(context.row_weights, np.full(len(self.features), self.weight))
        if context.class_count and not is_soft:  # repeat each row per probable class, weighted by its probability
            top_classes = np.argsort(-labels, axis=1)[:, :_MAX_CLASSES_PER_ROW]
            rows, ranks = np.nonzero(np.take_along_axis(labels, top_classes, axis=1) > _MIN_CLASS_PROBABILITY)
            classes = top_classes[rows, ranks]
            features, labels, weights = features.select_rows(rows), classes, weights[rows] * labels[rows, classes]
        return replace(context, train_features=features, labels=labels, sample_weight=weights, cache={})
