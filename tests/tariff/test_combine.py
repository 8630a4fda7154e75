"""A tariff is the product of its models, loaded, bounded and overridden."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebook as sb
from portfolios import EVERY_STEP, claims, designs, tariff_of
from scalebook.artifact.conversion import with_equation
from scalebook.audit.recompute import recompute
from scalebook.parallel.threads import Execution
from scalebook.store.archive import Archive
from support import fit, ledger, write, write_config

ROWS, NEW = claims(2000), claims(300, 1)
COUNTS = {"target": "claims", "exposure": "years", "model": {"family": "poisson", "penalty": 0.001}}
COSTS = {"target": "cost", "weight": "claims", "model": {"family": "gamma", "penalty": 0.001}}
PLAIN = {"numeric": ["debt"], "categorical": ["region"]}


def predicted(artifact, rows=NEW):
    return artifact.predict(rows, accept=True)["prediction"].to_numpy()


def or_refused(artifact, record):
    try:
        return artifact.predict_record(record)
    except sb.DataError:
        return None


def test_a_column_keeps_its_own_markers_if_the_models_that_read_it_agree():
    marked = {"reading": {"missing_in": {"debt": [999]}}, "missing": "mean"}
    frequency = fit(ROWS, **PLAIN, **COUNTS, **marked)
    tariff = tariff_of(frequency, fit(ROWS, numeric=["power"], **COSTS))
    record = NEW.row(0, named=True)
    assert tariff.predict_record(record | {"debt": 999}) == tariff.predict_record(record | {"debt": None})
    with pytest.raises(sb.ConfigError, match=r"data\.missing_in\.debt"):
        tariff_of(frequency, fit(ROWS, **PLAIN, **COSTS))


@given(designs(), designs(), st.integers(1, 99))
def test_any_two_designs_multiply(first, second, seed):
    frequency, severity = fit(ROWS, **first, **COUNTS), fit(ROWS, **second, **COSTS)
    rows = claims(60, seed)
    expected = 1.25 * predicted(frequency, rows) * predicted(severity, rows)
    assert predicted(tariff_of(frequency, severity, loading=1.25), rows) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("missing", ["mean", "median"])
def test_shapes_and_pairs_multiply_into_one_table_each(missing):
    rows = claims(6000).with_columns(
        pl.col("claims", "cost")
        * (1 + 3 * ((pl.col("age") > 50) & (pl.col("region") == "city")).fill_null(False))
    )
    columns = {"numeric": ["age", "mileage"], "categorical": ["region", "brand"], "missing": missing}
    shaped = {"shape": "smooth", "pairs": 1}
    frequency = fit(rows, **columns, unseen="other", **COUNTS | {"model": {"family": "poisson"} | shaped})
    severity = fit(rows, **columns, unseen="other", **COSTS | {"model": {"family": "gamma"} | shaped})
    tariff = tariff_of(frequency, severity)
    assert [factor.name for factor in tariff.design.factors] == [
        "age",
        "mileage",
        "region",
        "brand",
        "age:region",
    ]
    assert predicted(tariff) == pytest.approx(predicted(frequency) * predicted(severity), rel=1e-12)


POLICIES = [{}, {"unseen": "reference"}, {"pool_below": 30}, {"pool_below": 30, "unseen": "other"}]


@pytest.mark.parametrize("missing", ["error", "mean"])
@pytest.mark.parametrize("second", POLICIES)
@pytest.mark.parametrize("first", POLICIES)
def test_a_level_is_priced_as_each_model_would_or_refused_if_either_would(first, second, missing):
    rows = ROWS.filter((pl.col("brand") != "b15") | (pl.col("claims") == 0))
    if missing == "mean":
        rows = rows.with_columns(brand=pl.when(pl.col("id") % 40 > 0).then("brand"))
    columns = {"categorical": ["brand"], "missing": missing}
    frequency = fit(rows, features={"brand": first}, **columns, **COUNTS)
    severity = fit(rows, features={"brand": second}, reference={"brand": "b1"}, **columns, **COSTS)
    tariff = tariff_of(frequency, severity)
    for brand in [*ROWS["brand"].unique(), "new", "B1", " b2", "20.0", None]:
        record = {"brand": brand, "years": 0.5}
        parts = [or_refused(model, record) for model in (frequency, severity)]
        assert or_refused(tariff, record) == (None if None in parts else pytest.approx(np.prod(parts))), brand


def test_what_a_function_beneath_bands_refuses_stays_refused():
    logged = {"power": {"function": "log", "bands": [4, 4.5]}}
    frequency = fit(
        ROWS, numeric=["power"], features={"power": {"bands": [-5.0, 70]}}, constant="drop", **COUNTS
    )
    tariff = tariff_of(frequency, fit(ROWS, numeric=["power"], features=logged, **COSTS))
    assert tariff.design.factors[0].code.edges[-3:] == pytest.approx([np.exp(4), 70, np.exp(4.5)], rel=1e-15)
    assert or_refused(tariff, {"power": 0, "years": 1}) is None


def test_bounds_are_for_an_exposure_of_one_and_explain_adds_up():
    frequency, severity = fit(ROWS, **PLAIN, **COUNTS), fit(ROWS, **PLAIN, **COSTS)
    rates = 1.1 * predicted(frequency, NEW.with_columns(years=1)) * predicted(severity)
    low, high = np.quantile(rates, [0.2, 0.8]).round().tolist()
    tariff = tariff_of(frequency, severity, loading=1.1, minimum=low, maximum=high, target="amount")
    expected = NEW["years"].to_numpy() * np.clip(rates, low, high)
    assert predicted(tariff) == pytest.approx(expected, rel=1e-12)
    assert predicted(tariff, NEW.with_columns(years=1)).min() == low
    parts = tariff.explain(NEW)
    assert parts.columns == ["(Intercept)", "debt", "region", "(Bounds)", "years"]
    assert np.exp(parts.sum_horizontal().to_numpy()) == pytest.approx(expected, rel=1e-12)
    scores = tariff.evaluate(NEW)
    assert (scores["fitted"], scores["observed"]) == pytest.approx((expected.sum(), NEW["amount"].sum()))


def test_without_a_target_the_outcome_is_the_count_times_the_average_cost():
    tariff = tariff_of(fit(ROWS, **PLAIN, **COSTS), fit(ROWS, **PLAIN, **COUNTS))
    rows = NEW.with_columns(cost=pl.when(pl.col("claims") > 0).then("cost"), today=70 * pl.col("years"))
    scores = tariff.evaluate(rows, against="today")
    assert (scores["rows"], scores["missing_target"]) == (len(rows), 0)
    assert scores["observed"] == pytest.approx((NEW["claims"] * NEW["cost"]).sum())
    assert scores["fitted"] == pytest.approx(predicted(tariff).sum())


def test_an_exposure_that_is_also_a_feature_gets_a_warning(logged):
    models = fit(ROWS, **PLAIN, **COUNTS), fit(ROWS, numeric=["years"], **COSTS)
    assert predicted(tariff_of(*models)) == pytest.approx(predicted(models[0]) * predicted(models[1]))
    assert "years is the exposure and also a model's feature" in logged()


def test_an_offset_is_outside_the_bounds():
    rows = ROWS.with_columns(log_years=pl.col("years").log())
    frequency = fit(rows, **PLAIN, **COUNTS | {"exposure": None, "offset": "log_years"})
    assert predicted(tariff_of(frequency, minimum=50), rows) == pytest.approx(50 * rows["years"].to_numpy())


@pytest.mark.parametrize("bounds", [{}, {"minimum": 45, "maximum": 110}])
def test_an_override_sets_the_combined_relativity_and_rebalancing_keeps_the_total(bounds):
    models = fit(ROWS, **PLAIN, **COUNTS), fit(ROWS, reference={"region": "south"}, **PLAIN, **COSTS)
    overrides = {"region": {"North": 1.1, "city": 1.0}}
    plain, free = tariff_of(*models, **bounds), tariff_of(*models, overrides=overrides)
    city, north, south = predicted(
        free, pl.DataFrame({"region": ["city", "north", "south"], "debt": 5, "years": 1})
    )
    assert north / city == pytest.approx(1.1, rel=1e-12)
    assert south == pytest.approx(
        tariff_of(*models).predict_record({"region": "south", "debt": 5, "years": 1})
    )
    balanced = tariff_of(*models, overrides=overrides, rebalance=write("book.parquet", NEW), **bounds)
    assert predicted(balanced).sum() == pytest.approx(predicted(plain).sum(), rel=1e-12)
    record, is_north = balanced.manifest.tariff.overrides[0], (NEW["region"] == "north").to_numpy()
    assert (record.level, record.reference, record.rows) == ("north", "city", is_north.sum())
    assert record.total_before == pytest.approx(predicted(plain)[is_north].sum(), rel=1e-12)
    assert record.total_after == pytest.approx(predicted(balanced)[is_north].sum(), rel=1e-12)
    assert record.total_after > 1.1 * record.total_before


def test_a_band_can_be_overridden():
    frequency = fit(ROWS, numeric=["power"], features={"power": {"bands": [70]}}, **COUNTS)
    tariff = tariff_of(frequency, overrides={"power": {"[70,inf)": 2}})
    low, high = predicted(tariff, pl.DataFrame({"power": [69, 70], "years": 1}))
    assert high / low == pytest.approx(2)


def other(**changes):
    return lambda: fit(ROWS, **PLAIN | COSTS | changes)


REFUSALS = {
    "has the logit link": (other(target="lapsed", model={"family": "binomial"}), {}),
    "has the identity link": (other(model={"penalty": 0}), {}),
    "only scales": (other(model=None), {}),
    "one exposure or offset, and the models have 2": (other(exposure="years"), {}),
    "read size in different ways: as a number in .*; as levels in": (other(categorical=["size"]), {}),
    r"data.missing_values is \[\] in .*\[-200": (other(reading={"missing_values": [-200]}), {}),
    "read size in different ways.* derived": (
        lambda: fit(ROWS.drop("size"), numeric=["size"], derived={"size": "power / 2"}, **COSTS),
        {},
    ),
    "read claims in different ways: as the target": (other(numeric=["claims"], weight=None), {}),
    "another spelling of the level": (
        lambda: fit(ROWS.with_columns(pl.col("region").str.to_uppercase()), **PLAIN, **COSTS),
        {},
    ),
    "names 'west', and there is no such level": (other(), {"overrides": {"region": {"west": 1.1}}}),
    "names fuel, and no model has": (other(), {"overrides": {"fuel": {"diesel": 1.1}}}),
    "which is the reference level": (other(), {"overrides": {"region": {"city": 1.1}}}),
    "no one relativity": (
        other(interactions=[["debt", "region"]]),
        {"overrides": {"region": {"north": 1.1}}},
    ),
    "overrides.region.north is 0": (other(), {"overrides": {"region": {"north": 0}}}),
    "the minimum, 200, is above the maximum, 100": (other(), {"minimum": 200, "maximum": 100}),
    "nearest known key is loading": (other(), {"load": 1.1}),
    "cannot|no such|not exist|no file": (other(), {"rebalance": "nowhere.parquet"}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_gives_its_cause_and_writes_no_tariff(cause):
    second, terms = REFUSALS[cause]
    frequency = fit(ROWS, **PLAIN | {"numeric": ["size"]}, **COUNTS)
    with pytest.raises(sb.ScalebookError, match=cause):
        tariff_of(frequency, second(), **terms)
    assert not Path("tariff.parquet").exists()


@pytest.fixture
def priced(cli, monkeypatch):
    """A store with two models and their tariff, which has priced a file."""
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    write("policies.csv", ROWS)
    shared = {"data": {"source": "policies.csv"}, "split": {"method": "key", "key": "id"}}
    for name, roles in (("frequency", COUNTS), ("severity", COSTS)):
        columns = PLAIN | {key: value for key, value in roles.items() if key != "model"}
        cli("fit", write_config(f"{name}.toml", columns=columns, model=roles["model"], **shared))
    terms = {
        "models": ["frequency@latest", "severity@latest"],
        "loading": 1.25,
        "minimum": 60,
        "target": "amount",
    }
    terms |= {"rebalance": "policies.csv", "overrides": {"region": {"north": 0.9}}}
    made = cli("combine", write_config("tariff.toml", name="premium", tariff=terms))
    assert "region=north is 0.9 against city, where the models give" in made.out
    cli("promote", "premium@latest", "production")
    cli("predict", "premium@production", write("today.csv", NEW), "-o", "priced.csv")


@pytest.mark.usefixtures("priced")
def test_trace_leads_to_the_tariff_its_overrides_and_the_models_training_rows(cli):
    traced = cli("trace", "priced.csv", "--json").json
    assert traced["artifact"] == sb.load("premium@production").id
    assert traced["made"]["tariff"] == traced["tariff"]
    assert [(override["level"], override["relativity"]) for override in traced["tariff"]["overrides"]] == [
        ("north", 0.9)
    ]
    for model, name in zip(traced["models"], ("frequency", "severity"), strict=True):
        fitted = sb.show(f"{name}@latest")
        assert (model["id"], model["rows"], model["sources"]) == (
            fitted["id"],
            fitted["rows"],
            fitted["sources"],
        )
        assert model["made"]["action"] == "fit"
    text = cli("trace", "priced.csv").out
    assert all(
        words in text for words in ("region=north is 0.9", "The model severity", "policies.csv, SHA-256")
    )


@pytest.mark.usefixtures("priced")
def test_every_command_takes_a_tariff(cli):
    first = sb.load("premium@latest")
    assert cli("combine", "tariff.toml", "--json").json["id"] == first.id
    cli("combine", "tariff.toml", "--set", "tariff.loading=1.5", "--set", "tariff.minimum=72")
    assert ledger()[-1]["set"] == {"tariff.loading": 1.5, "tariff.minimum": 72}
    moved = cli("diff", "premium@production", "premium@latest", "--data", "today.csv", "--json").json
    assert moved["predictions"]["change"] == pytest.approx(0.2)
    assert "tariff.loading" in [setting["setting"] for setting in moved["settings"]]
    cli("promote", "premium@latest", "production", "--check", "today.csv", "--accept")
    for verb in ("transform", "explain"):
        cli(verb, "premium@latest", "today.csv", "-o", f"{verb}.parquet")
    for verb in ("drift", "evaluate"):
        cli(verb, "premium@latest", "today.csv")
    for name in ("page.html", "book.xlsx", "notes.md", "terms.csv"):
        cli("report", "premium@latest", "-o", name)
    assert "region=north is 0.9" in Path("page.html").read_text("utf-8")
    assert "tariff of frequency" in cli("show", "premium@latest").out
    assert "combine" in cli("log").out
    results = [
        check["result"]
        for check in cli("verify", "premium@latest", "--recompute", "--json").json["recomputed"]
    ]
    assert [result[:8] for result in results] == ["the same"] * 3


@pytest.mark.usefixtures("priced")
def test_a_tariff_that_does_not_follow_from_its_terms_fails_a_recomputation(cli):
    tariff = sb.load("premium@latest")
    facts = tariff.model.model_dump(exclude={"intercept", "original_intercept", "conversion_error"})
    slopes = np.array(tariff.design.model.slopes)
    sb.Artifact.sealed(*with_equation(tariff.constants, tariff.manifest, 4.5, slopes, **facts)).save(
        "a.parquet"
    )
    with pytest.raises(sb.IntegrityError, match="does not follow from its models"):
        recompute(Archive("store"), sb.load("a.parquet"), Execution())


def test_a_column_of_the_smaller_model_alone_does_not_drift():
    rows = claims(6000).with_columns(claims=pl.col("claims") * (pl.col("id") % 4 == 0))
    severity = fit(rows, **EVERY_STEP | {"reading": None}, **COSTS)
    report = tariff_of(fit(rows, **PLAIN, **COUNTS), severity).drift(claims(3000, 1))
    assert not report.severe
    assert max(abs(column.missing_change) for column in report.columns) < 0.03


def test_a_tariff_prints_no_condition_of_its_own(cli):
    chosen = {"source": write("rows.parquet", ROWS), "where": "years > 0.3"}
    columns = PLAIN | {"target": "claims", "exposure": "years"}
    config = sb.Config(
        data=chosen,
        split={"method": "none"},
        columns=columns,
        scaling={"missing": "mean"},
        model=COUNTS["model"],
    )
    tariff_of(sb.fit(config, output="frequency.parquet")).save("tariff.parquet")
    assert "years > 0.3 (" in cli("show", "frequency.parquet").out
    assert "left out" not in cli("show", "tariff.parquet").out


def test_running_a_tariff_points_to_combine(cli):
    config = write("tariff.toml", '[tariff]\nmodels = ["frequency@latest"]\n')
    assert "scalebook combine tariff.toml" in cli("run", config, status=2).err
