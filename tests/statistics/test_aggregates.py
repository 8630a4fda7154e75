"""Polars gives an artifact's statistics, accurately, and with the same bits on any number of its threads."""

import math
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from portfolios import claims
from scalebook.statistics.aggregates import column_moments, group_moments
from support import constants, fit


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("offset", [0, 1e15])
def test_long_columns_keep_their_digits(offset, has_gaps, is_weighted):
    rows = np.arange(2**17)
    matrix = offset + np.array([np.where(rows % 3, 0.1, 3.3), rows % 5, rows % 2])
    weights = np.where(rows % 4, 0.7, 2) if is_weighted else np.ones(len(rows))
    if has_gaps:
        matrix[0, ::11] = matrix[2] = np.nan
    moments = column_moments(matrix, weights if is_weighted else None, np.isnan(matrix).any(axis=1))
    assert moments.varies.tolist() == [True, True, not has_gaps]
    assert moments.count.tolist() == (~np.isnan(matrix)).sum(axis=1).tolist()
    for index, column in enumerate(matrix[:2]):
        values, own = column[~np.isnan(column)] - offset, weights[~np.isnan(column)]
        mean = math.fsum(values * own) / math.fsum(own)
        assert moments.mean[index] == pytest.approx(offset + mean, rel=1e-15)
        assert moments.sum_of_squares[index] == pytest.approx(
            math.fsum(own * (values - mean) ** 2), rel=2e-15
        )


def test_a_short_column_of_round_numbers_has_round_sums():
    values = np.append(np.zeros(47), [1.0, -1.0])  # In Float64, 2 / 49 * 49 is not 2.
    assert column_moments(values[None], None, np.array([False])).sum_of_squares[0] == 2


def test_missing_values_and_empty_groups_count_for_nothing():
    values, groups = np.array([1, np.nan, 3, 7, np.nan]), np.array([0, 0, 0, -1, 2])
    moments = group_moments(values, groups, 3, np.array([3.0, 5, 1, 1, 1]))
    assert (moments.count.tolist(), moments.weight.tolist()) == ([2, 0, 0], [4, 0, 0])
    assert (moments.mean[0], moments.sum_of_squares[0], moments.maximum[0]) == (1.5, 3, 3)
    assert moments.varies.tolist() == [True, False, False]


def test_the_number_of_polars_threads_changes_no_bit():
    program = """
from portfolios import EVERY_STEP, claims
from support import fit
print(fit(claims(40_000), weight="w", target="cost", model={"folds": 3}, **EVERY_STEP).id)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ids = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=environment | {"POLARS_MAX_THREADS": count}
        )
        for count in ("1", "5")
    }
    assert len(ids) == 1


def learned():
    features = {"debt": {"by": "region"}, "power": {"method": "minmax"}, "value": {"method": "robust"}}
    artifact = fit(
        claims(), numeric=["size", *features], categorical=["region"], features=features, weight="w"
    )
    debt = next(feature for feature in artifact.design.features if feature.name == "debt")
    return {
        "center": constants(artifact)["size"][0],
        "minimum": constants(artifact)["power"][0],
        "range": constants(artifact)["power"][1],
        "median": constants(artifact)["value"][0],
        "group centers": debt.value.center.table,
        "level share": constants(artifact)["region=north"][0],
        "level counts": artifact.manifest.categories[0].counts,
        "training rows": artifact.manifest.rows.train,
    }


@pytest.mark.parametrize(
    ("owner", "method", "statistics"),
    [
        (type(pl.col("x").arr), "mean", {"center"}),
        (type(pl.col("x").arr), "min", {"minimum", "range"}),
        (type(pl.col("x").arr), "max", {"range"}),
        (type(pl.Series().list), "sum", {"group centers", "level share"}),
        (pl.Series, "sort", {"median"}),
        (pl.Series, "value_counts", {"level counts"}),
        (pl.Series, "sum", {"training rows"}),
    ],
)
def test_an_artifacts_statistics_are_what_polars_says(monkeypatch, owner, method, statistics):
    honest, aggregate = learned(), getattr(owner, method)

    def one_more(*arguments):
        result = aggregate(*arguments)
        return result.with_columns(pl.col("count") + 1) if method == "value_counts" else result + 1

    monkeypatch.setattr(owner, method, one_more)
    assert statistics <= {name for name, value in learned().items() if value != honest[name]}
