"""A batch's cells as a design's inputs: first as they are, then under its policies."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from scalebook.design.design import Design, Equation, Response
from scalebook.design.evaluate import Values
from scalebook.design.levels import LOOKALIKE, MISSING, OTHER_LEVEL, UNSEEN, LevelInput, read_levels
from scalebook.numerics.arrays import Floats, Integers, Mask, Rows
from scalebook.phrases import listed, quoted
from scalebook.sources import values
from scalebook.sources.batch import Batch


@dataclass(frozen=True)
class Cells:
    numbers: Floats  # a row for each numeric input, then for any other column that was asked for
    gaps: Mask  # which of those rows may have NaN
    codes: list[Integers]  # for each categorical input
    extremes: Floats | None = None  # of the numbers, if they are known

    def between(self, start: int, stop: int) -> "Cells":
        return Cells(self.numbers[:, start:stop], self.gaps, [codes[start:stop] for codes in self.codes])


def read_cells(design: Design, batch: Batch, names: Sequence[str], out: Floats | None = None) -> Cells:
    """`names` are the design's numeric inputs, and then any others."""
    dtypes = batch.frame.schema
    not_numbers = [
        name for name, dtype in dtypes.items() if name in design.number_places and not dtype.is_numeric()
    ]
    inputs = [design.numbers[design.number_places[name]] for name in not_numbers]
    batch = with_flags(batch, [number.column for number in inputs if number.is_flag])
    numbers, gaps, extremes = values.numbers(batch, names, out)
    for number in inputs:
        if dtypes[number.column] == pl.Boolean and not number.is_flag:
            problem = "has true or false, where training had other numbers than 0 and 1"
            batch.flag(number.column, batch.column(number.column).is_not_null(), problem, "Pass a number.")
    codes = []
    for category in design.categories:
        levels, rows = read_levels(batch, category.column)
        is_number = dtypes[category.column].is_numeric()
        codes.append(np.array([category.code_of(level, is_number) for level in levels], np.int64)[rows])
    return Cells(numbers, gaps, codes, extremes)


def with_flags(batch: Batch, names: Collection[str]) -> Batch:
    """The batch with 1 and 0 for the words true and false in these columns."""
    texts = [name for name in names if name in batch.frame and batch.stored(name).dtype == pl.String]
    if not texts:
        return batch
    frame = batch.frame.clone()
    for name in texts:
        digits = frame.get_column(name).alias("").str.replace(r"(?i)^\s*true\s*$", "1")
        digits = digits.str.replace(r"(?i)^\s*false\s*$", "0")
        frame.replace_column(frame.get_column_index(name), digits.alias(name))
    return replace(batch, frame=frame)


def admitted(design: Design, batch: Batch, cells: Cells) -> tuple[Values, Counter[str], Counter[str]]:
    """Flag what the policies refuse. Also count, per column, the missing and the unseen values."""
    missing, unseen = Counter[str](), Counter[str]()
    numbers = Rows(cells.numbers, design.number_places)
    for index in np.flatnonzero(cells.gaps[: len(design.numbers)]):
        number, is_missing = design.numbers[index], np.isnan(cells.numbers[index])
        missing[number.column] = int(np.count_nonzero(is_missing))
        if number.required:
            flag_missing(batch, number.column, is_missing)
    complete = design.number_places.keys() - missing.keys() if missing else design.number_places
    codes = {}
    for category, read_codes in zip(design.categories, cells.codes, strict=True):
        codes[category.column] = read_codes
        if read_codes.min(initial=0) < 0:
            is_unseen = (read_codes == UNSEEN) | ((read_codes == MISSING) & (category.missing == "unseen"))
            missing[category.column] = int((read_codes == MISSING).sum())
            unseen[category.column] = int(is_unseen.sum())
            codes[category.column] = _resolved(design, batch, category, read_codes)
    return Values(len(batch), numbers, codes, complete, batch.flag), +missing, +unseen


def _resolved(design: Design, batch: Batch, category: LevelInput, read_codes: Integers) -> Integers:
    codes = read_codes.copy()
    refused = np.zeros(len(codes), bool)
    for code in (MISSING, UNSEEN, LOOKALIKE):
        resolved = category.resolved(code)
        codes[read_codes == code] = MISSING if resolved is None else resolved
        if resolved is None:
            refused |= read_codes == code
    name = category.column
    if category.missing == "error":
        flag_missing(batch, name, read_codes == MISSING)
    levels = listed(map(quoted, category.levels))
    advice = f"The levels of {name} are {levels}. Correct the value, or fit with"
    problem = "has a level that no training row had"
    alike = f"{problem}, but that looks like one"
    batch.flag(name, read_codes == LOOKALIKE, alike, f'{advice} data.similar_levels = "merge".')
    is_pooled = OTHER_LEVEL in category.levels
    policy = f'features.{name}.unseen = "other"' if is_pooled else 'scaling.unseen = "reference"'
    is_weighted = design.response is not None and design.response.weight is not None
    aside = " A row of weight 0 does not count as a training row." if is_weighted else ""
    batch.flag(name, refused, problem, f"{advice} {policy}.{aside}")
    return codes


def flag_missing(batch: Batch, name: str, where: Mask) -> None:
    remedy = 'Fill the gaps, or fit with scaling.missing = "mean" (or "keep", without a model).'
    batch.flag(name, where, "has a missing value", remedy)


def read_target(response: Response, batch: Batch) -> Floats:
    """In original units, with NaN where it is missing."""
    column = response.column
    if response.classes is None:
        return values.number(with_flags(batch, [column]) if response.is_binary else batch, column)
    levels, rows = read_levels(batch, column)
    classes = LevelInput(column, response.classes, "keep", "error")
    codes = np.array([classes.code_of(level) for level in levels], np.int64)[rows]
    remedy = "A yes-or-no target has two levels. Correct the value, or leave it empty if it is not known."
    batch.flag(column, codes < MISSING, f"is neither {' nor '.join(map(quoted, response.classes))}", remedy)
    return np.where(codes < 0, np.nan, codes)


def flag_extra_column(equation: Equation, batch: Batch, cells: Floats) -> None:
    if equation.exposure:
        remedy = "Give each row its exposure, 0 or more. With 1, the prediction is a rate."
        batch.flag(equation.exposure, np.isnan(cells), "has a missing exposure", remedy)
        batch.flag(equation.exposure, cells < 0, "has a negative exposure", remedy)
    elif equation.offset:
        remedy = "Give each row one, on the link's scale."
        batch.flag(equation.offset, np.isnan(cells), "has no offset", remedy)
