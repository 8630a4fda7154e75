"""The docs' code runs as it is typed, and what they say matches the product."""

import doctest
import re
import shutil
import sys
from itertools import chain
from pathlib import Path

import polars as pl
import pytest

import rating_engine
import scalebook as sb
from pages import BLOCK, run_page, script_of
from scalebook.artifact import artifact
from scalebook.config import base, whole
from support import ROOT, case, feast_python, require_everything, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if script_of(page)], ids=lambda page: page.stem)
def test_the_code_runs(page, request, monkeypatch):
    if page.stem not in ("nightly", "python"):
        require_everything()
    python = sys.executable
    if page.stem == "feast":
        python = feast_python()
        shutil.copytree(ROOT / "examples", "examples")
    elif page.stem == "platform":
        request.getfixturevalue("s3")
        monkeypatch.setenv("SCHEDULER", request.getfixturevalue("cluster")[0])
    elif page.stem == "tables":
        port = request.getfixturevalue("postgres_port")
        monkeypatch.setenv("WAREHOUSE", f"postgresql://test@127.0.0.1:{port}/postgres")
    run_page(page, python, monkeypatch)


# Each command starts in an empty folder, and cp and mkdir stand in for the AWS command line.
ON_S3 = {
    "scalebook": '#!/bin/sh\ncd "$(mktemp -d -p .)" && {python} -m scalebook "$@" && test -z "$(ls -A)"',
    "mkdir": "#!/bin/sh",
    "cp": "#!{python}\nimport sys\nfrom scalebook.files.locations import locate\n"
    "from scalebook.files.staging import write_file\n"
    "write_file(locate(sys.argv[2]), locate(sys.argv[1]).read_bytes())",
}


@pytest.mark.parametrize("name", ["nightly", "audit"])
def test_the_pages_about_jobs_run_in_empty_folders_against_s3(name, s3, monkeypatch):
    for program, text in ON_S3.items():
        Path(write(f"bin/{program}", text.format(python=sys.executable))).chmod(0o755)
    monkeypatch.setenv("LAKE", "s3://lake/motor")
    run_page(ROOT / f"docs/{name}.md", sys.executable, monkeypatch, Path("bin").resolve())
    assert sb.Store("s3://lake/motor/store").verify()["entries"] >= 5


REAL_PORTFOLIO = """
import polars as pl
book = pl.read_parquet({path!r}).with_columns(pl.col("fuel").replace("gasoline", "petrol"))
book = book.rename(dict(ageph="age", agec="vehicle_age", average="average_cost", nclaims="claims"))
book.write_csv("policies.csv")
book.with_columns(current_premium=pl.col("expo") * (150 + 15 * pl.col("bm"))).write_csv("book.csv")
"""


def test_the_tutorial_works_on_a_real_portfolio(monkeypatch):
    """Only the current premium is synthetic."""
    require_everything()
    page = (ROOT / "docs/pricing.md").read_text("utf-8")
    synthetic = next(code for _, name, code in BLOCK.findall(page) if name == "portfolio.py")
    real = REAL_PORTFOLIO.format(path=str(case("insurance/beMTPL97.parquet")))
    run_page(Path(write("page.md", page.replace(synthetic, real))), sys.executable, monkeypatch)
    scores = sb.evaluate("premium@latest", "book.csv", store="store")
    assert scores["fitted"] == pytest.approx(1.4 * scores["observed"], rel=0.05)
    rows = pl.read_csv("priced.csv")[:50]
    assert rating_engine.prices("tables", rows.to_dicts()) == pytest.approx(rows["premium"], rel=0.005)


@pytest.mark.parametrize("module", [artifact, whole])
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_the_readme_shows_what_the_demo_prints(cli):
    shown = next(
        code for language, _, code in BLOCK.findall(PAGES[0].read_text("utf-8")) if language == "text"
    )
    # The id follows the last bits, which differ between processors.
    assert re.sub("[0-9a-f]{12}", "", shown).strip() in re.sub("[0-9a-f]{12}", "", cli("demo").out)


def test_the_readmes_python_runs_after_the_demo(cli, capsys):
    (code,) = [
        code for language, _, code in BLOCK.findall(PAGES[0].read_text("utf-8")) if language == "python"
    ]
    cli("demo")
    exec(code, {})
    assert "(Intercept)" in capsys.readouterr().out


def public_names(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("owner", "headings"),
    [
        (sb, ["Making and loading an artifact", "Jobs", "Errors"]),
        (sb.Artifact, ["`Artifact`"]),
        (sb.Store, ["`Store`"]),
    ],
    ids=["scalebook", "Artifact", "Store"],
)
def test_the_reference_has_every_public_name(owner, headings):
    """Each needs a heading or a row in its own section, since `predict` is both a function and a method."""
    page = (ROOT / "docs/python.md").read_text("utf-8")
    sections = dict(section.split("\n", 1) for section in page.split("\n### ")[1:])
    first_cells = [re.findall(r"^\| (.*?) \|", sections[heading], re.MULTILINE) for heading in headings]
    entries = " ".join(chain(sections, *first_cells))
    assert public_names(owner) - set(re.findall(r"`(\w+)[(`]", entries)) == set()


def test_every_config_key_is_described():
    text = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("config.md", "drift.md", "steps.md")
    )
    sections = [sb.Config, *base.sections_of(sb.Config).values()]
    assert [
        key for section in sections for key in section.model_fields if not re.search(rf"`\[?{key}\b", text)
    ] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8"))]
    assert {page.parent / link for page, link in links} >= set(PAGES[1:])
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), (page, link)
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ], link
