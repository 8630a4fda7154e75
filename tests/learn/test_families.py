"""Poisson, gamma, Tweedie and logistic fits, against glum and statsmodels."""

import glum
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import scalebook as sb
from portfolios import claims
from support import fit, original

COLUMNS = {
    "numeric": ["age", "mileage", "power"],
    "categorical": ["region", "brand"],
    "missing": "mean",
    "weight": "w",
    "features": {"mileage": {"function": "log"}, "brand": {"pool_below": 60, "unseen": "other"}},
}
# The config's keys, the target, whether there is an exposure, then glum's family and statsmodels'.
FAMILIES = {
    "gaussian": ({}, "cost", False, "normal", sm.families.Gaussian()),
    "poisson": ({}, "claims", True, "poisson", sm.families.Poisson()),
    "gamma": ({}, "cost", False, "gamma", sm.families.Gamma(sm.families.links.Log())),
    "tweedie": (
        {"power": 1.4},
        "amount",
        True,
        glum.TweedieDistribution(1.4),
        sm.families.Tweedie(var_power=1.4),
    ),
    "binomial": ({}, "lapsed", False, "binomial", sm.families.Binomial()),
}
DATA = claims(2000)


def fitted(family, data=DATA, **model):
    keys, target, has_exposure = FAMILIES[family][:3]
    exposure = "years" if has_exposure else None
    return fit(data, target=target, exposure=exposure, model={"family": family, **keys, **model}, **COLUMNS)


def for_peers(family):
    """The target, the weights and the offset. A Tweedie model is of the rate, weighted by the exposure."""
    target, weights, years = (DATA[name].to_numpy() for name in (FAMILIES[family][1], "w", "years"))
    if family == "tweedie":
        return target / years, weights * years, None
    return target, weights, np.log(years) if FAMILIES[family][2] else None


@pytest.mark.parametrize(("l1_ratio", "unpenalised"), [(0, []), (1, []), (0.5, ["power", "region"])])
@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients_equal_glums(family, l1_ratio, unpenalised):
    penalty = {"gaussian": 1.5, "tweedie": 0.4}.get(family, 0.012)
    artifact = fitted(family, penalty=penalty, l1_ratio=l1_ratio, unpenalised=unpenalised)
    z = artifact.transform(DATA)[list(artifact.features)].to_numpy()
    factors = np.array([feature.column not in unpenalised for feature in artifact.design.features], float)
    peer = glum.GeneralizedLinearRegressor(
        family=FAMILIES[family][3],
        link=artifact.model.link,
        alpha=penalty,
        l1_ratio=l1_ratio,
        P1=factors,
        P2=factors,
        gradient_tol=1e-11,
        max_iter=1000,
    ).fit(z, *for_peers(family))
    ours = artifact.coefficients()["standardized"].to_numpy()
    np.testing.assert_allclose(ours, [peer.intercept_, *peer.coef_], rtol=1e-7, atol=1e-8)
    assert (ours[1:] == 0).tolist() == (peer.coef_ == 0).tolist()
    assert (ours == 0).any() == (l1_ratio > 0)
    assert artifact.model.kkt_residual < 1e-9


@pytest.mark.parametrize("family", FAMILIES)
def test_standard_errors_and_scores_equal_statsmodels(family):
    artifact = fitted(family, penalty=0)
    table, (target, weights, offset) = artifact.coefficients(), for_peers(family)
    z = artifact.transform(DATA)[list(artifact.features)].to_numpy()
    x = sm.add_constant(z * table["scale"][1:].to_numpy() + table["center"][1:].to_numpy())
    peer = sm.GLM(target, x, FAMILIES[family][4], offset, var_weights=weights)
    result = peer.fit(tol=1e-13, tol_criterion="params", use_t=family == "gaussian")
    np.testing.assert_allclose(table["original"], result.params, rtol=1e-7)
    np.testing.assert_allclose(table["std_error"], result.bse, rtol=1e-6)
    np.testing.assert_allclose(table["lower", "upper"], result.conf_int(), rtol=1e-6)
    means = result.fittedvalues * (DATA["years"].to_numpy() if family == "tweedie" else 1)
    np.testing.assert_allclose(artifact.predict(DATA)["prediction"], means, rtol=1e-8)
    scores = artifact.evaluate(DATA)
    expected = np.array([result.deviance, result.null_deviance]) / weights.sum()
    assert [scores["deviance"], scores["null_deviance"]] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_the_error_curve_equals_a_refit_in_every_fold(family):
    data = DATA[:900]
    weights = data["w"] * (data["years"] if family == "tweedie" else 1)
    curve = fitted(family, data, l1_ratio=1, folds="fold").model.cv
    assert len(curve.penalty) == 100
    for index in (0, 30, 99):
        total = 0.0
        for fold in range(3):
            refit = fitted(
                family, data.filter(pl.col("fold") != fold), l1_ratio=1, penalty=curve.penalty[index]
            )
            total += (
                refit.evaluate(data.filter(fold=fold))["deviance"]
                * weights.filter(data["fold"] == fold).sum()
            )
        assert curve.deviance[index] == pytest.approx(total / weights.sum(), rel=1e-6)


