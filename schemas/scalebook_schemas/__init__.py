"""Every Pandera schema that scalebook enforces.

Use `enforce`, not a schema's own `validate`, which skips value checks on lazy frames and obeys the
PANDERA_VALIDATION_* environment switches.
"""

from scalebook_schemas.artifact import ARTIFACT
from scalebook_schemas.coefficients import COEFFICIENTS
from scalebook_schemas.enforcement import Breach, SchemaBreachError, enforce
from scalebook_schemas.features import INPUT, describe, describe_input, scaled_schema

__all__ = [
    "ARTIFACT",
    "COEFFICIENTS",
    "INPUT",
    "Breach",
    "SchemaBreachError",
    "describe",
    "describe_input",
    "enforce",
    "scaled_schema",
]
