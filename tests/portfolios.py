"""A synthetic portfolio with something for every step to do, and designs for it."""

from dataclasses import replace
from functools import cache
from itertools import pairwise, product

import numpy as np
import polars as pl
from hypothesis import strategies as st

import scalebook as sb
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.conversion import with_equation
from scalebook.artifact.storing import stored
from scalebook.design import nodes
from scalebook.design.design import Factor, Feature
from support import case, fit

NUMERIC = ["age", "mileage", "value", "power", "size", "debt"]
EVERY_STEP = {
    "numeric": NUMERIC,
    "categorical": ["region", "brand"],
    "interactions": [["power", "region"]],
    "missing": "mean",
    "reading": {"missing_values": [-200, "?"]},
    "features": {
        "age": {"bands": [25, 35, 60]},
        "mileage": {"missing": "median", "flag_missing": True, "clip": [100, 50000], "function": "log"},
        "value": {"spline": "cubic", "knots": 4, "method": "robust"},
        "power": {"function": "sqrt", "spline": "linear", "knots": [8], "missing": 50},
        "size": {"function": "log1p", "method": "minmax"},
        "debt": {"by": "region"},
        "brand": {"pool_below": 40, "unseen": "other"},
    },
}


def claims(rows=1000, seed=0):
    random = np.random.default_rng(seed)
    age, mileage = random.integers(18, 80, rows).astype(float), random.lognormal(9, 0.8, rows).round(1)
    region, years = random.choice(["city", "north", "south"], rows), random.uniform(0.1, 1, rows).round(2)
    brands = ["20", *(f"b{number}" for number in range(1, 18))]
    brand = random.choice(brands, rows, p=(shares := 1 / np.arange(1, 19) ** 1.5) / shares.sum())
    linear = -0.6 + 0.5 * (age < 25) + 0.3 * (np.log(mileage) - 9) + 0.4 * (region == "city")
    count = random.poisson(years * np.exp(linear))
    table = {
        "id": np.arange(rows) + seed * rows,
        "age": np.where(np.arange(rows) % 23 == 3, np.nan, age),
        "mileage": np.where(np.arange(rows) % 17 == 5, np.nan, mileage),
        "value": random.lognormal(10, 0.5, rows).round(-2),
        "power": random.integers(30, 150, rows).astype(float),
        "size": random.poisson(3, rows).astype(float),
        "debt": random.normal(5, 1, rows) * np.where(region == "city", 3, 1),
        "region": region,
        "brand": brand,
        "years": years,
        "w": random.uniform(0.5, 2, rows),
        "fold": random.integers(0, 3, rows),
        "claims": count,
        "lapsed": (random.random(rows) < 1 / (1 + np.exp(-linear))).astype(int),
        "cost": random.gamma(5, 100 * np.exp(linear) / 5),
        "amount": random.gamma(2 * count, 50),
    }
    return pl.DataFrame(table, nan_to_null=True)


@st.composite
def designs(draw):
    """Keywords for `fit`. Any of them can be learned from `claims`, and applied to other seeds of it."""
    numeric = draw(st.lists(st.sampled_from(NUMERIC[:4]), min_size=1, max_size=3, unique=True))
    shapes = [
        {},
        {"bands": 4},
        {"spline": "linear", "knots": 2},
        {"spline": "cubic", "knots": 4},
        {"by": "region"},
    ]
    features = {}
    for name in numeric:
        features[name] = {
            "method": draw(st.sampled_from(["standard", "robust", "minmax"])),
            "missing": draw(st.sampled_from(["mean", "median", 40])),
            "function": draw(st.sampled_from([None, "log", "log1p", "sqrt"])),
            "clip_quantiles": draw(st.sampled_from([None, [0.05, 0.9]])),
            "flag_missing": name in ("age", "mileage") and draw(st.booleans()),
            **draw(st.sampled_from(shapes)),
        }
    interacts = draw(st.booleans())
    if interacts or any("spline" in steps for steps in features.values()):
        # A hinge, or a product with a dummy, is 0 in most rows and has no interquartile range.
        features = {name: steps | {"method": "standard"} for name, steps in features.items()}
    return {
        "numeric": numeric,
        "categorical": ["region", "brand"],
        "interactions": [[numeric[0], "region"]] * interacts,
        "reference": draw(st.sampled_from([{}, "largest"])),
        "dummies": draw(st.sampled_from(["standard", "none"])),
        "features": features
        | {"brand": {"pool_below": draw(st.sampled_from([12, 0.05])), "unseen": "other"}},
    }


