"""One artifact gives one answer: in a batch, a record, scikit-learn, Feast, SQL, ONNX and a workbook."""

import io
import math
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from decimal import Decimal
from itertools import accumulate
from typing import get_args

import duckdb
import jinja2
import numpy as np
import openpyxl
import polars as pl
import pytest

import rating_engine
import scalebook as sb
from back_end_cases import (
    AWKWARD,
    LOOKALIKES,
    TABLES,
    TAGS,
    awkward_cases,
    derived_cases,
    each_alone,
    spelled_cases,
    spelled_cases_without,
    twins,
    with_every_step,
)
from back_ends import ENGINES, in_onnxruntime, recalculated
from portfolios import claims, with_tables
from scalebook.design import nodes
from scalebook.reports.files import render
from scalebook.sklearn import StoredScaler
from support import ROOT, feast_python, fit, require_everything, write

NUMERIC = ['a "b"', "größe (m²)", "select", "it's `x` {x}", "^t$"]
LEVELS = ["", "O'Brien", "o'brian", "back\\slash", "é; DROP TABLE t --", "NA", "20", "${env:HOME}", "?"]
COLUMNS = {
    "numeric": NUMERIC,
    "categorical": ["re.gion"],
    "target": "y",
    "reading": {"missing_values": [-200, "?"]},
}


def awkward(seed):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(5, 300)) * [[1], [1e-30], [49], [1e40], [0.3]] + [
        [0],
        [0],
        [10],
        [1e41],
        [1e6 + 1 / 3],
    ]
    table = pl.DataFrame(
        {
            name: [
                [None, math.nan, -200.0][row % 3] if (row + index) % 19 == 0 else x
                for row, x in enumerate(values)
            ]
            for index, (name, values) in enumerate(zip(NUMERIC, numbers.tolist(), strict=True))
        }
    )
    levels = [*LEVELS, None, *["new", " NA\t\u3000", "20.0"] * seed]
    return table.hstack(
        [
            pl.Series("re.gion", (levels * 50)[:300]),
            pl.Series("y", random.normal(size=300)),
            pl.Series("n", range(300)),
        ]
    )


@pytest.fixture(scope="module")
def artifact():
    return fit(
        awkward(0),
        missing="mean",
        unseen="reference",
        response="standardized",
        model={"penalty": 0.1},
        **COLUMNS,
    )


def scaled(artifact):
    return artifact.transform(awkward(1))[list(artifact.features)]


def test_records_and_scikit_learn(artifact):
    records = [artifact.transform_record(row) for row in awkward(1).to_dicts()]
    assert [tuple(record[name] for name in artifact.features) for record in records] == scaled(
        artifact
    ).rows()
    assert (StoredScaler(artifact).transform(awkward(1).to_pandas()) == scaled(artifact).to_numpy()).all()


FEAST = """
import copy
import sys
from datetime import UTC, datetime
from pathlib import Path
import polars as pl
from feast import FeatureStore, Field, RequestSource
from feast.types import Float32
from feast_serving import KEY, offline_and_online, raw_store
import scalebook as sb
from scalebook.feast import scaled_view

rows = pl.read_parquet("rows.parquet")
rows = rows.with_columns(pl.col("n").cast(str).alias(KEY), event_timestamp=datetime(2025, 1, 1, tzinfo=UTC))
artifact = sb.load("a.parquet")
numeric = [number.column for number in artifact.design.numbers]
store, raw = raw_store(Path("feast").resolve(), rows, numeric, ["re.gion"])
for path in ("earlier.parquet", "a.parquet"):
    store.apply([scaled_view(path, [raw])])
# Feast tries each view on a made-up level, which the first artifact refuses.
store.apply([copy.copy(scaled_view("earlier.parquet", [raw], name="strict"))])
store.apply([store.get_on_demand_feature_view("strict"), store.get_on_demand_feature_view("scaled")])
try:
    made_up = {"re.gion": ["hello world"]} | dict.fromkeys(numeric, [1.0])
    store.get_on_demand_feature_view("strict").transform_dict(made_up)
    sys.exit("a request with that level was served")
except sb.DataError:
    pass
request = RequestSource(name="request", schema=[Field(name="c", dtype=Float32)])
store.apply([scaled_view("banded.parquet", [request], name="banded")])
for count in (1, 12):
    served = store.get_on_demand_feature_view("banded").transform_dict({"c": [0.699999988079071] * count})
    assert served["z_c=[0.7,inf)"] == [1] * count
# A new store has only what the registry kept.
frames = offline_and_online(FeatureStore(config=store.config), artifact, rows[KEY, "event_timestamp"])
for name, frame in zip(("offline", "online"), frames):
    frame.write_parquet(f"{name}.parquet")
"""


