"""Promotions are checked and dated, and a bad one can be undone."""

from datetime import UTC, date, datetime, timedelta, timezone
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from portfolios import claims
from support import fit, ledger, policies, write, write_key


def in_force(project, *options, status=0):
    return project("show", "motor@production", "--json", *options, status=status).json.get("id")


def simple(factor=1.0, rows=None, **settings):
    rows = (policies() if rows is None else rows).with_columns(pl.col("cost") * factor)
    return fit(rows, numeric=["age", "mileage"], target="cost", model={"penalty": 0}, **settings)


@pytest.fixture
def store():
    return sb.Store("store")


@pytest.mark.parametrize("key", [None, "", "theirs"])
def test_a_promotion_that_jobs_would_refuse_is_refused_first(project, monkeypatch, key):
    a, b = project.fit(), project.fit("b", 1.1)
    project("promote", a, "production")
    project("promote", b, "production")
    before = project.files("store")
    if key is None:
        monkeypatch.delenv("SCALEBOOK_SIGNING_KEY")
    else:
        monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", key and write_key(key))
    if key == "":
        monkeypatch.delenv("SCALEBOOK_TRUST")
    project("promote", a, "production", status=2)
    project("rollback", "motor@production", status=2)
    assert project.files("store") == before


def test_a_model_that_is_ten_times_off_needs_accepting(project):
    a, bad = project.fit(), project.fit("bad", 10)
    project("promote", a, "production")
    assert "the mean prediction is" in project("promote", bad, "production", status=5).err
    assert in_force(project) == a
    project("promote", bad, "production", "--accept")
    assert in_force(project) == bad
    assert "ACCEPTED" in project("log").out


def test_what_counts_as_ten_times_off(store):
    def is_refused(incumbent, challenger):
        store.promote(incumbent, "production", accept=True)
        try:
            return not store.promote(challenger, "production")
        except sb.DriftError:
            return True

    def centered(seed):
        return policies(seed=seed).with_columns(pl.col("cost", "age") - pl.col("cost", "age").mean() + seed)

    plain = simple()
    assert is_refused(plain, simple(0.1))
    assert is_refused(plain, simple(rows=policies(seed=1).with_columns(pl.col("mileage") / 1000)))
    assert is_refused(plain, plain.with_coefficients({"(Intercept)": 9000}, absent_as_zero=True))
    assert is_refused(simple(rows=centered(0)), simple(100, centered(0)))
    assert not is_refused(plain, simple(3))
    assert not is_refused(plain, simple(response="standardized", features={"mileage": {"function": "log"}}))
    assert not is_refused(simple(rows=centered(0)), simple(rows=centered(1)))
    counts = {
        "numeric": ["age"],
        "target": "claims",
        "missing": "mean",
        "exposure": "years",
        "model": {"family": "poisson"},
    }
    counts["model"]["penalty"] = 0
    rates = fit(claims(), **counts)
    assert is_refused(rates, fit(claims().with_columns(pl.col("claims") * 10), **counts))
    assert not is_refused(rates, fit(claims(seed=5), **counts))


def test_a_check_records_its_evidence_either_way(project):
    a, worse, alike = project.fit(), project.fit("worse", 1.2), project.fit("alike", 1.0001)
    rows = policies(500, 9)
    project.put("recent.csv", rows)
    check = ["production", "--check", project / "recent.csv", "--json"]
    assert project("promote", a, *check).json["check"]["incumbent"] is None
    evidence = project("promote", worse, *check, status=5).json["check"]
    old, new = (
        (sb.load(side, store=project.store).predict(rows)["prediction"] - rows["cost"]).to_numpy() ** 2
        for side in (a, worse)
    )
    figures = [evidence[key] for key in ("incumbent_deviance", "challenger_deviance", "standard_error")]
    np.testing.assert_allclose(figures, [old.mean(), new.mean(), (new - old).std(ddof=1) / np.sqrt(500)])
    assert in_force(project) == a
    project("promote", alike, *check)
    refused, promoted = project.store.log()["entries"][-2:]
    assert (refused["check"], promoted["check"]["is_worse"]) == (evidence, False)
    assert refused["inputs"][0]["sha256"] == promoted["inputs"][0]["sha256"] is not None
    project("promote", worse, *check, "--accept")
    assert in_force(project) == worse


def test_a_check_is_decided_at_two_standard_errors(store):
    rows, verdicts = policies(300, 4), set()
    for factor in np.linspace(1, 1.04, 9):
        store.promote(simple(), "production")
        try:
            check = store.promote(simple(factor), "production", check=rows)["check"]
        except sb.DriftError as error:
            check = error.details["check"]
            assert check["difference"] > 2 * check["standard_error"]
        else:
            assert check["difference"] <= 2 * check["standard_error"]
        verdicts.add(check["is_worse"])
    assert verdicts == {False, True}


