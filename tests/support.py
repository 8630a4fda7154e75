"""Builders that the tests share. All data made here is synthetic."""

import hashlib
import importlib.util
import json
import os
import shutil
import socket
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

import scalebook as sb

ROOT = Path(__file__).parent.parent
CASES = ROOT.parent / "shared" / "cases"
IS_THOROUGH = bool(os.environ.get("SCALEBOOK_TEST_EVERYTHING"))  # as in CI


def require(available, what):
    """Skip without something from outside the clone. CI has it all, and sets the variable that says so."""
    if not available:
        (pytest.fail if IS_THOROUGH else pytest.skip)(f"needs {what}")
    return available


def require_everything():
    """For a test that is too slow for the everyday command."""
    require(IS_THOROUGH, "SCALEBOOK_TEST_EVERYTHING=1, since it is slow")


def case(path):
    require(CASES.is_dir(), "the reference data in ../shared/cases")
    return CASES / path


def program(name):
    return require(shutil.which(name), f"the program {name}")


def package(name):
    require(importlib.util.find_spec(name), f"the package {name}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fit(data, *, split=None, model=None, reading=None, features=None, derived=None, workers=None, **settings):
    """Fit on a frame, a dict of columns or a path. Keywords go to [columns] or [scaling] by their names."""
    keys = sb.Config.model_fields["columns"].annotation.model_fields
    columns = {key: settings.pop(key) for key in keys if key in settings}
    is_path = isinstance(data, str | Path | list)
    if isinstance(data, dict):
        data = pl.DataFrame(data, strict=False)
    if "numeric" not in columns and "categorical" not in columns:
        columns["numeric"] = ["x"]
    config = sb.Config(
        data=({"source": data} if is_path else {}) | (reading or {}),
        derived=derived or {},
        split=split or {"method": "none"},
        columns=columns,
        scaling=settings,
        features=features or {},
        model=model,
    )
    return sb.fit(config, None if is_path else data, workers=workers)


def constants(artifact):
    return {row[0]: row[1:] for row in artifact.constants.select("feature", "center", "scale").rows()}


def original(artifact):
    return dict(artifact.coefficients().select("term", "original").rows())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, date) else json.dumps(value)


def write_config(path="job.toml", **sections):
    Path(path).write_text(
        "".join(f"{key} = {_toml(value)}\n" for key, value in sections.items() if value is not None)
    )
    return path


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.DataFrame):
        {".csv": content.write_csv, ".arrow": content.write_ipc}.get(path.suffix, content.write_parquet)(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def policies(rows=400, seed=0):
    random = np.random.default_rng(seed)
    age, mileage = random.integers(18, 80, rows), random.lognormal(9, 0.5, rows).round(1)
    region = random.choice(["city", "north", "south"], rows)
    cost = 500 - 3 * age + 0.02 * mileage + 80 * (region == "city") + random.normal(0, 30, rows)
    return pl.DataFrame(
        {"id": np.arange(rows) + seed * rows, "age": age, "mileage": mileage, "region": region, "cost": cost}
    )


def motor_job(source="policies.parquet", **sections):
    """Writes a config, and its data unless that exists."""
    if source == "policies.parquet" and not Path(source).exists():
        write(source, policies())
    defaults = {
        "name": "motor",
        "data": {"source": source},
        "split": {"method": "key", "key": "id"},
        "columns": {
            "numeric": ["age", "mileage"],
            "categorical": ["region"],
            "target": "cost",
            "units": {"age": "years", "cost": "EUR"},
        },
        "model": {"penalty": 0.01},
    }
    return write_config(**defaults | sections)


def key_words(key, seed=0):
    """The two numbers of the key hash, by hashlib."""
    digest = hashlib.sha256(f"{seed}:{key}".encode()).digest()
    return int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])


def snapshot(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def ledger(store="store"):
    return [json.loads(path.read_text()) for path in sorted(Path(store, "ledger").glob("*.json"))]


def write_key(name):
    """A new private key in NAME.pem, and its public key in NAME.pub. Gives the first."""
    key = Ed25519PrivateKey.generate()
    write(f"{name}.pub", key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return write(f"{name}.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def feast_python():
    """Feast pins older libraries, so it has an environment of its own."""
    return require(
        os.environ.get("SCALEBOOK_FEAST_PYTHON"), "SCALEBOOK_FEAST_PYTHON, a Python that has Feast"
    )