def test_feast(artifact):
    python = feast_python()
    write("rows.parquet", awkward(1))
    artifact.save("a.parquet")
    fit(awkward(0)[:200], missing="mean", **COLUMNS).save("earlier.parquet")
    fit({"c": [0, 1]}, numeric=["c"], features={"c": {"bands": [0.7]}}, dummies="none").save("banded.parquet")
    folders = [str(ROOT / name) for name in ("examples", "pipeline", "schemas")]
    subprocess.run(
        [python, "-c", FEAST],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        check=True,
        timeout=200,
    )
    for name in ("offline", "online"):
        assert pl.read_parquet(f"{name}.parquet").rows() == scaled(artifact).rows()


pytestmark = pytest.mark.filterwarnings("ignore:::pyspark", "ignore::ResourceWarning")

# SQLite has no types for these, and two engines have no empty names.
BEYOND_ENGINES = {
    "duckdb": ["no name"],
    "postgres": ["no name"],
    "sqlite": ["float32 edges", "timestamps"],
    "spark": [],
}


def answer(apply, rows):
    try:
        return apply(rows)
    except sb.DataError:
        return None


def test_a_cell_means_the_same_in_a_frame_in_pandas_and_in_a_csv_file():
    for name, (artifact, rows, answers) in spelled_cases().items():
        assert each_alone(artifact, rows) == answers, name
        for row, (_, price) in zip(rows.iter_slices(1), answers, strict=True):
            in_pandas = answer(artifact.predict, row.to_pandas().set_axis(row.columns, axis=1))
            assert (None if in_pandas is None else in_pandas["prediction"].item()) == price, name
        usable = rows.filter(pl.Series([price is not None for _, price in answers]))
        sb.predict(artifact, write("rows.csv", usable), "priced.parquet", accept=True)
        prices = [price for _, price in answers if price is not None]
        assert pl.read_parquet("priced.parquet")["prediction"].to_list() == prices, name


def test_the_table_of_cases_has_every_node_and_both_outcomes():
    artifact, _, answers = awkward_cases()
    used = {type(node) for feature in artifact.design.features for node in nodes.walk(feature.scaled)}
    used |= {
        type(node) for column in derived_cases()[0].design.derived for node in nodes.walk(column.formula)
    }
    used |= {type(node) for node in nodes.walk(with_tables().design.prediction)}
    assert used == {kind for union in (nodes.Number, nodes.Code) for kind in get_args(get_args(union)[0])}
    refused = [change for change, (_, price) in zip(AWKWARD, answers, strict=True) if price is None]
    assert refused == [
        {"power": -1.0},
        {"size": -1.0},
        *({"region": region} for region in ("NORTH", "north.", "west", "?", None)),
        {"brand": "B1"},
        {"years": -1.0},
        {"years": None},
    ]


@pytest.mark.parametrize("table", TABLES)
def test_records_and_lazy_frames_have_the_bits_of_a_batch(table):
    for artifact, rows, answers in TABLES[table]():
        records = rows.to_dicts()
        if artifact.design.float32_readings and rows.dtypes[-1] == pl.Float32:
            records = [{"c": cell} for cell in rows["c"].to_numpy()]  # Python's floats are Float64.
        for record, (features, price) in zip(records, answers, strict=True):
            scaled = answer(artifact.transform_record, record)
            assert (scaled and tuple(scaled[name] for name in artifact.features)) == features
            assert answer(artifact.predict_record, record) == price
        taken = rows.filter(pl.Series([price is not None for _, price in answers])).lazy()
        features, prices = zip(*(pair for pair in answers if pair[1] is not None), strict=True)
        assert artifact.transform(taken, accept=True).collect()[list(artifact.features)].rows() == list(
            features
        )
        assert artifact.predict(taken, accept=True).collect()["prediction"].to_list() == list(prices)


