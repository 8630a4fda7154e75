"""The closed set of nodes that features and predictions are built from. Each back end implements them all.

A number node is missing where an operand is, unless it says otherwise. Artifacts store these nodes, so a
released node's fields and meaning never change.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, TypeVar

from pydantic import Field


@dataclass(frozen=True)
class Value:
    """A numeric input."""

    column: str
    node: Literal["value"] = "value"


@dataclass(frozen=True)
class Constant:
    value: float
    node: Literal["constant"] = "constant"


@dataclass(frozen=True)
class Fill:
    """`of`, or `value` where that is missing."""

    of: "Number"
    value: "Number"
    node: Literal["fill"] = "fill"


@dataclass(frozen=True)
class IsMissing:
    """1 or 0, and never missing."""

    of: "Number"
    node: Literal["is_missing"] = "is_missing"


@dataclass(frozen=True)
class Clip:
    of: "Number"
    low: float | None
    high: float | None
    node: Literal["clip"] = "clip"


@dataclass(frozen=True)
class AtMost:
    """`of`. A value above the bound is refused."""

    of: "Number"
    bound: float
    node: Literal["at_most"] = "at_most"


@dataclass(frozen=True)
class Function:
    """A value outside the function's domain is refused. "nonnegative" gives any other value back."""

    of: "Number"
    name: Literal["log", "log1p", "sqrt", "nonnegative", "exp", "logistic", "abs"]
    node: Literal["function"] = "function"


@dataclass(frozen=True)
class Hinge:
    """max(of - knot, 0), multiplied by itself from the left to make the power."""

    of: "Number"
    knot: float
    power: int = 1
    node: Literal["hinge"] = "hinge"


@dataclass(frozen=True)
class Sum:
    """Of weight * part, from the left."""

    weights: tuple[float, ...]
    parts: tuple["Number", ...]
    node: Literal["sum"] = "sum"


@dataclass(frozen=True)
class Product:
    left: "Number"
    right: "Number"
    node: Literal["product"] = "product"


@dataclass(frozen=True)
class Extreme:
    left: "Number"
    right: "Number"
    name: Literal["least", "greatest"]
    node: Literal["extreme"] = "extreme"


@dataclass(frozen=True)
class Affine:
    """(of - center) / scale, by true division."""

    of: "Number"
    center: "Number"
    scale: "Number"
    node: Literal["affine"] = "affine"


@dataclass(frozen=True)
class Indicator:
    """1 where the code is this one, and 0 at any other."""

    of: "Code"
    code: int
    node: Literal["indicator"] = "indicator"


@dataclass(frozen=True)
class Lookup:
    of: "Code"
    table: tuple[float, ...]
    node: Literal["lookup"] = "lookup"


@dataclass(frozen=True)
class Level:
    """The position of a categorical input's level among its levels."""

    column: str
    node: Literal["level"] = "level"


@dataclass(frozen=True)
class Band:
    """The number of edges at or below the value."""

    of: "Number"
    edges: tuple[float, ...]
    node: Literal["band"] = "band"


@dataclass(frozen=True)
class Cell:
    """left * width + right: a place in a two-way table. `width` is the number of the right code's values."""

    left: "Code"
    right: "Code"
    width: int
    node: Literal["cell"] = "cell"


Number = Annotated[
    Value
    | Constant
    | Fill
    | IsMissing
    | Clip
    | AtMost
    | Function
    | Hinge
    | Sum
    | Product
    | Extreme
    | Affine
    | Indicator
    | Lookup,
    Field(discriminator="node"),
]
Code = Annotated[Level | Band | Cell, Field(discriminator="node")]
Node = Number | Code
Same = TypeVar("Same", Number, Code)


# These functions take the values above a bound, and the bound itself if the flag is true. The rest take all.
DOMAINS = {"log": (0.0, False), "log1p": (-1.0, False), "sqrt": (0.0, True), "nonnegative": (0.0, True)}


def operands(node: Node) -> list[Node]:
    fields = node.parts if isinstance(node, Sum) else vars(node).values()
    return [field for field in fields if hasattr(field, "node")]


def walk(node: Node) -> Iterator[Node]:
    """The node and all that it is made from."""
    yield node
    for operand in operands(node):
        yield from walk(operand)


def may_be_missing(node: Node, gaps: Collection[str]) -> bool:
    """`gaps` are the inputs that may be."""
    if isinstance(node, Value | Level):
        return node.column in gaps
    if isinstance(node, Fill):
        return may_be_missing(node.value, gaps)
    return not isinstance(node, IsMissing) and any(
        may_be_missing(operand, gaps) for operand in operands(node)
    )


def columns_of(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.column for part in walk(node) if isinstance(part, Value | Level)))


def unfilled(node: Same) -> Same:
    """The same expression, but missing wherever an input is."""
    if isinstance(node, Value | Level):
        return node
    if isinstance(node, Fill):
        return unfilled(node.of)
    if isinstance(node, Sum):
        return replace(node, parts=tuple(map(unfilled, node.parts)))
    changed = {name: unfilled(operand) for name, operand in vars(node).items() if hasattr(operand, "node")}
    return replace(node, **changed)
