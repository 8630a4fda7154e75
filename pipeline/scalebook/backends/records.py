"""The nodes on one record, for online serving.

Python's arithmetic has the same bits as a batch. A record that is refused, or that holds an unusual type,
goes through the batch code as a frame of one row, so the messages have one home.
"""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce
from operator import add, itemgetter
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.intake import Preparation
from scalebook.apply.operations import PREDICTION, Operation, Predict, Transform
from scalebook.backends.frames import apply_to_frame
from scalebook.design import nodes
from scalebook.design.design import Feature
from scalebook.design.evaluate import FUNCTIONS
from scalebook.design.families import inverse_link
from scalebook.design.levels import MISSING, UNSEEN, LevelInput, is_marker, level_text
from scalebook.errors import ConfigError, DataError
from scalebook.limits import EXACT_INTEGERS
from scalebook.sources.frames import is_null
from scalebook.sources.names import bind, folded
from scalebook.sources.spelling import marker_numbers, marker_texts

Record = Mapping[str, Any]
Inputs = dict[str, Any]  # numbers, with NaN for missing, and the codes of levels
_PLAIN = (float, int)
_NAME = "the record"
_LOG = logging.getLogger("scalebook")


class _Unusual(Exception):
    """The record needs the batch code."""


def _compiled(node: nodes.Node) -> Callable[[Inputs], Any]:
    of = _compiled(node.of) if hasattr(node, "of") else itemgetter("")
    match node:
        case nodes.Value(column) | nodes.Level(column):
            return itemgetter(column)
        case nodes.Constant(constant):
            return lambda inputs: constant
        case nodes.Fill(_, value):
            fill = _compiled(value)
            return lambda inputs: _filled(of(inputs), fill(inputs))
        case nodes.IsMissing():
            return lambda inputs: float(math.isnan(of(inputs)))
        case nodes.Clip(_, low, high):
            bounds = -math.inf if low is None else low, math.inf if high is None else high
            # Both min and max keep a NaN that comes first.
            return lambda inputs: min(max(of(inputs), bounds[0]), bounds[1])
        case nodes.Function(_, name):
            return lambda inputs: _function(name, of(inputs))
        case nodes.Hinge(_, knot, power):
            return lambda inputs: math.prod([max(of(inputs) - knot, 0.0)] * power)
        case nodes.Sum(weights, parts):
            terms = list(zip(weights, map(_compiled, parts), strict=True))
            return lambda inputs: reduce(add, [weight * part(inputs) for weight, part in terms])
        case nodes.Product():
            left, right = _compiled(node.left), _compiled(node.right)
            return lambda inputs: left(inputs) * right(inputs)
        case nodes.Affine():
            center, scale = _compiled(node.center), _compiled(node.scale)
            return lambda inputs: (of(inputs) - center(inputs)) / scale(inputs)
        case nodes.Indicator(_, code):
            return lambda inputs: _indicator(of(inputs), code)
        case nodes.Lookup(_, table):
            entries = (*table, math.nan)
            return lambda inputs: entries[of(inputs)]
        case nodes.Band(_, edges):
            return lambda inputs: _band(of(inputs), edges)


def _filled(value: float, fill: float) -> float:
    return fill if value != value else value


def _function(name: str, value: float) -> float:
    bound, is_included = nodes.DOMAINS[name]
    if value < bound or (value == bound and not is_included):
        raise _Unusual
    return float(FUNCTIONS[name](value))  # Python's own logarithm may differ from NumPy's in the last bit.


def _indicator(found: int, code: int) -> float:
    return math.nan if found == MISSING else float(found == code)


def _band(value: float, edges: tuple[float, ...]) -> int:
    return MISSING if value != value else bisect_right(edges, value)


def _is_plain(feature: Feature) -> bool:
    match feature.value:
        case nodes.Value() | nodes.Fill(nodes.Value(), nodes.Constant()) | nodes.Indicator(nodes.Level()):
            return True
    return False


