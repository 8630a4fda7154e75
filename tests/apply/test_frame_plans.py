"""A frame's numbers go in and out as one matrix. No layout of a frame in memory may change a result."""

import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebook as sb
from support import fit, write

NAMES = list("abcd")
TRAINING = {name: np.arange(50.0) * (1 + place) for place, name in enumerate(NAMES)}
KINDS = {
    "polars": lambda rows: pl.concat([rows[:3], rows[3:]], rechunk=False),
    "arrow": lambda rows: pa.concat_tables([rows[:3].to_arrow(), rows[3:].to_arrow()]),
    "record batch": lambda rows: rows.rechunk().to_arrow().to_batches()[0],
    "pandas": lambda rows: rows.to_pandas().set_axis([7] * len(rows)),
    "nullable pandas": lambda rows: rows.to_pandas().convert_dtypes(),
    "arrow in pandas": lambda rows: rows.to_pandas(use_pyarrow_extension_array=True),
}


def model(**settings):
    rows = TRAINING | {"y": np.arange(50.0) % 7}
    return fit(rows, numeric=NAMES, target="y", model={"penalty": 0.1}, **settings)


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr("scalebook.backends.frame_plan._RUN_CELLS", 1)
    monkeypatch.setattr("scalebook.backends.frame_plan._SHORTEST_RUN", 8)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("kind", KINDS)
def test_any_order_and_types_give_the_bits_of_a_file(kind):
    artifact = model(missing="mean")
    types = st.sampled_from([pl.Float64, pl.Float32, pl.Int64, pl.Int16, pl.UInt8])

    @given(st.permutations([*NAMES, "id"]), st.lists(types, min_size=5, max_size=5), st.integers(0, 25))
    def check(order, dtypes, gap):
        cells = pl.when(pl.int_range(20) != gap).then(pl.int_range(20) * 1.7)
        rows = pl.select((cells + place).cast(dtypes[place]).alias(name) for place, name in enumerate(order))
        for verb in ("transform", "predict"):
            getattr(sb, verb)(artifact, write("rows.parquet", rows), "out.parquet", accept=True)
            expected, result = pl.read_parquet("out.parquet"), getattr(artifact, verb)(KINDS[kind](rows))
            assert pl.DataFrame(result).columns == expected.columns
            assert pl.DataFrame(result).rows() == expected.rows()

    check()


def test_integers_beside_float32_keep_their_digits():
    artifact = model()
    rows = pl.DataFrame(
        {"a": pl.Series([1.5], dtype=pl.Float32), "b": pl.Series([2**24 + 1], dtype=pl.Int32)}
    )
    rows = rows.with_columns(c=pl.col("a"), d=pl.col("a"))
    expected = artifact.predict_record(rows.row(0, named=True))
    for frame in (rows, rows.to_arrow(), rows.to_pandas()):
        assert np.asarray(artifact.predict(frame)["prediction"])[0] == expected


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("kind", ["polars", "arrow", "pandas"])
@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (float("inf"), "is infinite: row 18"),
        (2**53 + 1, "is not exact in Float64: row 18"),
        (None, "missing"),
    ],
)
def test_a_layout_that_has_passed_still_has_its_values_checked(kind, value, problem):
    artifact, dtype = model(), pl.Int64 if isinstance(value, int) else pl.Float64
    rows = pl.DataFrame(TRAINING).cast({"c": dtype})
    artifact.transform(KINDS[kind](rows))
    rows[17, "c"] = value
    with pytest.raises(sb.DataError, match=f"column c .*{problem}"):
        artifact.transform(KINDS[kind](rows))


def test_text_that_was_all_missing_is_checked_again_when_it_is_not():
    artifact = model(missing="mean")
    rows = pl.DataFrame(TRAINING)[:2]
    artifact.transform(rows.with_columns(a=pl.lit(None, pl.String)))
    with pytest.raises(sb.DataError, match="a is String, not a number"):
        artifact.transform(rows.with_columns(a=pl.lit("1")))


def test_a_frame_is_neither_changed_nor_kept_nor_shared_with_the_result():
    artifact = model(missing="mean")
    for order in "CF":
        values = np.array(list(TRAINING.values())).T.copy(order)
        values[3, 1] = np.nan
        frame, before = pd.DataFrame(values, columns=NAMES, copy=False), values.copy()
        scaled = artifact.transform(frame)
        raw = artifact.inverse_transform(scaled)
        np.testing.assert_array_equal(values, before)
        assert not np.shares_memory(scaled.to_numpy(), values)
        assert not np.shares_memory(scaled.to_numpy(), raw.to_numpy())
        scaled.iloc[0, 0], scaled.columns.name = 9, "mine"
        assert artifact.transform(frame).columns.name is None
        alive = weakref.ref(frame)
        del frame
        gc.collect()
        assert alive() is None


def test_a_column_in_the_index_is_pointed_out():
    artifact = fit({"age": [1.0, 2, 4]}, numeric=["age"])
    with pytest.raises(sb.DataError, match=r"has age in its index(.|\n)*reset_index"):
        artifact.transform(pd.DataFrame({"age": [1.0], "avg": [2.0]}).set_index("age"))


def test_a_fit_passes_over_unused_columns_of_one_name():
    rows = pd.DataFrame([[1.0, "a", 0, 0], [3.0, "b", 0, 0]], columns=["x", "c", "note", "note"])
    config = sb.Config(split={"method": "none"}, columns={"numeric": ["x"], "categorical": ["c"]})
    assert sb.fit(config, rows).features == ("x", "c=b")


@pytest.mark.parametrize("rows", [1, 2, 3, 9000])
def test_many_terms_are_added_in_the_order_of_a_record(rows):
    random, names = np.random.default_rng(0), [f"x{index}" for index in range(150)]
    training, later = (pl.DataFrame(random.normal(size=(size, 150)), names) for size in (400, rows))
    slopes = dict(zip(names, random.normal(size=150) * (random.random(150) < 0.8), strict=True))
    artifact = fit(training, numeric=names, missing="mean")
    artifact = artifact.with_coefficients({"(Intercept)": 0.3, **slopes}, accept=True)
    later[0, "x7"] = None
    by_record = [artifact.predict_record(record) for record in later.head(50).to_dicts()]
    assert artifact.predict(later)["prediction"].head(50).to_list() == by_record