def test_exposure_makes_a_rate_and_a_row_without_any_counts_for_nothing():
    options = {"target": "y", "exposure": "e", "model": {"family": "poisson", "penalty": 1e3, "l1_ratio": 1}}
    artifact = fit({"x": [1, 2, 900], "y": [2, 4, 0], "e": [1, 2, 0]}, **options)
    assert artifact.predict_record({"x": 1, "e": 1}) == pytest.approx(2, rel=1e-14)
    assert artifact.constants["center"][0] == 1.5
    with pytest.raises(sb.DataError, match="has a claim in a row with no exposure: row 3"):
        fit({"x": [1, 2, 3], "y": [2, 4, 1], "e": [1, 2, 0]}, **options)


def test_separated_outcomes_are_refused_without_a_penalty():
    data = {"x": [0, 1, 2, 3], "y": [0, 0, 1, 1]}
    with pytest.raises(sb.DataError, match=r"no finite optimum.*x separates the outcomes"):
        fit(data, target="y", model={"family": "binomial", "penalty": 0})
    assert original(fit(data, target="y", model={"family": "binomial", "penalty": 1e-6}))["x"] > 10


@pytest.mark.parametrize("model", [{"family": "poisson"}, {"family": "tweedie", "power": 1.5}])
@pytest.mark.parametrize("reference", ["a", "b"])
def test_a_level_without_claims_is_refused_without_a_penalty(model, reference):
    data, options = (
        {"c": list("aabb"), "y": [0, 0, 3, 5]},
        {"categorical": ["c"], "reference": {"c": reference}},
    )
    with pytest.raises(sb.DataError, match="y is always 0 in the level c=a"):
        fit(data, target="y", model=model | {"penalty": 0}, **options)


@pytest.mark.parametrize(("family", "value"), [("gamma", 0), ("poisson", -1), ("binomial", 2)])
def test_a_target_outside_the_family_is_refused(family, value):
    with pytest.raises(sb.DataError, match=f"a {family} model cannot have: row 2"):
        fit({"x": [1, 2, 3], "y": [1, value, 1]}, target="y", model={"family": family, "penalty": 1})


def test_each_form_of_a_binomial_target_gives_one_fit():
    x, y, model = [1, 1, 1, 2, 2, 4, 4, 4], [0, 0, 1, 0, 1, 0, 1, 1], {"family": "binomial", "penalty": 0}
    expected = pytest.approx(original(fit({"x": x, "y": y}, target="y", model=model)), rel=1e-12)
    assert original(fit({"x": x, "y": list(map(bool, y))}, target="y", model=model)) == expected
    words = ["Lapsed" if lapsed else "Renewed" for lapsed in y]
    assert original(fit({"x": x, "y": words}, target="y", positive="Lapsed", model=model)) == expected
    shares = {"x": [1, 2, 4], "y": [1 / 3, 1 / 2, 2 / 3], "n": [3, 2, 3]}
    assert original(fit(shares, target="y", weight="n", model=model)) == expected


def test_a_row_of_weight_zero_counts_for_nothing():
    options = {"target": "y", "weight": "w", "model": {"penalty": 0}}
    ours = fit({"x": [1, 2, 3], "y": [2.0, 4.0, float("inf")], "w": [1, 1, 0]}, **options)
    assert original(ours) == pytest.approx({"(Intercept)": 0, "x": 2})


def test_cross_validation_chooses_among_the_penalties_that_it_can_solve():
    year = np.arange(2000, 2025.0)
    trend = (year - 2012) ** 3 / 100 + np.random.default_rng(0).normal(0, 0.01, 25)
    data = {"a": year, "b": year**2, "c": year**3, "y": trend}
    artifact = fit(data, numeric=list("abc"), target="y", model={"l1_ratio": 1, "folds": 5})
    assert artifact.model.penalty in artifact.model.cv.penalty
    assert artifact.model.kkt_residual < 1e-9


def test_a_model_without_slopes_says_so(logged):
    fit(claims(200), numeric=["power"], target="cost", model={"l1_ratio": 1, "penalty": "cv-1se"})
    assert "cv-1se has set every slope to 0" in logged()


def test_squared_error_counts_its_negative_predictions(logged):
    fit({"x": range(1, 7), "y": [0, 0, 0, 0, 1, 4]}, target="y", model={"penalty": 0})
    assert "predicts below 0 for 2 training rows" in logged()
    assert '"poisson" for counts' in logged()


def test_a_fit_that_is_far_from_the_observed_total_says_so(logged):
    amounts = np.random.default_rng(0).lognormal(0, 1.5, 300)
    fit({"x": amounts, "y": amounts}, target="y", model={"family": "gamma", "penalty": 0})
    assert "the predictions for the training rows add up to" in logged()
