"""A refit reads only new or changed partitions, and gives the id that a cold fit gives."""

import os
import shutil
import tempfile
from contextlib import chdir
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import scalebook as sb
from scalebook.jobs.fit import fit_into_store
from scalebook.learn.block_reader import BlockReader
from scalebook.learn.refit import packing
from scalebook.sources.file_source import FilePart
from support import IS_THOROUGH, key_words, ledger, motor_job, policies, write

LASSO = {"l1_ratio": 1.0, "folds": 3, "grid": [10, 1, 0.1]}
COLUMNS = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost"}


def date_of(day):
    return date(2027, 1, 1) + timedelta(day)


def rows_of(day, rows=200, version=0):
    random = np.random.default_rng([day, version])
    return policies(rows, seed=1000 * version + day).with_columns(
        id=day * 150 + pl.int_range(rows),  # Neighbouring days share some keys.
        gappy=pl.Series(np.where(random.random(rows) < 0.2 * (day % 2), np.nan, random.random(rows))),
        exposure=pl.Series(random.uniform(0.5, 2, rows)),
        side=pl.Series(random.choice(["train", "train", "validation"], rows), dtype=pl.String),
        batch=pl.Series(random.choice(["a", "b", "c"], rows), dtype=pl.String),
        hour=day * 24.0 + pl.Series(random.integers(0, 24, rows)),
    )


def deliver(day, rows=200, version=0, suffix="parquet"):
    shutil.rmtree(f"in/day={date_of(day)}", ignore_errors=True)
    return write(f"in/day={date_of(day)}/a.{suffix}", rows_of(day, rows, version))


def deliver_days(count, **how):
    for day in range(count):
        deliver(day, **how)


def move_on(to_day, **how):
    shutil.rmtree(min(Path("in").iterdir()))
    deliver(to_day, **how)


def config(**sections):
    return motor_job("in", **{"columns": COLUMNS, "model": LASSO} | sections)


def refit(job, **options):
    """The partitions that were read and reused. The id must be that of a fit without a store."""
    result, cold = fit_into_store(job, **options), sb.fit(job, workers=1)
    assert result["id"] == cold.id
    return result["partitions"]["read"], result["partitions"]["reused"]


def entries():
    return sorted(path for path in Path("store/cache/fits").glob("*/*") if path.name != "index")


def by_time(last_day, **more):
    return {"method": "time", "column": "day", "validation_from": date_of(last_day), **more}


# Each gives a config's sections, from the window's last day.
DESIGNS = {
    "scaling": lambda last: {"model": None, "split": {"method": "none"}},
    "ridge": lambda last: {"model": {"penalty": 0.1}},
    "lasso": lambda last: {},
    "gaps and weights": lambda last: {
        "columns": COLUMNS | {"numeric": ["age", "gappy"], "weight": "exposure"},
        "scaling": {"missing": "mean"},
    },
    "columns": lambda last: {
        "split": {"method": "column", "column": "side", "key": "id"},
        "model": LASSO | {"folds": "batch"},
    },
    "days": lambda last: {"split": by_time(last, key="id")},
    "hours": lambda last: {"split": {"method": "time", "column": "hour", "validation_from": last * 24 + 6.0}},
}


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("scalebook.learn.block_reader.sample_size", lambda columns: 64)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_window_that_moves_on_reads_its_new_day(design):
    deliver_days(10)
    assert refit(config(**DESIGNS[design](9))) == (10, 0)
    assert refit(config(**DESIGNS[design](9))) == (0, 10)
    move_on(10)
    job = config(**DESIGNS[design](10))
    # A day is also read again when the start of validation, or of a fold, has entered it or left it.
    read = {"days": 2, "hours": 7}.get(design, 1)
    assert refit(job) == (read, 10 - read)

    # The same rows as one frame are not answered by part.
    warm, whole = fit_into_store(job), sb.fit(job, data=pl.read_parquet("in", hive_partitioning=True))
    stored = sb.load(warm["id"], store="store")
    assert stored.manifest.rows == whole.manifest.rows
    assert stored.constants["scale"].to_list() == pytest.approx(whole.constants["scale"].to_list(), rel=1e-12)
    if stored.manifest.model and stored.model.cv:
        assert stored.model.cv.deviance == pytest.approx(whole.model.cv.deviance, rel=1e-9)
    assert warm["shared_keys"] == fit_into_store(job, store="empty")["shared_keys"]
    assert bool(warm["shared_keys"]) == (design in ("columns", "days"))


