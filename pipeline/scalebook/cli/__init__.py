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

import typer

from scalebook.cli.app import Answer, app_for
from scalebook.errors import ConfigError, InputOutputError, ScalebookError
from scalebook.phrases import printable


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append(record.getMessage())
        _complain(f"warning: {printable(record.getMessage())}")


def _complain(text: str) -> None:
    with suppress(OSError):  # With standard error gone too, only the status is left to tell.
        if sys.stderr:
            print(text, file=sys.stderr)


def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    warnings, logger = _Warnings(), logging.getLogger("scalebook")
    logger.addHandler(warnings)
    try:
        result = _outcome(arguments)
    finally:
        logger.removeHandler(warnings)
    if isinstance(result, int):
        return result
    error, data = result.error, result.data | {"warnings": warnings.said}
    if error:
        described = {"type": type(error).__name__, "message": error.problem, "remedy": error.remedy}
        data |= error.details | {"error": described, "exit_status": error.exit_status}
    failure = _print(lambda: print(json.dumps(data)) if "--json" in arguments else result.show())
    for one in filter(None, (error, failure)):
        _complain("error: " + "\n".join(map(printable, str(one).split("\n"))))
    # What the job found matters more than that it could not be shown.
    error = error or failure
    return error.exit_status if error else 0


def _outcome(arguments: Sequence[str]) -> Answer | int:
    """A status is from --help or --version, which print for themselves."""
    error: ScalebookError
    try:
        result = app_for(arguments)(
            list(arguments) or ["--help"], prog_name="scalebook", standalone_mode=False
        )
        if result == 130:  # Typer's answer to Ctrl-C
            raise KeyboardInterrupt
        return result if isinstance(result, Answer) else int(result or 0)
    except Exception as raised:
        error = _explained(raised)
    return Answer({}, lambda: None, error)


def _explained(error: Exception) -> ScalebookError:
    if isinstance(error, ScalebookError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        problem = error.format_message() if hasattr(error, "format_message") else str(error)
        return ConfigError(problem, f"See: {context.command_path if context else 'scalebook'} --help")
    if isinstance(error, OSError):
        return InputOutputError(
            str(error), "Check the path, its permissions and the free space, then try again."
        )
    _complain(traceback.format_exc())
    return ScalebookError(f"a bug in scalebook: {error!r}", "Please report it, with the traceback above.")


def _print(show: Callable[[], object]) -> ScalebookError | None:
    """Gives the reason if standard output could not take it."""
    try:
        show()
        sys.stdout.flush()
    except OSError as error:
        # Python would try again at its exit, and print a complaint of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # There, the reader, such as `head`, has what it wanted.
            return InputOutputError(
                f"cannot write to standard output: {error.strerror}",
                "The job's own work is not affected. Send the output elsewhere, or make room for it.",
            )
    except Exception as error:
        return _explained(error)
    return None


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the clean-up short.
    raise _Terminated


class _WithoutUnused:
    """No command uses these, but Pandera and Arrow import them where they are installed.

    docs/performance.md has what that would add to every start. None in `sys.modules` cannot stand in for
    this hook, since Pandera lets only this very message pass.
    """

    def find_spec(self, name: str, *rest: object) -> None:
        if name in ("pandas", "hypothesis"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def main() -> NoReturn:
    # Dask looks for pandas in earnest.
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path.insert(0, _WithoutUnused())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every package's metadata.
    # Imports make many objects and no garbage. And a digest's thread should not wait 5 ms for each block.
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(0.0002)
    signal.signal(signal.SIGTERM, _terminate)
    if sys.stdout is None:
        _complain("error: standard output is closed\nSend it to /dev/null instead. Nothing was done.")
        sys.exit(InputOutputError.exit_status)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = invoke(sys.argv[1:])
        _print(lambda: None)
    except (_Terminated, KeyboardInterrupt) as stop:
        _complain("error: stopped by a signal. No output is half written.")
        status = 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    gc.freeze()  # Spares a last collection.
    sys.exit(status)
