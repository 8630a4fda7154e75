"""The workbook's calculator: live formulas that price one record from its raw values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xlsxwriter.utility import xl_rowcol_to_cell

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import relativity
from scalebook.artifact.relativities import EffectTable, Relativities
from scalebook.backends import spellings
from scalebook.backends.formulas import REFUSED, formula, literal
from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.derived import requirements
from scalebook.design.design import NumberInput
from scalebook.design.effects import original_slopes
from scalebook.design.evaluate import predictions
from scalebook.design.levels import BLANKS, OTHER_LEVEL, UNSEEN, LevelInput
from scalebook.monitor.baseline import NumberBaseline
from scalebook.phrases import listed
from scalebook.reports import checksums, facts
from scalebook.reports.sheets import Book, Formula
from scalebook.sources.spelling import USUAL_MARKERS, marker_numbers, marker_texts

_TERMS = ["Term", "x", "center", "scale", "z", "standardized", "standardized * z", "original", "original * x"]
_FIRST_INPUT_ROW = 8
_LETTERS_IN_A_CELL = 50  # Each is one call, and Excel nests at most 64.
_Entry = tuple[str | None, float | Formula]


class _Ranges(NamedTuple):
    """Of a table on the sheet Lookups."""

    texts: str
    numbers: str

    def number_at(self, text: str) -> str:
        """0 where no text matches. It uses EXACT, since = ignores letter case and MATCH reads wildcards."""
        return f"SUMPRODUCT(--EXACT({self.texts},{text}),{self.numbers})"


class Calculator:
    """It opens with the base policy, whose results are stored for viewers that do not calculate."""

    def __init__(self, book: Book, artifact: Artifact) -> None:
        self._book = book
        self._artifact = artifact
        self._design = artifact.design
        self._sheet = book.sheet("Calculator")
        self._relativities = Relativities(artifact.design, artifact.manifest)
        self._typical = self._relativities.values_at({})
        self._cells: dict[nodes.Node, str] = {}
        self._tables: dict[tuple[_Entry, ...], _Ranges] = {}
        self.lookup_rows: list[tuple[object, ...]] = []

    def write(self) -> None:
        design, sheet = self._design, self._sheet
        sheet.set_widths([38, *[20] * 9])
        title = "Type one record into the yellow cells. A value that the artifact refuses gives #N/A."
        sheet.put(1, [title], "bold")
        sheet.put(_FIRST_INPUT_ROW - 1, ["Input", "Value", "Unit", "Used as", "Caution"], "heading")
        self._write_inputs()
        self._write_codes()

        intercept_row = self._next_input_row + 2
        feature_rows = self._write_terms(intercept_row)
        last_row = intercept_row + len(feature_rows)
        sheet.put(last_row + 2, ["Response center and scale", None, *design.response_constants])
        by_z = f"(C{last_row + 2}+D{last_row + 2}*SUM(G{intercept_row}:G{last_row}))"
        forms = [(3, "standardized form", by_z), (4, "original units", f"SUM(I{intercept_row}:I{last_row})")]
        if design.model.link == "log":
            # A table has a cell for every value. The second term refuses what the features refuse.
            by_table = f"(LN({self._write_rating(feature_rows, last_row + 4)})+0*{by_z})"
            forms.append((6, "the rating table", by_table))
        price = float(predictions(design, self._typical, None)[0])
        for row, form, linear_predictor in forms:
            cells = self._cells | {design.linear_predictor: linear_predictor}
            text = f"=IFERROR({formula(design.prediction, cells, self._range_of)},NA())"
            prediction = Formula(text, price if math.isfinite(price) else 0)
            sheet.put(row, [f"Prediction, by {form}", prediction, facts.target_unit(design)], "bold")
        sheet.put(5, ["Difference", Formula("=B3-B4", 0)])

    def _write_inputs(self) -> None:
        """The cells to type into, and then the derived columns."""
        design, baseline = self._design, self._artifact.preparation.baseline
        numbers = list(zip(design.numbers, baseline.numbers, strict=True))
        for number, training in numbers:
            if number.column not in design.derived_by_name:
                self._write_number(number, training, self._relativities.base[number.column])
        for category in design.categories:
            self._write_level(category)
        if baseline.extra:
            numbers.append((design.prediction_numbers[-1], baseline.extra))
            if baseline.extra.column not in design.derived_by_name:
                self._write_number(*numbers[-1], 0.0 if design.model.exposure is None else 1.0)
        derived = [
            (number, training) for number, training in numbers if number.column in design.derived_by_name
        ]
        for column in design.ingredients_of(*(number.column for number, _ in derived)):
            if column not in self._typical.numbers:  # The artifact knows no typical value of it.
                self._write_number(NumberInput(column, required=False), None, 1.0)
        for number, training in derived:
            self._write_derived(number, training)

    def _write_codes(self) -> None:
        """Each band and each pair's cell is found once, for all of its dummies. F has its code."""
        for factor in self._design.factors:
            if factor.code not in self._cells:
                row, typical = self._next_input_row, int(self._typical.code(factor.code)[0])
                names = self._table(factor.name, ((level, code) for code, level in enumerate(factor.levels)))
                name = Formula(f"=INDEX({names.texts},F{row}+1)", factor.levels[typical])
                kind = "cell" if factor.is_pair else "band"
                self._sheet.put(row, [f"{factor.name} ({kind})", None, None, name])
                self._sheet.put(row, [Formula(f"={self._formula(factor.code)}", typical)], "faint", start=5)
                self._cells[factor.code] = f"F{row}"

    @property
    def _next_input_row(self) -> int:
        return _FIRST_INPUT_ROW + len(self._cells)

    def _table(self, name: str, entries: Iterable[_Entry]) -> _Ranges:
        table = tuple(entries)
        if table not in self._tables:
            first_row = len(self.lookup_rows) + 2
            last_row = first_row + len(table) - 1
            self.lookup_rows += [(name, text or None, number) for text, number in table]
            self._tables[table] = _Ranges(
                *(f"Lookups!${letter}${first_row}:${letter}${last_row}" for letter in "BC")
            )
        return self._tables[table]

    def _range_of(self, numbers: Iterable[float], name: str = "edges or group constants") -> str:
        return self._table(name, ((None, number) for number in numbers)).numbers

    def _formula(self, node: nodes.Node) -> str:
        return formula(node, self._cells, self._range_of)

    def _typical_value(self, feature: int) -> float:
        return float(np.nan_to_num(self._typical.number(self._design.features[feature].value)[0]))

    def _write_number(self, number: NumberInput, training: NumberBaseline | None, typical: float) -> None:
        row, reading = self._next_input_row, self._design.reading.for_column(number.column)
        cell = f"B{row}"
        missing = REFUSED if number.required else "NA()"
        usual_markers = self._table("missing in any case", ((text, 1) for text in USUAL_MARKERS))
        text_matches = usual_markers.number_at(f"LOWER(TRIM({cell}))")
        if reading.missing_values:
            markers = self._table("missing", ((text, 1) for text in marker_texts(reading)))
            text_matches += f"+{markers.number_at(f'TRIM({cell})')}"
        value = cell
        if numbers := marker_numbers(reading):
            value = f"IF(SUMPRODUCT(--({self._range_of(numbers, 'missing')}={cell}))>0,{missing},{cell})"
        used = Formula(f"=IF(ISNUMBER({cell}),{value},IF({text_matches}>0,{missing},{REFUSED}))", typical)
        self._sheet.put(row, [number.column, None, self._design.units.get(number.column), used])
        self._sheet.put(row, [typical], "number input", start=1)
        self._note_number(number.column, training, typical)

    def _write_derived(self, number: NumberInput, training: NumberBaseline) -> None:
        """The cells from F on test the formula's requirements."""
        row, derived = self._next_input_row, self._design.derived_by_name[number.column]
        tests = [
            f"=IF({self._formula(requirement.of)}{requirement.comparison}{literal(requirement.bound)},0,1)"
            for requirement in requirements(derived.formula)
        ]
        broken = f"SUM(F{row}:{xl_rowcol_to_cell(row - 1, 4 + len(tests))})>0"
        cells = [self._cells[nodes.Value(column)] for column in derived.ingredients]
        is_refused, is_missing = ("+".join(f"{test}({cell})" for cell in cells) for test in ("ISERR", "ISNA"))
        missing = REFUSED if number.required else "NA()"
        result = f"IF({broken},{REFUSED},{self._formula(derived.formula)})"
        text = f"=IF({is_refused}>0,{REFUSED},IF({is_missing}>0,{missing},{result}))"
        with np.errstate(all="ignore"):
            typical = float(np.nan_to_num(self._typical.number(derived.formula)[0], posinf=0, neginf=0))
        unit = self._design.units.get(number.column)
        self._sheet.put(row, [number.column, "(derived)", unit, Formula(text, typical)])
        self._sheet.put(row, [Formula(test, 0) for test in tests], "faint", start=5)
        self._note_number(number.column, training, typical)

    def _note_number(self, column: str, training: NumberBaseline | None, typical: float) -> None:
        """Finish the row of a number, with a caution for a value that is unlike the training rows."""
        row = self._next_input_row
        if training and training.rows:
            is_outside = f"OR(D{row}<{literal(training.minimum)},D{row}>{literal(training.maximum)})"
            caution = f'"Outside the training range, {training.minimum:g} to {training.maximum:g}"'
            self._sheet.put(
                row, [Formula(f'=IFERROR(IF({is_outside},{caution},""),"")', "")], "warning", start=4
            )
        self._cells[nodes.Value(column)] = f"D{row}"
        self._typical = replace(self._typical, numbers={**self._typical.numbers, column: np.array([typical])})

    def _write_level(self, category: LevelInput) -> None:
        """F has the level's code. G, H and I look up the cell as it is, trimmed and folded."""
        row, column, reading = self._next_input_row, category.column, self._design.reading
        typical_code = int(self._typical.codes[column][0])
        typical, pooled = category.levels[typical_code], category.pooled_names

        def position(code: int) -> int:
            """From 1, or -1 if the cell is refused, because 0 means that no text matched."""
            resolved = category.resolved(code)
            return -1 if resolved is None else resolved + 1

        # A text that is none of the other levels' is there only because it was pooled.
        unpooled = replace(
            category, aliases=tuple(alias for alias in category.aliases if alias[0] not in pooled)
        )
        listable = {*_exact_texts(unpooled, reading), *spellings.lookalike_texts(unpooled)}

        def lookup(codes: Mapping[str, int], cell: str) -> Formula:
            positions = {text: position(code) for text, code in codes.items()}
            private = {
                text for text in codes if pooled and text not in listable and checksums.has_checksum(text)
            }
            public = [(text, place) for text, place in positions.items() if text not in private]
            terms = [self._table(column, public).number_at(cell)] if public else []
            if private:
                terms.append(self._by_checksum({text: positions[text] for text in private}, cell))
            return Formula(f"={'+'.join(terms)}", typical_code + 1) if terms else Formula("=0", 0)

        names = self._table(column, ((level, code + 1) for code, level in enumerate(category.levels))).texts
        exact = _exact_texts(category, reading)
        folded_cell = self._write_folding(row, typical, spellings.letter_folds(category))
        first_match = f"IF(G{row}<>0,G{row},IF(H{row}<>0,H{row},IF(I{row}<>0,I{row},{position(UNSEEN)})))"
        helpers = [
            Formula(f"=IF({first_match}<0,{REFUSED},{first_match}-1)", typical_code),
            lookup(exact, f'B{row}&""'),
            lookup(exact, f"J{row}"),
            lookup(spellings.lookalike_texts(category), folded_cell),
        ]
        stranger = "A pooled or new level" if category.pooled_marks else "Not a training level"
        caution = Formula(f'=IF(AND(G{row}=0,H{row}=0),"{stranger}","")', "")
        self._sheet.put(row, [column, None, None, Formula(f"=INDEX({names},F{row}+1)", typical)])
        self._sheet.put(row, [typical], "text input", start=1)
        self._sheet.put(row, [caution], "warning", start=4)
        self._sheet.put(row, helpers, "faint", start=5)
        # A pooled level is typed under its own name, which the list does not have.
        self._sheet.offer_choices(f"B{row}", names, allows_others=OTHER_LEVEL in category.levels)
        self._cells[nodes.Level(column)] = f"F{row}"

    def _by_checksum(self, numbers: Mapping[str, int], cell: str) -> str:
        """The number of the cell's text, or 0. The texts are not in the workbook."""
        weights = checksums.weights(max(map(len, numbers)))
        entries = sorted((checksums.checksum(text, weights), number) for text, number in numbers.items())
        known, results = (self._range_of(column, "pooled levels") for column in zip(*entries, strict=True))
        places = self._range_of(range(1, len(weights) + 1), "places of letters")
        checksum = checksums.checksum_formula(cell, places, self._range_of(weights, "weights of letters"))
        return f"SUMPRODUCT(--({known}={checksum}),{results})"

    def _write_folding(self, row: int, typical: str, folds: Mapping[str, str]) -> str:
        """J trims the level, and the cells after it fold its letters. Gives the last of them."""
        spaced = _substituted(f'B{row}&""', [(blank, " ") for blank in BLANKS if blank != " "])
        steps = [Formula(f"=TRIM({spaced})", typical)]
        cell = f"J{row}"
        pairs = list(folds.items())
        for start in range(0, len(pairs), _LETTERS_IN_A_CELL):
            some_pairs = pairs[start : start + _LETTERS_IN_A_CELL]
            typical = typical.translate(str.maketrans(dict(some_pairs)))
            steps.append(Formula(f"={_substituted(cell, some_pairs)}", typical))
            cell = xl_rowcol_to_cell(row - 1, 8 + len(steps))
        self._sheet.put(row, steps, "faint", start=9)
        return cell

    def _write_terms(self, intercept_row: int) -> dict[int, int]:
        """Gives each feature's row. They are in the order of the sheets Coefficients and Constants."""
        model = self._artifact.model
        self._sheet.put(intercept_row - 1, _TERMS, "heading")
        intercepts = [
            Formula("=Coefficients!B2", model.intercept),
            Formula(f"=F{intercept_row}", model.intercept),
            Formula("=Coefficients!C2", model.original_intercept),
            Formula(f"=H{intercept_row}", model.original_intercept),
        ]
        self._sheet.put(intercept_row, ["(Intercept)", None, None, None, None, *intercepts])
        slopes = original_slopes(self._design).tolist()
        rows = {}
        for place, index in enumerate(facts.reading_order(self._artifact)):
            feature = self._design.features[index]
            theta = self._design.model.slopes[index]
            row = intercept_row + 1 + place
            x = self._typical_value(index)
            z = (x - feature.center) / feature.scale
            cells = [
                feature.name,
                Formula(f"=IFERROR({self._formula(feature.value)},NA())", x),
                Formula(f"=Constants!C{place + 2}", feature.center),
                Formula(f"=Constants!D{place + 2}", feature.scale),
                Formula(f"=(B{row}-C{row})/D{row}", z),
                Formula(f"=Coefficients!B{place + 3}", theta),
                Formula(f"=F{row}*E{row}", theta * z),
                Formula(f"=Coefficients!C{place + 3}", slopes[index]),
                Formula(f"=H{row}*B{row}", slopes[index] * x),
            ]
            self._sheet.put(row, cells)
            rows[index] = row
        return rows

    def _write_rating(self, feature_rows: Mapping[int, int], heading_row: int) -> str:
        """A line for each table, which looks its relativity up. Gives the formula of their product.

        The table lists a curve only at some values. So a curve, with all that it interacts with, has one line
        that is calculated from the coefficients.
        """
        relativities = self._relativities
        lines = [("Base rate", Formula("=Rating!G2", relativity(relativities.base_effect) or 0))]
        groups = _around_curves(relativities)
        calculated = {column for columns in groups for column in columns}
        first_row = 3
        for table in relativities.tables():
            if calculated.isdisjoint(table.columns):
                lines.append((table.name, self._looked_up(table, first_row)))
            first_row += table.effects.size
        for columns in groups:
            terms = list(dict.fromkeys(term for column in columns for term in relativities.terms_of[column]))
            rows = sorted(feature_rows[position] for term in terms for position in relativities.terms[term])
            at_base = literal(relativities.effect_at(terms, {})[0])
            text = f"=EXP({_sum_of('G', rows)}-{at_base})"
            lines.append((f"{listed(columns)} (calculated)", Formula(text, 1)))
        self._sheet.put(heading_row, ["Rating factor", "Relativity"], "heading")
        for row, line in enumerate(lines, heading_row + 1):
            self._sheet.put(row, line)
        return f"PRODUCT(B{heading_row + 1}:B{heading_row + len(lines)})"

    def _looked_up(self, table: EffectTable, first_row: int) -> Formula:
        """The table's cells are on the sheet Rating, row by row from `first_row`."""
        place = "0"
        for axis in table.axes:
            assert axis.code is not None
            if isinstance(axis.code, nodes.Level):
                position = self._formula(nodes.Lookup(axis.code, tuple(np.argsort(axis.inputs).tolist())))
            else:
                position = f"_xlfn.IFNA({self._formula(axis.code)},{len(axis.labels) - 1})"
            place = f"({place}*{len(axis.labels)}+{position})"
        cells = f"Rating!G{first_row}:G{first_row + table.effects.size - 1}"
        return Formula(f"=INDEX({cells},{place}+1)", 1)


