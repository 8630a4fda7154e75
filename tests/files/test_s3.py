"""Sources, outputs and artifact files in object storage."""

import gzip
import hashlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake

import scalebook as sb
from scalebook.files import objects, remote
from scalebook.files.locations import locate
from support import fit, ledger, motor_job, policies, snapshot, write


def test_a_whole_job_in_s3(cli, s3, monkeypatch):
    def get(key):
        return s3.get_object(Bucket="lake", Key=key)["Body"].read()

    def keys(prefix):
        return [
            entry["Key"].removeprefix(prefix)
            for entry in s3.list_objects_v2(Bucket="lake", Prefix=prefix)["Contents"]
        ]

    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    write("days/day=1/part.parquet", policies(300))
    write("days/day=2/part.csv.gz", gzip.compress(policies(100, 3).write_csv().encode()))
    write("days/_SUCCESS", "")
    for name, content in snapshot("days").items():
        s3.put_object(Bucket="lake", Key=name, Body=content)

    local = sb.fit(motor_job("days"))
    assert cli("run", motor_job("s3://lake/days/", output="s3://lake/out"), "--json").json["id"] == local.id
    for name, record in json.loads(get("out/run.json"))["files"].items():
        assert hashlib.sha256(get(f"out/{name}")).hexdigest() == record["sha256"]
    assert (
        cli("trace", "s3://lake/out/train.parquet", "--store", "store", "--json").json["artifact"] == local.id
    )
    assert "the same to the bit" in cli("verify", "--recompute", "--store", "store").out
    assert fit("s3://lake/days/*/*.parquet", numeric=["age"]).manifest.rows.train == 300
    cli("run", motor_job("s3://lake/days", output="s3://lake/out", split={"method": "none"}))
    assert "validation.parquet" not in keys("out/")

    local.save("s3://lake/a.parquet")
    assert sb.load("s3://lake/a.parquet") == local
    nightly = [
        "predict",
        "s3://lake/a.parquet",
        "s3://lake/days",
        "-o",
        "s3://lake/priced",
        "--store",
        "store",
        "--json",
    ]
    assert [cli(*nightly).json["partitions"]["skipped"] for _ in range(2)] == [0, 2]
    assert keys("priced/") == ["day=1/part.parquet", "day=2/part.parquet"]
    assert pl.read_parquet(io.BytesIO(get("priced/day=1/part.parquet"))).equals(local.predict(policies(300)))

    before = get("out/train.parquet")
    cli(
        "transform",
        "s3://lake/a.parquet",
        write("bad.csv", "age\n1\n"),
        "-o",
        "s3://lake/out/train.parquet",
        status=3,
    )
    assert get("out/train.parquet") == before
    cli(
        "transform",
        "s3://lake/a.parquet",
        "s3://lake/days",
        "-o",
        "s3://lake/days/day=1/part.parquet",
        status=2,
    )
    cli("show", "s3://lake/absent.parquet", status=6)
    cli("fit", motor_job("s3://no-such-bucket/days"), status=2)
    cli("transform", "s3://lake/a.parquet", "days", "-o", "s3://no-such-bucket/z.csv", status=2)
    assert ledger()[0]["inputs"][0]["path"] == "s3://lake/days/day=1/part.parquet"
    assert not any(b"dummy-" in content for content in snapshot("store").values())
    assert snapshot("scratch") == {}


@pytest.mark.parametrize(
    "verb",
    [
        lambda artifact, rows: sb.transform(artifact, rows, "out.parquet"),
        lambda artifact, rows: sb.drift(artifact, rows),
        lambda artifact, rows: sb.evaluate(artifact, rows),
        lambda artifact, rows: sb.init(rows, target="absent"),
        lambda artifact, rows: sb.attach(artifact, rows, output="out.parquet"),
        lambda artifact, rows: sb.Store("store").diff(artifact, artifact, data=rows),
        lambda artifact, rows: sb.Store("store").trace(rows),
        lambda artifact, rows: sb.fit(motor_job(rows)),
        lambda artifact, rows: sb.run(motor_job(rows)),
        lambda artifact, rows: sb.show(rows),
    ],
)
def test_an_error_that_is_kept_keeps_no_download(s3, monkeypatch, verb):
    artifact = sb.fit(motor_job(write("rows.parquet", policies(300))), store="store")
    rows = Path(write("bad.parquet", policies(30).drop("age")))
    s3.put_object(Bucket="lake", Key="bad.parquet", Body=rows.read_bytes())
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    with pytest.raises(sb.ScalebookError) as kept:
        verb(artifact, "s3://lake/bad.parquet")
    assert snapshot("scratch") == {}, kept.value


