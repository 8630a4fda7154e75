"""Rules 1 and 2: no issued row is lost, and none is issued twice."""

import gzip
import os
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import scalebook as sb
from five_days import ids, promote_another
from support import policies, require_everything, snapshot, write


@pytest.mark.parametrize("has_a_night_between", [True, False])
@pytest.mark.parametrize("name", ["late.csv", "late.parquet"])
def test_a_late_file_joins_a_day_that_has_expired(nightly, name, has_a_night_between):
    write("in/day=9/a.parquet", policies(1000, 9))
    nightly()
    shutil.rmtree("in/day=9")
    if has_a_night_between:
        nightly()
    write(f"in/day=9/{name}", policies(3, 90))
    assert nightly() == {"written": 1, "skipped": 5}
    assert (
        sum(
            len(pl.read_csv(path) if path.endswith("csv") else pl.read_parquet(path))
            for path in snapshot("out/day=9")
        )
        == 1003
    )


def test_a_late_file_with_an_expired_ones_name_does_not_replace_it(nightly):
    nightly()
    shutil.rmtree("in/day=1")
    nightly()
    write("in/day=1/a.parquet", policies(2, 900))
    assert nightly() == {"written": 1, "skipped": 4}
    assert len(ids("out/day=1")) == 32
    assert nightly() == {"skipped": 5}


def test_retention_within_a_partition_removes_nothing_until_it_is_pruned(nightly):
    write("in/day=1/b.parquet", policies(30, 9))
    nightly()
    os.remove("in/day=1/a.parquet")
    assert nightly() == {"skipped": 5}
    write("in/day=1/c.parquet", policies(30, 10))
    nightly()
    assert len(ids("out/day=1")) == 90
    assert nightly("--prune") == {"skipped": 4, "removed": 1}
    assert sorted(os.listdir("out/day=1")) == ["b.parquet", "c.parquet"]


@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize("name", ["a.parquet", "b.parquet"])
def test_a_day_that_comes_again_with_three_rows_is_held(cli, nightly, name, rows):
    write("in/day=9/a.parquet", policies(rows, 9))
    nightly()
    os.remove("in/day=9/a.parquet")
    write(f"in/day=9/{name}", policies(rows, 9).head(3))
    # A sketch of many rows may not reach any of the three. It then cannot tell, which holds the day too.
    with pytest.raises(sb.DataError if name == "a.parquet" or rows == 300 else sb.ScalebookError):
        sb.transform("motor@production", "in", "out")
    assert len(ids("out/day=9")) == rows
    nightly("--accept", "--prune")
    assert len(ids("out/day=9")) == 3


def test_a_late_file_does_not_hide_a_truncation(nightly):
    nightly()
    write("in/day=1/a.parquet", policies(30, 1).head(10))
    write("in/day=1/late.parquet", policies(30, 9))
    assert nightly(status=3) == {"skipped": 4, "held": 1}
    assert "would lose 20 of its 30 issued rows" in nightly.err


@pytest.mark.parametrize(("flag", "rows"), [("--accept", 60), ("--prune", 30)])
def test_one_file_goes_as_another_comes(nightly, flag, rows):
    nightly()
    os.remove("in/day=1/a.parquet")
    write("in/day=1/b.parquet", policies(30, 9))
    for _ in range(2):
        assert nightly(status=2) == {"skipped": 4, "held": 1}
        assert "the rows do not tell" in nightly.err
    nightly(flag)
    assert len(ids("out/day=1")) == rows
    assert nightly() == {"skipped": 5}


def test_a_second_source_does_not_replace_the_first(nightly):
    nightly()
    write("other/day=1/a.parquet", policies(30, 9))
    assert nightly("--prune", source="other", status=2) == {"held": 1}
    nightly("--accept", source="other")
    assert nightly("--prune") == {"skipped": 5}
    assert len(ids("out/day=1")) == 60


def with_day(day):
    return policies(30, day).with_columns(day=date(2027, 1, day))


def compressed():
    write("flat/archive/1.csv.gz", gzip.compress(Path("flat/1.csv").read_bytes()))


def split_again():
    rows = pl.concat(map(with_day, (1, 2, 3)))
    for start in range(4):
        write(f"flat/part-{start}.parquet", rows.gather_every(4, start))


# What arrives, and the days whose files go.
MOVES = {
    "the same bytes": (lambda: shutil.copy("flat/1.csv", "flat/9.csv"), [1]),
    "compressed": (compressed, [1]),
    "with one correction": (
        lambda: write(
            "flat/9.csv", with_day(1).with_columns(pl.col("age").replace(with_day(1)["age"][0], 50))
        ),
        [1],
    ),
    "through pandas": (lambda: pd.read_csv("flat/1.csv").to_parquet("flat/9.parquet"), [1]),
    "under a key that was a column": (lambda: write("flat/day=2027-01-01/p.parquet", policies(30, 1)), [1]),
    "under a new key": (lambda: write("flat/batch=7/p.parquet", with_day(1)), [1]),
    "merged": (lambda: write("flat/all.parquet", pl.concat(map(with_day, (1, 2, 9)))), [1, 2]),
    "split again": (split_again, [1, 2, 3]),
}


