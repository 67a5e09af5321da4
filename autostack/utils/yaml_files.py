"""Reading and validating YAML files. Tracking needs this before the slow imports, so it has none."""

from io import BytesIO
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from autostack.errors import InputError, format_error
from autostack.utils import limits


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)


def format_validation_error(error: ValidationError) -> str:
    """Describe the first three errors, each after its key path."""
    messages = []
    for details in error.errors()[:3]:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
        text = "there is no such key" if details["type"] == "extra_forbidden" else details["msg"]
        text = text.removeprefix("Value error, ")
        messages.append(f"{key}: {text}" if key else text)
    return "; ".join(messages)


def read_yaml(path: Path) -> dict[str, Any]:
    limits.check_limit(limits.MAX_RECIPE_BYTES, path.stat().st_size, f"bytes in {path}")
    try:
        content = BytesIO(path.read_bytes())  # errors in a stream quote no line, which could hold a password
        if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)) > limits.MAX_RECIPE_ALIASES:
            raise InputError(f"{path} has more than {limits.MAX_RECIPE_ALIASES} YAML aliases.")
        content.seek(0)
        fields = yaml.safe_load(content) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {format_error(error)}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold keys and values.")
    return {str(key): value for key, value in fields.items()}