CHANGES = st.tuples(
    st.lists(st.integers(0, 9), max_size=6, unique=True),  # the days that go
    st.dictionaries(st.integers(0, 9), st.sampled_from([0, 1, 40, 200, 600]), max_size=2),  # those that come
)


@pytest.mark.usefixtures("small_sample", "small_tasks")
@settings(max_examples=10 if IS_THOROUGH else 3, phases=[Phase.generate])  # Shrinking would take minutes.
@given(st.sampled_from(list(DESIGNS)), st.lists(CHANGES, min_size=2, max_size=3), st.sampled_from([1, 3]))
def test_any_history_of_windows_gives_the_cold_id(design, changes, workers):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for day in range(12):
            deliver(day, rows=60, suffix="csv" if day == 3 else "parquet")
        for version, (gone, delivered) in enumerate([([], {}), *changes]):
            for day in gone:
                shutil.rmtree(f"in/day={date_of(day)}", ignore_errors=True)
            for day, rows in delivered.items():
                deliver(day, rows, version)
            deliver(12 + version, rows=60)
            read, reused = refit(config(**DESIGNS[design](12 + version)), workers=workers)
            assert read + reused == len(os.listdir("in"))


def test_reused_partitions_are_neither_digested_nor_read(monkeypatch):
    deliver_days(6)
    fit_into_store(config())
    move_on(6)
    touched = {"open": set(), "digest": set(), "expect": set()}
    for name, days in touched.items():

        def spy(part, *arguments, days=days, method=getattr(FilePart, name)):  # noqa: B008
            days.add(part.keys["day"][-2:])
            return method(part, *arguments)

        monkeypatch.setattr(FilePart, name, spy)
    fit_into_store(config())
    assert touched == {"open": {"02", "07"}, "digest": {"07"}, "expect": {"07"}}


def test_the_commands_say_what_was_reused_and_recomputing_reuses_nothing(cli, monkeypatch):
    deliver_days(4)
    assert cli("fit", config(), "--json").json["partitions"] == {"read": 4, "reused": 0}
    deliver(4)
    assert "1 read, 4 reused from the cache" in cli("fit", config()).out
    assert cli("run", config(), "--json").json["partitions"] == {"read": 0, "reused": 5}
    monkeypatch.delattr(packing, "from_bytes")
    assert cli("verify", "--recompute", "--store", "store").out.count("the same to the bit") == 2


def test_a_dry_run_leaves_no_cache(cli):
    deliver_days(3)
    cli("run", config(), "--dry-run")
    assert not Path("store").exists()


def test_another_penalty_reuses_and_other_questions_do_not():
    deliver_days(3)
    refit(config())
    assert refit(config(model=LASSO | {"l1_ratio": 0.0, "penalty": "cv-1se"})) == (0, 3)
    assert refit(config(model=LASSO | {"folds": 4})) == (3, 0)
    assert refit(config(split={"method": "key", "key": "id", "seed": 1})) == (3, 0)
    assert refit(config(data={"source": "in", "missing_values": [30]}, scaling={"missing": "mean"})) == (3, 0)
    assert refit(config()) == (0, 3)
    assert refit(config(model={"penalty": 1})) == (3, 0)


@pytest.mark.parametrize(
    "sections",
    [
        {"split": {"method": "random"}},
        {"split": {"method": "none"}},
        {"split": {"method": "key", "key": "hour", "stratify": "day"}, "model": None},
        {"scaling": {"method": "robust"}},
        {"model": {"family": "gamma", "penalty": 0.1}},
    ],
)
def test_a_fit_that_depends_on_all_rows_reads_them_all(sections):
    for day in range(3):
        write(f"in/day={day}/a.parquet", rows_of(day).cast({"hour": pl.Int64}))
    assert [refit(config(**sections)) for _ in range(2)] == [(3, 0), (3, 0)]
    assert not Path("store/cache/fits").exists()