# A batch reads these as known levels. ONNX cannot trim or normalize a text, so it refuses them.
BEYOND_ONNX = {" city ", "20.000", *(LOOKALIKES[place][0] for place in (1, 2, 3, 5, 6, 7))}


@pytest.mark.parametrize("table", TABLES)
def test_onnx_agrees_with_a_batch(table):
    for artifact, rows, answers in (
        spelled_cases_without("no name") if table == "spelled" else TABLES[table]()
    ):
        scaled = in_onnxruntime(artifact.to_onnx(), rows)
        priced = in_onnxruntime(artifact.to_onnx(predict=True), rows)
        # Only a logarithm may differ, in its last bits.
        tolerances = [1e-13 * ("log" in name) for name in artifact.features]
        for row, onnx_features, onnx_price, (features, price) in zip(
            rows.rows(), scaled, priced, answers, strict=True
        ):
            if BEYOND_ONNX.intersection(row):
                features = price = None
            assert onnx_price == pytest.approx(math.nan if price is None else price, 1e-12, nan_ok=True), row
            if features is None:
                assert np.isnan(onnx_features).all(), row
            else:
                assert np.isclose(onnx_features, features, tolerances, tolerances).all(), row


def test_onnx_with_odd_names_and_values(artifact):
    rows = awkward(1).filter(pl.col("re.gion").ne_missing(" NA\t\u3000"))
    features = artifact.transform(rows)[list(artifact.features)]
    assert (in_onnxruntime(artifact.to_onnx(), rows) == features.to_numpy()).all()
    priced = in_onnxruntime(artifact.to_onnx(predict=True), rows)
    assert priced.tolist() == artifact.predict(rows)["prediction"].to_list()


@pytest.mark.parametrize("table", ["tariff", "tables", "belgian"])
def test_lookup_tables_agree_with_a_batch(table):
    """An engine cleans its own cells, so these rows are those that need no cleaning."""
    ((artifact, rows, answers),) = TABLES[table]()
    ranges = {
        number.column: (number.minimum, number.maximum) for number in artifact.preparation.baseline.numbers
    }
    is_plain = pl.all_horizontal(
        *(pl.col(column).is_between(*ends).fill_null(True) for column, ends in ranges.items()),
        *(pl.col(level.column).cast(pl.String).is_in(level.levels) for level in artifact.design.categories),
        pl.Series([price is not None for _, price in answers]),
    )
    plain = rows.filter(is_plain)
    assert len(plain) >= 5
    sb.report(artifact, tables="tables")
    expected = [answers[place][1] for place in plain["n"]]
    assert rating_engine.prices("tables", plain.to_dicts()) == pytest.approx(expected, rel=0.005)


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with closing(ENGINES[request.param]()) as started:
        yield request.param, next(started)


@pytest.mark.parametrize("table", TABLES)
def test_sql_agrees_with_a_batch(engine, table):
    dialect, execute = engine
    cases = spelled_cases_without(*BEYOND_ENGINES[dialect]) if table == "spelled" else TABLES[table]()
    for artifact, rows, answers in cases:
        scaled = sorted(execute(rows, artifact.to_sql(dialect, "my table", keep="n")))
        priced = sorted(execute(rows, artifact.to_sql(dialect, "my table", predict=True)))
        # Only a logarithm may differ, in its last bits.
        is_exact = ["log" not in name for name in artifact.features]
        for (_, *sql_features), (*_, sql_price), (features, price) in zip(
            scaled, priced, answers, strict=True
        ):
            assert sql_price == (price and pytest.approx(price, rel=1e-12))
            if features is None:
                assert None in sql_features
            else:
                pairs = zip(features, is_exact, strict=True)
                assert sql_features == [
                    z if exact else pytest.approx(z, rel=1e-13, abs=1e-13) for z, exact in pairs
                ]


