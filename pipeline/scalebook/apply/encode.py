"""A batch's features as numbers and level codes, then as scaled values."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook.arrays import MISSING, UNSEEN, Floats, Integers, Mask, cached_blocks, new_matrix
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Category
from scalebook.phrases import listed, quoted
from scalebook.read import values
from scalebook.read.batch import Batch


def spellings(category: Category) -> dict[str, int]:
    """Each text that names a level, with the level's index. Tools differ in how they write a boolean."""
    exact = {level: code for code, level in enumerate(category.levels)}
    booleans = {
        spelling: code
        for level, code in exact.items()
        if level.lower() in ("true", "false")
        for spelling in (level.lower(), level.title(), level.upper())
    }
    return booleans | exact


def numeric_spellings(category: Category) -> dict[str, int]:
    """In a column of numbers, 2.5 names the level 2.50. In text, such as versions, the zeros count."""
    short = values.without_trailing_zeros(pl.Series(category.levels)).to_list()
    counts = Counter(short)
    return {text: code for code, text in enumerate(short) if counts[text] == 1} | spellings(category)


@dataclass(frozen=True)
class Encoded:
    """What the rows hold, before any policy is applied."""

    matrix: Floats  # a row per feature; only those of the numeric features are filled in
    gaps: Mask
    codes: list[Integers]  # per category

    @property
    def numbers(self) -> Floats:
        return self.matrix[: len(self.gaps)]


class Encoder:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._center, self._scale = contents.per_feature("center"), contents.per_feature("scale")
        self._spellings = [(spellings(one), numeric_spellings(one)) for one in contents.manifest.categories]

    def encode(self, batch: Batch) -> Encoded:
        numeric = self._contents.numeric
        matrix = new_matrix(len(self._center), len(batch))
        gaps = values.numbers(batch, numeric, matrix[: len(numeric)])[1]
        codes = []
        for category, (known, as_numbers) in zip(
            self._contents.manifest.categories, self._spellings, strict=True
        ):
            text = values.levels(batch, category.column)
            if numeric_type := batch.frame.get_column(category.column).dtype.is_numeric():
                known = as_numbers
            named = text.cast(pl.Enum(list(known)), strict=False)
            if numeric_type and named.null_count() > text.null_count():
                named = named.fill_null(values.without_trailing_zeros(text).cast(named.dtype, strict=False))
            position = named.to_physical().cast(pl.Int64)
            code = np.array([*known.values(), UNSEEN])[position.fill_null(-1).to_numpy()]
            codes.append(np.where(text.is_null().to_numpy(), MISSING, code) if text.has_nulls() else code)
        return Encoded(matrix, gaps, codes)

    def scale(self, batch: Batch, encoded: Encoded) -> tuple[Floats, Counter[str], Counter[str]]:
        """Turn the matrix into z, in place. Also count, per column, the missing and the unseen values."""
        scaling, z, numbers = self._contents.config.scaling, encoded.matrix, encoded.numbers
        missing: Counter[str] = Counter()
        unseen: Counter[str] = Counter()
        for index in np.flatnonzero(encoded.gaps):
            name, absent = self._contents.numeric[index], np.isnan(z[index])
            missing[name] = int(absent.sum())
            if scaling.missing == "error":
                values.flag_missing(batch, name, absent)
            elif scaling.missing == "mean":
                z[index, absent] = self._center[index]
        # NumPy divides truly. Polars would multiply by a reciprocal and move the last bit.
        for block in cached_blocks(numbers):
            numbers[block] -= self._center[: len(numbers)][block, None]
            numbers[block] /= self._scale[: len(numbers)][block, None]
        row = len(numbers)
        for category, codes in zip(self._contents.manifest.categories, encoded.codes, strict=True):
            missing[category.column] = int((codes == MISSING).sum())
            codes = self._resolved(batch, category, codes)
            unseen[category.column] = int((codes == UNSEEN).sum())
            start = row
            for code, level in enumerate(category.levels):
                if level != category.reference:
                    off, on = (np.array([0.0, 1.0]) - self._center[row]) / self._scale[row]
                    z[row] = np.where(codes == code, on, off)
                    row += 1
            if scaling.missing == "keep":
                z[start:row, codes == MISSING] = np.nan
        return z, +missing, +unseen

    def _resolved(self, batch: Batch, category: Category, codes: Integers) -> Integers:
        scaling, name = self._contents.config.scaling, category.column
        if scaling.missing == "error":
            values.flag_missing(batch, name, codes == MISSING)
        elif scaling.missing == "mean":
            own = category.levels.index(MISSING_LEVEL) if MISSING_LEVEL in category.levels else UNSEEN
            codes = np.where(codes == MISSING, own, codes)
        if scaling.unseen == "error" and (strange := codes == UNSEEN).any():
            batch.flag(
                name,
                strange,
                "has a level that no training row had",
                f"The levels of {name} are {listed(map(quoted, category.levels))}. Correct the value, or fit "
                'with scaling.unseen = "reference".',
            )
        return codes
