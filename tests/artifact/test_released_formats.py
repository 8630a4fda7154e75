"""What a release wrote must open, whole, for ever. The fixtures hold synthetic data, and never change."""

import json
import shutil
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import scalebook as sb
from support import ROOT, ledger


@pytest.fixture(autouse=True, params=[1], ids="format-{}".format)
def _released(request, monkeypatch, tmp_path):
    shutil.copytree(ROOT / f"tests/fixtures/format-{request.param}", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SCALEBOOK_STORE", "store")


def holds(found, stored):
    """A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def test_each_artifact_opens_whole(cli):
    paths = [Path("artifact.parquet"), *Path("store/artifacts").iterdir()]
    assert len(paths) == 4
    for path in paths:
        artifact, stored = sb.load(path), json.loads(pq.read_metadata(path).metadata[b"scalebook"])
        assert artifact.id == stored.pop("id")
        del stored["checksum"]
        assert holds(artifact.manifest.model_dump(mode="json"), stored)
        assert artifact.constants.equals(pl.read_parquet(path))
        cli("report", path, "-o", "report.html")


@pytest.mark.parametrize(
    ("action", "artifact", "output"),
    [
        ("transform", "artifact.parquet", "scaled.csv"),
        ("predict", "motor@production", "priced.csv"),
        ("predict", "motor@latest", "frequency.csv"),
    ],
)
def test_it_gives_the_numbers_that_it_gave(cli, action, artifact, output):
    made_by = cli(action, artifact, "policies.csv", "-o", "again.csv", "--gate", "--json").json["artifact"]
    # Only the exponential may differ between processors.
    exact = output != "frequency.csv"
    assert_frame_equal(
        pl.read_csv("again.csv"), pl.read_csv(output), check_exact=exact, rel_tol=1e-15, abs_tol=0
    )
    assert cli("trace", output, "--json").json["artifact"] == made_by


def test_the_ledger_verifies_and_grows(cli):
    entries = ledger()
    assert cli("log", "--json").json["entries"] == entries
    assert "REFUSED" in cli("log").out
    cli("promote", "legacy@latest", "production")
    found = cli("verify", "--head", Path("head.txt").read_text(), "--json").json
    assert (found["head_found_at"], found["entries"]) == (len(entries), len(entries) + 1)
    assert sb.load("motor@production") == sb.load("artifact.parquet")
