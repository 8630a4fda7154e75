"""Small groups are not disclosed. The people here are synthetic."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from back_ends import recalculated
from portfolios import claims, with_tables
from scalebook.artifact.artifact import Artifact
from scalebook.reports.files import render
from support import ROOT, fit, write, write_config

CLAIM = 4321.0
SIZES = {"acme": 200, "bolt": 120, "cord": 30, "Zebulon Quux": 1}
MODEL = {"family": "poisson", "penalty": 0.1}


def employers(sizes=SIZES):
    names = [name for name, size in sizes.items() for _ in range(size)]
    random = np.random.default_rng(0)
    amounts = random.gamma(2, 1000, len(names)).round()
    return pl.DataFrame({"c": names, "x": random.normal(size=len(names)), "y": [*amounts[:-1], CLAIM]})


def shown(scores):
    return [totals["level"] for totals in scores["by_level"]]


def every_report(cli, artifact="out/artifact.parquet", rows="d.csv"):
    texts = [
        cli(*command, *form).out
        for form in ([], ["--json"])
        for command in (
            ["show", artifact],
            ["evaluate", artifact, rows],
            ["evaluate", artifact, rows, *(["--by", "c"] if rows == "d.csv" else [])],
            ["drift", artifact, rows],
            ["diff", artifact, artifact],
        )
    ]
    for name in ("r.html", "r.md", "r.csv"):
        cli("report", artifact, "-o", name, "--rating")
        texts.append(Path(name).read_text("utf-8"))
    with zipfile.ZipFile(io.BytesIO(render(sb.load(artifact), "r.xlsx"))) as book:
        texts += [book.read(name).decode() for name in book.namelist()]
    return "\n".join(texts)


def run(cli, numeric=("x",), **steps):
    columns = {"numeric": list(numeric), "categorical": ["c"], "target": "y"}
    sections = {"split": {"method": "none"}, "columns": columns, "features": {"c": steps}, "model": MODEL}
    ran = cli("run", write_config(name="m", data={"source": write("d.csv", employers())}, **sections))
    return (
        ran.out
        + ran.err
        + Path("out/run.json").read_text("utf-8")
        + Path("out/report.html").read_text("utf-8")
    )


@pytest.mark.parametrize("numeric", [["x"], []])
def test_the_claim_of_a_level_with_one_row_is_nowhere(cli, numeric):
    text = run(cli, numeric) + every_report(cli) + sb.load("out/artifact.parquet").footer
    assert not any(spelling in text for spelling in ("4321.0", "4,321", ">4321<", " 4321 "))
    assert "1 level of c with fewer than 5 training rows" in text
    scores = sb.load("out/artifact.parquet").model.scores
    # The total less the levels that are shown is that of 31 rows, and no decile divides them.
    assert (shown(scores), scores["withheld_levels"]) == (["acme", "bolt"], 2)
    assert len(scores["by_decile"]) == (10 if numeric else 1)
    assert sum(totals["observed"] for totals in scores["by_decile"]) == pytest.approx(scores["observed"])


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": 50, "b": 5}, ["a", "b"]),
        ({"a": 50, "b": 5, "c": 4, "d": 1}, ["a", "b"]),
        ({"a": 50, "b": 9, "c": 2, "d": 2}, ["a"]),
    ],
)
def test_what_is_withheld_is_a_group_of_five_rows(sizes, expected):
    artifact = fit(employers(sizes), numeric=["x"], categorical=["c"], target="y", model=MODEL)
    assert shown(artifact.model.scores) == expected
    assert artifact.rating_table().drop_nulls(["level", "observed"])["level"].to_list() == expected


def test_other_rows_are_judged_by_the_training_rows():
    columns = {"numeric": ["x"], "categorical": ["c"], "target": "y", "features": {"x": {"bands": [0]}}}
    artifact = fit(employers(), model=MODEL, **columns)
    later = employers({"acme": 2, "bolt": 1, "cord": 3, "Zebulon Quux": 9})
    assert shown(artifact.evaluate(later)) == ["(-inf,0)", "[0,inf)", "acme", "cord"]
    assert len(shown(artifact.evaluate(later[:1]))) == 2


def test_a_pair_has_no_totals_where_its_cells_or_its_columns_lack_some():
    rows = claims(2000, 1).with_columns(pl.col("age").fill_null(30))
    rows = rows.filter((pl.col("age") < 79) | ((pl.col("age") == 79).cum_sum() == 1))
    factors = {totals["factor"] for totals in with_tables().evaluate(rows)["by_level"]}
    assert factors == {"age", "region", "brand"}


@pytest.mark.parametrize("unseen", ["other", "reference", "error"])
def test_a_pooled_name_is_in_no_report_and_is_stored_only_if_it_is_needed(cli, unseen):
    text = run(cli, pool_below=40, unseen=unseen) + every_report(cli)
    assert "zebulon" not in text.lower()
    artifact = sb.load("out/artifact.parquet")
    assert (b"Zebulon" in artifact.to_bytes()) == (unseen != "other")
    assert artifact.transform_record({"x": 0, "c": "Zebulon Quux"})["c=(other)"] > 0


def test_new_levels_are_still_counted_without_the_names(logged):
    steps = {"c": {"pool_below": 40, "unseen": "other"}}
    artifact = fit(employers(), categorical=["c"], features=steps)
    artifact.transform(employers())
    assert not logged()
    assert artifact.drift(employers()).columns[0].unseen == 0
    strangers = pl.DataFrame({"c": [f"new {number}" for number in range(2000)]})
    assert 0.98 < artifact.drift(strangers).columns[0].unseen <= 1


def test_a_pooled_name_that_would_be_taken_for_another_level_is_kept():
    rows = pl.DataFrame({"c": ["2.5"] * 5 + ["7"] * 5 + ["2.50", "9"]})
    artifact = fit(
        rows, categorical=["c"], features={"c": {"pool_below": 2, "unseen": "other"}}, dummies="none"
    )
    assert artifact.design.categories[0].pooled_names == {"2.50"}
    assert artifact.transform(rows)["c=(other)"].to_list() == [0] * 10 + [1, 1]


def test_the_workbook_prices_a_pooled_level_that_it_does_not_list():
    steps = {"c": {"pool_below": 40, "unseen": "reference"}}
    artifact = fit(employers(), categorical=["c"], target="y", features=steps, model=MODEL)
    names = ["Zebulon Quux", " cord", "Zebulon Quxu", "Zebulon Quux II", "bolt"]
    prices = [pytest.approx(artifact.predict_record({"c": name})) for name in names]
    assert prices[0].expected != prices[2].expected
    sheets = recalculated([(artifact, {"c": name}) for name in [*names, "CORD"]])
    assert [sheet["B3"].value for sheet in sheets] == [*prices, "#N/A"]


def test_an_artifact_of_an_earlier_release_is_reported_alike(cli):
    old = sb.load(ROOT / "tests/fixtures/format-2/artifact.parquet")
    assert any("become (other): " in words[-1] for words in old.manifest.steps.values())
    scores = json.loads(json.dumps(old.model.scores))
    band = next(totals for totals in scores["by_level"] if "[" in totals["level"])
    band |= {"rows": 1, "observed": CLAIM}
    model = old.model.model_copy(update={"scores": scores})
    Artifact.sealed(old.constants, old.manifest.model_copy(update={"model": model})).save("old.parquet")
    text = every_report(cli, "old.parquet", ROOT / "tests/fixtures/format-2/policies.csv")
    assert not any(secret in text for secret in ("become (other): ", "4321.0", "4,321", ">4321<"))
