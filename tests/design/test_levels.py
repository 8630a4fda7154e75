"""Spellings of a level."""

import polars as pl
import pytest

import scalebook as sb
from support import fit, write


@pytest.mark.parametrize("odd", ["NORTH", "north.", "\uff4eorth"])
def test_levels_that_look_alike(odd):
    def fitted(policy, levels=(odd, "north", "north", "city")):
        reading = {"similar_levels": policy} if policy else {}
        return fit({"c": levels}, categorical=["c"], unseen="reference", dummies="none", reading=reading)

    with pytest.raises(sb.DataError, match=r"differ only in .*'north' \(2 rows\)"):
        fitted(None)
    assert len(fitted("keep").features) == 2
    batch = pl.DataFrame({"c": [odd, "North", "city"]})
    assert fitted("merge").transform(batch).to_dict(as_series=False) == {"c=north": [1, 1, 0]}
    with pytest.raises(sb.DataError, match="looks like one"):
        fitted(None, ["north", "city"]).transform(batch)


def test_booleans_have_two_levels_however_each_file_writes_them():
    files = [write("a.csv", "c,n\nTRUE,1\nFALSE,2\n"), write("b.csv", "c,n\ntrue,1\nfalse,2\nfalse,3\n")]
    artifact = fit(files, categorical=["c"], dummies="none")
    assert artifact.transform(pl.DataFrame({"c": [True, False]})).rows() == [(1,), (0,)]


def test_reports_list_levels_in_their_natural_order(cli):
    fit({"c": ["10", "9", "100", "2"]}, categorical=["c"], reference={"c": "2"}).save("a.parquet")
    cli("report", "a.parquet", "-o", "r.csv")
    assert pl.read_csv("r.csv")["feature"].to_list() == ["c=9", "c=10", "c=100"]
