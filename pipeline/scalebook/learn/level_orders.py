"""The order that a frame's own types give to levels: an ordered Categorical, or an Enum."""

from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.config import Config
from scalebook.config.steps import Steps
from scalebook.design.levels import read_levels
from scalebook.errors import ConfigError
from scalebook.sources import frames
from scalebook.sources.contract import Contract
from scalebook.sources.frame_kinds import NAME, NamedArray
from scalebook.sources.names import bind
from scalebook.sources.tasks import Inputs, batches, task_rows


def with_level_orders(config: Config, frame: Any) -> Config:
    """Each such order becomes features.COLUMN.order, unless that is given. So the artifact records it."""
    categorical = config.columns.categorical
    if categorical and frames.is_frame(frame) and not isinstance(frame, NamedArray):
        config = _with_own_orders(config, frame)
    for name, steps in config.features.items():
        if name in categorical and steps.shape and not steps.order:
            raise ConfigError(
                f"features.{name}: a shape follows the order of the levels, and they have none",
                f"List them in features.{name}.order.",
            )
    return config


def _with_own_orders(config: Config, frame: Any) -> Config:
    categorical = config.columns.categorical
    features = dict(config.features)
    for position, name in enumerate(bind(frames.headers(frame), categorical, NAME)):
        steps = features.get(name, Steps())
        if name not in categorical or steps.order:
            continue
        categories = _ordered_categories(frame, position, name)
        if categories is not None and len(categories):
            features[name] = steps.model_copy(update={"order": _as_levels(categories, name, config)})
    return config if features == config.features else config.model_copy(update={"features": features})


def _ordered_categories(frame: Any, position: int, name: str) -> Any:
    """As a frame of one column, or None if the column's type has no order."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        dtype = frame.collect_schema().dtypes()[position]
        return dtype.categories.to_frame(name) if isinstance(dtype, pl.Enum) else None
    if isinstance(frame, pa.Table | pa.RecordBatch):
        column = pa.chunked_array(frame.column(position))
        is_ordered = pa.types.is_dictionary(column.type) and column.type.ordered
        return pa.table({name: column.combine_chunks().dictionary}) if is_ordered else None
    dtype = frame.dtypes.iloc[position]
    return dtype.categories.to_frame(index=False, name=name) if getattr(dtype, "ordered", False) else None


def _as_levels(categories: Any, name: str, config: Config) -> tuple[str, ...]:
    """They are read as the rows will be, so that numbers and dates get the same spelling."""
    source = Inputs.of_table(
        frames.as_table(categories, [name]), Contract(((name, "category"),)), config.data
    )
    order = []
    for task in source.tasks([name], task_rows(1)):
        for batch in batches(task):
            levels, codes = read_levels(batch, name)
            order += [levels[code] for code in codes]
    return tuple(dict.fromkeys(level for level in order if level is not None))
