"""The one table of cases that every back end runs: an artifact, its rows, and a batch's answer for each."""

import math
import tempfile
import unicodedata
from contextlib import chdir
from datetime import date, datetime
from functools import cache

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from portfolios import EVERY_STEP, belgian, claims, designs, tariff_of, with_tables
from support import case, fit

ORDINARY = {"age": 41.0, "mileage": 9000.5, "value": 21000.0, "power": 60.0, "size": 3.0, "debt": 4.0}
ORDINARY |= {"region": "north", "brand": "b1", "years": 0.5}
# Each is a change to the ordinary record. Some are refused.
AWKWARD = [
    {},
    *({"age": age} for age in (25.0, math.nextafter(25, 0), 60.0, -5.0, None, math.nan, -200.0)),
    *({"mileage": mileage} for mileage in (0.0, 1e9, None, -200.0)),
    *({"value": value} for value in (-1e6, 1e7, None)),
    *({"power": power} for power in (0.0, -1.0, 1e4, None)),
    *({"size": size} for size in (-0.5, -1.0, 0.0, None)),
    {"debt": None, "region": "city"},
    *({"region": region} for region in (" city ", "NORTH", "north.", "west", "?", None)),
    *({"brand": brand} for brand in ("b17", "b17 ", "new", "B1", "20", "20.000", None)),
    *({"years": years} for years in (0.0, -1.0, None)),
]


@cache
def with_every_step():
    model = {"family": "poisson", "penalty": 0.001}
    return fit(claims(3000), model=model, target="claims", exposure="years", **EVERY_STEP)


def each_alone(artifact, rows):
    """The batch's answer for each row: its features and its prediction, with None for a refusal."""
    outcomes = []
    for row in rows.iter_slices(1):
        answers = []
        for apply, names in ((artifact.transform, artifact.features), (artifact.predict, ["prediction"])):
            try:
                answers.append(apply(row)[list(names)].row(0))
            except sb.DataError:
                answers.append(None)
        outcomes.append((answers[0], answers[1] and answers[1][0]))
    return outcomes


@cache
def awkward_cases():
    rows = pl.DataFrame([ORDINARY | change for change in AWKWARD]).with_row_index("n").cast({"n": pl.Int64})
    return with_every_step(), rows, each_alone(with_every_step(), rows)


FORMULAS = {
    "share": "debt / power",
    "gap": "abs(share - 1 / 3) * -size + urban",
    "bounded": "greatest(least(mileage, 49 * age, 9000), 10)",
    "log_mix": "ln(age) + sqrt(value) - exp(size / 4)",
    "shifted": "age - 241",
    "term": "least(years, 12 / age)",
}
# Each is a change to the ordinary record. Those after the first eight are refused.
DERIVING = [
    {},
    {"urban": False, "power": 7.0},
    {"mileage": None},
    {"debt": -200.0},
    {"debt": None, "power": 0.0},
    {"value": None, "size": 1000.0},
    {"value": 0.0, "mileage": 1.0},
    {"age": 42.0},
    {"power": 0.0},
    {"value": -1.0},
    {"size": 1000.0},
    {"debt": 1e99, "power": 1e-9},
    {"mileage": None, "debt": 1e101},
    {"age": None},
    {"age": 0.0},
    {"years": None},
    {"years": -1.0},
]


@cache
def derived_cases():
    training = claims(600).with_columns(
        pl.col("age").fill_null(30), pl.col("value", "power").abs() + 1, urban=pl.col("region") == "city"
    )
    artifact = fit(
        training.filter(pl.col("years") > 0).with_columns(pl.col("age").abs().clip(18, 90)),
        derived=FORMULAS,
        numeric=["share", "gap", "bounded", "log_mix", "shifted", "mileage"],
        features={"bounded": {"bands": [2000]}, "shifted": {"missing": "error"}},
        missing="mean",
        target="claims",
        exposure="term",
        reading={"missing_values": [-200]},
        model={"family": "poisson", "penalty": 0.001},
    )
    rows = pl.DataFrame([ORDINARY | {"urban": True} | change for change in DERIVING])
    rows = rows.with_row_index("n").cast({"n": pl.Int64})
    answers = each_alone(artifact, rows)
    assert [price is None for _, price in answers] == [place >= 8 for place in range(len(DERIVING))]
    return artifact, rows, answers