def test_a_later_pass_counts_as_reading():
    for day, words in enumerate([("true", "false"), ("TRUE", "FALSE")]):
        region = pl.when(pl.col("region") == "city").then(pl.lit(words[0])).otherwise(pl.lit(words[1]))
        write(f"in/day={day}/a.parquet", rows_of(day).with_columns(region=region))
    assert [refit(config()) for _ in range(2)] == [(2, 0), (2, 0)]


def _truncate(first, second):
    first.write_bytes(first.read_bytes()[:-8])


def _edit(first, second):
    content = bytearray(first.read_bytes())
    content[len(content) // 2] ^= 1
    first.write_bytes(content)


def _swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])


@pytest.mark.parametrize(
    ("damage", "read"), [(_truncate, 1), (_edit, 1), (_swap, 2), (lambda first, second: first.unlink(), 1)]
)
def test_a_damaged_entry_is_rebuilt(damage, read):
    deliver_days(4)
    refit(config())
    damage(*entries()[:2])
    assert [refit(config()) for _ in range(2)] == [(read, 4 - read), (0, 4)]


def test_an_edited_digest_is_not_believed():
    deliver_days(3)
    sha256 = fit_into_store(config())["sources"][0]["sha256"]
    (index,) = Path("store/cache/fits").glob("*/index")
    index.write_text(index.read_text().replace(sha256, "0" * 64))
    assert [refit(config()) for _ in range(2)] == [(3, 0), (0, 3)]


def test_another_version_of_the_code_reuses_nothing(monkeypatch):
    deliver_days(3)
    refit(config())
    monkeypatch.setattr("scalebook.learn.refit.settings._software", lambda: ["another"])
    assert refit(config()) == (3, 0)


def test_a_rewrite_that_keeps_its_size_and_time_is_read():
    deliver_days(3, suffix="csv")
    refit(config())
    path = min(Path("in").glob("*/a.csv"))
    before = path.stat()
    path.write_text(path.read_text().replace("north", "south", 9))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert refit(config()) == (1, 2)


def test_a_file_that_changes_while_it_is_read_leaves_nothing_behind(monkeypatch):
    deliver_days(3)
    refit(config())
    before, path, read = entries(), deliver(3, suffix="csv"), BlockReader.read

    def read_and_rewrite(*arguments):
        write(path, rows_of(3, version=1))
        return read(*arguments)

    monkeypatch.setattr(BlockReader, "read", read_and_rewrite)
    with pytest.raises(sb.ScalebookError, match="changed while"):
        fit_into_store(config())
    monkeypatch.setattr(BlockReader, "read", read)
    assert entries() == before
    assert refit(config()) == (1, 3)


def test_a_cache_that_cannot_be_written_costs_a_warning():
    deliver_days(3)
    write("store/cache/fits", "in the way")
    result = fit_into_store(config())
    assert result["id"] == sb.fit(config()).id == ledger()[-1]["artifact"]
    assert any("read every partition again" in warning for warning in result["warnings"])


def test_the_cache_holds_each_configs_last_window():
    deliver_days(4)
    refit(config(name="other"))
    for day in range(4, 7):
        move_on(day)
        refit(config())
    assert len(entries()) == 8
    assert refit(config(name="other")) == (3, 1)


@pytest.mark.usefixtures("small_sample")
def test_only_training_rows_near_the_sample_are_kept_and_a_shrunken_window_is_read_again():
    deliver_days(12)
    refit(config())
    answers = [answer for path in entries() for answer in packing.from_bytes(path.read_bytes()[64:])]
    kept = np.hstack([answer.arrays["values"] for answer in answers])
    rows = pl.read_parquet("in")
    training = rows.filter(pl.Series([key_words(key)[0] / 2**32 >= 0.2 for key in rows["id"]]))
    assert 64 <= kept.shape[1] <= 3 * 64
    assert set(kept[1]) <= set(training["mileage"])
    for folder in sorted(Path("in").iterdir())[:9]:
        shutil.rmtree(folder)
    assert [refit(config()) for _ in range(2)] == [(3, 0), (0, 3)]


@pytest.mark.usefixtures("small_sample")
def test_validation_rows_have_no_say_in_the_sample():
    deliver_days(4)
    job = config(**DESIGNS["columns"](3))
    before = sb.fit(job)
    for day in range(4):
        mileage = pl.when(pl.col("side") == "train").then("mileage").otherwise(1e9)
        write(f"in/day={date_of(day)}/a.parquet", rows_of(day).with_columns(mileage=mileage))
    assert sb.fit(job).manifest.training == before.manifest.training


