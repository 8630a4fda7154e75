"""A project that is copied or moved is judged as itself."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from projects import Project
from scalebook.files.anchor import Anchor
from scalebook.files.digest import of_value
from scalebook.store.chain import hash_of
from scalebook.store.events import with_places
from support import ROOT, ledger, motor_job, policies, write


def elsewhere(project, name="deeper/b"):
    return f"{project.root.rpartition('/')[0]}/{name}"


def start(project, source=None):
    project("promote", project.fit(source=source), "production")
    project.deliver(1, 2, 3)
    project.night()


def as_format_2(project):
    """Rewrite the ledger and the folder's list as earlier versions wrote them, with absolute places."""
    anchor, previous = Anchor(project / "store"), None
    for name, content in sorted(project.files("store/ledger").items()):
        stored = json.loads(content)
        entry = with_places(stored, anchor.full) | {"format_version": 2, "previous": previous}
        if "config_folders" in entry and "://" not in project.root:
            entry["config_folders"] = stored["config_folders"] + entry["config_folders"]
        entry.pop("source_places", None)
        if entry.get("aliases_at"):
            listing = json.loads(project.read(f"store/ledger/{entry['aliases_at']['number']:012d}.json"))
            entry["aliases_at"]["hash"] = listing["hash"]
        previous = entry["hash"] = hash_of(entry)
        project.put(f"store/ledger/{name}", json.dumps(entry).encode())
    if "priced.run.json" in project.files():
        listing = json.loads(project.read("priced.run.json"))
        del listing["format_version"]
        for file in listing["files"].values():
            file["input"] = Anchor(project.root).full(file["input"])
        project.put("priced.run.json", json.dumps(listing).encode())


@pytest.fixture(params=["format 3", "format 2"])
def age(request, signed, monkeypatch):
    """Makes a project as old as the parameter says."""
    if request.param == "format 3":
        return lambda project: None
    monkeypatch.delenv("SCALEBOOK_SIGNING_KEY")
    monkeypatch.delenv("SCALEBOOK_TRUST")
    return as_format_2


@pytest.mark.parametrize(
    ("folder", "place", "recorded"),
    [
        ("/a/store", "/a/out/day=1/x.csv", "../out/day=1/x.csv"),
        ("/a/store", "/a/store2", "../store2"),
        ("/a/store", "/", "../.."),
        ("/a", "/a/x", "./x"),
        ("/a/store", "delta:/a/t#day=1/kind=..", "delta:../t#day=1/kind=.."),
        ("/a/store", "duckdb:/b/w.db?table=t#day=1", "duckdb:../../b/w.db?table=t#day=1"),
        ("s3://lake/a/store", "s3://lake", "../.."),
        ("s3://lake", "delta:s3://lake/t", "delta:./t"),
        ("s3://lake/store", "s3://other/x", "s3://other/x"),
        ("s3://lake/store", "/a/x", "/a/x"),
        ("/a/store", "postgresql://host/db?table=a.b", "postgresql://host/db?table=a.b"),
        ("/a/store", "the frame#day=1", "the frame#day=1"),
    ],
)
def test_a_place_is_recorded_from_the_store_where_they_share_a_root(folder, place, recorded):
    assert (Anchor(folder).recorded(place), Anchor(folder).full(recorded)) == (recorded, place)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_damaged_copy_does_not_pass_on_the_originals_files(project, age, is_absolute):
    start(project, project / "policies.parquet" if is_absolute else None)
    age(project)
    copy = project.copied(elsewhere(project))
    verified = copy("verify", "--outputs", "--recompute", "--json").json
    assert verified["recomputed"][0]["read"] == [copy / "policies.parquet"]
    assert verified["outputs_read"] == [copy / f"priced/day=2026-01-0{day}/a.parquet" for day in (1, 2, 3)]

    copy.put("policies.parquet", policies(399))
    assert copy / "policies.parquet" in copy("verify", "--recompute", status=4).err
    copy.remove("policies.parquet")
    assert "is retired" in copy("verify", "--recompute", status=2).err
    copy.put("priced/day=2026-01-01/a.parquet", policies(3))
    copy.remove("priced/day=2026-01-02/a.parquet")
    assert "2 of 3 outputs" in copy("verify", "--outputs", status=4).err
    assert f"read 3 in {project / 'priced'}" in project("verify", "--outputs", "--recompute").out


