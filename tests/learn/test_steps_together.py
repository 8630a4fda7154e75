"""A step means the same to all that uses the artifact: engines, charts, drift, diff and the inverse."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import scalebook as sb
from scalebook.artifact.relativities import Relativities
from scalebook.reports import charts
from scalebook.reports.panels import Panels
from scalebook.sklearn import ScalebookScaler
from support import fit

GROUPED = pl.DataFrame({"x": [1.0, 3, 10, 30, 5, 7], "g": list("aabbcd")})


@pytest.mark.parametrize("function", ["log", "log1p", "sqrt"])
def test_a_value_at_an_edge_is_in_one_band_everywhere(function):
    rows = pl.DataFrame({"x": np.repeat(np.arange(1, 10) / 10, 20)})
    artifact = fit(rows, features={"x": {"function": function, "bands": 10}}, dummies="none")
    scaled = artifact.transform(rows)
    assert set(scaled.sum().row(0)) == {20}
    assert duckdb.sql(artifact.to_sql("duckdb", "rows")).pl().equals(scaled)
    with pytest.raises(sb.DataError, match=f"has no {function}"):
        artifact.transform_record({"x": -2})


def test_bands_of_a_logarithm_are_drawn_as_they_are_priced(monkeypatch):
    rows = {"x": [100] * 5 + [1000] * 9 + [10_000] * 5, "y": [1] * 5 + [2] * 9 + [6] * 5}
    steps = {"x": {"function": "log", "bands": [6, 8]}}
    model = {"family": "poisson", "penalty": 0}
    artifact = fit(rows, target="y", features=steps, reference="largest", model=model)
    drawn = []
    monkeypatch.setattr(charts.Plot, "dots", lambda plot, x, y, *style: drawn.append(y))
    Panels(artifact, Relativities(artifact.design, artifact.manifest), {}).of_column("x")
    assert np.round(drawn[0], 6).tolist() == [0.5, 1, 3]


def test_an_order_finds_its_levels_or_says_so():
    rows = {"c": ["low", "mid", "high"]}
    ordered = fit(rows, categorical=["c"], features={"c": {"order": ["Low", "Mid", "High", "Top"]}})
    assert ordered.features == ("c=mid", "c=high")
    with pytest.raises(sb.DataError, match="'lo', which no training row has, and lacks 'low'"):
        fit(rows, categorical=["c"], features={"c": {"order": ["lo", "mid", "high"]}})
    with pytest.raises(sb.DataError, match="has '', which no training row has"):
        fit(rows, categorical=["c"], features={"c": {"order": ["", "mid", "high"]}})


def test_thin_groups_can_be_pooled_and_diff_sees_their_constants(cli):
    steps = {"x": {"by": "g"}, "g": {"pool_below": 2}}
    for name, factor in (("a.parquet", 1), ("b.parquet", 2)):
        fit(GROUPED.with_columns(pl.col("x") * factor), features=steps, reference={"g": "b"}).save(name)
    assert "within groups differ for x" in cli("diff", "a.parquet", "b.parquet").out
    assert "are the same" in cli("diff", "a.parquet", "a.parquet").out


@pytest.mark.parametrize("pool_below", [0.1, 0.9])
def test_pooled_training_rows_do_not_drift_from_themselves(pool_below):
    rows = pl.DataFrame({"g": ["a"] * 500 + ["b"] * 400 + ["c"] * 20 + [None] * 80, "x": range(1000)})
    steps = {"g": {"pool_below": pool_below}}
    artifact = fit(rows, numeric=["x"], categorical=["g"], features=steps, missing="mean", constant="drop")
    report = artifact.drift(rows)
    assert not report.severe
    assert not any(drift.psi for drift in report.columns if drift.column == "g")


def test_a_column_that_is_true_or_empty():
    rows = pl.DataFrame({"x": [True, None, True, None]})
    assert fit(rows, features={"x": {"missing": 0}}, method="none").transform(rows)["x"].to_list() == [
        1,
        0,
        1,
        0,
    ]


def test_the_inverse_takes_a_distant_fill():
    rows = pl.DataFrame({"x": [*range(0, 400, 10), *[None] * 160]})
    artifact = fit(rows, features={"x": {"missing": 9999}})
    np.testing.assert_allclose(
        artifact.inverse_transform(artifact.transform(rows))["x"], rows["x"].fill_null(9999), atol=1e-9
    )


def test_a_flag_brings_a_missing_value_back_from_a_band():
    rows = pl.DataFrame({"x": [1, 2, None, 4, 5]})
    artifact = fit(rows, features={"x": {"bands": [3], "missing": "median", "flag_missing": True}})
    back = artifact.inverse_transform(artifact.transform(rows))["x"]
    assert back.to_list() == ["(-inf,3)", "(-inf,3)", None, "[3,inf)", "[3,inf)"]


def test_scikit_learn_takes_groups_and_arrays_of_objects():
    rows = pd.DataFrame({"x": [1.0, 3, 10, 30], "g": list("aabb")})
    assert ScalebookScaler(features={"x": {"by": "g"}}, ddof=0).fit_transform(rows).ravel().tolist() == [
        -1,
        1,
        -1,
        1,
    ]
    pipeline = make_pipeline(
        SimpleImputer(strategy="most_frequent"), ScalebookScaler(categorical=["x1"], ddof=0)
    )
    assert pipeline.fit_transform(rows)[:, 1].tolist() == [-1, -1, 1, 1]


def test_a_level_that_only_rows_of_weight_zero_have_is_refused_with_the_pool_as_remedy():
    rows = pl.DataFrame({"c": [*"aaabcz"], "w": [1, 1, 1, 1, 1, 0], "y": range(6)})
    settings = {"categorical": ["c"], "target": "y", "weight": "w", "features": {"c": {"pool_below": 2}}}
    with pytest.raises(sb.DataError) as refusal:
        fit(rows, **settings).transform(rows)
    assert 'features.c.unseen = "other". A row of weight 0 does not count' in refusal.value.remedy