@cache
def own_marker_cases():
    """999 means missing for age, and is a value for power."""
    artifact = fit(
        claims(200),
        numeric=["age", "power"],
        missing="mean",
        target="cost",
        reading={"missing_in": {"age": [999]}},
        model={"penalty": 0},
    )
    changes = [{"age": None}, {"age": 999.0}, {"power": None}, {"power": 999.0}]
    rows = pl.DataFrame([ORDINARY | change for change in changes]).with_row_index("n").cast({"n": pl.Int64})
    answers = each_alone(artifact, rows)
    assert answers[0][1] == answers[1][1]
    assert answers[2][1] != answers[3][1]
    return artifact, rows, answers


# Each is a change to the ordinary record. Those after the first seven are refused.
IN_TABLES = [
    {},
    {"age": None},
    {"age": 20.0, "power": 40.1, "region": "city", "brand": "20"},
    {"age": 19.5, "power": 1.0},
    {"age": 79.0, "power": 140.1, "region": "south", "brand": "b9"},
    {"age": 47.5, "power": 90.0},
    {"debt": 100.0, "years": 0.0},
    {"power": 0.0},
    {"power": None},
    {"region": "west"},
    {"debt": 1e4},
    {"debt": 1e4, "years": 0.0},
    {"debt": 1e9},
]


@cache
def table_cases(*sizes):
    rows = pl.DataFrame([ORDINARY | change for change in IN_TABLES]).with_row_index("n").cast({"n": pl.Int64})
    answers = each_alone(with_tables(*sizes), rows)
    assert [price is None for _, price in answers] == [place >= 7 for place in range(len(IN_TABLES))]
    return with_tables(*sizes), rows, answers


@cache
def tariff_cases():
    """Two models that band, fill and pool differently. Some rows are at each bound."""
    features = {
        "age": {"bands": [30, 60], "missing": "median"},
        "power": {"function": "log", "bands": [4.2], "missing": 60},
        "brand": {"pool_below": 100, "unseen": "other"},
    }
    columns = {"numeric": ["age", "power", "debt"], "categorical": ["region", "brand"], "missing": "mean"}
    columns |= {"target": "cost", "weight": "claims", "reading": EVERY_STEP["reading"]}
    severity = fit(claims(3000), features=features, model={"family": "gamma"}, **columns)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        terms = {"loading": 1.25, "minimum": 40, "maximum": 60, "overrides": {"brand": {"b1": 1.1}}}
        tariff = tariff_of(with_every_step(), severity, **terms)
    rows = awkward_cases()[1]
    answers = each_alone(tariff, rows)
    assert {None, 20, 30} < {price for _, price in answers}
    return tariff, rows, answers


@cache
def drawn_cases():
    """Designs that Hypothesis draws, each with new rows. They are drawn once, for all back ends."""
    cases = []

    @settings(max_examples=12)
    @given(designs(), st.sampled_from(["gaussian", "poisson", "binomial"]), st.integers(1, 99))
    def draw(design, family, seed):
        target = {"gaussian": "cost", "poisson": "claims", "binomial": "lapsed"}[family]
        model = fit(claims(400), target=target, model={"family": family, "penalty": 0.01}, **design)
        rows = claims(30, seed).with_row_index("n").cast({"n": pl.Int64})
        features, predicted = model.transform(rows)[list(model.features)], model.predict(rows)["prediction"]
        cases.append((model, rows, list(zip(features.rows(), predicted, strict=True))))

    draw()
    return cases


@cache
def belgian_cases():
    rows = pl.read_parquet(case("insurance/beMTPL97.parquet"))[::4001]
    rows = rows.with_row_index("n").cast({"n": pl.Int64}).cast({pl.Int32: pl.Int64})
    return belgian(), rows, each_alone(belgian(), rows)


def twins(training, pairs, dtype=None, name="c", **settings):
    """A model of one column, rows with each pair's first cell, and the answers for its second.

    Each level or band has a price of its own. A second cell of None means that the first is refused.
    """
    kind = "numeric" if "features" in settings else "categorical"
    scaler = fit(pl.DataFrame({name: training}), **{kind: [name]}, **settings)
    slopes = {feature: 0.1 * (place + 1) for place, feature in enumerate(scaler.features)}
    model = scaler.with_coefficients({"const": 1, **slopes}, link="log")
    cells, plain_cells = zip(*pairs, strict=True)
    rows = pl.DataFrame({"n": range(len(pairs)), name: pl.Series(cells, dtype=dtype)})
    answers = each_alone(model, pl.DataFrame({name: plain_cells}))
    assert [price is None for _, price in answers] == [cell is None for cell in plain_cells]
    return model, rows, answers


