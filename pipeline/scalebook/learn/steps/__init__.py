"""The steps of a numeric column, in their fixed order. Each has a file, and builds on the design's nodes."""

from scalebook.learn.steps import bands, clip, fill, function, spline
from scalebook.learn.steps.column import Step

NUMERIC_STEPS = (
    Step(fill.learn, fill.shares),
    Step(clip.learn, clip.shares),
    Step(function.learn),
    Step(bands.learn, bands.shares),
    Step(spline.learn, spline.shares),
)
