"""`explore` draws the training rows, and only them. All rows here are synthetic."""

from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from portfolios import claims
from support import motor_job, snapshot, write

COLUMNS = {
    "numeric": ["age", "mileage", "size"],
    "categorical": ["region", "brand"],
    "target": "claims",
    "exposure": "years",
    "weight": "w",
}


def job(rows, name="d.parquet", **sections):
    return motor_job(write(name, rows), **{"columns": COLUMNS, "model": {"family": "poisson"}} | sections)


def training(rows):
    config = sb.Config(split={"method": "key", "key": "id"}, columns={"numeric": ["power"]})
    return sb.fit(config, rows).split(rows)["train"]


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("name", ["d.csv", "d.parquet"])
def test_the_groups_are_those_of_the_training_rows(cli, name):
    config, rows = job(claims(2000), name), training(claims(2000))
    before = set(snapshot())
    result = cli("explore", config, "-o", "page.html", "--json").json
    assert set(snapshot()) - before == {"page.html"}
    assert Path("page.html").read_text("utf-8").count("<svg") == 2 * 7
    assert (result["rows"], result["columns"][0]["missing"]) == (rows.height, rows["age"].null_count())
    for column in [result["target"], *result["columns"]]:
        cells = pl.col(column["column"])
        assert sum(group["rows"] for group in column["groups"]) == rows.height
        for group in column["groups"]:
            level = group["level"]
            if level == "(missing)":
                within = rows.filter(cells.is_null())
            elif level[0] in "[(":
                within = rows.filter(cells.is_between(*map(float, level[1:-1].split(",")), closed="left"))
            else:
                within = rows.filter(cells == (float(level) if column["kind"] == "numeric" else level))
            expected = [within.height, within["years"].dot(within["w"]), within["claims"].dot(within["w"])]
            assert [group["rows"], group["exposure"], group["observed"]] == pytest.approx(expected)


def test_no_validation_row_has_a_say(cli):
    rows = claims()
    cli("explore", job(rows), "-o", "before.html")
    is_training = pl.col("id").is_in(training(rows)["id"].to_list())
    changed = rows.with_columns(
        pl.when(is_training).then(pl.col("age", "claims")).otherwise(7777),
        pl.when(is_training).then("region").otherwise(pl.lit("moon")),
    )
    sb.explore(job(changed), "after.html", workers=1)
    assert Path("after.html").read_bytes() == Path("before.html").read_bytes()


def test_small_groups_and_pooled_levels_are_not_named(cli):
    rows = claims(2000).with_columns(region=pl.Series(["Zebulon Quux"] * 3 + ["north"] * 1997))
    result = sb.explore(job(rows, features={"brand": {"pool_below": 100}}), "page.html")
    assert "Zebulon" not in str(result) + Path("page.html").read_text("utf-8")
    assert [group["level"] for group in result["columns"][-1]["groups"]] == ["20", "b1", "b2", "(other)"]
    assert min(group["rows"] for column in result["columns"] for group in column["groups"]) >= 5


def test_a_frame_without_a_target_and_with_empty_or_constant_columns(cli):
    rows = claims().with_columns(age=None, size=3, region=None, mileage=-pl.col("mileage"))
    columns = {key: COLUMNS[key] for key in ("numeric", "categorical")}
    result = sb.explore(sb.Config(split={"method": "none"}, columns=columns), "page.html", data=rows)
    assert [column["summary"] for column in result["columns"][::2]] == [
        "always missing",
        "3 to 3, mean 3",
        "18 levels",
    ]
    assert result["target"] is None
    assert Path("page.html").read_text("utf-8").count("<svg") == 5


def test_a_target_of_two_levels_is_drawn_as_a_share(cli):
    rows = claims().with_columns(lapsed=pl.col("lapsed").replace_strict({0: "no", 1: "yes"}))
    columns = {"numeric": ["age"], "target": "lapsed", "positive": "yes"}
    result = sb.explore(job(rows, columns=columns, model={"family": "binomial"}), "page.html")
    assert result["target"]["observed"] == (training(rows)["lapsed"] == "yes").sum()


def test_what_is_refused(cli):
    assert "does not end in .html" in cli("explore", job(claims()), "-o", "d.parquet", status=2).err
    assert "needs 5 training rows" in cli("explore", job(claims(3)), "-o", "page.html", status=3).err
    assert not Path("page.html").exists()
