"""Shapes: at fixed penalties against glum, and under "auto" against a known truth."""

import glum
import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import original
from truths import FAMILIES, effects, error_of, fitted, linear_predictor, table

AUTO, SMOOTH = {"penalty": "auto"}, {"penalty": "auto", "shape": "smooth"}


def wave(x, u, g):
    return 0.5 * np.sin(x / 5)


def glums(family, rows, columns, **penalty):
    """Its linear predictor for these columns."""
    name = {"gaussian": "normal", "tweedie": glum.TweedieDistribution(1.5)}.get(family, family)
    link = {"gaussian": "identity", "binomial": "logit"}.get(family, "log")
    peer = glum.GeneralizedLinearRegressor(
        family=name, link=link, gradient_tol=1e-10, max_iter=2000, **penalty
    )
    return peer.fit(columns, rows["y"].to_numpy()).linear_predictor(columns)


def rises(rows):
    """A column for each value of x but the first: is x at least that? Its slope is a rise between bands."""
    return (rows["x"].to_numpy()[:, None] >= np.arange(1, 40)).astype(float)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_smooth_fit_equals_glums_with_a_penalty_on_differences(family):
    rows = table(family, wave, 1500)
    artifact = fitted(family, rows, model={"penalty": 0.05, "shape": "smooth"})
    differences = np.diff(np.eye(40), axis=0)[:, 1:]
    dummies = np.eye(40)[:, 1:][rows["x"].to_numpy()]
    expected = glums(family, rows, dummies, alpha=0.05, l1_ratio=0, P2=differences.T @ differences)
    assert linear_predictor(artifact, rows) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("shape", "bound"), [("increasing", "lower_bounds"), ("decreasing", "upper_bounds")])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_monotone_fit_equals_glums_with_bounds(family, shape, bound):
    rows = table(family, wave, 1500)
    artifact = fitted(family, rows, model={"penalty": 0.02}, features={"x": {"shape": shape}})
    expected = glums(family, rows, rises(rows), alpha=0.02, l1_ratio=0, **{bound: np.zeros(39)})
    assert linear_predictor(artifact, rows) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_steps_at_a_fixed_penalty_are_glums_fused_lasso(family):
    rows = table(family, wave, 1500)
    artifact = fitted(family, rows, model={"penalty": 0.01}, features={"x": {"shape": "steps"}})
    expected = glums(family, rows, rises(rows), alpha=0.01, l1_ratio=1)
    assert linear_predictor(artifact, rows) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_auto_fit_equals_glums_at_the_penalties_that_it_records(family):
    rows = table(family, lambda x, u, g: wave(x, u, g) + 0.02 * x + 0.3 * u + 0.1 * g - 0.8, 1500)
    artifact = fitted(
        family, rows, numeric="xu", categorical="g", model=AUTO, features={"x": {"shape": "smooth"}}
    )
    x, u, chosen = rows["x"].to_numpy(), rows["u"].to_numpy(), effects(artifact)
    levels = rows["g"].to_dummies().to_numpy()
    columns = np.column_stack([x / x.std(), rises(rows), u / u.std(ddof=1), levels])
    strengths = [*chosen["x"].penalties, *chosen["u"].penalties, *chosen["g"].penalties]
    expected = glums(family, rows, columns, alpha=1, l1_ratio=0, P2=np.repeat(strengths, [1, 39, 1, 8]))
    assert linear_predictor(artifact, rows) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_chosen_penalty_is_near_the_best_in_hindsight(family):
    samples = [table(family, wave, 3000, seed) for seed in range(3)]

    def mean_error(penalty):
        model = {"penalty": penalty, "shape": "smooth"}
        return np.mean([error_of(fitted(family, rows, model=model), rows) for rows in samples])

    # These are squared errors, so the curve is at most a fifth further from the truth.
    assert mean_error("auto") < 1.2**2 * min(map(mean_error, [0.003, 0.01, 0.03, 0.1, 0.3]))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_straight_effect_stays_straight_and_noise_stays_flat(family):
    measured = []
    for seed in range(1, 8):
        rows = table(family, lambda x, u, g: 0.03 * x - 0.5, seed=seed)
        artifact = fitted(family, rows, numeric="xu", model=SMOOTH)
        freedoms = [effects(artifact)[name].degrees_of_freedom for name in "xu"]
        measured.append([*freedoms, error_of(artifact, rows)])
    straight, flat, error = np.median(measured, axis=0)
    assert straight == pytest.approx(1, abs=0.1)
    assert flat < 0.2
    assert error < 0.001


def test_the_band_covers_the_truth_about_as_often_as_it_says():
    covered = []
    for seed in range(10):
        rows = table("poisson", wave, 3000, seed)
        effect = effects(fitted("poisson", rows, model=SMOOTH))["x"]
        truth = wave(np.array(effect.at), 0, 0) - rows["truth"].mean()
        covered += list(np.abs(effect.effects - truth) < 1.96 * np.array(effect.std_errors))
    assert 0.92 < np.mean(covered) < 0.995


