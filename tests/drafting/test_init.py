"""From a file to a config that runs."""

import csv
import re
import statistics
import tomllib
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from portfolios import claims
from support import case, constants, key_words, policies, write


def drafted(cli, path, *options):
    text = cli("init", path, *options).out
    cli("run", write("job.toml", text))
    return tomllib.loads(text), text


@pytest.mark.parametrize(
    ("name", "target", "left_out", "categorical"),
    [
        ("Advertising.csv", "Sales", {""}, 0),
        ("Auto.csv", "mpg", {"name"}, 0),
        ("Telco-Customer-Churn.csv", "MonthlyCharges", {"customerID"}, 16),
        ("penguins_raw.csv", "Body Mass (g)", {"Sample Number", "Individual ID", "Date Egg", "Comments"}, 7),
        ("winequality-red.csv", "quality", set(), 0),
    ],
)
def test_real_files_run_unedited_and_equal_plain_python(cli, name, target, left_out, categorical):
    path = case(f"files/{name}")
    config, _ = drafted(cli, path, "--target", target)
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";" if "wine" in name else ","))
    columns, key, absent = config["columns"], config["split"].get("key"), ("", " ", "NA", "?")
    assert set(rows[0]) - {*columns["numeric"], *columns.get("categorical", ()), target} == left_out
    assert len(columns.get("categorical", ())) == categorical
    rows = [
        row for number, row in enumerate(rows) if key_words(row[key] if key else number)[0] / 2**32 >= 0.2
    ]
    rows = [row for row in rows if row[target] not in absent]
    expected = {
        column: [float(row[column]) for row in rows if row[column] not in absent]
        for column in columns["numeric"]
    }
    for column in columns.get("categorical", ()):
        cells = ["(missing)" if row[column] in absent else row[column] for row in rows]
        reference = min(set(cells) - {"(missing)"})
        expected |= {
            f"{column}={level}": [float(cell == level) for cell in cells]
            for level in set(cells) - {reference}
        }
    learned = constants(sb.load("out/artifact.parquet"))
    learned.pop(target, None)
    assert learned == {
        feature: pytest.approx((statistics.fmean(values), statistics.stdev(values)), rel=1e-13)
        for feature, values in expected.items()
    }


def test_policies_come_with_their_counts(cli):
    row = pl.int_range(400)
    held_out = next(number for number in range(400) if key_words(f"P{number}")[0] / 2**32 < 0.2)
    data = policies().select(
        policy_id="P" + row.cast(str),
        line=row + 1,
        age=pl.when(row % 100 == 0).then(pl.lit("?")).otherwise(pl.col("age").cast(str)),
        mileage=pl.when(row % 80 == 1).then(-200).otherwise("mileage"),
        weight=(row % 90).cast(str) + " kg",
        region=pl.when(row == held_out).then(pl.lit("west")).otherwise("region"),
        continent=pl.when(row % 2 == 0).then(pl.lit("NA")).otherwise(pl.lit("EU")),
        zone=(row % 3).cast(str).str.zfill(2),
        country=49,
        remark="Called on day " + row.cast(str),
        dirty=pl.when(row == 7).then(pl.lit("about 5")).otherwise(row.cast(str)),
        cost="cost",
    )
    config, text = drafted(cli, write("d.csv", data), "--target", "Cost")
    assert config["split"] == {"method": "key", "key": "policy_id", "validation": 0.2}
    assert config["data"]["missing_values"] == ["?", -200]
    assert config["columns"] == {
        "numeric": ["age", "mileage", "weight", "country"],
        "categorical": ["region", "continent", "zone"],
        "target": "Cost",
        "units": {"weight": "kg"},
    }
    assert config["scaling"] == {"missing": "mean", "constant": "drop", "unseen": "reference"}
    for comment in (
        "? (4), -200 (5)",
        "age (4), mileage (5)",
        "training rows: country",
        "may lack some levels of region",
        "line 9 ('about 5')",
    ):
        assert comment in text


@pytest.mark.parametrize("spelling", [None, "%d/%m/%Y"])
def test_a_date_is_proposed_without_a_key(cli, spelling):
    days = pl.Series([date(2024, 1, 1) + timedelta(day) for day in range(400)])
    data = policies().drop("id").with_columns(day=days.dt.to_string(spelling) if spelling else days)
    config, _ = drafted(cli, write("d.csv" if spelling else "d.parquet", data), "--target", "cost")
    assert config["split"] == {"method": "time", "column": "day", "validation_from": date(2024, 11, 15)}


@pytest.mark.parametrize("rows", [2, 3, 6, 15])
def test_tiny_files(cli, rows):
    data = pl.DataFrame({"x": np.arange(rows) ** 2 + 5, "y": np.arange(rows) % 3 + 0.5})
    assert drafted(cli, write("d.csv", data), "--target", "y")[0]["columns"] == {
        "numeric": ["x"],
        "target": "y",
    }


def test_a_header_is_found_without_a_target_and_flags_are_written(cli):
    write(
        "d.csv",
        "Sales; 2024\n\nrows;3;\n;;\nshop;größe;n\na;1,5;7\nb;2,5;9\na;4;1\nTotal;8;17\n".encode("cp1252"),
    )
    assert "--encoding" in cli("init", "d.csv", status=3).err
    config, _ = drafted(cli, "d.csv", "--encoding", "cp1252")
    assert config["columns"] == {"numeric": ["größe", "n"], "categorical": ["shop"]}


