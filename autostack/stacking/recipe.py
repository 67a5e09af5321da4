"""Recipes: the layers, members and combiner to fit, given in Python or as YAML."""

import inspect
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import pydantic
import yaml
from pydantic import BeforeValidator, Field
from sklearn.base import BaseEstimator

from autostack.config import iter_options
from autostack.errors import InputError, make_unknown_name_error
from autostack.learners import BUILTIN_FAMILY_NAMES, find_family, get_family
from autostack.stacking.learner_config import LearnerConfig
from autostack.utils.paths import resolve_path
from autostack.utils.user_code import UserObject, clone_estimator
from autostack.utils.yaml_files import StrictModel, format_validation_error, read_yaml

CombinerName = Literal["auto", "mean", "vote", "greedy", "dense"]
ViewName = Literal["raw", "encoded", "engineered", "wide"]
LevelName = Literal[
    "auto", "off", "calendar", "none", "recent", "recent_ratio", "mean", "mean_ratio", "seasonal", "seasonal_ratio"
]
Resampling = Literal["kfold", "bootstrap", "holdout"]
_POSITIVE_PARAMS = {
    *("learning_rate", "rounds", "epochs", "n_estimators", "width", "depth", "networks", "num_leaves", "max_bin"),
    *("bandwidth", "cell_rows", "min_samples_leaf", "max_features"),
}
_EXPONENT_NOTATION = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # YAML 1.1 reads 1e-3 as a string


