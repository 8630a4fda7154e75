"""Check the footer, names and types of each input against a contract, before any row is read."""

import json
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from scalebook.errors import ConfigError, DataError
from scalebook.phrases import counted, listed, nearest, quoted
from scalebook.sources.columnar import from_arrow
from scalebook.sources.contract import Contract, Use
from scalebook.sources.table import Selection, Table, unnamed
from scalebook.sources.tasks import Inputs

FOOTER_KEY = b"scalebook.output"
ARTIFACT_COLUMN = "scalebook_artifact"  # A table has no footer, so each of its rows names its artifact.

# A folder's files mostly have one layout, and Pandera takes 10 ms to check each.
_PASSED: deque[tuple[object, ...]] = deque(maxlen=8)
_REMEDIES = {
    "number": "Cast it to a number, or list it under columns.categorical. From a date, derive an age.",
    "category": "Cast it to text or to an integer.",
    "key": "A key must be a whole number, text, a date or a UUID. Cast it.",
    "time": "Cast it to a date, a timestamp or a number.",
}


def checked(source: Inputs, contract: Contract | None = None) -> Inputs:
    """Against the contract that it was opened with, unless another is given."""
    for opened in source.inputs:
        wanted = contract or opened.contract
        _check_footer(opened.table, wanted)
        layout = wanted, opened.schema, opened.cells
        if layout not in tuple(_PASSED):
            _check_columns(opened.table, opened.schema, opened.cells, wanted)
            _PASSED.append(layout)
    return source


def stamp_of(table: Table) -> dict[str, Any]:
    """What scalebook wrote in this file's footer, if it wrote the file."""
    if (text := table.footer().get(FOOTER_KEY)) is None:
        return {}
    with suppress(ValueError):
        match stamp := json.loads(text):
            case {"artifact": str(), "scaled": [*scaled], "scalings": [*scalings]}:
                if all(isinstance(item, str) for item in scaled + scalings):
                    return dict(stamp)
    raise DataError(f"the scalebook entry in the footer of {table.name} is damaged", "Write the file again.")


def already_scaled(name: str, evidence: str) -> DataError:
    return DataError(
        f"{name} is already scaled: {evidence}",
        "Scaling twice gives wrong numbers. Pass the raw data or, if these are raw values, --assume-raw.",
    )


def _check_footer(table: Table, contract: Contract) -> None:
    stamp = stamp_of(table)
    if again := [name for name in stamp.get("scaled", ()) if name in contract.raw]:
        raise already_scaled(
            table.name, f"its footer says that artifact {stamp['artifact'][:12]} scaled {listed(again)}"
        )


def _check_columns(
    table: Table, schema: Mapping[str, pl.DataType], cells: Collection[str], contract: Contract
) -> None:
    from scalebook_schemas import INPUT, SchemaBreachError, describe_input, enforce

    if clashes := [name for name in contract.derived if name in schema]:
        raise ConfigError(
            f"{table.name} has a column of its own with the name of a derived one: {listed(clashes)}",
            "Rename one of the two, or remove the column from the input.",
        )
    uses = contract.as_stored(contract.required)
    uses += tuple(pair for pair in contract.as_stored(contract.optional) if pair[0] in schema)
    try:
        enforce(INPUT, describe_input(uses, schema, cells, contract.order))
    except SchemaBreachError as error:
        breaking: dict[str, list[tuple[str, Use]]] = defaultdict(list)
        for breach in sorted(error.breaches, key=lambda breach: breach.row or 0):
            breaking[breach.rule].append(uses[breach.row or 0])
        if absent := list(dict.fromkeys(name for name, _ in breaking["present"])):
            raise _absent(table, absent, list(schema), contract) from None
        if breaking["type"]:
            raise _mistyped(table, breaking["type"], schema) from None
        raise _out_of_order(table, list(schema), contract.order) from None


def _mistyped(table: Table, uses: list[tuple[str, Use]], schema: Mapping[str, pl.DataType]) -> DataError:
    faults = [f"{name} is {schema[name]}, not a {use}{_examples(table, name, use)}" for name, use in uses[:8]]
    return DataError(
        f"{table.name} has {counted(len(uses), 'column')} of the wrong type: {'; '.join(faults)}",
        "\n".join(dict.fromkeys(_REMEDIES[use] for _, use in uses)),
    )


def _out_of_order(table: Table, headers: list[str], expected: tuple[str, ...]) -> DataError:
    ordered = set(expected)
    actual = [name for name in headers if name in ordered]
    first_wrong = next(index for index, name in enumerate(actual) if name != expected[index])
    skip = first_wrong if first_wrong >= 8 else 0
    return DataError(
        f"{table.name} has its columns in another order{f', from number {skip + 1} on' if skip else ''}\n"
        f"  expected: {listed(expected[skip:], 12)}\n  found:    {listed(actual[skip:], 12)}",
        'Reorder them, or fit with scaling.order = "by-name".',
    )


def _absent(table: Table, absent: list[str], headers: list[str], contract: Contract) -> DataError:
    spare = sorted(set(headers) - set(contract.names), key=headers.index)
    dummies = [header for header in spare if header.startswith(tuple(f"{name}=" for name in absent))]
    if dummies and contract.raw:
        return already_scaled(table.name, f"it has the dummies {listed(dummies, 3)} in place of their column")
    if in_index := [name for name in absent if name in table.index_names]:
        return DataError(
            f"{table.name} has {listed(in_index)} in its index, not among its columns",
            "Call reset_index() on it.",
        )
    hinted = [
        f"{name} (is it {quoted(hint)}?)" if (hint := nearest(name, spare)) else name for name in absent[:8]
    ]
    return DataError(
        f"{table.name} lacks {counted(len(absent), 'column')}: {listed(hinted + absent[8:])}",
        f"Add or rename {'it' if len(absent) == 1 else 'them'}. "
        f"The columns there are: {listed(headers, 20) or 'none'}.",
    )


def _examples(table: Table, name: str, use: Use) -> str:
    if use != "number" or table.schema.get(name) != pl.String:
        return ""
    for chunk in table.chunks(Selection([name], 2**17)):
        cells = unnamed(from_arrow(chunk.load()).get_column(name))
        rows = (cells.is_not_null() & cells.cast(pl.Float64, strict=False).is_null()).arg_true().head(3)
        if len(rows):
            examples = (f"{table.place} {chunk.places[row]:,} has {quoted(cells[row])}" for row in rows)
            return f" ({listed(examples)})"
    return ""