def test_jinja_evaluates_the_relation_and_nothing_else(engine):
    dialect, execute = engine
    levels = [*TAGS, "a\rb", "a\nb"]  # Jinja changes line ends too.
    artifact, rows, answers = twins(levels, [(level, level) for level in levels], name="{{ c }}")
    table = "`my table`" if dialect == "spark" else '"my table"'

    def rendered(artifact, **options):
        return jinja2.Template(artifact.to_sql(dialect, **options)).render(ref=lambda _: table)

    scaling = rendered(artifact, from_="{{ ref('x') }}", keep="n")
    assert [row[1:] for row in sorted(execute(rows, scaling))] == [features for features, _ in answers]
    assert all(f"{name}{table[0]}" in scaling for name in artifact.features)
    for source in ({"from_": "{{ ref('x') }}"}, {"table": "my table"}):
        priced = sorted(execute(rows, rendered(artifact, predict=True, **source)))
        assert [row[-1] for row in priced] == pytest.approx([price for _, price in answers], rel=1e-12)


NEVER_NUMBERS = ["1_000", "abc", "0x10", "1d", "1e999", "inf", "1e", "--1", "1 2", "true", "\u0661"]


@pytest.mark.parametrize(
    ("reading", "numbers", "refused"),
    [
        ({}, {"1.001": 1.001, " -2\t": -2, "+.5e1": 5, "7.": 7}, ["1,5"]),
        ({"decimal": ","}, {"1,001": 1.001, "2": 2, "-9,0": None}, ["1.001", "1.5"]),
    ],
)
def test_sql_takes_text_as_a_number_only_as_a_csv_file_does(engine, reading, numbers, refused):
    dialect, execute = engine
    artifact = fit({"x": [1, 4]}, missing="mean", reading={"missing_values": [-9, "?"], **reading})
    numbers = numbers | dict.fromkeys(["", " ?", "NA", "null", "NaN", None])
    texts = [*numbers, *refused, *NEVER_NUMBERS]
    expected = [artifact.transform_record({"x": number})["x"] for number in numbers.values()]
    rows = pl.DataFrame({"n": range(len(texts)), "x": texts})
    scaled = sorted(execute(rows, artifact.to_sql(dialect, "my table", keep="n")))
    assert [z for _, z in scaled] == expected + [None] * (len(texts) - len(numbers))
    source = write("rows.csv", rows.head(len(numbers)).write_csv(separator=";") + "99;0.5\n" * (not reading))
    sb.transform(artifact, source, "scaled.parquet", accept=True)
    assert pl.read_parquet("scaled.parquet")["x"].to_list()[: len(numbers)] == expected


def test_sql_for_many_levels_cleans_each_cell_once(engine):
    dialect, execute = engine
    rows = pl.DataFrame({"c": [f"level {row % 200}" for row in range(2000)], "x": np.sqrt(np.arange(2000))})
    scaler = fit(rows, numeric=["x"], categorical=["c"], interactions=[["x", "c"]], unseen="reference")
    artifact = scaler.with_coefficients(dict.fromkeys(["const", *scaler.features], 0.01))
    start = time.monotonic()
    scaled = execute(rows, artifact.to_sql(dialect, "my table"))
    priced = execute(rows, artifact.to_sql(dialect, "my table", predict=True))
    assert time.monotonic() - start < 60  # An engine that inlines the cleaning takes several minutes.
    assert scaled == artifact.transform(rows).rows()
    assert [row[-1] for row in priced] == pytest.approx(artifact.predict(rows)["prediction"].to_list())


def test_sql_looks_up_large_tables(engine):
    require_everything()
    dialect, execute = engine
    artifact, rows = with_tables(128, 62), claims(3000, 1)
    start = time.monotonic()
    priced = execute(rows, artifact.to_sql(dialect, "my table", predict=True))
    assert time.monotonic() - start < 60
    assert [row[-1] for row in priced] == pytest.approx(
        artifact.predict(rows)["prediction"].to_list(), rel=1e-12
    )


