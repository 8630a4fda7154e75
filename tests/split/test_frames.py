"""`Artifact.split` gives the rows that `run` gave."""

from datetime import date

import polars as pl
import pytest
from sklearn.preprocessing import StandardScaler

import scalebook as sb
from support import policies, write

ROWS = policies(600).with_columns(
    day=pl.date(2026, 1, 1) + pl.duration(days=pl.int_range(pl.len())),
    side=pl.Series(["train", "train", "Validation", "production"] * 150),
)
RULES = {
    "key": {"method": "key", "key": "id", "seed": 3},
    "stratified": {"method": "key", "key": "id", "stratify": "region"},
    "random": {"method": "random"},
    "time": {
        "method": "time",
        "column": "day",
        "validation_from": date(2026, 10, 1),
        "production_from": date(2027, 3, 1),
    },
    "column": {"method": "column", "column": "side"},
    "none": {"method": "none"},
}


def run(rule):
    source = write("rows.parquet", ROWS)
    sb.run(sb.Config(data={"source": source}, split=RULES[rule], columns={"numeric": ["age"]}))
    return sb.load("out/artifact.parquet")


@pytest.mark.parametrize("rule", RULES)
def test_it_agrees_with_run(rule, small_tasks, tmp_path):
    parts = run(rule).split(ROWS)
    assert list(parts) == ["train", "validation", "production"]
    for name, part in parts.items():
        path = tmp_path / f"out/{name}.parquet"
        ids = pl.read_parquet(path)["id"].to_list() if path.exists() else []
        assert part.equals(ROWS.filter(pl.col("id").is_in(ids)))


@pytest.mark.parametrize("kind", [pl.DataFrame.lazy, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_it_gives_the_kind_of_frame_that_it_is_given(kind):
    artifact = run("key")
    for name, part in artifact.split(kind(ROWS)).items():
        assert type(part) is type(kind(ROWS))
        ids = part.collect()["id"] if isinstance(part, pl.LazyFrame) else pl.Series(part["id"])
        assert ids.to_list() == artifact.split(ROWS)[name]["id"].to_list()


def test_a_key_keeps_its_side_in_any_frame():
    artifact = run("key")
    held_out = set(artifact.split(ROWS)["validation"]["id"])
    some = ROWS.reverse().head(100).cast({"id": pl.String})
    assert set(artifact.split(some)["validation"]["id"].cast(int)) == held_out & set(range(500, 600))
    assert [len(part) for part in artifact.split(ROWS.clear()).values()] == [0, 0, 0]


@pytest.mark.parametrize("rule", ["random", "stratified"])
def test_a_rule_that_depends_on_the_other_rows_needs_them_all(rule):
    with pytest.raises(sb.DataError, match="the artifact had"):
        run(rule).split(ROWS.tail(300))


def test_what_cannot_be_split_is_refused():
    with pytest.raises(sb.DataError, match="lacks 1 column: id"):
        run("key").split(ROWS.drop("id"))
    with pytest.raises(sb.DataError, match="is not train, validation or production"):
        run("column").split(ROWS.with_columns(side=pl.lit("test")))
    with pytest.raises(sb.ConfigError, match="no rule to split by"):
        sb.from_scaler(StandardScaler().fit(ROWS["age", "mileage"].to_pandas())).split(ROWS)
