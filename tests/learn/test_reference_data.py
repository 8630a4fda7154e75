"""Outside answers on real data: R's glmnet, and NIST's certified values."""

import json
import math
import re

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import case, constants, fit, original, write, write_config

BY_PART = {"method": "column", "column": "part"}


def glmnet_case(name):
    expected = json.loads(case(f"glmnet/{name}/expected.json").read_text())
    categorical = list(expected["categorical"])
    numeric = [column for column in expected["predictors"] if column not in categorical]
    columns = {"numeric": numeric, "categorical": categorical, "target": expected["target"]}
    return str(case(f"glmnet/{name}/data.csv")), columns, expected


@pytest.mark.parametrize("name", ["concrete", "longley", "mtcars", "penguins_categorical"])
def test_gaussian_fits_match_glmnet(name):
    path, columns, expected = glmnet_case(name)
    held_out = pl.read_csv(path).filter(part="validation").head(5)
    assert len(expected["fits"]) >= 6
    for answer in expected["fits"]:
        model = {"l1_ratio": answer["l1_ratio"], "penalty": answer["lambda"]}
        artifact = fit(path, split=BY_PART, model=model, ddof=expected["ddof"], **columns)
        for feature, *pair in zip(expected["features"], expected["center"], expected["scale"], strict=True):
            assert constants(artifact)[feature] == pytest.approx(pair, rel=1e-12)
        slopes = dict(zip(expected["features"], answer["slopes"], strict=True))
        # With no absolute tolerance, a zero must be exactly zero.
        assert original(artifact) == pytest.approx(
            {"(Intercept)": answer["intercept"], **slopes}, rel=1e-7, abs=0
        )
        predicted = artifact.predict(held_out)["prediction"].to_list()
        assert predicted == pytest.approx(answer["validation_predictions"], rel=1e-7)


@pytest.mark.parametrize("name", ["concrete", "penguins_categorical"])
def test_run_on_real_data(cli, name):
    path, columns, expected = glmnet_case(name)
    answer = expected["fits"][-1]
    model = {"l1_ratio": answer["l1_ratio"], "penalty": answer["lambda"]}
    cli(
        "run",
        write_config(
            data={"source": path},
            split=BY_PART,
            columns=columns,
            scaling={"ddof": expected["ddof"]},
            model=model,
        ),
    )
    train, validation = (pl.read_parquet(f"out/{part}.parquet") for part in ("train", "validation"))
    assert (len(train), len(validation)) == (expected["data"]["n_train"], expected["data"]["n_validation"])
    z = train[expected["features"]].to_numpy()
    np.testing.assert_allclose([z.mean(axis=0), z.std(axis=0, ddof=expected["ddof"]) - 1], 0, atol=1e-13)
    table = pl.read_csv("out/coefficients.csv")
    assert table["original"][0] == pytest.approx(answer["intercept"], rel=1e-7)


def test_attached_poisson_fits_give_glmnets_predictions(cli):
    path, columns, expected = glmnet_case("insurance_poisson")
    fit(path, split=BY_PART, **columns).save("scaler.parquet")
    for answer in expected["fits"]:
        slopes = np.array(answer["slopes"])
        estimates = [answer["intercept"] + slopes @ expected["center"], *(slopes * expected["scale"])]
        write(
            "glm.csv", pl.DataFrame({"term": ["(Intercept)", *expected["features"]], "estimate": estimates})
        )
        cli(
            "attach",
            "scaler.parquet",
            "glm.csv",
            "-o",
            "glm.parquet",
            "--link",
            "log",
            "--offset",
            "log_Holders",
        )
        cli("predict", "glm.parquet", path, "-o", "claims.parquet")
        predicted = pl.read_parquet("claims.parquet").filter(part="validation")["prediction"].head(5)
        assert predicted.to_list() == pytest.approx(answer["validation_predictions"], rel=1e-11)
        relativities = sb.load("glm.parquet").coefficients()["relativity"]
        assert relativities.to_list() == pytest.approx(np.exp([answer["intercept"], *slopes]), rel=1e-11)


def digits(estimates, certified):
    return 15 if estimates == certified else min(15, -math.log10(abs(estimates / certified - 1)))


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        *((name, 15) for name in ("Lew", "Lottery", "NumAcc1", "NumAcc2", "PiDigits")),
        ("Michelso", 13.8),
        ("Mavro", 13.1),
        ("NumAcc3", 9.5),
        ("NumAcc4", 8.3),
    ],
)
@pytest.mark.usefixtures("small_tasks")
def test_nist_deviations(name, allowed):
    text = case(f"nist/univariate/{name}.txt").read_text()
    mean = float(re.search(r"(?:ybar:|^mean\s*=)\s*(\S+)", text, re.MULTILINE)[1])
    deviation = float(re.search(r"(?:\ss:|^standardDeviation\s*=)\s*(\S+)", text, re.MULTILINE)[1])
    center, scale = constants(fit({"x": [float(x) for x in re.findall(r"(?m)^\s*(-?[\d.]+)\s*$", text)]}))[
        "x"
    ]
    assert digits(center, mean) > 14.5
    assert round(digits(scale, deviation), 1) >= allowed


def nist_regression(name):
    lines = case(f"nist/linear/{name}.dat").read_text().splitlines()
    certified = [float(matched[1]) for line in lines[:60] if (matched := re.match(r"\s*B\d+\s+(\S+)", line))]
    y, *xs = np.loadtxt(lines[60:]).T
    if len(xs) == 1:
        xs = [xs[0] ** power for power in range(1, len(certified))]
    data = {f"x{index}": x for index, x in enumerate(xs, 1)}
    artifact = fit(data | {"y": y}, numeric=list(data), target="y", model={"penalty": 0})
    return min(map(digits, original(artifact).values(), certified))


@pytest.mark.parametrize(
    ("name", "least"),
    [("Longley", 10), ("Norris", 11), ("Pontius", 10), *((f"Wampler{number}", 6) for number in range(1, 6))],
)
def test_nist_regressions(name, least):
    assert nist_regression(name) >= least


def test_filip_is_refused():
    with pytest.raises(sb.DataError, match="condition number above 1e"):
        nist_regression("Filip")


def test_poisson_fits_equal_glmnets():
    path, columns, expected = glmnet_case("insurance_poisson")
    for answer in expected["fits"]:
        model = {"family": "poisson", "penalty": answer["lambda"], "l1_ratio": answer["l1_ratio"]}
        for role in ({"offset": "log_Holders"}, {"exposure": "Holders"}):
            estimates = original(fit(path, split=BY_PART, model=model, **columns, **role))
            slopes = [estimates[name] for name in expected["features"]]
            assert [estimates["(Intercept)"], *slopes] == pytest.approx(
                [answer["intercept"], *answer["slopes"]], rel=1e-7
            )
            assert [slope == 0 for slope in slopes] == [slope == 0 for slope in answer["slopes"]]
