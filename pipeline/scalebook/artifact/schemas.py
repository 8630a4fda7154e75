"""An artifact's Pandera schemas for Polars frames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from scalebook.apply.intake import Intake, Preparation
from scalebook.design.design import Design
from scalebook.errors import ConfigError
from scalebook.phrases import listed, quoted

if TYPE_CHECKING:
    from pandera.polars import DataFrameSchema


def input_schema(preparation: Preparation) -> "DataFrameSchema":
    from scalebook_schemas import raw_schema

    contract = Intake(preparation).contract
    columns = preparation.design.columns
    _refuse_selectors(columns)
    uses = dict(contract.as_stored(contract.required))
    return raw_schema({name: uses[name] for name in columns}, contract.may_be_empty, bool(contract.order))


def output_schema(design: Design) -> "DataFrameSchema":
    from scalebook_schemas import scaled_schema

    targets = [design.response.column] if design.response else []
    _refuse_selectors([*design.names, *targets])
    return scaled_schema(design.names, design.keeps_missing, targets[0] if targets else None)


def _refuse_selectors(names: Iterable[str]) -> None:
    """Pandera would take these names for patterns, and so check other columns or none."""
    selectors = [name for name in names if name in ("", "*") or (name.startswith("^") and name.endswith("$"))]
    if selectors:
        raise ConfigError(
            f"Pandera cannot check a column named {listed(map(quoted, selectors))}",
            "Rename it and fit again. `transform` makes the same checks, whatever the names.",
        )
