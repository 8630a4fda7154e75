"""The table of constants inside an artifact."""

import pandera.polars as pa
import polars as pl

from scalebook_schemas.enforcement import FINITE, NOT_NEGATIVE, POSITIVE, rule

_PREDICTOR = pl.col("role") == "predictor"
_FITTED = pl.col("coefficient").is_not_null()

ARTIFACT = pa.DataFrameSchema(
    {
        "position": pa.Column(pl.Int64),
        "feature": pa.Column(pl.String, unique=True),
        "role": pa.Column(pl.String, pa.Check.isin(["predictor", "response"])),
        "center": pa.Column(pl.Float64, FINITE),
        "scale": pa.Column(pl.Float64, [FINITE, POSITIVE]),
        "column": pa.Column(pl.String),
        "level": pa.Column(pl.String, nullable=True),
        "unit": pa.Column(pl.String, nullable=True),
        # Imported constants come without these four.
        "count": pa.Column(pl.Int64, POSITIVE, nullable=True),
        "missing": pa.Column(pl.Int64, NOT_NEGATIVE, nullable=True),
        "minimum": pa.Column(pl.Float64, FINITE, nullable=True),
        "maximum": pa.Column(pl.Float64, FINITE, nullable=True),
        "coefficient": pa.Column(pl.Float64, FINITE, nullable=True),
        "original_coefficient": pa.Column(pl.Float64, FINITE, nullable=True),
    },
    checks=[
        rule("is not empty", pl.len() > 0),
        rule("positions count up from 0", pl.col("position") == pl.int_range(pl.len())),
        rule("only the last row is a response", _PREDICTOR | (pl.col("position") == pl.len() - 1)),
        rule("a predictor varies", ~_PREDICTOR | (pl.col("minimum") < pl.col("maximum")).fill_null(True)),
        rule("every predictor has a coefficient, or none has", (_FITTED == _PREDICTOR) | ~_FITTED.any()),
        rule("coefficients come in both units", pl.col("original_coefficient").is_not_null() == _FITTED),
    ],
    strict=True,
    ordered=True,
)