def test_a_moved_project_is_as_it_was(project, age):
    start(project)
    age(project)
    moved = project.moved(elsewhere(project))
    assert moved("verify", "--outputs", "--recompute", "--json").json["outputs"] == 3
    path = moved / "priced/day=2026-01-02/a.parquet"
    assert moved.store.trace(path)["file"]["written_as"] == path
    moved.deliver(4)
    assert moved.night()["partitions"] == {"written": 1, "skipped": 3, "removed": 0, "held": 0, "expired": 0}
    (output,) = moved.store.status()["outputs"]
    assert (output["output"], len(output["partitions"])) == (moved / "priced", 4)
    again = moved.moved(elsewhere(project, "c"))
    assert again("verify", "--outputs", "--recompute", "--json").json["outputs"] == 4


def test_pruning_in_a_copy_goes_by_the_copys_input(project, age):
    start(project)
    age(project)
    copy, before = project.copied(elsewhere(project)), project.files()
    copy.remove("in/day=2026-01-01/a.parquet")
    assert copy.night("--prune")["partitions"]["removed"] == 1
    assert copy("verify", "--outputs", "--json").json["outputs"] == 2
    assert project.files() == before


def test_no_entry_has_the_projects_own_path_and_the_log_gives_it(project):
    start(project, project / "policies.parquet")
    assert not any(project.root.encode() in entry for entry in project.files("store/ledger").values())
    assert project.store.log()["entries"][-1]["folder"] == project / "priced"


def test_a_project_in_a_bucket_is_audited_from_a_download(cli, s3, signed, age):
    project = Project("s3://lake/motor", cli)
    start(project)
    age(project)
    copy = project.copied(str(Path("download").resolve()))
    assert copy.store.verify(outputs=True, recompute=True)["outputs_read"][0].startswith(copy.root)
    copy.put("priced/day=2026-01-01/a.parquet", policies(3))
    copy("verify", "--outputs", status=4)


def test_an_old_store_that_never_fitted_is_known_by_its_twin(cli):
    project = Project(str(Path("a").resolve()), cli)
    project("promote", sb.fit(motor_job(), output="model.parquet") and "model.parquet", "production")
    project.deliver(1)
    project.night()
    as_format_2(project)
    copy = project.copied(elsewhere(project, "b"))
    copy.remove("priced/day=2026-01-01/a.parquet")
    copy("verify", "--outputs", status=4)
    project.moved(elsewhere(project, "c"))("verify", "--outputs")


@pytest.mark.parametrize(("version", "outputs"), [(1, 4), (2, 6)])
def test_the_stores_of_released_versions_are_verified_where_they_are(cli, version, outputs):
    shutil.copytree(ROOT / f"tests/fixtures/format-{version}", "copy")
    verified = cli("verify", "--outputs", "--recompute", "--store", "copy/store", "--json").json
    assert verified["outputs"] == outputs
    assert cli("status", "--store", "copy/store", "--json").json["outputs"]
    write("copy/priced.csv", "edited")
    assert "copy/priced.csv was altered" in cli("verify", "--outputs", "--store", "copy/store", status=4).err


@pytest.mark.parametrize("table", ["delta:{}/priced", "duckdb:{}/w.duckdb?table=priced"])
def test_a_table_moves_with_its_store(cli, age, table):
    def night(project, *options):
        job = ["predict", "motor@production", project / "in", "-o", table.format(project.root), "--json"]
        rejects = ["--rejects", project / "rejects.csv", "--max-rejects", 0.5]
        return project(*job, *rejects, *options).json["partitions"]

    project = Project(str(Path("a").resolve()), cli)
    project("promote", project.fit(), "production")
    project.deliver(1, 2)
    rows = policies(30, 3).with_columns(age=pl.when(pl.col("id") > 90).then("age"))
    project.put("in/day=2026-01-03/a.parquet", rows)
    night(project)
    age(project)
    if age is as_format_2:
        (path,) = Path("a/store/tables").glob("*/record.json")
        record = json.loads(path.read_text().replace("../", f"{project.root}/"))
        del record["format_version"]
        path.write_text(json.dumps(record))
        path.parent.rename(path.parent.with_name(of_value(record["address"])[:32]))
        project.put("rejects.csv", project.read("rejects.csv").replace(b":./", f":{project.root}/".encode()))
    copy = project.copied(elsewhere(project))
    assert pl.read_csv(copy / "rejects.csv").height == 1
    copy.remove("in/day=2026-01-01/a.parquet")
    copy.deliver(3, 4)
    assert night(copy, "--prune") == {"written": 2, "skipped": 1, "removed": 1, "held": 0, "expired": 0}
    assert pl.read_csv(copy / "rejects.csv").is_empty()
    read = copy.store.verify(outputs=True)["outputs_read"]
    assert [copy.root in place for place in read] == [True] * 4
    copy("trace", table.format(copy.root), "--partition", "day=2026-01-02")
    assert night(project)["skipped"] == 3


