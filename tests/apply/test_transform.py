"""Policies, layout and guards of transform, its inverse and predict."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import scalebook as sb
from support import constants, fit, motor_job, policies, snapshot, write

FEATURES = ["age", "mileage", "region=north", "region=south"]


@pytest.fixture
def motor():
    artifact = sb.fit(motor_job(scaling={"response": "standardized"}))
    artifact.save("a.parquet")
    return artifact


def test_layout(motor):
    data = policies(20, 1).with_columns(note=pl.lit("007"), tags=pl.lit([1]))[
        "note", "cost", "region", "id", "mileage", "age", "tags"
    ]
    scaled = motor.transform(data)
    assert scaled.columns == ["note", "id", "tags", *FEATURES, "cost"]
    assert scaled["note", "id", "tags"].equals(data["note", "id", "tags"])
    assert motor.transform(data.drop("cost")).equals(scaled.drop("cost"))
    assert motor.transform(data.with_columns(cost=None))["cost"].null_count() == 20
    assert motor.transform(data.clear()).schema == scaled.schema
    assert motor.predict(data).drop("prediction").equals(data)


@pytest.mark.parametrize("method", ["transform", "predict", "inverse_transform"])
@pytest.mark.usefixtures("small_tasks")
def test_each_kind_of_frame_comes_back_as_that_kind(motor, method):
    data, apply = policies(600, 1), getattr(motor, method)
    data = motor.transform(data) if method == "inverse_transform" else data
    expected = apply(data)
    lazy = apply(data.lazy())
    assert isinstance(lazy, pl.LazyFrame)
    assert lazy.collect().equals(expected)
    assert lazy.filter(pl.col("id") % 2 == 0).head(3).collect().equals(expected[0:6:2])
    for arrow in (data.to_arrow(), data.to_arrow().combine_chunks().to_batches()[0]):
        assert type(apply(arrow)) is type(arrow)
        assert pl.DataFrame(apply(arrow)).equals(expected)
    frame = data.to_pandas().set_axis(["row"] * 600).assign(odd=[object()] * 600)
    result = apply(frame)
    assert result.index.equals(frame.index)
    assert result["odd"].equals(frame["odd"])
    assert pl.from_pandas(result.drop(columns="odd")).equals(expected)


def test_fit_takes_each_kind_of_frame():
    data = policies()
    frames = [
        data,
        data.lazy(),
        data.to_arrow(),
        data.to_pandas().astype({"region": "category", "age": "Int64"}),
    ]
    assert len({fit(frame, numeric=["age"], categorical=["region"]).id for frame in frames}) == 1


def test_a_lazy_frame_checks_names_at_once_and_values_when_collected(motor):
    data = policies(3000).with_columns(
        mileage=pl.when(pl.col("id") == 2500).then(np.inf).otherwise("mileage")
    )
    with pytest.raises(sb.DataError, match="lacks 1 column: age"):
        motor.transform(data.lazy().drop("age"))
    lazy = motor.transform(data.lazy())
    with pytest.raises(sb.DataError, match="mileage is infinite: row 2,501"):
        lazy.collect()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.DataFrame({"x": ["1", "abc"]}), r"x is String, not a number \(row 2 has 'abc'\)"),
        (pd.DataFrame({"x": [1, "abc"]}), "row 2 has 'abc'"),
        (pl.DataFrame({"x": [date(2020, 1, 1)]}), "x is Date, not a number"),
        (pl.DataFrame({"y": [1]}), "lacks 1 column: x"),
        (pl.DataFrame({"x": [1, None]}), "has a missing value: row 2"),
        (pa.table([[1], [2]], names=["x", "x"]), "duplicate header"),
        (np.ones((2, 1)), "expected a Polars, pandas or Arrow frame"),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(sb.ScalebookError, match=message):
        fit({"x": [1, 3]}).transform(frame)


def test_numeric_types_agree():
    artifact = fit({"x": [1, 3, 8]})
    for series in (pl.Series([Decimal("1.00")]), pl.Series([1], dtype=pl.UInt8)):
        assert artifact.transform(pl.DataFrame({"x": series})).item() == -3 / np.sqrt(13)


def test_levels_and_references():
    data = {"c": ["b", "Z", "é", "a", "b"]}
    assert fit(data, categorical=["c"]).features == ("c=a", "c=b", "c=é")
    artifact = fit(data, categorical=["c"], reference={"c": "b"})
    assert artifact.features == ("c=Z", "c=a", "c=é")
    assert constants(artifact)["c=Z"] == pytest.approx((0.2, np.std([0, 1, 0, 0, 0], ddof=1)))
    with pytest.raises(sb.DataError, match="reference level 'q' of c is in no training row"):
        fit(data, categorical=["c"], reference={"c": "q"})


def test_unseen_levels(logged):
    training, batch = {"c": ["a", "b"]}, pl.DataFrame({"c": ["a", "new", None]})
    with pytest.raises(sb.DataError, match=r"no training row had: row 2 \('new'\), row 3 \(empty\)"):
        fit(training, categorical=["c"], missing="mean").transform(batch)
    scaled = fit(training, categorical=["c"], missing="mean", unseen="reference", ddof=0).transform(batch)
    assert scaled["c=b"].to_list() == [-1, -1, -1]
    assert "treated as the reference level: c (2)" in logged()


def test_missing_categories():
    data = pl.DataFrame({"c": ["a", "b", None, " "]})
    own_level = fit(data, categorical=["c"], missing="mean", ddof=0)
    assert own_level.transform(data)["c=(missing)"].to_list() == [-1, -1, 1, 1]
    assert own_level.inverse_transform(own_level.transform(data))["c"].to_list() == ["a", "b", None, None]
    assert fit(data, categorical=["c"], missing="keep", ddof=0).transform(data)["c=b"].to_list() == [
        -1,
        1,
        None,
        None,
    ]
    with pytest.raises(sb.DataError, match="column c has a missing value: row 3"):
        fit(data, categorical=["c"])


def test_a_missing_target_is_never_filled():
    data = {"x": [1, 3, 50], "y": [1, 2, None]}
    with pytest.raises(sb.DataError, match="column y has a missing target in a training row: row 3"):
        fit(data, target="y", missing="mean")
    artifact = fit(data, target="y", missing_target="skip")
    assert (constants(artifact)["x"][0], artifact.manifest.rows.unused) == (2, 1)


def test_dropped_columns_are_recorded_and_not_required():
    data = pl.DataFrame({"x": [1, 3], "k": [7, 7], "c": ["a", "a"], "gone": [None, None]})
    artifact = fit(data, numeric=["k", "x", "gone"], categorical=["c"], constant="drop", missing="mean")
    assert [(dropped.column, dropped.value) for dropped in artifact.manifest.dropped] == [
        ("k", 7),
        ("gone", None),
        ("c", "a"),
    ]
    assert artifact.transform(data).columns == ["k", "c", "gone", "x"]
    assert artifact.transform(data[["x"]]).columns == ["x"]


def test_limits_on_levels_and_features():
    with pytest.raises(sb.DataError, match="c has at least 4,001 levels, past the limit of 4,000"):
        fit({"c": range(4001)}, categorical=["c"])
    assert len(fit({"c": range(1000)}, categorical=["c"]).features) == 999
    wide = {name: range(1500) for name in "abcy"}
    with pytest.raises(sb.DataError, match="4,497 features, past the limit of 4,000 for a model"):
        fit(wide, categorical=list("abc"), target="y", model={})


def test_nothing_is_overwritten(motor):
    with pytest.raises(sb.DataError, match="already has a column that predict would write"):
        motor.predict(motor.predict(policies(3)))
    with pytest.raises(sb.DataError, match="would write: region=north"):
        motor.transform(policies(3).with_columns(pl.lit(1).alias("region=north")))
    with pytest.raises(sb.DataError, match="share the name c=b"):
        fit({"c=b": [1, 2], "c": ["a", "b"]}, numeric=["c=b"], categorical=["c"])


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".arrow"])
@pytest.mark.usefixtures("small_tasks")
def test_files_keep_every_row_and_every_bit(cli, motor, suffix):
    data, read = (
        policies(1500, 2),
        {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".arrow": pl.read_ipc}[suffix],
    )
    cli("transform", "a.parquet", write("in.parquet", data), "-o", f"z{suffix}")
    assert read(f"z{suffix}").equals(motor.transform(data))
    cli("predict", "a.parquet", write(f"in{suffix}", data), "-o", f"p{suffix}")
    assert read(f"p{suffix}").equals(motor.predict(data))
    cli("transform", "a.parquet", f"z{suffix}", "--inverse", "-o", f"back{suffix}")
    assert read(f"back{suffix}").equals(motor.inverse_transform(motor.transform(data)))
    cli("transform", "a.parquet", f"back{suffix}", "-o", "again.parquet")
    cli("transform", "a.parquet", write("none.parquet", data.clear()), "-o", f"none-z{suffix}")
    assert read(f"none-z{suffix}").shape == (0, 6)


@pytest.mark.usefixtures("motor", "small_tasks")
def test_a_late_bad_row_leaves_the_earlier_output(cli):
    cli("transform", "a.parquet", "policies.parquet", "-o", "z.parquet")
    write("bad.csv", policies(2000).write_csv() + "1,forty,5,north,5\n2,3,inf,mars,5\n")
    before = snapshot()
    assert cli("transform", "a.parquet", "bad.csv", "-o", "z.parquet", status=3).err.splitlines()[:4] == [
        "error: in bad.csv:",
        "  column age has text that is not a number: line 2,002 ('forty')",
        "  column mileage is infinite: line 2,003 ('inf')",
        "  column region has a level that no training row had: line 2,003 ('mars')",
    ]
    assert snapshot() == before


@pytest.mark.usefixtures("motor")
def test_an_output_never_overwrites_an_input(cli):
    Path("link.parquet").symlink_to("policies.parquet")
    before = snapshot()
    for target in ("policies.parquet", "./a.parquet", "link.parquet"):
        assert (
            "is also an input"
            in cli("transform", "a.parquet", "policies.parquet", "-o", target, status=2).err
        )
    cli("fit", "job.toml", "-o", "policies.parquet", "--store", "elsewhere", status=2)
    cli("report", "a.parquet", "-o", "a.parquet", status=2)
    assert {name: content for name, content in snapshot().items() if "elsewhere" not in name} == before


def test_the_footer_catches_what_values_cannot(cli):
    data = pl.DataFrame({"x": np.random.default_rng(0).normal(size=50), "u": range(50)})
    fit(write("raw.parquet", data)).save("x.parquet")
    fit(data, numeric=["u"]).save("u.parquet")
    fit(data.head(30)).save("other.parquet")
    cli("transform", "x.parquet", "raw.parquet", "-o", "once.parquet")
    cli("transform", "u.parquet", "once.parquet", "-o", "both.parquet")
    for scaled in ("once.parquet", "both.parquet"):
        assert "its footer says" in cli("transform", "x.parquet", scaled, "-o", "z.csv", status=3).err
        assert (
            "was not scaled with"
            in cli("transform", "other.parquet", scaled, "--inverse", "-o", "z.csv", status=3).err
        )
        cli("transform", "x.parquet", scaled, "--inverse", "-o", "z.csv")
    with pytest.raises(sb.DataError, match="already scaled"):
        fit("once.parquet")


def test_scaled_dummies_and_raw_input_to_the_inverse_are_recognised(motor):
    with pytest.raises(sb.DataError, match="already scaled: it has the dummies"):
        motor.transform(motor.transform(policies(2)))
    numeric = fit(policies(), numeric=["age", "mileage"])
    with pytest.raises(sb.DataError, match="is not scaled"):
        numeric.inverse_transform(policies(10))
    assert len(numeric.inverse_transform(policies(10), assume_scaled=True)) == 10


@pytest.mark.parametrize(
    ("draw", "recognisable"),
    [
        (lambda random, rows: random.normal(0, 1, rows), False),
        (lambda random, rows: random.normal(0.2, 0.5, rows), False),
        (lambda random, rows: random.uniform(0, 1, rows), True),
        (lambda random, rows: random.integers(0, 2, rows), True),
        (lambda random, rows: random.lognormal(3, 1, rows), True),
    ],
)
def test_raw_values_near_zero_are_not_mistaken_for_scaled_ones(draw, recognisable):
    random = np.random.default_rng(1)
    artifact = fit({"x": draw(random, 30)})
    for rows in [10] * 15 + [300] * 5:
        scaled = artifact.transform(pl.DataFrame({"x": draw(random, rows)}))
        assert len(scaled) == rows
    if recognisable:
        with pytest.raises(sb.DataError, match="already scaled"):
            artifact.transform(scaled)


@pytest.mark.parametrize("dtype", [pd.SparseDtype(float), ">f8"])
def test_sparse_and_big_endian_numbers_are_numbers(dtype):
    frame = pd.DataFrame({"x": [1.0, 3.0]}).astype(dtype)
    assert fit(frame, ddof=0).transform(frame)["x"].tolist() == [-1, 1]
