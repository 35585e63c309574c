"""Read and validate sections of params.yaml, the single source of settings and defaults."""

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from phonoprobe.errors import UserError, format_error_list

T = TypeVar("T")

PARAMS_PATH = Path("params.yaml")
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the project's data files inside the package; a checkout has them at its root.
_WHEEL_DIRECTORY = _PACKAGE_DIRECTORY / "project"
PROJECT_DIRECTORY = _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parents[1]
_ERROR_MESSAGES = {"extra_forbidden": "unknown key; correct or remove it", "missing": "missing"}


class Settings(BaseModel):
    """Base class of the sections of params.yaml. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


@lru_cache(maxsize=8)
def _parse_yaml(content: bytes) -> Any:
    return YAML(typ="safe").load(content)


def load_yaml(path: Path) -> Any:
    """Parse the file `path` as YAML 1.2, as DVC does."""
    try:
        return copy.deepcopy(_parse_yaml(path.read_bytes()))
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML. Correct it here:\n{error}") from None


def validate_params(value: Any, schema: type[T], path: Path, key: str = "") -> T:
    """Validate `value`, read from `key` of the file `path`, and report every error at once."""
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        errors = [
            ".".join(str(part) for part in (key, *item["loc"]) if part != "")
            + f": {_ERROR_MESSAGES.get(item['type'], item['msg'].removeprefix('Value error, '))}"
            for item in error.errors()
        ]
        raise UserError(
            f"{path} is invalid (docs/parameters.md lists every key):\n{format_error_list(errors)}"
        ) from None


def get_nested_value(params: Any, key: str) -> Any:
    """Return the value at the dotted `key` of `params`, or raise `KeyError`."""
    for part in key.split("."):
        if not isinstance(params, dict):
            raise KeyError(key)
        params = params[part]
    return params


def read_params(key: str, schema: type[T], path: Path = PARAMS_PATH) -> T:
    """Read the section at the dotted `key` of the file `path`, validated against `schema`."""
    try:
        value = get_nested_value(load_yaml(path), key)
    except KeyError:
        raise UserError(f"{path} has no {key}. Add it, or correct its spelling.") from None
    return validate_params(value, schema, path, key)


def read_default_params(key: str, schema: type[T]) -> T:
    """Read the section at `key` of the params.yaml that is packaged with phonoprobe."""
    return read_params(key, schema, PROJECT_DIRECTORY / PARAMS_PATH)