class Records:
    """Holds nothing that changes, so threads can share it."""

    def __init__(self, preparation: Preparation) -> None:
        self._preparation, self._design = preparation, preparation.design
        design = self._design
        self._marker_texts = marker_texts(design.reading)
        self._markers = marker_numbers(design.reading)
        self._inputs = frozenset(design.columns)
        self._required = {one.column for one in design.numbers if one.required}
        self._flags = {one.column for one in design.numbers if one.is_flag}
        self._known = {
            one.column: {text: code for text, code in one.spellings.items() if not self._is_marker(text)}
            for one in design.categories
        }
        slopes = design.equation.slopes if design.equation else ()
        self._slopes = [(name, slope) for name, slope in zip(design.names, slopes, strict=False) if slope]
        # Most designs only fill, scale and make dummies. Their numbers are scaled as they are read, and their
        # dummies are looked up. Any other design reads its inputs unscaled, and evaluates each feature.
        dummies = [one for one in design.features if one.level is not None]
        is_plain = all(map(_is_plain, design.features)) and not design.keeps_missing
        is_plain &= len(design.features) == len(design.numbers) + len(dummies) and not design.groups
        self._features = None if is_plain else [(one.name, _compiled(one.scaled)) for one in design.features]
        self._numbers = [(one.column, 0.0, 1.0) for one in design.numbers]
        self._when_missing = {one.column: math.nan for one in design.numbers}
        self._dummies: dict[str, tuple[dict[str, float], dict[int, dict[str, float]]]] = {}
        if is_plain:
            numeric = [one for one in design.features if one.level is None]
            self._numbers = [(one.name, one.center, one.scale) for one in numeric]
            self._when_missing = {one.name: _compiled(one.scaled)({one.name: math.nan}) for one in numeric}
        for feature in dummies if is_plain else ():
            assert isinstance(feature.value, nodes.Indicator)
            off, on = self._dummies.setdefault(feature.column, ({}, {}))
            off[feature.name] = (0.0 - feature.center) / feature.scale
            on[feature.value.code] = {feature.name: (1.0 - feature.center) / feature.scale}

    def transform(self, record: Record) -> dict[str, Any]:
        try:
            return self._transformed(record)
        except _Unusual:
            others, new = self._as_frame(Transform(self._preparation), record)
            return others | new

    def predict(self, record: Record) -> float:
        try:
            return self._predicted(record)
        except _Unusual:
            rest = {key: value for key, value in _checked(record).items() if key != PREDICTION}
            return float(self._as_frame(Predict(self._preparation), rest)[1][PREDICTION])

    def _transformed(self, record: Record) -> dict[str, Any]:
        z = self._scaled(record)
        response = self._design.response
        groups = self._design.groups
        if self._design.keeps_missing:
            z = {name: None if value != value else value for name, value in z.items()}
        if len(record) == len(self._inputs) and not groups:
            return z
        result = {key: value for key, value in record.items() if key not in self._inputs or key in groups}
        target = {}
        if response and response.column in result:
            if response.classes:
                raise _Unusual
            value = self._number(result.pop(response.column), response.is_binary)
            target[response.column] = None if value != value else (value - response.center) / response.scale
        if response and any(folded(str(key)) == folded(response.column) for key in result):
            raise _Unusual
        if not z.keys().isdisjoint(result):
            raise _Unusual
        return result | z | target

    def _predicted(self, record: Record) -> float:
        equation, (center, scale) = self._design.model, self._design.response_constants
        z, linear = self._scaled(record), equation.intercept
        for name, slope in self._slopes:
            linear += slope * z[name]
        mean = center + scale * linear
        if equation.offset:
            mean += self._number(record.get(equation.offset))
        if equation.family_name != "gaussian":
            mean = float(inverse_link(np.array([mean]), equation.link)[0])
        if equation.exposure:
            exposure = self._number(record.get(equation.exposure))
            mean *= exposure if exposure >= 0 else math.nan
        if not math.isfinite(mean):
            raise _Unusual
        return mean

    def _scaled(self, record: Record) -> Inputs:
        z: Inputs = {}
        markers, low, high = self._markers, -EXACT_INTEGERS, EXACT_INTEGERS
        try:
            for name, center, scale in self._numbers:
                x = record[name]
                if type(x) not in _PLAIN or not low < x < high or (markers and x in markers):
                    is_single = isinstance(x, np.float32)
                    x = self._number(x, name in self._flags)
                    if is_single:
                        x = self._design.float32_readings.get(name, {}).get(x, x)
                    if x != x:
                        z[name] = self._missing(name)
                        continue
                z[name] = (x - center) / scale
            for category in self._design.categories:
                code = self._code(category, record[category.column])
                if self._features is None:
                    off, on = self._dummies[category.column]
                    z |= off
                    z |= on.get(code, ())
                else:
                    z[category.column] = code
        except (KeyError, TypeError, IndexError):
            raise _Unusual from None
        if (
            self._design.is_ordered
            and tuple(key for key in record if key in self._inputs) != self._design.columns
        ):
            raise _Unusual
        return z if self._features is None else {name: feature(z) for name, feature in self._features}

    def _missing(self, name: str) -> float:
        if name in self._required:
            raise _Unusual
        return self._when_missing[name]

    def _number(self, value: Any, is_flag: bool = False) -> float:
        """NaN if it is missing."""
        if type(value) in _PLAIN or isinstance(value, np.integer | np.floating):
            # A Float32 holds a marker to its own precision, and NumPy compares it so.
            if value != value or value in self._markers:
                return math.nan
            if -EXACT_INTEGERS < value < EXACT_INTEGERS:
                return float(value)
        elif is_flag and isinstance(value, bool | np.bool_):
            return float(value)
        elif is_null(value):
            return math.nan
        raise _Unusual

    def _code(self, category: LevelInput, value: Any) -> int:
        if type(value) is str and value in self._known[category.column]:
            return self._known[category.column][value]
        is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
        if isinstance(value, bool | np.bool_):
            value = str(value).lower()
        if not (is_number or isinstance(value, str) or is_null(value)):
            raise _Unusual
        text = None if is_null(value) else level_text(str(value), isinstance(value, float | np.floating))
        found = category.code_of(None if text is None or self._is_marker(text) else text, is_number)
        code = category.resolved(found)
        if code is None:
            raise _Unusual
        if found == UNSEEN or (found == MISSING and category.missing == "unseen"):
            _LOG.warning(
                "scalebook: a level of %s that no training row had was treated as %s",
                category.column,
                category.levels[code],
            )
        return code

    def _is_marker(self, text: str) -> bool:
        return is_marker(text, self._marker_texts, self._markers)

    def _as_frame(self, operation: Operation, record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
        """The record's other entries, untouched, and its new ones."""
        keys = list(_checked(record))
        wanted = set(operation.contract.names)
        used = [name in wanted for name in bind([str(key) for key in keys], wanted, _NAME)]
        columns = []
        for key, use in zip(keys, used, strict=True):
            try:
                columns.append(pl.Series(str(key), [_cell(record[key]) if use else None]))
            except (TypeError, ValueError, OverflowError):
                problem = f"in the record, {key} has a value of no usable type"
                raise DataError(problem, "Pass a number or text.") from None
        row = apply_to_frame(operation, pl.DataFrame(columns), name=_NAME).row(0, named=True)
        others = {
            key: record[key]
            for key, use in zip(keys, used, strict=True)
            if not use or key in self._design.groups
        }
        return others, {name: value for name, value in row.items() if name not in set(map(str, others))}


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal) and (not value.is_finite() or len(f"{value:f}") > 38):
        return float(value)  # Polars has no such decimal.
    return None if is_null(value) else value


def _checked(record: Record) -> Record:
    if not isinstance(record, Mapping):
        raise ConfigError(f"a record must be a dict, not {type(record).__name__}", "Pass {column: value}.")
    return record
