"""The file: plain Parquet to other tools, and never other numbers after damage."""

import hashlib
import json
import math
import pickle
import random
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import scalebook as sb
import scalebook_schemas as schemas
from scalebook.artifact import conversion
from scalebook.artifact.artifact import Artifact
from scalebook.design.effects import original_slopes
from support import motor_job, write


@pytest.fixture
def artifact():
    made = sb.fit(motor_job())
    made.save("a.parquet")
    return made


def rewrite(table=None, **manifest):
    footer = json.loads(pl.read_parquet_metadata("a.parquet")["scalebook"]) | manifest
    (pl.read_parquet("a.parquet") if table is None else table).write_parquet(
        "a.parquet", metadata={"scalebook": json.dumps(footer)}
    )


def test_other_tools_read_it_as_a_table(artifact):
    table = duckdb.sql("FROM 'a.parquet'")
    assert table.columns[:5] == ["position", "feature", "role", "center", "scale"]
    assert table.fetchall() == artifact.constants.rows()
    assert artifact.constants["feature"].to_list() == [
        "age",
        "mileage",
        "region=north",
        "region=south",
        "cost",
    ]
    assert (
        artifact.manifest.sources[0].sha256
        == hashlib.sha256(Path("policies.parquet").read_bytes()).hexdigest()
    )


def test_the_id_is_of_values_not_of_bytes(artifact):
    before = Path("a.parquet").read_bytes()
    rewrite()
    assert Path("a.parquet").read_bytes() != before
    assert sb.load("a.parquet") == artifact == pickle.loads(pickle.dumps(artifact))


def test_a_new_config_key_with_a_default_changes_no_id(artifact, monkeypatch):
    class Later(sb.Config):
        new_key: int = 7

    monkeypatch.setattr("scalebook.artifact.storing.Config", Later)
    refitted = sb.fit(Later.load("job.toml"))
    assert refitted.manifest.config["new_key"] == sb.load("a.parquet").config.new_key == 7
    assert refitted.id == sb.load("a.parquet").id == artifact.id
    assert sb.fit(Later.load(motor_job(new_key=8))).id != artifact.id


def test_it_cannot_be_changed_in_memory(artifact):
    artifact.constants[0, "scale"] = 5.0
    assert artifact.constants.equals(sb.load("a.parquet").constants)
    with pytest.raises(AttributeError):
        artifact.id = "other"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.with_columns(pl.col("center") * (1 + 2e-16)), "has been altered"),
        (lambda table: table.reverse(), "positions count up"),
        (lambda table: table.drop("unit"), "unit breaks the rule 'present'"),
        (lambda table: table.with_columns(extra=1), "extra breaks the rule 'no other column'"),
        (lambda table: table[table.columns[::-1]], "breaks the rule 'in order'"),
        (
            lambda table: table.with_columns(pl.col("scale").cast(pl.Float32)),
            "scale breaks the rule 'of its type'",
        ),
        (lambda table: table.with_columns(feature=pl.lit("age")), "uniqueness"),
        (lambda table: table.clear(), "is not empty"),
    ],
)
def test_an_edited_table(artifact, change, message):
    rewrite(change(artifact.constants))
    with pytest.raises(sb.IntegrityError, match=message):
        sb.load("a.parquet")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parent": "0" * 64}, "altered"),
        ({"libraries": {}}, "altered"),
        ({"format_version": 4}, "Upgrade scalebook"),
    ],
)
@pytest.mark.usefixtures("artifact")
def test_an_edited_manifest(cli, change, message):
    rewrite(**change)
    assert message in cli("show", "a.parquet", status=4).err


@pytest.mark.parametrize("scale", [0, -1, math.nan, None, math.inf])
def test_a_bad_scale_is_refused_even_with_pandera_switched_off(artifact, scale):
    from pandera.config import ValidationDepth, config_context

    table = artifact.constants.with_columns(pl.col("scale").shift(1, fill_value=scale))
    rewrite(table)
    with config_context(validation_enabled=False, validation_depth=ValidationDepth.SCHEMA_ONLY):
        for attempt in (lambda: sb.load("a.parquet"), lambda: Artifact.sealed(table, artifact.manifest)):
            with pytest.raises(sb.IntegrityError, match=r"scale in row 1 breaks .*\(feature age\)"):
                attempt()
        with pytest.raises(schemas.SchemaBreachError):
            schemas.enforce(schemas.ARTIFACT, table.lazy())


def test_panderas_environment_switches_do_not_reach_the_schemas(artifact, process):
    rewrite(artifact.constants.with_columns(scale=0.0))
    ran = process(
        "show", "a.parquet", PANDERA_VALIDATION_ENABLED="False", PANDERA_VALIDATION_DEPTH="SCHEMA_ONLY"
    )
    assert ran.returncode == 4
    assert "scale in row 1 breaks the rule 'positive'" in ran.stderr


def test_flips_and_truncations_never_give_other_numbers(artifact, capfd):
    whole, chance, refused = Path("a.parquet").read_bytes(), random.Random(0), 0
    for attempt in range(600):
        damaged = bytearray(whole if attempt % 6 else whole[: chance.randrange(len(whole))])
        if attempt % 6:
            damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        try:
            loaded = sb.load(write("damaged.parquet", bytes(damaged)))
        except sb.IntegrityError:
            refused += 1
        else:  # The flip was in a statistic or a name that no reader uses.
            assert loaded.constants.equals(artifact.constants)
            assert loaded.footer == artifact.footer
    assert refused > 400
    assert capfd.readouterr().err == ""


@pytest.mark.usefixtures("artifact")
def test_other_files_are_not_artifacts(cli):
    assert "Name the artifact first" in cli("show", "policies.parquet", status=2).err
    assert "is not an artifact" in cli("show", "job.toml", status=2).err
    assert "No such file" in cli("show", "absent.parquet", status=6).err


def test_the_conversion_check_catches_a_wrong_intercept(artifact):
    model, predictors = artifact.model, artifact.constants.filter(role="predictor")
    standardized = (model.intercept, np.array(artifact.design.model.slopes))
    wrong = (model.original_intercept + 1e-6, original_slopes(artifact.design))
    with pytest.raises(sb.DataError, match="does not survive conversion"):
        conversion.conversion_error(predictors, artifact.design.response_constants, standardized, wrong)
