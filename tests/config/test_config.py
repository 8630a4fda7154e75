"""Mistakes in a config are named, with their remedy."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import scalebook as sb
from support import ROOT, motor_job, write

VALID = {"split": {"method": "none"}, "columns": {"numeric": ["x"], "target": "y"}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scaling": {"dof": 0}}, "unknown key scaling.dof; the nearest known key is ddof"),
        ({"colums": {}}, "unknown key colums; the nearest known key is columns"),
        ({"model": {"ddof": 0}}, "it belongs under [scaling]"),
        ({"data": {"store": "s"}}, "it belongs at the top"),
        ({"split": {}}, "split.method is required (key, random, time, column or none)"),
        ({"split": {"method": "key"}}, 'method = "key" needs key'),
        ({"split": {"method": "none", "validation": 0.2}}, 'method = "none" does not use validation'),
        (
            {"split": {"method": "random", "validation": 20}},
            "split.validation is 20, but should be less than 1",
        ),
        ({"split": {"method": "key", "key": "x"}}, "x is listed under columns.numeric and split.key"),
        (
            {
                "split": {
                    "method": "time",
                    "column": "t",
                    "validation_from": "2020-02-01",
                    "production_from": "2020-01-01",
                }
            },
            "must come after",
        ),
        ({"scaling": {"missing": "mode"}}, "should be 'error', 'mean', 'median' or 'keep'"),
        ({"scaling": {"missing": "keep"}, "model": {}}, "a model cannot use"),
        ({"model": {"penalty": -1}}, "greater than or equal to 0 or 'auto', 'cv' or 'cv-1se'"),
        ({"model": {"penalty": float("nan")}}, "model.penalty is nan"),
        ({"model": {"penalty": True}}, "model.penalty is True"),
        ({"model": {"folds": "x"}}, "a column has one role"),
        ({"columns": {"numeric": ["x"]}, "model": {}}, "a model needs columns.target"),
        ({"columns": {"numeric": ["x"], "reference": {"c": "a"}}}, "not listed under categorical"),
        ({"data": {"encoding": "klingon"}}, "unknown encoding"),
        ({"name": "a@b"}, "cannot be empty or hold @"),
        ({"columns": {"numeric": [f"x{n}" for n in range(10_001)]}}, "past the limit of 10,000"),
        (
            {"columns": {"numeric": [f"x{n}" for n in range(4_001)], "target": "y"}, "model": {}},
            "past the limit of 4,000",
        ),
    ],
)
def test_mistakes(change, message):
    with pytest.raises(sb.ConfigError) as caught:
        sb.Config(**VALID | change)
    assert message in str(caught.value)


def test_a_password_in_an_address_is_refused_and_not_repeated():
    with pytest.raises(sb.ConfigError) as caught:
        sb.Config(**VALID, data={"source": "s3://me:hunter2@bucket/data.csv"})
    assert "hunter2" not in str(caught.value)


def test_a_broken_file_names_its_line(cli):
    assert "line 2" in cli("run", write("job.toml", 'name = "a"\nstore = \n'), status=2).err
    assert "cannot read the config" in cli("run", "absent.toml", status=2).err


def test_a_config_saved_on_windows(cli):
    text = Path(motor_job()).read_text()
    expected = cli("fit", "job.toml", "--json").json["id"]
    assert (
        cli("fit", write("job.toml", "\ufeff" + text.replace("\n", "\r\n")), "--json").json["id"] == expected
    )


def test_paths_follow_the_config_and_the_id_does_not(cli, monkeypatch):
    first = cli("run", motor_job(), "--json").json["id"]
    Path("other [1]").mkdir()
    monkeypatch.chdir("other [1]")
    motor_job(shutil.copy("../policies.parquet", "renamed.parquet"), output="scaled", store="kept")
    monkeypatch.chdir("..")
    assert cli("run", "other [1]/job.toml", "--json").json["id"] == first
    assert Path("other [1]/scaled/run.json").exists()
    assert Path(f"other [1]/kept/artifacts/{first}.parquet").exists()


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "configs").glob("*.toml")))
def test_each_example_runs(cli, example):
    shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("out", "store"))
    cli("demo")
    result = cli("run", f"configs/{example}", "--json").json
    assert result["rows"]["train"] > 1000
    assert sb.load(Path(result["output"], "artifact.parquet")).id == result["id"]


def test_numpy_and_pandas_values():
    frame = pd.DataFrame({"x": np.arange(30), "y": np.arange(30) % 7})
    frame["band"] = pd.cut(frame["x"], [-1, 9, 99])
    columns = {"numeric": frame.columns[:1], "categorical": ["band"], "target": "y"}
    config = sb.Config(
        split={"method": "none"}, columns=columns, model={"folds": np.int64(3), "grid": np.logspace(0, 1, 2)}
    )
    assert sb.fit(config, frame).features == ("x", "band=(9, 99]")
    with pytest.raises(sb.ConfigError, match="Pass the config first"):
        sb.fit(frame, config)


def test_as_many_features_as_the_limit_says():
    names = [f"x{index}" for index in range(10_000)]
    frame = pl.DataFrame(np.arange(20_000.0).reshape(2, -1), names)
    assert (
        len(sb.fit(sb.Config(split={"method": "none"}, columns={"numeric": names}), frame).features) == 10_000
    )
