"""The workbook's calculator: live formulas that price one record from its raw values."""

import math
from collections.abc import Iterable

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import rates
from scalebook.backends import spellings
from scalebook.backends.formulas import REFUSED, formula, literal
from scalebook.design import nodes
from scalebook.design.design import Factor, NumberInput
from scalebook.design.effects import original_slopes
from scalebook.design.evaluate import Values, predictions
from scalebook.design.levels import BLANKS, MISSING_LEVEL, OTHER_LEVEL, UNSEEN, LevelInput
from scalebook.monitor.baseline import NumberBaseline
from scalebook.reports import facts
from scalebook.reports.sheets import Book, Formula
from scalebook.sources.spelling import USUAL_MARKERS, marker_numbers, marker_texts

_TERMS = ["Term", "x", "center", "scale", "z", "standardized", "standardized * z", "original", "original * x"]


class Calculator:
    def __init__(self, book: Book, artifact: Artifact) -> None:
        self._book, self._artifact, self._design = book, artifact, artifact.design
        self._cells: dict[nodes.Node, str] = {}
        self._lookups: list[tuple[object, ...]] = []  # the rows of the sheet Lookups
        self._row = 8
        # The record that it opens with, whose results are stored for viewers that do not calculate.
        references = {factor.name: factor.reference for factor in self._design.factors}
        numbers = {one.column: np.array([one.center]) for one in artifact.preparation.baseline.numbers}
        codes = {one.column: np.array([references.get(one.column, 0)]) for one in self._design.categories}
        self._start = Values(1, numbers, codes)

    def write(self) -> None:
        book, design, equation = self._book, self._design, self._design.model
        self._sheet = book.sheet("Calculator")
        self._sheet.set_column(0, 0, 38)
        self._sheet.set_column(1, 9, 20)
        title = "Type one record into the yellow cells. A value that the artifact refuses gives #N/A."
        book.put(self._sheet, 1, [title], book.bold)
        book.put(self._sheet, 7, ["Input", "Value", "Unit", "Used as", "Caution"], book.heading)
        for one, known in zip(design.numbers, self._artifact.preparation.baseline.numbers, strict=True):
            self._number(one, known, known.center)
        for category in design.categories:
            self._level(category)
        extra = equation.extra_column
        start = 1.0 if equation.exposure else 0.0
        if extra:
            self._number(NumberInput(extra, required=True), self._artifact.preparation.baseline.extra, start)
        price = float(predictions(design, self._start, np.array([start]) if extra else None)[0])
        self._results(self._terms(), price if math.isfinite(price) else 0)

    def write_lookups(self) -> None:
        if self._lookups:
            self._book.table("Lookups", ["column", "text", "number"], self._lookups)

    def _ranges(self, name: str, pairs: Iterable[tuple[str | None, float | Formula]]) -> tuple[str, str]:
        """Put a table on the sheet Lookups. Gives the ranges of its texts and of its numbers."""
        first = len(self._lookups) + 2
        self._lookups += [(name, text or None, number) for text, number in pairs]
        texts, numbers = (f"Lookups!${letter}${first}:${letter}${len(self._lookups) + 1}" for letter in "BC")
        return texts, numbers

    def _number(self, one: NumberInput, known: NumberBaseline | None, start: float) -> None:
        row, reading, cell = self._row, self._design.reading, f"B{self._row}"
        absent = REFUSED if one.required else "NA()"
        words = dict.fromkeys(
            text.lower().replace('"', '""') for text in (*USUAL_MARKERS, *marker_texts(reading))
        )
        is_word = ",".join(f'EXACT(LOWER(TRIM({cell})),"{word}")' for word in words)
        usable = f"IF({cell}<0,{REFUSED},{cell})" if one.column == self._design.model.exposure else cell
        for marker in marker_numbers(reading):
            usable = f"IF({cell}={literal(marker)},{absent},{usable})"
        used = Formula(f"=IF(ISNUMBER({cell}),{usable},IF(OR({is_word}),{absent},{REFUSED}))", start)
        self._book.put(self._sheet, row, [one.column, None, self._design.units.get(one.column), used])
        self._book.put(self._sheet, row, [start], self._book.number_input, start=1)
        if known and known.rows:
            beyond = f"OR(D{row}<{literal(known.minimum)},D{row}>{literal(known.maximum)})"
            caution = f'"Outside the training range, {known.minimum:g} to {known.maximum:g}"'
            self._book.put(
                self._sheet,
                row,
                [Formula(f'=IFERROR(IF({beyond},{caution},""),"")', "")],
                self._book.warning,
                start=4,
            )
        self._cells[nodes.Value(one.column)], self._row = f"D{row}", row + 1

    def _level(self, category: LevelInput) -> None:
        row, name, reading = self._row, category.column, self._design.reading
        wholes = spellings.whole_numbers(category, reading).items()
        exact = {f"{digits}.{'0' * zeros}": code for digits, code in wholes for zeros in range(1, 5)}
        exact |= spellings.exact_texts(category, reading)

        def stored(code: int) -> int:
            """The level from 1, or -1 if the cell is refused. A sum of 0 means that no text matched."""
            level = category.resolved(code)
            return -1 if level is None else level + 1

        def matched(table: tuple[str, str], text: str) -> str:
            """EXACT, since = ignores letter case and MATCH reads wildcards."""
            return f"=SUMPRODUCT(--EXACT({table[0]},{text}),{table[1]})"

        names = self._ranges(name, zip(category.levels, range(1, len(category.levels) + 1), strict=True))[0]
        texts = self._ranges(name, ((text, stored(code)) for text, code in exact.items()))
        alike = [(text, stored(code)) for text, code in spellings.lookalike_texts(category).items()]
        spaced = f'B{row}&""'
        for blank in BLANKS.replace(" ", ""):
            spaced = f'SUBSTITUTE({spaced},_xlfn.UNICHAR({ord(blank)})," ")'
        start = int(self._start.codes[name][0])
        found = f"IF(G{row}<>0,G{row},IF(H{row}<>0,H{row},IF(I{row}<>0,I{row},{stored(UNSEEN)})))"
        helpers = [
            Formula(f"=IF({found}<0,{REFUSED},{found}-1)", start),
            Formula(matched(texts, f'B{row}&""'), start + 1),
            Formula(matched(texts, f"J{row}"), start + 1),
            Formula(matched(self._ranges(name, alike), f"LOWER(J{row})") if alike else "=0", 0),
            Formula(f"=TRIM({spaced})", category.levels[start]),
        ]
        shown = category.levels[start]
        caution = Formula(f'=IF(AND(G{row}=0,H{row}=0),"Not a training level","")', "")
        self._book.put(self._sheet, row, [name, None, None, Formula(f"=INDEX({names},F{row}+1)", shown)])
        self._book.put(self._sheet, row, [caution], self._book.warning, start=4)
        self._book.put(self._sheet, row, helpers, self._book.faint, start=5)
        self._book.put(self._sheet, row, [shown], self._book.text_input, start=1)
        # A pooled level is typed under its own name, which the list does not have.
        choices = {
            "validate": "list",
            "source": f"={names}",
            "show_error": OTHER_LEVEL not in category.levels,
        }
        self._sheet.data_validation(row - 1, 1, row - 1, 1, choices)
        self._cells[nodes.Level(name)], self._row = f"F{row}", row + 1

    def _formula(self, node: nodes.Node) -> str:
        lookups = {one.table for one in nodes.walk(node) if isinstance(one, nodes.Lookup)}
        tables = {
            table: self._ranges("by group", ((None, number) for number in table))[1]
            for table in sorted(lookups)
        }
        return formula(node, self._cells, tables)

    def _terms(self) -> dict[int, int]:
        """Gives each feature's row. They are in the order of the sheets Coefficients and Constants."""
        book, model, first = self._book, self._artifact.model, self._row + 2
        book.put(self._sheet, first - 1, _TERMS, book.heading)
        by_z = Formula("=Coefficients!B2", model.intercept), Formula(f"=F{first}", model.intercept)
        by_x = (
            Formula("=Coefficients!C2", model.original_intercept),
            Formula(f"=H{first}", model.original_intercept),
        )
        book.put(self._sheet, first, ["(Intercept)", None, None, None, None, *by_z, *by_x])
        rows, slopes = {}, original_slopes(self._design).tolist()
        for place, index in enumerate(facts.reading_order(self._artifact)):
            feature = self._design.features[index]
            theta = self._design.model.slopes[index]
            at = first + 1 + place
            x = float(np.nan_to_num(self._start.number(feature.value)[0]))
            z = (x - feature.center) / feature.scale
            cells = [
                feature.name,
                Formula(f"=IFERROR({self._formula(feature.value)},NA())", x),
                Formula(f"=Constants!C{place + 2}", feature.center),
                Formula(f"=Constants!D{place + 2}", feature.scale),
                Formula(f"=(B{at}-C{at})/D{at}", z),
                Formula(f"=Coefficients!B{place + 3}", theta),
                Formula(f"=F{at}*E{at}", theta * z),
                Formula(f"=Coefficients!C{place + 3}", slopes[index]),
                Formula(f"=H{at}*B{at}", slopes[index] * x),
            ]
            book.put(self._sheet, at, cells)
            rows[index] = at
        return rows

    def _results(self, rows: dict[int, int], price: float) -> None:
        book = self._book
        design = self._design
        first = min(rows.values()) - 1
        last = max(rows.values())
        book.put(self._sheet, last + 2, ["Response center and scale", None, *design.response_constants])
        unit = design.units.get(design.response.column) if design.response else None
        forms = {
            "standardized form": f"C{last + 2}+D{last + 2}*SUM(G{first}:G{last})",
            "original units": f"SUM(I{first}:I{last})",
        }
        for row, (form, linear) in enumerate(forms.items(), 3):
            book.put(
                self._sheet,
                row,
                [f"Prediction, by {form}", Formula(self._mean(linear), price), unit],
                book.bold,
            )
        book.put(self._sheet, 5, ["Difference", Formula("=B3-B4", 0)])
        if design.model.link == "log":
            product = self._rating(rows, last + 4)
            book.put(
                self._sheet,
                6,
                ["Prediction, by the rating table", Formula(self._mean(f"LN({product})"), price), unit],
                book.bold,
            )

    def _mean(self, linear: str) -> str:
        equation = self._design.model
        extra = self._cells.get(nodes.Value(equation.extra_column or ""))
        linear += f"+{extra}" if equation.offset else ""
        mean = {"identity": linear, "log": f"EXP({linear})", "logit": f"1/(1+EXP(MIN(-({linear}),709)))"}[
            equation.link
        ]
        return f"=IFERROR({mean}{f'*{extra}' if equation.exposure else ''},NA())"

    def _rating(self, rows: dict[int, int], top: int) -> str:
        """A line for each factor, which looks its relativity up. Gives the formula of their product."""
        found = rates(self._design, self._artifact.manifest)
        cells = {
            (one.factor, one.level): Formula(f"=Rating!G{row}", one.relativity or 0)
            for row, one in enumerate(found, 2)
        }
        lines = [("Base rate", cells[found[0].factor, None])]
        lines += [(factor.name, self._relativity(factor, cells)) for factor in self._design.factors]
        for one in found:
            if one.feature is not None:
                x = float(np.nan_to_num(self._start.number(self._design.features[one.feature].value)[0]))
                lines.append(
                    (
                        one.factor,
                        Formula(
                            f"{cells[one.factor, one.level].text}^B{rows[one.feature]}",
                            math.exp(min(one.effect * x, 709)),
                        ),
                    )
                )
        self._book.put(self._sheet, top, ["Rating factor", "Relativity"], self._book.heading)
        for row, line in enumerate(lines, top + 1):
            self._book.put(self._sheet, row, line)
        return f"PRODUCT(B{top + 1}:B{top + len(lines)})"

    def _relativity(self, factor: Factor, cells: dict[tuple[str, str | None], Formula]) -> Formula:
        relativities = self._ranges(
            factor.name, ((level, cells[factor.name, level]) for level in factor.levels)
        )[1]
        text = f"INDEX({relativities},{self._formula(factor.code)}+1)"
        if isinstance(factor.code, nodes.Band) and (factor.name, MISSING_LEVEL) in cells:
            text = f"_xlfn.IFNA({text},{cells[factor.name, MISSING_LEVEL].text[1:]})"
        return Formula(
            f"={text}", cells[factor.name, factor.levels[int(self._start.code(factor.code)[0])]].value
        )
