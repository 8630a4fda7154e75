"""Recognise, from its values, input that is already scaled, or that is not scaled and should be."""

import numpy as np

from scalebook.arrays import Floats, Mask
from scalebook.artifact.contents import Contents
from scalebook.errors import DataError
from scalebook.phrases import listed
from scalebook.read.batch import Batch
from scalebook.read.contract import already_scaled

_FEWEST_ROWS, _MOST_ROWS = 10, 256
# Later rows may lie this many scales outside the training range and still be scaled ones.
_MARGIN = 3
_LOG_ODDS = 7  # about 1,000 to 1


class Guard:
    def __init__(self, contents: Contents, expect_raw: bool) -> None:
        self._names, self._expect_raw = contents.numeric, expect_raw
        center, scale, low, high = (
            contents.per_feature(column)[: len(self._names), None]
            for column in ("center", "scale", "minimum", "maximum")
        )
        self._center, self._scale = center, scale
        # Imported constants have no range.
        self._ranged = ~np.isnan(low)
        self._low = np.where(np.isnan(low), center - _MARGIN * scale, low)
        self._high = np.where(np.isnan(high), center + _MARGIN * scale, high)
        # Many features make up for fewer rows.
        self._sampled = min(max(2**12 // max(len(self._names), 1), 32), _MOST_ROWS)
        self._few: dict[tuple[str, int], Floats] = {}

    def check(self, batch: Batch, numbers: Floats) -> None:
        if len(batch) < _FEWEST_ROWS:
            # Small files, and the morsels of a lazy frame, are judged together.
            if not len(batch) or len(self._few) >= _MOST_ROWS:
                return
            self._few[batch.table.name, int(batch.places[batch.positions()[0]])] = numbers.copy()
            numbers = np.hstack(list(self._few.values()))
        if numbers.shape[1] < _FEWEST_ROWS:
            return
        scaled, raw, only_raw = self._votes(numbers[:, :: -(-numbers.shape[1] // self._sampled)])
        if self._expect_raw and scaled.sum() > raw.sum():
            names = listed(self._names[index] for index in np.flatnonzero(scaled))
            raise already_scaled(
                batch.table.name, f"the values of {names} fit the scaled range, not the raw one"
            )
        if not self._expect_raw and only_raw.sum() > scaled.sum():
            names = listed(self._names[index] for index in np.flatnonzero(only_raw))
            raise DataError(
                f"{batch.table.name} is not scaled: the values of {names} fit the raw range, not the "
                "scaled one",
                "Pass the output of transform or, if these are scaled values, --assume-scaled "
                "(assume_scaled=True).",
            )

    def _votes(self, x: Floats) -> tuple[Mask, Mask, Mask]:
        """Per feature: does it look scaled; does it look raw; can it only be raw?"""
        center, scale, seen = self._center, self._scale, (~np.isnan(x)).sum(axis=1)
        in_raw = (self._low <= x) & (x <= self._high)
        low, high = (self._low - center) / scale, (self._high - center) / scale
        in_scaled = (low - _MARGIN <= x) & (x <= high + _MARGIN)
        # Ranges can overlap, and a small training set has a narrow one. So the values must also be far more
        # likely around 0 with scale 1 than around the training center, under Student's t with 4 degrees.
        ratios = np.hypot(2, (x - center) / scale) / np.hypot(2, x)
        odds = np.nansum(5 * np.log(ratios) + np.log(scale), axis=1)
        scaled = ((in_scaled & ~in_raw).sum(axis=1) >= seen / 5) & (odds > _LOG_ODDS)
        # A rare 0/1 feature is too unlike a bell for those odds. Its scaled values are the range's ends.
        at_ends = (np.abs(x - low) <= 1e-5 * np.abs(low)) | (np.abs(x - high) <= 1e-5 * np.abs(high))
        scaled |= (at_ends & ~in_raw & self._ranged).sum(axis=1) > seen / 2
        raw = (odds < -_LOG_ODDS) & ~scaled
        return scaled, raw, raw & ((in_raw & ~in_scaled).sum(axis=1) > seen / 2)
