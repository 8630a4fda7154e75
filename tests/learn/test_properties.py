"""Laws that hold for any data."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import constants, fit, policies, write

seeds = st.integers(0, 10**6)
MOTOR = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost", "missing": "mean"}


def with_gaps(rows, seed):
    random = np.random.default_rng(seed)
    keep = [
        pl.when(pl.Series(random.random(rows) > 0.1)).then(name).alias(name) for name in ("mileage", "region")
    ]
    return policies(rows, seed).with_columns(*keep, w=random.uniform(0.1, 2, rows))


@settings(max_examples=12)
@given(
    seeds,
    st.floats(-1e30, 1e30),
    st.text("abc", min_size=1, max_size=60),
    st.sampled_from([".csv", ".parquet"]),
)
@pytest.mark.usefixtures("small_tasks")
def test_validation_values_cannot_move_anything_learned(seed, number, level, suffix):
    held_out = pl.Series(np.random.default_rng(seed).random(900) < 0.3)
    data = with_gaps(900, seed).with_columns(
        part=pl.when(held_out).then(pl.lit("validation")).otherwise(pl.lit("train"))
    )
    changes = {"age": None, "mileage": number, "region": level, "cost": -number, "w": abs(number)}
    changed = data.with_columns(
        pl.when(held_out).then(pl.lit(new)).otherwise(name).alias(name) for name, new in changes.items()
    )
    before, after = (
        fit(
            write(f"data{suffix}", frame),
            split={"method": "column", "column": "part"},
            weight="w",
            model={"l1_ratio": 0.5, "folds": 3},
            **MOTOR,
        )
        for frame in (data, changed)
    )
    assert before.id != after.id
    assert before.constants.equals(after.constants)
    for learned in ("model", "training", "categories"):
        assert getattr(before.manifest, learned) == getattr(after.manifest, learned)


@settings(max_examples=10)
@given(seeds, st.integers(20, 700))
@pytest.mark.usefixtures("small_tasks")
def test_another_file_layout_moves_only_the_last_digits(seed, group):
    data = with_gaps(700, seed)
    data.sample(fraction=1, shuffle=True, seed=seed).write_parquet("data.parquet", row_group_size=group)
    options = {"split": {"method": "key", "key": "id"}, "weight": "w", "model": {"folds": 4}, **MOTOR}
    from_frame, other = fit(data, **options), fit("data.parquet", **options)
    np.testing.assert_allclose(
        list(constants(from_frame).values()), list(constants(other).values()), rtol=1e-14
    )
    np.testing.assert_allclose(from_frame.manifest.model.cv.mse, other.manifest.model.cv.mse, rtol=1e-11)


@pytest.mark.parametrize("name", ["data.parquet", "data.csv"])
@pytest.mark.usefixtures("small_tasks")
def test_the_number_of_workers_changes_no_bit(name):
    options = {"split": {"method": "random"}, "weight": "w", "model": {"l1_ratio": 1}, **MOTOR}
    write(name, with_gaps(5000, 1))
    assert len({fit(name, workers=workers, **options).id for workers in (1, 2, 5)}) == 1


@settings(max_examples=10)
@given(seeds, st.sampled_from(["unchanged", "centered", "standardized"]))
def test_one_row_a_batch_and_numpy_give_the_same_bits(seed, response):
    data = with_gaps(80, seed)
    artifact = fit(data, response=response, model={"penalty": 0.1}, **MOTOR)
    scaled, predicted = artifact.transform(data), artifact.predict(data)["prediction"]
    center, scale = constants(artifact)["age"]
    assert (scaled["age"].to_numpy() == (data["age"].to_numpy() - center) / scale).all()
    assert [artifact.transform_record(row) for row in data.to_dicts()] == scaled.to_dicts()
    assert [artifact.predict_record(row) for row in data.to_dicts()] == predicted.to_list()
    for row in (0, 41, 79):
        assert artifact.transform(data[row]).equals(scaled[row])
        assert artifact.predict(data[row])["prediction"][0] == predicted[row]


@given(
    seeds,
    st.sampled_from(["unchanged", "centered", "standardized"]),
    st.lists(st.floats(-100, 100, width=32), min_size=5, max_size=5),
)
def test_both_forms_of_an_equation_predict_alike(seed, response, theta):
    scaler = fit(policies(60, seed), response=response, **MOTOR)
    artifact = scaler.with_coefficients(dict(zip(["(Intercept)", *scaler.features], theta, strict=True)))
    new, beta = policies(20, seed + 1), artifact.coefficients()["original"].to_numpy()
    x = np.column_stack(
        [np.ones(20), new["age"], new["mileage"], new["region"] == "north", new["region"] == "south"]
    )
    assert (
        np.abs(artifact.predict(new)["prediction"].to_numpy() - x @ beta)
        <= 1e-13 * (np.abs(x) @ np.abs(beta))
    ).all()
    assert ((beta[1:] == 0) == (np.array(theta[1:]) == 0)).all()


@settings(max_examples=10)
@given(seeds)
def test_the_inverse_undoes_the_transform(seed):
    data = with_gaps(80, seed)
    artifact = fit(data, **MOTOR | {"missing": "keep", "response": "standardized"})
    back = artifact.inverse_transform(artifact.transform(data))
    assert back["region"].equals(data["region"])
    np.testing.assert_allclose(back["age", "mileage", "cost"], data["age", "mileage", "cost"], rtol=1e-13)
