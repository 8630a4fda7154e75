"""The nodes on one record, for online serving.

Python's arithmetic has the same bits as a batch. A record that is refused, or that holds an unusual type,
goes through the batch code as a frame of one row, so the messages have one home.
"""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import chain, takewhile
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.intake import Preparation
from scalebook.apply.operations import PREDICTION, Operation, Predict, Transform
from scalebook.backends.frames import FrameWork
from scalebook.backends.spellings import exact_texts
from scalebook.design import nodes
from scalebook.design.derived import requirements
from scalebook.design.design import Derived, Design
from scalebook.design.evaluate import FUNCTIONS, outside
from scalebook.design.levels import MISSING, UNSEEN, LevelInput, is_marker, level_text
from scalebook.errors import ConfigError, DataError
from scalebook.limits import EXACT_INTEGERS
from scalebook.sources.frames import is_interval, is_null
from scalebook.sources.names import bind, folded
from scalebook.sources.spelling import marker_numbers, marker_texts

Record = Mapping[str, Any]
Row = dict[Any, Any]  # numbers, with NaN for missing, and the codes of levels
Evaluator = Callable[[Row], Any]
_EXTRA = object()  # the key of the exposure or the offset, whose column may be named as a feature is
_LOG = logging.getLogger("scalebook")


class _NeedsFrame(Exception):
    """The record needs the batch code."""


def _compiled(node: nodes.Node, keys: Mapping[nodes.Node, object]) -> Evaluator:
    """`keys` has the nodes whose values are already in the row."""
    if node in keys:
        return itemgetter(keys[node])
    if isinstance(node, nodes.Sum):
        return _compiled_sum(node, keys)
    match node, [_compiled(operand, keys) for operand in nodes.operands(node)]:
        case nodes.Value(column) | nodes.Level(column), []:
            return itemgetter(column)
        case nodes.Constant(constant), []:
            return lambda row: constant
        case nodes.Fill(), [of, fill]:
            return lambda row: fill(row) if math.isnan(value := of(row)) else value
        case nodes.IsMissing(), [of]:
            return lambda row: float(math.isnan(of(row)))
        case nodes.Clip(_, low, high), [of]:
            lowest = -math.inf if low is None else low
            highest = math.inf if high is None else high
            return lambda row: min(max(of(row), lowest), highest)  # Both keep a NaN that comes first.
        case nodes.AtMost(_, bound), [of]:
            return lambda row: math.nan if (value := of(row)) > bound else value
        case nodes.Function(_, name), [of]:
            return lambda row: _function(name, of(row))
        case nodes.Hinge(_, knot, power), [of]:
            return lambda row: math.prod([max(of(row) - knot, 0.0)] * power)
        case nodes.Product(), [left, right]:
            return lambda row: left(row) * right(row)
        case nodes.Extreme(_, _, which), [left, right]:
            extreme = min if which == "least" else max
            return lambda row: extreme(left(row), right(row))  # A formula is not given a missing value.
        case nodes.Affine(_, nodes.Constant(origin), nodes.Constant(divisor)), [of, _, _]:
            return lambda row: (of(row) - origin) / divisor
        case nodes.Affine(), [of, center, scale]:
            return lambda row: (of(row) - center(row)) / scale(row)
        case nodes.Indicator(_, wanted), [of]:
            return lambda row: math.nan if (code := of(row)) == MISSING else float(code == wanted)
        case nodes.Lookup(_, table), [of]:
            entries = (*table, math.nan)
            return lambda row: entries[of(row)]
        case nodes.Band(_, edges), [of]:
            return lambda row: MISSING if math.isnan(value := of(row)) else bisect_right(edges, value)
        case nodes.Cell(_, _, width), [left, right]:
            return lambda row: _cell(left(row), right(row), width)
    raise NotImplementedError(node)


def _cell(left: int, right: int, width: int) -> int:
    return MISSING if MISSING in (left, right) else left * width + right


