"""The request, validated: what to read, how to split it and what to learn."""

from scalebook.config.sections import (
    INTERCEPT,
    SIDES,
    Drift,
    FamilyName,
    Method,
    Model,
    Reading,
    Scaling,
    Shape,
    Side,
    Split,
)
from scalebook.config.steps import Steps
from scalebook.config.whole import Config

__all__ = [
    "INTERCEPT",
    "SIDES",
    "Config",
    "Drift",
    "FamilyName",
    "Method",
    "Model",
    "Reading",
    "Scaling",
    "Shape",
    "Side",
    "Split",
    "Steps",
]
