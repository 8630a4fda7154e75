"""The store on object storage, over a network that misbehaves."""

import json
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from scalebook.files import turns
from scalebook.files.locations import files_under, locate
from scalebook.store.archive import Archive
from scalebook.store.events import Heading, Stopped
from support import ROOT, fit, motor_job, policies, require_everything, snapshot, write, write_key

STORE = "s3://lake/store"


def upload(folder, address):
    for name, content in snapshot(folder).items():
        locate(f"{address}/{Path(name).relative_to(folder)}").put(content)


def days(count, address="s3://lake/in"):
    for day in range(count):
        write(f"in/day={day}/part.parquet", policies(30, day))
    upload("in", address)


def model(seed=0):
    return fit(policies(200, seed), numeric=["age"], target="cost", model={"penalty": 0})


def append(note):
    heading = Heading(
        action="fit", outcome="refused", name=None, artifact=None, run_id=None, note=note, inputs=()
    )
    Archive(STORE).ledger.append(heading, Stopped(error="none"))


@pytest.mark.parametrize(("service", "top"), [("s3", "s3://lake"), ("azure", "az://lake")])
def test_a_config_its_data_and_its_store_can_all_be_remote(cli, request, service, top):
    request.getfixturevalue(service)
    motor_job()
    upload(".", f"{top}/motor")
    days(2, f"{top}/in")
    local, before = sb.fit("job.toml"), snapshot()
    store = sb.Store(f"{top}/motor/store")
    assert cli("run", f"{top}/motor/job.toml", "--json").json["id"] == local.id
    store.promote("motor@latest", "production")
    nights = [sb.predict("motor@production", f"{top}/in", f"{top}/out", store=store) for _ in range(2)]
    assert [night["partitions"]["written"] for night in nights] == [2, 0]
    assert store.trace(f"{top}/out/day=1/part.parquet")["artifact"] == local.id
    verified = store.verify(outputs=True, recompute=True)
    assert (verified["entries"], verified["head"]) == (4, nights[1]["head"])
    assert verified["recomputed"][0]["result"] == "the same to the bit"
    assert snapshot() == before


def test_racing_writers_on_a_bad_network_lose_and_double_nothing(proxy):
    chance = random.Random(0)
    faults = ["drop", "delay", "repeat", "lose the reply"]
    proxy.fault = lambda method, path: (
        chance.choice(faults) if chance.random() < (0.3 if method == "PUT" else 0.05) else None
    )
    notes = [f"{writer}-{turn}" for turn in range(2) for writer in range(16)]
    with ThreadPoolExecutor(16) as writers:
        list(writers.map(append, notes))
    proxy.fault = lambda method, path: None
    assert sorted(entry["note"] for entry in sb.Store(STORE).log()["entries"]) == sorted(notes)
    assert sb.Store(STORE).verify()["entries"] == 32


def test_a_kill_at_any_request_leaves_a_store_that_verifies_and_a_retry_completes(proxy):
    """Only requests that write change what a kill leaves behind, so the job is killed at each of those."""
    require_everything()
    days(2)
    for step in range(1, 100):
        store, output, writes = sb.Store(f"{STORE}{step}"), f"s3://lake/{step}/out", []
        store.promote(model(), "production")
        arguments = ["predict", "scalebook@production", "s3://lake/in", "-o", output, "--run-id", "1"]
        with subprocess.Popen([sys.executable, "-m", "scalebook", *arguments, "--store", store]) as job:

            def kill(method, path, job=job, step=step, writes=writes):
                writes += [path] * (method in ("PUT", "POST", "DELETE"))
                if len(writes) == step:
                    job.kill()

            proxy.fault = kill
        proxy.fault = lambda method, path: None
        if job.returncode != -signal.SIGKILL:
            break
        time.sleep(0.1)  # The last request is still on its way.
        store.verify()
        sb.predict("scalebook@production", "s3://lake/in", output, store=store, run_id="1")
        assert store.verify(outputs=True)["outputs"] == 2
        assert sorted(files_under(locate(output))) == ["day=0/part.parquet", "day=1/part.parquet"]
    assert (job.returncode, step > 10) == (0, True)


def test_a_service_that_ignores_the_condition_is_refused(cli, proxy):
    proxy.fault = lambda method, path: "ignore conditions"
    assert "ignores conditional puts" in cli("fit", motor_job(), "--store", STORE, status=2).err
    assert not files_under(locate(f"{STORE}/ledger"))


def test_an_append_and_an_alias_take_a_few_requests_and_list_nothing(proxy, monkeypatch):
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", write_key("key"))
    monkeypatch.setenv("SCALEBOOK_TRUST", "key.pub")
    sb.Store(STORE).promote(model(), "production")
    for number in range(20):
        append(str(number))
    for work in (lambda: append("last"), lambda: sb.load("scalebook@production", store=STORE)):
        proxy.requests.clear()
        work()
        assert len(proxy.requests) <= 10
        assert not any("list-type" in path for _, path in proxy.requests)