@pytest.mark.parametrize("model", [{"family": "poisson"}, {"family": "tweedie", "power": 1.5}])
def test_a_checks_deviances_are_those_of_evaluate(store, model):
    roles = {
        "target": "claims",
        "missing": "mean",
        "exposure": "years",
        "weight": "w",
        "model": model | {"penalty": 0},
    }
    old, new = (fit(claims(), numeric=numeric, **roles) for numeric in (["age"], ["age", "power"]))
    store.promote(old, "production")
    rows = claims(seed=3)
    check = store.promote(new, "production", check=rows, accept=True)["check"]
    assert check["incumbent_deviance"] == pytest.approx(old.evaluate(rows)["deviance"])
    assert check["challenger_deviance"] == pytest.approx(new.evaluate(rows)["deviance"])


def test_a_check_lets_a_better_model_through_and_compares_like_with_like(store):
    store.promote(simple(10, policies().with_columns(pl.col("mileage") * 1000)), "production")
    assert store.promote(simple(), "production", check=policies(seed=2))["check"]["difference"] < 0
    other = fit(policies(), numeric=["age"], target="mileage", model={"penalty": 0})
    with pytest.raises(sb.ConfigError, match="same target"):
        store.promote(other, "production", check=policies(seed=2))
    with pytest.raises(sb.DataError):
        store.promote(simple(), "production", check=policies(seed=2).drop("cost"))


def test_an_alias_resolves_as_of_a_time(project):
    a, b, c, future = (project.fit(name, 1 + number / 10) for number, name in enumerate("abcd"))
    project("promote", a, "production", "--effective", "2026-01-01")
    project("promote", c, "production", "--effective", "2026-03-01T12:00+02:00")
    assert (
        "only until 2026-03-01 10:00" in project("promote", b, "production", "--effective", "2026-02-01").err
    )
    project("promote", future, "production", "--effective", "2999-01-01")
    expected = {
        "2026-01-01": a,
        "2026-02-01T00:30+01:00": a,
        "2026-03-01": b,
        "2026-03-01T09:59:59": b,
        "2026-03-01T10:00Z": c,
        "3000-01-01": future,
    }
    assert {time: in_force(project, "--as-of", time) for time in expected} == expected
    assert in_force(project) == project.store.status()["aliases"]["motor@production"] == c
    west = datetime(2026, 1, 31, 20, tzinfo=timezone(timedelta(hours=-5)))
    for time, artifact in ((west, b), (date(2026, 1, 31), a)):
        assert sb.load("motor@production", store=project.store, as_of=time).id == artifact
    assert project.store.diff("motor@production", c, as_of="2026-01-05")["a"] == a
    log = project("log", "--artifact", "motor@production", "--as-of", "2026-02-02").out
    assert "effective 2026-02-01 00:00:00 UTC" in log
    assert datetime.now(UTC).strftime("%Y-%m") in log


def test_a_time_that_makes_no_sense_changes_nothing(project):
    a = project.fit()
    project("promote", a, "production", "--effective", "2026-01-02")
    project.deliver(1, 2)
    before = project.files()
    assert "is not a date" in project("promote", a, "production", "--effective", "soon", status=2).err
    assert "no earlier artifact" in project("rollback", "motor@production", status=2).err
    for alias in ("production", "motor@latest", "motor@absent"):
        project("rollback", alias, status=2)
    for options, message in (
        (["--as-of", "31/01/2026"], "is not a date"),
        (["--as-of", ""], "is not a date"),
        (["--as-of", "2026-01-01"], "first in force from 2026-01-02"),
        (["--as-of-key", "day", "--run-id", "1"], "named no artifact at 2026-01-01"),
        (["--as-of-key", "month"], "has the keys day"),
        (["--as-of-key", "day", "--as-of", "2026-05-05"], "each give a time"),
    ):
        assert message in project.night(*options, status=2)["error"]["message"]
    project("predict", a, project / "in", "-o", project / "priced", "--as-of", "2026-02-02", status=2)
    assert project.files() == before


def test_each_partition_gets_the_artifact_of_its_date_and_then_keeps_it(project):
    a, b = project.fit(), project.fit("b", 2)
    project("promote", a, "production", "--effective", "2026-01-01")
    project("promote", b, "production", "--effective", "2026-01-03")
    project.deliver(1, 2, 3)
    assert project.night("--as-of-key", "day")["warnings"] == []

    def check_priced_by(*artifacts):
        for day, artifact in enumerate(artifacts, 1):
            expected = sb.load(artifact, store=project.store).predict(policies(30, day))["prediction"]
            assert project.prices(day).equals(expected)
            assert (
                project.store.trace(project / f"priced/day=2026-01-0{day}/a.parquet")["artifact"] == artifact
            )

    check_priced_by(a, a, b)
    printed = project(
        "predict", "motor@production", project / "in", "-o", project / "b", "--as-of-key", "day"
    )
    assert f"{a[:12]} for 2 partitions" in printed.out
    traced = project("trace", project / "priced/day=2026-01-01/a.parquet").out
    assert "as of each partition's day" in traced
    assert "effective 2026-01-01 00:00:00 UTC: promote at" in traced
    project("promote", b, "production", "--effective", "2026-01-02")
    assert project.night("--as-of-key", "day")["partitions"]["written"] == 0
    check_priced_by(a, a, b)
    assert project.night("--as-of-key", "day", "--backfill")["partitions"]["written"] == 1
    check_priced_by(a, b, b)
    project("verify", "--outputs")


