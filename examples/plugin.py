"""A plug-in with one learner family and one metric. Importing it registers both; running it fits, saves and loads."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from autostack import FitContext, LearnerFamily, Loss, Metric, Predictor, make_stage, register_family, register_metric


class CentroidPredictor(Predictor, type_id="example.centroid"):
    """The annotated fields are saved with the model."""

    means: np.ndarray
    scales: np.ndarray
    centroids: np.ndarray
    temperature: float

    def predict(self, features):
        points = np.nan_to_num((features.values - self.means) / self.scales)
        return softmax(-cdist(points, self.centroids, "sqeuclidean") / self.temperature, axis=1)


def fit_centroids(context: FitContext):
    if not context.class_count:
        raise ValueError("the centroid family supports only classification")
    values = np.ma.masked_invalid(context.train_features.values.astype(float))
    means, scales = values.mean(axis=0).filled(0), values.std(axis=0).filled(0) + 1e-9
    points = ((values - means) / scales).filled(0)
    class_weights = (context.labels == np.arange(context.class_count)[:, None]) * context.row_weights
    centroids = class_weights @ points / (class_weights.sum(axis=1, keepdims=True) + 1e-9)
    yield make_stage(CentroidPredictor(means, scales, centroids, context.params["temperature"]), context)


def compute_spherical_score(y_true, y_pred, sample_weight=None):
    """The probability of the true class, divided by the norm of all probabilities."""
    scores = y_pred[np.arange(len(y_true)), y_true] / np.linalg.norm(y_pred, axis=1)
    return np.average(scores, weights=sample_weight)


register_family(LearnerFamily(name="centroid", fit_stages=fit_centroids, default_params={"temperature": 2.0}))
register_metric(Metric("spherical", compute_spherical_score, Loss("log"), greater_is_better=True))

if __name__ == "__main__":
    from sklearn.datasets import load_wine

    from autostack import AutoStackClassifier, Layer, Recipe, load

    X, y = load_wine(return_X_y=True, as_frame=True)
    recipe = Recipe([Layer([{"family": "centroid", "params": {"temperature": 3}}, "linear"])], combiner="mean")
    model = AutoStackClassifier(metric="spherical", recipe=recipe, tracking=False).fit(X, y)
    print(model.leaderboard_[["name", "score", "weight"]])
    model.save("plugin-model")
    print("Accuracy after loading:", load("plugin-model").score(X, y))
