"""User-defined estimators and functions: how they are saved, and which code they need."""

import ast
import hashlib
import inspect
import io
import linecache
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from autostack.errors import InputError, format_error
from autostack.utils.arrays import Array

_SKOPS_PACKAGES = {"sklearn", "numpy", "scipy", "copyreg"}  # skops is tested on their objects
_LEAF_TYPES = (bytes, type, FunctionType)
_Result = TypeVar("_Result")


class UnsavableModelError(InputError):
    """The model predicts, but its user-defined code would not load again. The fit has already warned about it."""


@dataclass(frozen=True, eq=False)
class UserObject:
    """A user-defined object, saved with skops and loaded only with `trust`.

    `source` is the file that defines it. `save_error` is the reason, if any, why it cannot be saved.
    """

    value: Any
    source: str | None = None
    save_error: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling imports `source` first, because `value` refers to its module."""
        return _create_user_object, (self.source,), vars(self)

    def to_bytes(self) -> bytes:
        import skops.io

        if reason := self.save_error or _describe_import_error(self.value):
            raise UnsavableModelError(f"The model cannot be saved: {reason}")
        return skops.io.dumps(self.value)

    @classmethod
    def from_bytes(cls, content: bytes, source: str | None) -> "UserObject":
        """This runs code, so the caller must trust `content` and `source`."""
        import skops.io

        if source is not None:
            import_source(source)
        return cls(skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content)), source)


def _create_user_object(source: str | None) -> UserObject:
    if source is not None:
        import_source(source)
    return UserObject(None)


def import_source(source: str) -> ModuleType:
    """Run `source` as a module. Saved objects refer to the module by name, so the name is part of the model format."""
    module_name = f"autostack_user_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    if module_name not in sys.modules:
        module = sys.modules[module_name] = ModuleType(module_name)
        linecache.cache[module_name] = (len(source), None, source.splitlines(True), module_name)  # for tracebacks
        try:
            exec(compile(source, module_name, "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def call_with_first_accepted(function: Callable[..., _Result], alternatives: Iterable[tuple[Any, ...]]) -> _Result:
    """Call `function` with each tuple of arguments until user code accepts one. If none is, raise the first error."""
    errors = []
    for arguments in alternatives:
        try:
            return function(*arguments)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]


def find_column_transformers(estimator: Any) -> list[Any]:
    from sklearn.compose import ColumnTransformer

    parts = estimator.get_params().values() if hasattr(estimator, "get_params") else []
    return [each for each in [estimator, *parts] if isinstance(each, ColumnTransformer)]


def clone_estimator(estimator: Any) -> Any:
    """Return an unfitted copy. Column names in a `pandas.Index` become a list, which skops can save."""
    import pandas as pd
    from sklearn import clone

    copy = clone(estimator, safe=False)
    for each in find_column_transformers(copy):
        each.transformers = [
            (name, transformer, columns.tolist() if isinstance(columns, pd.Index) else columns)
            for name, transformer, columns in each.transformers
        ]
    return copy


def _find_objects(root: object, is_match: Callable[[Any], bool]) -> list[Any]:
    """Return the matching objects that `root` refers to. The pickler only traverses; its output is discarded."""
    matches = {}

    class Traverser(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if is_match(value):
                matches[id(value)] = value
            is_leaf = value.dtype != object if isinstance(value, np.ndarray) else isinstance(value, _LEAF_TYPES)
            return 0 if is_leaf or id(value) in matches else None

    Traverser(io.BytesIO()).dump(root)
    return list(matches.values())


def find_definitions(value: object) -> list[Any]:
    """Return the classes and functions that must be importable where `value` is loaded."""
    definitions = _find_objects(value, lambda each: isinstance(each, type | FunctionType))
    return [each for each in definitions if each.__module__ != "builtins"]


def _get_package_name(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _find_custom_definitions(value: object) -> list[Any]:
    return [each for each in find_definitions(value) if _get_package_name(each) not in _SKOPS_PACKAGES]


def _describe_import_error(value: object) -> str | None:
    is_interactive = not hasattr(sys.modules["__main__"], "__file__")
    for each in _find_custom_definitions(value):
        if "<" in each.__qualname__ or (each.__module__ == "__main__" and is_interactive):
            reason = f"{each.__qualname__} is a lambda, or is defined in a function or a notebook"
            return f"{reason}. Define it at the top level of an importable module."
    return None


def check_round_trip(user_object: UserObject, compute_output: Callable[[UserObject], Array]) -> UserObject:
    """Return `user_object` with a `save_error` unless a saved and loaded copy gives the same output."""
    try:
        if import_error := _describe_import_error(user_object.value):
            return replace(user_object, save_error=import_error)
        if not _find_custom_definitions(user_object.value):
            return user_object
        loaded = UserObject.from_bytes(user_object.to_bytes(), user_object.source)
        try:
            expected = compute_output(user_object)
        except Exception:  # saving is not the cause
            return user_object
        if np.allclose(compute_output(loaded), expected, rtol=1e-4, atol=1e-9, equal_nan=True):
            return user_object
        reason = "its output changes"
    except Exception as error:
        reason = f"{type(error).__name__}: {format_error(error)}"
    name = getattr(user_object.value, "__name__", type(user_object.value).__name__)
    advice = "Keep its state in NumPy arrays, lists, and dictionaries with string or number keys."
    return replace(user_object, save_error=f"skops does not restore the state of {name} ({reason}). {advice}")


def get_required_distributions(root: object) -> list[str]:
    """Return pinned requirements, such as `skops==0.16.0`, for every `UserObject` that the model `root` contains.

    They cover its classes and functions, and the imports of the modules among them that are not installed.
    """
    from importlib.metadata import packages_distributions, version

    if not (user_objects := _find_objects(root, lambda each: isinstance(each, UserObject))):
        return []
    distributions, definitions = packages_distributions(), find_definitions([each.value for each in user_objects])
    packages, sources = {"skops", *map(_get_package_name, definitions)}, {each.source for each in user_objects}
    for each in definitions:
        if _get_package_name(each) not in {*distributions, *sys.stdlib_module_names}:
            with suppress(KeyError, OSError, TypeError):  # the module has no file
                sources.add(inspect.getsource(sys.modules[each.__module__]))
    for node in (node for source in sources if source for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            packages.add(node.module.partition(".")[0])
    names = {name for package in packages - {"autostack"} for name in distributions.get(package, [])}
    return sorted(f"{name}=={version(name)}" for name in names)