def test_a_retired_source_is_told_from_an_altered_one(project):
    old, new = project.fit("old"), project.fit("new", 1.1)
    project.remove("old.parquet")
    ran = project("verify", "--recompute", "--json")
    results = {check["artifact"]: check["result"] for check in ran.json["recomputed"]}
    assert (results[old].split(":")[0], results[new]) == ("retired", "the same to the bit")
    assert old[:12] in ran.err
    project.put("old.parquet", policies(9))
    assert "has changed since the fit" in project("verify", "--recompute", status=4).err


def test_a_retired_file_does_not_hide_an_altered_one(cli):
    for day in (1, 2):
        write(f"days/day={day}/a.parquet", policies(200, day))
    cli("fit", motor_job("days"))
    shutil.rmtree("days/day=1")
    assert "retired" in cli("verify", "--recompute", "--store", "store", status=2).err
    write("days/day=2/a.parquet", policies(9))
    cli("verify", "--recompute", "--store", "store", status=4)


@pytest.mark.parametrize("source", ["delta:table", "table"])
def test_a_vacuumed_version_is_retired(cli, source):
    from deltalake import DeltaTable

    ids = []
    for seed in (1, 2):
        policies(300, seed).write_delta("table", mode="overwrite")
        ids.append(cli("fit", motor_job(source), "--json").json["id"])
    DeltaTable("table").vacuum(0, dry_run=False, enforce_retention_duration=False)
    checks = cli("verify", "--recompute", "--store", "store", "--json").json["recomputed"]
    results = {check["artifact"]: check["result"].split(":")[0] for check in checks}
    assert results == {ids[0]: "retired", ids[1]: "the same to the bit"}
    write(DeltaTable("table").file_uris()[0], b"damaged")
    cli("verify", "--recompute", "--store", "store", status=4)


def test_a_source_that_is_out_of_reach_is_not_retired(cli, proxy):
    Project("s3://lake/a", cli).put("p.parquet", policies())
    cli("fit", motor_job("s3://lake/a/p.parquet", store="store"))
    proxy.fault = lambda method, path: "deny"
    cli("verify", "--recompute", "--store", "store", status=6)
    assert len(ledger()) == 1


def test_a_store_that_moves_alone_is_told_where_it_was(cli, age, monkeypatch):
    project = Project(str(Path("a").resolve()), cli)
    start(project)
    age(project)
    store = shutil.move("a/store", "vault")
    cli("verify", "--outputs", "--store", store, status=4)
    monkeypatch.setenv("SCALEBOOK_STORE_HOME", "a/store")
    assert sb.Store(store).verify(outputs=True, recompute=True)["outputs_read"][0].startswith(project.root)


def test_a_copy_knows_its_scaled_files_and_its_training_rows(project):
    project.put("policies.parquet", policies())
    columns = {"numeric": ["age"], "target": "cost"}  # Dummies would give a scaled file away.
    project.put("motor.toml", Path(motor_job("./policies.parquet", columns=columns)).read_bytes())
    artifact = project("fit", project / "motor.toml", "--json").json["id"]
    project.put("few.csv", policies(9, 1))
    project("transform", artifact, project / "few.csv", "-o", project / "scaled.csv")
    copy = project.moved(f"{project.root}-moved")
    again = copy("transform", artifact, copy / "scaled.csv", "-o", copy / "twice.csv", status=3)
    assert f"an output of artifact {artifact[:12]}" in again.err
    assert "was trained on" in copy("evaluate", artifact, copy / "policies.parquet").err
    copy("explain", artifact, copy / "few.csv", "-o", copy / "parts.parquet")
    predicted = sb.load(artifact, store=copy.store).predict(policies(9, 1))["prediction"]
    parts = pl.read_parquet(copy.read("parts.parquet"))
    assert parts.sum_horizontal().to_list() == pytest.approx(predicted.to_list())
    copy("verify", "--outputs", "--recompute")
