"""The search for pairs, on synthetic rows with a known truth."""

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import IS_THOROUGH, write, write_config
from truths import FAMILIES, effects, error_of, fitted, table

COLUMNS = {"numeric": "xu", "categorical": "g"}


def additive(x, u, g):
    return 0.4 * np.sin(x / 6) + 0.5 * u + 0.1 * g - 0.8


def with_a_pair(x, u, g):
    return additive(x, u, g) + 1.2 * (u - 0.5) * np.where(g % 2, 1, -1)


def pairs_of(artifact):
    return [name for name, effect in effects(artifact).items() if effect.kind == "pair"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_true_pair_is_found_and_no_other(family):
    rows, unseen = (table(family, with_a_pair, 5000, seed) for seed in (0, 1))
    plain, paired = (
        fitted(family, rows, model={"shape": "smooth", "pairs": most}, **COLUMNS) for most in (0, 3)
    )
    assert pairs_of(paired) == ["u:g"]
    assert error_of(paired, unseen) < error_of(plain, unseen) / 2


def test_the_strongest_pairs_are_kept_up_to_the_number_asked_for():
    rows = table("poisson", lambda x, u, g: with_a_pair(x, u, g) + 0.6 * (x < 10) * (u > 0.7), 20000)
    for most, expected in ((1, ["u:g"]), (3, ["u:g", "x:u"])):
        assert (
            pairs_of(fitted("poisson", rows, model={"shape": "smooth", "pairs": most}, **COLUMNS)) == expected
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_gives_no_pair_in_95_percent_of_seeds(family):
    seeds, model = 40 if IS_THOROUGH else 4, {"shape": "smooth", "pairs": 3}
    fits = (
        fitted(family, table(family, additive, 2000, seed), model=model, **COLUMNS) for seed in range(seeds)
    )
    assert sum(bool(pairs_of(artifact)) for artifact in fits) <= 0.05 * seeds


def test_a_bend_that_a_line_misses_is_no_pair():
    rows = table("poisson", lambda x, u, g: np.abs(x - 20) / 15 + 4 * (u - 0.5) ** 2 - 1, 10000)
    assert pairs_of(fitted("poisson", rows, model={"pairs": 3}, **COLUMNS)) == []


def test_a_monotone_column_enters_no_pair():
    rows, features = table("poisson", with_a_pair), {"u": {"shape": "increasing"}}
    assert pairs_of(fitted("poisson", rows, model={"pairs": 3}, features=features, **COLUMNS)) == []


def test_the_workers_and_the_validation_rows_have_no_say(small_tasks):
    rows = table("poisson", with_a_pair, 3000).with_row_index("id")
    settings = {"model": {"shape": "smooth", "pairs": 2}, "split": {"method": "key", "key": "id"}, **COLUMNS}
    artifact = fitted("poisson", rows, workers=1, **settings)
    is_held_out = pl.col("id").is_in(artifact.split(rows)["validation"]["id"].to_list())
    altered = rows.with_columns(
        pl.when(is_held_out).then(pl.col(name) * 3).otherwise(name).alias(name) for name in "xuy"
    )
    assert pairs_of(artifact) == ["u:g"]
    assert fitted("poisson", altered, workers=2, **settings).id == artifact.id


def test_every_command_takes_shapes_and_pairs(cli):
    rows = table("poisson", with_a_pair).with_row_index("id")
    write("rows.csv", rows.with_columns(u=pl.when(pl.col("id") % 50 > 0).then("u")))
    write_config(
        data={"source": "rows.csv"},
        split={"method": "key", "key": "id"},
        columns={"numeric": ["x", "u"], "categorical": ["g"], "target": "y"},
        scaling={"missing": "mean", "unseen": "other"},
        model={"family": "poisson", "shape": "smooth", "pairs": 2},
    )
    assert "u:g" in cli("run", "job.toml").out
    assert "degrees of freedom" in cli("show", "out/artifact.parquet").out
    for verb in ("predict", "transform", "explain"):
        cli(verb, "job@latest", "rows.csv", "-o", f"{verb}.parquet", "--store", "store")
    cli("transform", "job@latest", "transform.parquet", "--inverse", "-o", "back.csv", "--store", "store")
    assert pl.read_csv("back.csv")["g"].equals(rows["g"])
    cli("report", "job@latest", "-o", "report.xlsx", "--store", "store")
    cli("diff", "job@latest", "job@latest", "--data", "rows.csv", "--store", "store")
    cli("verify", "--recompute", "--store", "store")
    assert sb.load("out/artifact.parquet").model.penalty is None