@pytest.mark.parametrize("has_store", [True, False])
@pytest.mark.parametrize("move", MOVES)
def test_rows_that_move_are_held_and_then_keep_their_values(cli, nightly, monkeypatch, move, has_store):
    first = sb.load("motor@production")
    second = promote_another()
    if not has_store:
        monkeypatch.delenv("SCALEBOOK_STORE")
    for day in (1, 2, 3, 4):
        write(f"flat/{day}.csv", with_day(day))
    sb.predict(first, "flat", "out")
    before = snapshot("out")
    arrive, gone = MOVES[move]
    arrive()
    for day in gone:
        os.remove(f"flat/{day}.csv")
    for flags in ({}, {}, *([] if has_store else [{"prune": True}])):
        with pytest.raises(sb.ConfigError, match="not at hand" if flags else "have left"):
            sb.predict(second, "flat", "out", **flags)
        assert snapshot("out") == before
    sb.predict(second if has_store else first, "flat", "out", prune=True)
    read = [pl.read_csv(path) if path.endswith("csv") else pl.read_parquet(path) for path in snapshot("out")]
    rows = pl.concat(
        part.select("id", "age", "mileage", "region", "prediction").cast({"id": int, "age": int})
        for part in read
    )
    assert rows["id"].is_unique().all()
    assert set(range(30, 150)) <= set(rows["id"])
    assert np.allclose(rows["prediction"], first.predict(rows.drop("prediction"))["prediction"], rtol=1e-12)


@pytest.mark.parametrize(
    "copy", [with_day(1), with_day(1).head(5), pl.concat(map(with_day, (1, 9)))], ids=["all", "some", "more"]
)
def test_a_copy_in_a_folder_without_keys_is_held_until_it_is_removed(nightly, copy):
    write("flat/1.csv", with_day(1))
    nightly(source="flat")
    write("flat/2.parquet", copy)
    assert nightly(source="flat", status=2) == {"skipped": 1, "held": 1}
    os.remove("flat/2.parquet")
    nightly(source="flat", status=2 if len(copy) > 30 else 0)  # Rows of its own have never been issued.


def test_a_few_rows_of_a_large_file_are_known_again(nightly):
    write("in/day=9/a.parquet", policies(100_000, 9))
    nightly()
    write("in/day=9/retry.parquet", policies(100_000, 9).slice(500, 3))
    assert nightly(status=2) == {"skipped": 5, "held": 1}


@pytest.mark.parametrize(
    ("source", "output"), [("in/day=3", "out"), ("in/day=01", "out/day=01"), ("in", "out")]
)
def test_a_day_under_another_name_is_held(nightly, source, output):
    nightly()
    before = snapshot("out")
    os.rename("in/day=1", "in/day=01")
    assert nightly(source=source, output=output, status=2)["held"] == 1
    assert snapshot("out") == before


def test_the_same_rows_under_another_key_are_published_with_a_warning(nightly):
    shutil.copytree("in/day=1", "in/day=6")
    assert nightly() == {"written": 6}
    assert "in day=6, most or all of the rows are in another partition" in nightly.err


def test_nothing_is_pruned_while_its_replacement_is_held(nightly):
    nightly()
    shutil.rmtree("in/day=5")
    nightly()
    shutil.rmtree("in/day=1")
    write("in/day=01/a.parquet", policies(30, 1).with_columns(age=0))
    for counts in ({"removed": 1}, {}):
        assert nightly("--prune", status=5) == {"skipped": 3, "held": 1, "expired": 1} | counts
    write("in/day=01/a.parquet", policies(30, 1))
    assert nightly("--prune") == {"written": 1, "skipped": 3, "removed": 1}
    assert ids() == list(range(30, 150))


@pytest.mark.parametrize("layout", ["day={:02d}/a.parquet", "{:02d}.parquet"])
@pytest.mark.parametrize("kept", [1, 2, 7])
@pytest.mark.parametrize(("leaving", "joining"), [(10, 10), (1, 1), (0, 10), (150, 150), (0, 0)])
def test_a_series_of_snapshots_is_honest(nightly, layout, kept, leaving, joining):
    if "=" not in layout and (kept == 1 or not leaving):
        pytest.skip("without keys, these are a correction under another name, a merge and a copy")
    if (kept, joining) == (1, 0):
        pytest.skip("this is a day that has moved")
    if kept == 7:
        require_everything()
    portfolio = policies(3000, 1)
    for day in range(9):
        write(f"snapshots/{layout.format(day)}", portfolio[day * leaving : 200 + day * joining])
        for path in sorted(snapshot("snapshots"))[:-kept]:
            os.remove(path)
        assert nightly(source="snapshots")["written"] == 1


