"""An artifact from centers and scales that were learned elsewhere."""

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import SourceFile
from scalebook.artifact.storing import stored
from scalebook.config import Config, Reading
from scalebook.design.design import Design, Feature, NumberInput
from scalebook.design.nodes import Constant, Fill, Value
from scalebook.errors import ConfigError, DataError
from scalebook.limits import LARGEST_VALUE, SMALLEST_SPREAD
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed


def imported(
    name: str,
    features: list[str],
    center: Floats,
    scale: Floats,
    source: SourceFile,
    ranges: tuple[Floats, Floats] | None = None,
    **scaling: object,
) -> Artifact:
    if not features:
        raise DataError(f"{source.location} lists no features", "Give it a row for each.")
    usable = (scale >= SMALLEST_SPREAD) & (scale <= LARGEST_VALUE) & (np.abs(center) <= LARGEST_VALUE)
    if not usable.all():
        raise DataError(
            f"there is no usable center and scale for {listed(np.array(features)[~usable])}",
            "A scale is a positive number. A constant column has none: leave it out.",
        )
    if scaling["missing"] not in ("error", "mean", "keep"):
        raise ConfigError(
            f"missing is {scaling['missing']!r}", 'Imported constants take "error", "mean" or "keep".'
        )
    config = Config(name=name, split={"method": "none"}, columns={"numeric": features}, scaling=scaling)
    missing = config.scaling.missing
    # Adding 0 turns a negative zero into 0.
    constants = zip(features, (center + 0.0).tolist(), scale.tolist(), strict=True)
    design = Design(
        numbers=tuple(NumberInput(column, required=missing == "error", is_flag=True) for column in features),
        categories=(),
        factors=(),
        features=tuple(
            _feature(column, center, scale, missing == "mean") for column, center, scale in constants
        ),
        reading=Reading(),
        units={},
        columns=tuple(features),
    )
    statistics = {"minimum": ranges[0], "maximum": ranges[1]} if ranges else {}
    table, manifest = stored(
        design, config, statistics, origin="imported", rows=None, training=None, sources=(source,)
    )
    return Artifact.sealed(table, manifest)


def _feature(column: str, center: float, scale: float, is_filled: bool) -> Feature:
    value = Fill(Value(column), Constant(center)) if is_filled else Value(column)
    return Feature(column, value, center, scale, column)