def test_a_row_of_units_and_one_of_totals_are_dropped_and_named(cli):
    rows = "".join(f"{'ab'[row % 2]},{row * 7 % 12}.5,{row * 5 % 12}\n" for row in range(12))
    write("d.csv", f"shop,size,n\n,m2,pieces\n{rows}Total,72,66\n".encode())
    warnings = cli("init", "d.csv", "-o", "d.toml").err
    assert "line 2 looks like units" in warnings
    assert "line 15 looks like a totals row" in warnings
    counts = cli("run", "d.toml", "--json").json["rows"]
    assert counts["train"] + counts["validation"] == 12


def test_a_written_config_has_a_relative_path_and_replaces_nothing(cli):
    cli("init", write("data/d.parquet", policies()), "-o", "configs/job.toml")
    assert 'source = "../data/d.parquet"' in Path("configs/job.toml").read_text()
    cli("fit", "configs/job.toml")
    cli("init", "data/d.parquet", "-o", "configs/job.toml", status=2)
    assert "is it 'cost'" in cli("init", "data/d.parquet", "--target", "costs", status=3).err


def test_a_date_that_repeats_is_proposed(cli):
    days = pl.Series([date(2024, 1 + row // 80, 1) for row in range(400)])
    config, _ = drafted(cli, write("d.csv", policies().drop("id").with_columns(day=days)), "--target", "cost")
    assert config["split"] == {"method": "time", "column": "day", "validation_from": date(2024, 4, 1)}


@pytest.mark.parametrize(
    ("target", "family", "exposure"),
    [
        (pl.col("claims"), "poisson", "exposure"),
        (pl.col("amount"), "tweedie", "exposure"),
        (pl.col("lapsed"), "binomial", None),
        (pl.col("lapsed") == 1, "binomial", None),
        (pl.col("lapsed").replace_strict({0: "No", 1: "Yes"}), "binomial", None),
        (pl.col("cost") ** 2, "gamma", None),
        (pl.col("cost").log() - 5, None, None),
    ],
)
def test_the_family_and_the_exposure_are_drafted(cli, target, family, exposure):
    data = claims(500).select("power", "region", exposure="years", y=target)
    config, _ = drafted(cli, write("d.csv", data), "--target", "y")
    assert (config["model"].get("family"), config["columns"].get("exposure")) == (family, exposure)


def test_a_time_within_one_year_is_the_exposure_even_among_few_claims(cli):
    config, _ = drafted(
        cli, write("d.csv", claims(500).select("power", "claims", "years")), "--target", "claims"
    )
    assert config["columns"]["exposure"] == "years"


def test_steps_are_suggested_with_their_evidence_and_run_when_taken(cli):
    data = claims(500).select("mileage", cost=pl.col("cost").log(), region=pl.col("region").shuffle(0))
    data[0, "region"] = "North"
    config, text = drafted(cli, write("d.csv", data), "--target", "cost")
    assert config["data"]["similar_levels"] == "merge"
    assert "mileage has a long tail" in text
    taken = re.sub(r"(?m)^# (?=\[features|\w+ = )", "", text)
    features = sb.fit(write("taken.toml", taken)).features
    assert "log(mileage)" in features


@pytest.mark.parametrize("target", ["price_index", "claim_number"])
def test_a_target_is_no_id_whatever_its_name(cli, target):
    random = np.random.default_rng(0)
    values = random.integers(900, 1100, 400) if "price" in target else random.poisson(1, 400)
    config, _ = drafted(
        cli, write("d.csv", pl.DataFrame({"x": random.normal(size=400), target: values})), "--target", target
    )
    assert config["columns"]["target"] == target


@pytest.mark.parametrize("kept", ["all rows", "only rows with a claim", "no total"])
def test_an_average_is_weighted_by_its_count_and_its_total_is_no_feature(cli, kept):
    rows = claims(3000).select("id", "power", "region", "claims", "amount")
    rows = rows.with_columns(average=(pl.col("amount") / pl.col("claims")).round(2).fill_nan(None))
    rows = {"only rows with a claim": rows.drop_nulls(), "no total": rows.drop("amount")}.get(kept, rows)
    config, _ = drafted(cli, write("d.csv", rows), "--target", "average")
    assert (config["columns"]["numeric"], config["columns"]["weight"]) == (["power"], "claims")


def test_the_factors_of_a_product_are_no_features(cli):
    rows = claims().select("id", "power", "years", "cost", total=pl.col("years") * pl.col("cost"))
    config, text = drafted(cli, write("d.csv", rows), "--target", "total")
    assert config["columns"]["numeric"] == ["power"]
    assert "the target is years * cost" in text


def test_a_rate_is_weighted_by_its_exposure_and_not_multiplied_by_it(cli):
    rows = claims(3000).select("id", "power", "claims", "amount", exposure="years")
    rows = rows.with_columns(pl.col("claims", "amount").truediv("exposure").name.suffix("_rate"))
    columns = drafted(cli, write("d.csv", rows), "--target", "claims_rate")[0]["columns"]
    assert (columns["numeric"], columns["weight"], columns.get("exposure")) == (["power"], "exposure", None)


def test_two_drafts_from_one_file_get_their_own_aliases(cli):
    data = write("d.parquet", policies())
    for name in ("first", "second"):
        cli("init", data, "-o", f"{name}.toml")
        assert f"{name}@latest" in cli("fit", f"{name}.toml").out
    assert 'name = "d"' in cli("init", data).out
