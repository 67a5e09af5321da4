"""The estimator parameters that repeat a saved fit, so that a clone can be fitted on new rows."""

from contextlib import suppress
from typing import Any

import yaml

from autostack.config import EstimatorConfig, iter_options
from autostack.errors import InputError
from autostack.model.report import FitReport
from autostack.model.stack import Model
from autostack.stacking.recipe import Recipe, get_builtin_recipes, load_recipe
from autostack.storage.directory import FitResult
from autostack.validation.metrics import is_scorer_name


def get_estimator_options(result: FitResult, trust: bool) -> dict[str, Any]:
    report = result.report
    names = {name for name, _ in iter_options(EstimatorConfig)} - {"warm_start"} - (set() if trust else {"features"})
    options = {name: value for name, value in report.options.items() if name in names}
    metric = report.metric if report.has_one_metric and not is_scorer_name(report.metric) else None
    options |= {"time_limit": report.params["time_limit"], "metric": metric, "trust": trust}
    if report.kind == "stack":
        options["recipe"] = _restore_recipe(report)
    if "features" not in options and (user_features := _find_user_features(result.model)):
        options["features"] = user_features
    return options


def _restore_recipe(report: FitReport) -> Recipe | str:
    """The estimators have no parameters for the weight, group and fold columns, so the recipe's options carry them."""
    name, text = report.params["recipe"], report.params["recipe_yaml"]
    roles = {
        key: report.options[key] for key in ("weight_column", "group_column", "fold_column") if key in report.options
    }
    if not roles and name in get_builtin_recipes() and load_recipe(name).to_yaml() == text:
        return name
    with suppress(InputError):  # prediction does not need the plug-in families that the search did not select
        fields = yaml.safe_load(text)
        return Recipe(**fields | {"options": fields.get("options", {}) | roles})
    return name


def _find_user_features(model: Model) -> Any:
    views = (fold_model.view for member in model.members for fold_model in member.fold_models)
    return next((view.user_features.transformer.value for view in views if view.user_features), None)
