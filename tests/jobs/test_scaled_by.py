"""CSV has no footer, so the store or the folder's list says which constants scaled it."""

from pathlib import Path

import numpy as np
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


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("rows", [9, 200])
def test_text_that_the_store_scaled_is_not_scaled_again(cli, monkeypatch, suffix, rows):
    """Nine rows are too few to judge by their values, and these values look like z-scores when raw."""
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    raw = pl.DataFrame(np.random.default_rng(0).normal(0.1, 1.1, (200, 2)), ["x", "z"])
    fit(raw).save("x.parquet")
    fit(raw, numeric=["z"]).save("z.parquet")
    cli("transform", "x.parquet", write("raw.csv", raw.head(rows)), "-o", f"once.{suffix}")
    renamed = write(f"in/day=1/a.{suffix}", Path(f"once.{suffix}").read_bytes())
    assert "is already scaled" in cli("transform", "x.parquet", renamed, "-o", "twice.csv", status=3).err
    for day in range(2, 12):
        write(f"in/day={day}/a.csv", raw.slice(day * 9, 9))
    held = cli("transform", "x.parquet", "in", "-o", "out", "--json", status=3).json["held"]
    assert [hold["partition"] for hold in held] == ["day=1"]
    cli("transform", "x.parquet", renamed, "-o", "twice.csv", "--assume-raw")
    cli("transform", "z.parquet", renamed, "-o", "both.csv")
