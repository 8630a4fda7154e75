"""A categorical column: which levels are pooled, their order, the reference, and what other cells become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from scalebook.design.design import Factor
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, LevelInput, likeness, named_level
from scalebook.design.nodes import Level
from scalebook.errors import DataError
from scalebook.learn.sizes import check_levels
from scalebook.learn.steps.column import reference_of
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import counted, listed, number_text, quoted
from scalebook.statistics.summary import LevelCount, LevelCounts


@dataclass(frozen=True)
class CategoricalColumn:
    input: LevelInput
    factor: Factor
    counts: LevelCounts  # by its levels
    missing_rows: int
    words: tuple[str, ...]


def learn(name: str, training: TrainingSet) -> CategoricalColumn:
    steps, spellings, code = training.config.steps_of(name), training.spellings[name], Level(name)
    unpooled, all_counts = training.inputs.level_counts[code], training.all_inputs.level_counts[code]
    fewest = steps.pool_below or 0
    if fewest < 1:
        fewest *= training.inputs.rows
    thin = sorted(level for level, count in unpooled.items() if level is not None and count.rows < fewest)
    counts = unpooled.renamed(dict.fromkeys(thin, OTHER_LEVEL))
    # Unless levels are pooled, every fold has the same ones, so that one pass serves them all.
    known = counts if steps.pool_below else all_counts
    levels = _in_order([level for level in known if level is not None], steps.order)
    check_levels(name, len(levels))
    if training.is_whole:
        _check_order(name, steps.order, levels, thin)
    reference = reference_of(name, levels, counts, training) if levels else 0

    pooled = dict.fromkeys(thin, len(levels) - 1)
    positions = {level: index for index, level in enumerate(levels)} | pooled
    aliases = pooled | {old: positions[new] for old, new in spellings.items() if new in positions}
    similar = training.config.data.similar_levels
    cells = LevelInput(name, levels, "error", "error", similar, tuple(aliases.items()))
    if steps.missing in ("mean", "median"):
        cells = replace(cells, missing=positions.get(MISSING_LEVEL, "unseen"))
    elif steps.missing == "keep":
        cells = replace(cells, missing="keep")
    if steps.unseen == "reference":
        cells = replace(cells, unseen=reference)
    elif steps.unseen == "other" and thin:
        cells = replace(cells, unseen=levels.index(OTHER_LEVEL))
    if steps.pool_below and len(unpooled) < len(all_counts):
        # The held-out rows have a level that these lack, and must be predicted all the same.
        cells = replace(cells, similar="keep")
        if cells.unseen == "error":
            cells = replace(cells, unseen=levels.index(OTHER_LEVEL) if thin else reference)

    missing = unpooled.get(MISSING_LEVEL if isinstance(cells.missing, int) else None, LevelCount())
    factor = Factor(name, code, levels, reference)
    return CategoricalColumn(cells, factor, counts, missing.rows, _words(spellings, thin, fewest))


def _words(spellings: Mapping[str, str], thin: Sequence[str], fewest: float) -> tuple[str, ...]:
    words = []
    pooled = set(thin)
    if merges := ", ".join(f"{old} as {new}" for old, new in spellings.items() if new not in pooled):
        words.append(f"Spellings are merged: {merges}.")
    if thin:
        words.append(
            f"{counted(len(thin), 'level')} with fewer than {number_text(round(fewest, 6))} training rows "
            f"become {OTHER_LEVEL}."
        )
    return tuple(words)


def _in_order(levels: list[str], order: tuple[str, ...]) -> tuple[str, ...]:
    """Those that the config orders, then the others by code point, then the pooled level."""
    exact = {named_level(level): index for index, level in enumerate(order)}
    alike = {likeness(level): index for level, index in exact.items()}

    def rank(level: str) -> int:
        return exact.get(level, alike.get(likeness(level), len(order)))

    return tuple(sorted(levels, key=lambda level: (level == OTHER_LEVEL, rank(level), level)))


def _check_order(name: str, order: Sequence[str], levels: Sequence[str], pooled: Sequence[str]) -> None:
    """Training may lack a level. Beside one that the order lacks, that is more likely a slip."""
    known = set(map(likeness, [*levels, *pooled]))
    ordered = {likeness(named_level(level)) for level in order}
    unknown = [level for level in order if likeness(named_level(level)) not in known]
    ordinary = [level for level in levels if level not in (OTHER_LEVEL, MISSING_LEVEL)]
    left_out = [level for level in ordinary if likeness(level) not in ordered]
    if unknown and left_out:
        raise DataError(
            f"features.{name}.order has {listed(map(quoted, unknown))}, which no training row has, "
            f"and lacks {listed(map(quoted, left_out))}",
            "Spell the levels as the data does, or list all of them.",
        )
