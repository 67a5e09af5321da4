"""The registry of learner families.

Every `LearnerFamily` at the top level of a module in this directory is built in. These modules are imported with the
package, so they import their libraries only to fit or predict.
"""

import pkgutil
from importlib import import_module

from autostack.errors import InputError, make_unknown_name_error
from autostack.learners.family import LearnerFamily
from autostack.utils.plugins import load_plugins

FAMILIES = {
    value.name: value
    for module in pkgutil.iter_modules(__path__)
    for value in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(value, LearnerFamily)
}
BUILTIN_FAMILY_NAMES = tuple(FAMILIES)


def register_family(family: LearnerFamily) -> None:
    """Make `family` available to recipes by its name.

    Args:
        family: It replaces an earlier plug-in family of the same name, so that a notebook cell can run twice.

    Raises:
        InputError: A built-in family has that name.

    Example:
        >>> register_family(LearnerFamily(name="centroid", fit_stages=fit_centroids, default_params={}))
        >>> AutoStackClassifier(recipe=Recipe([Layer(["centroid", "lightgbm"])])).fit(X, y)
    """
    if family.name in BUILTIN_FAMILY_NAMES:
        raise InputError(f"Cannot register the family {family.name!r}: a built-in family has that name.")
    FAMILIES[family.name] = family


def find_family(name: str) -> LearnerFamily | None:
    if name not in FAMILIES:
        load_plugins()
    return FAMILIES.get(name)


def get_family(name: str) -> LearnerFamily:
    if family := find_family(name):
        return family
    error = make_unknown_name_error("family", name, FAMILIES)
    raise InputError(f"{error} If a plug-in defines it, install or import the plug-in.")