@pytest.mark.parametrize("table", TABLES)
def test_the_workbook_agrees_with_a_batch(table):
    if table not in ("drawn", "own markers"):
        require_everything()
    count = {"drawn": 1, "belgian": 2}.get(table)
    # A level is typed as text, and a number is a Float64.
    typed = spelled_cases_without("floats", "float32 levels", "dates", "timestamps", "float32 edges")
    cases = [
        (artifact, record, price)
        for artifact, rows, answers in (typed if table == "spelled" else TABLES[table]())
        for record, (_, price) in list(zip(rows.to_dicts(), answers, strict=True))[:count]
        # A spreadsheet keeps fifteen digits of what is typed.
        if record.get("age") != math.nextafter(25, 0) and record.get("c") != float(np.float32(0.7))
    ]
    for (artifact, record, price), sheet in zip(
        cases, recalculated([entry[:2] for entry in cases]), strict=True
    ):
        cells = ["B3", "B4", "B6"] if artifact.model.link == "log" and price != 0 else ["B3", "B4"]
        expected = "#N/A" if price is None else pytest.approx(price, rel=1e-9)
        assert [sheet[cell].value for cell in cells] == [expected] * len(cells), record
        if table == "awkward" and price:
            assert ("Outside the training range" in (sheet["E8"].value or "")) == (record["age"] == -5)


def test_the_formulas_are_within_the_limits_of_excel():
    bands = {"bands": [band / 7 for band in range(1, 100)]}
    banded = fit({"x": np.arange(200) / 14}, features={"x": bands}, missing="mean")
    artifacts = [artifact for artifact, _, _ in spelled_cases().values()]
    for artifact in [
        *artifacts,
        with_every_step(),
        derived_cases()[0],
        with_tables(128, 31),
        banded.with_coefficients({"const": 1}, absent_as_zero=True),
    ]:
        book = openpyxl.load_workbook(io.BytesIO(render(artifact, "r.xlsx")))
        for formula in (cell.value for row in book["Calculator"] for cell in row if cell.data_type == "f"):
            steps = [{"(": 1, ")": -1}.get(letter, 0) for letter in formula]
            assert max(accumulate(steps)) <= 64
            assert len(formula) <= 8192


def test_the_workbook_with_odd_levels_offsets_and_words(artifact):
    scaler = fit({"x": [1, 4, 9], "c": ["=1+1", "city", "c*"]}, numeric=["x"], categorical=["c"])
    equation = dict(zip(["const", *scaler.features], [-2, 0.3, -0.2, 0.1], strict=True))
    logit, record = (
        scaler.with_coefficients(equation, link="logit", offset="o"),
        {"x": 3, "c": "c*", "o": 0.7},
    )
    cases = [(logit, record | change) for change in ({}, {"c": "=1+1"})]
    cases += [(artifact, awkward(1).row(row, named=True) | {"select": -200}) for row in (1, 3, 8, 11)]
    refused = [(logit, record | change) for change in ({"c": "CITY"}, {"x": None}, {"x": "old"})]
    expected = [pytest.approx(model.predict_record(record), rel=1e-9) for model, record in cases]
    assert [sheet["B3"].value for sheet in recalculated(cases + refused)] == [*expected, *["#N/A"] * 3]


def test_sql_with_odd_names_types_and_values(cli, artifact, engine):
    dialect, execute = engine

    def run(artifact, frame, *options):
        artifact.save("a.parquet")
        sql = cli("export", "a.parquet", "--dialect", dialect, "--table", "my table", *options).out
        assert sql.startswith(f"-- scalebook artifact {artifact.id}\n")
        return execute(frame, sql)

    batch = awkward(1)
    assert sorted(run(artifact, batch, "--keep", "n")) == [
        (n, *row) for n, row in enumerate(scaled(artifact).rows())
    ]
    predicted = [row[-1] for row in run(artifact, batch, "--predict")]
    np.testing.assert_allclose(predicted, artifact.predict(batch)["prediction"], rtol=1e-13, atol=1e-15)

    coded = fit({"c": ["1.50", "2", "30", None]}, categorical=["c"], missing="mean", unseen="reference")
    for levels in (
        [1.5, 2.0, 30.0, math.nan, 3.0],
        ["1.500", "1.50", "1.5", "30.0", "abc"],
        [Decimal(text) for text in ("1.500", "2", "30", "3")],
    ):
        if dialect == "sqlite" and isinstance(levels[0], Decimal):
            continue  # It has no such type.
        rows = pl.DataFrame({"c": levels})
        assert run(coded, rows) == coded.transform(rows).rows()

    # Under the default policies, a value that a batch refuses gives NULL, even where its slope is 0.
    strict = fit({"x": [1, 4], "c": ["a", "b"]}, numeric=["x"], categorical=["c"])
    strict = strict.with_coefficients({"const": 1, "x": 0, "c=b": 1}, link="log", offset="o")
    rows = [
        (1.0, "a", 0.5),
        (None, "a", 0.5),
        (math.nan, "a", 0.5),
        (math.inf, "a", 0.5),
        (1.0, "A", 0.5),
        (1.0, None, 0.5),
        (1.0, "a", None),
    ]
    bad = pl.DataFrame(rows, ["x", "c", "o"], orient="row")
    x, c = strict.transform(bad[0])["x", "c=b"].row(0)
    assert run(strict, bad) == [(x, c), *[(None, c)] * 3, *[(x, None)] * 2, (x, c)]
    assert [row[-1] for row in run(strict, bad, "--predict")] == [
        pytest.approx(strict.predict(bad[0])["prediction"][0]),
        *[None] * 6,
    ]


