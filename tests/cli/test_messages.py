"""Error messages are part of the product, so a change to one shows in review."""

import re
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from support import motor_job, policies, write, write_config

PREDICT = ["predict", "a.parquet", "batch.csv", "-o", "priced.csv"]
BATCHES = {
    "a column is absent": lambda rows: rows.drop("age"),
    "a column is misspelled": lambda rows: rows.rename({"mileage": "milage"}),
    "text in a number": lambda rows: rows.with_columns(pl.col("age").cast(str).replace("40", "forty")),
    "a missing value": lambda rows: rows.with_columns(pl.col("age").replace(40, None)),
    "an unseen level": lambda rows: rows.with_columns(pl.col("region").replace("north", "west")),
    "a level in capitals": lambda rows: rows.with_columns(pl.col("region").replace("north", "NORTH")),
    "other units": lambda rows: rows.with_columns(pl.col("mileage") * 100),
    "all zero": lambda rows: rows.with_columns(mileage=0),
    "already priced": lambda rows: rows.with_columns(prediction=1),
}
FITS = {
    "a constant column": ("x,y\n1,1\n1,2\n1,3\n", {}),
    "a totals row": ("shop,x,y\na,1,1\nb,2,2\nc,4,2\nTotal,7,5\n", {}),
    "ambiguous commas": ("x;y\n1,250;1\n2,500;2\n", {}),
    "no logarithm": ("x,y\n0,1\n2,2\n", {"features": {"x": {"function": "log"}}}),
    "a negative count": ("x,y\n1,1\n2,-2\n3,1\n", {"model": {"family": "poisson", "penalty": 0}}),
    "separated outcomes": ("x,y\n1,0\n2,0\n3,1\n4,1\n", {"model": {"family": "binomial", "penalty": 0}}),
    "bands and a spline": ("", {"features": {"x": {"bands": 3, "spline": "cubic", "knots": 4}}}),
    "a step for levels": ("", {"features": {"x": {"pool_below": 5}}}),
    "a step for no column": ("", {"features": {"X": {"function": "log"}}}),
    "two kinds of clip": ("", {"features": {"x": {"clip": [0, 1], "clip_quantiles": [0.1, 0.9]}}}),
    "falling edges": ("", {"features": {"x": {"bands": [5, 1]}}}),
    "too few knots": ("", {"features": {"x": {"spline": "cubic", "knots": 2}}}),
    "knots without a spline": ("", {"features": {"x": {"knots": 3}}}),
    "a flag that is never set": ("", {"features": {"x": {"flag_missing": True}}}),
    "groups by the target": ("", {"features": {"x": {"by": "y"}}}),
    "an unknown family": ("", {"model": {"family": "poison"}}),
}
COMMANDS = {
    "an absent file": (["transform", "a.parquet", "absent.csv", "-o", "z.csv"], 6),
    "an absent alias": (["show", "motor@production", "--store", "store"], 2),
    "over the training rows": (["transform", "a.parquet", "batch.csv", "-o", "policies.parquet"], 2),
    "an unknown format": (["transform", "a.parquet", "batch.csv", "-o", "z.docx"], 2),
    "data as a config": (["fit", "batch.csv"], 2),
    "an unknown file": (["trace", "batch.csv", "--store", "store"], 4),
}


def said(ran, snapshot):
    text = ran.err.replace(f"{Path.cwd()}/", "")
    assert re.sub("[0-9a-f]{12,}", "ID", text).rstrip() == snapshot


@pytest.fixture
def _fitted():
    sb.fit(motor_job(), store="store").save("a.parquet")
    write("batch.csv", policies(100, 1))


@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize("name", BATCHES)
def test_a_bad_batch(cli, snapshot, name):
    write("batch.csv", BATCHES[name](policies(100, 1)))
    said(cli(*PREDICT, status=5 if name in ("other units", "all zero") else 3), snapshot)


@pytest.mark.parametrize("name", FITS)
def test_a_bad_fit(cli, snapshot, name):
    text, sections = FITS[name]
    basics = {"data": {"source": write("d.csv", text)}, "split": {"method": "none"}}
    config = write_config(**basics, columns={"numeric": ["x"], "target": "y"}, **sections)
    said(cli("fit", config, status=3 if text else 2), snapshot)


@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_bad_command(cli, snapshot, name):
    arguments, status = COMMANDS[name]
    said(cli(*arguments, status=status), snapshot)
