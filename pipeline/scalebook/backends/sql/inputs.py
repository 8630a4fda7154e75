"""How a database's cells become numbers and levels. A cell that is refused becomes NULL."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from scalebook.backends import spellings
from scalebook.backends.sql.dialects import Dialect, case, is_in
from scalebook.config import Reading
from scalebook.design.design import Design, NumberInput
from scalebook.design.levels import MISSING, UNSEEN, LevelInput
from scalebook.limits import LARGEST_VALUE
from scalebook.sources.spelling import USUAL_MARKERS, marker_numbers, marker_texts

MISSING_NUMBER = "1e200"  # NULL is taken, and a cell that is this large is refused.
_MOST_REPEATS = 50  # More values than this with one result, as pooled levels have, share a list.


def number(sql: Dialect, cell: str, number_input: NumberInput, design: Design) -> str:
    """Text is read as in a CSV file, if it is a plain numeral with the declared decimal mark."""
    reading = design.reading.for_column(number_input.column)
    missing = "NULL" if number_input.required else MISSING_NUMBER
    markers = marker_numbers(reading)
    # A Float32 column holds a marker to its own precision.
    markers += [float(np.float32(marker)) for marker in markers if abs(marker) < 1e38]
    absent = list(dict.fromkeys(map(sql.number, markers)))
    if sql.name != "sqlite" and not number_input.required:
        absent.append(sql.as_double("'NaN'"))

    def checked(value: str, float32_readings: Mapping[float, float]) -> str:
        branches = [(is_in(value, absent), missing)] if absent else []
        branches += [
            (f"{value} = {sql.number(widened)} AND {sql.has_type(cell, 'float32')}", sql.number(edge))
            for widened, edge in float32_readings.items()
        ]
        return case([*branches, (f"ABS({value}) <= {LARGEST_VALUE:g}", value)])

    typed = sql.as_double(cell)
    if number_input.is_flag and sql.name == "postgres":
        # It rejects a query that casts a boolean to a number, even in a branch that is never taken.
        as_float32 = sql.as_double(f"CAST({sql.as_text(cell)} AS REAL)")
        typed = case([(sql.has_type(cell, "float32"), as_float32)], sql.as_double(sql.as_text(cell)))
    readings = design.float32_readings.get(number_input.column, {})
    text = sql.trimmed(cell)
    branches = [(f"{cell} IS NULL", missing), (sql.has_type(cell, "number"), checked(typed, readings))]
    if not number_input.required:
        branches.append((is_in(f"LOWER({text})", map(sql.text, USUAL_MARKERS)), missing))
    if reading.missing_values:
        branches.append((is_in(text, map(sql.text, marker_texts(reading))), missing))
    if number_input.is_flag:
        branches += [(f"LOWER({text}) = 'true'", "1"), (f"LOWER({text}) = 'false'", "0")]
    if reading.decimal == "," or reading.thousands == ".":
        text = f"REPLACE(REPLACE({text}, '.', '?'), ',', '.')"
    return case([*branches, (sql.is_numeral(text), checked(sql.as_double(text), {}))])


def level(sql: Dialect, cell: str, category: LevelInput, reading: Reading) -> str:
    """The level's name. The first of several lookups to give a text decides, and an empty text refuses."""

    def name_of(code: int) -> str:
        resolved = category.resolved(code)
        return sql.text("" if resolved is None or resolved == MISSING else category.levels[resolved])

    def by_text(subject: str, codes: Mapping[str, int]) -> list[str]:
        return _lookups(subject, {sql.text(text): name_of(code) for text, code in codes.items()})

    text = sql.trimmed(cell)
    exact = spellings.exact_texts(category, reading)
    if sql.name == "sqlite":  # It has no booleans.
        digits = {"0": "false", "1": "true"}
        exact = {digit: exact[word] for digit, word in digits.items() if word in exact} | exact
    lookups = by_text(f"COALESCE({text}, '')", exact)

    wholes = {f"{digits}.": code for digits, code in spellings.whole_numbers(category, reading).items()}
    without_zeros = f"TRIM(TRAILING '0' FROM {text})" if sql.name == "spark" else f"RTRIM({text}, '0')"
    lookups += by_text(case([(f"{text} LIKE '%0'", without_zeros)]), wholes)

    values = spellings.number_values(category, reading)
    if values:
        # Each engine spells a float in its own way. By way of text, PostgreSQL can cast any column.
        is_fraction = sql.has_type(cell, "fraction")
        value = case([(is_fraction, cell if sql.name == "sqlite" else sql.as_double(text))])
        lookups += _lookups(value, {sql.number(number): name_of(code) for number, code in values.items()})
        lookups.append(case([(f"{is_fraction} AND LOWER({text}) = 'nan'", name_of(MISSING))]))

    if lookalikes := spellings.lookalike_texts(category):
        lookups += by_text(sql.translated(text, spellings.letter_folds(category)), lookalikes)

    if category.unseen != "error":
        has_time_of_day = f"{sql.has_type(cell, 'timestamp')} AND {text} NOT LIKE '% 00:00:00'"
        lookups.append(case([(has_time_of_day, "''")]))
    return f"NULLIF(COALESCE({', '.join(lookups)}, {name_of(UNSEEN)}), '')"


def _lookups(subject: str, results: Mapping[str, str]) -> list[str]:
    """Expressions that give the subject's result between them, and NULL where it has none."""
    values_by_result = defaultdict(list)
    for value, result in results.items():
        values_by_result[result].append(value)
    shared = {result: values for result, values in values_by_result.items() if len(values) > _MOST_REPEATS}
    singles = [(value, result) for value, result in results.items() if result not in shared]
    lookups = [case(singles, subject=subject)] if singles else []
    if shared:
        lookups.append(case((is_in(subject, values), result) for result, values in shared.items()))
    return lookups
