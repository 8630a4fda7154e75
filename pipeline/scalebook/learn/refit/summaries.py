"""A summary of training rows as plain data, and back."""

from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from scalebook.design.nodes import Level, Value
from scalebook.learn.refit.packing import Packed
from scalebook.numerics.moments import Moments
from scalebook.statistics.products import ColumnKey, CrossProducts
from scalebook.statistics.summary import LevelCount, LevelCounts, Summary


def packed_summary(summary: Summary, columns: tuple[str, ...]) -> Packed:
    """`columns` are the numbers that it is of."""
    facts: dict[str, Any] = {
        "rows": summary.rows,
        "weight": summary.weight,
        "levels": {code.column: list(counts.items()) for code, counts in summary.level_counts.items()},
    }
    arrays: dict[str, NDArray[Any]] = {"moments": summary.moments.table()}
    if summary.products:
        facts["further_keys"] = list(map(_packed_key, summary.products.keys[len(columns) :]))
        arrays |= {"origin": summary.products.origin, "products": summary.products.matrix}
    return Packed(facts, arrays)


def unpacked_summary(packed: Packed, columns: tuple[str, ...]) -> Summary:
    facts, arrays = packed
    positions, number_keys = _numbers(columns)
    level_counts = {
        Level(column): LevelCounts({level: LevelCount(*count) for level, count in counts})
        for column, counts in facts["levels"].items()
    }
    products = None
    if "products" in arrays:
        keys = number_keys + tuple(_unpacked_key(*key) for key in facts["further_keys"])
        products = CrossProducts(keys, arrays["origin"], arrays["products"])
    return Summary(
        facts["rows"], facts["weight"], positions, Moments(*arrays["moments"]), level_counts, products
    )


@lru_cache(maxsize=1)
def _numbers(columns: tuple[str, ...]) -> tuple[dict[object, int], tuple[ColumnKey, ...]]:
    """Every summary of a pass has the same, and making them anew would take longer than merging it."""
    numbers = list(map(Value, columns))
    return {number: index for index, number in enumerate(numbers)}, tuple(map(ColumnKey, numbers))


def _packed_key(key: ColumnKey) -> tuple[bool, str, str | None, bool]:
    assert isinstance(key.node, Level | Value)
    return isinstance(key.node, Level), key.node.column, key.level, key.observed


def _unpacked_key(is_level: bool, column: str, level: str | None, observed: bool) -> ColumnKey:
    return ColumnKey(Level(column) if is_level else Value(column), level, observed)
