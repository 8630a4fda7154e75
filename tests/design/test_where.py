"""A condition chooses the rows that DuckDB chooses, however they are stored."""

import shutil
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from scalebook.config import Reading
from scalebook.design.condition_text import parse_condition
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import FileSource
from scalebook.sources.filtered import FilteredSource
from scalebook.sources.tasks import Inputs, batches
from support import constants, fit, ledger, motor_job, package, policies, snapshot, write


def table():
    random = np.random.default_rng(0)

    def drawn(*values):
        return [[*values, None][index] for index in random.integers(0, len(values) + 1, 60)]

    first = date(2026, 1, 9)
    return pl.DataFrame(
        {
            "n": range(60),
            "month": [[9, 10, None][row % 3] for row in range(60)],
            "day": [first + timedelta(days=row % 2 * 20) for row in range(60)],
            "years": drawn(-1.5, 0.0, 0.1, 9.0, 10.0),
            "other": drawn(2, 10),
            "ended": drawn(first, date(2026, 1, 20), date(2026, 2, 1)),
            "region": drawn("north", "North", "NA", "it's"),
            "urban": drawn(True, False),
        }
    )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Each form of the table, with its reading settings."""
    folder, rows = tmp_path_factory.mktemp("where"), table()
    german = rows.with_columns(pl.col("years").fill_null(-200)).write_csv(
        separator=";", decimal_comma=True, date_format="%d.%m.%Y"
    )
    rows.write_parquet(folder / "keyed", partition_by=["month", "day"])
    for path in (folder / "keyed").rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("month", "day").write_parquet(path)
    rows.write_excel(folder / "a.xlsx")
    return [
        (write(folder / "a.parquet", rows.cast({"years": pl.Float32, "region": pl.Categorical})), Reading()),
        (write(folder / "a.csv", german), Reading(missing_values=[-200])),
        (write(folder / "a.jsonl", rows.write_ndjson()), Reading()),
        (str(folder / "a.xlsx"), Reading()),
        (str(folder / "keyed"), Reading()),
    ]


def chosen(source, reading, text):
    filtered = FilteredSource(FileSource([source]), parse_condition(text, reading))
    parts = [part for partition in filtered.partitions() for part in partition.parts]
    tasks = Inputs.of_parts(parts, Contract((("n", "key"),)), reading).tasks(["n"], 1000)
    return sorted(int(n) for task in tasks for batch in batches(task) for n in batch.column("n"))


PREDICATES = [
    *("month >= 10", "month IS NULL", "month = '9'", "day >= '2026-01-10'", "day < DATE '2026-1-29'"),
    *("years > 0", "years = 0.1", "-1.5 <> years", "YEARS IS NOT NULL", "years NOT BETWEEN 0 AND 9"),
    *("years < other", "years * 2 + month > 10", "n % 4 = 1", "other NOT IN (2, 3)", "ended > day"),
    *("ended <= TIMESTAMP '2026-01-20 00:00:00'", "ended IS NULL", "ended IN ('2026-01-09', '2026-02-01')"),
    *("region = 'north'", "region IN ('NA', 'it''s')", "region IS NULL", "region > 'a'"),
    *("region NOT LIKE 'N_r%'", "region ILIKE 'n%'", "urban", "urban = false", "urban IS NOT TRUE", "TRUE"),
]
CONDITIONS = st.recursive(
    st.sampled_from(PREDICATES),
    lambda inner: st.one_of(
        st.builds("NOT ({})".format, inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "OR"]), inner),
    ),
    max_leaves=5,
)


def agrees_with_duckdb(stored, text):
    expected = duckdb.from_arrow(table().to_arrow()).filter(text).pl()["n"].to_list()
    for source, reading in stored:
        assert chosen(source, reading, text) == expected, (source, text)
    # A folder job stores this text, and parses it again for late rows.
    assert chosen(*stored[0], parse_condition(text, Reading()).text) == expected


def test_each_predicate(stored):
    for text in PREDICATES:
        agrees_with_duckdb(stored, text)


@settings(max_examples=12)
@given(CONDITIONS)
def test_predicates_under_and_or_and_not(stored, text):
    agrees_with_duckdb(stored, text)


def test_keys_leave_only_what_they_cannot_settle():
    condition = parse_condition("day >= '2026-01-10' AND (month = 1 OR years > 0)", Reading())
    assert condition.given({"day": "2026-01-09"}) is False
    assert condition.given({"Day": "2026-01-10", "month": "01"}) is True
    assert condition.given({"day": "2026-01-10", "month": "2"}).text == "years > 0"


def test_a_file_that_is_named_by_itself_has_the_last_word_over_its_folder():
    source = write("day=1/year=2026/a.csv", "n,year\n1,2019\n2,2026\n")
    assert chosen(source, Reading(), "year >= 2020 AND day = 1") == [2]
    assert chosen(source, Reading(), "day = 2") == []


def test_a_time_with_an_offset_is_an_instant():
    source = write("a.csv", "n,at\n1,2026-01-01T23:30:00-02:00\n2,2026-01-02T00:30:00+02:00\n")
    assert chosen(source, Reading(), "\"at\" >= '2026-01-02'") == [2]
    assert chosen(source, Reading(), "\"at\" >= '2026-01-02 00:00:00+00:00'") == [1]


def test_a_cell_that_cannot_be_read_matters_only_where_it_could_decide():
    source = write("a.csv", "n,kind,years\n1,a,1\n2,b,many\n3,a,0\n4,a,2\n")
    assert chosen(source, Reading(), "kind = 'a' AND years > 0 AND 1 / years < 1") == [4]
    assert chosen(source, Reading(), "kind = 'b' OR years > 0") == [1, 2, 4]
    with pytest.raises(sb.DataError, match=r"years has text that is not a number: line 3 \('many'\)"):
        chosen(source, Reading(), "years > 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("years >", "does not parse"),
        ("", "not one expression"),
        ("yeers > 0", "names yeers, which .* lacks"),
        ("region = north", "A text needs single quotes"),
        ("years = NULL", "write IS NULL"),
        ("month >= '10'", "leave out the quotes"),
        ("day >= '2026-02-30'", "not a date"),
        ("day >= 2026-01-01", "where day is Date"),
        ("n = 9007199254740993", "too large to be exact"),
        ("other IN (1, 'a')", "mixes kinds"),
        ("lower(region) = 'a'", "not supported"),
        ("n IN (SELECT 1)", "not supported"),
        ("1 = 1", "names no column"),
    ],
)
def test_a_bad_condition_is_refused(text, message):
    with pytest.raises(sb.ConfigError, match=message):
        fit(table(), numeric=["n"], reading={"where": text})


@pytest.mark.parametrize(
    "split", [{"method": "random"}, {"method": "key", "key": "id", "stratify": "region"}]
)
def test_a_fit_is_that_of_the_chosen_rows_alone(small_tasks, split):
    rows = policies(1200).with_columns(is_real=(pl.col("id") % 3 > 0) & ~pl.col("id").is_between(250, 800))
    spoiled = rows.with_columns(
        mileage=pl.when("is_real").then("mileage").otherwise(float("inf")),
        region=pl.when("is_real").then("region"),
        id=pl.when("is_real").then("id"),
    )
    settings = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost", "split": split}
    expected = fit(rows.filter("is_real"), **settings)
    as_text = write("a.csv", spoiled.write_csv().replace("inf", "oops"))
    with np.errstate(invalid="ignore"):  # pandas 2 tries the infinities as integers.
        nullable = spoiled.to_pandas().convert_dtypes()
    for data in (spoiled, nullable, write("a.parquet", spoiled), as_text):
        artifact = fit(data, reading={"where": "is_real AND AGE > 0"}, **settings)
        assert np.allclose(list(constants(artifact).values()), list(constants(expected).values()), 1e-12, 0)
        assert artifact.manifest.rows.left_out == len(rows) - rows["is_real"].sum()
        assert artifact.manifest.rows.train == expected.manifest.rows.train
    assert len(artifact.transform(rows)) == len(rows)


def test_a_first_row_that_is_left_out_is_not_taken_for_units():
    source = write("a.csv", "kind,x\nb,oops\na,1\na,2\na,6\n")
    assert constants(fit(source, reading={"where": "kind = 'a'"}))["x"][0] == 3
    with pytest.raises(sb.DataError, match="looks like units"):
        fit(source, reading={"where": "x > 0"})


def test_a_run_skips_partitions_unread_and_records_what_it_left_out(cli, monkeypatch):
    write("in/day=2026-01-01/broken.parquet", "not Parquet")
    write("in/day=2026-01-01/stray.bak", "not data")
    rows = policies()
    write("in/day=2026-01-02/a.parquet", rows)
    write("later.csv", later := policies(seed=1))
    monkeypatch.setenv("SINCE", "2026-01-02")
    config = motor_job(data={"source": "in", "where": "${UNSET}"}, derived={"months": "age * 12"})
    assert "UNSET" in cli("run", config, status=2).err
    where = "day >= '${SINCE}' AND months >= 360"
    cli("run", config, "--set", f"data.where={where}", "--set", "model.penalty=0.5")
    young = len(rows.filter(pl.col("age") < 30))
    entry = ledger()[-1]
    assert entry["set"] == {"data.where": where, "model.penalty": 0.5}
    condition = "day >= '2026-01-02' AND months >= 360"
    assert entry["where"] == {"condition": condition, "left_out": young, "skipped_partitions": 1}
    written = pl.read_parquet(["out/train.parquet", "out/validation.parquet"])
    assert sorted(written["id"]) == rows.filter(pl.col("age") >= 30)["id"].to_list()
    assert condition in cli("show", "out/artifact.parquet").out
    recomputed = cli("verify", "--recompute", "--store", "store", "--json").json["recomputed"]
    assert [artifact["result"] for artifact in recomputed] == ["the same to the bit"]
    assert sb.predict("out/artifact.parquet", "later.csv", "priced.csv")["rows"]["output"] == len(later)


def test_rows_that_are_set_apart_are_chosen_too():
    apart = policies(seed=1)
    data = {"source": "policies.parquet", "validation": write("apart.csv", apart), "where": "age >= 30"}
    rows = sb.run(motor_job(data=data, split={"method": "none"}))["rows"]
    kept = [len(frame.filter(pl.col("age") >= 30)) for frame in (policies(), apart)]
    assert [rows["train"], rows["validation"], rows["left_out"]] == [*kept, 800 - sum(kept)]
    assert len(pl.read_parquet("out/validation.parquet")) == kept[1]


@pytest.fixture
def priced():
    """Runs a folder job over three days."""
    artifact = sb.fit(motor_job())
    for day in (1, 2, 3):
        write(f"in/day={day}/a.parquet", policies(seed=day))
    return lambda **options: sb.predict(artifact, "in", "out", store="store", **options)


def ids(pattern, condition="TRUE"):
    return duckdb.sql(f"SELECT id FROM '{pattern}/*.parquet' WHERE {condition} ORDER BY id").fetchall()


def test_skipped_partitions_are_neither_pruned_nor_expired(priced):
    priced()
    before = snapshot("out") | snapshot_of_list()
    shutil.rmtree("in/day=1")
    result = priced(where="day >= 3", prune=True)
    assert result["partitions"] == {"written": 0, "skipped": 1, "removed": 0, "held": 0, "expired": 0}
    assert snapshot("out") | snapshot_of_list() == before
    with pytest.raises(sb.DataError, match="no partition of in meets"):
        priced(where="day = 4", prune=True)
    with pytest.raises(sb.ConfigError, match="names dya"):
        priced(where="dya >= 3", prune=True)
    assert priced(where="day <= 1", prune=True)["partitions"]["removed"] == 1
    assert ids("out/*") == ids("in/*")


def snapshot_of_list():
    return {"list": Path("out.run.json").read_bytes()}


def test_a_partition_keeps_the_condition_that_it_was_issued_with(priced):
    result = priced(where="day >= 1 AND age >= 20")
    young = len(ids("in/*", "age < 20"))
    assert result["rows"] == {"input": 1200, "output": 1200 - young, "rejected": 0, "left_out": young}
    assert ledger()[-1]["where"]["left_out"] == young
    # A window that moves on asks the same of each row.
    moved = priced(where="day >= 2 AND age >= 20", backfill=True)
    assert (moved["partitions"]["written"], moved["warnings"]) == (0, [])

    Path("out.run.json").unlink()  # The ledger knows the conditions too.
    Path("out/day=1/a.parquet").write_bytes(b"damaged")
    write("in/day=2/late.parquet", policies(seed=9))
    assert any("issued with other settings" in warning for warning in priced()["warnings"])
    assert ids("out/*") == ids("in/*", "age >= 20")
    priced(backfill=True)
    assert ids("out/*") == ids("in/*")


def test_a_condition_that_no_row_meets_writes_empty_files(priced):
    assert priced(where="age > 200")["rows"]["output"] == 0
    assert ids("out/*") == []


def test_tables_are_chosen_from_as_folders_are():
    package("deltalake")
    rows = policies().with_columns(month=pl.col("id") % 4 + 8)
    rows.write_delta("lake", delta_write_options={"partition_by": ["month"]})
    where = "month >= 10 AND age >= 30"
    expected = rows.filter(pl.col("month") >= 10, pl.col("age") >= 30)
    artifact = sb.fit(motor_job(data={"source": "delta:lake", "where": where}), store="store")
    assert artifact.manifest.rows.train + artifact.manifest.rows.validation == len(expected)
    assert sb.Store("store").verify(recompute=True)["recomputed"][0]["result"] == "the same to the bit"
    for source, output, keys in (
        ("delta:lake", "priced", None),
        (write("a.csv", rows), "regrouped", "month"),
    ):
        options = {"store": "store", "where": where, "partition_by": keys}
        assert sb.predict(artifact, source, f"delta:{output}", **options)["where"]["skipped_partitions"] == 2
        assert sorted(map(int, pl.read_delta(output)["id"])) == expected["id"].to_list()
        assert sb.predict(artifact, source, f"delta:{output}", **options)["partitions"]["written"] == 0


def test_evaluate_and_drift_take_a_condition(cli):
    artifact, rows = sb.fit(motor_job(), output="a.parquet"), policies(seed=1)
    arguments = "a.parquet", write("a.csv", rows), "--where", "id % 2 = 0", "--json"
    expected = artifact.evaluate(rows.filter(pl.col("id") % 2 == 0))
    assert cli("evaluate", *arguments).json["rmse"] == pytest.approx(expected["rmse"], rel=1e-12)
    assert cli("drift", *arguments).json["rows"] == 200
