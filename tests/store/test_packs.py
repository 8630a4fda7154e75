"""A search of a long ledger finds what reading every entry would, and reads few of them."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import scalebook as sb
from scalebook.store import packs
from scalebook.store.chain import Chain
from support import fit, ledger, write


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(packs, "SIZE", 5)
    artifact, store = fit({"x": [1, 2]}), sb.Store("store")
    for number in range(23):
        source = write("in.csv", f"x\n{number}\n")
        sb.transform(artifact, source, f"{number % 9}.csv", store=store, run_id=f"run-{number % 4}")
        shutil.copy(f"{number % 9}.csv", f"copy-{number}.csv")
    return store


@pytest.mark.parametrize("state", ["written", "deleted", "damaged"])
def test_searches_are_complete(store, state):
    for pack in Path("store/cache/packs").iterdir() if state != "written" else ():
        pack.unlink() if state == "deleted" else pack.write_bytes(b"damaged")
    for number in range(23):
        traced = store.trace(f"copy-{number}.csv")
        later = traced["superseded"] and traced["superseded"]["number"]
        assert (traced["job"]["number"], later) == (number + 1, number + 10 if number < 14 else None)
    logged = store.log(run_id="run-1")["entries"]
    assert [entry["hash"] for entry in logged] == [entry["hash"] for entry in ledger()[1::4]]
    assert len(list(Path("store/cache/packs").iterdir())) == 4


def test_only_the_last_entries_and_the_hits_are_read(store, monkeypatch):
    read, content = [], Chain.content
    monkeypatch.setattr(Chain, "content", lambda chain, number: read.append(number) or content(chain, number))
    store.trace("copy-3.csv")
    assert set(read) == {4, 13, 21, 22, 23}
    read.clear()
    assert store.log(limit=2)["more"]
    assert set(read) == {21, 22, 23}


def test_a_pack_that_hides_an_entry_is_found_out(cli, store):
    write("store/cache/packs/000000000006.zst", pa.compress(b"\0" * 4, "zstd", asbytes=True))
    assert "is not a true copy" in cli("verify", "--store", "store", status=4).err
