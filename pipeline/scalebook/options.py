"""The options that verbs share. Each is declared once, as a Python keyword and as a command's flag."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, get_args, get_type_hints

PathText = str | os.PathLike[str]
# A job's rows: a path or a table's address, or else any frame or Arrow stream.
JobInput = PathText | Any
Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Flag:
    """How a parameter appears on the command line. Its name there is its own, with - for _."""

    help: str = ""
    metavar: str = "TEXT"
    names: tuple[str, ...] = ()  # if they are others
    panel: str | None = None
    is_argument: bool = False

    def names_for(self, keyword: str) -> tuple[str, ...]:
        return self.names or (f"--{keyword.removesuffix('_').replace('_', '-')}",)


def flag_of(annotation: object) -> Flag | None:
    """None for a parameter that only Python has, such as a frame."""
    return next((part for part in get_args(annotation) if isinstance(part, Flag)), None)


def argument(metavar: str, help: str = "") -> Flag:
    return Flag(help, metavar, is_argument=True)


def output_flag(metavar: str, help: str) -> Flag:
    return Flag(help, metavar, names=("--output", "-o"))


_READING, _GATE, _PARTITIONS = "Reading text files and workbooks", "The gate", "Partitions"
PredictionName = Annotated[str, Flag("The name of the new column.", "NAME")]
ConfigOverrides = Annotated[
    Mapping[str, Any] | Sequence[str] | None,
    Flag("Override a key of the config, such as model.penalty=0.1. Repeat for more.", "KEY=VALUE"),
]


class StoreOptions(TypedDict, total=False):
    store: Annotated[PathText | None, Flag("A folder or an address. Default: SCALEBOOK_STORE.", "STORE")]


class TimeOptions(TypedDict, total=False):
    as_of: Annotated[
        str | date | None, Flag("Take an alias as it was in force at this date or time, in UTC.", "TIME")
    ]


class LoadOptions(StoreOptions, TimeOptions): ...


class EntryOptions(TypedDict, total=False):
    run_id: Annotated[str | None, Flag("For the ledger: the scheduler's id for this run.")]
    note: Annotated[str | None, Flag("For the ledger: a remark.")]


class ThreadOptions(TypedDict, total=False):
    workers: Annotated[int | None, Flag("Threads. Default: the cores, up to 8.", "N")]


class ClusterOptions(ThreadOptions, total=False):
    scheduler: Annotated[str | None, Flag("Run on this Dask scheduler's workers.", "ADDRESS")]


class ReadingOptions(TypedDict, total=False):
    """They have the names of the keys under [data], except that missing_value is singular."""

    missing_value: Annotated[
        Sequence[str | float] | str | float | None,
        Flag("A marker for missing, such as ?. Repeat for more.", panel=_READING),
    ]
    decimal: Annotated[str | None, Flag("The decimal mark.", "MARK", panel=_READING)]
    thousands: Annotated[str | None, Flag("The thousands mark.", "MARK", panel=_READING)]
    date_format: Annotated[str | None, Flag("Such as %d/%m/%Y.", panel=_READING)]
    encoding: Annotated[str | None, Flag("If not UTF-8, such as cp1252.", panel=_READING)]
    sheet: Annotated[str | None, Flag("The workbook's sheet.", panel=_READING)]
    units_row: Annotated[str | None, Flag("A row of units below the header.", "error|drop", panel=_READING)]
    totals_row: Annotated[str | None, Flag("A row of totals.", "error|drop|keep", panel=_READING)]


class WhereOptions(TypedDict, total=False):
    where: Annotated[str | None, Flag("Use only the rows that meet this SQL condition.", "CONDITION")]


class RawOptions(TypedDict, total=False):
    assume_raw: Annotated[bool, Flag("Accept input that looks already scaled.")]


class AcceptOptions(TypedDict, total=False):
    accept: Annotated[
        bool, Flag("Go on with what would be held or refused. A job that writes records that.", panel=_GATE)
    ]


class ThresholdOptions(RawOptions, AcceptOptions, total=False):
    threshold: Annotated[
        Mapping[str, float] | None,
        Flag("A drift threshold, such as psi=0.5. Repeat for more.", "KEY=NUMBER", panel=_GATE),
    ]


class GateOptions(ThresholdOptions, total=False):
    gate: Annotated[
        bool | None,
        Flag(
            "Stop a batch that has drifted severely. Default: as configured.",
            names=("--gate/--no-gate",),
            panel=_GATE,
        ),
    ]


class KeyOptions(TypedDict, total=False):
    partition_by: Annotated[
        Sequence[str] | str | None,
        Flag("A partition is each value of this column. Repeat for more.", "COL", panel=_PARTITIONS),
    ]


class FitOptions(StoreOptions, EntryOptions, ClusterOptions, RawOptions, KeyOptions): ...


class ExploreOptions(ClusterOptions, RawOptions, KeyOptions): ...


class ImportOptions(StoreOptions, EntryOptions, ReadingOptions): ...


class AttachOptions(ImportOptions, TimeOptions, AcceptOptions): ...


class CombineOptions(LoadOptions, EntryOptions, ThreadOptions, AcceptOptions): ...


class DriftOptions(
    LoadOptions, WhereOptions, ThreadOptions, ThresholdOptions, ReadingOptions, KeyOptions
): ...


class DiffOptions(TimeOptions, ThreadOptions, GateOptions, ReadingOptions, KeyOptions): ...


class EvaluateOptions(StoreOptions, WhereOptions, DiffOptions): ...


class PromoteOptions(EntryOptions, TimeOptions, ThreadOptions, ReadingOptions, WhereOptions): ...


class VerifyOptions(TimeOptions, ClusterOptions): ...


class RunOptions(FitOptions, GateOptions, total=False):
    rejects: Annotated[PathText | None, Flag("Put bad rows in this file, and go on with the rest.", "FILE")]
    max_rejects: Annotated[
        float, Flag("Hold a partition with a larger share of rejects. Default: 0.01.", "SHARE")
    ]
    dry_run: Annotated[bool, Flag("Check the rows and print the plan, but change nothing.")]


class ApplyOptions(RunOptions, TimeOptions, WhereOptions, ReadingOptions, total=False):
    """These are all of the shared options."""

    as_of_key: Annotated[
        str | None,
        Flag(
            "Give each partition the artifact that was in force at this key's date.", "KEY", panel=_PARTITIONS
        ),
    ]
    prune: Annotated[bool, Flag("Remove the outputs whose input has gone.", panel=_PARTITIONS)]
    backfill: Annotated[
        bool, Flag("Write again what another artifact, or other settings, issued.", panel=_PARTITIONS)
    ]
    backfill_from: Annotated[
        PathText | Any, Flag("Write again only what this artifact issued.", "ARTIFACT", panel=_PARTITIONS)
    ]
    keep_issued: Annotated[
        bool, Flag("Let transform add to what another artifact scaled.", panel=_PARTITIONS)
    ]


def verb(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Spell out a function's `**options: Unpack[...]` in its signature, and refuse any other keyword."""
    own = list(inspect.signature(function).parameters.values())
    shared = {}
    if own[-1].kind is inspect.Parameter.VAR_KEYWORD:
        shared = get_type_hints(get_args(own.pop().annotation)[0], include_extras=True)
    own += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in shared.items()
    ]
    signature = inspect.signature(function).replace(parameters=own)

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Returned:
        if unknown := sorted(keywords.keys() - signature.parameters.keys()):
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {unknown[0]!r}")
        given = {name: value for name, value in keywords.items() if name not in shared or value is not None}
        return function(*arguments, **given)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked
