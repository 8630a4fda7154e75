"""OpenLineage events."""

import json
import socket
import uuid
from pathlib import Path

import jsonschema
import pytest

import scalebook as sb
from scalebook.files.locations import locate
from scalebook.running import lineage
from support import ledger, motor_job, policies, write


def shape(required, **optional):
    return {"type": "object", "properties": required | optional, "required": list(required)}


def each(item):
    return {"type": "array", "items": item}


def facets(**known):
    base = shape({"_producer": URI, "_schemaURL": URI})
    return {"allOf": [{"type": "object", "additionalProperties": base}, shape({}, **known)]}


# What version 2-0-2 of the specification, and its facets' own, require of the parts that scalebook sends.
TEXT, URI = {"type": "string"}, {"type": "string", "pattern": r"^[a-z]+:\S+$"}
NAMED, RUN = {"namespace": TEXT, "name": TEXT}, {"runId": {"type": "string", "format": "uuid"}}
FIELDS = {
    "type": "object",
    "additionalProperties": shape({"inputFields": each(shape(NAMED | {"field": TEXT}))}),
}
RUN_FACETS = facets(
    errorMessage=shape({"message": TEXT, "programmingLanguage": TEXT}),
    parent=shape({"run": shape(RUN), "job": shape(NAMED)}),
)
DATA_SETS = each(shape(NAMED, facets=facets(columnLineage=shape({"fields": FIELDS}))))
RUN_EVENT = shape(
    {
        "eventTime": {"type": "string", "pattern": r"^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$"},
        "producer": URI,
        "schemaURL": URI,
        "run": shape(RUN, facets=RUN_FACETS),
        "job": shape(NAMED, facets=facets()),
    },
    eventType={"enum": ["START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER"]},
    inputs=DATA_SETS,
    outputs=DATA_SETS,
)


@pytest.fixture
def events(monkeypatch):
    path = Path("events.jsonl").resolve()
    transport = {"type": "file", "log_file_path": str(path), "append": True}
    monkeypatch.setenv("OPENLINEAGE__TRANSPORT", json.dumps(transport))
    monkeypatch.setenv("SCALEBOOK_STORE", "store")

    def read():
        sent = list(map(json.loads, path.read_text().splitlines()))
        for event in sent:
            jsonschema.validate(event, RUN_EVENT, format_checker=jsonschema.FormatChecker())
        return sent

    return read


def test_each_job_has_a_start_and_an_end(cli, events, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_PARENT_ID", f"airflow/motor.task/{uuid.UUID(int=1)}")
    artifact = sb.run(motor_job())["id"]
    cli("promote", "motor@latest", "production")
    cli("predict", "motor@production", write("new.csv", policies(20)), "-o", "priced.csv")
    cli(
        "transform",
        "motor@production",
        write("bad.csv", "age,mileage,region\nsecret,1,city\n"),
        "-o",
        "z.csv",
        status=3,
    )
    starts, ends = events()[::2], events()[1::2]
    assert [(event["job"]["name"], event["eventType"]) for event in ends] == [
        ("motor.run", "COMPLETE"),
        ("motor.promote", "COMPLETE"),
        ("motor.predict", "COMPLETE"),
        ("motor.transform", "FAIL"),
    ]
    for start, end, entry in zip(starts, ends, ledger(), strict=True):
        assert (start["eventType"], start["run"]["runId"]) == ("START", end["run"]["runId"])
        own = end["run"]["facets"]["scalebook_run"]
        assert (own["artifact"], own["head"]) == (artifact, entry["hash"])
        assert end["run"]["facets"]["parent"]["job"]["name"] == "motor.task"

    def made_from(event, column):
        inputs = event["outputs"][0]["facets"]["columnLineage"]["fields"][column]["inputFields"]
        return [(source["namespace"], Path(source["name"]).name, source["field"]) for source in inputs]

    assert made_from(ends[0], "region=north") == [("file", "policies.parquet", "region")]
    assert made_from(ends[2], "prediction") == [
        ("file", "new.csv", name) for name in ("age", "mileage", "region")
    ]
    assert "secret" not in json.dumps(ends[3])


@pytest.mark.parametrize("listens", [True, False])
def test_a_dead_collector_fails_no_job(cli, monkeypatch, listens):
    monkeypatch.setattr(lineage, "_SECONDS_TO_WAIT", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"http://user:dummy-password@127.0.0.1:{silent.getsockname()[1]}"
        transport = {"type": "http", "url": address, "timeout": 1, "retry": {"total": 0}}
        monkeypatch.setenv("OPENLINEAGE__TRANSPORT", json.dumps(transport))
        ran = cli("fit", motor_job(), "--json")
    assert "OpenLineage events were not sent" in ran.json["warnings"][0]
    assert "dummy-password" not in ran.out + ran.err


def test_a_setting_that_cannot_be_parsed_is_named_but_not_quoted(process):
    broken = '{"type": "http", "url": "http://127.0.0.1:9", "auth": {"apiKey": "dummy-key"},}'
    ran = process("fit", motor_job(), OPENLINEAGE__TRANSPORT=broken)
    assert (ran.returncode, "OPENLINEAGE__TRANSPORT" in ran.stderr) == (0, True)
    assert "dummy-key" not in ran.stdout + ran.stderr


def test_a_parent_that_is_no_uuid_is_named(cli, events, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_PARENT_ID", "airflow/motor.task/scheduled")
    assert "OPENLINEAGE_PARENT_ID does not name a namespace" in cli("fit", motor_job()).err


def test_the_context_variable_names_the_parent_and_the_root(cli, events, monkeypatch):
    def run(number, name):
        return {"run": {"runId": str(uuid.UUID(int=number))}, "job": {"namespace": "airflow", "name": name}}

    monkeypatch.setenv(
        "OPENLINEAGE_CONTEXT", json.dumps({"parent": run(1, "motor.task") | {"root": run(2, "motor")}})
    )
    cli("fit", motor_job())
    parent = events()[0]["run"]["facets"]["parent"]
    assert (parent["job"]["name"], parent["root"]["run"]["runId"]) == ("motor.task", str(uuid.UUID(int=2)))


def test_data_sets_have_the_names_that_the_client_gives_them(cli, events, monkeypatch):
    from openlineage.client.naming import dataset

    write("in/day=1/a.parquet", policies())
    cli("fit", motor_job("in/day=*/*.parquet"))
    assert events()[0]["inputs"][0]["name"] == str(Path("in").resolve())
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "dummy")
    expected = dataset.ABFSS("lake", "dummy", "in/a.csv")
    assert lineage._data_set(locate("az://lake/in/a.csv")) == (expected.get_namespace(), expected.get_name())


@pytest.mark.parametrize(
    ("address", "namespace", "name"),
    [
        (
            "postgresql://ann@db:5432/shop?table=public.a%20b&sslmode=require",
            "postgres://db:5432",
            "shop.public.a b",
        ),
        ("delta:s3://lake/priced", "s3://lake", "priced"),
        ("iceberg:lake/motor.priced", "iceberg://lake", "motor.priced"),
        ("duckdb:/data/w.duckdb?table=priced", "duckdb:///data/w.duckdb", "priced"),
    ],
)
def test_a_table_is_a_data_set(address, namespace, name):
    assert lineage._data_set(address) == (namespace, name)