class Learner(StrictModel):
    """A member of a layer: a family with its parameters, or a scikit-learn estimator."""

    family: str = Field("estimator", description="A built-in or plug-in family. Leave it out with `estimator`.")
    name: str | None = Field(None, description="Its name on the leaderboard. Default: the family or estimator class.")
    view: ViewName | None = Field(
        None, description="`raw`, `encoded`, `engineered` or `wide` features. Default: by family."
    )
    transform: Literal["none", "log", "sqrt"] = Field("none", description="`log` or `sqrt` of a regression target.")
    level: LevelName = Field("auto", description="With a time column, what it predicts [relative to](time.md#members).")
    params: dict[str, Any] = Field({}, description="Parameters of the family, or of an estimator given by import path.")
    estimator: BaseEstimator | str | None = Field(None, description="A scikit-learn estimator, or its import path.")

    @pydantic.model_validator(mode="after")
    def _check_params(self) -> Self:
        family = get_family(self.family)
        if (self.family == "estimator") != (self.estimator is not None):
            raise InputError("give either a family or an estimator")
        for key, value in self.params.items():
            default = family.default_params.get(key)
            if isinstance(value, str) and not isinstance(default, str) and _EXPONENT_NOTATION.fullmatch(value):
                value = self.params[key] = float(value)
            if self.estimator is not None:
                continue
            if key not in family.default_params:
                raise make_unknown_name_error(f"{self.family} parameter", key, family.default_params)
            if default is None:
                continue
            if type(value) is not type(default) and (type(default), type(value)) != (float, int):
                raise InputError(f"{key} must be of type {type(default).__name__}, not {value!r}")
            if key in family.param_choices and value not in family.param_choices[key]:
                raise make_unknown_name_error(f"{key} setting", value, family.param_choices[key])
            if family.name not in BUILTIN_FAMILY_NAMES or isinstance(value, str):
                continue
            if key in _POSITIVE_PARAMS and not value > 0:
                raise InputError(f"{key} must be positive, not {value!r}")
            if default >= 0 and not value >= 0:
                raise InputError(f"{key} must be non-negative, not {value!r}")
        return self

    @pydantic.model_serializer(mode="wrap")
    def _serialize_fields(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`estimator` is written even if None: resuming compares this text with what earlier releases saved."""
        is_object = isinstance(self.estimator, BaseEstimator)
        learner = self.model_copy(update=_describe_estimator(self.estimator)) if is_object else self
        return serialize(learner) | {"estimator": learner.estimator}

    @property
    def label(self) -> str:
        if self.name or self.estimator is None:
            return self.name or self.family
        return self.estimator.rpartition(".")[2] if isinstance(self.estimator, str) else type(self.estimator).__name__

    def to_config(self, trust: bool = False) -> LearnerConfig:
        params = self.params if self.estimator is None else {"estimator": UserObject(self._build_estimator(trust))}
        config = LearnerConfig.from_family(self.family, self.view, self.transform)
        return replace(config, params=config.params | params, level=self.level)

    def _build_estimator(self, trust: bool) -> BaseEstimator:
        if not isinstance(path := self.estimator, str):
            return clone_estimator(path)
        if "(" in path:
            raise InputError(f"The estimator {path!r} is not an import path. Pass the object to Layer in Python.")
        if not (trust or re.fullmatch(r"sklearn\.[a-z]\w*\.\w+", path)):
            raise InputError(f"Importing the estimator {path!r} can run code. If you trust it, pass --trust.")
        try:
            module_name, _, class_name = path.rpartition(".")
            estimator_class = getattr(import_module(module_name), class_name)
            if not (isinstance(estimator_class, type) and hasattr(estimator_class, "get_params")):
                raise TypeError("it is not a scikit-learn estimator")
            return estimator_class(**self.params)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot build the estimator {path!r}: {error}.") from error


def _describe_estimator(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the `Learner` fields that rebuild `estimator`, or only its `repr` if YAML cannot express it."""
    estimator_class, class_name = type(estimator), type(estimator).__name__
    defaults = {name: each.default for name, each in inspect.signature(estimator_class).parameters.items()}
    params = estimator.get_params(deep=False)
    params = {key: value.item() if isinstance(value, np.generic) else value for key, value in params.items()}
    params = {key: value for key, value in params.items() if repr(value) != repr(defaults.get(key))}
    for module_name in (estimator_class.__module__.partition("._")[0], estimator_class.__module__):  # public one first
        if module_name != "__main__" and getattr(sys.modules.get(module_name), class_name, None) is estimator_class:
            with suppress(yaml.YAMLError):
                return {"estimator": f"{module_name}.{class_name}", "params": yaml.safe_load(yaml.safe_dump(params))}
    return {"estimator": repr(estimator)}


def _expand_member(value: Any) -> Any:
    if isinstance(value, str):
        return {"family": value}
    return {"estimator": value} if isinstance(value, BaseEstimator) else value


Member = Annotated[Learner, BeforeValidator(_expand_member)]


class _PublicModel(StrictModel):
    """Raises `InputError` for invalid fields, and lists its fields in its docstring."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except pydantic.ValidationError as error:
            raise InputError(format_validation_error(error)) from None

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # errors in nested models keep their key paths

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        lines = [f"{name}: {field.description}" for name, field in cls.model_fields.items()]
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{fields}", "\n        ".join(lines))


class Layer(_PublicModel):
    """One layer of a stack. A member is a family's name, a scikit-learn estimator, or a dictionary of member keys.

    Args:
        {fields}

    Example:
        >>> Layer(["lightgbm", {"family": "mlp", "params": {"epochs": 80}}, SVC(C=3)], repeats=2, trials=20)
    """

    members: list[Member] = Field([], max_length=200, description="The learners to fit. Default: the portfolio.")
    add_portfolio: bool = Field(False, description="Whether the portfolio is tried besides the listed `members`.")
    repeats: int = Field(1, ge=1, le=100, description="Cross-validation repeats of listed and weighted members.")
    trials: int = Field(0, ge=0, description="The number of Optuna trials, among the layer's families.")
    grow: bool = Field(False, description="Use spare time for more candidates, trials and repeats.")
    resampling: Resampling = Field("kfold", description="`kfold`, `bootstrap`, or `holdout` of half of the rows.")
    samples: int = Field(100, gt=0, le=2000, description="The number of bootstrap samples.")
    voting: Literal["soft", "hard"] = Field("soft", description="With `hard`, each fold model votes for one class.")
    passthrough: bool = Field(True, description="Whether a deeper layer also receives the original columns.")
    start_from_below: bool = Field(False, description="Whether it learns a correction to the ensemble below.")
    keep: Literal["audited", "always"] = Field("audited", description="With `always`, the audit cannot reject it.")
    optional: bool = Field(False, description="Whether it is audited only if its OOF gain is clear and at least 1%.")

    def __init__(self, /, members: Any = (), **fields: Any) -> None:
        super().__init__(members=members, **fields)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class Recipe(_PublicModel):
    """The layers to fit, and the combiner of their members.

    Args:
        {fields}

    Example:
        >>> recipe = Recipe([Layer(["lightgbm", "linear"], repeats=2), Layer(start_from_below=True)], folds=5)
        >>> AutoStackClassifier(recipe=recipe).fit(X, y)
    """

    layers: list[Layer] = Field(min_length=1, max_length=20, description="The layers, lowest first.")
    name: str = Field("custom", description="The name in reports and runs. For a file, the default is its stem.")
    description: str = Field("", description="One line for `autostack recipes`.")
    folds: int | None = Field(None, ge=2, le=100, description="The number of folds. Default: by the table's size.")
    combiner: CombinerName = Field("auto", description="`auto`, `mean`, `vote`, `greedy`, `dense`, or any member.")
    refit: bool = Field(False, description="Whether one fit on all rows replaces each selected member's fold models.")
    distill: bool = Field(False, description="Whether the fit ends by distilling the stack into one small student.")
    options: dict[str, Any] = Field({}, description="Fit options such as `metric`, used where the fit sets none.")

    def __init__(self, /, layers: Any = (), **fields: Any) -> None:
        super().__init__(layers=layers, **fields)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_combiner(cls, fields: Any) -> Any:
        """Turn a learner given as `combiner` into a top layer with that one member."""
        combiner = fields.get("combiner") if isinstance(fields, dict) else None
        is_family = isinstance(combiner, str) and combiner not in get_args(CombinerName) and find_family(combiner)
        is_learner = is_family or isinstance(combiner, dict | BaseEstimator)
        if not is_learner or not isinstance(fields.get("layers"), list | tuple):
            return fields
        top_layer = {"members": [combiner], "passthrough": False, "keep": "always"}
        return fields | {"layers": [*fields["layers"], top_layer], "combiner": "mean"}

    @pydantic.field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        known_names = [name for name, option in iter_options() if option.is_reused]
        for name in options.keys() - known_names:
            raise make_unknown_name_error("saved option", name, known_names)
        return options

    def to_yaml(self) -> str:
        """Return the text of a recipe file, without the keys that have their default values."""
        return yaml.safe_dump(self.model_dump(exclude_defaults=True), sort_keys=False, default_flow_style=None)


def get_builtin_recipes() -> dict[str, Path]:
    """A wheel has the recipes inside the package, and a checkout has them beside it."""
    package = Path(__file__).parents[1]
    directory = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def load_recipe(recipe: Recipe | str | Path) -> Recipe:
    """`recipe` is a `Recipe`, the name of a built-in one, or a YAML file."""
    if isinstance(recipe, Recipe):
        return recipe
    path = get_builtin_recipes().get(str(recipe)) or resolve_path(recipe)
    if not path.is_file():
        raise make_unknown_name_error("recipe or recipe file", str(recipe), get_builtin_recipes())
    fields = read_yaml(path)
    try:
        return Recipe(**({"name": path.stem} | fields))
    except InputError as error:
        raise InputError(f"In the recipe {path}, {error}") from None
