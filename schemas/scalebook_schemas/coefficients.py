"""The coefficient table that users read."""

import pandera.polars as pa
import polars as pl

from scalebook_schemas.enforcement import FINITE, NOT_NEGATIVE, POSITIVE, rule

COEFFICIENTS = pa.DataFrameSchema(
    {
        "term": pa.Column(pl.String, unique=True),
        "standardized": pa.Column(pl.Float64, FINITE),
        "original": pa.Column(pl.Float64, FINITE),
        "unit": pa.Column(pl.String, nullable=True),
        "center": pa.Column(pl.Float64, FINITE, nullable=True),
        "scale": pa.Column(pl.Float64, [FINITE, POSITIVE], nullable=True),
        "note": pa.Column(pl.String, nullable=True),
        # Of an unpenalised fit, in original units. The interval is of 95%.
        "std_error": pa.Column(pl.Float64, [FINITE, NOT_NEGATIVE], nullable=True, required=False),
        "lower": pa.Column(pl.Float64, FINITE, nullable=True, required=False),
        "upper": pa.Column(pl.Float64, FINITE, nullable=True, required=False),
        # exp(original), under a log or a logit link.
        "relativity": pa.Column(pl.Float64, FINITE, nullable=True, required=False),
        "odds_ratio": pa.Column(pl.Float64, FINITE, nullable=True, required=False),
    },
    checks=[
        rule("starts with the intercept", pl.col("term").first() == "(Intercept)"),
        rule(
            "a slope has the same sign, or is zero, in both units",
            (pl.int_range(pl.len()) == 0) | (pl.col("standardized").sign() == pl.col("original").sign()),
        ),
    ],
    strict=True,
    ordered=True,
)
