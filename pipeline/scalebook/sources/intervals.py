"""pandas' intervals, such as the bands of `pandas.cut`. They are read as their text: (0, 9]."""

import json

import polars as pl

_BRACKETS = {"right": ("(", "]"), "left": ("[", ")"), "both": ("[", "]"), "neither": ("(", ")")}


def is_interval(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.interval"


def intervals_as_text(cells: pl.Series) -> pl.Series:
    """A column of any other type is given back as it is."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.Extension) or not is_interval(dtype):
        return cells
    opening, closing = _BRACKETS[json.loads(dtype.ext_metadata() or "{}").get("closed", "right")]
    ends = cells.alias("").ext.storage().struct.unnest()
    # Python spells a float or a time as pandas does, and a column has few distinct ends.
    left, right = (
        end.replace_strict(
            {value: str(value) for value in end.drop_nulls().unique()}, default=None, return_dtype=pl.String
        )
        for end in ends
    )
    return (opening + left + ", " + right + closing).alias(cells.name)
