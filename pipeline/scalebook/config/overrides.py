"""Override keys of a config, as --set does."""

import copy
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from scalebook.config.base import plain
from scalebook.errors import ConfigError

Overrides = Mapping[str, Any] | Sequence[str]
_REMEDY = (
    'Write the key with its section, then its value: --set model.penalty=0.1 or --set data.where="age > 20".'
)


def by_key(overrides: Overrides | None) -> dict[str, Any]:
    """In a text KEY=VALUE, the value is TOML if it can be, and is otherwise taken as it stands."""
    if isinstance(overrides, Mapping):
        return dict(plain(dict(overrides)))
    values = {}
    for pair in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, not {pair!r}", _REMEDY)
        values[key.strip()] = _value_of(text)
    return values


def _value_of(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        # As an item of a list, a value cannot be followed by a comment, which would cut a text at its #.
        match tomllib.loads(f"values = [{text}]")["values"]:
            case [value]:
                return value
    return text


def overridden(settings: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    settings = copy.deepcopy(settings)
    for key, value in values.items():
        *sections, last = _path_of(key)
        table = settings
        for section in sections:
            if table.get(section) is None:
                table[section] = {}
            table = table[section]
            if not isinstance(table, dict):
                raise ConfigError(f"--set names {key}, but {section} is not a section", _REMEDY)
        table[last] = copy.deepcopy(value)
    return settings


def _path_of(key: str) -> list[str]:
    """A key is written as in TOML, so a part with a space or a point has quotes."""
    table: Any = {}
    with suppress(tomllib.TOMLDecodeError):
        table = tomllib.loads(f"{key} = 0")
    path: list[str] = []
    while isinstance(table, dict) and table:
        path.append(next(iter(table)))
        table = table[path[-1]]
    if not path:
        raise ConfigError(f"--set names {key!r}, which is not a key as TOML writes one", _REMEDY)
    return path
