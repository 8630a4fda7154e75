"""The request, validated: what to read, how to split it and what to learn."""

from scalebook.config.sections import (
    INTERCEPT,
    PARTITIONS,
    Drift,
    FamilyName,
    Method,
    Model,
    Partition,
    Reading,
    Scaling,
    Split,
)
from scalebook.config.steps import Steps
from scalebook.config.whole import Config

__all__ = [
    "INTERCEPT",
    "PARTITIONS",
    "Config",
    "Drift",
    "FamilyName",
    "Method",
    "Model",
    "Partition",
    "Reading",
    "Scaling",
    "Split",
    "Steps",
]