def _compiled_sum(node: nodes.Sum, keys: Mapping[nodes.Node, object]) -> Evaluator:
    (first_weight, first_part), *terms = zip(node.weights, node.parts, strict=True)
    first = _compiled(first_part, keys)
    # A linear predictor may start with features that are in the row. Looking one up is quicker than a call.
    looked_up = [(weight, keys[part]) for weight, part in takewhile(lambda term: term[1] in keys, terms)]
    evaluated = [(weight, _compiled(part, keys)) for weight, part in terms[len(looked_up) :]]

    def total_of(row: Row) -> float:
        total: float = first_weight * first(row)
        for weight, key in looked_up:
            total += weight * row[key]
        for weight, part in evaluated:
            total += weight * part(row)
        return total

    return total_of


def _function(name: str, value: Any) -> float:
    # An exponential may overflow past 700, which the batch code knows how to report.
    if outside(value, name) if name in nodes.DOMAINS else name != "abs" and abs(value) > 700:
        raise _NeedsFrame
    return float(FUNCTIONS[name](value))  # Python's own functions may differ from NumPy's in the last bit.


def _compiled_formula(derived: Derived) -> Evaluator:
    """For a row of its ingredients."""
    result_of = _compiled(derived.formula, {})
    tests = [(requirement, _compiled(requirement.of, {})) for requirement in requirements(derived.formula)]

    def checked(row: Row) -> Any:
        if any(map(math.isnan, row.values())):
            return math.nan
        if not all(requirement.is_met_by(value_of(row)) for requirement, value_of in tests):
            raise _NeedsFrame
        return result_of(row)

    return checked


def _only_scales(design: Design) -> bool:
    """Is each feature a number that is at most filled, or a level's dummy?"""
    for feature in design.features:
        match feature.value:
            case nodes.Value() | nodes.Fill(nodes.Value(), nodes.Constant()) | nodes.Indicator(nodes.Level()):
                continue
        return False
    numeric_features = sum(feature.level is None for feature in design.features)
    return numeric_features == len(design.numbers) and not design.keeps_missing and not design.groups


