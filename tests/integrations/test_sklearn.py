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
from sklearn.preprocessing import StandardScaler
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
