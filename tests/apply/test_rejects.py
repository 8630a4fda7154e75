"""Rows that are bad can be set aside."""

import polars as pl
import pytest

import scalebook as sb
from support import motor_job, policies, snapshot, write

pytestmark = pytest.mark.usefixtures("small_tasks")
BAD = {5: {"age": "forty"}, 300: {"region": "mars", "mileage": "inf"}, 999: {"mileage": None}}


@pytest.fixture
def motor():
    artifact = sb.fit(motor_job())
    artifact.save("a.parquet")
    rows = [
        row | BAD.get(row["id"], {}) for row in policies(1000).cast({"age": str, "mileage": str}).to_dicts()
    ]
    write("batch.csv", pl.DataFrame(rows))
    return artifact


@pytest.mark.parametrize("command", ["transform", "predict"])
def test_the_rest_proceed_and_the_counts_add_up(cli, motor, command):
    ran = cli(command, "a.parquet", "batch.csv", "-o", "z.csv", "--rejects", "bad.csv", "--json")
    assert ran.json["rows"] == {"input": 1000, "output": 997, "rejected": 3}
    assert (ran.json["drift"]["rows"], ran.json["missing"]) == (997, {})
    assert "3 bad rows went to" in ran.err
    assert pl.read_csv("z.csv").equals(
        getattr(motor, command)(policies(1000).filter(~pl.col("id").is_in(list(BAD))))
    )
    rejects = pl.read_csv("bad.csv", infer_schema=False)
    assert rejects["age"][0] == "forty"
    assert rejects["id", "reject_source", "reject_reason"].rows() == [
        ("5", "batch.csv, line 7", "column age has text that is not a number"),
        (
            "300",
            "batch.csv, line 302",
            "column mileage is infinite; column region has a level that no training row had",
        ),
        ("999", "batch.csv, line 1,001", "column mileage has a missing value"),
    ]
    cli(command, "a.parquet", "policies.parquet", "-o", "z.csv", "--rejects", "bad.csv")
    assert pl.read_csv("bad.csv").is_empty()


@pytest.mark.usefixtures("motor")
def test_too_many_rejects_fail_the_job(cli):
    arguments = ["transform", "a.parquet", "batch.csv", "-o", "z.csv", "--rejects", "bad.parquet"]
    cli(*arguments, "--max-rejects", 0.003)
    write("batch.csv", pl.read_csv("batch.csv", infer_schema=False).head(50))
    before = snapshot()
    assert "1 of 50 rows (2.00%) are bad, more than the 1% allowed" in cli(*arguments, status=3).err
    assert snapshot() == before
    assert "same path" in cli(*arguments[:-1], "z.csv", status=2).err


def test_a_prediction_that_overflows_is_rejected_beside_other_faults(cli):
    model = sb.fit(motor_job(model=None)).with_coefficients(
        {"const": 0}, absent_as_zero=True, link="log", offset="o"
    )
    model.save("a.parquet")
    write("d.csv", "age,mileage,region,o\n30,1,north,1\n30,1,north,9999\n30,1,mars,1\n")
    ran = cli(
        "predict", "a.parquet", "d.csv", "-o", "p.csv", "--rejects", "bad.csv", "--max-rejects", 1, "--json"
    )
    assert ran.json["rows"]["rejected"] == 2


@pytest.mark.usefixtures("motor")
def test_a_job_that_stops_at_bad_rows_says_how_to_set_them_aside(cli):
    assert "pass --rejects FILE" in cli("transform", "a.parquet", "batch.csv", "-o", "z.csv", status=3).err
