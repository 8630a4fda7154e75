"""How a model's input tensors become numbers and codes, and which rows that refuses."""

import math
import re
from collections.abc import Sequence

import numpy as np

from scalebook.backends.onnx import texts
from scalebook.backends.onnx.expressions import Expressions
from scalebook.backends.onnx.graph import INT64, Graph
from scalebook.design import nodes
from scalebook.design.derived import requirements
from scalebook.design.design import Derived, Design, NumberInput
from scalebook.design.levels import MISSING, UNSEEN, LevelInput
from scalebook.limits import LARGEST_VALUE
from scalebook.sources.spelling import marker_numbers

_REFUSED = -4  # beside the codes of design/levels.py
_COMPARISONS = {">": "Greater", ">=": "GreaterOrEqual", "<=": "LessOrEqual"}
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}


class Inputs:
    """`tensors` has each Value and Level. `refusals` are conditions on rows, of which any refuses one."""

    def __init__(self, graph: Graph, design: Design, numbers: Sequence[NumberInput]) -> None:
        self._graph = graph
        self._reading = design.reading
        self.refusals: list[str] = []
        self.tensors: dict[nodes.Node, str] = {
            nodes.Level(category.column): self._level(category) for category in design.categories
        }
        categories = {category.column: category for category in design.categories}
        for column in design.ingredients_of(*(number.column for number in numbers)):
            cells = self._levels_as_numbers(categories[column]) if column in categories else column
            self.tensors[nodes.Value(column)] = self._number(column, cells)
        for number in numbers:
            value = nodes.Value(number.column)
            if value not in self.tensors:
                self.tensors[value] = self._derived(design.derived_by_name[number.column])
            if number.required:
                self.refusals.append(graph.apply("IsNaN", self.tensors[value]))

    def _refuse_cells(self, condition: str) -> None:
        """Reshape fails on an input of another length. Other operators would repeat a single cell."""
        self.refusals.append(self._graph.apply("Reshape", condition, self._graph.rows, allowzero=1))

    def _number(self, column: str, cells: str) -> str:
        graph = self._graph
        markers = marker_numbers(self._reading.for_column(column))
        values = graph.nan_where(self._is_among(cells, markers), cells) if markers else cells
        self._refuse_cells(graph.apply("Greater", graph.apply("Abs", values), graph.number(LARGEST_VALUE)))
        # A batch takes such a cell for the marker if its column is Float32, which a tensor does not show.
        widened = {float(np.float32(marker)) for marker in markers if abs(marker) < 1e38} - {0.0, *markers}
        if widened:
            self.refusals.append(self._is_among(cells, sorted(widened)))
        return values

    def _is_among(self, cells: str, values: list[float]) -> str:
        graph = self._graph
        return graph.any_of(graph.apply("Equal", cells, graph.number(value)) for value in values)

    def _derived(self, derived: Derived) -> str:
        graph = self._graph
        expressions = Expressions(graph, self.tensors)
        ingredients = [self.tensors[nodes.Value(column)] for column in derived.ingredients]
        is_missing = graph.any_of(graph.apply("IsNaN", ingredient) for ingredient in ingredients)
        for requirement in requirements(derived.formula):
            sides = expressions.of(requirement.of), graph.number(requirement.bound)
            if requirement.comparison == "<>":
                is_broken = graph.apply("Equal", *sides)
            else:
                is_broken = graph.apply("Not", graph.apply(_COMPARISONS[requirement.comparison], *sides))
            self.refusals.append(graph.apply("And", is_broken, graph.apply("Not", is_missing)))
        return graph.nan_where(is_missing, expressions.of(derived.formula))

    def _level(self, category: LevelInput) -> str:
        graph = self._graph
        known = texts.known_texts(category, self._reading)
        resolved = {text: category.resolved(code) for text, code in known.items()}
        table = {text: _REFUSED if code is None else code for text, code in resolved.items()}
        unseen = category.resolved(UNSEEN)
        codes = graph.encoded(category.column, table, _REFUSED if unseen is None else UNSEEN)
        if unseen is not None:
            codes = self._with_unseen(category, codes, unseen)
        self._refuse_cells(graph.apply("Equal", codes, graph.integer(_REFUSED)))
        return graph.apply("Max", codes, graph.integer(MISSING))

    def _with_unseen(self, category: LevelInput, codes: str, unseen: int) -> str:
        """Patterns are slow, so only the texts that the table lacks are tested."""
        graph = self._graph
        rows = graph.apply("NonZero", graph.apply("Equal", codes, graph.integer(UNSEEN)))
        rows = graph.apply("Squeeze", rows, graph.constant(np.array([0], np.int64)))
        unknown = graph.apply("Gather", category.column, rows)
        patterns = texts.doubtful_patterns(category, self._reading)
        is_doubtful = graph.any_of(graph.apply("RegexFullMatch", unknown, pattern=text) for text in patterns)
        outcomes = np.array([unseen, _REFUSED], np.int64)
        settled = graph.entries(outcomes, graph.apply("Cast", is_doubtful, to=INT64))
        return graph.apply("ScatterElements", codes, rows, settled)

    def _levels_as_numbers(self, category: LevelInput) -> str:
        """For a column of levels that a formula reads too. Any other text becomes infinite, and is refused.

        ONNX's own Cast would fail the whole call at one text that is no number.
        """
        has_point = self._reading.decimal != "," and self._reading.thousands != "."
        numeral = re.compile(r"-?[0-9]{1,15}" + (r"(\.[0-9]+)?" if has_point else ""))
        numbers = {}
        for text, code in texts.known_texts(category, self._reading).items():
            if code == MISSING:
                numbers[text] = math.nan
            elif text.lower() in _TRUTH_VALUES:
                numbers[text] = _TRUTH_VALUES[text.lower()]
            elif numeral.fullmatch(text):
                numbers[text] = float(text)
        positions = {text: position for position, text in enumerate(numbers)}
        encoded = self._graph.encoded(category.column, positions, len(numbers))
        return self._graph.entries([*numbers.values(), math.inf], encoded)
