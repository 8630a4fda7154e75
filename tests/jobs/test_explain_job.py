"""`explain` as a job."""

import numpy as np
import polars as pl

import scalebook as sb
from portfolios import claims
from support import fit, ledger, write


def model():
    roles = {
        "numeric": ["age"],
        "categorical": ["region"],
        "target": "claims",
        "missing": "mean",
        "exposure": "years",
    }
    artifact = fit(claims(), model={"family": "poisson", "penalty": 0}, **roles)
    artifact.save("a.parquet")
    return artifact


def test_a_files_parts_add_up_to_its_predictions(cli):
    artifact, rows = model(), claims(200, 1)
    cli("explain", "a.parquet", write("in.csv", rows), "-o", "parts.csv", "--store", "store")
    parts = pl.read_csv("parts.csv")
    assert parts.columns == ["(Intercept)", "age", "region", "years"]
    np.testing.assert_allclose(np.exp(parts.sum_horizontal()), artifact.predict(rows)["prediction"])
    assert (ledger()[0]["action"], sb.Store("store").trace("parts.csv")["artifact"]) == (
        "explain",
        artifact.id,
    )
    assert (
        "no column di to keep"
        in cli("explain", "a.parquet", "in.csv", "-o", "x.csv", "--keep", "di", status=3).err
    )


def test_partitions_are_judged_and_held_as_by_predict(cli):
    artifact, rows = model(), claims(200, 1)
    write("in/day=1/a.parquet", rows)
    write("in/day=2/a.parquet", claims(200, 2).with_columns(pl.col("age") * 0))
    ran = cli("explain", "a.parquet", "in", "-o", "parts", "--keep", "id", "--json", status=5)
    assert [hold["partition"] for hold in ran.json["held"]] == ["day=2"]
    assert pl.read_parquet("parts/day=1/a.parquet").equals(artifact.explain(rows, keep="id"))
    sb.explain(artifact, rows, "one.parquet", keep="id", where="id < 210")
    assert pl.read_parquet("one.parquet").equals(artifact.explain(rows.filter(pl.col("id") < 210), keep="id"))
