"""What a program does that has its rows in memory."""

import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import scalebook as sb
from support import fit, policies

KINDS = {
    "polars": lambda rows: rows,
    "lazy": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "stream": lambda rows: rows.to_arrow().to_reader(),
}


@pytest.mark.parametrize(("kind", "where"), [*((kind, None) for kind in KINDS), ("pandas", "age > 30")])
def test_a_run_on_a_frame_equals_one_on_its_file(kind, where):
    rows = policies().with_row_index("row")
    rows.write_parquet("rows.parquet")
    config = sb.Config(
        data={"source": "rows.parquet", "where": where},
        split={"method": "key", "key": "row"},
        columns={"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost"},
        model={"penalty": 0.1},
    )
    of_file = sb.run(config, set={"output": "of_file"})
    Path("rows.parquet").unlink()
    of_frame = sb.run(config, data=KINDS[kind](rows))
    assert of_frame["metrics"] == of_file["metrics"]
    artifact = sb.load("out/artifact.parquet")
    assert artifact == sb.fit(config, data=KINDS[kind](rows))
    validation = pl.read_parquet("out/validation.parquet")
    assert_frame_equal(validation, pl.read_parquet("of_file/validation.parquet"))
    chosen = rows.filter(pl.sql_expr(where or "true"))
    assert_frame_equal(validation, artifact.transform(artifact.split(chosen)["validation"]))
    assert sb.Store("store").trace("out/validation.parquet")["artifact"] == artifact.id


def risks(levels, ordered=True):
    return pd.DataFrame({"Risk": pd.Categorical(levels[::-1] * 4, levels, ordered=ordered)})


@pytest.mark.parametrize(
    "frame",
    [
        risks(["low", "mid", "high"]),
        pa.table(risks(["low", "mid", "high"])),
        pa.record_batch(risks(["low", "mid", "high"])),
        pl.LazyFrame({"risk": ["high", "mid", "low"]}, {"risk": pl.Enum(["none", "low", "mid", "high"])}),
    ],
)
def test_ordered_levels_keep_their_order(frame):
    artifact = fit(frame, categorical=["risk"])
    assert artifact.features == ("risk=mid", "risk=high")
    assert artifact.config.features["risk"].order[-3:] == ("low", "mid", "high")


@pytest.mark.parametrize(
    ("levels", "features"),
    [
        ([10, 9, 100], ("Risk=9", "Risk=100")),
        ([2.5, 1.0], ("Risk=1",)),
        ([True, False], ("Risk=false",)),
        (list(pd.to_datetime(["2027-01-02", "2027-01-01"])), ("Risk=2027-01-01",)),
        (list(pd.IntervalIndex.from_breaks([5, 10, 20])), ("Risk=(10, 20]",)),
    ],
)
def test_ordered_levels_of_other_types(levels, features):
    assert fit(risks(levels), categorical=["Risk"]).features == features


@pytest.mark.parametrize("shape", ["linear", "increasing"])
def test_a_shape_follows_the_order_of_the_type(shape):
    levels = ["low", "mid", "high"]

    def fitted(ordered, **steps):
        config = sb.Config(
            split={"method": "none"},
            columns={"categorical": ["Risk"], "target": "y"},
            features={"Risk": {"shape": shape, **steps}},
            model={},
        )
        return sb.fit(config, data=risks(levels, ordered).assign(y=[9, 5, 1, 8, 4, 2] * 2))

    assert_frame_equal(fitted(True).coefficients(), fitted(False, order=levels).coefficients())
    with pytest.raises(sb.ConfigError, match=r"List them in features\.Risk\.order"):
        fitted(False)


def test_the_config_decides_before_the_type():
    levels = ["low", "mid", "high"]
    assert fit(risks(levels, ordered=False), categorical=["Risk"]).features == ("Risk=low", "Risk=mid")
    by_reference = fit(risks(levels), categorical=["Risk"], reference={"Risk": "mid"})
    assert by_reference.features == ("Risk=low", "Risk=high")
    by_order = fit(risks(levels), categorical=["Risk"], features={"Risk": {"order": levels[::-1]}})
    assert by_order.features == ("Risk=mid", "Risk=low")


def test_a_lazy_result_can_be_pickled():
    rows = policies()
    artifact = fit(rows, numeric=["age"], categorical=["region"], target="cost", model={"penalty": 0})
    for method in (artifact.transform, artifact.explain, artifact.predict):
        lazy = method(rows.lazy())
        lazy.collect()
        assert_frame_equal(pickle.loads(pickle.dumps(lazy)).collect(), method(rows))
    program = "import pickle, sys; pickle.load(sys.stdin.buffer).collect().write_parquet('priced.parquet')"
    subprocess.run([sys.executable, "-c", program], input=pickle.dumps(lazy), check=True)
    assert_frame_equal(pl.read_parquet("priced.parquet"), artifact.predict(rows))


def cells_of(artifact):
    page = ElementTree.fromstring(artifact._repr_html_().replace("<br>", " "))
    return page, [[cell.text for cell in row] for row in page.iter("tr")]


def test_a_notebook_shows_the_constants_and_users_text_as_text():
    name = "<img src=x onerror=alert(1)> & $x$"
    columns = {name: [1, 3, 5], "y": [3, 7, 11]}
    artifact = fit(columns, numeric=[name], target="y", units={name: "<b>"}, model={"penalty": 0})
    page, cells = cells_of(artifact)
    assert cells[1:] == [["(Intercept)", *[None] * 5, "7", "1"], [name, "<b>", "3", "2", "1", "5", "4", "2"]]
    assert f"{artifact.id[:12]} 1 feature, learned from 3 training rows" in "".join(page.itertext())


def test_a_notebook_shows_only_the_first_features():
    columns = {f"x{number}": [0, number + 1] for number in range(60)}
    page, cells = cells_of(fit(columns, numeric=list(columns)))
    assert len(cells) == 51
    assert "And 10 more" in "".join(page.itertext())
