"""Read an artifact of format 1, in which the config's policies said what the features meant.

This reader is frozen.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

_READING = (
    "missing_values",
    "decimal",
    "thousands",
    "date_format",
    "encoding",
    "sheet",
    "units_row",
    "totals_row",
)
_FAMILIES = {"identity": "gaussian", "log": "poisson", "logit": "binomial"}


def hashed_fields(document: Mapping[str, Any]) -> dict[str, Any]:
    """What an id of format 1 covers and later ids do not: the whole config, apart from its locations."""
    if document["format_version"] != 1:
        return {}
    config = {key: value for key, value in document["config"].items() if key not in ("store", "output")}
    sources = ("source", "validation", "production")
    data = {key: value for key, value in config.get("data", {}).items() if key not in sources}
    return {"config": config | {"data": data}}


def upgraded(document: dict[str, Any], table: pl.DataFrame) -> dict[str, Any]:
    """The manifest, with the fields that format 2 added. One of a later format is given back as it is."""
    if document["format_version"] != 1:
        return document
    config, training, model = document["config"], document["training"], document["model"]
    numeric = table.filter(pl.col("level").is_null(), role="predictor").to_dicts()
    # Format 1 kept levels apart however alike they were, and hashed each key as it was written.
    settings = config | {
        "data": config["data"] | {"similar_levels": "keep"},
        "split": config["split"] | {"key_spelling": "as-written"},
    }
    added: dict[str, Any] = {"settings": settings, "design": _design(document, table, numeric)}
    if training:
        known = ("count", "missing", "minimum", "maximum", "center", "scale")
        distributions = [
            distribution | {"column": row["feature"]} | {key: row[key] for key in known}
            for distribution, row in zip(training["distributions"], numeric, strict=True)
        ]
        missing = dict(table.select("column", "missing").rows())
        added["training"] = training | {"distributions": distributions}
        added["categories"] = [
            category | {"missing": missing[category["column"]]} for category in document["categories"]
        ]
    if model:
        curve = model["cv"] | {"deviance": model["cv"]["mse"]} if model["cv"] else None
        added["model"] = model | {"family": _FAMILIES[model["link"]], "cv": curve}
    return document | added


def _design(document: dict[str, Any], table: pl.DataFrame, numeric: list[dict[str, Any]]) -> dict[str, Any]:
    config, training = document["config"], document["training"]
    scaling, columns = config["scaling"], config["columns"]
    numbers, values, categories, factors = [], [], [], []
    for row in numeric:
        is_flag = (row["minimum"], row["maximum"]) in ((0, 1), (None, None))
        numbers.append(
            {"column": row["feature"], "required": scaling["missing"] == "error", "is_flag": is_flag}
        )
        value = {"node": "value", "column": row["feature"]}
        fill = {"node": "fill", "of": value, "value": {"node": "constant", "value": row["center"]}}
        values.append(fill if scaling["missing"] == "mean" else value)
    for category in document["categories"]:
        name, levels = category["column"], category["levels"]
        level = {"node": "level", "column": name}
        reference = levels.index(category["reference"])
        missing = scaling["missing"]
        if missing == "mean":
            missing = levels.index("(missing)") if "(missing)" in levels else "unseen"
        unseen = reference if scaling["unseen"] == "reference" else "error"
        categories.append({"column": name, "levels": levels, "missing": missing, "unseen": unseen})
        factors.append({"name": name, "code": level, "levels": levels, "reference": reference})
        values += [
            {"node": "indicator", "of": level, "code": code}
            for code in range(len(levels))
            if code != reference
        ]
    response = None
    for row in table.filter(role="response").to_dicts():
        response = {key: row[key] for key in ("column", "center", "scale")}
        response |= {"is_scaled": scaling["response"] != "unchanged", "weight": columns["weight"]}
    return {
        "numbers": numbers,
        "categories": categories,
        "factors": factors,
        "values": values,
        "reading": {key: config["data"][key] for key in _READING},
        "units": columns["units"],
        "columns": training["column_order"] if training else [row["feature"] for row in numeric],
        "is_ordered": scaling["order"] == "strict",
        "groups": [],
        "response": response,
    }
