"""The Typer application, and the groups of options that commands share."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer
from typer import Argument, Option

from scalebook.errors import ConfigError, ScalebookError

app = typer.Typer(
    help="Split first, learn features and a model from the training rows, and prove what made each file.",
    epilog="Start with: scalebook demo",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"scalebook {version('scalebook')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", metavar="", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@dataclass(frozen=True)
class Result:
    data: dict[str, Any]  # for --json
    show: Callable[[dict[str, Any]], object]  # prints the data for people
    error: ScalebookError | None = None  # a finding that sets the exit status


@contextmanager
def _progress_shown() -> Iterator[None]:
    if not sys.stderr or not sys.stderr.isatty():
        yield
        return
    from scalebook.cli.layout import progress_bar
    from scalebook.parallel.threads import PROGRESS

    with progress_bar() as progress:
        token = PROGRESS.set(progress)
        try:
            yield
        finally:
            PROGRESS.reset(token)


def command(panel: str, name: str | None = None) -> Callable[[Callable[..., Result]], None]:
    """Register a command. A parameter whose type is a dataclass stands for that class's options."""

    def register(function: Callable[..., Result]) -> None:
        parameters = inspect.signature(function).parameters.values()
        groups: dict[str, Any] = {
            one.name: one.annotation for one in parameters if is_dataclass(one.annotation)
        }
        members = {group: inspect.signature(kind).parameters for group, kind in groups.items()}

        @functools.wraps(function)
        def expanded(**given: Any) -> Result:
            built = {
                group: groups[group](**{key: given.pop(key) for key in keys})
                for group, keys in members.items()
            }
            with _progress_shown():
                return function(**given, **built)

        flat = [one for one in parameters if one.name not in groups] + [
            one for keys in members.values() for one in keys.values()
        ]
        expanded.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in flat])  # type: ignore[attr-defined]
        expanded.__annotations__ = {one.name: one.annotation for one in flat}
        app.command(name or function.__name__, rich_help_panel=panel)(expanded)

    return register


ArtifactName = Annotated[
    str, Argument(metavar="ARTIFACT", help="A file; or an id prefix, name@latest or name@alias.")
]
InputName = Annotated[str, Argument(metavar="INPUT", help="A file, folder, glob or s3:// address.")]
AssumeRaw = Annotated[
    bool, Option("--assume-raw", metavar="", help="Accept input that looks already scaled.")
]


@dataclass(frozen=True)
class Common:
    store: Annotated[
        str | None, Option(metavar="STORE", envvar="SCALEBOOK_STORE", help="A folder or an s3:// address.")
    ] = None
    json: Annotated[bool, Option("--json", metavar="", help="Print one JSON object, for errors too.")] = False


@dataclass(frozen=True)
class Recorded(Common):
    run_id: Annotated[
        str | None, Option(metavar="TEXT", help="For the ledger: the scheduler's id for this run.")
    ] = None
    note: Annotated[str | None, Option(metavar="TEXT", help="For the ledger: a remark.")] = None


Workers = Annotated[int | None, Option(min=1, metavar="N", help="Threads. Default: the cores, up to 8.")]


@dataclass(frozen=True)
class Speed:
    workers: Workers = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None


def _reading(text: str, metavar: str = "TEXT") -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Reading text files and workbooks")


@dataclass(frozen=True)
class ReadingOptions:
    missing_value: Annotated[
        list[str] | None, _reading("A marker for missing, such as ?. Repeat for more.")
    ] = None
    decimal: Annotated[str | None, _reading("The decimal mark.", "MARK")] = None
    thousands: Annotated[str | None, _reading("The thousands mark.", "MARK")] = None
    date_format: Annotated[str | None, _reading("Such as %d/%m/%Y.")] = None
    encoding: Annotated[str | None, _reading("If not UTF-8, such as cp1252.")] = None
    sheet: Annotated[str | None, _reading("The workbook's sheet.")] = None
    units_row: Annotated[str | None, _reading("A row of units below the header.", "error|drop")] = None
    totals_row: Annotated[str | None, _reading("A row of totals.", "error|drop|keep")] = None


@dataclass(frozen=True)
class Thresholds:
    threshold: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=NUMBER",
            help="A drift threshold, such as psi=0.5. Repeat for more.",
            rich_help_panel="The gate",
        ),
    ] = None


@dataclass(frozen=True)
class Gate(Thresholds):
    gate: Annotated[
        bool | None,
        Option(
            "--gate/--no-gate",
            metavar="",
            help="Stop a batch that has drifted severely, as a broken one is. Default: as configured.",
            rich_help_panel="The gate",
        ),
    ] = None
    accept: Annotated[
        bool,
        Option(
            "--accept",
            metavar="",
            help="Go on with what would be held. A job that writes records that.",
            rich_help_panel="The gate",
        ),
    ] = False


def keywords(*groups: object) -> dict[str, Any]:
    """Groups of options, as the keywords of the Python function."""
    given = {key: value for group in groups for key, value in vars(group).items() if key != "json"}
    if pairs := given.get("threshold"):
        try:
            given["threshold"] = {key: float(value) for key, value in (pair.split("=") for pair in pairs)}
        except ValueError:
            raise ConfigError("--threshold takes KEY=NUMBER", "For example: --threshold psi=0.5") from None
    return {key: value for key, value in given.items() if value is not None and value != []}
