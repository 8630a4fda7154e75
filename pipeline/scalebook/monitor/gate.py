"""The gate's first tier: find a batch that is broken. docs/drift.md has the rules."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median

import numpy as np

from scalebook.errors import DriftError
from scalebook.monitor import guard
from scalebook.monitor.baseline import NumberBaseline
from scalebook.monitor.profile import Extremes, Profile
from scalebook.numerics.arrays import Floats
from scalebook.phrases import counted, figure, listed, number_text

# A typical size may move by this factor, and by three standard errors more.
_FACTOR = 20
_STANDARD_ERRORS = 3
# Training "seldom" had zeros, or missing values, up to these shares.
_SELDOM_ZERO, _SELDOM_MISSING = 0.25, 1 / 3
# Fewer values than this are never more than outliers.
_FEWEST_VALUES = 3
# Some of a column's rows are in other units if this many are this far beyond the training range.
_FEWEST_STRAYS, _STRAY_SHARE, _STRAY_FACTOR = 5, 0.02, 5
_MARKER_TAILS = 3  # A marker of the usual sign lies further than this beyond the training range.
NINES = re.compile(r"-99|-?9{3,}|-?9{2,}\.9+")


@dataclass(frozen=True)
class Finding:
    column: str
    problem: str
    size: float | None = None  # the mean of log|x| over the values at fault, if their size is the problem

    def __str__(self) -> str:
        return f"{self.column} {self.problem}"

    def is_growth(self, recent: Iterable[Mapping[str, float]]) -> bool:
        """Are the values about as large as in recent partitions, though far from the training rows?"""
        usual = [sizes[self.column] for sizes in recent if self.column in sizes]
        return bool(usual) and self.size is not None and abs(self.size - median(usual)) <= math.log(_FACTOR)


@dataclass(frozen=True)
class Gate:
    numeric: Sequence[NumberBaseline]  # the features, then any other column that enters a prediction
    features: int  # how many of them are features
    missing_levels: Sequence[tuple[str, float]]  # each categorical column's missing share in training
    assume_raw: bool = False

    @cached_property
    def ranges(self) -> Floats:
        """The training minima, then the maxima."""
        minima = [training.minimum for training in self.numeric]
        maxima = [training.maximum for training in self.numeric]
        return np.array([minima, maxima])

    @cached_property
    def _usual_sizes(self) -> Floats:
        """Bounds for `_suspects`, a little narrower than the rule so that rounding hides nothing."""
        room = 0.99 * math.log(_FACTOR)
        lows = [training.size.low - room for training in self.numeric]
        highs = [training.size.high + room for training in self.numeric]
        return np.array([lows, highs])

    @cached_property
    def calm(self) -> Floats:
        """For each column, the lowest value that is neither a marker nor a stray; and then the highest."""
        lows, highs = self.ranges
        centers, scales = (
            np.array([(training.center, training.scale) for training in self.numeric]).reshape(-1, 2).T
        )
        largest = 0.99 * _STRAY_FACTOR * np.maximum(np.abs(lows), np.abs(highs))
        below = np.maximum(lows - 0.99 * _MARKER_TAILS * np.maximum(centers - lows, scales), -largest)
        above = np.minimum(highs + 0.99 * _MARKER_TAILS * np.maximum(highs - centers, scales), largest)
        # A value of the other sign may be a marker, and one that is much nearer to 0 may be a stray.
        below = np.where(lows >= 0, np.maximum(below, 1.01 * lows / _STRAY_FACTOR), below)
        above = np.where(highs <= 0, np.minimum(above, 1.01 * highs / _STRAY_FACTOR), above)
        return np.array([below, above])

    def _suspects(self, profile: Profile, cautious: bool) -> list[int]:
        """The columns in which a rule might find a fault, from a quick look at all columns at once.

        Without this look, a transform of 1,000 small files takes about twice as long.
        """
        lowest, highest = profile.lowest.value, -profile.highest.value
        is_clear = (self.calm[0] <= lowest) & (lowest <= highest) & (highest <= self.calm[1])
        beyond = np.flatnonzero((lowest < self.ranges[0]) | (highest > self.ranges[1]))
        if len(beyond):
            values, (lows, highs) = profile.sample.values[beyond], self.ranges[:, beyond, None]
            outside = ((values < lows) | (values > highs)).sum(axis=1)
            is_clear[beyond] &= 5 * outside < (np.abs(values) > 0).sum(axis=1)
        if not cautious:
            typical, _ = profile.sizes
            is_clear &= (self._usual_sizes[0] <= typical) & (typical <= self._usual_sizes[1])
        return np.flatnonzero(~is_clear).tolist()

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        """What is broken. Input that is already scaled is refused outright, under its `name`.

        `whole` is false for a selection of rows, such as a frame, whose rows may be alike for a good reason.
        """
        if profile.rows < _FEWEST_VALUES:
            return []
        # A few rows, or a selection, can be all alike by chance. So they are refused only for something that
        # the training rows never had.
        cautious = not whole or profile.rows < guard.FEWEST_ROWS
        suspects = self._suspects(profile, cautious)
        scaled = [index for index in suspects if guard.look(self.numeric[index], profile, index) == "scaled"]
        if scaled and not self.assume_raw:
            features = self.numeric[: self.features]
            guard.refuse_scaled(features, guard.looks(features, profile), name)
        findings: list[Finding] = []
        for index in suspects:
            training = self.numeric[index]
            if index not in scaled:
                findings += islice(_findings(training, profile, index, cautious), 1)
            elif not self.assume_raw:
                findings.append(Finding(training.column, "looks already scaled"))
        for column, share in self.missing_levels:
            is_all_missing = profile.missing_levels[column] == profile.rows
            if is_all_missing and _should_have_values(share, profile.rows, cautious):
                findings.append(Finding(column, _all_missing(profile.rows, share)))
        return [finding for finding in findings if finding.column not in ignored]


def broken(name: str, findings: Sequence[Finding]) -> DriftError:
    return DriftError(
        f"{name} looks broken: {listed(findings, 5)}",
        "Check the units and the export, and declare any marker in data.missing_values (--missing-value). "
        "If the values are real, pass --accept.",
    )


def _should_have_values(missing_share: float | None, rows: int, cautious: bool) -> bool:
    if missing_share is None or rows < guard.FEWEST_ROWS:
        return False
    return missing_share <= (0 if cautious else _SELDOM_MISSING)


def _all_missing(rows: int, share: float | None) -> str:
    return f"is missing in all {rows:,} rows, and was in {share:.0%} of the training rows"


def _findings(training: NumberBaseline, profile: Profile, index: int, cautious: bool) -> Iterator[Finding]:
    """What is wrong with one numeric column. Only the first finding is reported."""
    column = training.column
    lowest, highest = profile.lowest.value[index], -profile.highest.value[index]
    values = profile.observed(index)
    if lowest > highest:  # The column has no values, so these are still infinite.
        if _should_have_values(training.missing_share, profile.rows, cautious):
            yield Finding(column, _all_missing(profile.rows, training.missing_share))
        return
    if lowest == highest == 0:
        possible = training.minimum <= 0 <= training.maximum
        seldom = training.zero_share <= _SELDOM_ZERO and not (cautious and possible)
        if seldom and len(values) >= guard.FEWEST_ROWS:
            yield Finding(column, "is 0 in every row, which it seldom was in training")
        return
    for sign, extremes in ((1, profile.lowest), (-1, profile.highest)):
        if _is_marker(training, sign, extremes, index, values):
            marker = number_text(sign * extremes.value[index])
            rows = counted(int(extremes.count[index]), "row")
            yield Finding(column, f"has {marker} in {rows}, which looks like a marker for missing")
    values = values[~np.isin(values, (0, *training.real_values))]
    outside = (values < training.minimum) | (values > training.maximum)
    if not cautious or (outside.all() and not 0 < training.rows < guard.FEWEST_ROWS):
        yield from _other_size(training, values)
    yield from _strays(training, values[outside], len(values))


def _other_size(training: NumberBaseline, values: Floats) -> Iterator[Finding]:
    """Find a change of units by the mean logarithm, which neither a long tail nor a trend moves far."""
    if len(values) < _FEWEST_VALUES:
        return
    size = training.size
    typical = float(np.log(np.abs(values)).mean())
    error = size.deviation * math.sqrt(1 / len(values) + 1 / size.count)
    allowed = math.log(_FACTOR) + _STANDARD_ERRORS * error
    if not size.low - allowed <= typical <= size.high + allowed:
        yield Finding(training.column, f"is {_compared(training, typical)}", typical)


def _strays(training: NumberBaseline, outside: Floats, nonzero: int) -> Iterator[Finding]:
    """A few rows in other units barely move the typical size, so the values out of range are tested alone."""
    if training.rows < guard.FEWEST_ROWS or len(outside) < max(_FEWEST_STRAYS, _STRAY_SHARE * nonzero):
        return
    ends = sorted([abs(training.minimum), abs(training.maximum)])
    smallest = 0 if training.minimum <= 0 <= training.maximum else ends[0]
    typical = float(np.log(np.abs(outside)).mean())
    margin = math.log(_STRAY_FACTOR)
    factor = math.log(_FACTOR)
    size = training.size
    too_large = typical > max(math.log(ends[1]) + margin, size.high + factor)
    too_small = smallest > 0 and typical < min(math.log(smallest) - margin, size.low - factor)
    if too_large or too_small:
        problem = f"is, in {len(outside) / nonzero:.0%} of its values, {_compared(training, typical)}"
        yield Finding(training.column, problem, typical)


def _compared(training: NumberBaseline, typical: float) -> str:
    larger = typical > training.size.high
    usual = training.size.high if larger else training.size.low
    times = figure(math.exp(min(abs(typical - usual), 700)), 2)
    return (
        f"about {times} times {'larger' if larger else 'smaller'} than expected "
        f"(typically {figure(math.exp(typical), 3)}, not {figure(math.exp(usual), 3)})"
    )


def _is_marker(training: NumberBaseline, sign: int, extremes: Extremes, index: int, values: Floats) -> bool:
    """Whether the column's lowest value looks like a marker for missing, such as -999.

    For the highest value, `sign` is -1 and every figure is negated.
    """
    marker = float(extremes.value[index])
    count = extremes.count[index]
    if not count or sign * marker in training.real_values:
        return False
    end = training.minimum if sign > 0 else -training.maximum
    # How far it lies beyond the training range, in lengths of the training values' tail on that side.
    distance = (end - marker) / max(sign * training.center - end, training.scale)
    other_sign = marker < 0 <= end and training.rows >= guard.FEWEST_ROWS
    if NINES.fullmatch(number_text(sign * marker)):
        return distance > _MARKER_TAILS or other_sign
    # Any other marker must repeat, and stand alone with the rest of the batch far from it.
    runner_up = float(extremes.runner_up[index])
    if count < _FEWEST_VALUES or math.isinf(runner_up) or runner_up < (marker + end) / 2:
        return False
    steps = np.diff(np.unique(values[values != sign * marker]))
    return distance > 10 or (other_sign and len(steps) > 0 and runner_up - marker > 10 * np.median(steps))
