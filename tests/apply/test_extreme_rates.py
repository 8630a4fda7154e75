"""Under a log link, a rate far above those of training is refused. test_same_everywhere has SQL's part."""

import math

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import ROOT, fit, write


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x, years = random.normal(50, 10, 2000), random.uniform(0.2, 1, 2000)
    year = random.integers(2000, 2020, 2000)
    counts = random.poisson(years * np.exp(0.03 * (x - 50) + 0.05 * (year - 2010)))
    return pl.DataFrame({"year": year, "x": x, "years": years, "y": counts})


@pytest.fixture(scope="module")
def artifact(rows):
    # The years are not centered, so their term is the largest in every row.
    columns = {"numeric": ["year", "x"], "features": {"year": {"method": "none"}}, "exposure": "years"}
    return fit(rows, target="y", model={"family": "poisson", "penalty": 0}, **columns)


def test_the_limit_is_100_times_the_highest_rate_whatever_the_exposure(artifact, rows):
    highest = artifact.predict(rows.with_columns(years=1.0))["prediction"].max()
    assert artifact.model.highest_rate == pytest.approx(highest)
    record = {"year": 2010, "x": 0.0, "years": 1.0}
    at_limit = (
        math.log(100 * highest / artifact.predict_record(record)) / artifact.coefficients()["original"][2]
    )
    assert artifact.predict_record(record | {"x": at_limit - 1e-6, "years": 1e6}) == pytest.approx(
        1e8 * highest
    )
    for x in (at_limit + 1e-6, 4500, 1e9):
        with pytest.raises(
            sb.DataError, match="column x makes the rate over 100 times the highest in training"
        ):
            artifact.predict_record(record | {"x": x, "years": 1e-9})
    with pytest.raises(sb.DataError, match="column year makes the rate"):
        artifact.explain(pl.DataFrame([record | {"year": 2500}]))


def test_such_a_row_is_set_aside_as_any_bad_one(cli, artifact, rows):
    artifact.save("a.parquet")
    write("d.csv", rows.with_columns(x=rows["x"].clone().scatter(7, 4500)))
    assert "line 9 ('4500.0')" in cli("predict", "a.parquet", "d.csv", "-o", "p.csv", status=3).err
    cli("predict", "a.parquet", "d.csv", "-o", "p.csv", "--rejects", "bad.csv")
    assert (pl.read_csv("p.csv").height, pl.read_csv("bad.csv")["x"].to_list()) == (1999, [4500])


def test_an_artifact_of_an_earlier_release_has_no_limit():
    old = sb.load(ROOT / "tests/fixtures/format-2/artifact.parquet")
    assert (old.model.link, old.design.model.highest_linear_predictor) == ("log", None)
