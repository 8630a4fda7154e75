"""What an artifact keeps of each numeric column's training values, for the gate and for drift."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from scalebook.artifact.manifest import Distribution, Magnitudes
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.statistics.aggregates import column_moments

_DECILES = np.arange(1, 10) / 10


def sample_size(columns: int) -> int:
    return min(max(2**19 // max(columns, 1), 1024), 8192)


def distributions(
    columns: Mapping[int, str], sample: Floats, rows: int, weighted: Moments, plain: Moments, ddof: int
) -> Iterator[Distribution]:
    """`columns` are named by their places in the sample and the moments, which are over all training rows."""
    deviations = np.nan_to_num(weighted.deviation(ddof), posinf=0)
    log_sizes = np.log(np.abs(np.where(sample == 0, np.nan, sample)))
    of_logs = column_moments(log_sizes, None, np.isnan(log_sizes.sum(axis=1)))
    # Logarithms differ in their last bit between processors, and the artifact's id should not.
    log_means = of_logs.origin.round(4)
    log_deviations = np.sqrt(np.maximum(of_logs.squares, 0) / np.maximum(of_logs.count, 1)).round(4)
    ordered = np.sort(sample, axis=1)
    for index, column in columns.items():
        edges, counts = _bins(ordered[index, : ordered[index].searchsorted(np.nan)])
        magnitudes = None
        if nonzero := int(of_logs.count[index]):
            magnitudes = Magnitudes(count=nonzero, mean=log_means[index], deviation=log_deviations[index])
        yield Distribution(
            column=column,
            count=int(plain.count[index]),
            missing=rows - int(plain.count[index]),
            minimum=plain.minimum[index] + 0.0,
            maximum=plain.maximum[index] + 0.0,
            center=weighted.origin[index] + 0.0,
            # An exposure may be constant, and any scale will do to judge it by.
            scale=deviations[index] or abs(weighted.origin[index]) or 1.0,
            mean=plain.origin[index],
            deviation=math.sqrt(plain.squares[index] / plain.count[index]),
            edges=tuple(edges),
            counts=tuple(counts),
            magnitudes=magnitudes,
        )


def _bins(ordered: Floats) -> tuple[list[float], list[int]]:
    """The edges, and the counts between them. An edge is in the gap nearest a decile, so ties share a bin."""
    gaps = (ordered[1:] != ordered[:-1]).nonzero()[0] + 1
    nearest = (gaps[:-1] + gaps[1:]).searchsorted(2 * _DECILES * len(ordered))
    cuts = sorted(set(gaps[nearest].tolist())) if len(gaps) else []
    edges = [_between(ordered.item(cut - 1), ordered.item(cut)) for cut in cuts]
    return edges, [stop - start for start, stop in pairwise([0, *cuts, len(ordered)])]


def _between(below: float, above: float) -> float:
    middle = below / 2 + above / 2
    return middle if middle < above else below
