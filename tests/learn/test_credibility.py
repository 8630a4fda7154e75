"""Under "auto", levels are shrunk toward their common mean, or are fixed by the config."""

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import fit
from truths import FAMILIES, error_of, fitted, linear_predictor, table

AUTO, POISSON = {"penalty": "auto"}, {"family": "poisson"}


def rates(artifact, levels, **others):
    return artifact.predict(pl.DataFrame({"g": levels, **others}), accept=True)["prediction"].to_numpy()


@pytest.mark.parametrize("dummies", ["standard", "none"])
def test_a_thin_level_without_a_claim_is_priced_near_the_others(dummies):
    random = np.random.default_rng(0)
    levels = np.append(["thin"] * 5, random.choice(["a", "b", "c"], 4995))
    counts = random.poisson(np.select([levels == "a", levels == "b", levels == "c"], [0.08, 0.1, 0.14], 0))
    artifact = fit({"g": levels, "y": counts}, categorical=["g"], target="y", model=POISSON, dummies=dummies)
    thin, *others = rates(artifact, ["thin", "a", "b", "c"])
    assert min(others) < thin < max(others)


def test_levels_with_the_same_experience_get_the_same_price():
    levels = [f"l{number:02d}" for number in range(40)]
    rows = {"g": levels, "y": [30, 30] + [10] * 38, "e": [1] * 40}
    artifact = fit(rows, categorical=["g"], target="y", exposure="e", model=POISSON)
    reference, other, *rest = rates(artifact, levels, e=1)
    assert reference == pytest.approx(other, rel=1e-9)
    assert 10 < rest[0] < reference < 30


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("interactions", [[], [["u", "g"]], [["g", "h"]]])
def test_no_prediction_depends_on_the_reference(family, interactions):
    rows = table(family, lambda x, u, g: 0.1 * g * (1 + u + (x < 10)) - 1, 1500)
    rows = rows.with_columns(h=(pl.col("x") // 10).cast(pl.String)).filter(
        (pl.col("g") != "a") | (pl.col("h") != "2")
    )
    everywhere = table(family, lambda x, u, g: 0, 500).with_columns(h=(pl.col("x") // 10).cast(pl.String))
    columns = {"numeric": "u", "categorical": "gh", "interactions": interactions, "model": AUTO}
    first, second = (
        linear_predictor(fitted(family, rows, reference=reference, **columns), everywhere)
        for reference in ({}, {"g": "f", "h": "3"})
    )
    assert first == pytest.approx(second, abs=1e-7)


def test_credibility_is_buhlmanns_for_levels_of_equal_size():
    random = np.random.default_rng(0)
    y = random.normal(random.normal(0, 0.3, (30, 1)), 1, (30, 20))
    levels, means = [f"l{number:02d}" for number in range(30)], y.mean(axis=1)
    artifact = fit({"g": np.repeat(levels, 20), "y": y.ravel()}, categorical=["g"], target="y", model=AUTO)
    credibility = 1 - y.var(axis=1, ddof=1).mean() / (20 * means.var(ddof=1))
    expected = credibility * means + (1 - credibility) * y.mean()
    assert rates(artifact, levels) == pytest.approx(expected, abs=0.005)


def test_many_thin_levels_are_priced_better_than_without_a_penalty():
    random = np.random.default_rng(0)
    truth, codes = random.normal(0, 0.3, 1500), random.integers(0, 1500, 15000)
    rows = pl.DataFrame({"g": codes, "y": random.gamma(2, np.exp(truth[codes]) / 2), "truth": truth[codes]})
    error = error_of(fitted("gamma", rows, numeric=[], categorical="g"), rows)
    # With 10 rows in a level, the best possible is 1 / (1 / 0.09 + 20), and no shrinking gives 1 / 20.
    assert error == pytest.approx(1 / (1 / 0.09 + 20), rel=0.12)


def test_an_unseen_level_gets_the_common_mean():
    rows = table("poisson", lambda x, u, g: 0.1 * g)
    artifact = fitted("poisson", rows, numeric=[], categorical="g", unseen="other")
    new, *known = np.log(rates(artifact, ["new", *"abcdefgh"]))
    assert new == pytest.approx(np.mean(known), abs=1e-9)
    assert artifact.predict_record({"g": "new"}) == pytest.approx(np.exp(new), rel=1e-12)


def test_an_unpenalised_column_is_not_shrunk():
    rows = table("poisson", lambda x, u, g: 0.02 * g, 800)
    artifact = fitted("poisson", rows, numeric=[], categorical="g", model={"unpenalised": ["g"]})
    means = rows.group_by("g").agg(pl.col("y").mean())
    assert rates(artifact, means["g"]) == pytest.approx(means["y"].to_numpy(), rel=1e-9)


FIXED = dict(zip("abcdefgh", [1.2, 1, 0.9, 1.5, 2, 0.5, 1.1, 3], strict=True))


@pytest.mark.parametrize("penalty", ["auto", 0, 0.01, "cv"])
@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_fixed_relativities_act_as_an_offset(family, penalty):
    rows = table(family, lambda x, u, g: 0.1 * g + u - 1, 800)
    rows = rows.with_columns(offset=pl.col("g").replace_strict(FIXED, return_dtype=pl.Float64).log())
    model = {"penalty": penalty} | ({"grid": [0.1, 0.01], "folds": 3} if penalty == "cv" else {})
    artifact = fitted(
        family, rows, numeric="u", categorical="g", features={"g": {"fixed": FIXED}}, model=model
    )
    with_offset = fitted(family, rows, numeric="u", offset="offset", model=model)
    tolerance = 1e-3 if penalty == "auto" else 1e-9
    assert linear_predictor(artifact, rows) == pytest.approx(
        linear_predictor(with_offset, rows), abs=tolerance
    )
    if family != "binomial":
        stated = dict(artifact.rating_table().filter(factor="g")["level", "relativity"].rows())
        assert stated == pytest.approx(FIXED, rel=1e-12)


def test_a_fixed_level_needs_no_training_rows_but_every_level_needs_a_relativity():
    rows = table("poisson", lambda x, u, g: 0, 400)
    artifact = fitted(
        "poisson", rows.filter(pl.col("g") != "h"), categorical="g", features={"g": {"fixed": FIXED}}
    )
    lacking, base = rates(artifact, ["h", "b"], x=5)
    assert lacking / base == pytest.approx(3, rel=1e-12)
    with pytest.raises(sb.DataError, match="fixed has no relativity for"):
        fitted("poisson", rows, categorical="g", features={"g": {"fixed": {"a": 1.0, "b": 2.0}}})


def test_bands_can_be_fixed():
    rows = table("poisson", lambda x, u, g: 0, 400)
    features = {"x": {"bands": [10], "fixed": {"(-inf,10)": 1.0, "[10,inf)": 1.25}}}
    low, high = rates(fitted("poisson", rows, features=features), ["a", "a"], x=[9, 10])
    assert high / low == pytest.approx(1.25, rel=1e-12)
