"""Serialization without pickle: a zip of one JSON tree and its arrays, from which only registered types are built."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, dataclass_transform

import numpy as np
import pyarrow as pa

from autostack.errors import InputError, format_error
from autostack.utils.plugins import load_plugins
from autostack.utils.user_code import UserObject

FORMAT_VERSION = 2
_INDEX_NAME, _DATA_NAME = "index.json", "data"


@dataclass_transform(eq_default=False)
class Serializable:
    """A dataclass that can be saved. Its `type_id` and field names are part of the model format; its class name is not.

    An abstract base class has no `type_id`.
    """

    registry: ClassVar[dict[str, type["Serializable"]]] = {}
    type_id: ClassVar[str | None]

    def __init_subclass__(cls, type_id: str | None = None) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)
        cls.type_id = type_id
        if type_id:
            if (known := Serializable.registry.get(type_id)) and known.__module__ != cls.__module__:
                raise InputError(f"The type_id {type_id!r} of {cls.__name__} is already used by {known.__module__}.")
            Serializable.registry[type_id] = cls

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields only; cached native handles are rebuilt on use."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]


class CompressedBytes(Serializable, type_id="compressed_bytes"):
    """A library's own model bytes, compressed because a search holds hundreds of models."""

    content: bytes
    size: int

    @classmethod
    def from_bytes(cls, content: bytes) -> "CompressedBytes":
        return cls(pa.compress(content, "zstd", asbytes=True), len(content))

    @classmethod
    def from_parts(cls, parts: list["CompressedBytes"]) -> "CompressedBytes":
        """Concatenate without recompressing: Zstandard reads consecutive frames as one stream."""
        return cls(b"".join(part.content for part in parts), sum(part.size for part in parts))

    def to_bytes(self) -> bytes:
        return pa.decompress(self.content, self.size, "zstd", asbytes=True)


def write_object(path: Path, root: object) -> None:
    object_ids: dict[int, int] = {}
    buffer = io.BytesIO()

    def write_bytes(content: bytes) -> list[int]:
        return [buffer.tell(), buffer.write(content)]

    def encode_node(value: Any) -> Any:
        if isinstance(value, UserObject):
            return {"user_object": write_bytes(value.to_bytes()), "source": value.source}
        if isinstance(value, Serializable):
            if id(value) in object_ids:
                return {"reference": object_ids[id(value)]}
            if not value.type_id:
                raise InputError(f"{type(value).__name__} cannot be saved: its class definition has no type_id.")
            object_ids[id(value)] = len(object_ids)
            node: dict[str, Any] = {"type": value.type_id, "id": object_ids[id(value)]}
            if not (module_name := type(value).__module__).startswith("autostack."):
                node["plugin"] = module_name
            return node | {"fields": {name: encode_node(field) for name, field in value.__getstate__().items()}}
        if isinstance(value, np.ndarray):
            return {"array": write_bytes(value.tobytes()), "dtype": value.dtype.str, "shape": value.shape}
        if isinstance(value, bytes):
            return {"bytes": write_bytes(value)}
        if isinstance(value, dict):
            return {"dict": {key: encode_node(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return [encode_node(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    index = json.dumps({"format": FORMAT_VERSION, "root": encode_node(root)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_INDEX_NAME, index, zipfile.ZIP_DEFLATED, 1)
        archive.writestr(_DATA_NAME, buffer.getbuffer())


def read_object(path: Path, trust: bool, upgrade_index: Callable[[Any], Any]) -> Any:
    """Read what `write_object` wrote. `upgrade_index` converts the JSON tree of an earlier format."""
    objects: dict[int, Serializable] = {}

    def read_bytes(span: list[int]) -> bytes:
        return buffer[span[0] : span[0] + span[1]]

    def decode_node(node: Any) -> Any:
        match node:
            case list():
                return [decode_node(item) for item in node]
            case {"type": type_id, "id": object_id, "fields": fields}:
                saved_type = _find_type(type_id, node.get("plugin"), path)
                objects[object_id] = saved_type(**{name: decode_node(field) for name, field in fields.items()})
                return objects[object_id]
            case {"reference": object_id}:
                return objects[object_id]
            case {"array": span, "dtype": dtype, "shape": shape}:
                return np.frombuffer(read_bytes(span), dtype).reshape(shape).copy()
            case {"bytes": span}:
                return read_bytes(span)
            case {"dict": items}:
                return {key: decode_node(item) for key, item in items.items()}
            case {"user_object": span, "source": source}:
                return _load_user_object(read_bytes(span), source, path, trust)
        return node

    try:
        with zipfile.ZipFile(path) as archive:
            index, buffer = json.loads(archive.read(_INDEX_NAME)), archive.read(_DATA_NAME)
        return decode_node(upgrade_index(index)["root"])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged or missing ({error!r}).") from error


def _find_type(type_id: str, plugin: str | None, path: Path) -> type[Serializable]:
    """`plugin` comes from the file, so it is reported and never imported."""
    if plugin and type_id not in Serializable.registry:
        load_plugins()
        if type_id not in Serializable.registry:
            raise InputError(f"{path} needs the plug-in {plugin!r} for the type {type_id!r}. Install or import it.")
    return Serializable.registry[type_id]


def _load_user_object(content: bytes, source: str | None, path: Path, trust: bool) -> UserObject:
    """The only step of loading that can run code, so `trust` is checked here."""
    if not trust:
        raise InputError(
            f"{path} contains a user-defined estimator or function, and loading it can run code. "
            "If you trust its author, pass --trust (trust=True in Python)."
        )
    try:
        return UserObject.from_bytes(content, source)
    except (AttributeError, ImportError) as error:
        raise InputError(
            f"{path} contains a user-defined estimator or function that cannot be imported here: {format_error(error)}."
        ) from error
