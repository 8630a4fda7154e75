"""A categorical column: which spellings are one level, which levels are pooled, their order and the
reference.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from scalebook.config import Config
from scalebook.design.design import Factor
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, LevelInput, likeness, named_level
from scalebook.design.nodes import Level
from scalebook.errors import DataError
from scalebook.learn.evidence import TrainingSet
from scalebook.learn.scan import check_levels
from scalebook.learn.steps.column import reference_of
from scalebook.phrases import counted, listed, natural_order, number_text, quoted
from scalebook.statistics.summary import ROWS, Tally


def merged_spellings(config: Config, name: str, tally: Tally) -> dict[str, str]:
    """Each training text that is only another spelling, with the commonest one."""
    policy = config.data.similar_levels
    alike = dict[str, list[str]]()
    for level in sorted(filter(None, tally), key=lambda level: (-tally[level][ROWS], level)):
        alike.setdefault(likeness(level), []).append(level)
    merged: dict[str, str] = {}
    for commonest, *others in alike.values() if policy != "keep" else ():
        is_boolean = all(level.lower() in ("true", "false") for level in (commonest, *others))
        if others and policy == "error" and not is_boolean:
            counts = listed(
                f"{quoted(level)} ({counted(int(tally[level][ROWS]), 'row')})"
                for level in (commonest, *others)
            )
            raise DataError(
                f"{name} has levels that differ only in letter case, character width or a full stop: "
                f"{counts}",
                'Set data.similar_levels = "merge" if they are one level, or "keep" if they are not.',
            )
        # Booleans take their spelling in lower case, so that false still sorts before true.
        kept = max(commonest, *others, "") if is_boolean else commonest
        merged |= {level: kept for level in (commonest, *others) if level != kept}
    return merged


@dataclass(frozen=True)
class CategoricalColumn:
    input: LevelInput
    factor: Factor
    tally: Tally  # by its levels
    words: tuple[str, ...]


def learn(name: str, spellings: Mapping[str, str], training: TrainingSet) -> CategoricalColumn:
    config = training.config
    steps = training.config.steps_of(name)
    code = Level(name)
    tally, words = dict(training.summary.tallies[code]), []
    if spellings:
        words.append(
            f"Spellings are merged: {', '.join(f'{old} as {new}' for old, new in spellings.items())}."
        )
    fewest = steps.pool_below or 0
    fewest *= training.summary.rows if fewest < 1 else 1
    thin = sorted(level for level in tally if level is not None and tally[level][ROWS] < fewest)
    if thin:
        tally[OTHER_LEVEL] = sum((tally.pop(level) for level in thin[1:]), tally.pop(thin[0]))
        words.append(
            f"{counted(len(thin), 'level')} with fewer than {number_text(round(fewest, 6))} training rows "
            f"become {OTHER_LEVEL}: {listed(natural_order(thin), 20)}."
        )
    # Unless levels are pooled, every fold has the same ones, so that one pass serves them all.
    known = tally if steps.pool_below else training.evidence.sets[0].summary.tallies[code]
    levels = _in_order([level for level in known if level is not None], steps.order)
    check_levels(name, len(levels))
    if training.is_whole:
        _check_order(name, steps.order, levels, thin)
    reference = reference_of(name, levels, tally, training) if levels else 0
    position = {level: index for index, level in enumerate(levels)} | dict.fromkeys(thin, len(levels) - 1)
    aliases = {level: position[level] for level in thin} | {
        old: position[new] for old, new in spellings.items() if new in position
    }
    found = LevelInput(name, levels, "error", "error", config.data.similar_levels, tuple(aliases.items()))
    if steps.missing in ("mean", "median"):
        found = replace(found, missing=position.get(MISSING_LEVEL, "unseen"))
    elif steps.missing == "keep":
        found = replace(found, missing="keep")
    if steps.unseen == "reference":
        found = replace(found, unseen=reference)
    elif steps.unseen == "other" and thin:
        found = replace(found, unseen=levels.index(OTHER_LEVEL))
    if not training.is_whole and steps.pool_below:
        # A held-out row must be predicted, whatever its level.
        if found.unseen == "error":
            found = replace(found, unseen=levels.index(OTHER_LEVEL) if thin else reference)
        found = replace(found, similar="keep")
    return CategoricalColumn(found, Factor(name, code, levels, reference), tally, tuple(words))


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
    ordered = {likeness(named_level(one)) for one in order}
    unknown = [one for one in order if likeness(named_level(one)) not in known]
    left_out = [
        one for one in levels if likeness(one) not in ordered and one not in (OTHER_LEVEL, MISSING_LEVEL)
    ]
    if unknown and left_out:
        raise DataError(
            f"features.{name}.order has {listed(map(quoted, unknown))}, which no training row has, "
            f"and lacks {listed(map(quoted, left_out))}",
            "Spell the levels as the data does, or list all of them.",
        )
