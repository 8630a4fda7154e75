"""Refuse a training column whose lowest or highest value is a marker for missing, such as -999."""

import re
from collections.abc import Sequence

import numpy as np

from scalebook.errors import DataError
from scalebook.monitor.gate import NINES
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.phrases import listed, number_text

_FEWEST_REPEATS = 3
_MANY_VALUES = 20  # Among fewer distinct values, such as sums insured, one may well stand alone.
_CODE = re.compile(r"([1-9])\1{2,}|9{2,}[0-8]")  # such as 8888 or 997
_LARGEST_INTEGERS = {2**bits - 1 for bits in (8, 15, 16, 31, 32)}
_HUGE = 1e18


def refuse_markers(
    columns: Sequence[str], sample: Floats, moments: Moments, real_values: Sequence[float]
) -> None:
    """The extremes are those of all training rows. A sample of them stands for the other values."""
    by_column = zip(columns, sample, moments.minimum, moments.maximum, strict=True)
    markers = [
        (column, number_text(marker))
        for column, values, lowest, highest in by_column
        for marker in markers_among(values, float(lowest), float(highest), real_values)
    ]
    if markers:
        numbers = ", ".join(dict.fromkeys(marker for _, marker in markers))
        raise DataError(
            "the training rows have what looks like a marker for missing, far from the column's other "
            f"values: {listed(f'{marker} in {column}' for column, marker in markers)}",
            f"Declare it with data.missing_values = [{numbers}] or, if it is a real value, with "
            f"data.real_values = [{numbers}]. data.missing_in declares it for one column.",
        )


def markers_among(
    values: Floats, lowest: float, highest: float, real_values: Sequence[float] = ()
) -> list[float]:
    """Those of a column's two extremes that look like markers."""
    return [
        _as_written(extreme)
        for sign, extreme in ((1, lowest), (-1, highest))
        if _is_marker(sign, extreme, values) and not _is_among(extreme, real_values)
    ]


def _as_written(value: float) -> float:
    """A Float32 -999.9 has been widened."""
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    return float(str(narrow)) if float(narrow) == value and not value.is_integer() else value


def _is_among(value: float, numbers: Sequence[float]) -> bool:
    return value in numbers or _as_written(value) in numbers


def _is_nines(value: float) -> bool:
    return bool(NINES.fullmatch(number_text(_as_written(value))))


def _is_marker(sign: int, extreme: float, values: Floats) -> bool:
    """These are the gate's distances. For the highest value `sign` is -1, and every figure is negated."""
    is_nines = abs(extreme) % 100 >= 99 and _is_nines(extreme)
    if not (is_nines or extreme.is_integer()):
        return False
    repeats = np.count_nonzero(values == extreme)
    if is_nines:
        # One 999 may be real. One -999 among values that are nothing like it hardly is.
        is_suspect = extreme < 0 or (repeats > 1 and not _ends_like_the_others(extreme, values))
    else:
        is_suspect = repeats >= _FEWEST_REPEATS and _looks_like_a_code(extreme)
    if not is_suspect:
        return False
    others = sign * values[(values != extreme) & ~np.isnan(values)]
    # A column may have two markers, such as -999 and -99.
    while is_nines and len(others) and _is_nines(float(sign * others.min())):
        others = others[others > others.min()]
    if len(others) < FEWEST_ROWS // 2 or others.min() == others.max():
        return False
    end, gap = others.min(), others.min() - sign * extreme
    distance = gap / max(others.mean() - end, others.std())
    has_other_sign = extreme < 0 <= end and sign > 0 and len(others) >= FEWEST_ROWS
    if is_nines:
        return bool(distance > 3 or has_other_sign)
    if distance <= 10 and not has_other_sign:
        return False
    steps = np.diff(np.unique(others))
    # A -1 below values that come down to 0 is only their neighbour, however fine their steps are.
    stands_apart = distance > 10 or (gap > 10 * np.median(steps) and distance > 0.5)
    return bool(len(steps) >= _MANY_VALUES and stands_apart)


def _looks_like_a_code(value: float) -> bool:
    """A round number that repeats far above the rest is usually a limit, such as a sum insured."""
    if not value.is_integer():
        return False
    return value < 0 or value >= _HUGE or value in _LARGEST_INTEGERS or bool(_CODE.fullmatch(f"{value:.0f}"))


def _ends_like_the_others(nines: float, values: Floats) -> bool:
    """A price of 99.99 among prices such as 4.99, or of 999 among prices such as 49."""
    others = values[np.isfinite(values) & (values != nines)]
    unit = 10 if nines.is_integer() else 1
    ends_alike = np.abs(others % unit - nines % unit) < 0.001
    return bool(np.count_nonzero(ends_alike) > 0.8 * len(others))