@cache
def belgian():
    """Claim frequency on a real portfolio."""
    return fit(
        case("insurance/beMTPL97.parquet"),
        split={"method": "key", "key": "id"},
        numeric=["ageph", "power", "agec", "bm"],
        categorical=["coverage", "fuel", "postcode"],
        interactions=[["bm", "fuel"]],
        target="nclaims",
        exposure="expo",
        features={
            "ageph": {"spline": "cubic", "knots": 5},
            "power": {"clip_quantiles": [0.01, 0.99], "function": "log"},
            "agec": {"bands": [2, 6, 12]},
            "postcode": {"pool_below": 700, "unseen": "other"},
        },
        model={"family": "poisson", "penalty": 1e-4},
    )


def tariff_of(*models, **terms):
    paths = [f"model-{place}.parquet" for place in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        model.save(path)
    sb.combine({"tariff": {"models": paths, **terms}}, output="tariff.parquet")
    return sb.load("tariff.parquet")


def _bands(value, edges):
    labels = [f"[{low:g},{high:g})" for low, high in pairwise([-np.inf, *edges, np.inf])]
    return nodes.Band(value, tuple(map(float, edges))), labels


@cache
def with_tables(edges=12, pair_edges=3):
    """A model of `claims` with random slopes: bands beside a slope, and three kinds of pair.

    Ages may be missing. A power must have a logarithm.
    """
    numeric, features = ["age", "power", "debt"], {"power": {"function": "log", "missing": "error"}}
    columns = {
        "numeric": numeric,
        "categorical": ["region", "brand"],
        "target": "claims",
        "exposure": "years",
    }
    plain = fit(
        claims(2000),
        features=features,
        missing="mean",
        model={"family": "poisson", "penalty": 0.01},
        **columns,
    )
    age, power = nodes.Value("age"), nodes.Value("power")
    checked_power = nodes.Sum((1.0, 0.0), (power, nodes.Function(power, "log")))
    coarse = {factor.name: (factor.code, factor.levels) for factor in plain.design.factors}
    coarse["age"] = _bands(age, np.linspace(20, 75, pair_edges))
    coarse["power"] = _bands(checked_power, np.linspace(40.1, 140.1, pair_edges))
    tables = {"age": _bands(age, np.linspace(19, 79, edges))}
    for left, right in (("age", "region"), ("power", "age"), ("region", "brand")):
        (left_code, rows), (right_code, across) = coarse[left], coarse[right]
        labels = list(map(":".join, product(rows, across)))
        tables[f"{left}:{right}"] = nodes.Cell(left_code, right_code, len(across)), labels
    random, factors, dummies = np.random.default_rng(0), [], []
    for name, (code, labels) in tables.items():
        factors.append(Factor(name, code, tuple(labels), reference=1))
        for value, label in enumerate(labels):
            share, dummy = 1 / len(labels), nodes.Indicator(code, value)
            dummy = nodes.Fill(dummy, nodes.Constant(share)) if "age" in name else dummy
            constants = (share, random.uniform(0.5, 1)) if value % 5 else (0.0, 1.0)
            dummies += [Feature(f"{name}={label}", dummy, *constants, name, label)] * (value != 1)
    design = replace(
        plain.design, factors=(*plain.design.factors, *factors), features=(*plain.design.features, *dummies)
    )
    facts = {name: getattr(plain.manifest, name) for name in ("rows", "training", "categories")}
    counts = {"count": [2000] * (len(design.features) + 1), "missing": [0] * (len(design.features) + 1)}
    slopes = np.append(plain.design.model.slopes, random.normal(0, 0.1, len(dummies)))
    model = plain.model.model_dump(
        include={"origin", "link", "family", "exposure", "highest_rate", "intercept"}
    )
    return Artifact.sealed(
        *with_equation(*stored(design, plain.config, counts, **facts), slopes=slopes, **model)
    )
