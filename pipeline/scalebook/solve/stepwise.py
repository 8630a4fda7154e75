"""Choose the few places where a step function jumps, on a quadratic model of the loss."""

import math

import numpy as np

from scalebook.numerics.arrays import Floats, Mask


def supported_steps(gram: Floats, cross: Floats, noise: float, is_chosen: Mask) -> Mask:
    """Add, drop and move steps for as long as that lowers the deviance plus a price for each step.

    The loss is theta'G theta / 2 - c'theta, and `noise` turns twice the loss into a scaled deviance. Among k
    places, chance seldom offers more than 2 log k: the risk inflation criterion of Foster and George (1994).
    """
    price = noise * (2 * math.log(len(cross)) + 2)
    # A place with no rows on one side, or that other columns already explain, must gain nothing.
    gram = gram + np.diag(1e-9 * np.abs(gram.diagonal()) + 1e-12)
    chosen = np.flatnonzero(is_chosen).tolist()
    for _ in range(10 * len(cross)):
        before = set(chosen)
        for place in list(chosen):
            # The step is taken out, and put back wherever it does most, if it is worth its price there.
            chosen.remove(place)
            chosen += _best_addition(gram, cross, chosen, price)
        chosen += _best_addition(gram, cross, chosen, price)
        if set(chosen) == before:
            break
    return np.isin(np.arange(len(cross)), chosen)


def _best_addition(gram: Floats, cross: Floats, chosen: list[int], price: float) -> list[int]:
    explained = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen])
    slopes = cross - cross[chosen] @ explained
    curvatures = gram.diagonal() - (gram[chosen] * explained).sum(axis=0)
    gains = slopes**2 / np.maximum(curvatures, 1e-12)
    gains[chosen] = 0
    best = int(gains.argmax())
    return [best] if gains[best] > price else []