@pytest.mark.parametrize("family", FAMILIES)
def test_a_true_step_function_comes_out_with_its_steps(family):
    rows = table(family, lambda x, u, g: 0.9 * (x >= 10) - 1.2 * (x >= 25) + 0.8 * (u >= 0.5), 6000)
    artifact = fitted(family, rows, numeric="xu", model=AUTO | {"shape": "steps"})
    edges = {factor.name: factor.code.edges for factor in artifact.design.factors}
    assert edges["x"] == (10, 25)
    assert edges["u"] == pytest.approx([0.5] * len(edges["u"]), abs=0.03)
    assert len(edges["u"]) <= 2


def test_noise_gets_no_step():
    rows = table("poisson", lambda x, u, g: 0)
    assert np.ptp(linear_predictor(fitted("poisson", rows, model={"shape": "steps"}), rows)) == 0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("shape", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_effect_never_turns_even_beyond_the_training_range(family, shape, sign):
    rows = table(family, lambda x, u, g: sign * (0.03 * x + u) + wave(x, u, g) + 0.3 * np.sin(20 * u) - sign)
    artifact = fitted(family, rows, numeric="xu", model={"shape": shape})
    for column, other in ("xu", "ux"):
        high = rows[column].max()
        grid = pl.DataFrame({column: np.linspace(-0.2 * high, 1.2 * high, 500), other: 0.5})
        along = sign * linear_predictor(artifact, grid)
        assert np.diff(along).min() > -1e-12
        assert along[-1] - along[0] > 0.5


def test_a_shape_of_levels_follows_their_order():
    order = list("hgfedcba")
    rows = table("poisson", lambda x, u, g: np.array([1, 0.8, 0.9, 0.5, 0.5, 0.2, 0.3, 0])[g])
    features = {"g": {"order": order, "shape": "increasing"}}
    artifact = fitted("poisson", rows, numeric=[], categorical="g", features=features)
    along = linear_predictor(artifact, pl.DataFrame({"g": order}))
    assert np.diff(along).min() > -1e-12
    assert along == pytest.approx([0, 0.25, 0.25, 0.5, 0.5, 0.85, 0.85, 1], abs=0.1)
    with pytest.raises(sb.DataError, match=r"has a shape, and its order lacks .a."):
        fitted("poisson", rows, categorical="g", features={"g": {"order": order[:-1], "shape": "smooth"}})


def test_a_column_has_a_band_for_each_value_up_to_128_and_else_quantiles():
    rows = table("poisson", wave).with_columns(x=pl.int_range(4000) % 128, u=pl.int_range(4000) % 129)
    artifact = fitted("poisson", rows, numeric="xu", model=SMOOTH)
    assert [len(factor.levels) for factor in artifact.design.factors] == [128, 64]


@pytest.mark.parametrize("missing", ["mean", "median"])
def test_a_missing_value_is_priced_by_its_flag(missing):
    rows = table("poisson", lambda x, u, g: np.where(u < 0.2, 1, wave(x, u, g)), 8000)
    rows = rows.with_columns(x=pl.when(pl.col("u") >= 0.2).then("x"))
    features = {"x": {"missing": missing, "flag_missing": True}}
    assert error_of(fitted("poisson", rows, model=SMOOTH, features=features), rows) < 0.004


@pytest.mark.parametrize("response", ["centered", "standardized"])
@pytest.mark.parametrize("scaling", [{"method": "minmax"}, {"dummies": "none"}, {}])
def test_under_auto_no_scaling_moves_a_prediction(response, scaling):
    rows = table("gaussian", lambda x, u, g: wave(x, u, g) + u + 0.1 * g).with_columns(
        pl.col("y") * 1e4 + 1e6
    )
    columns = {"numeric": "xu", "categorical": "g", "model": SMOOTH}
    expected = linear_predictor(fitted("gaussian", rows, **columns), rows)
    scaled = fitted("gaussian", rows, response=response, **scaling, **columns)
    assert linear_predictor(scaled, rows) == pytest.approx(expected, rel=1e-9)


def test_cross_validation_chooses_one_penalty_for_shapes_too():
    rows = table("poisson", wave)
    artifact = fitted("poisson", rows, model={"shape": "smooth", "penalty": "cv", "folds": 3})
    assert artifact.model.cv.at_edge is None
    assert error_of(artifact, rows) < 0.008


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_the_table_in_original_units_gives_every_prediction(family):
    rows = table(family, lambda x, u, g: wave(x, u, g) + u + 0.1 * g - 1)
    artifact = fitted(family, rows, numeric="xu", categorical="g", model=SMOOTH)
    slopes = original(artifact)
    linear = slopes.pop("(Intercept)") + slopes.pop("u") * rows["u"].to_numpy()
    for term, slope in slopes.items():
        column, level = term.split("=")
        if column == "g":
            linear += slope * (rows["g"] == level).to_numpy()
        else:
            low, high = map(float, level[1:-1].split(","))
            linear += slope * rows[column].is_between(low, high, closed="left").to_numpy()
    assert linear_predictor(artifact, rows) == pytest.approx(linear, abs=1e-12)


def test_a_perfect_fit_and_a_constant_target_are_fitted():
    rows = table("gaussian", wave, 500)
    exact = rows.with_columns(y="truth")
    assert error_of(fitted("gaussian", exact, model=SMOOTH), exact) < 1e-8
    for family in ("gaussian", "poisson", "gamma"):
        constant = fitted(family, rows.with_columns(y=3.0), model=SMOOTH)
        assert constant.predict(rows)["prediction"].to_numpy() == pytest.approx(3)
