"""Read a small table that has a name in each row, and numbers beside it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.errors import DataError
from scalebook.limits import FEATURES
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed
from scalebook.running.job import Job, input_file
from scalebook.sources import values
from scalebook.sources.contract import Contract, Use
from scalebook.sources.source import unchanged
from scalebook.sources.table import mentions
from scalebook.sources.tasks import Inputs, batches


def named_numbers(
    job: Job, path: str, key: str, columns: Sequence[str], reading: Reading
) -> tuple[list[str], Floats]:
    """A number that is missing is NaN."""
    uses: list[tuple[str, Use]] = [(key, "category"), *((column, "number") for column in columns)]
    files = job.opener().addresses([path]).sound_parts()
    names = list[str]()
    parts = [np.empty((len(columns), 0))]
    with unchanged(files):
        job.inputs = [input_file(file, file.digest()) for file in files]
        source = checked(Inputs.of_parts(files, Contract(tuple(uses)), reading))
        for batch in (batch for task in source.tasks(None, FEATURES) for batch in batches(task)):
            text = batch.column(key).cast(str).str.strip_chars()
            batch.flag(key, text.is_null(), "is empty", "Name every row.")
            parts.append(values.numbers(batch, columns)[0])
            batch.raise_faults()
            names += text.to_list()
            for mention in mentions(batch.passed):
                job.warn(mention)
            if len(names) > FEATURES + 1:
                raise DataError(
                    f"{path} has more than the limit of {FEATURES:,} features",
                    "Check that it is the right file.",
                )
    twice = [name for name, count in Counter(names).items() if count > 1]
    if twice:
        raise DataError(f"{path} lists a {key} more than once: {listed(twice)}", "Keep one row for each.")
    return names, np.hstack(parts)
