"""The least-squares problem on the standardized scale, from a summary alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalebook.arrays import Floats, Mask
from scalebook.config import Scaling
from scalebook.learn.constants import statistics
from scalebook.learn.products import Term
from scalebook.learn.summary import Summary


@dataclass(frozen=True)
class Equations:
    """Covers the features that vary in these rows, which `used` marks among all features."""

    used: Mask
    terms: list[Term]  # those features, then the target
    center: Floats
    scale: Floats
    mean: Floats  # of (x - center) / scale: what rounding the centers left over
    response_center: float
    gram: Floats
    cross: Floats
    deviation: float  # of the response

    @classmethod
    def of(cls, summary: Summary, terms: Sequence[Term], scaling: Scaling) -> "Equations":
        assert summary.products is not None
        found = statistics(summary, terms, scaling.ddof)
        c_y, s_y = found.response(scaling)
        # A constant response leaves nothing to explain: every slope is 0, at any scale.
        used = found.varies[:-1] & found.varies[-1]
        kept = [*np.flatnonzero(used), len(terms) - 1]
        center, scale = found.center[kept], np.append(found.scale[kept[:-1]], s_y if found.varies[-1] else 1)
        own = [terms[index] for index in kept]
        products = summary.products.about(own, center)
        products /= products[0, 0]
        mean = products[0, 1:] / scale
        covariance = products[1:, 1:] / scale / scale[:, None] - np.outer(mean, mean)
        covariance = (covariance + covariance.T) / 2
        gram, deviation = (
            np.ascontiguousarray(covariance[:-1, :-1]),
            float(np.sqrt(max(covariance[-1, -1], 0))),
        )
        return cls(used, own, center, scale, mean, c_y, gram, covariance[:-1, -1].copy(), deviation)

    def intercept(self, slopes: Floats) -> float:
        level = (self.center[-1] - self.response_center) / self.scale[-1]
        return float(level + (self.mean[-1] - slopes @ self.mean[:-1]))

    def for_all_features(self, slopes: Floats) -> Floats:
        every = np.zeros((*slopes.shape[:-1], len(self.used)))
        every[..., self.used] = slopes
        return every

    def squared_errors(self, path: Floats, held_out: Summary) -> tuple[Floats, float]:
        """Each model's weighted mean squared error on other rows, in original units; and their weight."""
        assert held_out.products is not None
        products = held_out.products.about(self.terms, self.center)
        # A residual is a combination of the columns 1, x - center and y - center.
        level = self.mean[-1] - path @ self.mean[:-1]
        residual = np.column_stack([-level, -path / self.scale[:-1], np.full(len(path), 1 / self.scale[-1])])
        residual *= self.scale[-1]
        weight = float(products[0, 0])
        return np.maximum(((residual @ products) * residual).sum(axis=1) / weight, 0), weight
