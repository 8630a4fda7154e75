"""A signed ledger: what a forger with write access to the store can no longer do."""

import json
from pathlib import Path

import pytest

import scalebook as sb
from scalebook.store.chain import hash_of
from support import fit, ledger, snapshot, write, write_key


def artifact(high):
    return fit({"x": [1, high]})


@pytest.fixture(autouse=True)
def _signed_store(monkeypatch, _in_a_scratch_folder):
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", write_key("ours"))
    for high in (2, 3):
        sb.Store().promote(artifact(high), "production")
    sb.transform("scalebook@production", write("in.csv", "x\n1\n"), "out.csv")


def rewrite(change, number=2):
    """Edit an entry, and hash the whole chain again."""
    entries, previous = ledger(), None
    change(entries[number - 1])
    for entry in entries:
        entry["previous"] = previous
        previous = entry["hash"] = hash_of(entry)
        write(f"store/ledger/{entry['number']:012d}.json", json.dumps(entry, indent=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: entry.update(user="someone-else"), "entry 2 does not match its signature"),
        (lambda entry: entry.pop("signature"), "entry 2 is not signed"),
        (lambda entry: entry.update(signature="?"), "entry 2 does not match its signature"),
        (
            lambda entry: entry.update(signature=ledger()[0]["signature"]),
            "entry 2 does not match its signature",
        ),
    ],
)
def test_a_rewritten_entry_is_named(cli, change, message):
    assert "3 by the trusted key" in cli("verify", "--trust", "ours.pub").out
    rewrite(change)
    cli("verify")
    assert message in cli("verify", "--trust", "ours.pub", status=4).err


def test_another_key_is_trusted_only_when_it_is_listed(cli, monkeypatch):
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", write_key("theirs"))
    head = cli("promote", "scalebook@production", "staging", "--json").json["head"]
    assert "entry 4 is signed by the key" in cli("verify", "--trust", "ours.pub", status=4).err
    cli("verify", "--trust", "ours.pub", "--head", head)
    both = write("both.pub", Path("ours.pub").read_text() + Path("theirs.pub").read_text())
    assert sorted(sb.Store().verify(trust=both)["signers"].values()) == [1, 3]


def test_an_alias_resolves_only_through_a_trusted_promotion(cli, monkeypatch):
    with monkeypatch.context() as forger:
        forger.delenv("SCALEBOOK_SIGNING_KEY")
        sb.Store().promote(artifact(9), "production")
    # A trusted entry copies the list of aliases, which must not vouch for them.
    sb.Store().promote(artifact(2), "staging")
    assert sb.load("scalebook@production") == artifact(9)
    monkeypatch.setenv("SCALEBOOK_TRUST", "ours.pub")
    assert "entry 4, which last moved it, is not signed" in cli("show", "scalebook@production", status=4).err
    assert sb.load("scalebook@staging") == artifact(2)
    cli("promote", artifact(3).id, "production")
    assert sb.load("scalebook@production") == artifact(3)


def test_a_forged_pointer_cannot_roll_an_alias_back(monkeypatch):
    rewrite(lambda entry: entry.update(aliases_at={"number": 1, "hash": ledger()[0]["hash"]}), number=3)
    assert sb.load("scalebook@production") == artifact(2)
    monkeypatch.setenv("SCALEBOOK_TRUST", "ours.pub")
    assert sb.load("scalebook@production") == artifact(3)
    sb.transform("scalebook@production", "in.csv", "again.csv")
    assert sb.load("scalebook@production") == artifact(3)


def test_log_and_trace_name_the_signer_and_verify_reports_times_that_run_backwards(cli):
    signer = ledger()[0]["signer"][:12]
    assert signer in cli("log").out
    assert f"signed by {signer}" in cli("trace", "out.csv").out
    rewrite(lambda entry: entry.update(time="2020-01-01T00:00:00+00:00"), number=3)
    assert "entry 3 is dated 2020-01-01" in cli("verify").err


def test_a_key_is_never_repeated(cli, monkeypatch):
    text = Path("ours.pem").read_text()
    secret = text.splitlines()[1]
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", text)
    cli("promote", "scalebook@production", "staging")
    cli("verify", "--trust", "ours.pub")
    said = cli("verify", "--trust", "ours.pem", status=2).err
    for wrong in (secret, text[:-40], "ours.pub", "absent.pem"):
        monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", wrong)
        said += cli("transform", "scalebook@production", "in.csv", "-o", "unsigned.csv", status=2).err
    assert not Path("unsigned.csv").exists()
    assert secret[:40].encode() not in said.encode() + b"".join(snapshot("store").values())


def test_a_repeated_key_is_an_edit(cli):
    path = Path("store/ledger/000000000002.json")
    path.write_text(path.read_text().replace(' "user":', ' "user": "someone-else",\n "user":'))
    assert "entry 2 has been edited" in cli("verify", status=4).err