@pytest.mark.parametrize("layout", ["month=1/{}.csv", "day={}/a.csv", "{}.csv"])
@pytest.mark.parametrize(("ages", "rows"), [(2, 200), (20, 30), (60, 300), (60, 3000)])
def test_data_with_few_distinct_rows_is_honest_but_a_copy_of_it_is_not(nightly, layout, ages, rows):
    random = np.random.default_rng(0)
    for day in range(8):
        regions = random.choice(["city", "north"], rows)
        made = pl.DataFrame({"age": random.integers(20, 20 + ages, rows), "mileage": 9000, "region": regions})
        write(f"few/{layout.format(day)}", made.head(3) if day == 5 else made)
        nightly(source="few")
    write(f"few/{layout.format(7)}.parquet", made)
    # Two honest samples of four kinds of row can have as many of each kind.
    nightly(source="few", status=2 if ages > 2 else 0)


def test_a_delta_table_is_compacted_corrected_and_moved(nightly):
    for day, part in ((1, 1), (1, 2), (2, 3)):
        write_deltalake(
            "table", policies(30, part).with_columns(day=day).to_arrow(), partition_by="day", mode="append"
        )
    nightly(command="predict", source="table")
    before = pl.read_parquet("out").sort("id")
    promote_another()
    DeltaTable("table").optimize.compact()
    DeltaTable("table").update(predicate="day = 2", updates={"cost": "cost + 1"})
    assert nightly(command="predict", source="table") == {"written": 2}
    DeltaTable("table").update(predicate="day = 2", updates={"day": "3"})
    assert nightly(command="predict", source="table", status=2) == {"skipped": 1, "held": 1, "expired": 1}
    nightly("--prune", command="predict", source="table")
    assert pl.read_parquet("out").sort("id")["id", "prediction"].equals(before["id", "prediction"])


def test_a_delta_table_without_keys_is_compacted(nightly):
    def append(part):
        write_deltalake("table", policies(30, part).to_arrow(), mode="append")

    append(1)
    append(2)
    nightly(command="predict", source="table")
    before = pl.read_parquet("out").sort("id")
    promote_another()
    DeltaTable("table").optimize.compact()
    nightly(command="predict", source="table", status=2)
    nightly("--prune", command="predict", source="table")
    assert pl.read_parquet("out").sort("id").equals(before)

    DeltaTable("table").update(updates={"cost": "cost + 1"})
    nightly(command="predict", source="table", status=2)
    nightly("--prune", command="predict", source="table")
    assert ids() == list(range(30, 90))


def test_rows_of_two_artifacts_are_not_merged_under_one(nightly):
    for day in (1, 2):
        write(f"flat/{day}.parquet", policies(30, day))
        nightly(command="predict", source="flat")
        promote_another()
    before = snapshot("out")
    shutil.rmtree("flat")
    write("flat/all.parquet", pl.concat([policies(30, 1), policies(30, 2)]))
    nightly("--prune", command="predict", source="flat", status=2)
    assert ("no one artifact" in nightly.err, snapshot("out")) == (True, before)
    nightly("--prune", "--backfill", command="predict", source="flat")
    assert list(snapshot("out")) == ["out/all.parquet"]


def prices(folder="out"):
    read = [pl.read_csv(path) if path.endswith("csv") else pl.read_parquet(path) for path in snapshot(folder)]
    return sorted(pl.concat(part["prediction"] for part in read).round(6))


def without_ids(seed, rows=2000):
    random = np.random.default_rng(seed)
    regions = random.choice(["city", "north"], rows)
    return pl.DataFrame({"age": random.integers(20, 80, rows), "mileage": 9000, "region": regions})


