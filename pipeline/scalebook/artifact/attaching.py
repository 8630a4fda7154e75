"""Take an equation that was fitted elsewhere, and check that it belongs to these features and these rows."""

import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from scalebook.config import INTERCEPT, Config, FamilyName
from scalebook.design.design import Design
from scalebook.design.families import Link, family_of
from scalebook.errors import ConfigError, DataError
from scalebook.numerics.arrays import Floats
from scalebook.phrases import counted, figure, listed, nearest

_USUAL_FAMILIES: dict[Link, FamilyName] = {"identity": "gaussian", "log": "poisson", "logit": "binomial"}
# A fit is clearly worse than a constant if its deviance, or its total, is off by these factors.
_WORSE_DEVIANCE, _WORSE_TOTAL = 1.1, 1.5


def intercept_and_slopes(
    design: Design, estimates: Mapping[str, float], absent_as_zero: bool
) -> tuple[float, Floats]:
    features = set(design.names)
    given = dict(estimates)
    spellings = [term for term in given if str(term).lower() in ("(intercept)", "intercept", "const")]
    intercepts = [term for term in spellings if term not in features]
    if len(intercepts) > 1:
        raise DataError(f"the coefficients have several intercepts: {listed(intercepts)}", "Keep one.")
    absent = [name for name in design.names if name not in given]
    if unknown := [str(term) for term in given if term not in features and term not in intercepts]:
        hinted = [
            f"{term} (is it {hint}?)" if (hint := nearest(term, absent)) else term for term in unknown[:8]
        ]
        raise DataError(
            f"the coefficients have {counted(len(unknown), 'unknown term')}: {listed(hinted + unknown[8:])}",
            f"Fit on the scaled features, under their own names: {listed(design.names)}.",
        )
    if not intercepts:
        raise DataError(
            "the coefficients have no intercept", f"Add the term {INTERCEPT}, with 0 if there is none."
        )
    if absent and not absent_as_zero:
        raise DataError(
            f"the coefficients lack {counted(len(absent), 'term')}: {listed(absent)}",
            "Add them or, if the export leaves out zeros, pass --absent-as-zero.",
        )
    if bad := [term for term, value in given.items() if not _finite(value)]:
        raise DataError(f"the estimate is not a finite number for: {listed(bad)}", "Give each term a number.")
    slopes = np.array([float(given.get(name, 0.0)) for name in design.names])
    return float(given[intercepts[0]]), slopes


def _finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, OverflowError):
        return False


def model_facts(design: Design, config: Config, link: Link | None, offset: str | None) -> dict[str, Any]:
    """The manifest's fields for an attached model.

    Its family only chooses the deviance. That is the config's family, or else the usual one for the link.
    """
    columns, response = config.columns, config.scaling.response
    config_link = family_of(config.model.family, config.model.power).link if config.model else None
    link = link or config_link or "identity"
    if link not in get_args(Link):
        raise ConfigError(f"unknown link {link!r}", f"Choose one of {listed(get_args(Link))}.")
    if design.keeps_missing:
        raise ConfigError(
            'an artifact with missing = "keep" cannot hold a model', 'Fit it with "mean" or "error".'
        )
    if (link != "identity" or offset) and response != "unchanged":
        raise ConfigError(
            f"a link or an offset needs an unchanged response, but this artifact's is {response}",
            'Fit it with scaling.response = "unchanged".',
        )
    taken = (*columns.numeric, *columns.categorical, columns.target, columns.weight, columns.exposure)
    if offset is not None and offset in taken:
        raise ConfigError(
            f"the offset {offset} already has another role",
            "Give it a column of its own, on the link's scale: log exposure, not exposure. Under a log link, "
            "the config's columns.exposure is used by itself.",
        )
    model = config.model if link == config_link else None
    family = model.family if model else _USUAL_FAMILIES[link]
    exposure = columns.exposure if link == "log" and not offset else None
    return {
        "origin": "attached",
        "link": link,
        "family": family,
        "power": model.power if model else None,
        "offset": offset or columns.offset,
        "exposure": exposure,
        "weighs_by_exposure": exposure is not None and family in ("gamma", "tweedie"),
    }


def has_wrong_total(scores: Mapping[str, Any], factor: float = _WORSE_TOTAL) -> bool:
    """Totals are compared only if the target is never below 0. Only such a target has a Gini index."""
    observed = scores["observed"]
    is_amount = scores["gini"] is not None
    return is_amount and not observed / factor <= scores["fitted"] <= observed * factor


def objection(scores: Mapping[str, Any], rows: str, is_training: bool) -> DataError | None:
    """The error for coefficients that do clearly worse than a constant, or None.

    Any fit with an intercept gives about the observed total on its training rows. On other rows, the total
    may also be off by two standard errors.
    """
    observed, fitted = scores["observed"], scores["fitted"]
    beyond_chance = is_training or abs(fitted - observed) > 2 * scores["total_error"]
    fits = scores["deviance"] <= _WORSE_DEVIANCE * scores["null_deviance"] + 1e-12
    if fits and not (has_wrong_total(scores) and beyond_chance):
        return None
    return DataError(
        f"the coefficients do not fit {rows}: they give a total of {figure(fitted, 4)} where "
        f"{figure(observed, 4)} is observed, and a deviance of {figure(scores['deviance'], 4)} where a "
        f"constant has {figure(scores['null_deviance'], 4)}",
        "Check that they were fitted on the scaled features, that --link is the model's, and that an offset "
        "is log exposure. If they are right, pass --accept.",
    )
