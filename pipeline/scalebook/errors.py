"""One error class per exit status."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from scalebook.wording import worded


class ScalebookError(Exception):
    """What went wrong and where, then the remedy on its own line.

    Write both for the command line. A Python program reads them with keywords in the place of flags.
    """

    exit_status = 1

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.details: dict[str, object] = {}  # for --json and the ledger

    @property
    def problem(self) -> str:
        return worded(self.args[0])

    @property
    def remedy(self) -> str:
        return worded(self.args[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem!r}, {self.remedy!r})"

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}".rstrip()


class ConfigError(ScalebookError, ValueError):
    """The config or the call is wrong."""

    exit_status = 2


class DataError(ScalebookError, ValueError):
    """The data is not as the job needs it."""

    exit_status = 3
    # If the fault is a row that is no record: the key under [data] that drops such rows.
    dropped_by: str | None = None


class IntegrityError(ScalebookError):
    """An artifact or a store is damaged or has been altered."""

    exit_status = 4


class DriftError(ScalebookError):
    """A batch is too unlike the training rows to pass the gate."""

    exit_status = 5


class InputOutputError(ScalebookError):
    """A file could not be read or written. Worth a retry."""

    exit_status = 6


BY_STATUS = {kind.exit_status: kind for kind in ScalebookError.__subclasses__()}


@contextmanager
def file_access(verb: str, name: object) -> Iterator[None]:
    """Turn the operating system's complaint about a file into ours."""
    try:
        yield
    except OSError as error:
        raise InputOutputError(
            f"cannot {verb} {name}: {os.strerror(error.errno) if error.errno else error}",
            "Check the path, its permissions and the free space, then try again.",
        ) from error


def is_system_error(error: BaseException) -> bool:
    """Arrow reports bad content as a bare OSError too, but with no error number."""
    return isinstance(error, OSError) and (bool(error.errno) or type(error) is not OSError)


# What each extra of pyproject.toml requires.
EXTRAS = {
    "aws": "boto3",
    "dask": "dask[distributed]>=2026.11",
    "delta": "deltalake>=1.8",
    "duckdb": "duckdb>=2",
    "feast": "feast>=0.69",
    "iceberg": "pyiceberg[pyarrow,pyiceberg-core]>=0.12,<0.13",
    "onnx": "onnx>=1.24",
    "openlineage": "openlineage-python>=1.56",
    "postgres": "adbc-driver-postgresql>=1.13",
    "sklearn": "scikit-learn>=1.6",
}


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Import an optional dependency, or say what is needed and give the command that installs it."""
    try:
        yield
    except ImportError as error:
        from importlib.metadata import PackageNotFoundError, version

        requirement = EXTRAS[name]
        package = re.split(r"[^\w-]", requirement)[0]
        try:
            problem = f"{purpose} needs {requirement}, and cannot use {package} {version(package)}: {error}"
        except PackageNotFoundError:
            problem = f"{purpose} needs scalebook's {name} extra, which is not installed"
        remedy = f'Run: pip install "{requirement}"  (or, in a clone: pip install ".[{name}]")'
        raise ConfigError(problem, remedy) from error
