"""Tables that a look at the names, or at the first rows, would get wrong. All are synthetic."""

import tomllib
from datetime import date, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drafts import drafted, family_in, roles_in

import scalebook as sb
from support import constants, write

ROWS = 1200


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def plain(random):
    x = random.normal(size=ROWS).round(3)
    return pl.DataFrame({"x": x, "y": (x + random.normal(size=ROWS)).round(3)})


def test_positive_columns_beside_a_yes_or_no_target_are_features(random):
    age, income = random.integers(18, 80, ROWS), random.lognormal(10, 0.5, ROWS).round()
    rows = pl.DataFrame({"age": age, "income": income, "defaulted": (random.random(ROWS) < age / 200) * 1})
    settings, _ = drafted(rows, "defaulted")
    assert roles_in(settings) == {"age": "numeric", "income": "numeric"}
    assert settings["model"] == {"family": "binomial", "penalty": "auto", "shape": "smooth"}


@pytest.mark.parametrize("layout", ["yearly files", "one file"])
def test_the_key_is_the_id_that_repeats_far_from_the_first_rows(plain, layout, small_tasks, monkeypatch):
    monkeypatch.setattr("scalebook.drafting.scan._MOST_SAMPLED_ROWS", 400)
    row = pl.int_range(ROWS)
    rows = plain.with_columns(record_id=row + 1, policy_id=row % 400 + 7000, year=2020 + row // 400)
    for (year,), of_year in rows.group_by("year") if layout == "yearly files" else [(["all"], rows)]:
        write(f"in/{year}.csv", of_year)
    assert roles_in(drafted("in", "y")[0]) == {"x": "numeric", "year": "numeric", "policy_id": "key"}


@pytest.mark.parametrize(
    ("name", "dtype", "file"),
    [
        ("policy", int, "d.csv"),
        ("PolicyNum", int, "d.csv"),
        ("GRCODE", int, "d.csv"),
        ("CustomerID", float, "d.csv"),
        ("CustomerID", float, "d.parquet"),
    ],
)
def test_a_whole_number_that_repeats_is_the_key(plain, random, name, dtype, file):
    ids = np.repeat(random.choice(range(12_000, 19_000), ROWS // 4, replace=False), 4).astype(dtype)
    settings, _ = drafted(plain.with_columns(pl.Series(name, ids)), "y", file)
    assert roles_in(settings) == {"x": "numeric", name: "key"}


def test_a_uuid_that_repeats_is_the_key(plain, random):
    ids = [random.bytes(16) for _ in range(ROWS // 4)] * 4
    pq.write_table(plain.to_arrow().append_column("holder", pa.array(ids, pa.uuid())), "d.parquet")
    assert roles_in(drafted("d.parquet", "y")[0]) == {"x": "numeric", "holder": "key"}


@pytest.mark.parametrize("file", ["d.csv", "d.parquet"])
def test_rows_without_the_key_are_left_out_and_counted(plain, file):
    row = pl.int_range(ROWS)
    rows = plain.with_columns(CustomerID=pl.when(row >= 100).then(17850.0 + row // 5))
    settings, text = drafted(rows, "y", file)
    assert (settings["split"]["key"], settings["data"]["where"]) == ("CustomerID", '"CustomerID" IS NOT NULL')
    assert "no CustomerID (100)" in text


@pytest.mark.parametrize("name", ["country", "v"])
def test_120_countries_in_1200_rows_are_levels(plain, name):
    countries = [f"{first}{second}land" for first in "ABCDEFGHIJKL" for second in "abcdefghij"]
    settings, _ = drafted(plain.with_columns(pl.Series(name, countries * 10)), "y")
    assert roles_in(settings) == {"x": "numeric", name: "categorical"}


@pytest.mark.parametrize("name", ["postcode", "v"])
def test_583_postcodes_are_levels(random, name):
    postcodes = random.choice(random.choice(range(1000, 9999), 583, replace=False), 6000)
    rows = pl.DataFrame({name: postcodes, "x": random.normal(size=6000), "y": random.normal(size=6000)})
    assert tomllib.loads(sb.init(rows, target="y")["config"])["columns"]["categorical"] == [name]


def test_levels_past_what_a_fit_can_take_are_pooled(plain, random, monkeypatch):
    monkeypatch.setattr("scalebook.drafting.draft._MOST_DUMMIES", 30)
    towns = [f"{first}{second}ton" for first in "ABCDEFGHIJ" for second in "abcdefghij"]
    drafted(plain.with_columns(town=pl.Series(random.choice(towns, ROWS))), "y")
    features = sb.load("out/artifact.parquet").features
    assert "town=(other)" in features
    assert 20 < len(features) <= 32


@pytest.mark.parametrize("name", ["duration", "Insured", "Exp_weights", "v"])
@pytest.mark.parametrize("power", [0, 1])
def test_an_exposure_is_what_the_counts_are_in_proportion_to(plain, random, name, power):
    sizes = random.lognormal(3, 1, ROWS).round(1) + 1
    counts = random.poisson((sizes / 20) ** power * np.exp(0.3 * plain["x"].to_numpy()))
    settings, _ = drafted(plain.with_columns(pl.Series(name, sizes), y=counts), "y")
    assert roles_in(settings) == {"x": "numeric", name: "exposure" if power else "numeric"}


def test_a_column_that_bends_the_target_is_no_weight(random):
    age, is_south = random.integers(18, 80, 2500), random.random(2500) < 0.25
    target = 0.8 * (age < 26) + 1.2 * (is_south & (age > 55)) + random.normal(0, 0.3, 2500)
    # The variance does fall with age, but a weight would leave the mean alone.
    target += random.normal(0, 5 / np.sqrt(age))
    settings, _ = drafted(pl.DataFrame({"age": age, "south": is_south, "y": target}), "y")
    assert roles_in(settings)["age"] == "numeric"


def test_the_total_that_holds_the_target_is_left_out(plain, random):
    men, women = random.poisson(300, (2, ROWS))
    settings, text = drafted(plain.select("x", men=men, women=women, total=men + women), "women")
    assert roles_in(settings) == {"x": "numeric", "men": "numeric"}
    assert "the target is total - men" in text


def test_columns_that_only_together_decide_a_class_are_found_by_the_rehearsal(plain, random):
    assets, debts = random.integers(0, 10, (2, ROWS))
    rows = plain.select("x", assets=assets, debts=debts, y=debts > assets)
    settings, text = drafted(rows, "y")
    assert roles_in(settings) == {"x": "numeric"}
    assert "a rehearsal explained" in text


def test_a_very_good_honest_model_keeps_its_features_and_is_queried(plain, random):
    z = random.normal(size=ROWS)
    settings, text = drafted(
        plain.with_columns(z=z, y=3 * pl.col("x") + 2 * z + random.normal(0, 0.1, ROWS)), "y"
    )
    assert roles_in(settings) == {"x": "numeric", "z": "numeric"}
    assert "Check this: a rehearsal explained 99.9" in text


def test_a_target_coded_1_and_2_is_binomial(plain):
    settings, _ = drafted(plain.with_columns(y=1 + (pl.col("y") > 1)), "y")
    assert (family_in(settings), settings["columns"]["positive"]) == ("binomial", "2")


def test_a_target_with_two_words_and_a_marker_is_binomial(plain):
    answers = pl.when(pl.col("x") > 2).then(pl.lit("NA")).when(pl.col("y") > 0).then(pl.lit("Yes"))
    settings, _ = drafted(plain.with_columns(y=answers.otherwise(pl.lit("No"))), "y")
    assert (settings["data"]["missing_values"], settings["columns"]["positive"]) == (["NA"], "Yes")


def test_a_positive_long_tailed_target_is_gamma(plain):
    assert family_in(drafted(plain.with_columns(y=(0.4 * pl.col("y")).exp()), "y")[0]) == "gamma"


def test_squared_error_that_predicts_below_zero_changes_the_family(plain):
    rows = plain.with_columns(y=(1 / (1 + (-3 * pl.col("y")).exp())).round(6) + 0.001)
    settings, text = drafted(rows, "y")
    assert family_in(settings) == "gamma"
    assert "in a rehearsal squared error predicted" in text


def test_a_log_link_that_refuses_a_validation_row_gives_way(random):
    """Each feature multiplies the target by 20. Only the latest rows have several of them at once."""
    days = pl.Series([date(2022, 1, 1) + timedelta(day) for day in range(ROWS)])
    features = (np.arange(ROWS) % 5 == np.arange(4)[:, None]) * 1.0
    y = 20 ** features.sum(axis=0) * random.gamma(2, 1, ROWS) ** 2
    features[:, -5:] = 1
    settings, text = drafted(
        pl.DataFrame({**dict(zip("abcd", features, strict=True)), "day": days, "y": y}), "y"
    )
    assert (family_in(settings), settings["split"]["method"]) == ("gaussian", "time")
    assert "a gamma model would suit the target, but" in text


def test_a_total_that_is_off_changes_the_family(random):
    """The few large rows hold most of the total, and their effect of x is not that of the many small ones."""
    is_large, x = random.random((2, ROWS)) < [[0.1], [0.5]]
    means = np.where(is_large, 100, np.where(x, 8, 1))
    rows = pl.DataFrame({"is_large": is_large, "x": x, "y": means * random.gamma(20, 1 / 20, ROWS)})
    settings, text = drafted(rows, "y")
    artifact = sb.load("out/artifact.parquet")
    scores = artifact.evaluate(artifact.split(rows)["train"])
    assert family_in(settings) != "gamma"
    assert "total was" in text
    assert scores["fitted"] == pytest.approx(scores["observed"], rel=0.1)


@pytest.mark.parametrize("file", ["d.csv", "d.parquet"])
def test_a_marker_in_one_column_is_a_value_in_another(plain, random, file):
    days = np.where(random.random(ROWS) < 0.9, 999, random.integers(0, 28, ROWS))
    seconds = np.append(999, random.gamma(2, 130, ROWS - 1).round())
    rows = plain.with_columns(days=days, seconds=seconds)
    settings, _ = drafted(rows, "y", file)
    assert settings["data"]["missing_in"] == {"days": [999]}
    assert "missing_values" not in settings["data"]
    artifact = sb.load("out/artifact.parquet")
    center, scale = constants(artifact)["seconds"]
    scaled = artifact.transform_record({"x": 0, "days": 999, "seconds": 999})
    assert constants(artifact)["days"][0] == pytest.approx(13.5, abs=2)
    assert (scaled["days"], scaled["seconds"]) == (0, pytest.approx((999 - center) / scale))


def test_markers_for_a_column_that_is_no_numeric_input_are_refused():
    with pytest.raises(sb.ConfigError, match="missing_in names dyas"):
        sb.Config(data={"missing_in": {"dyas": 999}}, split={"method": "none"}, columns={"numeric": "days"})


def test_cells_that_the_sample_lacks_are_still_allowed_for(plain, small_tasks, monkeypatch):
    monkeypatch.setattr("scalebook.drafting.scan._MOST_SAMPLED_ROWS", 100)
    rows = plain.with_columns(z=pl.col("x").reverse().cast(str), kind=pl.Series(["a", "b"] * (ROWS // 2)))
    rows[-1, "x"], rows[-2, "z"], rows[-3, "kind"] = -999.0, "?", "c"
    settings, _ = drafted(rows, "y")
    assert settings["data"]["missing_values"] == ["?", -999]
    assert settings["scaling"] == {"missing": "mean", "unseen": "reference"}


@pytest.mark.parametrize("marker", ["...", ":", ".", "..", "#DIV/0!"])
def test_punctuation_among_numbers_is_proposed_as_missing(plain, marker):
    rows = plain.with_columns(
        x=pl.when(pl.int_range(ROWS) % 3 == 1).then(pl.lit(marker)).otherwise(pl.col("x").cast(str))
    )
    settings, _ = drafted(rows, "y")
    assert (settings["data"]["missing_values"], settings["columns"]["numeric"]) == ([marker], ["x"])


@pytest.mark.parametrize(
    ("name", "numbers", "boundary"),
    [
        (
            "date",
            [800_101 + row % 25 + row // 25 % 12 * 100 + row // 300 * 10_000 for row in range(ROWS)],
            830_310,
        ),
        ("v", 44_000 + np.arange(ROWS), 44_959),
        ("", [(1926 + month // 12) * 100 + month % 12 + 1 for month in range(6, ROWS + 6)], 200_606),
    ],
)
def test_dates_that_are_written_as_numbers(plain, name, numbers, boundary):
    rows = plain.with_columns(pl.Series("when", numbers)).select("when", "x", "y").write_csv()
    settings, _ = drafted(write("d.csv", rows.replace("when", name)), "y")
    assert settings["split"] == {"method": "time", "column": name or "column_1", "validation_from": boundary}
    assert settings["columns"]["numeric"] == ["x"]


@pytest.mark.parametrize("nothing", [0, None])
def test_rows_with_claims_and_no_exposure_are_left_out(plain, random, nothing):
    years = [nothing] * 7 + random.uniform(0.1, 1, ROWS - 7).tolist()
    claims = [1] * 7 + random.poisson(years[7:]).tolist()
    rows = plain.select("x", exposure=pl.Series(years, dtype=pl.Float64), claims=pl.Series(claims))
    settings, text = drafted(rows, "claims")
    assert settings["data"]["where"] == '"exposure" > 0'
    assert "the rows that have no exposure (7)" in text
    assert sb.load("out/artifact.parquet").manifest.rows.left_out == 7


def test_a_column_that_ends_before_the_validation_period_is_left_out(plain, random):
    days = pl.Series([date(2022, 1, 1) + timedelta(day) for day in range(ROWS)])
    ended = pl.Series(random.normal(size=900).tolist() + [None] * 300)
    settings, text = drafted(plain.with_columns(day=days, ended=ended), "y")
    assert roles_in(settings) == {"x": "numeric", "day": "time"}
    assert "ended, since in the validation rows it is missing in all" in text


def test_a_key_that_a_run_would_refuse_gives_way_to_the_next_split(plain):
    keys = pl.Series([f"{'pP'[row % 2]}{row // 4}" for row in range(ROWS)])
    settings, text = drafted(plain.with_columns(policy_id=keys), "y")
    assert settings["split"]["method"] == "random"
    assert "a split by policy_id would be better, but a run refuses it" in text


def test_a_table_that_is_there_twice_is_refused_as_a_run_would_refuse_it(plain):
    write("in/p.csv", plain)
    write("in/p.parquet", plain)
    with pytest.raises(sb.DataError, match="repeats the rows of"):
        sb.init("in", target="y")


@pytest.mark.parametrize("kind", ["polars", "lazy", "pandas", "arrow"])
def test_a_frame_is_drafted_as_its_file_is(plain, kind):
    frame = {"polars": plain, "lazy": plain.lazy(), "pandas": plain.to_pandas(), "arrow": plain.to_arrow()}[
        kind
    ]
    settings = tomllib.loads(sb.init(frame, target="y", output="data.toml")["config"])
    from_file, _ = drafted(plain, "y", "data.parquet")
    assert settings == from_file | {"data": {}}
    assert sb.fit("data.toml", data=frame).constants.equals(sb.load("out/artifact.parquet").constants)
