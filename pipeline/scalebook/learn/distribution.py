"""What an artifact keeps of each numeric column's training values, for the gate and for drift."""

from collections.abc import Iterator, Mapping

import numpy as np

from scalebook.artifact.manifest import Distribution, Magnitudes
from scalebook.numerics.arrays import Floats, Integers
from scalebook.numerics.moments import Moments
from scalebook.statistics.aggregates import code_counts, column_moments

_BINS = 10
_DECILES = np.arange(1, _BINS) / _BINS


def sample_size(columns: int) -> int:
    return min(max(2**19 // max(columns, 1), 1024), 8192)


def distributions(
    columns: Mapping[int, str], sample: Floats, rows: int, weighted: Moments, plain: Moments, ddof: int
) -> Iterator[Distribution]:
    """`columns` are named by their places in the sample and the moments, which are over all training rows."""
    deviations = np.nan_to_num(weighted.deviation(ddof), posinf=0)
    log_sizes = np.log(np.abs(np.where(sample == 0, np.nan, sample)))
    of_logs = column_moments(log_sizes, None, np.isnan(log_sizes.sum(axis=1)))
    edges, counts = _bins(sample)
    for index, column in columns.items():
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
            edges=edges[index].tolist(),
            counts=counts[index, : len(edges[index]) + 1].tolist(),
            magnitudes=_magnitudes(of_logs, index),
        )


def _bins(sample: Floats) -> tuple[list[Floats], Integers]:
    """Each column's edges, and a row of its counts. One call counts them all, since each call is slow."""
    edges, codes = [], [np.empty(0, np.int32)]
    for index, values in enumerate(np.sort(sample, axis=1)):
        observed = values[: values.searchsorted(np.nan)]
        edges.append(_edges(observed))
        codes.append((index * _BINS + edges[-1].searchsorted(observed)).astype(np.int32))
    return edges, code_counts(np.concatenate(codes), _BINS * len(sample)).reshape(-1, _BINS)


def _edges(ordered: Floats) -> Floats:
    """Each is in the gap between distinct values that is nearest to a decile, so ties share a bin."""
    cuts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(cuts):
        halfway = (cuts[:-1] + cuts[1:]) / 2
        cuts = cuts[sorted(set(halfway.searchsorted(_DECILES * len(ordered)).tolist()))]
    below, above = ordered[cuts - 1], ordered[cuts]
    middles = below / 2 + above / 2
    return np.where(middles < above, middles, below)


def _magnitudes(of_logs: Moments, index: int) -> Magnitudes | None:
    count = int(of_logs.count[index])
    if not count:
        return None
    mean, deviation = of_logs.origin[index], np.sqrt(max(of_logs.squares[index], 0) / count)
    # Logarithms differ in their last bit between processors, and the artifact's id should not.
    return Magnitudes(count=count, mean=round(mean, 4), deviation=round(deviation, 4))
