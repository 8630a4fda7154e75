"""Settings as a TOML file has them."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scalebook.errors import ConfigError, file_access
from scalebook.files.locations import Location


def settings_in(where: Location) -> dict[str, Any]:
    """The name is the file's, unless it gives one."""
    try:
        settings = tomllib.loads(where.read_bytes().decode("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise ConfigError(f"cannot read the config {where}: {reason}", "Check the path.") from None
    except OSError:
        with file_access("read", where):
            raise
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(
            f"{where} is not valid TOML: {error}",
            "Save it as UTF-8, with text in straight quotes and paths with / between folders."
            if where.suffix.lower() == ".toml"
            else f"If it is data, draft a config for it: scalebook init {where}",
        ) from None
    return {"name": Path(where.name).stem.replace("@", "-")} | settings


@contextmanager
def blamed_on(subject: str) -> Iterator[None]:
    """An error that starts with "the config" names this in its place."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(re.sub("^the config", lambda _: subject, error.problem), error.remedy) from None


def with_variables(settings: dict[str, Any]) -> dict[str, Any]:
    """In the places that a config names, and in data.where, ${NAME} stands for an environment variable."""

    def value_of(reference: re.Match[str]) -> str:
        if not os.environ.get(reference[1]):
            problem = f"the config uses {reference[0]}, and that environment variable is not set"
            raise ConfigError(problem, "Set it, or write its value in the config.")
        return os.environ[reference[1]]

    def expanded(key: str, value: Any) -> Any:
        if key in ("data", "tariff") and isinstance(value, dict):
            return with_variables(value)
        if isinstance(value, list):
            return [expanded(key, item) for item in value]
        if key in (
            "store",
            "output",
            "source",
            "validation",
            "production",
            "where",
            "rebalance",
        ) and isinstance(value, str):
            return re.sub(r"\$\{(\w+)\}", value_of, value)
        return value

    return {key: expanded(key, value) for key, value in settings.items()}
