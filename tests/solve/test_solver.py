"""Fits against scikit-learn at tight tolerance."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

import scalebook as sb
from scalebook.reports.equivalents import equivalents
from support import fit


def problem(rows, width, seed=0):
    random = np.random.default_rng(seed)
    x = (random.normal(size=(rows, width)) + random.normal(size=(rows, 1))) * random.uniform(
        0.1, 50, width
    ) + 100
    y = (x[:, :4] / x[:, :4].std(axis=0)) @ [3, -2, 1, 0.5][:width] + random.normal(size=rows)
    names = [f"x{index}" for index in range(width)]
    return pl.DataFrame(x, names).with_columns(y=y, w=random.uniform(0, 3, rows).round(1)), names


@pytest.mark.parametrize(("rows", "width"), [(700, 12), (25, 60)])
@pytest.mark.parametrize(("l1_ratio", "penalty"), [(0, 0.3), (0.5, 0.05), (1, 0.2), (1, 0.01)])
@pytest.mark.parametrize("response", ["unchanged", "standardized"])
@pytest.mark.usefixtures("small_tasks")
def test_weighted_and_wide_fits_match_scikit_learn(rows, width, l1_ratio, penalty, response):
    data, names = problem(rows, width)
    model = {"l1_ratio": l1_ratio, "penalty": penalty}
    artifact = fit(data, numeric=names, target="y", weight="w", response=response, model=model)
    x, w = data[[*names, "y"]].to_numpy(), data["w"].to_numpy()
    z = (x - np.average(x, axis=0, weights=w)) / np.sqrt(np.diag(np.cov(x.T, aweights=w)))
    target = z[:, -1] if response == "standardized" else x[:, -1]
    # The call that the report prints is the oracle, so that is checked too.
    oracle = eval(dict(equivalents(artifact))["scikit-learn"], dict(vars(linear_model))).fit(
        z[:, :-1], target, sample_weight=w
    )
    solved = artifact.coefficients()["standardized"].to_numpy()
    np.testing.assert_allclose(solved, [oracle.intercept_, *oracle.coef_], rtol=1e-7, atol=1e-9)
    assert ((solved[1:] == 0) == (oracle.coef_ == 0)).all()
    assert artifact.manifest.model.kkt_residual < 1e-12


def test_least_squares_with_fills_matches_scikit_learn():
    data, names = problem(200, 5)
    data = data.with_columns(x1=pl.when(pl.col("x0") > pl.col("x0").quantile(0.2)).then("x1"))
    artifact = fit(data, numeric=names, target="y", missing="mean", model={"penalty": 0})
    oracle = linear_model.LinearRegression().fit(data[names].fill_null(strategy="mean").to_numpy(), data["y"])
    np.testing.assert_allclose(
        artifact.coefficients()["original"], [oracle.intercept_, *oracle.coef_], rtol=1e-9
    )


@given(
    st.integers(0, 10**6),
    st.integers(3, 40),
    st.integers(1, 30),
    st.sampled_from([0.01, 0.5, 1]),
    st.floats(-7, 1),
    st.booleans(),
)
def test_any_solution_meets_the_optimality_conditions_on_the_rows(
    seed, rows, width, l1_ratio, power, dependent
):
    data, names = problem(rows, width, seed)
    if dependent:
        data, names = (
            data.with_columns(copy=-pl.col("x0"), sum=pl.sum_horizontal(names)),
            [*names, "copy", "sum"],
        )
    penalty = 10**power
    artifact = fit(data, numeric=names, target="y", model={"l1_ratio": l1_ratio, "penalty": penalty})
    theta = artifact.coefficients()["standardized"].to_numpy()[1:]
    residual = (data["y"] - artifact.predict(data)["prediction"]).to_numpy()
    gradient = (
        artifact.transform(data)[names].to_numpy().T @ residual / rows - penalty * (1 - l1_ratio) * theta
    )
    assert abs(residual.mean()) < 1e-9
    assert np.abs(gradient).max() <= penalty * l1_ratio + 1e-9
    np.testing.assert_allclose(
        gradient[theta != 0], penalty * l1_ratio * np.sign(theta[theta != 0]), rtol=0, atol=1e-9
    )


def test_least_squares_needs_more_rows_than_features():
    data, names = problem(5, 8)
    with pytest.raises(sb.DataError, match="outnumber the rows"):
        fit(data, numeric=names, target="y", model={"penalty": 0})


def test_a_penalty_too_small_for_nearly_collinear_features_is_refused():
    data, _ = problem(50, 2)
    data = data.with_columns(near=pl.col("x0") + 1e-5 * pl.col("x1"))
    with pytest.raises(sb.DataError, match=r"cannot be solved accurately.*x0, near"):
        fit(data, numeric=["x0", "near"], target="y", model={"penalty": 1e-14})


def test_a_constant_target_gives_only_an_intercept():
    artifact = fit({"x": [1, 2, 4], "y": [0.1] * 3}, target="y", model={"penalty": 0.1})
    assert artifact.coefficients()["original"].to_list() == pytest.approx([0.1, 0], rel=1e-15, abs=0)
    with pytest.raises(sb.DataError, match="target y is constant"):
        fit({"x": [1, 2, 4], "y": [0.1] * 3}, target="y", response="standardized")