NAMES = ["0", "ÖRNSKÖLDSVIK", "İZMİR", "ΟΔΟΣ", "Straße", "ガス", "Москва"]
LOOKALIKES = [
    ("Örnsköldsvik", "ÖRNSKÖLDSVIK"),
    (unicodedata.normalize("NFD", " örnskÖldsvik."), "ÖRNSKÖLDSVIK"),
    ("Ö\uff32nsköldsvi\u212a\uff0e", "ÖRNSKÖLDSVIK"),
    ("İzmİr", "İZMİR"),
    ("Οδος", "ΟΔΟΣ"),
    ("STRA\u1e9eE", "Straße"),
    ("\uff76\uff9e\uff7d", "ガス"),
    ("мОСКВА", "Москва"),
]
STRANGERS = [("Ornskoldsvik", "0"), ("STRASSE", "0")]
TAGS = ["0", "{{ 7*7 }}", "49", "{% endraw %}", "{#a#}", "{{{"]
DAYS = [date(2024, 1, 1), date(2024, 2, 29), date(1969, 7, 20)]
TINY_AND_HUGE = [0.5, 1e-5, 1e-7, 1e5, 1.5e16]
BANDS = {"features": {"c": {"bands": [0.1, 0.7, 0.900000001]}}}


@cache
def spelled_cases():
    """Cells that mean what a plainer cell means."""
    at_midnight = [(datetime(day.year, day.month, day.day), day) for day in DAYS]
    notations = {
        1e-5: ["0.00001", "1e-5", "1.0E-5", "1.00E-05"],
        1e-7: ["1e-7", "0.0000001"],
        1e5: ["1e+05"],
        1.5e16: ["15000000000000000", "1.5E16"],
        0.5: ["1E5", "1e-6"],  # These are unseen, and take the reference.
    }
    return {
        "merged": twins(
            NAMES, LOOKALIKES + STRANGERS, unseen="reference", reading={"similar_levels": "merge"}
        ),
        "alike": twins(NAMES, [(cell, None) for cell, _ in LOOKALIKES] + STRANGERS, unseen="reference"),
        "tags": twins(TAGS, [(tag, tag) for tag in TAGS], name="{{ c }}", unseen="reference"),
        "notations": twins(
            TINY_AND_HUGE,
            [(text, number) for number, texts in notations.items() for text in texts],
            unseen="reference",
        ),
        "floats": twins(["0.5", "0.00001", "1e-7"], [(1e-5, "0.00001"), (1e-7, "1e-7"), (1e-6, None)]),
        "float32 levels": twins(
            [0.1, 0.2, 1e-5], [(0.1, 0.1), (0.2, 0.2), (1e-5, 1e-5), (0.3, None)], pl.Float32
        ),
        "dates": twins(DAYS, [(day, day) for day in DAYS]),
        "timestamps": twins(
            DAYS, [*at_midnight, (datetime(2024, 2, 29, 12), None)], pl.Datetime("ms"), unseen="reference"
        ),
        "float32 edges": twins(
            [0.0, 0.5, 0.8, 1.0], [(0.1, 0.5), (0.7, 0.8), (0.6999999, 0.5), (0.9, 0.8)], pl.Float32, **BANDS
        ),
        "float64 edges": twins([0.0, 0.5, 0.8, 1.0], [(0.7, 0.8), (float(np.float32(0.7)), 0.5)], **BANDS),
        "no name": twins([1, 2, 4], [(3.0, 3.0), (None, None)], name="", features={}),
        "markers": twins(
            [1, 2, 4],
            [(-1.0, None), (-300.0, None), (-301.0, -301.0)],
            features={},
            reading={"missing_values": [*range(-300, 0), *(f"not known {number}" for number in range(300))]},
        ),
    }


def spelled_cases_without(*names):
    return [cases for name, cases in spelled_cases().items() if name not in names]


TABLES = {
    "awkward": lambda: [awkward_cases()],
    "derived": lambda: [derived_cases()],
    "own markers": lambda: [own_marker_cases()],
    "tables": lambda: [table_cases()],
    "tariff": lambda: [tariff_cases()],
    "drawn": drawn_cases,
    "belgian": lambda: [belgian_cases()],
    "spelled": spelled_cases_without,
}
