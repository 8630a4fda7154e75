"""What a reviewer reads of a model: its scores, its rating table, and what a refit does to a portfolio."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn import metrics

import scalebook as sb
from portfolios import claims
from support import fit, motor_job, policies, write

RATED = {
    "numeric": ["age", "mileage"],
    "categorical": ["region", "brand"],
    "target": "claims",
    "exposure": "years",
    "features": {
        "age": {"bands": [25, 35, 60], "missing": "mean"},
        "mileage": {"function": "log", "missing": "median"},
        "brand": {"pool_below": 40, "unseen": "other"},
    },
    "model": {"family": "poisson", "penalty": 1e-3},
}


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("rows_at_a_time", [2**20, 100])
def test_scores_equal_scikit_learns(cli, monkeypatch, rows_at_a_time):
    monkeypatch.setattr("scalebook.scoring.ranking._ROWS_AT_A_TIME", rows_at_a_time)
    options = {"numeric": ["size"], "categorical": ["region"], "target": "lapsed", "weight": "w"}
    artifact, later = fit(claims(), model={"family": "binomial", "penalty": 0}, **options), claims(900, 1)
    artifact.save("a.parquet")
    scores = cli("evaluate", "a.parquet", write("later.csv", later), "--json").json
    y, w, chance = later["lapsed"], later["w"], artifact.predict(later)["prediction"]
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, chance, sample_weight=w), rel=1e-12)
    assert scores["deviance"] == pytest.approx(2 * metrics.log_loss(y, chance, sample_weight=w), rel=1e-12)
    assert (scores["observed"], scores["fitted"]) == pytest.approx((y.dot(w), chance.dot(w)), rel=1e-12)
    assert sum(decile["rows"] for decile in scores["by_decile"]) == 900
    by_level = later.group_by("region").agg((pl.col("lapsed") * pl.col("w")).sum())
    assert {totals["level"]: totals["observed"] for totals in scores["by_level"]} == pytest.approx(
        dict(by_level.rows())
    )
    assert scores["deviance"] == pytest.approx(artifact.evaluate(later)["deviance"], rel=1e-14)
    assert f"{scores['auc']:.4f}" in cli("evaluate", "a.parquet", "later.csv").out


def test_the_gini_index_is_that_of_the_lorenz_curve():
    artifact, later = fit(claims(), **RATED), claims(500, 1)
    rates = artifact.predict(later.with_columns(years=1.0))["prediction"]
    ranked = later.group_by(rates).agg(pl.col("years", "claims").sum()).sort("prediction")
    x, y = (np.append(0, ranked[name].cum_sum() / ranked[name].sum()) for name in ("years", "claims"))
    assert artifact.evaluate(later)["gini"] == pytest.approx(1 - 2 * np.trapezoid(y, x), rel=1e-12)


def test_a_difference_on_a_portfolio_has_a_common_base(cli):
    old, new = fit(claims(), **RATED), fit(claims(1500, 1), reference={"region": "south"}, **RATED)
    old.save("a.parquet")
    new.save("b.parquet")
    book = claims(400, 2)
    difference = cli("diff", "a.parquet", "b.parquet", "--data", write("book.csv", book), "--json").json
    before, after = (model.predict(book)["prediction"] for model in (old, new))
    moved = difference["predictions"]
    assert (moved["total_a"], moved["total_b"]) == pytest.approx((before.sum(), after.sum()))
    assert moved["histogram"][5]["rows"] == ((after / before - 1).abs() < 0.02).sum()
    assert moved["by_level"][5] | {"change": 0} == {
        "factor": "region",
        "level": "city",
        "rows": (book["region"] == "city").sum(),
        "total_a": pytest.approx(before.filter(book["region"] == "city").sum()),
        "total_b": pytest.approx(after.filter(book["region"] == "city").sum()),
        "change": 0,
    }
    south = next(row for row in difference["relativities"] if row["level"] == "south")
    record = book.row(0, named=True)
    ratio = new.predict_record(record | {"region": "south"}) / new.predict_record(record | {"region": "city"})
    assert (south["base"], south["b"]) == ("city", pytest.approx(ratio))
    assert "relativity B" in cli("diff", "a.parquet", "b.parquet", "--data", "book.csv").out


def test_two_predictions_can_stand_side_by_side(cli):
    fit(claims(), **RATED).save("a.parquet")
    cli("predict", "a.parquet", write("book.csv", claims(50, 1)), "-o", "once.csv")
    assert "--as" in cli("predict", "a.parquet", "once.csv", "-o", "twice.csv", status=3).err
    cli("predict", "a.parquet", "once.csv", "-o", "twice.csv", "--as", "again")
    assert pl.read_csv("twice.csv").select((pl.col("again") == pl.col("prediction")).all()).item()


def test_what_cannot_be_evaluated_or_rated():
    squared = fit(claims(), numeric=["power"], target="cost", model={"penalty": 0})
    with pytest.raises(sb.ConfigError, match="needs a log link"):
        squared.rating_table()
    with pytest.raises(sb.DataError, match="lacks 1 column: cost"):
        squared.evaluate(claims().drop("cost"))
    with pytest.raises(sb.DataError, match="no row has a target"):
        squared.evaluate(claims().with_columns(cost=None))


def test_an_offset_counts_in_the_ranking():
    random = np.random.default_rng(0)
    x, offset = random.normal(size=(2, 1000))
    rows = pl.DataFrame({"x": x, "o": 2 * offset, "y": random.logistic(0.3 * x + 2 * offset) > 0})
    artifact = fit(rows, target="y", offset="o", model={"family": "binomial", "penalty": 0})
    expected = metrics.roc_auc_score(rows["y"], artifact.predict(rows)["prediction"])
    assert artifact.evaluate(rows)["auc"] == pytest.approx(expected, rel=1e-9)


def test_rows_without_exposure_change_no_score():
    rows = claims(1500)
    artifact = fit(rows, **RATED)
    idle = rows.with_columns(pl.col("years", "claims") * 0)
    before, after = artifact.evaluate(rows), artifact.evaluate(pl.concat([rows, idle]))
    for key in ("rows", "deviance", "rmse", "mae", "r2"):
        assert after[key] == pytest.approx(before[key], rel=1e-12)


def test_the_rows_of_a_diff_pass_the_gate(cli):
    rows = pl.DataFrame({"x": range(100, 200), "y": range(100)})
    artifact = fit(rows, target="y", model={"penalty": 0})
    artifact.save("a.parquet")
    diff = "diff", "a.parquet", "a.parquet", "--data"
    assert "already scaled" in cli(*diff, write("z.csv", artifact.transform(rows)), status=3).err
    cli(*diff, write("cents.csv", rows * 100), status=5)
    cli(*diff, "cents.csv", "--accept")


def test_totals_of_other_rows_stay_out_of_the_rating_table():
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 1, 1, 1]})
    attached = fit(rows, target="y").with_coefficients({"const": 0, "x": 0}, link="log", data=rows[:3])
    assert attached.rating_table()["observed"].count() == 0


@pytest.mark.parametrize("ours", [True, False])
def test_an_estimator_and_its_artifact_agree_on_the_exposure(ours):
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "y": [0, 1, 1, 3], "e": [0.5, 1, 0.5, 1]})
    artifact = fit(rows, target="y", exposure="e" if ours else None)
    features = sm.add_constant(artifact.transform(rows)["x"].to_numpy())

    def result(has_one):
        exposure = rows["e"].to_numpy() if has_one else None
        return sm.GLM(rows["y"].to_numpy(), features, sm.families.Poisson(), exposure=exposure).fit()

    assert artifact.with_coefficients(result(ours)).predict(rows)["prediction"].sum() == pytest.approx(5)
    with pytest.raises(sb.ConfigError, match="an exposure or an offset"):
        artifact.with_coefficients(result(not ours))


def test_a_difference_lists_the_levels_that_one_side_pools_or_lacks(cli):
    changed = {"age": {"bands": [30, 35, 60], "missing": "mean"}, "brand": {"pool_below": 20}}
    old, new = fit(claims(), **RATED), fit(claims(), **RATED | {"features": RATED["features"] | changed})
    old.save("a.parquet")
    new.save("b.parquet")
    difference = cli("diff", "a.parquet", "b.parquet", "--json").json
    listed = {(row["factor"], row["level"]): row for row in difference["relativities"]}
    assert (listed["age", "[25,35)"]["b"], listed["age", "[30,35)"]["a"]) == (None, None)
    record = claims().row(0, named=True)
    unpooled = set(new.features) - set(old.features) - {"age=[30,35)"}
    assert unpooled
    for level in (name.removeprefix("brand=") for name in unpooled):
        row = listed["brand", level]
        for side, artifact in (("a", old), ("b", new)):
            prices = [artifact.predict_record(record | {"brand": brand}) for brand in (level, row["base"])]
            assert row[side] == pytest.approx(prices[0] / prices[1])
    assert {"setting": "features.brand.pool_below", "a": 40, "b": 20} in difference["settings"]


def test_bands_of_a_logarithm_are_labelled_so(cli):
    steps = {"power": {"function": "log", "bands": 3}}
    model = {"family": "gamma", "penalty": 0}
    fit(claims(), numeric=["power"], target="cost", features=steps, model=model).save("a.parquet")
    assert "log(power)=(-inf," in cli("show", "a.parquet").out
    scores = cli("evaluate", "a.parquet", write("book.csv", claims()), "--json").json
    assert {totals["factor"] for totals in scores["by_level"]} == {"log(power)"}


def test_scores_on_the_training_source_say_so(cli):
    cli("fit", motor_job(), "-o", "motor.parquet")
    copy = write("renamed.parquet", Path("policies.parquet").read_bytes())
    ran = cli("evaluate", "motor.parquet", copy, "--json")
    assert ran.json["trained_on"] == [copy]
    assert f"was trained on {sb.load('motor.parquet').manifest.rows.train} rows" in ran.err
    assert "trained" not in cli("evaluate", "motor.parquet", write("new.parquet", policies(seed=1))).err


@pytest.mark.parametrize("power", [1.5, 2])
def test_a_model_of_the_rate_is_scored_by_the_rate_weighted_by_the_exposure(power):
    from sklearn.metrics import mean_tweedie_deviance

    rows = claims(500)
    model = {"family": "gamma"} if power == 2 else {"family": "tweedie", "power": power}
    columns = {"numeric": ["debt"], "target": "cost", "exposure": "years", "weight": "w"}
    fitted = fit(rows, model=model | {"penalty": 0.1}, **columns)
    attached = fitted.with_coefficients({"const": 6.5, "debt": 0.2}, accept=True)
    scores, weights = attached.evaluate(rows), rows["w"] * rows["years"]
    observed, predicted = (attached.predict(rows)[name] / rows["years"] for name in ("cost", "prediction"))
    constant = np.full(500, np.average(observed, weights=weights))
    for key, rates in (("deviance", predicted), ("null_deviance", constant)):
        expected = mean_tweedie_deviance(observed, rates, sample_weight=weights, power=power)
        assert scores[key] == pytest.approx(expected, rel=1e-10)


def test_a_binomial_model_has_both_ginis_by_name(cli):
    rows = pl.DataFrame({"x": range(8), "y": [0, 0, 1, 0, 0, 1, 1, 1]})
    fit(rows, target="y", model={"family": "binomial", "penalty": 0.1}).save("a.parquet")
    scores = cli("evaluate", "a.parquet", write("d.csv", rows), "--json").json
    assert [scores[key] for key in ("auc", "gini", "normalized_gini")] == pytest.approx([0.875, 0.375, 0.75])
    cli("report", "a.parquet", "-o", "r.html")
    for text in (cli("evaluate", "a.parquet", "d.csv").out, Path("r.html").read_text("utf-8")):
        assert "Gini (Lorenz)" in text
        assert "Gini (2 AUC - 1)" in text
