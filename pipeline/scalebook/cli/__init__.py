"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from scalebook.cli.app import CommandResult, app_for
from scalebook.errors import ConfigError, InputOutputError, ScalebookError
from scalebook.phrases import printable
from scalebook.wording import on_the_command_line


class _WarningCollector(logging.Handler):
    """Prints each warning as it comes, and keeps it for --json."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        _complain(f"warning: {printable(record.getMessage())}")


def _complain(text: str) -> None:
    # If standard error cannot be written, the exit status still shows the failure.
    with suppress(OSError):
        if sys.stderr:
            print(text, file=sys.stderr)


@on_the_command_line()
def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    warnings, logger = _WarningCollector(), logging.getLogger("scalebook")
    logger.addHandler(warnings)
    try:
        result = _outcome(arguments)
    finally:
        logger.removeHandler(warnings)
    if isinstance(result, int):
        return result
    error, data = result.error, result.data | {"warnings": warnings.messages}
    if error:
        described = {"type": type(error).__name__, "message": error.problem, "remedy": error.remedy}
        data |= error.details | {"error": described, "exit_status": error.exit_status}
    show = (lambda: print(json.dumps(data))) if "--json" in arguments else result.show
    print_error = _print(show)
    for problem in filter(None, (error, print_error)):
        lines = str(problem).split("\n")
        _complain("error: " + "\n".join(map(printable, lines)))
    # What the job found matters more than that it could not be shown.
    error = error or print_error
    return error.exit_status if error else 0


def _outcome(arguments: Sequence[str]) -> CommandResult | int:
    """Gives a bare exit status for --help and --version, which print their own output."""
    try:
        app = app_for(arguments)
        result = app(list(arguments) or ["--help"], prog_name="scalebook", standalone_mode=False)
    except Exception as error:
        return CommandResult({}, lambda: None, _explained(error))
    if result == 130:  # Typer turns Ctrl-C into this status.
        raise KeyboardInterrupt
    return result if isinstance(result, CommandResult) else int(result or 0)


def _explained(error: Exception) -> ScalebookError:
    if isinstance(error, ScalebookError):
        return error
    if hasattr(error, "format_message"):  # A usage error of Click, or of the copy that Typer now carries.
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "scalebook"
        return ConfigError(error.format_message(), f"See: {command} --help")
    if isinstance(error, OSError):
        return InputOutputError(
            str(error), "Check the path, its permissions and the free space, then try again."
        )
    _complain(traceback.format_exc())
    return ScalebookError(f"a bug in scalebook: {error!r}", "Please report it, with the traceback above.")


def _print(show: Callable[[], object]) -> ScalebookError | None:
    """Call `show` and flush standard output. Gives the error, if either fails."""
    try:
        show()
        sys.stdout.flush()
    except OSError as error:
        # Python would try again at its exit, and print a complaint of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A broken pipe is no error: it means that a reader such as `head` has all that it wants.
        if not isinstance(error, BrokenPipeError):
            return InputOutputError(
                f"cannot write to standard output: {error.strerror}",
                "The job's own work is not affected. Send the output elsewhere, or make room for it.",
            )
    except Exception as error:
        return _explained(error)
    return None


class _Terminated(BaseException):
    """Raised on SIGTERM, so that the job cleans up as it does after Ctrl-C."""


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the clean-up short.
    raise _Terminated


class _UnusedImportBlocker:
    """Stops Pandera and Arrow from importing pandas and Hypothesis, which no command uses.

    Where they are installed, a transform of 1,000 rows takes 70% longer without this hook. Putting None in
    `sys.modules` would not do, since Pandera tolerates only an error with exactly this message.
    """

    def find_spec(self, name: str, *rest: object) -> None:
        if name in ("pandas", "hypothesis"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _shorten_start_up() -> None:
    uses_dask = any(argument.startswith("--scheduler") for argument in sys.argv)
    if not uses_dask:  # Dask does need pandas.
        sys.meta_path.insert(0, _UnusedImportBlocker())
    # Jobs limit BLAS to one thread anyway, and starting its others adds 14% to a small job's processor time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for Pydantic's plug-ins reads every installed package's metadata: 15 ms beside 150 packages.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # A command's only lazy queries are Pandera's, on a few rows. Streaming them takes three times as long.
    os.environ.setdefault("POLARS_ENGINE_AFFINITY", "in-memory")
    # Imports make many objects and little garbage. At the default threshold, `trace` takes 18% longer.
    gc.set_threshold(1_000_000)


def main() -> NoReturn:
    _shorten_start_up()
    signal.signal(signal.SIGTERM, _terminate)
    if sys.stdout is None:
        _complain("error: standard output is closed\nSend it to /dev/null instead. Nothing was done.")
        sys.exit(InputOutputError.exit_status)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = invoke(sys.argv[1:])
        _print(lambda: None)  # Flushes what --help or --version printed.
    except (_Terminated, KeyboardInterrupt) as stop:
        _complain("error: stopped by a signal. No output is half written.")
        status = 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    # This spares the garbage collection at exit, which makes a transform of 1,000 rows take 30% longer.
    gc.freeze()
    sys.exit(status)