def _around_curves(relativities: Relativities) -> list[list[str]]:
    """Each curve, with the columns that a chain of interactions joins it to."""
    groups, seen = [], set()
    for column, axis in relativities.axes.items():
        if axis.code is not None or column in seen:
            continue
        group, reached = [column], 0
        while reached < len(group):
            partners = dict.fromkeys(name for term in relativities.terms_of[group[reached]] for name in term)
            group += [name for name in partners if name not in group]
            reached += 1
        seen.update(group)
        groups.append(group)
    return groups


def _sum_of(letter: str, rows: Sequence[int]) -> str:
    """Rows that follow each other share a range, since a formula may have only 8,192 characters."""
    runs = np.split(np.array(rows), np.flatnonzero(np.diff(rows) > 1) + 1)
    return "+".join(f"SUM({letter}{run[0]}:{letter}{run[-1]})" for run in runs)


def _exact_texts(category: LevelInput, reading: Reading) -> dict[str, int]:
    wholes = spellings.whole_numbers(category, reading)
    padded = {f"{digits}.{'0' * zeros}": code for digits, code in wholes.items() for zeros in range(1, 5)}
    return padded | spellings.exact_texts(category, reading)


def _substituted(text: str, replacements: Iterable[tuple[str, str]]) -> str:
    for old, new in replacements:
        text = f"SUBSTITUTE({text},_xlfn.UNICHAR({ord(old)}),_xlfn.UNICHAR({ord(new)}))"
    return text
