"""The request for a tariff. docs/tariffs.md is the reference."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from scalebook.config.base import Address, Addresses, Level, Section, Threshold


class Tariff(Section):
    models: Annotated[Addresses, Field(min_length=1)]
    loading: Threshold = 1.0
    minimum: Threshold | None = None
    maximum: Threshold | None = None
    rebalance: Address | None = None
    target: str | None = None
    overrides: dict[str, dict[Level, Threshold]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.minimum and self.maximum and self.minimum > self.maximum:
            raise ValueError(f"the minimum, {self.minimum:g}, is above the maximum, {self.maximum:g}")
        return self


class TariffConfig(Section):
    name: str = "tariff"
    store: Address = "store"
    tariff: Tariff