def test_a_bad_promotion_is_rolled_back_and_repaired(project):
    oldest, good, bad = project.fit("oldest", 0.9), project.fit(), project.fit("bad", 3)
    for days, artifact in (([1], oldest), ([2], good), ([3, 4, 5], bad)):
        project("promote", artifact, "production")
        project.deliver(*days)
        project.night()
    rolled = project("rollback", "motor@production", "--note", "too dear", "--json").json
    assert (rolled["artifact"], rolled["previous"], in_force(project)) == (good, bad, good)
    days = [f"day=2026-01-0{day}" for day in (3, 4, 5)]
    assert rolled["issued"] == [{"output": project / "priced", "partitions": days}]
    assert "WITHDRAWN" in project("trace", project / f"priced/{days[0]}/a.parquet").out
    first, wrong = project.prices(1), project.prices(4)
    project.remove(f"in/{days[0]}/a.parquet")
    repaired = project.night("--backfill-from", bad[:8])
    assert repaired["partitions"]["written"] == 2
    assert f"stay in 1 partition: {days[0]}" in repaired["warnings"][0]
    assert project.prices(1).equals(first)
    np.testing.assert_allclose(project.prices(4), wrong / 3, rtol=1e-3)
    assert project.store.status()["outputs"][0]["artifacts"] == {oldest: 1, good: 3, bad: 1}
    # A second rollback goes further back, and never to what the first withdrew.
    assert project.store.rollback("motor@production")["artifact"] == oldest
    project("rollback", "motor@production", status=2)
    project("verify", "--outputs", "--trust", "ours.pub")


def test_a_scheduled_promotion_waits_and_a_retry_does_not_follow_it(store, monkeypatch, logged):
    old, new, cancelled = simple(), simple(1.1), simple(1.2)
    store.promote(old, "production")
    for artifact in (cancelled, new):
        assert store.promote(artifact, "production", effective="2999-01-01")["in_force"] == old.id
    assert [move["artifact"] for move in store.status()["scheduled"]] == [new.id]

    def night(run_id):
        return sb.predict("scalebook@production", policies(), "out.csv", store=store, run_id=run_id)[
            "artifact"
        ]

    assert night("1") == old.id
    later = Mock(wraps=datetime, min=datetime.min, now=lambda zone: datetime(3000, 1, 1, tzinfo=zone))
    monkeypatch.setattr("scalebook.store.timeline.datetime", later)
    assert (night("1"), night("2")) == (old.id, new.id)
    assert store.rollback("scalebook@production")["artifact"] == old.id


def test_a_clock_that_is_behind_does_not_undo_a_promotion(store, monkeypatch):
    store.promote(simple(), "production", effective="2020-01-01")
    store.promote(simple(1.1), "production")
    monkeypatch.setattr(
        "scalebook.store.ledger.datetime", Mock(now=lambda zone: datetime(2021, 1, 1, tzinfo=zone))
    )
    store.promote(simple(1.2), "production")
    assert sb.load("scalebook@production", store=store) == simple(1.2)


def test_a_forged_promotion_is_not_followed_at_any_time(store, signed, monkeypatch):
    store.promote(simple(), "production", effective="2026-01-01")
    with monkeypatch.context() as forger:
        forger.delenv("SCALEBOOK_SIGNING_KEY")
        forger.delenv("SCALEBOOK_TRUST")
        store.promote(simple(2), "production", effective="2026-02-01")
    store.promote(simple(1.1), "production")
    assert sb.load("scalebook@production", store=store) == simple(1.1)
    with pytest.raises(sb.IntegrityError, match="entry 2, which moved it, is not signed"):
        sb.load("scalebook@production", store=store, as_of="2026-02-02")
    with pytest.raises(sb.IntegrityError, match="entry 2"):
        store.rollback("scalebook@production")
    assert ledger()[-1]["outcome"] == "refused"


def test_options_for_partitions_are_refused_for_one_file(cli, store):
    store.promote(simple(), "production")
    job = [
        "predict",
        "scalebook@production",
        write("in.csv", policies()),
        "-o",
        "out.csv",
        "--store",
        "store",
    ]
    for option in (["--as-of-key", "day"], ["--backfill-from", "scalebook@production"]):
        assert "is for a folder of partitions" in cli(*job, *option, status=2).err
