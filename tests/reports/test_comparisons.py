"""`evaluate --by` and `--against`, beside Polars and scikit-learn."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import scalebook as sb
from portfolios import claims
from support import fit, write


@cache
def frequency():
    columns = {"numeric": ["power"], "categorical": ["region"], "target": "claims", "exposure": "years"}
    return fit(claims(), weight="w", model={"family": "poisson", "penalty": 0.01}, **columns)


def priced():
    """With a current premium that has a loading, and knows the mileage."""
    rows = frequency().predict(claims(1500, 1))
    return rows.with_columns(premium=pl.col("years") * (pl.col("mileage").fill_null(8000) / 8000) ** 0.3)


def weighted(rows, *names):
    return [rows[name].dot(rows["w"]) for name in names]


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("name", ["later.csv", "later.parquet"])
def test_totals_by_columns_that_the_model_does_not_have(cli, name):
    rows = priced().with_columns(channel=pl.when(pl.col("id") % 3 > 0).then(pl.lit("web")))
    frequency().save("a.parquet")
    by = [word for column in ("channel", "fold", "mileage", "region") for word in ("--by", column)]
    groups = cli("evaluate", "a.parquet", write(name, rows), *by, "--json").json["by_column"]
    levels = pl.DataFrame(groups).partition_by("column", as_dict=True)
    assert levels["channel",]["level"].to_list() == ["web", "(missing)"]
    assert levels["fold",]["level"].to_list() == ["0", "1", "2"]
    assert len(levels["mileage",]) == 21
    for group in groups:
        column, level = pl.col(group["column"]), group["level"]
        if level == "(missing)":
            within = rows.filter(column.is_null())
        elif group["column"] == "mileage":
            within = rows.filter(column.is_between(*map(float, level[1:-1].split(",")), closed="left"))
        else:
            within = rows.filter(column.cast(pl.String) == level)
        expected = [within.height, *weighted(within, "years", "claims", "prediction")]
        assert [group[key] for key in ("rows", "exposure", "observed", "fitted")] == pytest.approx(expected)
    assert "web" in cli("evaluate", "a.parquet", name, "--by", "channel").out


def test_a_small_group_is_withheld_with_another():
    rows = priced().with_columns(agent=pl.Series(["Zebulon", *["b"] * 9, *["a"] * 1490]))
    scores = frequency().evaluate(rows, by="agent")
    assert ([group["level"] for group in scores["by_column"]], scores["withheld_levels"]) == (["a"], 2)


def test_a_derived_column_and_the_target_can_be_grouped_by():
    settings = {"target": "cost", "model": {"penalty": 0}, "derived": {"double": "2 * fold"}}
    scores = fit(claims(), numeric=["double"], **settings).evaluate(claims(), by=["double", "cost"])
    assert [group["level"] for group in scores["by_column"][:3]] == ["0", "2", "4"]
    assert sum(group["rows"] for group in scores["by_column"]) == 2000


def test_what_cannot_be_grouped_by():
    with pytest.raises(sb.DataError, match="lacks 1 column: chanel"):
        frequency().evaluate(priced(), by="chanel")
    rows = claims(4500, 1).with_columns(name=pl.format("n{}", "id"))
    with pytest.raises(sb.DataError, match="name has over 4,000 levels"):
        frequency().evaluate(rows, by="name")


@pytest.mark.usefixtures("small_tasks")
def test_against_a_premium(cli):
    rows = priced()
    frequency().save("a.parquet")
    command = "evaluate", "a.parquet", write("later.csv", rows), "--against", "premium"
    against = cli(*command, "--json").json["against"]
    observed, premium, fitted = weighted(rows, "claims", "premium", "prediction")

    def deviance(means):
        return pytest.approx(metrics.mean_poisson_deviance(rows["claims"], means, sample_weight=rows["w"]))

    assert (against["total"], against["deviance"]) == (pytest.approx(premium), deviance(rows["premium"]))
    assert against["rebased_deviances"] == {
        "model": deviance(rows["prediction"] * observed / fitted),
        "against": deviance(rows["premium"] * observed / premium),
    }
    ratio, size = pl.col("prediction") / pl.col("premium"), pl.col("years") * pl.col("w")
    ranked = rows.sort(ratio).with_columns(tenth=(10 * (size.cum_sum() - size / 2) / size.sum()).floor())
    for decile, own in zip(against["double_lift"], ranked.partition_by("tenth"), strict=True):
        expected = weighted(own, "claims", "prediction", "premium")
        assert [decile[key] for key in ("observed", "fitted", "against")] == pytest.approx(expected, rel=0.02)
    assert against["movement"]["histogram"][-1]["rows"] == rows.filter(ratio >= 1.5).height > 0
    city = against["movement"]["by_level"][0]
    assert [city["total_a"], city["total_b"]] == pytest.approx(
        weighted(rows.filter(region="city"), "premium", "prediction")
    )
    assert "observed/premium" in cli(*command).out


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "cost", "model": {"penalty": 0}},
        {"target": "lapsed", "offset": "years", "model": {"family": "binomial", "penalty": 0}},
        {"target": "amount", "exposure": "years", "model": {"family": "tweedie", "power": 1.5, "penalty": 0}},
    ],
)
def test_against_its_own_predictions_nothing_differs(settings):
    artifact = fit(claims(), numeric=["power"], **settings)
    scores = artifact.evaluate(artifact.predict(claims(400, 1)), against="prediction")
    against = scores["against"]
    assert (against["deviance"], against["total"]) == pytest.approx((scores["deviance"], scores["fitted"]))
    assert against["gini"] == pytest.approx(scores["gini"], abs=0.002)
    assert (len(against["double_lift"]), against["movement"]["histogram"][5]["rows"]) == (1, 400)


@pytest.mark.parametrize(("cell", "problem"), [(None, "has no value to compare with"), (0, "is not above 0")])
def test_a_premium_that_cannot_be_scored_is_refused_unless_its_row_counts_for_nothing(cell, problem):
    rows = priced()
    rows[7, "premium"] = cell
    with pytest.raises(sb.DataError, match=f"column premium {problem}.*: row 8"):
        frequency().evaluate(rows, against="premium")
    rows[7, "w"] = 0
    assert np.isfinite(frequency().evaluate(rows, against="premium")["against"]["deviance"])
