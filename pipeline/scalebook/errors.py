"""One error class per exit status."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class ScalebookError(Exception):
    """What went wrong and where, then the remedy on its own line."""

    exit_status = 1

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy
        self.details: dict[str, object] = {}  # for --json and the ledger

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}".rstrip()


class ConfigError(ScalebookError, ValueError):
    """The config or the call is wrong."""

    exit_status = 2


class DataError(ScalebookError, ValueError):
    """The data breaks the contract."""

    exit_status = 3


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


_EXTRAS = {
    "aws": "boto3",
    "dask": '"dask[distributed]"',
    "delta": "deltalake",
    "duckdb": "duckdb",
    "feast": "feast",
    "iceberg": '"pyiceberg[pyarrow,pyiceberg-core]"',
    "onnx": "onnx",
    "openlineage": "openlineage-python",
    "postgres": "adbc-driver-postgresql",
    "sklearn": "scikit-learn",
}


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Import an optional dependency, or give the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs scalebook's {name} extra, which is not installed",
            f'Run: pip install {_EXTRAS[name]}  (or, in a clone: pip install ".[{name}]")',
        ) from error