def test_sql_at_the_edges_of_what_engines_can_do(engine):
    dialect, execute = engine

    def run(artifact, frame, **options):
        return execute(frame, artifact.to_sql(dialect, "my table", **options))

    scaler, far = fit({"x": [1, 3]}, ddof=0), pl.DataFrame({"x": [-1e6, 1e6]})
    logit, log = (scaler.with_coefficients({"const": 0, "x": 1}, link=link) for link in ("logit", "log"))
    assert [row[-1] for row in run(logit, far, predict=True)] == [0, 1]
    assert [row[-1] for row in run(log, far, predict=True)] == [pytest.approx(0), None]
    assert run(fit({"x": [True, False]}, ddof=0), pl.DataFrame({"x": [True]})) == [(1.0,)]
    long_names = fit({"c": ["a", "é" * 40 + "1", "é" * 40 + "2"]}, categorical=["c"])
    rows = pl.DataFrame({"c": ["é" * 40 + "2"]})
    assert run(long_names, rows) == long_names.transform(rows).rows()
    priced_before = far.with_columns(prediction=5.0)
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        run(logit, priced_before, predict=True)
    assert [row[-1] for row in run(logit, priced_before, predict=True, as_="again")] == [0, 1]


def test_levels_that_differ_in_case_are_never_confused():
    both = fit({"c": ["B", "a", "A"], "y": [1, 2, 4]}, categorical=["c"], reading={"similar_levels": "keep"})
    priced = both.with_coefficients({"const": 0, "c=B": 1, "c=a": 2})
    three = fit({"c": ["0", "a", "A"]}, categorical=["c"], reading={"similar_levels": "keep"})
    with pytest.raises(sb.ConfigError, match="one name twice"):
        three.to_sql("duckdb", "t")
    with duckdb.connect() as database:
        database.execute("CREATE TABLE t (c VARCHAR COLLATE NOCASE); INSERT INTO t VALUES ('a'), ('A')")
        prices = [row[-1] for row in database.sql(priced.to_sql("duckdb", "t", predict=True)).fetchall()]
    assert prices == pytest.approx([priced.predict_record({"c": level}) for level in "aA"])


def test_a_relation_is_used_as_it_is_written(cli):
    fit({"x": [1, 3]}, ddof=0).save("a.parquet")
    write("rows.parquet", pl.DataFrame({"x": [5]}))
    sql = cli("export", "a.parquet", "--dialect", "duckdb", "--from", "read_parquet('rows.parquet')").out
    assert duckdb.sql(sql).fetchall() == [(3.0,)]
    assert "FROM {{ ref('x') }} AS t" in sb.load("a.parquet").to_sql("postgres", from_="{{ ref('x') }}")


def test_sqlite_text_and_absent_columns_give_no_number():
    sql = fit({"x": [1, 4]}, missing="mean").to_sql("sqlite", "t")
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES ('abc')")
        assert database.execute(sql).fetchall() == [(None,)]
        database.execute("ALTER TABLE t RENAME x TO y")
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            database.execute(sql)


def test_what_postgres_cannot_select_is_refused_at_export():
    with pytest.raises(sb.ConfigError, match="would not keep the name"):
        fit({"x" * 64: [1, 4]}, numeric=["x" * 64]).to_sql("postgres", "t")
    wide = fit({name: [str(level) for level in range(700)] for name in "abc"}, categorical=list("abc"))
    with pytest.raises(sb.ConfigError, match="2,097 columns are past the 1,664"):
        wide.to_sql("postgres", "t")