def test_a_listing_that_fails_is_not_taken_for_no_delta_log(cli, s3, proxy, monkeypatch):
    for mode in ("append", "overwrite"):
        write_deltalake("t", policies(600).with_columns(day=1).to_arrow(), partition_by="day", mode=mode)
    for name, content in snapshot("t").items():
        s3.put_object(Bucket="lake", Key=name, Body=content)
    monkeypatch.setattr(objects, "_RETRIES", {"max_retries": 0})
    proxy.fault = lambda method, path: "overload" if "prefix=t%2F_delta_log" in path else None
    assert "503" in cli("fit", motor_job("s3://lake/t/day=1"), status=6).err


@pytest.mark.parametrize("marker", ["in/a.parquet/", "in/2027.01.01/", "in/2027.01.02/", "in/"])
def test_a_folder_marker_is_no_file(s3, marker):
    s3.put_object(Bucket="lake", Key=marker, Body=b"")
    for name, value in (("a.parquet", 1), ("2027.01.01", 3)):
        s3.put_object(Bucket="lake", Key=f"in/{name}/p.csv", Body=f"x\n{value}\n".encode())
    assert fit("s3://lake/in").manifest.rows.train == 2
    s3.put_object(Bucket="lake", Key="in/empty.csv", Body=b"")
    with pytest.raises(sb.DataError, match=r"empty\.csv is empty"):
        fit("s3://lake/in")


def test_parts_grow_with_the_file(s3, proxy, monkeypatch):
    monkeypatch.setattr(remote, "_MOST_PARTS", 2)
    locate("s3://lake/large").put(Path(write("large", bytes(16 * 2**20))))
    assert sum("partNumber" in path for _, path in proxy.requests) == 2
    monkeypatch.setattr(remote, "_LARGEST_COPY", 2**20)
    proxy.requests.clear()
    locate("s3://lake/large").replace(locate("s3://lake/moved"))
    assert sum("partNumber" in path for _, path in proxy.requests) == 2
    assert [(listed["Key"], listed["Size"]) for listed in s3.list_objects_v2(Bucket="lake")["Contents"]] == [
        ("moved", 2**24)
    ]


def test_a_service_without_bulk_delete(cli, s3, proxy):
    proxy.fault = lambda method, path: "deny" if path.endswith("?delete") else None
    write("in/day=1/a.parquet", policies(30))
    cli("predict", sb.run(motor_job())["output"] + "/artifact.parquet", "in", "-o", "s3://lake/out")
    assert [
        listed["Key"]
        for listed in s3.list_objects_v2(Bucket="lake")["Contents"]
        if "digests" not in listed["Key"]
    ] == ["out.run.json", "out/day=1/a.parquet"]


def test_the_default_profile_is_found_in_the_config_file_and_renewed(s3, proxy, monkeypatch):
    """Each call of the process gives another key, which lasts five minutes."""
    write(
        "keys.py",
        "import datetime, json, secrets\n"
        "end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)\n"
        "print(json.dumps(dict(Version=1, AccessKeyId='dummy-' + secrets.token_hex(4), "
        "SecretAccessKey='dummy', SessionToken='dummy', Expiration=end.isoformat())))",
    )
    monkeypatch.setenv(
        "AWS_CONFIG_FILE", write("config", f"[default]\ncredential_process = {sys.executable} keys.py\n")
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for _ in range(2):
        locate("s3://lake/a").put(b"a")
        time.sleep(0.2)
    assert len(set(proxy.key_ids)) == 2


def test_a_configs_places_may_name_variables(cli, monkeypatch):
    job = motor_job(store="${LAKE}/store", output="${LAKE}/out", data={"source": "${LAKE}/p.parquet"})
    assert "${LAKE}, and that environment variable is not set" in cli("run", job, status=2).err
    monkeypatch.setenv("LAKE", "lake")
    write("lake/p.parquet", policies())
    cli("run", job)
    monkeypatch.delenv("LAKE")
    cli("verify", "--recompute", "--outputs", "--store", "lake/store")
