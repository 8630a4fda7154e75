"""A design as an artifact stores it, and back."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from scalebook.artifact.identity import table_of
from scalebook.artifact.manifest import Manifest, StoredDesign
from scalebook.config import Config, Reading
from scalebook.design.design import Design, Equation, Feature

_SOURCE_KEYS = ("source", "validation", "production")  # the keys of [data] that name files


def stored(
    design: Design, config: Config, statistics: Mapping[str, Any], **facts: Any
) -> tuple[pl.DataFrame, Manifest]:
    """`statistics` are more columns of the table, and `facts` more fields of the manifest."""
    rows = [
        (
            feature.name,
            "predictor",
            feature.center,
            feature.scale,
            feature.column,
            feature.level,
            design.unit_of(feature),
        )
        for feature in design.features
    ]
    response = design.response
    if response:
        unit = design.units.get(response.column)
        rows.append(
            (response.column, "response", response.center, response.scale, response.column, None, unit)
        )
    names = ("feature", "role", "center", "scale", "column", "level", "unit")
    table = table_of(dict(zip(names, zip(*rows, strict=True), strict=True)) | dict(statistics))
    shared = {
        name: getattr(design, name) for name in StoredDesign.model_fields if name not in ("values", "reading")
    }
    reading = design.reading.model_dump(mode="json", exclude_defaults=True)
    return table, Manifest(
        settings=_settings(config),
        config=config.model_dump(mode="json"),
        design=StoredDesign(
            values=tuple(feature.value for feature in design.features), reading=reading, **shared
        ),
        **facts,
    )


def _settings(config: Config) -> dict[str, Any]:
    """The keys that differ from their defaults. Locations are left out, since the id covers the rest."""
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude={"store", "output"})
    data = {key: value for key, value in settings.get("data", {}).items() if key not in _SOURCE_KEYS}
    return settings | {"data": data}


def design_of(table: pl.DataFrame, manifest: Manifest) -> Design:
    predictors = table.filter(role="predictor")
    model = manifest.model
    parts = dict(manifest.design)
    rows = predictors.select("feature", "center", "scale", "column", "level").rows()
    features = [
        Feature(name, value, *rest) for (name, *rest), value in zip(rows, parts.pop("values"), strict=True)
    ]
    equation = None
    if model:
        equation = Equation(
            model.intercept,
            tuple(predictors["coefficient"]),
            model.family,
            model.power,
            model.offset,
            model.exposure,
            model.weighs_by_exposure,
            model.highest_rate,
            minimum=manifest.tariff.minimum if manifest.tariff else None,
            maximum=manifest.tariff.maximum if manifest.tariff else None,
            adds_each_dummy=manifest.training is not None and manifest.training.rules == 1,
            is_unchecked=model.origin == "attached" and not model.scores,
        )
    reading = Reading().overridden(**parts.pop("reading"))
    counts = {
        category.column: dict(zip(category.levels, category.counts, strict=True))
        for category in manifest.categories
    }
    if model and model.scores and model.scored_on == "the training rows":
        # A band whose totals were withheld is not listed, and stays withheld.
        listed = {(totals["factor"], totals["level"]): totals["rows"] for totals in model.scores["by_level"]}
        for factor in manifest.design.factors:
            counts.setdefault(
                factor.name, {level: listed.get((factor.name, level), 0) for level in factor.levels}
            )
    return Design(features=tuple(features), reading=reading, equation=equation, training_rows=counts, **parts)


def config_of(manifest: Manifest) -> Config:
    """The id covers the settings, so only the locations are taken from the full config."""
    full = manifest.config
    settings = dict(manifest.settings)
    if settings.get("model") is not None:
        # The settings leave out a penalty of "cv", which a config that names none does not always mean.
        settings["model"] = {"penalty": "cv"} | settings["model"]
    config = Config(**settings)
    # The locations are copied in without validation, so that no ${VARIABLE} in them is expanded again.
    sources = {key: tuple(full["data"][key]) for key in _SOURCE_KEYS}
    places = {
        "data": config.data.model_copy(update=sources),
        "store": full["store"],
        "output": full["output"],
    }
    return config.model_copy(update=places)


def config_as_fitted(manifest: Manifest) -> Config:
    """The config that derives this artifact again, under the rules that first did."""
    config = config_of(manifest)
    return config.under_first_rules() if manifest.training and manifest.training.rules == 1 else config
