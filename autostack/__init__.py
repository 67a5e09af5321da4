"""AutoML for tables: tuned multi-layer stacks with a score that can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autostack.diagnosis.diagnose import diagnose
    from autostack.errors import AutoStackWarning, InputError
    from autostack.estimators import AutoStackClassifier, AutoStackRegressor, load
    from autostack.estimators.combining import blend, compare
    from autostack.learners import register_family
    from autostack.learners.family import FitContext, LearnerFamily, Predictor, make_stage
    from autostack.related.source import Related
    from autostack.schema.reading import read_table
    from autostack.stacking.recipe import Layer, Recipe
    from autostack.validation.losses import Loss
    from autostack.validation.metrics import Metric, register_metric

__version__ = "0.1.0"
__all__ = ["AutoStackClassifier", "AutoStackRegressor", "AutoStackWarning", "InputError", "Layer", "Recipe"]
__all__ += ["Related", "blend", "compare", "diagnose", "load", "read_table"]
__all__ += ["FitContext", "LearnerFamily", "Loss", "Metric", "Predictor"]  # for plug-ins, with the next line
__all__ += ["make_stage", "register_family", "register_metric"]

# Imported on first use, so that `autostack --help` starts quickly.
_EXPORTS = {
    "diagnosis.diagnose": ["diagnose"],
    "errors": ["AutoStackWarning", "InputError"],
    "estimators": ["AutoStackClassifier", "AutoStackRegressor", "load"],
    "estimators.combining": ["blend", "compare"],
    "learners": ["register_family"],
    "learners.family": ["FitContext", "LearnerFamily", "Predictor", "make_stage"],
    "related.source": ["Related"],
    "schema.reading": ["read_table"],
    "stacking.recipe": ["Layer", "Recipe"],
    "validation.losses": ["Loss"],
    "validation.metrics": ["Metric", "register_metric"],
}


def __getattr__(name: str) -> Any:
    for module_name, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"autostack.{module_name}"), name)
    raise AttributeError(f"module 'autostack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
