"""Which texts in the training rows are only spellings of one level."""

from scalebook.design.levels import likeness
from scalebook.errors import DataError
from scalebook.phrases import counted, listed, quoted
from scalebook.statistics.summary import LevelCounts


def merged_spellings(column: str, counts: LevelCounts, policy: str) -> dict[str, str]:
    """Each text that is only another spelling, with the commonest one."""
    if policy == "keep":
        return {}
    alike: dict[str, list[str]] = {}
    for level in sorted(filter(None, counts), key=lambda level: (-counts[level].rows, level)):
        alike.setdefault(likeness(level), []).append(level)
    merged: dict[str, str] = {}
    for levels in alike.values():
        is_boolean = all(level.lower() in ("true", "false") for level in levels)
        if len(levels) > 1 and policy == "error" and not is_boolean:
            shown = listed(f"{quoted(level)} ({counted(counts[level].rows, 'row')})" for level in levels)
            raise DataError(
                f"{column} has levels that differ only in letter case, character width or a full stop: "
                f"{shown}",
                'Set data.similar_levels = "merge" if they are one level, or "keep" if they are not.',
            )
        # Booleans take their spelling in lower case, so that false still sorts before true.
        kept = max(levels) if is_boolean else levels[0]
        merged |= {level: kept for level in levels if level != kept}
    return merged
