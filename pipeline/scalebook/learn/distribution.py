"""What an artifact keeps of each numeric column's training values, for the gate and for drift."""

import numpy as np

from scalebook.artifact.manifest import Distribution, Magnitudes
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments

_BINS = 10


def sample_size(columns: int) -> int:
    return min(max(2**19 // max(columns, 1), 1024), 8192)


def distribution(
    column: str, sample: Floats, rows: int, weighted: Moments, plain: Moments, ddof: int
) -> Distribution:
    """The moments are of this column alone, over all training rows."""
    observed = sample[~np.isnan(sample)]
    distinct, counts = np.unique(observed, return_counts=True)
    below = np.cumsum(counts)
    cuts = np.empty(0, np.int64)
    if len(distinct) > 1:
        # The gap between distinct values that is nearest to each decile, so ties share a bin.
        deciles = np.arange(1, _BINS) / _BINS * below[-1]
        cuts = np.unique(np.abs(below[:-1] - deciles[:, None]).argmin(axis=1))
    middles = distinct[cuts] / 2 + distinct[cuts + 1] / 2
    return Distribution(
        column=column,
        count=int(plain.count[0]),
        missing=rows - int(plain.count[0]),
        minimum=plain.minimum[0] + 0.0,
        maximum=plain.maximum[0] + 0.0,
        center=weighted.origin[0] + 0.0,
        # An exposure may be constant, and any scale will do to judge it by.
        scale=float(np.nan_to_num(weighted.deviation(ddof)[0], posinf=0)) or abs(weighted.origin[0]) or 1.0,
        mean=plain.origin[0],
        deviation=np.sqrt(plain.squares[0] / plain.count[0]),
        edges=np.where(middles < distinct[cuts + 1], middles, distinct[cuts]).tolist(),
        counts=tuple(np.diff([0, *below[cuts], counts.sum()]).tolist()),
        magnitudes=_magnitudes(observed),
    )


def _magnitudes(observed: Floats) -> Magnitudes | None:
    logs = np.log(np.abs(np.sort(observed[observed != 0])))
    if not len(logs):
        return None
    # Logarithms differ in their last bit between processors, and the artifact's id should not.
    return Magnitudes(count=len(logs), mean=round(logs.mean(), 4), deviation=round(logs.std(), 4))
