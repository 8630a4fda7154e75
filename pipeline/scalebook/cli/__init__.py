"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from scalebook.cli import auditing, commands  # noqa: F401  (importing them registers the commands)
from scalebook.cli.app import Result, app
from scalebook.errors import ConfigError, InputOutputError, ScalebookError
from scalebook.phrases import printable

app.registered_commands.sort(key=lambda command: command.rich_help_panel == "Audit")  # last in the help


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.said.append(record.getMessage())
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)


def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    warnings, logger = _Warnings(), logging.getLogger("scalebook")
    logger.addHandler(warnings)
    data: dict[str, Any] = {}
    try:
        result = app(list(arguments) or ["--help"], prog_name="scalebook", standalone_mode=False)
        if isinstance(result, Result):
            if "--json" not in arguments:
                result.show()
            data = result.data | {"warnings": warnings.said}
            if result.error:
                raise result.error
            if "--json" in arguments:
                print(json.dumps(data))
            return 0
        if result == 130:  # Typer's answer to Ctrl-C
            raise KeyboardInterrupt
        return int(result or 0)
    except typer.TyperException as usage:
        context = getattr(usage, "ctx", None)
        problem = usage.format_message() if hasattr(usage, "format_message") else str(usage)
        error: ScalebookError = ConfigError(
            problem, f"See: {context.command_path if context else 'scalebook'} --help"
        )
    except ScalebookError as refusal:
        error = refusal
    except BrokenPipeError:
        raise
    except OSError as failure:
        error = InputOutputError(
            str(failure), "Check the path, its permissions and the free space, then try again."
        )
    except Exception as bug:
        traceback.print_exc()
        error = ScalebookError(f"a bug in scalebook: {bug!r}", "Please report it, with the traceback above.")
    finally:
        logger.removeHandler(warnings)
    print("error: " + "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
    if "--json" in arguments:
        described = {"type": type(error).__name__, "message": error.problem, "remedy": error.remedy}
        print(json.dumps(data | error.details | {"error": described, "exit_status": error.exit_status}))
    return error.exit_status


class _WithoutUnused:
    """No command uses these, but Pandera and Arrow import them if they can, which slows every start."""

    def find_spec(self, name: str, *rest: object) -> None:
        if name in ("pandas", "hypothesis"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the clean-up short.
    raise _Terminated


def main() -> NoReturn:
    if not any(
        argument.startswith("--scheduler") for argument in sys.argv
    ):  # Dask looks for pandas in earnest.
        sys.meta_path.insert(0, _WithoutUnused())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage. And a digest's thread should not wait 5 ms for each block.
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0002)
    signal.signal(signal.SIGTERM, _terminate)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = invoke(sys.argv[1:])
        sys.stdout.flush()
    except (_Terminated, KeyboardInterrupt) as stop:
        print("error: stopped by a signal. No output is half written.", file=sys.stderr)
        status = 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    gc.freeze()  # Spares a last collection.
    sys.exit(status)
