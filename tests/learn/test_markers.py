"""A marker for missing in the training rows."""

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import case, fit, original, require_everything


def marked(marker, share=0.05, rows=1000):
    random = np.random.default_rng(0)
    x = random.normal(50, 10, rows).round(1)
    return pl.DataFrame({"x": np.where(np.arange(rows) < share * rows, marker, x), "y": 2 * x})


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("marker", [-999, -99, 9999, -999.9, -200, 8888, 997, 32767])
def test_it_is_refused_until_the_config_says_what_it_is(marker, dtype):
    rows, model = marked(marker).cast(dtype), {"target": "y", "model": {"penalty": 0}}
    with pytest.raises(sb.DataError, match=rf"(?s){marker} in x.*missing_values = \[{marker}\].*real_values"):
        fit(rows, **model)
    assert original(fit(rows, reading={"missing_values": [marker]}, missing="mean", **model))[
        "x"
    ] == pytest.approx(2)
    assert abs(original(fit(rows, reading={"real_values": [marker]}, **model))["x"]) < 0.2


def test_a_rare_one_two_at_once_and_one_in_the_target():
    two = pl.concat([marked(-9999), marked(-999)])
    for rows in (marked(-999, 1e-5, 50_000), marked(-999, 0.9), two):
        with pytest.raises(sb.DataError, match=r"-9+ in x"):
            fit(rows)
    with pytest.raises(sb.DataError, match="-999 in x"):
        fit(marked(-999), numeric=["y"], target="x", model={"folds": 3})


def test_only_training_rows_count_and_the_gate_knows_a_real_value():
    rows = marked(-999).with_columns(
        part=pl.when(x=-999).then(pl.lit("validation")).otherwise(pl.lit("train"))
    )
    split = {"method": "column", "column": "part"}
    with pytest.raises(sb.DriftError, match="-999"):
        fit(rows, split=split).transform(rows)
    assert fit(rows, split=split, reading={"real_values": [-999]}).transform(rows).height == 1000


def test_honest_values_are_not_refused():
    random = np.random.default_rng(0)
    columns = {
        "one true 999": marked(999, 0.001)["x"],
        "often 0": np.where(np.arange(1000) % 2, random.normal(1000, 10, 1000), 0),
        "capped": np.minimum(random.lognormal(5, 1, 1000), 999),
        "sums insured": random.choice([1e4, 2e4, 3e4, 1e7], 1000),
        "limit": np.where(np.arange(1000) % 30, random.lognormal(8, 0.5, 1000), 1e6),
        "whole years": np.where(np.arange(1000) % 10, 1, random.random(1000) / 20),
        "prices": random.choice([4.99, 9.99, 14.99, 99.99], 1000),
        "whole prices": random.choice([9, 19, 49, 999], 1000),
        "logarithm": np.log(np.where(np.arange(1000) % 3, random.lognormal(5, 0.5, 1000), 1e-6)),
        "two values": random.choice([0, 999], 1000),
        "floored": np.maximum(random.normal(0, 300, 1000), -999),
        "change": np.where(np.arange(1000) % 9, random.exponential(5, 1000), -1),
    }
    assert len(fit(columns, numeric=list(columns)).features) == len(columns)


def test_no_real_file_is_refused():
    require_everything()
    paths = [*case("").glob("*/*.parquet"), *case("files").glob("*.csv"), *case("glmnet").glob("*/data.csv")]
    assert len(paths) > 15
    for path in paths:
        rows = (
            pl.read_csv(path, null_values=["NA", "?", " "], infer_schema_length=None)
            if path.suffix == ".csv"
            else pl.read_parquet(path)
        )
        if numeric := [name for name, dtype in rows.schema.items() if dtype.is_numeric()]:
            fit(rows, numeric=numeric, missing="keep", constant="drop")
