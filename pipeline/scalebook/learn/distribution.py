"""What an artifact keeps of each numeric column's training values, for the gate and for drift."""

from collections.abc import Iterator, Mapping

import numpy as np

from scalebook.artifact.manifest import Distribution, Magnitudes
from scalebook.numerics.arrays import Floats, Integers
from scalebook.numerics.moments import Moments

_BINS = 10


def sample_size(columns: int) -> int:
    return min(max(2**19 // max(columns, 1), 1024), 8192)


def distributions(
    columns: Mapping[int, str], sample: Floats, rows: int, weighted: Moments, plain: Moments, ddof: int
) -> Iterator[Distribution]:
    """`columns` are named by their places in the sample and the moments, which are over all training rows."""
    deviations = np.nan_to_num(weighted.deviation(ddof), posinf=0)
    for index, column in columns.items():
        ordered = np.sort(sample[index][~np.isnan(sample[index])])
        edges, counts = _bins(ordered)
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
            deviation=np.sqrt(plain.squares[index] / plain.count[index]),
            edges=edges.tolist(),
            counts=tuple(counts.tolist()),
            magnitudes=_magnitudes(ordered),
        )


def _bins(ordered: Floats) -> tuple[Floats, Integers]:
    """Each edge is in the gap between distinct values that is nearest to a decile, so ties share a bin."""
    cuts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(cuts):
        deciles = np.arange(1, _BINS) / _BINS * len(ordered)
        cuts = np.unique(cuts[np.abs(cuts - deciles[:, None]).argmin(axis=1)])
    below, above = ordered[cuts - 1], ordered[cuts]
    middles = below / 2 + above / 2
    return np.where(middles < above, middles, below), np.diff([0, *cuts, len(ordered)])


def _magnitudes(ordered: Floats) -> Magnitudes | None:
    logs = np.log(np.abs(ordered[ordered != 0]))
    if not len(logs):
        return None
    # Logarithms differ in their last bit between processors, and the artifact's id should not.
    return Magnitudes(count=len(logs), mean=round(logs.mean(), 4), deviation=round(logs.std(), 4))
