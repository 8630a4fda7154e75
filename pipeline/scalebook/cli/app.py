"""The Typer application. A command's arguments and flags come from its verb's signature."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import typer
from typer import Argument, Option

import scalebook as sb
from scalebook.cli.commands import COMMANDS, Command
from scalebook.errors import ConfigError, DriftError, ScalebookError
from scalebook.options import Flag, StoreOptions, flag_of
from scalebook.phrases import counted
from scalebook.results import Json

_JSON = Annotated[bool, Flag("Print one JSON object, for errors too.")]


@dataclass(frozen=True)
class CommandResult:
    data: Json  # for --json
    show: Callable[[], object]  # prints the data for people
    error: ScalebookError | None = None  # a finding that sets the exit status


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that is named is built, since that imports its verb. The others are only listed."""
    app = typer.Typer(
        help="Split first, learn features and a model from the training rows, and prove what made each file.",
        epilog="Start with: scalebook demo",
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    named = next((word for word in arguments if not word.startswith("-")), None)
    for name, command in COMMANDS.items():
        description = f"{command.summary}\n\nExample: scalebook {name} {command.example}"
        register = app.command(name, help=description, rich_help_panel=command.panel)
        if name == named:
            register(_command_function(name, command))
        elif named not in COMMANDS:
            register(lambda: None)
    return app


def _version(is_given: bool) -> None:
    if is_given:
        print(f"scalebook {sb.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, Option("--version", metavar="", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _command_function(name: str, command: Command) -> Callable[..., CommandResult]:
    """A function that calls the command's verb, with a signature from which Typer makes the flags."""
    verb = pkgutil.resolve_name(f"scalebook.jobs.{command.verb}")
    declared = {parameter.name: parameter for parameter in inspect.signature(verb).parameters.values()}
    is_store_method = declared.pop("self", None) is not None
    hints = {
        key: parameter.annotation for key, parameter in declared.items() if flag_of(parameter.annotation)
    }
    hints["json"] = _JSON
    if is_store_method:
        hints["store"] = StoreOptions.__annotations__["store"]

    def run(json: bool, **parsed: Any) -> CommandResult:
        given = {key: value for key, value in parsed.items() if value is not None and value != []}
        if "threshold" in given:
            given["threshold"] = _thresholds(given["threshold"])
        if name == "log" and not json:
            given.setdefault("limit", 50)
        keywords = dict(given)
        if is_store_method:
            store = sb.Store(keywords.pop("store", None))
            call = partial(verb, store, **keywords)
        else:
            call = partial(verb, **keywords)
        with _progress_shown():
            data, error = _result_and_error(call)
        if name == "drift" and data["severe"]:
            remedy = "Check the batch's units and columns. If the change is real, fit again."
            error = DriftError(f"severe drift in {given['source']}: {data['reasons']}", remedy)
        if name == "status" and data["open_holds"]:
            remedy = (
                "Correct the input and run the job again. "
                "If the rows will never come, use `scalebook dismiss`."
            )
            error = DriftError(f"{counted(data['open_holds'], 'partition')} held", remedy)
        return CommandResult(data, partial(_print, command, data, given), error)

    required = {key for key, parameter in declared.items() if parameter.default is parameter.empty}
    parameters = [_parameter(key, hint, key in required) for key, hint in hints.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str, hint: Any, is_required: bool) -> inspect.Parameter:
    """The default is None, which `run` leaves out so that the verb's own default applies."""
    verb_type, flag = get_args(hint)
    parsed_type: Any = _parsed_type(verb_type)
    if flag.is_argument:
        declaration = Argument(metavar=flag.metavar, help=flag.help)
    else:
        names = flag.names_for(name)
        metavar = "" if parsed_type is bool else flag.metavar
        declaration = Option(*names, metavar=metavar, help=flag.help, rich_help_panel=flag.panel)
    default = inspect.Parameter.empty if is_required else None
    annotation = Annotated[parsed_type | None, declaration]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parsed_type(verb_type: object) -> type:
    """What Typer should parse for a parameter of this type, which may be a union."""
    members = {get_origin(member) or member for member in (verb_type, *get_args(verb_type))}
    if members & {Sequence, Mapping}:
        return list[str]
    return next((scalar for scalar in (bool, int, float) if scalar in members), str)


def _thresholds(pairs: list[str]) -> dict[str, float]:
    try:
        return {key: float(value) for key, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise ConfigError("--threshold takes KEY=NUMBER", "For example: --threshold psi=0.5") from None


def _result_and_error(verb: Callable[[], Json]) -> tuple[Json, ScalebookError | None]:
    """A job that holds some partitions has a result and an error."""
    try:
        return verb(), None
    except ScalebookError as error:
        if "partitions" not in error.details:
            raise
        return error.details, error


def _print(command: Command, data: Json, given: Mapping[str, object]) -> None:
    """A printer takes the result, and then any of the command's arguments that its signature names."""
    is_dry_run = "plan" in data
    printer_name = "apply_display:plan" if is_dry_run else command.printer
    printer = pkgutil.resolve_name(f"scalebook.cli.{printer_name}")
    _, *argument_names = inspect.signature(printer).parameters
    printer(data, *map(given.get, argument_names))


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
