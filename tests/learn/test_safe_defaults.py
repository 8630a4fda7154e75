"""Data on which the textbook method gives a confident wrong answer."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from support import fit, original
from truths import FAMILIES, drawn


def with_a_typo(family, seed, times=100):
    random = np.random.default_rng(seed)
    v, c = random.normal(30000, 10000, 500), random.normal(0, 1, 500)
    linear = 2e-5 * v + 0.7 * c - 0.6
    y = random.normal(linear, 0.3) if family == "gaussian" else drawn(family, linear, random)
    v[7] *= times
    return pl.DataFrame({"v": v, "c": c, "y": y})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [{}, {"penalty": "cv"}, {"l1_ratio": 1}])
@pytest.mark.parametrize("family", FAMILIES)
def test_one_typo_does_not_flatten_the_other_slopes(family, model, seed, logged):
    if model and family != "gaussian":
        model = model | {"folds": 5, "grid": [100, 1, 0.1, 0.01, 0.001]}
    columns = {"numeric": ["v", "c"], "target": "y", "model": FAMILIES[family] | model}
    clean = original(fit(with_a_typo(family, seed, times=1), **columns))
    assert "far from" not in logged()
    assert original(fit(with_a_typo(family, seed), **columns))["c"] == pytest.approx(clean["c"], abs=0.1)
    assert clean["c"] == pytest.approx(0.7, abs=0.25)
    assert "v has a training value that is far from the others" in logged()


@pytest.mark.parametrize("model", [{"family": "tweedie", "power": 1.5}, {"family": "tweedie", "power": 1.9}])
def test_a_tweedie_rate_is_the_losses_over_the_exposure(model):
    rows = {"years": [0.25] * 4 + [1] * 8, "loss": [400.5, 0, 0, 0, 400.5] + [0] * 7}
    artifact = fit(rows, numeric=[], target="loss", exposure="years", model=model)
    assert artifact.predict_record({"years": 1}) == pytest.approx(801 / 9, rel=1e-10)


def test_so_is_a_gamma_rate_in_each_level():
    rows = {"g": list("aabb"), "years": [0.25, 1, 0.5, 2], "loss": [400, 100, 50, 950]}
    model = {"family": "gamma", "penalty": 0}
    artifact = fit(rows, categorical=["g"], target="loss", exposure="years", model=model)
    assert [artifact.predict_record({"g": level, "years": 1}) for level in "ab"] == pytest.approx([400, 400])


@pytest.mark.parametrize("unit", [1, 250.0])
def test_overdispersed_counts_get_pearsons_dispersion_and_the_table_says_so(unit):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    y = unit * random.poisson(5 * np.exp(0.3 * x) * random.gamma(1, 1, 600))
    table = fit({"x": x, "y": y}, target="y", model={"family": "poisson", "penalty": 0}).coefficients()
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(scale="X2", tol=1e-12)
    assert table["std_error"].to_numpy() == pytest.approx(peer.bse, rel=1e-6)
    assert "Pearson's dispersion" in table["note"][0]


@pytest.mark.parametrize(("family", "knots"), [("gaussian", 5), ("gaussian", 8), ("poisson", 7)])
def test_splines_of_longitude_and_latitude_can_be_multiplied_without_a_penalty(family, knots):
    random = np.random.default_rng(0)
    east, north = random.normal(4.4, 0.7, 3000), random.normal(50.7, 0.3, 3000)
    y = drawn(family, 0.5 * np.sin(east) * np.cos(3 * north), random)
    spline = {"spline": "cubic", "knots": knots}

    def predicted(rows):
        settings = {"interactions": [["east", "north"]], "features": {"east": spline, "north": spline}}
        model = {"family": family, "penalty": 0}
        artifact = fit(rows, numeric=["east", "north"], target="y", model=model, **settings)
        return artifact.predict(rows)["prediction"].to_numpy()

    centered = predicted(pl.DataFrame({"east": east - 4.4, "north": north - 50.7, "y": y}))
    assert predicted(pl.DataFrame({"east": east, "north": north, "y": y})) == pytest.approx(
        centered, abs=1e-7
    )