@pytest.mark.usefixtures("small_sample")
def test_snapshots_of_the_same_rows_give_the_sample_different_ones():
    for day in range(32):
        write(f"in/day={day}/a.parquet", rows_of(0))
    artifact = sb.fit(config(model=None, split={"method": "none"}))
    assert len(artifact.manifest.training.distributions[1].edges) == 9


def test_negative_predictions_are_counted_in_the_sample(request):
    cost = pl.when(pl.col("region") == "city").then(pl.col("age") ** 3).otherwise(0.0)
    for day in range(3):
        write(f"in/day={day}/a.parquet", rows_of(day).with_columns(cost=cost))
    job, rows = config(split={"method": "none"}, model={"penalty": 0}), pl.read_parquet("in")
    exact = sb.fit(job, data=rows).model.negative_predictions
    assert (
        [fit_into_store(job)["model"]["negative_predictions"] for _ in range(2)] == [exact, exact] != [0, 0]
    )
    request.getfixturevalue("small_sample")
    sampled = fit_into_store(job, store="another")
    assert sampled["model"]["negative_predictions_among"] == 64
    assert any("training rows in a sample of 64," in warning for warning in sampled["warnings"])


def test_a_new_day_that_spells_its_keys_otherwise_is_refused():
    deliver_days(3)
    refit(config())
    write("in/day=2027-02-01/a.parquet", rows_of(3).with_columns(pl.col("id").cast(pl.String).str.zfill(9)))
    with pytest.raises(sb.ScalebookError, match="could fall on both sides"):
        fit_into_store(config())


def test_many_small_files_are_read_together(monkeypatch):
    monkeypatch.setattr("scalebook.learn.reuse._FEW_PARTS", 3)
    deliver_days(4)
    assert [refit(config()) for _ in range(2)] == [(4, 0), (4, 0)]


def test_a_table_is_refitted_from_its_new_partition(warehouse):
    days = [rows_of(day).with_columns(day=day) for day in range(5)]
    warehouse.write("policies", pl.concat(days[:4]), ["day"])
    job = config(data={"source": warehouse.address("policies"), "partition_by": "day"})
    assert refit(job) == (4, 0)
    warehouse.append("policies", days[4])
    assert refit(job) == (1, 4)
    warehouse.write("policies", pl.concat(days).reverse(), ["day"])
    assert sum(refit(job)) == 5


def test_on_a_cluster(cluster):
    address, job = cluster[0], config(split=by_time(5, key="id"))
    deliver_days(6)
    deliver(1, suffix="csv")
    deliver(2, rows=0)
    assert refit(job, scheduler=address) == (6, 0)
    deliver(3, version=1)
    assert refit(job) == (1, 5)
    deliver(4, version=1)
    assert refit(job, scheduler=address) == (1, 5)


def test_with_a_store_in_a_bucket(s3):
    deliver_days(4)
    assert refit(config(), store="s3://lake/store") == (4, 0)
    move_on(4)
    assert refit(config(), store="s3://lake/store") == (1, 3)
    assert s3.list_objects_v2(Bucket="lake", Prefix="store/cache/fits/")["KeyCount"] == 5


@pytest.mark.parametrize(
    "split",
    [
        {"method": "key", "key": "id"},
        {"method": "time", "column": "hour", "validation_from": 110, "key": "id"},
    ],
)
def test_a_window_on_keys_reuses_its_days_but_another_test_of_rows_does_not(split):
    def window(first_day, of_rows, formula="mileage / age"):
        where = f"day BETWEEN '{date_of(first_day)}' AND '{date_of(first_day + 4)}' AND {of_rows}"
        columns = COLUMNS | {"numeric": ["age", "per_year"]}
        data = {"source": "in", "where": where}
        return refit(
            config(
                data=data, split=split, derived={"per_year": formula}, columns=columns, model={"penalty": 1}
            )
        )

    deliver_days(6)
    assert window(0, "age > 25") == (5, 0)
    assert window(1, "age > 25") == (1, 4)
    assert window(1, "hour >= 48") == (5, 0)  # It leaves the first day without rows.
    assert window(1, "hour >= 48") == (0, 5)
    assert window(1, "hour >= 48", "mileage * age") == (5, 0)