def test_a_source_is_downloaded_once_and_an_unchanged_one_never(proxy):
    def asked(folder):
        methods = [method for method, path in proxy.requests if f"/{folder}/day" in path and "part" in path]
        proxy.requests.clear()
        return methods

    days(12)
    asked("in")
    sb.run(motor_job("s3://lake/in"), store=STORE)
    assert asked("in") == ["GET"] * 12
    for store, output in ((STORE, "priced"), (None, "unrecorded")):
        for expected in (["GET"] * 12, []):
            sb.predict("out/artifact.parquet", "s3://lake/in", f"s3://lake/{output}", store=store)
            touched = [path for _, path in proxy.requests if f"/{output}/day" in path]
            assert (asked("in"), bool(touched)) == (expected, bool(expected))


def test_the_version_that_was_read_is_recorded_and_derived_from(s3):
    def put(rows):
        content = Path(write("p.parquet", policies(rows))).read_bytes()
        return s3.put_object(Bucket="lake", Key="p.parquet", Body=content)["VersionId"]

    s3.put_bucket_versioning(Bucket="lake", VersioningConfiguration={"Status": "Enabled"})
    version, store = put(300), sb.Store(STORE)
    artifact = sb.fit(motor_job("s3://lake/p.parquet"), store=store)
    assert artifact == sb.fit(motor_job("p.parquet"))
    assert (
        artifact.manifest.sources[0].version == store.log()["entries"][0]["inputs"][0]["version"] == version
    )
    put(400)
    assert store.verify(recompute=True)["recomputed"][0]["result"] == "the same to the bit"


def test_a_source_that_is_replaced_after_it_was_listed(cli, s3, proxy):
    def replace(method, path):
        if method == "GET" and path.endswith("part.parquet"):
            s3.put_object(Bucket="lake", Key="in/day=0/part.parquet", Body=b"other")

    days(1)
    proxy.fault = replace
    assert "changed while it was being read" in cli("fit", motor_job("s3://lake/in"), status=6).err


def test_overlapping_jobs_do_not_mix_their_files(proxy):
    days(4)
    models, chance = [model(seed) for seed in range(4)], random.Random(0)
    proxy.fault = lambda method, path: chance.choice(["delay", "repeat", None])

    def job(artifact):
        try:
            sb.predict(artifact, "s3://lake/in", "s3://lake/out", backfill=True, store=STORE)
        except sb.InputOutputError as error:
            if "another job changed" not in str(error):
                raise
            job(artifact)  # Its plan was overtaken, and a scheduler would try again.

    with ThreadPoolExecutor(4) as jobs:
        list(jobs.map(job, models))
    proxy.fault = lambda method, path: None
    outputs = files_under(locate("s3://lake/out")).values()
    makers = {
        json.loads(pl.read_parquet_metadata(output.downloaded())["scalebook.output"])["artifact"]
        for output in outputs
    }
    assert makers == {sb.Store(STORE).log()["entries"][-1]["artifact"]}
    assert sb.Store(STORE).verify(outputs=True)["outputs"] == 4


def test_a_turn_passes_on_when_its_holder_falls_silent(proxy, monkeypatch):
    monkeypatch.setattr(turns, "LEASE_SECONDS", 1.0)
    with turns.exclusive(locate("s3://lake"), "out", print) as silent:
        (claim,) = files_under(locate("s3://lake/.out.lock"))
        proxy.fault = lambda method, path: "drop" if method == "PUT" and claim in path else None
        with turns.exclusive(locate("s3://lake"), "out", print) as heard:
            heard()
            with pytest.raises(sb.InputOutputError, match="out of touch"):
                silent()
        proxy.fault = lambda method, path: None


def test_a_fit_on_remote_data_says_when_its_ledger_stays_local(cli, s3):
    days(2)
    assert "may not outlive this task" in cli("fit", motor_job("s3://lake/in")).err
    assert not cli("fit", motor_job("s3://lake/in", store="store")).err


def test_a_store_of_format_1_opens_there_and_takes_signed_entries(cli, s3, monkeypatch):
    fixture = ROOT / "tests/fixtures/format-1"
    upload(fixture / "store", STORE)
    monkeypatch.setenv("SCALEBOOK_STORE", STORE)
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", write_key("key"))
    cli("trace", fixture / "priced.csv")
    cli("predict", "motor@production", fixture / "policies.csv", "-o", "again.csv")
    assert "entry 1 is not signed" in cli("verify", "--trust", "key.pub", status=4).err
    verified = cli(
        "verify", "--trust", "key.pub", "--head", (fixture / "head.txt").read_text(), "--json"
    ).json
    assert (verified["entries"], list(verified["signers"].values())) == (9, [1])


def test_a_profile_gives_credentials(s3, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    saved = write(
        "credentials", "[nightly]\naws_access_key_id = dummy-id\naws_secret_access_key = dummy-secret\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", saved)
    monkeypatch.setenv("AWS_PROFILE", "nightly")
    model().save("s3://lake/a.parquet")
    assert sb.load("s3://lake/a.parquet") == model()


def test_a_services_error_is_told_without_its_text(cli, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-token")
    proxy.fault = lambda method, path: "deny"
    ran = cli("log", "--store", STORE, "--json", status=6)
    assert "403 Forbidden (SignatureDoesNotMatch)" in ran.err
    assert "dummy-" not in ran.err + ran.out


def test_a_key_that_is_no_path_is_named(cli, s3):
    s3.put_object(Bucket="lake", Key="in//day=2/a.csv", Body=b"x\n1\n")
    model().save("a.parquet")
    assert "in//day=2/a.csv" in cli("predict", "a.parquet", "s3://lake/in", "-o", "out", status=6).err
