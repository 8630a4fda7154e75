"""What a release wrote must open, whole, for ever. The fixtures hold synthetic data, and never change."""

import json
import shutil
from pathlib import Path
from typing import get_args

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import scalebook as sb
from scalebook.design import nodes
from scalebook.store.events import Event
from support import ROOT, ledger

# Each output, and what made it. A logarithm or an exponential may differ in its last bit between processors.
OUTPUTS = {
    1: [
        ("transform", "artifact.parquet", "scaled.csv", 0),
        ("predict", "motor@production", "priced.csv", 0),
        ("predict", "motor@latest", "frequency.csv", 1e-15),
    ],
    2: [
        ("transform", "artifact.parquet", "scaled.csv", 1e-14),
        ("predict", "cost@production", "priced.csv", 0),
        ("predict", "motor@production", "frequency.csv", 1e-14),
    ],
}


@pytest.fixture(autouse=True, params=OUTPUTS, ids="format-{}".format)
def version(request, monkeypatch, tmp_path):
    shutil.copytree(ROOT / f"tests/fixtures/format-{request.param}", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    return request.param


def holds(actual, stored):
    """A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in actual and holds(actual[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(actual) == len(stored) and all(map(holds, actual, stored))
    return actual == stored


def test_each_artifact_opens_whole(cli):
    origins = set()
    for path in [Path("artifact.parquet"), *Path("store/artifacts").iterdir()]:
        artifact, stored = sb.load(path), json.loads(pq.read_metadata(path).metadata[b"scalebook"])
        assert artifact.id == stored.pop("id")
        del stored["checksum"]
        assert holds(artifact.manifest.model_dump(mode="json"), stored)
        assert artifact.constants.equals(pl.read_parquet(path))
        cli("report", path, "-o", "report.html")
        assert artifact.id[:12] in cli("show", path).out
        origins.add(stored["model"]["origin"] if stored["model"] else stored["origin"])
    assert origins == {"solved", "attached", "imported"}


def test_it_gives_the_numbers_that_it_gave(cli, version):
    for action, artifact, output, tolerance in OUTPUTS[version]:
        again = cli(action, artifact, "policies.csv", "-o", f"again-{output}", "--gate", "--json").json
        assert_frame_equal(
            pl.read_csv(f"again-{output}"),
            pl.read_csv(output),
            check_exact=not tolerance,
            rel_tol=tolerance,
            abs_tol=tolerance * (action == "transform"),
        )
        assert cli("trace", output, "--json").json["artifact"] == again["artifact"]


def test_its_constants_can_be_derived_again(cli):
    verified = cli("verify", "artifact.parquet", "--recompute", "--json").json
    assert verified["recomputed"]


def test_the_ledger_verifies_and_grows(cli):
    entries = ledger()
    assert cli("log", "--json").json["entries"] == entries
    assert "REFUSED" in cli("log").out
    cli("promote", "legacy@latest", "production")
    verified = cli("verify", "--head", Path("head.txt").read_text(), "--json").json
    assert (verified["head_found_at"], verified["entries"]) == (len(entries), len(entries) + 1)
    assert sb.load("motor@production") == sb.load("artifact.parquet")


@pytest.mark.parametrize("version", [3], indirect=True)
def test_format_3_keeps_its_id_its_formulas_and_its_condition(cli, monkeypatch):
    artifact = sb.load("artifact.parquet")
    stored = json.loads(pq.read_metadata("artifact.parquet").metadata[b"scalebook"])
    assert (artifact.id, artifact.manifest.format_version) == (stored.pop("id"), 3)
    del stored["checksum"]
    assert holds(artifact.manifest.model_dump(mode="json"), stored)
    for apply, output in ((artifact.transform, "scaled.csv"), (artifact.predict, "priced.csv")):
        assert_frame_equal(
            apply(pl.read_csv("policies.csv")), pl.read_csv(output), rel_tol=1e-13, abs_tol=1e-13
        )
    monkeypatch.delenv("SCALEBOOK_STORE")
    (recomputed,) = cli("verify", "artifact.parquet", "--recompute", "--json").json["recomputed"]
    assert recomputed["result"].startswith("the same")


@pytest.mark.parametrize("version", [3], indirect=True)
def test_format_3_keeps_its_shapes_and_pairs(cli, monkeypatch):
    priced = sb.load("pairs.parquet").predict(pl.read_csv("counts.csv"))
    assert_frame_equal(priced, pl.read_csv("counts-priced.csv"), rel_tol=1e-13)
    monkeypatch.delenv("SCALEBOOK_STORE")
    assert "the same" in cli("verify", "pairs.parquet", "--recompute").out


@pytest.mark.parametrize("version", [2], indirect=True)
@pytest.mark.parametrize("name", ["tweedie", "poisson", "typo"])
def test_a_fit_whose_defaults_have_changed_is_derived_by_the_old_ones(cli, monkeypatch, name):
    """Each has tied bands and one far value. One has the default penalty, and one a Tweedie exposure."""
    monkeypatch.delenv("SCALEBOOK_STORE")
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/defaults-0.2", "old"))
    assert "the same" in cli("verify", f"{name}.parquet", "--recompute").out
    old, rows = sb.load(f"{name}.parquet"), pl.read_csv("claims.csv")
    assert sb.fit(old.config, rows).predict(rows)["prediction"].to_list() != pytest.approx(
        old.predict(rows)["prediction"].to_list(), rel=1e-3
    )


@pytest.mark.parametrize("version", [max(OUTPUTS)], indirect=True)
def test_the_fixtures_have_every_kind_of_node_and_event(cli):
    expressions = [feature.scaled for feature in sb.load("artifact.parquet").design.features]
    newest = sb.load(ROOT / "tests/fixtures/format-3/artifact.parquet").design
    expressions += [newest.prediction, *(column.formula for column in newest.derived)]
    expressions.append(sb.load(ROOT / "tests/fixtures/format-3/pairs.parquet").design.prediction)
    used = {type(node) for expression in expressions for node in nodes.walk(expression)}
    assert used == {kind for union in (nodes.Number, nodes.Code) for kind in get_args(get_args(union)[0])}
    events = {kind.model_fields["event"].default for kind in get_args(Event)}
    assert {entry["event"] for entry in ledger()} == events - {"dismissed"}  # Format 2 had none.
    assert {key for entry in ledger() for key in entry} >= {"held", "accepted", "removed", "loosened"}
    cli("verify", "--trust", "signer.pub")
