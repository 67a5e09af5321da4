"""The Python interface: the scikit-learn estimators, and the functions that load, compare and blend them."""

from autostack.estimators.predictors import AutoStackClassifier, AutoStackRegressor, load

__all__ = ["AutoStackClassifier", "AutoStackRegressor", "load"]
