"""Which fits answer each part of their source separately, and so can reuse an earlier fit's answers.

It never depends on whether there is a store. So a fit gives the same bits with a cache and without one.
"""

from collections.abc import Sequence

from scalebook.config import Config
from scalebook.learn.first_pass import needs_one_pass
from scalebook.sources.source import Part

# A part has a fixed cost for each fold. Many small parts are read sooner together than they are looked up.
_FEW_PARTS = 128
_SMALL_BYTES = 2**22


def is_answered_by_part(config: Config, parts: Sequence[Part]) -> bool:
    return needs_one_pass(config) and _rows_stand_alone(config) and _are_worth_keeping(parts)


def _rows_stand_alone(config: Config) -> bool:
    """Do a row's side, fold and target follow from its own cells, whatever the other rows are?"""
    split, model = config.split, config.model
    has_folds = model is not None and model.is_cross_validated
    folds_by_row_number = has_folds and not (split.key or config.fold_column or split.method == "time")
    return (
        split.method != "random"
        and split.stratify is None
        and not folds_by_row_number
        and config.columns.positive is None
    )


def _are_worth_keeping(parts: Sequence[Part]) -> bool:
    if len(parts) <= _FEW_PARTS:
        return len(parts) > 1
    # A table may not know the sizes of its partitions, and then gives 0.
    total_bytes = sum(part.size for part in parts)
    return not 0 < total_bytes < _SMALL_BYTES * len(parts)
