"""A column whose name is the empty text."""

import polars as pl
import pytest

import scalebook as sb
from support import fit, motor_job, policies, write


@pytest.mark.parametrize(("renamed", "suffix"), [("age", "parquet"), ("region", "csv"), ("cost", "parquet")])
def test_it_is_an_ordinary_feature_or_target(cli, renamed, suffix):
    def coefficients(new_name):
        names = {column: column for column in policies().columns} | {renamed: new_name}
        rows = pl.DataFrame({names[column.name]: column for column in policies()})
        columns = {"numeric": [names["age"]], "categorical": [names["region"]], "target": names["cost"]}
        cli(
            "run",
            motor_job(
                write(f"rows.{suffix}", rows), columns=columns, model={"family": "gamma", "penalty": 0.01}
            ),
        )
        return sb.load("out/artifact.parquet").coefficients()["original"].to_list()

    assert coefficients("") == pytest.approx(coefficients("named"), rel=1e-9)


@pytest.mark.parametrize("role", ["weight", "exposure", "offset"])
def test_it_is_refused_where_it_could_be_taken_for_no_column(role):
    with pytest.raises(sb.ConfigError, match="need a column that has a name"):
        fit({"x": [1, 2], "": [1, 2]}, **{role: ""})