class Records:
    """Holds nothing that changes, so threads can share it.

    Most designs only scale. Their numbers are scaled as they are read. Any other design reads its inputs
    unscaled, and then evaluates each feature. Dummies are looked up.
    """

    def __init__(self, preparation: Preparation) -> None:
        design = preparation.design
        self._preparation = preparation
        self._design = design
        self._markers = marker_numbers(design.reading)
        self._own_markers = design.reading.missing_in
        self._all_markers = [*self._markers, *chain.from_iterable(self._own_markers.values())]
        self._marker_texts = marker_texts(design.reading)
        self._inputs = frozenset(design.columns)
        self._formulas = {derived.column: _compiled_formula(derived) for derived in design.derived}
        self._number_inputs = {number.column: number for number in design.numbers}
        self._codes = {
            category.column: exact_texts(category, design.reading) for category in design.categories
        }
        self._is_scaled_as_read = _only_scales(design)
        self._scalings = [(number.column, 0.0, 1.0) for number in design.numbers]
        self._fills: dict[str, float] = {}
        self._evaluators = [
            (feature.name, _compiled(feature.scaled, {})) for feature in design.other_features.values()
        ]
        if self._is_scaled_as_read:
            numeric = design.other_features.values()
            self._scalings = [(feature.column, feature.center, feature.scale) for feature in numeric]
            self._fills = {name: scaled({name: math.nan}) for name, scaled in self._evaluators}

    @cached_property
    def _dummies(self) -> tuple[Row, list[tuple[Evaluator, dict[int, Row]]]]:
        """Every feature in order, with the dummies off. Then each code, with what its values change."""
        names = self._design.names
        all_off: Row = dict.fromkeys(names)
        codes = []
        for code, dummies in self._design.dummies.items():
            all_off |= {names[dummy.position]: dummy.off for dummy in dummies.values()}
            changes = {value: {names[dummy.position]: dummy.on} for value, dummy in dummies.items()}
            changes[MISSING] = {names[dummy.position]: dummy.if_missing for dummy in dummies.values()}
            codes.append((_compiled(code, {}), changes))
        return all_off, codes

    @cached_property
    def _predictor(self) -> tuple[Evaluator, str | None]:
        """The prediction from a row as it is read, and the column that it needs beside the features."""
        design = self._design
        keys: dict[nodes.Node, object] = {}
        if self._is_scaled_as_read:
            keys = {feature.scaled: feature.name for feature in design.other_features.values()}
        extra_column = design.model.extra_column
        if extra_column is not None:
            keys[nodes.Value(extra_column)] = _EXTRA
        return _compiled(design.prediction, keys), extra_column

    def transform(self, record: Record) -> dict[str, Any]:
        try:
            return self._transformed(record)
        except _NeedsFrame:
            others, new = self._as_frame(Transform(self._preparation), _checked(record))
            return others | new

    def predict(self, record: Record) -> float:
        prediction_of, extra_column = self._predictor
        try:
            row = self._read(record)
            if extra_column in self._formulas:
                row[_EXTRA] = self._derived(extra_column, record)
            elif extra_column is not None:
                row[_EXTRA] = self._number(extra_column, record.get(extra_column))
            prediction: float = prediction_of(row)
            if math.isfinite(prediction):
                return prediction
        except _NeedsFrame:
            pass
        inputs = {key: value for key, value in _checked(record).items() if key != PREDICTION}
        _, new = self._as_frame(Predict(self._preparation), inputs)
        return float(new[PREDICTION])

    def _transformed(self, record: Record) -> dict[str, Any]:
        features = self._scaled(record)
        response = self._design.response
        replaced = self._design.replaced
        if self._design.keeps_missing:
            features = {name: None if math.isnan(value) else value for name, value in features.items()}
        if response and response.column in self._formulas:
            ingredients = self._design.ingredients_of(response.column)
            if set(map(folded, ingredients)) <= {folded(str(key)) for key in record}:
                scaled_target = (self._derived(response.column, record) - response.center) / response.scale
                features[response.column] = None if math.isnan(scaled_target) else scaled_target
        if len(record) == len(replaced):
            return features
        others = {key: value for key, value in record.items() if key not in replaced}
        if response and response.column in others:
            if response.classes:
                raise _NeedsFrame
            target = self._number(response.column, others.pop(response.column), response.is_binary)
            scaled_target = (target - response.center) / response.scale
            features[response.column] = None if math.isnan(target) else scaled_target
        if response and any(folded(str(key)) == folded(response.column) for key in others):
            raise _NeedsFrame
        if not features.keys().isdisjoint(others):
            raise _NeedsFrame
        return others | features

    def _derived(self, column: str, record: Record) -> float:
        ingredients = {}
        for name in self._design.derived_by_name[column].ingredients:
            if name not in record:
                raise _NeedsFrame
            ingredients[name] = self._at_edge(
                name, record[name], self._number(name, record[name], is_flag=True)
            )
        value: float = self._formulas[column](ingredients)
        if value in self._markers:  # It is a result, and would be taken for a cell that means missing.
            raise _NeedsFrame
        return value

    def _with_derived(self, record: Record) -> Record:
        if not isinstance(record, Mapping) or any(column in record for column in self._formulas):
            raise _NeedsFrame
        columns = [column for column in self._formulas if column in self._number_inputs]
        return {**record, **{column: self._derived(column, record) for column in columns}}

    def _scaled(self, record: Record) -> Row:
        row = self._read(record)
        all_off, codes = self._dummies
        if self._is_scaled_as_read and not codes:
            return row
        features = all_off.copy()
        for code_of, changes in codes:
            features.update(changes.get(code_of(row), ()))
        if self._is_scaled_as_read:
            for category in self._design.categories:
                del row[category.column]
            features.update(row)
        else:
            for name, feature_of in self._evaluators:
                features[name] = feature_of(row)
        return features

    def _read(self, record: Record) -> Row:
        row: Row = {}
        if self._formulas:
            record = self._with_derived(record)
        # The loop is most of a record's time, and local names are the quickest.
        markers, low, high = self._all_markers, -EXACT_INTEGERS, EXACT_INTEGERS
        try:
            for column, center, scale in self._scalings:
                cell = record[column]
                kind = type(cell)
                if (kind is float or kind is int) and low < cell < high and not (markers and cell in markers):
                    row[column] = (cell - center) / scale
                else:
                    row[column] = self._scaled_with_care(column, cell, center, scale)
            for category in self._design.categories:
                row[category.column] = self._code(category, record[category.column])
        except (KeyError, TypeError, IndexError):
            raise _NeedsFrame from None
        if self._design.is_ordered:
            order = tuple(key for key in record if key in self._inputs)
            if order != self._design.columns:
                raise _NeedsFrame
        return row

    def _scaled_with_care(self, column: str, cell: Any, center: float, scale: float) -> float:
        number_input = self._number_inputs[column]
        number = self._number(column, cell, number_input.is_flag)
        if math.isnan(number):
            if number_input.required:
                raise _NeedsFrame
            return self._fills.get(column, math.nan)
        return (self._at_edge(column, cell, number) - center) / scale

    def _at_edge(self, column: str, cell: Any, number: float) -> float:
        """The cell's number, or the edge of a band if the cell is that edge as a Float32."""
        if type(cell) is np.float32 and column in self._design.float32_readings:
            return self._design.float32_readings[column].get(number, number)
        return number

    def _number(self, column: str, cell: Any, is_flag: bool = False) -> float:
        """NaN if it is missing."""
        if type(cell) in (float, int) or isinstance(cell, np.integer | np.floating):
            # A Float32 holds a marker to its own precision, and NumPy compares it so.
            if cell != cell or cell in self._markers or cell in self._own_markers.get(column, ()):
                return math.nan
            if -EXACT_INTEGERS < cell < EXACT_INTEGERS:
                return float(cell)
        elif is_flag and isinstance(cell, bool | np.bool_):
            return float(cell)
        elif is_null(cell):
            return math.nan
        raise _NeedsFrame

    def _code(self, category: LevelInput, cell: Any) -> int:
        if type(cell) is str and (code := self._codes[category.column].get(cell, UNSEEN)) >= 0:
            return code
        is_float = isinstance(cell, float | np.floating)
        is_number = is_float or (isinstance(cell, int | np.integer) and not isinstance(cell, bool))
        if is_null(cell):
            text = None
        elif isinstance(cell, bool | np.bool_):
            text = str(cell).lower()
        elif is_number or isinstance(cell, str) or is_interval(cell):
            text = level_text(str(cell), is_float)
        else:
            raise _NeedsFrame
        is_missing = text is None or is_marker(text, self._marker_texts, self._markers)
        code = MISSING if is_missing else category.code_of(text, is_number)
        resolved = category.resolved(code)
        if resolved is None:
            raise _NeedsFrame
        if code == UNSEEN or (code == MISSING and category.missing == "unseen"):
            message = "scalebook: a level of %s that no training row had was treated as %s"
            _LOG.warning(message, category.column, category.levels[resolved])
        return resolved

    def _as_frame(self, operation: Operation, record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
        """The record's other entries, untouched, and its new ones."""
        wanted = set(operation.contract.names)
        names = bind([str(key) for key in record], wanted, "the record")
        gone, _ = operation.changes(dict.fromkeys(names, pl.Null()))
        columns = {}
        others = {}
        for (key, cell), name in zip(record.items(), names, strict=True):
            try:
                columns[str(key)] = pl.Series([_for_polars(cell) if name in wanted else None])
            except (TypeError, ValueError, OverflowError):
                problem = f"in the record, {key} has a value of no usable type"
                raise DataError(problem, "Pass a number or text.") from None
            if name not in gone:
                others[key] = cell
        row = FrameWork(operation, "the record")(pl.DataFrame(columns)).row(0, named=True)
        passed_through = set(map(str, others))
        return others, {name: value for name, value in row.items() if name not in passed_through}


def _for_polars(cell: Any) -> Any:
    if isinstance(cell, Decimal) and (not cell.is_finite() or len(f"{cell:f}") > 38):
        return float(cell)  # Polars has no such decimal.
    if isinstance(cell, np.datetime64):
        return cell.astype("datetime64[us]").item()
    if is_interval(cell):
        return str(cell)
    return None if is_null(cell) else cell


def _checked(record: Record) -> Record:
    if not isinstance(record, Mapping):
        raise ConfigError(f"a record must be a dict, not {type(record).__name__}", "Pass {column: value}.")
    return record
