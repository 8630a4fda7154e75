"""One record at a time, for online serving.

Plain values take a short path of Python arithmetic, which has the same bits as a batch. Anything else goes
through the batch code as a frame of one row, so the policies and the messages have one home.
"""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.encode import spellings
from scalebook.apply.frames import apply_to_frame
from scalebook.apply.operations import PREDICTION, Operation, Predict, Transform, inverse_link
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL
from scalebook.errors import ConfigError, DataError
from scalebook.limits import EXACT_INTEGERS
from scalebook.read.frames import is_null
from scalebook.read.names import bind, folded
from scalebook.read.spelling import marker_numbers, marker_texts

_PLAIN = frozenset([float, int, np.float64])
Record = Mapping[str, Any]
Scaled = dict[str, float]


class Records:
    """Holds nothing that changes, so threads can share it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        config, model = contents.config, contents.manifest.model
        centers, scales = contents.per_feature("center").tolist(), contents.per_feature("scale").tolist()
        constants = list(zip(contents.features, centers, scales, strict=True))
        self._numeric = constants[: len(contents.numeric)]
        self._markers = frozenset(marker_numbers(config.data))
        self._fills = config.scaling.missing == "mean"
        # Per category: for each spelling its dummy's scaled 1, if it has a dummy; and all their scaled 0s.
        self._categories: list[tuple[str, dict[object, Scaled], Scaled]] = []
        off, on = (
            {name: (x - center) / scale for name, center, scale in constants[len(self._numeric) :]}
            for x in (0.0, 1.0)
        )
        for category in contents.manifest.categories:
            names = {level: f"{category.column}={level}" for level in category.dummies}
            ones = {level: {name: on[name]} for level, name in names.items()}
            ones[category.reference] = {}
            known: dict[object, Scaled] = {
                text: ones[category.levels[code]]
                for text, code in spellings(category).items()
                if text not in marker_texts(config.data)
            }
            if self._fills and MISSING_LEVEL in category.levels:
                known[None] = ones[MISSING_LEVEL]
            self._categories.append((category.column, known, {name: off[name] for name in names.values()}))
        self._inputs = frozenset(contents.inputs)
        self._order = list(contents.inputs) if config.scaling.order == "strict" else None
        self._target = config.columns.target
        slopes = zip(contents.features, contents.per_feature("coefficient").tolist(), strict=True)
        self._slopes = [(name, slope) for name, slope in slopes if model and slope]

    def transform(self, record: Record) -> dict[str, Any]:
        if (z := self._scaled(record)) is not None:
            if len(record) == len(self._inputs):
                return z
            result = {key: value for key, value in record.items() if key not in self._inputs}
            target = result.pop(self._target, None) if self._target is not None else None
            size = len(result) + len(z)
            lookalike = self._target is not None and any(
                folded(str(key)) == folded(self._target) for key in result
            )
            result |= z
            if len(result) == size and not lookalike and (target is None or self._is_plain(target)):
                if self._target is not None and self._target in record:
                    c_y, s_y = self._contents.response
                    result[self._target] = None if target is None else (target - c_y) / s_y
                return result
        others, new = self._as_frame(Transform(self._contents), record)
        return others | new

    def predict(self, record: Record) -> float:
        model = self._contents.model
        z = self._scaled(record)
        offset: Any = 0 if model.offset is None or z is None else record.get(model.offset)
        if z is not None and (model.offset is None or self._is_plain(offset)):
            linear, (c_y, s_y) = model.intercept, self._contents.response
            for name, slope in self._slopes:
                linear += slope * z[name]
            linear = c_y + s_y * linear
            if model.offset is not None:
                linear += offset
            if model.link != "identity":
                linear = inverse_link(np.array([linear]), model.link)[0]
            if math.isfinite(linear):
                return float(linear)
        rest = {key: value for key, value in _checked(record).items() if key != PREDICTION}
        return float(self._as_frame(Predict(self._contents), rest)[1][PREDICTION])

    def _is_plain(self, value: Any) -> bool:
        return (
            type(value) in _PLAIN and -EXACT_INTEGERS < value < EXACT_INTEGERS and value not in self._markers
        )

    def _scaled(self, record: Record) -> Scaled | None:
        """None if the record needs more than arithmetic."""
        z: Scaled = {}
        markers, low, high = self._markers, -EXACT_INTEGERS, EXACT_INTEGERS
        try:
            for name, center, scale in self._numeric:
                x = record[name]
                if (
                    (type(x) is float or type(x) in _PLAIN)
                    and low < x < high
                    and not (markers and x in markers)
                ):
                    z[name] = (x - center) / scale
                elif self._fills and (x is None or (type(x) in _PLAIN and (x != x or x in markers))):
                    z[name] = 0.0
                else:
                    return None
            for column, known, off in self._categories:
                level = record[column]
                z |= off
                z |= known[str(level) if type(level) is int else level]
        except (KeyError, TypeError, IndexError):
            return None
        if self._order and [key for key in record if key in self._inputs] != self._order:
            return None
        return z

    def _as_frame(self, operation: Operation, record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
        """The record's other entries, untouched, and its new ones."""
        keys, wanted = list(_checked(record)), set(operation.contract.names)
        used = [name in wanted for name in bind([str(key) for key in keys], wanted, "the record")]
        columns = []
        for key, use in zip(keys, used, strict=True):
            try:
                columns.append(pl.Series(str(key), [_cell(record[key]) if use else None]))
            except (TypeError, ValueError, OverflowError):
                raise DataError(
                    f"in the record, {key} has a value of no usable type", "Pass a number or text."
                ) from None
        row = apply_to_frame(operation, pl.DataFrame(columns)).row(0, named=True)
        others = {key: record[key] for key, use in zip(keys, used, strict=True) if not use}
        return others, {name: value for name, value in row.items() if name not in set(map(str, others))}


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal) and (not value.is_finite() or len(f"{value:f}") > 38):
        return float(value)  # Polars has no such decimal.
    return None if is_null(value) else value


def _checked(record: Record) -> Record:
    if not isinstance(record, Mapping):
        raise ConfigError(f"a record must be a dict, not {type(record).__name__}", "Pass {column: value}.")
    return record
