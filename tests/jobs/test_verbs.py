"""Every verb gives one delivery the same verdict, whether it writes a folder, a file or nothing."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from support import motor_job, policies, snapshot, write

ROWS = 200


def day_2(change):
    return lambda: write("in/day=2/a.parquet", change(policies(ROWS, 2)))


def bad_rows(rows):
    return rows.with_columns(age=pl.when(pl.int_range(pl.len()) >= 16).then("age"))


def one_of_many_small_files_is_not_enough():
    shutil.rmtree("in/day=2")
    for day, rows in enumerate(policies(30, 2).with_columns(age=0).iter_slices(3)):
        write(f"in/day=2{day}/a.parquet", rows)


# The change to three honest days, the flags, the exit status, and what the message says.
DELIVERIES = {
    "honest": (lambda: None, [], 0, ""),
    "all zero": (day_2(lambda rows: rows.with_columns(age=0)), [], 5, "in/day=2"),
    "other units": (day_2(lambda rows: rows.with_columns(pl.col("mileage") * 100)), [], 5, "times larger"),
    "a broken late file": (
        lambda: write("in/day=2/late.csv", policies(20, 70).with_columns(age=0)),
        [],
        5,
        "in/day=2/late.csv",
    ),
    "broken in days of three rows": (one_of_many_small_files_is_not_enough, [], 5, "is 0 in every row"),
    "drift": (
        day_2(lambda rows: rows.with_columns(pl.col("mileage") * 2)),
        [],
        0,
        "severe drift in in/day=2",
    ),
    "drift at the gate": (
        day_2(lambda rows: rows.with_columns(pl.col("mileage") * 2)),
        ["--gate"],
        5,
        "in/day=2",
    ),
    "a copy": (lambda: shutil.copy("in/day=2/a.parquet", "in/day=2/a-retry.parquet"), [], 2, "repeats rows"),
    "a copy in another format": (
        lambda: write("in/day=2/b.csv", policies(ROWS, 2).reverse().select(pl.all().name.to_uppercase())),
        [],
        2,
        "in/day=2/b.csv repeats rows of in/day=2/a.parquet",
    ),
    "a stray file": (lambda: write("in/day=2/a.parquet.tmp", "x"), [], 2, "a.parquet.tmp"),
    "an unfinished write": (lambda: Path("in/day=2/_temporary").mkdir(), [], 2, "has not finished"),
    "a hidden file": (lambda: write("in/day=2/_late.csv", policies(3)), [], 0, "in/day=2/_late.csv"),
    "an absent column": (day_2(lambda rows: rows.drop("age")), [], 3, "lacks 1 column: age"),
    "text for a number": (
        lambda: write("in/day=2/b.csv", "age,mileage,region,cost\nold,1,city,1\n"),
        [],
        3,
        "old",
    ),
    "a key that the file contradicts": (day_2(lambda rows: rows.with_columns(day=3)), [], 3, "day is '2'"),
    "already scaled": (
        lambda: sb.transform("a.parquet", "policies.parquet", "in/day=2/a.parquet"),
        [],
        3,
        "scaled",
    ),
    "too many rejects": (day_2(bad_rows), ["--rejects", "bad.csv"], 3, "16 of 200 rows (8.00%)"),
}
VERBS = {
    "transform to a folder": "transform a.parquet in -o out",
    "transform to a file": "transform a.parquet in -o out.parquet",
    "predict to a folder": "predict a.parquet in -o out",
    "predict to a file": "predict a.parquet in -o out.csv",
    "run": "run later.toml",
    "evaluate": "evaluate a.parquet in",
    "diff": "diff a.parquet a.parquet --data in",
    "attach": "attach a.parquet terms.csv --data in -o b.parquet",
    "drift": "drift a.parquet in",
}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_the_same_verdict(cli, delivery):
    artifact = sb.fit(motor_job())
    artifact.save("a.parquet")
    write("terms.csv", artifact.coefficients().select("term", estimate="standardized"))
    write_later = {"source": "policies.parquet", "production": "in"}
    shutil.move(motor_job(data=write_later, output="ran"), "later.toml")
    for day in (1, 2, 3):
        write(f"in/day={day}/a.parquet", policies(ROWS, day))
    change, flags, status, message = DELIVERIES[delivery]
    change()
    for verb, command in VERBS.items():
        own_flags, own_status = flags, status
        if verb == "drift" and "--rejects" not in flags:  # Severe drift is always its verdict.
            own_flags, own_status = [], 5 if "drift" in delivery else status
        elif ("--rejects" in flags and verb in ("evaluate", "diff", "attach", "drift")) or (
            flags and verb == "attach"
        ):
            continue
        Path("bad.csv").unlink(missing_ok=True)
        shutil.rmtree("out", ignore_errors=True)
        ran = cli(*command.split(), *own_flags, status=own_status)
        assert message in ran.err or (verb == "drift" and "drift" in delivery), verb
        if status and "folder" in verb:
            assert sorted(snapshot("out")) == ["out/day=1/a.parquet", "out/day=3/a.parquet"]
    assert [Path(name).exists() for name in ("out.parquet", "out.csv", "ran")] == [not status] * 3


def test_a_key_above_the_named_folder_is_a_column_for_every_verb(cli):
    artifact = sb.fit(motor_job())
    artifact.save("a.parquet")
    north = policies(300, 1).filter(region="north")
    write("by/region=north/p.parquet", north.drop("region"))
    for source in ("by/region=north", "by/region=north/p.parquet"):
        cli("predict", "a.parquet", source, "-o", "p.parquet", "--gate")
        assert (
            pl.read_parquet("p.parquet").select(*north.columns, "prediction").equals(artifact.predict(north))
        )
        assert sb.evaluate(artifact, source) | {"head": 0} == sb.evaluate(
            artifact, write("n.csv", north), accept=True
        ) | {"head": 0, "warnings": []}
        assert not sb.drift(artifact, source)["severe"]
    for output in ("out/region=north", "plain"):
        cli("predict", "a.parquet", "by/region=north", "-o", output)
    assert [pl.read_parquet(folder)["region"].unique().item() for folder in ("out", "plain")] == ["north"] * 2


def test_run_sets_rows_aside_and_plans(cli):
    later = policies(ROWS, 2)
    later[5, "age"] = None
    job = motor_job(data={"source": "policies.parquet", "production": write("later.csv", later)})
    write("policies.parquet", policies())
    before = snapshot()
    assert "write   later.csv" in cli("run", job, "--rejects", "bad.csv", "--dry-run").out
    assert snapshot() == before
    cli("run", job, status=3)
    assert "1 bad row went to" in cli("run", job, "--rejects", "bad.csv").err
    assert pl.read_csv("bad.csv")["id"].to_list() == [later[5, "id"]]
    assert len(pl.read_parquet("out/production.parquet")) == ROWS - 1
    cli("verify", "--outputs", "--store", "store")


def test_run_judges_each_later_day_of_its_source_but_not_a_drawn_share_of_each_file(cli):
    for day in range(10):
        rows = policies(ROWS, day).with_columns(time=day)
        write(f"in/day={day}/a.parquet", rows.with_columns(age=0) if day == 8 else rows)
    by_time = {"method": "time", "column": "time", "validation_from": 5}
    assert "the validation rows of in/day=8 looks" in cli("run", motor_job("in", split=by_time), status=5).err
    assert not cli("run", motor_job("in"), "--gate").err
