"""Small inputs that scalers get wrong. ddof is 0 unless stated."""

import math
from functools import partial

import duckdb
import numpy as np
import polars as pl
import pytest

import scalebook as sb
import support
from support import constants, original, write

fit = partial(support.fit, ddof=0)


@pytest.mark.parametrize("values", [[0.1] * 3, [19.99] * 11])
def test_constant_decimals(values):
    with pytest.raises(sb.DataError, match=rf"constant .*: x \({values[0]}\)"):
        fit({"x": values})


def test_tiny_values_are_not_constant():
    data = pl.DataFrame({"x": [1e-20, 3e-20]})
    assert fit(data).transform(data)["x"].to_list() == pytest.approx([-1, 1], rel=1e-15)


def test_float32_is_widened_first():
    assert constants(fit(pl.DataFrame({"x": [16777216, 16777218]}, {"x": pl.Float32})))["x"] == (16777217, 1)


@pytest.mark.parametrize(("size", "cause"), [(1e200, "past the limit of 1e"), (1e-200, "spread is below")])
def test_extreme_sizes_are_refused(size, cause):
    with pytest.raises(sb.DataError, match=cause):
        fit({"x": [size, 3 * size]})


@pytest.mark.parametrize("size", [1e99, 1e-99])
def test_sizes_at_the_limits_are_exact(size):
    assert constants(fit({"x": [size, 3 * size]}))["x"] == pytest.approx((2 * size, size), rel=1e-15, abs=0)


@pytest.mark.parametrize("name", ["big.parquet", "big.csv"])
def test_large_integers(name):
    with pytest.raises(sb.DataError, match=r"column x has an integer that is not exact in Float64"):
        fit(write(name, pl.DataFrame({"x": range(2**60, 2**60 + 10)})))


def test_values_far_from_zero():
    assert constants(fit({"x": 1e15 + np.arange(1000) % 7}))["x"][1] == pytest.approx(
        np.std(np.arange(1000) % 7), rel=1e-15
    )


def test_zero_weight_cannot_make_a_column_vary():
    with pytest.raises(sb.DataError, match="constant"):
        fit({"x": [0.1, 0.1, 9], "w": [0.3, 0.4, 0]}, weight="w")


def test_weights():
    artifact = fit({"x": [2, 6, 1000], "w": [3, 1, 0]}, weight="w")
    assert constants(artifact)["x"] == pytest.approx((3, math.sqrt(3)), rel=1e-15)


@pytest.mark.parametrize(
    ("weight", "cause"), [(-1, "negative weight: row 2"), (None, "missing weight: row 2")]
)
def test_bad_weights(weight, cause):
    with pytest.raises(sb.DataError, match=cause):
        fit({"x": [2, 6, 9], "w": [3, weight, 1]}, weight="w")


def test_nan_and_null_are_missing():
    data = pl.DataFrame({"x": [2, math.nan, 6, None]}, strict=False)
    artifact = fit(data, missing="mean")
    assert artifact.constants.select("center", "scale", "missing").row(0) == (4, 2, 2)
    assert artifact.transform(data)["x"].to_list() == [-1, 0, 1, 0]


def test_infinity():
    with pytest.raises(sb.DataError, match="column x is infinite: row 2"):
        fit({"x": [2, -math.inf, 6]}, missing="mean")


@pytest.mark.parametrize(
    ("parts", "counts"),
    [(["train", "validation"], "1 train, 1 validation"), (["validation"] * 2, "0 train, 2 validation")],
)
def test_too_few_training_rows(parts, counts):
    with pytest.raises(sb.DataError, match=counts):
        fit({"x": [1, 2], "part": parts}, split={"method": "column", "column": "part"}, ddof=1)


def test_columns_bind_by_name():
    training, batch = {"a": [0, 2], "b": [100, 300]}, pl.DataFrame({"b": [300], "a": [0]})
    assert fit(training, numeric=["a", "b"]).transform(batch).to_dicts() == [{"a": -1, "b": 1}]
    with pytest.raises(sb.DataError, match=r"expected: a, b\n  found: +b, a"):
        fit(training, numeric=["a", "b"], order="strict").transform(batch)


