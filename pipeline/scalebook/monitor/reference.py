"""What the gate expects of each column, from whatever the artifact holds about its training rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Distribution

# Imported constants have no range, so this many scales on each side of the center stand in for one.
_ASSUMED_SCALES = 3
# Values in a bin that reaches 0 are taken to be at least this fraction of the bin's far edge.
_NEAR_ZERO = 0.05
# On the scale of a log or logit link, an offset of 20 multiplies the prediction or its odds by 500 million.
_LARGEST_OFFSET = 20.0


@dataclass(frozen=True)
class Size:
    """The mean of log|x| over the values that are not 0. Where it is not stored, two bounds on it."""

    low: float = -math.inf
    high: float = math.inf
    deviation: float = 0.0  # of log|x|
    count: float = math.inf  # the values behind these figures


@dataclass(frozen=True)
class Reference:
    """One numeric column in the training rows."""

    column: str
    center: float
    scale: float
    minimum: float
    maximum: float
    rows: int = 0  # that had a value; 0 if the range is only assumed
    size: Size = Size()
    zero_share: float = 1.0  # at most
    missing_share: float | None = None


def references(contents: Contents) -> list[Reference]:
    """One for each numeric feature, in order."""
    rows = contents.constants.head(len(contents.numeric)).iter_rows(named=True)
    if contents.manifest.training is None:
        return [_imported(row["feature"], row["center"], row["scale"]) for row in rows]
    shapes = contents.manifest.training.distributions
    return [_trained(row, shape) for row, shape in zip(rows, shapes, strict=True)]


def missing_category_shares(contents: Contents) -> Iterator[tuple[str, float]]:
    rows = contents.manifest.rows
    for category in contents.manifest.categories:
        assert rows is not None
        counts = dict(zip(category.levels, category.counts, strict=True))
        if contents.config.scaling.missing == "mean":
            counts.pop(MISSING_LEVEL, None)
        yield category.column, 1 - sum(counts.values()) / (rows.train - rows.unused)


def offset_reference(column: str, link: str) -> Reference:
    """An attached offset was in no training row, so only what its link makes absurd is known."""
    if link == "identity":
        return Reference(column, 0, 1, -math.inf, math.inf)
    return Reference(column, 0, 1, -_LARGEST_OFFSET, _LARGEST_OFFSET, size=Size(high=0))


def _trained(row: dict[str, Any], shape: Distribution) -> Reference:
    known = Reference(
        row["feature"],
        row["center"],
        row["scale"],
        row["minimum"],
        row["maximum"],
        rows=row["count"],
        missing_share=row["missing"] / (row["missing"] + row["count"]),
    )
    if not sum(shape.counts):
        return known
    stored = shape.magnitudes
    if stored is None:
        return _from_bins(known, shape)
    size = Size(stored.mean, stored.mean, stored.deviation, stored.count)
    return replace(known, size=size, zero_share=1 - stored.count / sum(shape.counts))


def _from_bins(known: Reference, shape: Distribution) -> Reference:
    """Format 1 has no magnitudes. Each bin's edges bound those of its values."""
    edges = np.array([known.minimum, *shape.edges, known.maximum])
    shares = np.array(shape.counts) / sum(shape.counts)
    has_zero = (edges[:-1] <= 0) & (edges[1:] >= 0)
    far = np.maximum(np.abs(edges[:-1]), np.abs(edges[1:]))
    near = np.where(has_zero, _NEAR_ZERO * far, np.minimum(np.abs(edges[:-1]), np.abs(edges[1:])))
    used = far > 0
    near_logs, far_logs = np.log(near[used]), np.log(far[used])
    low = np.average(near_logs, weights=shares[used])
    # The bin around 0 may hold nothing but zeros, which do not count.
    apart = ~has_zero[used]
    high = np.average(far_logs[apart], weights=shares[used][apart]) if apart.any() else far_logs.max()
    deviation = math.sqrt(np.cov((near_logs + far_logs) / 2, aweights=shares[used], ddof=0))
    size = Size(float(low), float(high), deviation, sum(shape.counts))
    return replace(known, size=size, zero_share=float(shares[has_zero].sum()))


def _imported(column: str, center: float, scale: float) -> Reference:
    root_mean_square = math.hypot(center, scale)
    # By Cantelli's inequality, no more than this share of the values can be 0.
    zero_share = (scale / root_mean_square) ** 2
    # By Jensen's inequality, the other values' mean logarithm is at most that of their root mean square.
    high = math.log(root_mean_square / math.sqrt(max(1 - zero_share, 0.01)))
    # A column whose center is a scale or more from 0 is taken to have no longer a tail than a log-normal one.
    low = math.log(abs(center) * math.sqrt(1 - zero_share)) if abs(center) >= scale else -math.inf
    reach = _ASSUMED_SCALES * scale
    size = Size(low, high)
    return Reference(column, center, scale, center - reach, center + reach, size=size, zero_share=zero_share)
