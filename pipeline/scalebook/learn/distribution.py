"""What an artifact keeps of each numeric column's training values, for the gate and for drift."""

import numpy as np

from scalebook.arrays import Floats
from scalebook.artifact.manifest import Distribution, Magnitudes

_BINS = 10


def sample_size(columns: int) -> int:
    return min(max(2**19 // max(columns, 1), 1024), 8192)


def distribution(sample: Floats, mean: float, deviation: float) -> Distribution:
    """`mean` and `deviation` are those of all training rows, without weights."""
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
        mean=mean,
        deviation=deviation,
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
