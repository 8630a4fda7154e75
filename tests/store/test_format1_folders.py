"""A folder job of format 1 listed every file in its folder, and deleted the rest without saying so."""

import json
from pathlib import Path

import pytest

import scalebook as sb
from scalebook.files import digest
from scalebook.store.chain import hash_of
from support import fit, ledger, write


def append_format1(template, outputs):
    entries = ledger()
    kept = ("time", "user", "host", "action", "name", "artifact", "run_id", "note", "inputs", "outcome")
    entry = {key: template[key] for key in (*kept, "reference", "settings")} | {
        "format_version": 1,
        "number": len(entries) + 1,
        "previous": entries[-1]["hash"],
        "folder": str(Path("out").resolve()),
        "outputs": outputs,
        "aliases": {},
    }
    write(f"store/ledger/{entry['number']:012d}.json", json.dumps(entry | {"hash": hash_of(entry)}))


@pytest.fixture
def store():
    """Entry 2 writes two files. Entry 3 leaves one alone, and deletes the other."""
    sb.transform(fit({"x": [1, 2]}), write("in.csv", "x\n1\n"), "first.csv", store="store")
    Path("out").mkdir()
    kept, deleted = (
        {"path": str(Path(write(path, path)).resolve()), "sha256": digest.of_bytes(path.encode())}
        for path in ("out/kept.csv", "out/deleted.csv")
    )
    append_format1(ledger()[0], [kept, deleted])
    append_format1(ledger()[0], [kept | {"skipped": True}])
    Path("out/deleted.csv").unlink()
    return sb.Store("store")


def test_a_file_is_traced_to_the_job_that_wrote_it(store):
    traced = store.trace("out/kept.csv")
    assert (traced["job"]["number"], traced["earlier_jobs"]) == (2, [])


def test_only_the_files_of_the_last_job_are_expected_in_the_folder(store):
    assert store.verify(outputs=True, under="out")["outputs"] == 1
    Path("out/kept.csv").unlink()
    with pytest.raises(sb.IntegrityError, match=r"kept\.csv is missing \(entry 3\)"):
        store.verify(outputs=True, under="out")
