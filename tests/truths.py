"""Synthetic rows whose linear predictor is known, for every family."""

import numpy as np
import polars as pl
from scipy.special import expit

from support import fit

FAMILIES = {
    "gaussian": {"family": "gaussian"},
    "poisson": {"family": "poisson"},
    "gamma": {"family": "gamma"},
    "tweedie": {"family": "tweedie", "power": 1.5},
    "binomial": {"family": "binomial"},
}


def drawn(family, linear, random):
    """A target whose mean is the inverse link of `linear`."""
    mean = np.exp(linear)
    match family:
        case "gaussian":
            return random.normal(linear, 1)
        case "poisson":
            return random.poisson(mean).astype(float)
        case "gamma":
            return random.gamma(2, mean / 2)
        case "tweedie":
            return random.gamma(random.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    return (random.random(len(linear)) < expit(linear)).astype(float)


def table(family, truth, rows=4000, seed=0):
    """`truth` takes the columns x (0 to 39), u (0 to 1) and g (0 to 7, written as a to h)."""
    random = np.random.default_rng(seed)
    x, u, g = random.integers(0, 40, rows), random.random(rows), random.integers(0, 8, rows)
    linear = truth(x, u, g) + np.zeros(rows)
    levels = np.array(list("abcdefgh"))[g]
    return pl.DataFrame({"x": x, "u": u, "g": levels, "y": drawn(family, linear, random), "truth": linear})


def fitted(family, rows, *, numeric=("x",), categorical=(), model=None, **settings):
    columns = {"numeric": list(numeric), "categorical": list(categorical), "target": "y"}
    return fit(rows, model=FAMILIES[family] | (model or {}), **columns, **settings)


def linear_predictor(artifact, rows):
    mean = artifact.predict(rows, accept=True)["prediction"].to_numpy()
    link = artifact.model.link
    return mean if link == "identity" else np.log(mean if link == "log" else mean / (1 - mean))


def error_of(artifact, rows):
    """The mean squared distance from the truth, on the link's scale."""
    return float(np.mean((linear_predictor(artifact, rows) - rows["truth"].to_numpy()) ** 2))


def effects(artifact):
    return {effect.name: effect for effect in artifact.model.effects}