LARGE = policies(40_000, 1)
# The files before, and the files after.
REWRITES = {
    "merged without ids": (
        {f"{day}.csv": without_ids(day) for day in (1, 2, 3)},
        {"3.csv": without_ids(3), "m.csv": pl.concat(map(without_ids, (1, 2)))},
    ),
    "cut anew without ids": (
        {f"{day}.csv": without_ids(day) for day in (1, 2)},
        {f"p{start}.csv": pl.concat(map(without_ids, (1, 2))).gather_every(3, start) for start in range(3)},
    ),
    "split into small pieces": (
        {"a.parquet": LARGE},
        {f"p{start}.parquet": LARGE.slice(start * 20, 20) for start in range(9)} | {"q.parquet": LARGE[180:]},
    ),
    "split under a new key": (
        {"day=1/a.parquet": LARGE.with_columns(size=(pl.int_range(pl.len()) >= 9).cast(int))},
        {"day=1/size=0/a.parquet": LARGE[:9], "day=1/size=1/a.parquet": LARGE[9:]},
    ),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_that_overlaps_cannot_show_is_known_by_its_sums(nightly, rewrite):
    for files, flags in zip(REWRITES[rewrite], ([], ["--prune"]), strict=True):
        shutil.rmtree("lake", ignore_errors=True)
        for name, rows in files.items():
            write(f"lake/{name}", rows)
        if flags:
            before = prices()
            promote_another()
            assert "written" not in nightly(command="predict", source="lake", status=2)
        nightly(*flags, command="predict", source="lake")
    assert prices() == before


def test_rows_that_are_dealt_anew_among_the_same_names_keep_their_prices(nightly):
    rows = policies(900, 1)
    for part in range(3):
        write(f"flat/{part}.parquet", rows.slice(part * 300, 300))
    nightly(command="predict", source="flat")
    before = prices()
    promote_another()
    for part in range(4):
        write(f"flat/{part}.parquet", rows.gather_every(4, part))
    assert nightly(command="predict", source="flat", status=2) == {"held": 4}
    nightly("--accept", command="predict", source="flat")
    assert prices() == before


@pytest.mark.parametrize(("growth", "kept"), [(20, 1), (20, 9), (-20, 1), (-20, 9)])
def test_snapshots_without_keys_that_only_grow_or_shrink_are_accepted_once(nightly, growth, kept):
    for day, flags in enumerate([[], ["--accept"], [], []]):
        write(f"flat/{day}.parquet", policies(400)[: 300 + growth * day])
        Path(f"flat/{day - kept}.parquet").unlink(missing_ok=True)
        if flags:
            nightly(source="flat", status=2)
        assert nightly(*flags, source="flat")["written"] == 1


@pytest.mark.parametrize("is_at_hand", [True, False])
def test_rows_that_come_back_after_they_expired_are_neither_pruned_nor_repriced(nightly, is_at_hand):
    for day in (1, 2):
        write(f"flat/{day}.csv", policies(30, day))
    nightly(command="predict", source="flat")
    before = prices()
    os.rename("flat/1.csv", "1.csv")
    nightly(command="predict", source="flat")
    write("flat/archive/1.csv.gz", gzip.compress(Path("1.csv").read_bytes()))
    second = promote_another()
    nightly(command="predict", source="flat", status=2)
    if is_at_hand:
        nightly("--prune", command="predict", source="flat")
    else:
        with pytest.raises(sb.ConfigError, match="not at hand"):
            sb.predict(second, "flat", "out", prune=True, store="another")
    assert prices() == before


@pytest.mark.parametrize("keys", [None, ["day"]])
def test_an_update_of_every_row_keeps_its_prices_and_an_append_does_not(nightly, keys):
    def append(day):
        rows = policies(30, day).with_columns(day=day)
        write_deltalake("table", rows.to_arrow(), partition_by=keys, mode="append")

    append(1)
    append(2)
    nightly(command="predict", source="table")
    before = prices()
    second = promote_another()
    DeltaTable("table").update(predicate="day = 1", updates={"day": "3", "cost": "cost + 1"})
    nightly(command="predict", source="table", status=2)
    nightly("--prune", command="predict", source="table")
    assert prices() == before

    DeltaTable("table").delete("day = 2")
    append(4)
    nightly("--prune", command="predict", source="table")
    assert set(second.predict(policies(30, 4))["prediction"].round(6)) < set(prices())


def test_one_files_growth_does_not_hide_anothers_truncation(nightly):
    write("in/day=1/b.parquet", policies(30, 8))
    nightly()
    both = pl.concat([policies(30, 1), policies(30, 8)])
    write("in/day=1/a.parquet", both[:3])
    write("in/day=1/b.parquet", pl.concat([policies(30, 8), policies(30, 9)]))
    assert nightly(status=3) == {"skipped": 4, "held": 1}
    write("in/day=1/b.parquet", both[3:])
    assert nightly() == {"skipped": 4, "written": 1}


def test_a_few_shared_rows_do_not_make_a_renamed_day_a_snapshot(nightly):
    day = pl.concat([policies(300, 6), policies(30, 1).head(6)])
    write("in/day=6/a.parquet", day)
    nightly()
    shutil.rmtree("in/day=6")
    write("in/day=7/a.parquet", pl.concat([day, policies(3, 900)]))
    assert nightly(status=2)["held"] == 1


def test_a_snapshot_with_only_cancellations_is_honest(nightly):
    for day, (first, last) in enumerate([(0, 300), (20, 320), (25, 320), (40, 340)]):
        shutil.rmtree("snapshots", ignore_errors=True)
        write(f"snapshots/day={day}/a.parquet", policies(400)[first:last])
        assert nightly(source="snapshots")["written"] == 1
