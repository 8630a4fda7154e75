"""An artifact from centers and scales that were learned elsewhere."""

from typing import Any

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
    name: str, features: list[str], center: Floats, scale: Floats, source: SourceFile, **scaling: Any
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
    design = Design(
        numbers=tuple(
            NumberInput(feature, required=config.scaling.missing == "error", is_flag=True)
            for feature in features
        ),
        categories=(),
        factors=(),
        features=tuple(
            Feature(
                feature,
                Fill(Value(feature), Constant(middle))
                if config.scaling.missing == "mean"
                else Value(feature),
                middle,
                spread,
                feature,
            )
            for feature, middle, spread in zip(features, (center + 0.0).tolist(), scale.tolist(), strict=True)
        ),
        reading=Reading(),
        units={},
        columns=tuple(features),
    )
    return Artifact.sealed(
        *stored(design, config, {}, origin="imported", rows=None, training=None, sources=(source,))
    )
