"""A table has one address, which holds no secret."""

import sys
from pathlib import Path

import pytest

from scalebook.errors import ConfigError
from scalebook.tables.addresses import refuse_credentials, table_at
from support import package

SERVER = "postgresql://me@127.0.0.1:5432/db"


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("delta:a/../lake/", "delta:/jobs/lake"),
        ("delta:s3://lake/t/", "delta:s3://lake/t"),
        ("delta:s3://lake/at=01:02/me@home", "delta:s3://lake/at=01:02/me@home"),
        ("iceberg:lake/a.b.t", "iceberg:lake/a.b.t"),
        ("duckdb:w.duckdb?table=main.Rows", "duckdb:/jobs/w.duckdb?table=rows"),
        ('duckdb:/w.duckdb?table=s."a.b c"', "duckdb:/w.duckdb?table=s.%22a.b%20c%22"),
        ("postgres://me@127.0.0.1/db?table=Rows", f"{SERVER}?table=public.Rows"),
        (f"{SERVER}?sslmode=disable&table=s.a@b", f"{SERVER}?table=s.a%40b&sslmode=disable"),
        ("postgresql:///db?table=s.t&user=me", f"{SERVER}?table=s.t"),
    ],
)
def test_an_address_has_one_spelling(written, canonical, monkeypatch):
    if written.startswith("postgres"):
        package("adbc_driver_postgresql")
    monkeypatch.setenv("PGHOST", "127.0.0.1")
    monkeypatch.delenv("PGPORT", raising=False)
    assert table_at(written, Path("/jobs")).address == canonical
    assert table_at(canonical, Path("/elsewhere")).address == canonical


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:dummy@127.0.0.1/db?table=t",
        "postgresql://me:12/dummy?#@127.0.0.1/db?table=t",
        "postgresql://me@corp:dummy@127.0.0.1/db?table=t",
        f"{SERVER}?table=t&password=dummy",
        f"{SERVER}?table=t&%70assword=dummy",
        f"{SERVER}?sslpassword=dummy&table=t",
        "delta:s3://id:dummy@lake/t",
    ],
)
def test_a_password_is_refused_and_not_repeated(address):
    for check in (refuse_credentials, lambda address: table_at(address, Path())):
        with pytest.raises(ConfigError, match="holds a password") as raised:
            check(address)
        assert "dummy" not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "delta:",
        "iceberg:lake/t",
        "duckdb:w.duckdb",
        "duckdb:w.duckdb?table=a.b.c",
        "duckdb:s3://lake/w.duckdb?table=t",
        SERVER,
        "postgresql://me@127.0.0.1:port/db?table=t",
    ],
)
def test_a_malformed_address_is_shown_its_form(address):
    with pytest.raises(ConfigError, match="Write it as"):
        table_at(address, Path())


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "scalebook.tables.duckdb", raising=False)
    with pytest.raises(ConfigError, match=r"pip install .*\[duckdb\]"):
        table_at("duckdb:w.duckdb?table=t", Path())
