"""A fit is refused for having no finite optimum when that is so, and only then."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit

import scalebook as sb
from support import fit, original

LOGISTIC = {"family": "binomial", "penalty": 0}


def long_tailed(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(0, 4, 2000)
    return x, (random.random(2000) < expit(x - 1)).astype(float)


def one_pair_swapped():
    y = np.arange(20_000) >= 10_000
    y[[9_999, 10_000]] = True, False
    return np.arange(20_000.0) - 10_000, y.astype(float)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("x", "y"), [long_tailed(11), one_pair_swapped()])
def test_extreme_values_are_no_separation(x, y):
    theirs = sm.Logit(y, sm.add_constant(x)).fit(disp=False, maxiter=200).params
    ours = original(fit({"x": x, "y": y}, target="y", model=LOGISTIC))
    np.testing.assert_allclose(list(ours.values()), theirs, rtol=1e-6)


def test_values_too_extreme_to_solve_for_are_named():
    with pytest.raises(sb.DataError, match=r"(?s)x separates the outcomes, or has extreme values.*clip"):
        fit(dict(zip("xy", long_tailed(3), strict=True)), target="y", model=LOGISTIC)


def test_rates_that_are_far_apart_are_no_separation():
    rows = {"g": ["a", "a", "b", "b"], "y": [1, 3, 1e9, 3e9]}
    artifact = fit(rows, categorical=["g"], target="y", model={"family": "poisson", "penalty": 0})
    assert original(artifact)["g=b"] == pytest.approx(np.log(1e9), rel=1e-6)  # Sums of 4e9 round by 1e-6.


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_number_that_settles_some_rows_has_no_optimum(family, rows):
    random = np.random.default_rng(0)
    x = random.random(rows) * (np.arange(rows) % 5 == 0)
    data = {"x": x, "z": random.normal(size=rows), "y": random.integers(0, 2, rows) * (x == 0)}
    with pytest.raises(sb.DataError, match="x separates the outcomes"):
        fit(data, numeric=["x", "z"], target="y", model={"family": family, "penalty": 0})


def by_level(claims_in_a):
    random = np.random.default_rng(0)
    g = np.repeat(list("abcd"), 100)
    y = np.where(g == "a", np.arange(400) < claims_in_a, random.integers(0, 2, 400))
    return pl.DataFrame({"g": g, "x": random.normal(size=400), "y": y})


@pytest.mark.parametrize("penalty", [0, 0.01, "cv"])
@pytest.mark.parametrize("family", [{"family": "binomial"}, {"family": "tweedie", "power": 1.5}])
def test_an_unpenalised_level_without_claims_is_named(family, penalty):
    model = family | {"penalty": penalty, "unpenalised": ["g"]}
    with pytest.raises(sb.DataError, match="y is always 0 in the level g=a"):
        fit(by_level(0), numeric=["x"], categorical=["g"], target="y", model=model)


def test_one_claim_in_an_unpenalised_level_does_not_choose_the_penalty():
    model = {"family": "tweedie", "power": 1.5, "unpenalised": ["g"], "folds": 5}
    with pytest.raises(sb.DataError, match="one of the folds learns from: y is always 0 in the level g=a"):
        fit(by_level(1), numeric=["x"], categorical=["g"], target="y", model=model)


def test_an_unpenalised_number_that_separates_is_named():
    rows = {"x": range(6), "z": [1, 3, 2, 2, 1, 4], "y": [0, 0, 0, 1, 1, 1]}
    with pytest.raises(sb.DataError, match="x separates the outcomes"):
        fit(rows, numeric=["x", "z"], target="y", model=LOGISTIC | {"penalty": 0.1, "unpenalised": ["x"]})


@pytest.mark.parametrize("penalty", [0, 1e-4])
def test_an_optimum_whose_prediction_overflows_names_the_column(penalty):
    x = np.append(np.linspace(0, 4, 4000), 900)
    rows = {"x": x, "y": np.exp(np.minimum(2 * x, 8))}
    with pytest.raises(sb.DataError, match=r"more than Float64 can hold .* of x"):
        fit(rows, target="y", model={"family": "gamma", "penalty": penalty})
