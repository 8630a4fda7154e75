"""A [features.COLUMN] section: the steps that prepare one column."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from scalebook import limits
from scalebook.config.base import Level, Number, Section, Threshold, one_or_many
from scalebook.config.sections import Method, Missing, Shape, Unseen


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def _without_infinities(value: object) -> object:
    """TOML writes an open end as inf. JSON has no such number, so it is stored as null."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("give two bounds, as in [0, 50000] or [0, inf]")
    low, high = value
    return None if low == -math.inf else low, None if high == math.inf else high


def _rising(values: Any) -> Any:
    given = [value for value in values if value is not None] if isinstance(values, tuple) else [values]
    if not given or any(left >= right for left, right in pairwise(given)):
        raise ValueError("give numbers that rise from left to right")
    return values


Share = Annotated[float, Field(ge=0, le=1)]
Bounds = Annotated[
    tuple[Number | None, Number | None], BeforeValidator(_without_infinities), AfterValidator(_rising)
]
Shares = Annotated[tuple[Share, Share], BeforeValidator(_as_tuple), AfterValidator(_rising)]
# Either how many bands or knots there are, or where the edges or the knots are.
Points = Annotated[int | tuple[Number, ...], BeforeValidator(_as_tuple), AfterValidator(_rising)]
_FOR_LEVELS = ("unseen", "pool_below", "order")
_FOR_NUMBERS = ("flag_missing", "clip", "clip_quantiles", "function", "by", "bands", "spline", "knots")


class Steps(Section):
    method: Method | None = None
    missing: Missing | Number | None = None
    unseen: Unseen | None = None
    flag_missing: bool = False
    clip: Bounds | None = None
    clip_quantiles: Shares | None = None
    function: Literal["log", "log1p", "sqrt"] | None = None
    by: str | None = None
    bands: Points | None = None
    spline: Literal["linear", "cubic"] | None = None
    knots: Points | None = None
    pool_below: Annotated[Number, Field(gt=0)] | None = None
    order: Annotated[tuple[Level, ...], BeforeValidator(one_or_many)] = ()
    shape: Shape | None = None
    fixed: dict[Level, Threshold] | None = None

    def problems(self, is_numeric: bool) -> Iterator[str]:
        """Combinations that make no sense. The policies of [scaling] must be filled in."""
        misplaced_keys = _FOR_LEVELS if is_numeric else ("method", *_FOR_NUMBERS)
        for key in misplaced_keys:
            if key in self.model_fields_set and getattr(self, key) not in (None, False, ()):
                yield f"{key} is for a {'categorical' if is_numeric else 'numeric'} column"
        if not is_numeric and isinstance(self.missing, float):
            yield 'a level cannot be filled with a number; missing = "mean" makes missing a level of its own'
        if self.flag_missing and self.missing == "error":
            yield 'flag_missing would always be 0 while missing = "error"; choose a fill'
        if self.clip and self.clip_quantiles:
            yield "clip and clip_quantiles both set the bounds, so give one"
        if self.bands is not None and self.spline:
            yield "bands and a spline both shape the column's effect, so give one"
        if (self.spline is None) != (self.knots is None):
            yield "spline and knots go together"
        if self.by and (self.bands is not None or self.spline):
            yield "by scales one number for each group, and bands or a spline make several"
        if self.by and self.method == "none":
            yield 'by sets a center and a scale for each group, and method = "none" sets none'
        bands = len(self.bands) + 1 if isinstance(self.bands, tuple) else self.bands
        if bands is not None and not 2 <= bands <= limits.BANDS:
            yield f"bands must make between 2 and {limits.BANDS} bands"
        fewest = 3 if self.spline == "cubic" else 1
        knots = len(self.knots) if isinstance(self.knots, tuple) else self.knots
        if knots is not None and not fewest <= knots <= limits.KNOTS:
            yield f"a {self.spline} spline needs between {fewest} and {limits.KNOTS} knots"
        if len(set(self.order)) < len(self.order):
            yield "order lists a level twice"
        yield from self._model_problems(is_numeric)

    def _model_problems(self, is_numeric: bool) -> Iterator[str]:
        if self.shape not in (None, "linear") and (self.spline or self.by):
            yield f"a shape does not go with {'a spline' if self.spline else 'by'}, so give one of the two"
        if self.shape == "linear" and self.bands is not None:
            yield 'bands are not linear, so remove them or shape = "linear"'
        if self.fixed is None:
            return
        if not self.fixed:
            yield "fixed needs a relativity for each level"
        if is_numeric and not isinstance(self.bands, tuple):
            yield "fixed gives a relativity to each level or band, so list the edges of the bands"
        if self.shape or self.pool_below:
            yield f"fixed relativities leave nothing for {'a shape' if self.shape else 'pool_below'} to learn"
