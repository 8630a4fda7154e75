"""Textbook numbers for scaling, and for conversion to original units. ddof is 1."""

import polars as pl
import pytest

import scalebook as sb
from support import constants, fit


@pytest.mark.parametrize(
    ("train", "center", "scale", "x", "z", "wrong_z_if_pooled"),
    [
        ([1, 3, 5], 3, 2, 7, 2, None),
        ([4, 8, 12], 8, 4, 20, 3, None),
        ([2, 4, 6, 8], 5, 2.582, 20, 5.8095, 1.6971),
        ([3, 5, 7, 9], 6, 2.582, 11, 1.9365, None),
        ([10, 20, 30], 20, 10, 35, 1.5, None),
        ([1, 3, 5], 3, 2, 9, 3, 1.3174),
    ],
)
def test_scaling(train, center, scale, x, z, wrong_z_if_pooled):
    data = pl.DataFrame({"x": [*train, x], "part": ["train"] * len(train) + ["validation"]})
    artifact = fit(data, split={"method": "column", "column": "part"})
    assert constants(artifact)["x"] == pytest.approx((center, scale), abs=5e-5)
    assert artifact.transform(data)["x"][-1] == pytest.approx(z, abs=5e-5)
    if wrong_z_if_pooled:
        assert fit(data).transform(data)["x"][-1] == pytest.approx(wrong_z_if_pooled, abs=1e-4)


def test_constant():
    data = {"x": [5, 5, 5, 8], "part": ["train"] * 3 + ["validation"]}
    with pytest.raises(sb.DataError, match=r"1 column is constant in the 3 training rows: x \(5\)"):
        fit(data, split={"method": "column", "column": "part"})


@pytest.mark.parametrize(
    ("response", "c_y", "s_y", "centers", "scales", "theta_0", "theta", "beta_0", "beta", "x", "prediction"),
    [
        ("standardized", 50, 10, [10, 100], [2, 20], 0.5, [0.8, -0.3], 30, [4, -0.15], [12, 80], 66),
        ("centered", 200, 1, [20], [4], 0.4, [2], 190.4, [0.5], [24], 202.4),
        ("unchanged", 0, 1, [5], [3], 100, [6], 90, [2], [8], 106),
        ("standardized", 30, 4, [8], [2], 0.25, [1.5], 7, [3], [10], 37),
        ("centered", 80, 1, [12], [3], -0.5, [2.4], 69.9, [0.8], [15], 81.9),
        ("unchanged", 0, 1, [4], [2], 25, [-6], 37, [-3], [5], 22),
        ("standardized", 100, 5, [2, 10], [1, 4], -0.2, [0.6, -0.8], 103, [3, -1], [3, 6], 106),
        ("centered", 45, 1, [6], [2], 1, [0], 46, [0], [9], 46),
        ("unchanged", 0, 1, [10, 100], [2, 10], 50, [4, -3], 60, [2, -0.3], [12, 90], 57),
        ("unchanged", 0, 1, [4], [2], 12, [2], 8, [1], [7], 15),
    ],
)
def test_conversion(response, c_y, s_y, centers, scales, theta_0, theta, beta_0, beta, x, prediction):
    names = [f"x{index}" for index in range(len(x))]
    data = {name: [m - s, m, m + s] for name, m, s in zip(names, centers, scales, strict=True)}
    # Where the response keeps its center or its scale, the data has another, which must not be used.
    mean, spread = c_y or 17, s_y if response == "standardized" else 7
    scaler = fit(
        data | {"y": [mean - spread, mean, mean + spread]}, numeric=names, target="y", response=response
    )
    assert constants(scaler)["y"] == (c_y, s_y)
    model = scaler.with_coefficients({"(Intercept)": theta_0, **dict(zip(names, theta, strict=True))})
    table = model.coefficients()
    assert table["standardized"].to_list() == [theta_0, *theta]
    assert table["original"].to_list() == pytest.approx([beta_0, *beta], rel=1e-14, abs=0)
    record = dict(zip(names, x, strict=True))
    assert model.predict(pl.DataFrame([record]))["prediction"][0] == pytest.approx(prediction, rel=1e-14)
