"""CSV has no footer, so the store or the folder's list says which constants scaled it."""

import polars as pl
import pytest

import scalebook as sb
from support import fit, policies, write


@pytest.mark.parametrize(("source", "store"), [("in", None), ("in", "store"), ("in/a.csv", "store")])
def test_csv_is_inverted_only_with_the_constants_that_scaled_it(source, store):
    write("in/a.csv", policies(60))
    scaled = "z" if source == "in" else "z.csv"
    first, second = (fit(policies(200, seed), numeric=["age"]) for seed in (1, 2))
    sb.transform(first, source, scaled, store=store)
    with pytest.raises(sb.DataError, match=f"was scaled by artifact {first.id[:12]}"):
        sb.transform(second, scaled, "raw.csv", inverse=True, store=store)
    sb.transform(first, scaled, "raw.csv", inverse=True, store=store)
    assert pl.read_csv("raw.csv")["age"].to_list() == pytest.approx(policies(60)["age"].to_list())
