"""Every Pandera schema that scalebook enforces.

Use `enforce`, not a schema's own `validate`, which skips value checks on lazy frames and obeys the
PANDERA_VALIDATION_* environment switches.
"""

from scalebook_schemas.artifact import ARTIFACT
from scalebook_schemas.coefficients import COEFFICIENTS
from scalebook_schemas.enforcement import Breach, SchemaBreachError, enforce
from scalebook_schemas.frames import raw_schema, scaled_schema
from scalebook_schemas.inputs import INPUT, describe_input

__all__ = [
    "ARTIFACT",
    "COEFFICIENTS",
    "INPUT",
    "Breach",
    "SchemaBreachError",
    "describe_input",
    "enforce",
    "raw_schema",
    "scaled_schema",
]
