"""Each report format, checked in the program that would open it."""

import functools
import html
import http.server
import json
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from markdown_it import MarkdownIt

import scalebook as sb
from portfolios import claims
from scalebook.artifact.relativities import Relativities
from scalebook.reports.effects import DrawnEffects
from scalebook.reports.equivalents import equivalents
from scalebook.reports.importance import importances
from support import case, fit, motor_job, policies, program, write

HOSTILE = ["=1+1", "<img src=x>", "a|b *c* [d](e) $f$", "@SUM(A1)", "<r>x</r>"]


def text_of(path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", Path(path).read_text())).split())


def test_the_coefficient_table(cli):
    write("policies.parquet", policies().with_columns(vat=19, cost=100 + 12.4 * pl.col("age")))
    columns = {
        "numeric": ["age", "vat"],
        "categorical": ["region"],
        "target": "cost",
        "units": {"age": "years", "cost": "EUR"},
    }
    cli(
        "fit",
        motor_job(columns=columns, scaling={"constant": "drop"}, model={"penalty": 1e-6, "l1_ratio": 1}),
        "-o",
        "a.parquet",
    )
    table = sb.load("a.parquet").coefficients()
    assert table.columns == ["term", "standardized", "original", "unit", "center", "scale", "note"]
    assert table["term", "unit", "note"].rows()[:3] == [
        (
            "(Intercept)",
            "EUR",
            "With every number at 0, region at its reference level city. Dropped as constant: vat",
        ),
        ("age", "years", "For +1 year of age: +12.40 EUR"),
        ("region=north", None, "For region north instead of city: no effect"),
    ]
    for name, read in (("r.csv", pl.read_csv), ("r.parquet", pl.read_parquet)):
        cli("report", "a.parquet", "-o", name)
        assert read(name).equals(table)
    cli("report", "a.parquet", "-o", "r.pdf", status=2)


def headings(path="out/report.html"):
    """Those of folded sections are in brackets."""
    sections = re.findall(r"(<summary>)?<h2>([^<]*)", Path(path).read_text("utf-8"))
    return [f"[{title}]" if is_folded else title for is_folded, title in sections]


def test_a_small_ridge_and_scaling_alone_lead_with_their_numbers(cli):
    cli("run", motor_job(model={}))
    assert headings() == [
        *("Equation in original units", "Coefficients", "Constants", "How good it is on the validation rows"),
        *("Which columns matter", "Each column", "Choice of penalty", "[Drift]", "[Prediction check]"),
        *("[Method]", "Lineage"),
    ]
    assert Path("out/report.html").read_text().count("<svg") == 2 + 3 * 2 + 2
    assert re.search(r"\+1 year of age: -\d\.\d\d EUR", text_of("out/report.html"))
    assert "p-value" not in text_of("out/report.html")
    cli("report", "out/artifact.parquet", "-o", "again.html")
    assert Path("again.html").read_bytes() == Path("out/report.html").read_bytes()
    cli("run", motor_job(model=None))
    assert headings() == ["Constants", "Drift", "Lineage"]


def test_a_shaped_model_leads_with_how_good_it_is(cli):
    rows = policies(1500).with_columns(cost=pl.col("cost") + 9 * pl.col("age") * (pl.col("region") == "city"))
    cli("run", motor_job(write("d.parquet", rows), model={"family": "gamma", "shape": "smooth", "pairs": 1}))
    assert headings()[:9] == [
        *("How good it is on the validation rows", "Which columns matter", "Each column", "Pairs"),
        *("[Rating table]", "[Degrees of freedom]", "[Equation in original units]", "[Coefficients]"),
        "[Constants]",
    ]
    text, effects = text_of("out/report.html"), sb.load("out/artifact.parquet").model.effects
    assert "The bands and the degrees of freedom are approximate" in text
    assert [effect.name for effect in effects] == ["age", "mileage", "region", "age:region"]
    for effect in effects:
        title = effect.name.replace(":", " and ")
        assert f"{title} {effect.kind}, about {effect.degrees_of_freedom:.1f} degrees of freedom" in text


def test_a_two_way_table_on_the_page_has_each_cell_in_its_place(cli):
    columns = {"numeric": ["age"], "categorical": ["region"], "interactions": [["region", "age"]]}
    cli("run", motor_job(columns=columns | {"target": "cost"}, model={"family": "gamma", "penalty": 0}))
    cells = dict(pl.read_csv("out/rating_table.csv")["level", "relativity"].rows())
    row = " ".join(f"{cells[f'{region}:18']:.3f}" for region in ("city", "north", "south"))
    assert f"age, down, by region city north south 18 {row}" in text_of("out/report.html")
    assert headings()[0] == "How good it is on the validation rows"


def drawn_effects(artifact):
    return DrawnEffects(artifact, Relativities(artifact.design, artifact.manifest))


def test_the_curves_and_bands_are_those_of_the_manifest():
    model = {"family": "gamma", "shape": "smooth"}
    artifact = fit(policies(), numeric=["age", "mileage"], categorical=["region"], target="cost", model=model)
    for effect in artifact.model.effects:
        drawn = drawn_effects(artifact).of_column(effect.name, np.array(effect.at or range(3), float))
        assert drawn.effects == pytest.approx(effect.effects, abs=1e-9)
        assert drawn.margins == pytest.approx(1.96 * np.array(effect.std_errors))


@pytest.mark.parametrize("penalty", [0, "auto"])
def test_the_chart_of_a_column_in_an_interaction_agrees_with_the_rating_table(penalty):
    columns = {"numeric": ["age"], "categorical": ["region"], "interactions": [["age", "region"]]}
    artifact = fit(policies(), target="cost", model={"family": "gamma", "penalty": penalty}, **columns)
    drawn = drawn_effects(artifact).of_column("region", np.arange(3.0))
    assert np.exp(drawn.effects) == pytest.approx(
        artifact.rating_table().filter(factor="region")["relativity"]
    )
    assert drawn.margins is None


def test_an_unpenalised_level_has_the_interval_of_its_coefficient():
    artifact = fit(policies(), numeric=["age"], categorical=["region"], target="cost", model={"penalty": 0})
    drawn = drawn_effects(artifact).of_column("region", np.arange(3.0))
    assert drawn.effects + drawn.margins == pytest.approx([0, *artifact.coefficients()["upper"][2:]])


def test_a_columns_importance_is_near_the_deviation_of_its_effect():
    rows = policies(3000)
    features = {"age": {"spline": "cubic", "knots": 4}, "mileage": {"function": "log"}}
    columns = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost"}
    artifact = fit(rows, features=features, model={"penalty": 0}, **columns)
    deviations = artifact.explain(rows).drop("(Intercept)").std().row(0, named=True)
    assert importances(Relativities(artifact.design, artifact.manifest)) == pytest.approx(deviations, rel=0.1)


def test_a_run_scores_a_number_without_bands_by_its_training_deciles(cli):
    groups = cli("run", motor_job(), "--json").json["metrics"]["validation"]["by_column"]
    validation = sb.load("out/artifact.parquet").split(policies())["validation"]
    ages = [group for group in groups if group["column"] == "age" and "inf" not in group["level"]]
    assert len(ages) > 3
    for group in ages:
        within = validation.filter(pl.col("age").is_between(*json.loads(group["level"].replace(")", "]"))))
        assert (group["rows"], group["observed"]) == pytest.approx((within.height, within["cost"].sum()))


GLUM_CASES = {
    "exposure": ({"family": "poisson"}, {"target": "claims", "exposure": "years", "weight": "w"}),
    "gamma rate": ({"family": "gamma"}, {"target": "cost", "exposure": "years"}),
    "tweedie rate": (
        {"family": "tweedie", "power": 1.5},
        {"target": "amount", "exposure": "years", "weight": "w"},
    ),
    "offset": ({"family": "binomial", "unpenalised": ["region"]}, {"target": "lapsed", "offset": "years"}),
    "squared error": ({"unpenalised": ["power"]}, {"target": "cost", "offset": "size"}),
}


@pytest.mark.parametrize("name", GLUM_CASES)
def test_the_printed_glum_call_reproduces_the_fit(cli, monkeypatch, name):
    model, roles = GLUM_CASES[name]
    rows = claims(600).with_columns(w=pl.when(pl.col("id") % 50 > 0).then("w").otherwise(0))
    columns = {"numeric": ["power", "debt"], "categorical": ["region"], **roles}
    penalty = {"penalty": 0.02, "l1_ratio": 0.3}
    cli("run", motor_job(write("d.parquet", rows), columns=columns, model=model | penalty))
    monkeypatch.chdir("out")
    (code,) = re.findall("(?s)<pre><code>(.*?)</code>", Path("report.html").read_text("utf-8"))
    exec(html.unescape(code), names := {})
    expected = sb.load("artifact.parquet").coefficients()["standardized"]
    assert [names["model"].intercept_, *names["model"].coef_] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_no_call_is_printed_for_fixed_relativities():
    features = {"region": {"fixed": {"city": 1.2, "north": 1, "south": 0.9}}}
    columns = {"numeric": ["age"], "categorical": ["region"], "target": "cost"}
    assert not equivalents(
        fit(policies(), features=features, model={"family": "gamma", "penalty": 0.1}, **columns)
    )


def test_the_glmnet_call_has_the_arguments_that_glmnet_was_given():
    expected = json.loads(case("glmnet/concrete/expected.json").read_text())
    assert expected["ddof"] == 0  # so glmnet's own standardizing equals ours
    for answer in expected["fits"]:
        model = {"l1_ratio": answer["l1_ratio"], "penalty": answer["lambda"]}
        options = {"numeric": expected["predictors"], "target": expected["target"], "ddof": 0, "model": model}
        artifact = fit(
            case("glmnet/concrete/data.csv"), split={"method": "column", "column": "part"}, **options
        )
        arguments = {
            key: float(value)
            for key, value in re.findall(r"(alpha|lambda) = ([^,]+)", dict(equivalents(artifact))["glmnet"])
        }
        assert arguments == pytest.approx(answer["glmnet_args"], rel=1e-12)


@pytest.fixture
def hostile(cli):
    random = np.random.default_rng(0)
    data = pl.DataFrame(
        {name: random.normal(size=80) for name in HOSTILE}
        | {"c": HOSTILE * 16, "<b>y": random.normal(size=80)}
    )
    columns = {"numeric": HOSTILE, "categorical": ["c"], "target": "<b>y", "units": {"<b>y": "<img src=x>"}}
    cli(
        "run",
        motor_job(
            write("<img src=x>.csv", data),
            name="=1+<img>",
            split={"method": "random"},
            columns=columns,
            model={},
        ),
    )
    cli("explore", "job.toml", "-o", "explore.html")
    for kind in ("md", "xlsx"):
        cli("report", "out/artifact.parquet", "-o", f"r.{kind}")


@pytest.mark.usefixtures("hostile")
def test_names_stay_text():
    write("md.html", MarkdownIt().enable("table").render(Path("r.md").read_text()))
    for page in ("out/report.html", "md.html", "explore.html"):
        assert not re.search("<(img|em|a href=.e|b>y)", Path(page).read_text())
        assert all(name in text_of(page) for name in HOSTILE)
    assert pl.read_csv("out/coefficients.csv")["term"][1:6].to_list() == [
        "'=1+1",
        *HOSTILE[1:3],
        "'@SUM(A1)",
        HOSTILE[4],
    ]
    book = openpyxl.load_workbook("r.xlsx")
    assert [cell.value.strip() for cell in book["Coefficients"]["A"][2:7]] == HOSTILE
    formulas = [
        (sheet.title, cell.value) for sheet in book for row in sheet for cell in row if cell.data_type == "f"
    ]
    assert {title for title, _ in formulas} == {"Calculator"}
    assert not any(name in formula for _, formula in formulas for name in HOSTILE)


@pytest.mark.parametrize("features", [3, 200])
def test_in_chromium_the_page_fits_and_asks_for_nothing(cli, features, tmp_path):
    chromium, random = program("chromium"), np.random.default_rng(0)
    names = [f"a_rather_long_feature_name_{index}" for index in range(features - 1)] + ["<img src=x>"]
    data = pl.DataFrame(random.normal(50, 9, (600, features)), names)
    write("d.parquet", data.with_columns(y=pl.sum_horizontal(names[::2]) + random.normal(size=600)))
    model = {"l1_ratio": 1, "folds": 3, "grid": [9, 1, 0.1]}
    cli(
        "run",
        motor_job(
            "d.parquet", split={"method": "random"}, columns={"numeric": names, "target": "y"}, model=model
        ),
    )
    frames = "".join(
        f'<iframe src="out/report.html" style="width:{width}px;border:0"></iframe>' for width in (1400, 360)
    )
    probe = """[...document.querySelectorAll('iframe')].map(({contentWindow: w}) => [
        w.document.documentElement.scrollWidth <= w.innerWidth,
        w.performance.getEntriesByType('resource').length,
        w.document.querySelectorAll('[src], link:not([href^="data:"]), script').length,
        [...w.document.querySelectorAll('svg text')].filter(text => {
            const own = text.getBoundingClientRect(), all = text.ownerSVGElement.getBoundingClientRect();
            return Math.max(all.left - own.left, own.right - all.right, own.bottom - all.bottom) > 1
        }).length,
        [...w.document.querySelectorAll('svg')].filter(chart => chart.clientWidth > 250).length])"""
    script = f"<script>onload = () => document.title = JSON.stringify({probe})</script>"
    write("host.html", f'<link rel="icon" href="data:,">{frames}{script}')
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--dump-dom",
        ]
        flags += [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            f"--user-data-dir={tmp_path}/profile",
        ]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        try:
            dom = subprocess.run(
                [chromium, *flags, f"http://127.0.0.1:{server.server_port}/host.html"],
                capture_output=True,
                text=True,
                timeout=90,
            )
        finally:
            server.shutdown()
    assert (
        json.loads(re.search("<title>(.*)</title>", dom.stdout)[1])
        == [[True, 0, 0, 0, 4 + 2 * min(features - 1, 30)]] * 2
    )
    assert set(asked) == {"/host.html", "/out/report.html"}
