"""Coefficients and constants that were learned elsewhere."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import scalebook as sb
from portfolios import claims
from support import fit, ledger, motor_job, original, policies, write

GOOD = "age,1\nmileage,2\nregion=north,3\nregion=south,4\n"


@pytest.fixture
def scaler():
    artifact = sb.fit(motor_job(model=None))
    artifact.save("s.parquet")
    return artifact


@pytest.mark.parametrize("intercept", ["(Intercept)", "intercept", "const"])
def test_terms_bind_by_name(cli, scaler, intercept):
    write(
        "c.csv",
        f'"","term","estimate"\n1,`region=south`,4\n2,mileage,2\n3,{intercept},9\n4,age,1\n5,region=north,3\n',
    )
    cli("attach", "s.parquet", "c.csv", "-o", "m.parquet", "--store", "store", "--accept")
    child = sb.load("m.parquet")
    assert child.coefficients()["standardized"].to_list() == [9, 1, 2, 3, 4]
    assert child.manifest.parent == scaler.id
    assert sb.load("motor@latest", store="store") == child
    assert sb.load("s.parquet").manifest.model is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("const,1\n" + GOOD.replace("mileage", "milage"), "1 unknown term: milage (is it mileage?)"),
        ("const,1\nage,1\n", "lack 3 terms: mileage, region=north, region=south"),
        (GOOD, "no intercept"),
        ("const,1\nintercept,1\n" + GOOD, "several intercepts"),
        ("const,1\nage,5\n" + GOOD, "more than once: age"),
        ("const,NA\n" + GOOD, "not a finite number for: const"),
    ],
)
@pytest.mark.usefixtures("scaler")
def test_bad_coefficients(cli, rows, message):
    assert (
        message
        in cli(
            "attach", "s.parquet", write("c.csv", "term,estimate\n" + rows), "-o", "m.parquet", status=3
        ).err
    )


@pytest.mark.usefixtures("scaler")
def test_absent_terms_may_mean_zero(cli):
    cli(
        "attach",
        "s.parquet",
        write("c.csv", "term,estimate\nconst,1\nage,2\n"),
        "-o",
        "m.parquet",
        "--absent-as-zero",
        "--accept",
    )
    assert list(original(sb.load("m.parquet")).values())[2:] == [0, 0, 0]


def test_what_cannot_hold_a_model(cli, scaler):
    assert "has no model" in cli("predict", "s.parquet", "policies.parquet", "-o", "p.csv", status=2).err
    assert "nowhere to go" in cli("attach", "s.parquet", "c.csv", status=2).err
    data, equation = {"x": [1, 2], "y": [1, 2]}, {"const": 0, "x": 1}
    with pytest.raises(sb.ConfigError, match="needs an unchanged response"):
        fit(data, target="y", response="centered").with_coefficients(equation, link="log")
    with pytest.raises(sb.ConfigError, match="cannot hold a model"):
        fit(data, missing="keep").with_coefficients(equation)
    with pytest.raises(sb.DataError, match="not a finite number for: x"):
        fit(data).with_coefficients({"const": 0, "x": np.nan})


def test_an_offset_is_required_and_must_be_on_the_links_scale():
    model = fit({"x": [1, 3]}).with_coefficients({"const": 0, "x": 0}, link="log", offset="o")
    assert model.predict_record({"x": 1, "o": np.log(5)}) == pytest.approx(5)
    for record, message in (
        ({}, "lacks 1 column: o"),
        ({"o": None}, "has no offset"),
        ({"o": 5000}, "log exposure"),
    ):
        with pytest.raises(sb.DataError, match=message):
            model.predict_record({"x": 1} | record)


@pytest.mark.parametrize(
    ("estimator", "link", "column"),
    [
        (linear_model.Lasso(), "identity", None),
        (linear_model.PoissonRegressor(max_iter=1000), "log", "relativity"),
        (linear_model.LogisticRegression(), "logit", "odds_ratio"),
    ],
)
def test_straight_from_an_estimator(scaler, estimator, link, column):
    scaled = scaler.transform(policies())
    z = scaled[list(scaler.features)[::-1]].to_pandas()
    estimator.fit(z, (scaled["cost"] > 550 if link == "logit" else scaled["cost"]).to_numpy())
    model = scaler.with_coefficients(estimator)
    expected = estimator.predict_proba(z)[:, 1] if link == "logit" else estimator.predict(z)
    np.testing.assert_allclose(model.predict(policies())["prediction"], expected, rtol=1e-12)
    assert model.model.link == link
    if column:
        np.testing.assert_allclose(model.coefficients()[column], np.exp(model.coefficients()["original"]))


def test_an_estimator_that_predicts_classes_is_refused(scaler):
    z = scaler.transform(policies())[list(scaler.features)].to_numpy()
    with pytest.raises(sb.ConfigError, match="does not predict by its coefficients"):
        scaler.with_coefficients(linear_model.RidgeClassifier().fit(z, z[:, 0] > 0))


def test_a_table_of_constants(cli):
    cli("import", write("legacy.csv", "feature,center,scale\nx,10,49\ntotal,0,2\n"), "--store", "store")
    artifact = sb.load("legacy@latest", store="store")
    assert artifact.transform_record({"x": 59, "total": 3}) == {"x": 1, "total": 1.5}
    assert "imported" in cli("show", "legacy@latest", "--store", "store").out
    batch = write("b.csv", "x,total\n1,2\n")
    cli("transform", "legacy@latest", batch, "-o", "z.csv", "--store", "store")
    assert "drift is unavailable" in cli("drift", "legacy@latest", batch, "--store", "store", status=2).err
    cli("transform", "legacy@latest", batch, "-o", "z.csv", "--gate", "--store", "store", status=2)
    assert "unavailable" in cli("verify", "--recompute", "--store", "store", status=2).err
    cli(
        "attach",
        "legacy@latest",
        write("c.csv", "term,estimate\nconst,1\nx,2\ntotal,3\n"),
        "--store",
        "store",
    )
    for kind in ("html", "xlsx", "md"):
        cli("report", "legacy@latest", "-o", f"r.{kind}", "--store", "store")
    assert (
        "no usable center and scale for x"
        in cli("import", write("z.csv", "feature,center,scale\nx,1,0\n"), "-o", "i.parquet", status=3).err
    )


@pytest.mark.parametrize("options", [{}, {"with_mean": False}, {"with_std": False}])
def test_a_standard_scaler(options):
    frame = policies()["age", "mileage"].to_pandas()
    pickled = StandardScaler(**options).fit(frame)
    artifact = sb.from_scaler(pickled)
    assert (artifact.transform(frame).to_numpy() == pickled.transform(frame)).all()
    assert artifact.manifest.origin == "imported"


def test_a_standard_scaler_needs_names_and_real_scales():
    array = np.array([[1, 0.1], [3, 0.1], [9, 0.1]])
    with pytest.raises(sb.ConfigError, match="Pass features"):
        sb.from_scaler(StandardScaler().fit(array))
    with pytest.raises(sb.DataError, match="no usable center and scale for b"):
        sb.from_scaler(StandardScaler().fit(array), ["a", "b"])
    assert (
        sb.from_scaler(StandardScaler().fit(array[:, :1]), ["a"])
        .transform(pl.DataFrame({"a": [13 / 3]}))
        .item()
        == 0
    )


@pytest.fixture
def claims_scaler(cli):
    """Gives the Poisson fit on the scaled rows, with the logarithm of e as its offset."""
    data = pl.DataFrame({"x": range(1, 7), "y": [0, 0, 0, 0, 1, 4], "e": 3.0, "log_e": np.log(3)})
    columns = {"numeric": ["x"], "target": "y"}
    cli("run", motor_job(write("d.csv", data), split={"method": "none"}, columns=columns, model=None))
    z = sm.add_constant(pl.read_parquet("out/train.parquet")[["x"]].to_pandas())
    return sm.GLM(data["y"].to_numpy(), z, sm.families.Poisson(), data["log_e"].to_numpy()).fit()


def test_coefficients_that_do_worse_than_a_constant_are_refused(cli, claims_scaler):
    def attach(estimates, *options, status=0):
        write("c.csv", pl.DataFrame({"term": ["const", "x"], "estimate": list(estimates)}))
        return cli("attach", "motor@latest", "c.csv", "--store", "store", *options, status=status)

    intercept, slope = claims_scaler.params
    raw = [intercept - slope * 3.5 / 3.5**0.5, slope / 3.5**0.5]
    for estimates, options in (
        ([intercept, slope], ["--offset", "log_e"]),
        (raw, ["--link", "log", "--offset", "log_e"]),
        ([intercept, slope], ["--link", "log", "--offset", "e"]),
    ):
        assert "where 5 is observed" in attach(estimates, *options, status=3).err
    scores = attach([intercept, slope], "--link", "log", "--offset", "log_e", "--json").json["model"][
        "scores"
    ]
    assert (scores["fitted"], scores["deviance"]) == pytest.approx((5, claims_scaler.deviance / 6))
    assert "were accepted" in attach([intercept, slope], "--accept").err


def test_without_rows_an_attached_model_says_that_it_is_unchecked(cli, claims_scaler):
    artifact = sb.load("out/artifact.parquet").with_coefficients(claims_scaler, offset="log_e")
    assert artifact.predict(pl.read_csv("d.csv"))["prediction"].sum() == pytest.approx(5)
    artifact.save("m.parquet")
    assert "unchecked" in cli("show", "m.parquet").out
    cli("report", "m.parquet", "-o", "r.html")
    assert "unchecked" in Path("r.html").read_text()
    with pytest.raises(sb.DataError, match="do not fit the frame"):
        artifact.with_coefficients(claims_scaler, offset="e", data=pl.read_csv("d.csv"))


@pytest.mark.usefixtures("scaler")
def test_rs_summary_table_with_an_aliased_term(cli):
    estimates = {"(Intercept)": 520, "age": -50, "mileage": 90, "`region=north`": -9, "`region=south`": "NA"}
    rows = "".join(f'"{term}",{estimate},1,2,0.1\n' for term, estimate in estimates.items())
    write("c.csv", '"","Estimate","Std. Error","t value","Pr(>|t|)"\n' + rows)
    assert "region=south has no estimate" in cli("attach", "s.parquet", "c.csv", "-o", "m.parquet").err
    assert sb.load("m.parquet").coefficients()["standardized"].to_list() == [520, -50, 90, -9, 0]


COUNTS = {"numeric": ["power", "size"], "target": "claims", "model": {"family": "poisson", "penalty": 0}}


@pytest.mark.filterwarnings("ignore:Input array is not contiguous")
@pytest.mark.parametrize("as_array", [False, True])
def test_glums_terms_bind_by_name(as_array):
    from glum import GeneralizedLinearRegressor

    artifact = fit(rows := claims(), **COUNTS)
    scaled = artifact.transform(rows).to_pandas()
    inputs = scaled[["power", "size"]].to_numpy() if as_array else scaled[["size", "power"]]
    model = GeneralizedLinearRegressor(family="poisson").fit(inputs, scaled["claims"])
    predicted = artifact.with_coefficients(model).predict(rows)["prediction"]
    assert predicted.to_numpy() == pytest.approx(model.predict(inputs))


@pytest.mark.parametrize("positive", ["lapsed", "stayed"])
def test_a_classifier_predicts_the_positive_level(positive):
    rows = claims().with_columns(pl.col("lapsed").replace_strict({0: "stayed", 1: "lapsed"}))
    model = {"family": "binomial", "penalty": 0}
    artifact = fit(rows, numeric=["debt"], target="lapsed", positive=positive, model=model)
    scaled = artifact.transform(rows).select("debt").to_numpy()
    classifier = linear_model.LogisticRegression().fit(scaled, rows["lapsed"].to_numpy())
    expected = classifier.predict_proba(scaled)[:, list(classifier.classes_).index(positive)]
    predicted = artifact.with_coefficients(classifier).predict(rows)["prediction"]
    assert predicted.to_numpy() == pytest.approx(expected)


def test_a_classifiers_class_is_spelled_as_any_level_is():
    rows = claims().with_columns(pl.col("lapsed") + 1.0)
    model = {"family": "binomial", "penalty": 0}
    artifact = fit(rows, numeric=["debt"], target="lapsed", positive="1", model=model)
    scaled = artifact.transform(rows).select("debt").to_numpy()
    classifier = linear_model.LogisticRegression().fit(scaled, rows["lapsed"].to_numpy())
    predicted = artifact.with_coefficients(classifier).predict(rows)["prediction"]
    assert predicted.to_numpy() == pytest.approx(classifier.predict_proba(scaled)[:, 0])


def test_a_model_with_an_exposure_and_an_offset_is_refused():
    artifact = fit(rows := claims(), exposure="years", **COUNTS)
    scaled = artifact.transform(rows).to_pandas()
    terms, extras = (
        sm.add_constant(scaled[["power", "size"]]),
        {"exposure": scaled["years"], "offset": scaled["w"]},
    )
    result = sm.GLM(scaled["claims"], terms, sm.families.Poisson(), **extras).fit()
    with pytest.raises(sb.ConfigError, match="both an exposure and an offset"):
        artifact.with_coefficients(result)


def test_terms_without_a_link_take_that_of_the_family():
    artifact = fit(rows := claims(), **COUNTS)
    again = artifact.with_coefficients(dict(artifact.coefficients().select("term", "standardized").rows()))
    assert again.predict(rows).equals(artifact.predict(rows))


FAMILIES = [
    ("gaussian", "cost", None),
    ("gamma", "cost", None),
    ("poisson", "claims", "years"),
    ("binomial", "lapsed", None),
]


@pytest.mark.parametrize(("family", "target", "exposure"), FAMILIES)
@pytest.mark.parametrize("method", ["standard", "minmax"])
def test_a_models_own_original_column_is_refused(cli, family, target, exposure, method):
    rows = claims(3000).with_columns(x=pl.col("mileage").fill_null(8000).log() - 8)
    columns = {"numeric": ["x"], "categorical": ["region"], "target": target, "exposure": exposure}
    model = fit(rows, model={"family": family, "penalty": 0}, method=method, **columns)
    model.save("m.parquet")
    right, wrong = (dict(model.coefficients()["term", form].rows()) for form in ("standardized", "original"))
    write("c.csv", pl.DataFrame({"term": list(wrong), "estimate": list(wrong.values())}))
    for data in (None, rows):
        assert model.with_coefficients(right, data=data).predict(rows).equals(model.predict(rows))
        with pytest.raises(sb.DataError, match=r"original units|do not fit"):
            model.with_coefficients(wrong, data=data)
    assert "original units" in cli("attach", "m.parquet", "c.csv", "-o", "a.parquet", status=3).err
    cli("attach", "m.parquet", "c.csv", "--accept", "--store", "store")
    assert ledger()[-1]["accepted"]


def test_the_training_rows_tell_the_two_readings_apart_where_a_constant_does_worse_than_both(cli):
    random = np.random.default_rng(0)
    x = random.normal(0, 0.5, 500)
    source = write("d.csv", pl.DataFrame({"x": x, "y": random.gamma(20, np.exp(0.2 + 0.8 * x) / 20)}))
    columns, model = {"numeric": ["x"], "target": "y"}, {"family": "gamma", "penalty": 0}
    cli("run", motor_job(source, split={"method": "none"}, columns=columns, model=model))
    fitted = sb.load("out/artifact.parquet")
    for form, status in (("original", 3), ("standardized", 0)):
        write("c.csv", fitted.coefficients().select("term", estimate=pl.col(form) * 0.98))
        ran = cli("attach", "out/artifact.parquet", "c.csv", "-o", "a.parquet", status=status)
        assert ("look like ones in original units" in ran.err) == bool(status)
    assert sb.load("a.parquet").model.highest_rate == pytest.approx(fitted.model.highest_rate, rel=0.05)


def test_an_estimator_that_was_fitted_on_raw_columns_is_refused():
    rows, names = policies(), ["age", "mileage"]
    scaler = fit(rows, numeric=names, target="cost")
    with pytest.raises(sb.DataError, match="look like ones in original units"):
        scaler.with_coefficients(linear_model.Ridge().fit(rows[names].to_pandas(), rows["cost"]))
    for alpha in (0.01, 10, 1000):
        lasso = linear_model.Lasso(alpha).fit(scaler.transform(rows)[names].to_pandas(), rows["cost"])
        assert scaler.with_coefficients(lasso).model.scores is None
        assert not scaler.with_coefficients(lasso, data=rows).model.scores["accepted"]
