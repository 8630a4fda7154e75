"""A prediction in parts."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from portfolios import claims, designs, with_tables
from support import IS_THOROUGH, fit

MODELS = {
    "gaussian": ({"target": "cost", "response": "standardized"}, lambda total: total),
    "poisson": ({"target": "claims", "exposure": "years"}, np.exp),
    "gamma": ({"target": "cost", "offset": "w"}, np.exp),
    "binomial": ({"target": "lapsed"}, lambda total: 1 / (1 + np.exp(-total))),
}


@settings(max_examples=100 if IS_THOROUGH else 12)
@given(designs(), st.sampled_from(list(MODELS)), st.integers(1, 99))
def test_the_parts_add_up_to_the_prediction(design, family, seed):
    roles, inverse_link = MODELS[family]
    artifact = fit(claims(400), model={"family": family, "penalty": 0.01}, **roles, **design)
    rows = claims(30, seed)
    parts, predicted = artifact.explain(rows), artifact.predict(rows)["prediction"]
    extra = [roles[role] for role in ("exposure", "offset") if role in roles]
    names = [
        "(Intercept)",
        *design["numeric"],
        *design["categorical"],
        *map(":".join, design["interactions"]),
    ]
    assert parts.columns == names + extra
    np.testing.assert_allclose(inverse_link(parts.to_numpy().sum(axis=1)), predicted, rtol=1e-11, atol=1e-9)


def test_each_part_is_that_of_its_own_features():
    artifact, rows = with_tables(), claims(60, 1)
    parts, scaled = artifact.explain(rows), artifact.transform(rows)
    for (name,), terms in artifact.constants.filter(role="predictor").group_by("column"):
        expected = scaled[terms["feature"].to_list()].to_numpy() @ terms["coefficient"].to_numpy()
        np.testing.assert_allclose(parts[name], expected, atol=1e-13)
    np.testing.assert_allclose(parts["years"], np.log(rows["years"]))
    assert parts["(Intercept)"].unique().item() == artifact.model.intercept


def test_it_takes_any_frame_and_keeps_what_is_asked():
    artifact, rows = with_tables(), claims(40, 1)
    parts = artifact.explain(rows, keep="id")
    assert parts.columns[:2] == ["id", "(Intercept)"]
    assert artifact.explain(rows.lazy()).collect().equals(parts.drop("id"))
    assert pl.from_arrow(artifact.explain(rows.to_arrow())).equals(parts.drop("id"))
    indexed = artifact.explain(rows.to_pandas().set_index("id"))
    assert pl.from_pandas(indexed.reset_index()).equals(parts)
    assert artifact.explain(rows.clear()).columns == parts.columns[1:]
    assert artifact.explain(rows[0].with_columns(years=0.0))["years"].item() == -np.inf
    with pytest.raises(sb.DataError, match="no column di to keep"):
        artifact.explain(rows, keep="di")
    with pytest.raises(sb.DataError, match="would write: age"):
        artifact.explain(rows, keep="age")


def test_it_refuses_what_predict_does():
    artifact, rows = with_tables(), claims(200, 1)
    for change, error in (({"region": pl.lit("west")}, sb.DataError), ({"years": -1.0}, sb.DataError)):
        with pytest.raises(error, match=next(iter(change))):
            artifact.explain(rows.with_columns(**change))
    in_other_units = rows.with_columns(pl.col("power") / 1000)
    with pytest.raises(sb.DriftError):
        artifact.explain(in_other_units)
    assert artifact.explain(in_other_units, accept=True).height == 200
    with pytest.raises(sb.ConfigError, match="no model"):
        fit({"x": [1, 2]}).explain(pl.DataFrame({"x": [1]}))