@pytest.mark.parametrize("rows", [1, 1000])
def test_true_division(rows):
    artifact, batch = fit({"x": [-39, 59]}), pl.DataFrame({"x": [59] * rows})
    assert constants(artifact)["x"] == (10, 49)
    assert (
        set(artifact.transform(batch)["x"]) == set(artifact.transform(batch.lazy()).collect()["x"]) == {1.0}
    )


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".arrow"])
def test_awkward_names(cli, suffix):
    names = ["*", "^a$", 'a "b"', "größe (m²)", "a.b", "a"]
    data = pl.DataFrame(
        {name: [0, 2 * number] for number, name in enumerate(names, 1)} | {"^.*$": ["u", "v"]}
    )
    artifact = fit(write(f"in{suffix}", data), numeric=names)
    expected = {"^.*$": ["u", "v"]} | {name: [-1, 1] for name in names}
    assert artifact.transform(data).to_dict(as_series=False) == expected
    assert artifact.transform(data.lazy()).collect().to_dict(as_series=False) == expected
    artifact.save("a.parquet")
    cli("transform", "a.parquet", f"in{suffix}", "-o", "out.csv")
    assert pl.read_csv("out.csv").to_numpy().tolist() == [["u"] + [-1] * 6, ["v"] + [1] * 6]


def validation_keys(cli, keys):
    write("keys.parquet", pl.DataFrame({"id": keys, "x": np.arange(len(keys))}))
    split = {"method": "key", "key": "id", "validation": 0.5}
    cli("run", support.write_config(data={"source": "keys.parquet"}, split=split, columns={"numeric": ["x"]}))
    return set(pl.read_parquet("out/validation.parquet")["id"].cast(pl.String))


def test_keys_keep_their_partition(cli):
    first = validation_keys(cli, pl.Series(range(1, 101)))
    assert first == {str(key) for key in range(1, 101) if support.key_words(key)[0] < 2**31}
    shuffled = pl.Series(range(1, 101)).shuffle(0).append(pl.Series(range(101, 201)))
    for dtype in (pl.Int32, pl.Int64, pl.String):
        assert {key for key in validation_keys(cli, shuffled.cast(dtype)) if int(key) <= 100} == first
    padded = [f"{key:03d}" for key in range(1, 100)]
    held_out = validation_keys(cli, pl.Series(padded))
    assert held_out == {key for key in padded if support.key_words(key)[0] < 2**31}
    assert {str(int(key)) for key in held_out} != first - {"100"}


@pytest.mark.parametrize("command", ["transform", "predict"])
def test_scaling_twice(cli, command):
    years = pl.DataFrame({"x": range(1990, 2021), "y": np.arange(31) % 5})
    artifact = fit(years, target="y", model={"penalty": 0.1})
    artifact.save("a.parquet")
    for scaled in ("z.parquet", "z.csv", "z.arrow"):
        cli("transform", "a.parquet", write("years.csv", years), "-o", scaled)
        assert "already scaled" in cli(command, "a.parquet", scaled, "-o", "again.csv", status=3).err
        cli(command, "a.parquet", scaled, "-o", "again.csv", "--assume-raw")
    z, apply = artifact.transform(years), getattr(artifact, command)
    for frame in (z, z.head(10), z.to_pandas(), z.to_arrow()):
        with pytest.raises(sb.DataError, match="already scaled"):
            apply(frame)
    with pytest.raises(sb.DataError, match="already scaled"):
        apply(z.head(10).lazy()).collect()


def test_target_as_a_feature():
    with pytest.raises(sb.ConfigError, match=r"y is listed under columns\.numeric and columns\.target"):
        fit({"x": [1, 2], "y": [1, 2]}, numeric=["x", "y"], target="y")


def test_a_fold_has_its_own_constants():
    # Trained on x = y = [0, 2], the model predicts 5.5 at x = 10. Trained on that row, it always does.
    data = {"x": [0, 2, 10], "y": [0, 2, 5.5], "fold": ["a", "a", "b"]}
    curve = fit(data, target="y", model={"folds": "fold", "grid": [1]}).manifest.model.cv
    assert curve.mse == pytest.approx([(5.5**2 + 3.5**2 + 0) / 3], rel=1e-14)


