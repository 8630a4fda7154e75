"""Levels whose effect does not come from their own rows alone: fixed, tied in order, or the common mean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scalebook.config import Config
from scalebook.design.design import Factor
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, likeness, named_level
from scalebook.errors import DataError
from scalebook.learn.steps.column import Shaped
from scalebook.learn.steps.levels import CategoricalColumn
from scalebook.phrases import listed, quoted


def with_levels_without_rows(column: CategoricalColumn, config: Config) -> CategoricalColumn:
    """A level that training lacks is priced all the same, if it is fixed or stands for the common mean."""
    name = column.factor.name
    steps = config.steps_of(name)
    if steps.fixed:
        by_level = _by_level(steps.fixed, column.factor.levels)
        column = _with_levels(column, list(by_level))
        is_named = config.columns.reference == "largest" or name in config.columns.reference
        neutral = [level for level, relativity in by_level.items() if relativity == 1]
        if neutral and not is_named:
            column = _with_reference(
                column, column.factor.levels.index(neutral[0]), steps.unseen == "reference"
            )
        return column
    lacks_other = steps.unseen == "other" and column.input.unseen == "error"
    if not (lacks_other and config.has_credibility(name) and len(column.factor.levels) > 1):
        return column
    column = _with_levels(column, [OTHER_LEVEL])
    cells = replace(column.input, unseen=column.factor.levels.index(OTHER_LEVEL))
    sentence = f"A level that training never had becomes {OTHER_LEVEL}, which has the common mean."
    return replace(column, input=cells, words=(*column.words, sentence))


def _with_levels(column: CategoricalColumn, wanted: Sequence[str]) -> CategoricalColumn:
    levels = tuple(dict.fromkeys([*column.factor.levels, *wanted]))
    return replace(
        column, input=replace(column.input, levels=levels), factor=replace(column.factor, levels=levels)
    )


def _with_reference(column: CategoricalColumn, reference: int, takes_unseen: bool) -> CategoricalColumn:
    cells = replace(column.input, unseen=reference) if takes_unseen else column.input
    return replace(column, input=cells, factor=replace(column.factor, reference=reference))


def _by_level(fixed: Mapping[str, float], levels: Sequence[str]) -> dict[str, float]:
    """With each level spelled as the data spells it."""
    alike = {likeness(level): level for level in levels}
    names = [named_level(name) for name in fixed]
    spelled = [name if name in levels else alike.get(likeness(name), name) for name in names]
    return dict(zip(spelled, fixed.values(), strict=True))


def relativities_of(factor: Factor, fixed: Mapping[str, float]) -> list[float]:
    by_level = _by_level(fixed, factor.levels)
    if len(by_level) < len(fixed):
        raise DataError(
            f"features.{factor.name}.fixed names a level twice", "Give each level one relativity."
        )
    if lacking := [level for level in factor.levels if level not in by_level]:
        raise DataError(
            f"features.{factor.name}.fixed has no relativity for {listed(map(quoted, lacking))}",
            "Give one for every level or band, spelled as here.",
        )
    if strays := [level for level in by_level if level not in factor.levels]:
        raise DataError(
            f"features.{factor.name}.fixed names {listed(map(quoted, strays))}, and there is no such band",
            f"The bands are {listed(map(quoted, factor.levels))}.",
        )
    return [by_level[level] for level in factor.levels]


def shaped(factor: Factor, config: Config) -> Shaped | None:
    """The levels that `order` lists come first, and are tied in that order."""
    steps = config.steps_of(factor.name)
    if steps.shape is None:
        return None
    ordered = {likeness(named_level(level)) for level in steps.order}
    others = [level for level in factor.levels if likeness(level) not in ordered]
    if strays := [level for level in others if level not in (MISSING_LEVEL, OTHER_LEVEL)]:
        raise DataError(
            f"features.{factor.name} has a shape, and its order lacks {listed(map(quoted, strays))}",
            "List every level in order, or pool the rare ones with pool_below.",
        )
    return Shaped(steps.shape, factor, len(factor.levels) - len(others))
