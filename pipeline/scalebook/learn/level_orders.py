"""The order that a frame's own types give to levels: an ordered Categorical, or an Enum."""

from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.config import Config
from scalebook.config.steps import Steps
from scalebook.sources import frames
from scalebook.sources.names import bind


def with_level_orders(config: Config, frame: Any) -> Config:
    """Each such order becomes features.COLUMN.order, unless that is given. So the artifact records it."""
    categorical = config.columns.categorical
    if not categorical or not frames.is_frame(frame):
        return config
    features = dict(config.features)
    for position, name in enumerate(bind(frames.headers(frame), categorical, frames.NAME)):
        steps = features.get(name, Steps())
        if name in categorical and not steps.order and (levels := _ordered_levels(frame, position)):
            order = tuple(dict.fromkeys(map(_level_text, levels)))
            features[name] = steps.model_copy(update={"order": order})
    return config if features == config.features else config.model_copy(update={"features": features})


def _ordered_levels(frame: Any, position: int) -> list[Any]:
    """Empty if the column's type has no order."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        dtype = frame.collect_schema().dtypes()[position]
        return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
    if isinstance(frame, pa.Table | pa.RecordBatch):
        column = pa.chunked_array(frame.column(position))
        is_ordered = pa.types.is_dictionary(column.type) and column.type.ordered
        return list(column.combine_chunks().dictionary.to_pylist()) if is_ordered else []
    dtype = frame.dtypes.iloc[position]
    return list(dtype.categories.tolist()) if getattr(dtype, "ordered", False) else []


def _level_text(level: object) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)
