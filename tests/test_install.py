"""The base install, outside the checkout."""

import os
import subprocess
import sys
import tempfile
import tomllib
from contextlib import chdir
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from pages import run_page
from support import ROOT, require


def run(*command, status=0):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert ran.returncode == status, ran.stderr
    return ran.stdout + ran.stderr


def test_the_floors_that_ci_tests_are_those_that_are_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (ROOT / ".ci/floors.txt").read_text().split())
    for requirement in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["sklearn"]
    ):
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        assert Version(pins[requirement.name]) == Version(floor), requirement


def test_from_a_wheel_and_from_git(monkeypatch):
    require(
        os.environ.get("SCALEBOOK_TEST_EVERYTHING"), "SCALEBOOK_TEST_EVERYTHING, since it downloads packages"
    )
    run(sys.executable, "-m", "venv", "base")
    run("base/bin/pip", "wheel", "--no-deps", ROOT)
    for folder, source in (("wheel", next(Path().glob("*.whl"))), ("git", f"git+{ROOT.resolve().as_uri()}")):
        run("base/bin/pip", "uninstall", "-y", "scalebook")
        run("base/bin/pip", "install", source)
        assert "(Intercept)" in run("base/bin/scalebook", "demo", folder)
        with chdir(tempfile.mkdtemp(dir=".")):
            run_page(ROOT / "docs/pricing.md", Path("../base/bin/python").absolute(), monkeypatch)
            assert Path("frequency/rating_table.csv").exists()
    installed = {line.partition("==")[0].lower() for line in run("base/bin/pip", "freeze").splitlines()}
    assert "polars" in installed
    assert not installed & {"pandas", "scikit-learn", "dask", "distributed", "deltalake", "feast"}

    artifact = "git/out/artifact.parquet"
    for kind in ("html", "xlsx", "md", "csv", "parquet"):
        run("base/bin/scalebook", "report", artifact, "-o", f"report.{kind}")
    assert "SELECT" in run("base/bin/scalebook", "export", artifact, "--dialect", "spark", "--table", "t")
    assert 'pip install "onnx>=' in run("base/bin/scalebook", "export", artifact, "-o", "m.onnx", status=2)
    for module, package in (("sklearn", "scikit-learn"), ("feast", "feast")):
        assert f'pip install "{package}>=' in run(
            "base/bin/python", "-c", f"import scalebook.{module}", status=1
        )
