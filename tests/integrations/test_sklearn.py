"""The transformers behave as scikit-learn expects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils import estimator_html_repr, get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import scalebook as sb
from scalebook.sklearn import ScalebookScaler, StoredScaler
from support import fit, policies


# With ddof = 0, a weight of 2 equals two rows, which one check demands.
@parametrize_with_checks([ScalebookScaler(ddof=0)])
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_equals_standard_scalers():
    X, y = policies()["age", "mileage"].to_pandas(), policies()["cost"].to_numpy()
    ours, theirs = (
        GridSearchCV(make_pipeline(scaler, Ridge()), {"ridge__alpha": [1, 100]}, cv=3).fit(X, y)
        for scaler in (ScalebookScaler(ddof=0), StandardScaler())
    )
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], rtol=1e-12
    )
    scaler, ridge = ours.best_estimator_
    priced = scaler.artifact_.with_coefficients(ridge).predict(X)
    np.testing.assert_allclose(priced["prediction"], ours.predict(X), rtol=1e-12)


@pytest.mark.parametrize(
    ("output", "kind"), [("default", np.ndarray), ("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_set_output_and_clone(output, kind):
    X = policies()["region", "age"].to_pandas()
    scaler = clone(
        ScalebookScaler(categorical=["region"], reference={"region": "north"}).set_output(transform=output)
    )
    scaled = scaler.fit_transform(X)
    assert isinstance(scaled, kind)
    assert list(scaler.get_feature_names_out()) == ["age", "region=city", "region=south"]
    assert (np.asarray(scaler.transform(X[["age", "region"]])) == np.asarray(scaled)).all()
    assert list(scaler.inverse_transform(scaled)[:, 0]) == list(X["region"])


def test_a_stored_artifact_is_never_refitted():
    artifact, later = fit(policies(), numeric=["mileage", "age"]), policies(50, 1)
    artifact.save("a.parquet")
    expected = artifact.transform(later)["mileage", "age"].to_numpy()
    for given in (artifact, "a.parquet"):
        assert (StoredScaler(given).transform(later) == expected).all()
        pipeline = clone(make_pipeline(StoredScaler(given), Ridge())).fit(later.to_pandas(), later["cost"])
        assert pipeline[0].artifact_ == artifact
    with pytest.raises(sb.DataError, match="binds columns by name"):
        StoredScaler(artifact).transform(expected)


def test_names_pass_through_an_imputer():
    X = policies()["age", "mileage"].to_pandas()
    pipeline = make_pipeline(SimpleImputer(), ScalebookScaler()).fit(X)
    assert list(pipeline.get_feature_names_out()) == ["age", "mileage"]


def test_another_artifact_replaces_the_stored_one():
    first, second = (fit(policies(seed=seed), numeric=["age"]) for seed in (0, 1))
    scaler = StoredScaler(first).fit(policies()).set_params(artifact=second)
    assert (scaler.transform(policies()) == second.transform(policies())[["age"]].to_numpy()).all()


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_fitted_attributes_are_standard_scalers(has_gaps):
    X = policies()["age", "mileage"].to_pandas().astype(float)
    X.loc[: 5 if has_gaps else -1, "age"] = np.nan
    ours, theirs = ScalebookScaler(ddof=0, missing="keep"), StandardScaler().fit(X)
    assert not hasattr(ours, "mean_")
    for scaler in (ours.fit(X), StoredScaler(ours.artifact_)):
        for name in ("mean_", "var_", "scale_", "n_samples_seen_", "n_features_in_"):
            np.testing.assert_allclose(getattr(scaler, name), getattr(theirs, name), rtol=1e-12)
            assert np.shape(getattr(scaler, name)) == np.shape(getattr(theirs, name))
        assert list(scaler.feature_names_in_) == list(theirs.feature_names_in_)


def test_a_median_is_not_called_a_mean():
    X = policies()["age", "mileage"].to_pandas()
    scaler = ScalebookScaler(method="robust").fit(X)
    np.testing.assert_allclose(scaler.center_, RobustScaler().fit(X).center_)
    for fitted in (scaler, StoredScaler(scaler.artifact_)):
        with pytest.raises(AttributeError, match="use center_ and scale_"):
            _ = fitted.mean_


@pytest.mark.parametrize(("missing", "allows_nan"), [("error", False), ("mean", True), ("keep", True)])
def test_a_stored_scaler_allows_nan_as_its_artifact_does(missing, allows_nan):
    scaler = StoredScaler(fit(policies(), numeric=["age"], missing=missing))
    assert get_tags(scaler).input_tags.allow_nan == allows_nan


def test_the_inverse_has_a_column_for_each_that_was_fitted():
    X = pd.DataFrame({"key": [7, 8, 9], "Same": 4.0, "x": [1.0, 3.0, 5.0]})
    settings = {"constant": "drop"}
    stored = StoredScaler(fit(X, numeric=["x", "same"], **settings)).fit(X)
    assert list(stored.feature_names_in_) == list(X)
    expected = X.assign(key=np.nan)
    np.testing.assert_array_equal(stored.inverse_transform(stored.transform(X)), expected)
    own = ScalebookScaler(**settings).fit(X.drop(columns="key"))
    np.testing.assert_array_equal(own.inverse_transform(own.transform(X)), expected.drop(columns="key"))
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        stored.get_feature_names_out(["x"])


def test_an_ordered_categorical_keeps_its_order():
    X = pd.DataFrame({"risk": pd.Categorical(["high", "mid", "low"], ["low", "mid", "high"], ordered=True)})
    assert list(ScalebookScaler(categorical=["risk"]).fit(X).get_feature_names_out()) == [
        "risk=mid",
        "risk=high",
    ]


def varied_columns(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.uniform(18, 90, 500),
            "income": random.lognormal(10, 1.5, 500),
            "year": random.integers(1990, 2027, 500).astype(float),
            "balance": random.normal(-40, 300, 500),
            "claims": random.poisson(0.3, 500) * random.gamma(2, 900, 500),
            "share": random.beta(1, 30, 500),
        }
    )


@pytest.mark.parametrize(
    "scaler",
    [
        MinMaxScaler(),
        MinMaxScaler((-1, 1)),
        MinMaxScaler((0, 255)),
        MinMaxScaler((10, 20)),
        StandardScaler(with_mean=False),
        RobustScaler(),
        RobustScaler(quantile_range=(10, 90), unit_variance=True),
        RobustScaler(with_centering=False),
        RobustScaler(with_scaling=False),
    ],
    ids=repr,
)
def test_other_scalers_are_imported(scaler):
    rows, later = varied_columns(0), varied_columns(1)
    artifact = sb.from_scaler(scaler.fit(rows))
    scaled = artifact.transform(later)
    np.testing.assert_allclose(scaled, scaler.transform(later), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(artifact.inverse_transform(scaled), later, rtol=1e-9, atol=1e-9)
    assert sb.transform(artifact, later, "scaled.parquet")["rows"]["output"] == len(later)


@pytest.mark.parametrize("scaler", [MinMaxScaler(), MinMaxScaler((-1, 1)), RobustScaler()], ids=repr)
def test_an_imported_scaler_does_not_scale_twice(scaler):
    rows = varied_columns(0)
    artifact = sb.from_scaler(scaler.fit(rows))
    with pytest.raises(sb.ScalebookError, match=r"already scaled|looks broken"):
        artifact.transform(artifact.transform(rows))


@pytest.mark.parametrize(
    ("scaler", "cause"),
    [
        (MinMaxScaler(clip=True).fit([[1], [2]]), "clips its output"),
        (MinMaxScaler().fit([[1], [1]]), "A constant column"),
        (MinMaxScaler(), "not a fitted"),
        (RobustScaler(), "not a fitted"),
    ],
)
def test_a_scaler_that_cannot_be_imported(scaler, cause):
    with pytest.raises(sb.ScalebookError, match=cause):
        sb.from_scaler(scaler, ["x"])


def test_a_pipeline_can_be_drawn_before_its_artifact_exists():
    config = sb.Config(split={"method": "none"}, columns={"numeric": ["age"]})
    pipeline = make_pipeline(StoredScaler("scalebook@latest", store="store"))
    assert "StoredScaler" in estimator_html_repr(pipeline)
    latest = sb.fit(config, policies(), store="store")
    assert pipeline[0].artifact_ == latest
