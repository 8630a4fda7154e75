"""Split a frame by the rule that an artifact was fitted with."""

from typing import Any

import numpy as np
import polars as pl

from scalebook.config import SIDES, Config
from scalebook.design.checks import checked
from scalebook.design.levels import read_levels
from scalebook.errors import DataError
from scalebook.numerics.arrays import Integers
from scalebook.phrases import counted
from scalebook.sources import frames
from scalebook.sources.contract import Contract
from scalebook.sources.tasks import Inputs, batches, task_rows
from scalebook.split.keys import refuse_mixed_spellings
from scalebook.split.labels import TRAIN, Splitter, columns_used
from scalebook.split.tagged import strata_cuts


def split_frame(frame: Any, config: Config, training_rows: int) -> dict[str, Any]:
    if isinstance(frame, pl.LazyFrame):
        parts = split_frame(frame.collect(), config, training_rows)
        return {name: part.lazy() for name, part in parts.items()}
    rule, sides = config.split, _sides(frame, config)
    trained = int(np.count_nonzero(sides == TRAIN))
    # Under these rules a row's side depends on the other rows, so another frame would leak training rows.
    if (rule.method == "random" or rule.stratify is not None) and trained != training_rows:
        raise DataError(
            f"the frame gives {counted(trained, 'training row')}, and the artifact had {training_rows:,}",
            "A random or a stratified split can be repeated only on the very rows that were fitted.",
        )
    return {
        name: frames.frame_of(frame).rows_at(np.flatnonzero(sides == side)) for side, name in enumerate(SIDES)
    }


def _sides(frame: Any, config: Config) -> Integers:
    """For each row, an index into SIDES."""
    rule = config.split
    contract = Contract(columns_used(rule))
    table = frames.as_table(frame, contract.names)
    if rule.method == "none":
        return np.full(table.height or 0, TRAIN)
    source = checked(Inputs.of_table(table, contract, config.data))
    if rule.key_spelling == "canonical":
        refuse_mixed_spellings(source.inputs, rule.key)
    tasks = source.tasks(contract.names or None, task_rows(1))
    splitter, rows = Splitter(rule), [batch for task in tasks for batch in batches(task)]
    if rule.stratify is not None:
        strata = ((splitter.hashes(batch), read_levels(batch, rule.stratify)) for batch in rows)
        splitter = Splitter(rule, strata_cuts(rule, strata))
    sides = [splitter.label(batch).side for batch in rows]
    for batch in rows:
        batch.raise_faults()
    return np.concatenate([np.empty(0, np.int64), *sides])