@pytest.mark.parametrize("unit", [1, 1000])
def test_lasso_by_hand(unit):
    data = pl.DataFrame({"x": np.array([10, 10, 30, 30]) * unit, "y": [1, 3, 5, 7]})
    artifact = fit(data, target="y", model={"l1_ratio": 1, "penalty": 0.5})
    assert artifact.coefficients()["standardized"][1] == pytest.approx(1.5, rel=1e-14)
    assert original(artifact) == pytest.approx({"(Intercept)": 1, "x": 0.15 / unit}, rel=1e-14)
    assert artifact.predict(data)["prediction"].to_list() == pytest.approx([2.5, 2.5, 5.5, 5.5], rel=1e-14)


def test_ridge_by_hand():
    artifact = fit({"x": [10, 10, 30, 30], "y": [1, 3, 5, 7]}, target="y", model={"penalty": 1})
    assert original(artifact) == pytest.approx({"(Intercept)": 2, "x": 0.1}, rel=1e-14)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_identical_columns(l1_ratio):
    data = {"a": [1, 2, 4, 8, 3], "other": [5, 1, 2, 2, 9], "b": [1, 2, 4, 8, 3], "y": [1, 3, 5, 9, 2]}
    solve = partial(fit, data, numeric=["a", "other", "b"], target="y")
    with pytest.raises(sb.DataError, match=r"collinear.*: a, b\n"):
        solve(model={"penalty": 0, "l1_ratio": l1_ratio})
    artifact = solve(model={"penalty": 0.1, "l1_ratio": l1_ratio})
    assert original(artifact)["a"] == pytest.approx(original(artifact)["b"], rel=1e-12)
    assert original(artifact)["a"] > 0.4
    assert artifact.manifest.model.unique == (l1_ratio < 1)


def test_late_decimal():
    assert fit(write("late.csv", "x\n" + "1\n" * 50_000 + "2.5\n")).constants["maximum"][0] == 2.5


def test_unquoted_thousands_mark():
    with pytest.raises(sb.DataError, match="line 3 is a ragged row"):
        fit(write("ragged.csv", "id,x,y\n1,5,7\n2,1,234,8\n3,4,4\n"))


def test_shifted_batch():
    (x,) = fit({"x": [10, 30]}).drift(pl.DataFrame({"x": [40, 60]})).columns
    assert (x.mean_shift, x.out_of_range, x.spread_ratio) == (3, 1, 1)


def test_batch_of_nulls():
    (x,) = fit({"x": [10, 30]}, missing="mean").drift(pl.DataFrame({"x": [None, None]})).columns
    assert (x.missing, x.severe, x.mean_shift) == (1, ("100% missing",), None)


def test_sql_literals():
    center = 1e6 + 1 / 3
    artifact, batch = fit({"x": [center - 0.25, center + 0.25]}), pl.DataFrame({"x": [1e6, 1e6 + 0.7, 3.0]})
    assert constants(artifact)["x"][0] == center
    with duckdb.connect() as database:
        database.register("batch", batch)
        assert database.sql(artifact.to_sql("duckdb", "batch")).fetchall() == artifact.transform(batch).rows()


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("shape", ["^{}$", "*{}.x"])
def test_awkward_names_in_every_role(cli, suffix, shape):
    def outputs(name):
        days = pl.Series([f"{1 + row % 28}/{1 + row % 12}/2024" for row in range(400)])
        data = support.policies().with_columns(w=pl.col("id") % 3, day=days, gap=None, k=1)
        write(f"d{suffix}", data.rename(name))
        columns = {
            "numeric": [name("age"), name("k")],
            "categorical": [name("region")],
            "target": name("cost"),
            "weight": name("w"),
        }
        by_day = {"method": "time", "column": name("day"), "validation_from": "2024-11-01"}
        for split in ({"method": "key", "key": name("id")}, by_day):
            cli(
                "run",
                support.motor_job(
                    f"d{suffix}",
                    split=split,
                    columns=columns,
                    model={"folds": 2},
                    scaling={"constant": "drop"},
                ),
            )
            cli("transform", "out/artifact.parquet", "out/train.parquet", "--inverse", "-o", "back.parquet")
            cli("predict", "out/artifact.parquet", f"d{suffix}", "-o", "p.parquet")
            yield [
                pl.read_parquet(path).rows()
                for path in ("out/validation.parquet", "back.parquet", "p.parquet")
            ]
        yield cli("init", f"d{suffix}").out.count("Not a feature: " + name("day"))

    assert list(outputs(shape.format)) == list(outputs(str))
