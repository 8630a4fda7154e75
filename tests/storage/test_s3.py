"""Sources, outputs and artifact files in object storage."""

import gzip
import hashlib
import io
import json
import tempfile
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from support import fit, ledger, motor_job, policies, snapshot, write


def test_a_whole_job_in_s3(cli, s3, monkeypatch):
    def get(key):
        return s3.get_object(Bucket="lake", Key=key)["Body"].read()

    def keys(prefix):
        return [
            one["Key"].removeprefix(prefix)
            for one in s3.list_objects_v2(Bucket="lake", Prefix=prefix)["Contents"]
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
    cli("fit", motor_job("s3://no-such-bucket/days"), status=6)
    cli("transform", "s3://lake/a.parquet", "days", "-o", "s3://no-such-bucket/z.csv", status=6)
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
