"""Each step learns what NumPy, scikit-learn and statsmodels would, from the training rows alone."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as formulas
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, RobustScaler

import scalebook as sb
from portfolios import EVERY_STEP, NUMERIC, claims, designs
from scalebook.sklearn import ScalebookScaler
from scalebook.sources.columnar import ParquetTable
from support import IS_THOROUGH, constants, fit, write


def scaled(artifact, **columns):
    return artifact.transform(pl.DataFrame(columns, strict=False))[list(artifact.features)]


@pytest.mark.parametrize(("method", "peer"), [("robust", RobustScaler), ("minmax", MinMaxScaler)])
@pytest.mark.usefixtures("small_tasks")
def test_scales_equal_scikit_learns(method, peer):
    data = claims(1500)[NUMERIC]
    scaled = fit(data, numeric=NUMERIC, method=method, missing="keep").transform(data).to_numpy()
    np.testing.assert_allclose(scaled, peer().fit_transform(data.to_numpy()), rtol=1e-12, atol=1e-12)


def test_the_steps_come_in_their_order_and_learn_from_observed_values():
    data = claims()
    steps = {"missing": "median", "flag_missing": True, "clip_quantiles": [0.05, 0.9], "function": "log"}
    artifact = fit(data, numeric=["mileage"], features={"mileage": steps}, dummies="none")
    x = data["mileage"].to_numpy()
    observed = np.log(np.clip(x, *np.nanquantile(x, [0.05, 0.9])))
    center, scale = np.nanmean(observed), np.nanstd(observed, ddof=1)
    assert constants(artifact) == {
        "log(mileage)": pytest.approx((center, scale), rel=1e-12),
        "missing(mileage)": (0, 1),
    }
    filled = np.where(np.isnan(x), np.log(np.nanmedian(x)), observed)
    expected = np.column_stack([(filled - center) / scale, np.isnan(x)])
    np.testing.assert_allclose(artifact.transform(data[["mileage"]]), expected, atol=1e-12)


def test_quantiles_ignore_weights_except_those_of_zero():
    data = {"x": [1, 2, 3, 4, 5, 1000], "w": [9, 1, 1, 1, 1, 0]}
    assert constants(fit(data, weight="w", method="robust")) == {"x": (3, 2)}


def test_each_group_has_its_own_scale(logged):
    data, by = {"x": [1, 3, 10, 30], "g": list("AABB")}, {"x": {"by": "g"}}
    artifact = fit(data, features=by, ddof=0)
    assert artifact.transform(pl.DataFrame({"x": [30], "g": ["B"]})).row(0) == ("B", 1)
    with pytest.raises(sb.DataError, match="column g has a level that no training row had"):
        scaled(artifact, x=[500], g=["C"])
    assert scaled(fit(data, features=by, ddof=0, unseen="reference"), x=[500], g=["C"]).item() == 498
    assert "treated as the reference level: g (1)" in logged()
    with pytest.raises(sb.DataError, match="x has no standard scale where g is 'B'"):
        fit({"x": [1, 3, 10, 10], "g": list("AABB")}, features=by)


def test_group_quartiles_equal_numpys():
    data = claims()
    artifact = fit(data, numeric=["debt"], features={"debt": {"by": "region", "method": "robust"}})
    for rows in data.partition_by("region"):
        lower, median, upper = np.quantile(rows["debt"], [0.25, 0.5, 0.75])
        expected = (rows["debt"].to_numpy() - median) / (upper - lower)
        assert (artifact.transform(rows)["debt"].to_numpy() == expected).all()


def test_an_interquartile_range_of_zero_is_refused():
    with pytest.raises(sb.DataError, match="for x: the interquartile range is 0"):
        fit({"x": [0] * 7 + [40]}, method="robust")


def test_tied_bands_keep_the_values_apart():
    artifact = fit({"x": [0] * 19 + [5]}, features={"x": {"bands": 4}}, dummies="none")
    assert scaled(artifact, x=[0, 5]).to_dict(as_series=False) == {"x=[5,inf)": [0, 1]}


def edges_of(values, bands):
    return fit({"x": values}, features={"x": {"bands": bands}}).design.factors[0].code.edges


@pytest.mark.parametrize("counts", [(7, 7, 6), (6, 7, 7), (18, 1, 1), (1, 18, 1), (1, 1, 18)])
def test_three_values_make_three_bands(counts):
    assert np.digitize([0, 1, 2], edges_of(np.repeat([0, 1, 2], counts), 3)).tolist() == [0, 1, 2]


@settings(max_examples=15)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=12), st.integers(2, 9))
def test_ties_cost_no_band_that_the_values_allow(counts, bands):
    values = np.repeat(np.arange(len(counts)) ** 2 / 10, counts)
    edges = edges_of(values, bands)
    assert len(set(np.digitize(values, edges))) == len(edges) + 1 == min(bands, len(counts))


def test_edges_have_no_rounding_error():
    assert edges_of(range(1, 92), 10) == tuple(range(10, 91, 9))
    assert edges_of(range(1, 101), 10) == (10.9, 20.8, 30.7, 40.6, 50.5, 60.4, 70.3, 80.2, 90.1)
    values = np.sort(np.random.default_rng(0).normal(size=101))
    assert edges_of(values, 100) == tuple(values[1:100])


def test_a_cubic_spline_is_linear_beyond_its_knots_for_any_batch():
    artifact = fit({"x": list(range(11))}, features={"x": {"spline": "cubic", "knots": [0, 3, 6, 10]}})
    far = scaled(artifact, x=[10, 15, 20]).to_numpy()
    np.testing.assert_allclose(far[2] - far[1], far[1] - far[0], rtol=1e-13)
    assert (far[1] > far[0]).all()
    assert scaled(artifact, x=[15]).row(0) == tuple(far[1])


@pytest.mark.parametrize("value", [0, -1])
def test_a_value_without_a_logarithm_is_refused(value):
    log, message = {"x": {"function": "log"}}, r"(?s)has no log: row 2 .*clip.*log1p"
    with pytest.raises(sb.DataError, match=message):
        fit({"x": [1, value, 3]}, features=log)
    with pytest.raises(sb.DataError, match=message):
        scaled(fit({"x": [1, 2]}, features=log), x=[1, value])
    clipped = fit({"x": [1, value, 3]}, features={"x": {"function": "log", "clip": [1, float("inf")]}})
    assert constants(clipped)["log(x)"][0] == pytest.approx(np.log(3) / 3)


def test_pooled_levels_are_apart_from_a_real_level_called_other():
    def pooled(unseen):
        data = {"c": ["a"] * 5 + ["other"] * 5 + ["b", "c"]}
        return fit(data, categorical=["c"], dummies="none", unseen=unseen, features={"c": {"pool_below": 2}})

    assert scaled(pooled("other"), c=["other", "b", "c", "z"]).to_dict(as_series=False) == {
        "c=other": [1, 0, 0, 0],
        "c=(other)": [0, 1, 1, 1],
    }
    assert scaled(pooled("reference"), c=["z"]).row(0) == (0, 0)
    with pytest.raises(sb.DataError, match="no training row had"):
        scaled(pooled("error"), c=["z"])


def test_the_order_of_levels_and_the_largest_reference():
    data = {"c": ["low", "mid", "mid", "high"], "e": [1, 1, 1, 9], "y": [1, 0, 1, 2]}
    options = {"categorical": ["c"], "features": {"c": {"order": ["low", "mid", "high"]}}}
    assert fit(data, **options).features == ("c=mid", "c=high")
    assert fit(data, reference="largest", **options).features == ("c=low", "c=high")
    assert fit(data, reference="largest", weight="e", **options).features == ("c=low", "c=mid")
    assert fit(data, reference="largest", exposure="e", target="y", **options).features == ("c=low", "c=mid")


@pytest.mark.parametrize("split", [{"method": "random"}, {"method": "key", "key": "id"}])
@pytest.mark.usefixtures("small_tasks")
def test_a_stratified_split_holds_out_its_share_of_each_level(split):
    data = pl.DataFrame({"id": range(1000), "x": range(1000), "y": [1] * 10 + [0] * 990})
    config = sb.Config(
        data={"source": write("d.parquet", data)}, split=split | {"stratify": "y"}, columns={"numeric": ["x"]}
    )
    sb.run(config)
    assert dict(pl.read_parquet("out/validation.parquet")["y"].value_counts().rows()) == {1: 2, 0: 198}


def test_unscaled_dummies_let_a_penalty_shrink_a_thin_level():
    data = {"c": ["a"] * 500 + ["b"] * 499 + ["c"], "y": [100] * 500 + [110] * 499 + [1100]}
    artifact = fit(data, categorical=["c"], target="y", dummies="none", model={"penalty": 1})
    assert 0 < artifact.coefficients()["original"][2] < 0.01 * 1000


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"features": {"power": {"bands": [60, 100]}}}, "C(np.digitize(power, [60, 100])) + value + region"),
        (
            {"features": {"power": {"spline": "linear", "knots": [60, 100]}}},
            "bs(power, knots=[60, 100], degree=1, lower_bound=0, upper_bound=200) + value + region",
        ),
        (
            {"features": {"power": {"spline": "cubic", "knots": [40, 70, 100, 130]}}},
            "cr(power, knots=[70, 100], lower_bound=40, upper_bound=130, "
            "constraints='center') + value + region",
        ),
        (
            {
                "features": {"value": {"function": "log"}},
                "interactions": [["value", "region"], ["power", "value"]],
            },
            "np.log(value) * (region + power)",
        ),
        (
            {"features": {"power": {"bands": [90]}}, "interactions": [["power", "region"]]},
            "C(power >= 90) * region + value",
        ),
    ],
)
def test_unpenalised_fits_predict_as_statsmodels_formulas_do(options, formula):
    data, later = claims(), claims(200, 1)
    columns = {"numeric": ["power", "value"], "categorical": ["region"], "target": "cost"}
    artifact = fit(data, model={"penalty": 0}, **columns, **options)
    expected = formulas.ols(f"cost ~ {formula}", data.to_pandas()).fit().predict(later.to_pandas())
    np.testing.assert_allclose(artifact.predict(later)["prediction"], expected, rtol=1e-9)


@settings(max_examples=12 if IS_THOROUGH else 4)
@given(designs(), st.sampled_from([("gaussian", "cost"), ("poisson", "claims")]), st.sampled_from([0, 1]))
def test_the_error_curve_equals_a_refit_of_every_step_in_every_fold(design, outcome, l1_ratio):
    (family, target), data, grid = outcome, claims(450), [0.1, 0.003]
    options = {"target": target, "weight": "w", **design}
    model = {"family": family, "l1_ratio": l1_ratio}
    curve = fit(data, model=model | {"folds": "fold", "grid": grid}, **options).model.cv
    for penalty, deviance in zip(grid, curve.deviance, strict=True):
        total = 0.0
        for fold in range(3):
            refit = fit(data.filter(pl.col("fold") != fold), model=model | {"penalty": penalty}, **options)
            held_out = data.filter(fold=fold)
            total += refit.evaluate(held_out)["deviance"] * held_out["w"].sum()
        assert deviance == pytest.approx(total / data["w"].sum(), rel=1e-9 if family == "gaussian" else 1e-6)


@settings(max_examples=8)
@given(designs(), st.integers(1, 99))
def test_no_validation_value_moves_anything_learned(design, seed):
    training = claims(300).with_columns(part=pl.lit("train"))
    options = {"split": {"method": "column", "column": "part"}, "target": "cost", "model": {"folds": 3}}
    odd = claims(60, seed).with_columns(pl.col(*NUMERIC, "cost") * -1e6, brand=pl.lit("B1"))
    first, second = (
        fit(pl.concat([rows.with_columns(part=pl.lit("validation")), training]), **options, **design)
        for rows in (claims(60, 100), odd)
    )
    assert first.id == second.id


@pytest.mark.usefixtures("small_tasks")
def test_workers_and_spilling_change_no_bit(monkeypatch):
    options = {"target": "claims", "model": {"family": "poisson", "folds": 2, "grid": [0.01]}, **EVERY_STEP}
    alone = fit(claims(900), workers=1, **options)
    monkeypatch.setattr("scalebook.learn.first_pass.MEMORY", 20_000)
    monkeypatch.setattr("scalebook.learn.first_pass._FEW_VALUES", 0)
    monkeypatch.setattr("scalebook.statistics.blocks.MEMORY", 20_000)
    assert fit(claims(900), workers=3, **options).id == alone.id


def test_the_source_is_read_once(monkeypatch):
    reads, read = [], ParquetTable._read
    monkeypatch.setattr(ParquetTable, "_read", lambda *given: reads.append(1) or read(*given))
    fit(write("d.parquet", claims()), target="cost", model={"folds": 3}, **EVERY_STEP)
    assert len(reads) == 1


def test_the_inverse_undoes_what_it_can_and_names_the_rest(logged):
    data = claims()
    artifact = fit(data, **EVERY_STEP)
    back = artifact.inverse_transform(artifact.transform(data))
    for name in ("value", "power", "size", "debt"):
        np.testing.assert_allclose(back[name], data[name], rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(back["mileage"], data["mileage"].clip(100, 50000), rtol=1e-12)
    assert back["region"].equals(data["region"])
    assert set(back["age"]) == {"(-inf,25)", "[25,35)", "[35,60)", "[60,inf)", None}
    for loss in ("age was cut into bands", "mileage was clipped", "pooled levels of brand"):
        assert loss in logged()


@pytest.mark.parametrize("steps", [{}, {"function": "log"}, {"bands": [30, 50]}])
def test_an_interaction_multiplies_the_filled_features(steps):
    options = {"numeric": ["age"], "categorical": ["region"], "interactions": [["age", "region"]]}
    options |= {"missing": "mean", "method": "none", "dummies": "none", "features": {"age": steps}}
    artifact = fit(claims(), weight="w", **options)
    rows = scaled(artifact, age=[None] * 3, region=["city", "north", "south"]).to_dicts()
    for row, name in product(rows, (name for name in artifact.features if ":" in name)):
        left, right = name.split(":")
        assert row[name] == pytest.approx(row[left] * row[right], rel=1e-14)
    assert all(value > 0 for name, value in rows[1].items() if name.endswith(":region=north"))


def test_an_empty_band_is_refused_or_joins_its_neighbour():
    options = {"numeric": ["age"], "missing": "median", "features": {"age": {"bands": [5, 30, 60, 90]}}}
    with pytest.raises(sb.DataError, match="would be constant"):
        fit(claims(), **options)
    artifact = fit(claims(), constant="drop", **options)
    assert artifact.features == ("age=[30,60)", "age=[60,inf)")
    assert "not at 5, 90" in " ".join(artifact.manifest.steps["age"])


def test_the_rating_table_says_what_its_numbers_are_of():
    steps = {"debt": {"by": "region"}, "value": {"function": "log", "bands": [10]}}
    options = {"numeric": ["debt", "value"], "target": "claims", "features": steps}
    artifact = fit(claims(), model={"family": "poisson", "penalty": 0}, **options)
    table = artifact.rating_table()
    assert table["factor"].unique(maintain_order=True)[1:].to_list() == [
        "debt",
        "region",
        "log(value)",
        "debt:region",
    ]
    bands = table.filter(factor="log(value)")
    assert (bands["level"].to_list(), bands["exposure"].sum()) == (["(-inf,10)", "[10,inf)"], 1000)
    assert "+1 scale of debt within its region" in artifact.coefficients()["note"][1]


def test_terms_that_cannot_move_alone_say_so():
    options = {"numeric": ["value", "power", "size"], "categorical": ["region"], "target": "cost"}
    options |= {"interactions": [["power", "region"]], "features": {"value": {"spline": "cubic", "knots": 3}}}
    notes = dict(fit(claims(), model={"penalty": 0}, **options).coefficients()["term", "note"].rows())
    assert [term for term, note in notes.items() if "only move together" in note] == list(notes)[1:3]
    interacting = [term for term, note in notes.items() if "before any interaction" in note]
    assert interacting == ["power", "region=north", "region=south"]


def test_steps_work_in_every_job(cli):
    def run(rows, edge):
        steps = EVERY_STEP["features"] | {"age": {"bands": [25, edge]}}
        columns = {key: EVERY_STEP[key] for key in ("numeric", "categorical", "interactions")}
        config = sb.Config(
            data={"source": write(f"{rows}.parquet", claims(rows))},
            split={"method": "key", "key": "id"},
            columns=columns | {"target": "cost"},
            scaling={"missing": "mean"},
            features=steps,
            model={"folds": 3},
        )
        return sb.run(config)["id"]

    old, new = run(1500, 50), run(1600, 60)
    shown = cli("show", new, "--store", "store").out
    training = claims(1600).join(pl.read_parquet("out/train.parquet"), "id", "semi")
    assert f"the training median, {training['mileage'].median()}" in shown
    assert "It is cut into bands at 25, 60" in cli("diff", old, new, "--store", "store").out
    recomputed = cli("verify", "--recompute", "--store", "store", "--json").json["recomputed"]
    assert [artifact_check["result"] for artifact_check in recomputed] == ["the same to the bit"] * 2
    cli("drift", new, write("later.parquet", claims(300, 1)), "--store", "store")
    moved = write("moved.parquet", claims(300, 1).with_columns(pl.col("age") + 30))
    assert "age (mean" in cli("drift", new, moved, "--store", "store", status=5).err
    assert (
        "already scaled"
        in cli("predict", new, "out/train.parquet", "-o", "p.csv", "--store", "store", status=3).err
    )


def test_steps_in_scikit_learn():
    data, steps = claims()["power", "value"], {"power": {"bands": 3}, "value": {"function": "log"}}
    scaled = ScalebookScaler(features=steps).set_output(transform="polars").fit_transform(data)
    assert scaled.equals(fit(data, numeric=data.columns, features=steps).transform(data))
