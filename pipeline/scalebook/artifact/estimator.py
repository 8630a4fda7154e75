"""Read the equation of a fitted linear model from scikit-learn, glum or statsmodels."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalebook.config import INTERCEPT
from scalebook.design.design import Design
from scalebook.design.families import Link
from scalebook.design.levels import LevelInput, level_text
from scalebook.errors import ConfigError, DataError
from scalebook.numerics.arrays import Floats


def equation_of(estimator: Any, design: Design) -> tuple[dict[str, float], Link]:
    features = design.names
    if hasattr(estimator, "params") and hasattr(estimator, "model"):
        return _from_statsmodels(estimator, features)
    if not hasattr(estimator, "coef_") or not hasattr(estimator, "intercept_"):
        raise ConfigError(
            f"{type(estimator).__name__} is neither a mapping of terms nor a fitted linear model",
            "Pass {term: estimate}, or a fitted estimator with coef_ and intercept_ (of a Pipeline, "
            "its last step).",
        )
    slopes = np.ravel(estimator.coef_).astype(np.float64)
    intercept = np.ravel(estimator.intercept_)
    names = _column_names(estimator) or list(features)
    if len(slopes) != len(names) or len(intercept) != 1:
        raise DataError(
            f"the estimator has {len(slopes)} slopes and {len(intercept)} intercepts, for {len(names)} "
            "features",
            "Fit one target, or two classes, on exactly the scaled features.",
        )
    link = _link_of(estimator, intercept[0], slopes)
    sign = -1 if _predicts_other_class(estimator, design) else 1
    estimates = (sign * np.append(intercept, slopes)).tolist()
    return dict(zip([INTERCEPT, *names], estimates, strict=True)), link


def _link_of(estimator: Any, intercept: float, slopes: Floats) -> Link:
    """Ask the estimator to predict three synthetic records, and see which link gives the same numbers."""
    probes = np.outer([0, 1, -0.5], np.sign(slopes) / (np.abs(slopes).sum() or 1))
    linear = intercept + probes @ slopes
    with warnings.catch_warnings(), np.errstate(over="ignore"):
        warnings.simplefilter("ignore")  # An estimator may warn that the probes have no column names.
        predict_proba = getattr(estimator, "predict_proba", None)
        predicted = np.ravel(predict_proba(probes)[:, 1] if predict_proba else estimator.predict(probes))
        by_link: dict[Link, Floats] = {
            "identity": linear,
            "log": np.exp(linear),
            "logit": 1 / (1 + np.exp(-linear)),
        }
    for link, expected in by_link.items():
        tolerance = 1e-6 if link == "identity" else 0
        if predicted.dtype.kind == "f" and np.allclose(predicted, expected, rtol=1e-5, atol=tolerance):
            return link
    raise ConfigError(
        f"{type(estimator).__name__} does not predict by its coefficients under an identity, log or "
        "logit link",
        "Only those three can be attached.",
    )


def _column_names(estimator: Any) -> list[str]:
    """Empty if it was fitted on an array. glum then calls the columns _col_0, _col_1 and so on."""
    names = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", ()))
    return [str(name) for index, name in enumerate(names) if name != f"_col_{index}"]


def _predicts_other_class(estimator: Any, design: Design) -> bool:
    """A classifier models the last of its sorted classes, which need not be the artifact's positive level."""
    classes = design.response.classes if design.response else None
    if classes is None or not hasattr(estimator, "classes_"):
        return False
    modelled = level_text(str(estimator.classes_[-1]))
    return LevelInput("", classes, "keep", "error", "merge").code_of(modelled) == 0


def check_offset(estimator: Any, expected: str | None) -> None:
    """Refuse a statsmodels fit whose use of an exposure or an offset differs from the artifact's.

    `expected` is the artifact's exposure or offset column. Other estimators do not record their use of one.
    """
    model: Any = getattr(estimator, "model", None)
    if not any(hasattr(model, name) for name in ("offset", "exposure", "family")):
        return
    has_each = [np.any(getattr(model, key, None)) for key in ("offset", "exposure")]
    has_either = any(has_each)
    if all(has_each):
        raise ConfigError(
            "the model was fitted with both an exposure and an offset, and an artifact applies only one",
            "Add the logarithm of the exposure to the offset, fit with that, and name it with offset=.",
        )
    if has_either and not expected:
        raise ConfigError(
            "the model was fitted with an exposure or an offset, which the artifact would leave out",
            "Fit the artifact with columns.exposure, or name a column on the link's scale with offset=.",
        )
    # A target that is not whole may be a rate, which is rightly fitted without an exposure.
    if expected and not has_either and np.all(np.asarray(model.endog) % 1 == 0):
        raise ConfigError(
            f"the model was fitted without an exposure or an offset, and the artifact would apply {expected}",
            f"Fit the model with {expected}, or the artifact without it.",
        )


def _from_statsmodels(result: Any, features: Sequence[str]) -> tuple[dict[str, float], Link]:
    model = result.model
    kind = type(model.family.link if hasattr(model, "family") else model).__name__.lower()
    links: dict[str, Link] = {"log": "log", "poisson": "log", "negativebinomial": "log", "logit": "logit"}
    links |= dict.fromkeys(("identity", "ols", "wls", "gls"), "identity")
    if kind not in links:
        raise ConfigError(
            f"the model's link is {kind}", "Only an identity, log or logit link can be attached."
        )
    # A formula quotes odd names as Q("..."). An array's columns have no names but their positions.
    names = [re.sub(r"""^Q\((['"])(.*)\1\)$""", r"\2", name) for name in model.exog_names]
    if not hasattr(result.params, "keys") and len(names) == len(features) + 1 and "const" in names:
        names = list(features)
        names.insert(model.exog_names.index("const"), "const")
    estimates = dict(zip(names, np.asarray(result.params).tolist(), strict=True))
    if kind == "negativebinomial":
        estimates.pop("alpha", None)  # This is the dispersion, and not a term.
    return estimates, links[kind]
