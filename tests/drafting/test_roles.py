"""Synthetic tables whose columns have known roles, under meaningless names and in any order."""

import tomllib
from datetime import date

import numpy as np
import polars as pl
from drafts import family_in, roles_in
from hypothesis import given
from hypothesis import strategies as st

import scalebook as sb
from support import write

TABLES = {
    "seed": st.integers(0, 2**16),
    "outcome": st.sampled_from(["level", "count", "event", "average"]),
    "key": st.sampled_from([None, "consecutive", "scattered", "text"]),
    "row_id": st.sampled_from([None, "counter", "long", "text"]),
    "day": st.sampled_from([None, "date", "day number", "yyyymmdd"]),
    "leak": st.sampled_from([None, "copy", "total", "flag"]),
    "marker": st.sampled_from([None, -999, 9999]),
    "has_codes": st.booleans(),
}
FAMILIES = {"level": "gaussian", "count": "poisson", "event": "binomial", "average": "gaussian"}


def table_with_roles(seed, outcome, key, row_id, day, leak, marker, has_codes):
    """The columns, and the role that a draft should give each one that it names."""
    random = np.random.default_rng(seed)
    people = np.repeat(np.arange(500), random.integers(1, 5, 500)) if key else np.arange(1200)
    rows = len(people)
    columns = {
        "age": random.integers(18, 80, rows)[people],
        "income": random.lognormal(10.5, 0.4, rows).round()[people],
        "score": random.normal(50, 10, rows).round(2),
        "share": random.random(rows).round(3),
        "children": random.poisson(1, rows),
        "region": random.choice(["north", "south", "east", "west"], rows)[people],
    }
    roles = dict.fromkeys(columns, "numeric") | {"region": "categorical"}
    signal = (
        0.01 * (columns["age"] - 50) + 0.03 * (columns["score"] - 50) + 0.3 * (columns["region"] == "east")
    )
    if has_codes:
        places = random.integers(0, 60, rows)
        columns["postcode"], roles["postcode"] = (
            random.choice(range(1000, 9999), 60, False)[places],
            "categorical",
        )
        signal = signal + random.normal(0, 0.2, 60)[places]

    if outcome == "count":
        columns["size"], roles["size"] = random.lognormal(0, 0.9, rows).round(3) + 0.01, "exposure"
        target = random.poisson(columns["size"] * np.exp(signal))
    elif outcome == "average":
        columns["size"], roles["size"] = random.geometric(0.15, rows), "weight"
        target = signal + random.normal(0, 2, rows) / np.sqrt(columns["size"])
    elif outcome == "event":
        target = (random.random(rows) < 1 / (1 + np.exp(1 - signal))).astype(int)
    else:
        target = signal + random.normal(size=rows)
    columns["target"] = target

    if leak == "flag":
        columns["leak"] = np.where(target > 0, "paid", "nothing")
    elif outcome == "event" and leak:
        columns["leak"] = target * random.gamma(2, 500, rows).round(2)
    elif leak:
        columns["leak"] = 1.21 * target if leak == "copy" else target + columns["children"]
    if marker:
        columns["score"] = np.where(random.random(rows) < 0.05, marker, columns["score"])

    ids = {
        "consecutive": np.arange(rows) + 1,
        "counter": np.arange(rows),
        "scattered": np.sort(random.choice(range(100, 90_000), rows, False))[random.permutation(rows)],
        "long": random.choice(89_999_999, rows, False) + 10_000_000,
        "text": np.char.add("K-", random.permutation(rows).astype(str)),
    }
    if row_id:
        columns["row_id"] = ids[row_id]
    if day:
        days = pl.Series(np.datetime64(date(2021, 1, 1)) + random.integers(0, 1000, rows).astype("m8[D]"))
        numbers = {"day number": days.cast(int) + 25_569, "yyyymmdd": days.dt.to_string("%Y%m%d").cast(int)}
        columns["day"] = numbers.get(day, days)
    if key:
        columns["key"], roles["key"] = ids[key][people], "key"
    elif row_id == "text" or (row_id and not day):
        roles["row_id"] = "key"
    elif day:
        roles["day"] = "time"
    return pl.DataFrame(columns), roles


def disguised(table, seed):
    """With the rows and the columns shuffled, and names that say nothing."""
    order = np.random.default_rng(seed).permutation(table.columns).tolist()
    names = {name: f"v{place}" for place, name in enumerate(order)}
    return table.select(order).rename(names).sample(fraction=1, shuffle=True, seed=seed), names


@given(st.fixed_dictionaries(TABLES), st.sampled_from(["d.csv", "d.parquet"]))
def test_known_roles_are_recovered_and_no_honest_feature_is_dropped(recipe, file):
    table, roles = table_with_roles(**recipe)
    table, names = disguised(table, recipe["seed"])
    settings = tomllib.loads(sb.init(write(file, table), target=names["target"])["config"])
    original = {disguise: name for name, disguise in names.items()}
    assert {original[name]: role for name, role in roles_in(settings).items()} == roles
    assert family_in(settings) == FAMILIES[recipe["outcome"]]
    data = settings["data"]
    markers = data.get("missing_values", []) + data.get("missing_in", {}).get(names["score"], [])
    assert markers == ([recipe["marker"]] if recipe["marker"] else [])


def test_the_order_of_the_rows_changes_no_word_of_a_draft():
    table, _ = table_with_roles(0, "count", "scattered", "counter", "date", "copy", -999, True)
    orders = table, table.sort("target"), table.reverse()
    assert len({sb.init(rows, target="target")["config"] for rows in orders}) == 1
