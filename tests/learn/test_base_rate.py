"""A model with no feature is the base rate."""

from pathlib import Path

import duckdb
import numpy as np
import pytest

import scalebook as sb
from portfolios import claims
from support import fit, write, write_config

MODELS = {
    "poisson": {"target": "claims", "exposure": "years"},
    "gamma": {"target": "cost", "weight": "w"},
    "binomial": {"target": "lapsed"},
    "gaussian": {"target": "cost"},
}


@pytest.mark.parametrize("penalty", [{}, {"penalty": 0}])
@pytest.mark.parametrize("family", MODELS)
def test_every_back_end_predicts_the_mean_rate(family, penalty):
    rows, columns = claims(300), MODELS[family]
    artifact = fit(rows, numeric=[], model={"family": family} | penalty, **columns)
    exposures = rows["years"].to_numpy() if "exposure" in columns else np.ones(300)
    weights = rows["w"].to_numpy() if "weight" in columns else np.ones(300)
    expected = exposures * (weights @ rows[columns["target"]].to_numpy()) / (weights @ exposures)
    artifact.save("base.parquet")
    artifact = sb.load("base.parquet")
    assert artifact.coefficients()["term"].to_list() == ["(Intercept)"]
    assert artifact.predict(rows)["prediction"].to_numpy() == pytest.approx(expected, rel=1e-10)
    assert artifact.predict_record(rows.row(0, named=True)) == pytest.approx(expected[0], rel=1e-10)
    by_sql = duckdb.sql(artifact.to_sql("duckdb", "rows", predict=True)).pl()["prediction"]
    assert by_sql.to_numpy() == pytest.approx(expected, rel=1e-10)


def test_every_command_takes_it(cli):
    write("claims.csv", claims(300))
    sections = {"data": {"source": "claims.csv"}, "split": {"method": "key", "key": "id"}}
    write_config(columns=MODELS["poisson"], model={"family": "poisson"}, **sections)
    assert "(Intercept)" in cli("run", "job.toml").out
    assert Path("out/rating_table.csv").read_text().count("\n") == 2
    for verb in ("predict", "transform", "explain"):
        cli(verb, "job@latest", "claims.csv", "-o", f"{verb}.csv", "--store", "store")
    for verb in ("evaluate", "drift"):
        cli(verb, "job@latest", "claims.csv", "--store", "store")
    cli("report", "job@latest", "-o", "base.xlsx", "--store", "store")
    cli("diff", "job@latest", "job@latest", "--data", "claims.csv", "--store", "store")
    cli("verify", "--recompute", "--store", "store")


def test_scaling_alone_still_needs_a_column():
    with pytest.raises(sb.ConfigError, match="list at least one column"):
        fit(claims(30), numeric=[], target="cost")
