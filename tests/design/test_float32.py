"""Float32 cells at the edges of bands, in a fit."""

import math

import polars as pl
import pytest

import scalebook as sb
from support import constants, fit, write, write_config

ROWS = pl.DataFrame({"x": [0.5, 0.7, 0.7, 0.9], "y": [1, 5, 6, 7]})
NARROW = ROWS.cast({"x": pl.Float32})


@pytest.mark.parametrize("steps", [{"bands": [0.7]}, {"bands": [math.log(0.7)], "function": "log"}])
def test_training_counts_them_in_the_band_above(steps):
    narrow, wide = (fit(rows, features={"x": steps}) for rows in (NARROW, ROWS))
    assert constants(narrow) == constants(wide)
    assert narrow.constants["center"].to_list() == [0.75]
    assert wide.transform(NARROW).equals(wide.transform(ROWS))


def test_an_edge_that_was_learned_from_them_keeps_them():
    rows = pl.DataFrame({"x": [0.0, 0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0.9]}).cast(pl.Float32)
    artifact = fit(rows, features={"x": {"bands": 4}}, dummies="none")
    assert artifact.transform(rows).sum().row(0) == (3, 3, 1)


def test_an_artifact_that_counted_them_below_can_be_derived_again(cli, monkeypatch):
    config = write_config(
        data={"source": write("rows.parquet", NARROW)},
        split={"method": "none"},
        columns={"numeric": ["x"]},
        features={"x": {"bands": [0.7]}},
    )
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("scalebook.design.float32.edge_readings", lambda edges: {})
        cli("fit", config, "-o", "earlier.parquet")
    cli("fit", config, "-o", "now.parquet")
    for name, share in (("earlier.parquet", 0.25), ("now.parquet", 0.75)):
        assert sb.load(name).constants["center"].to_list() == [share]
        assert (
            cli("verify", name, "--recompute", "--json").json["recomputed"][0]["result"]
            == "the same to the bit"
        )
