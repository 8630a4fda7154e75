"""How often the default gate stops real batches, honest and broken: gate.py FOLDER.

Each Parquet file in the folder has numeric columns, `is_train` and `batch`. It prints the table of
docs/drift.md.
"""

import sys
from collections import Counter
from pathlib import Path

import polars as pl

import scalebook as sb
from scalebook.apply.operations import Measure
from scalebook.read.columnar import FrameTable
from scalebook.read.input import Input, Piece, joined
from scalebook.read.table import Selection

SELDOM_ZERO = 0.1
FAULTS = {
    "Times 100": lambda column: column * 100,
    "Over 100": lambda column: column / 100,
    "All zero": lambda column: column.fill_null(0) * 0,
    "All missing": lambda column: column.clear(len(column)),
}


def fit(training):
    columns = {"numeric": training.columns}
    return sb.fit(sb.Config(split={"method": "none"}, columns=columns, scaling={"missing": "mean"}), training)


def tally(path, fit=fit, every=1):
    """The batches that were tried and those that were stopped, by kind. Every `every`-th batch is broken."""
    table = pl.read_parquet(path)
    training = table.filter("is_train").drop("is_train", "batch")
    later = table.filter(~pl.col("is_train")).drop("is_train")
    operation = Measure(fit(training).preparation, measure=False)
    columns = [column.name for column in training if (column == 0).mean() < SELDOM_ZERO]
    tried, stopped = Counter(), Counter()

    def judge(kind, frame):
        # This is what a frame method does, without the checks of names and types that take most of its time.
        one = Input(FrameTable(frame), operation.contract, operation.reading)
        batch = joined([Piece(one, next(one.chunks(Selection(frame.columns, len(frame)))), 0)])
        tried[kind] += 1
        try:
            stopped[kind] += bool(operation.findings(operation(batch)[1].profile, "the batch"))
        except sb.DataError:
            stopped[kind] += 1

    batches = [batch for batch in later.partition_by("batch", include_key=False) if len(batch) >= 10]
    for number, batch in enumerate(batches):
        judge("Honest", batch)
        for name in columns if number % every == 0 else ():
            for kind, fault in FAULTS.items():
                judge(kind, batch.with_columns(fault(batch[name])))
    return tried, stopped


def main(folder):
    kinds = ["Honest", *FAULTS]
    results = {path.stem: tally(path) for path in sorted(folder.glob("*.parquet"))}
    results["All"] = [sum(counts, Counter()) for counts in zip(*results.values(), strict=True)]
    print(f"| Data | {' | '.join(kinds)} |\n|---|{'--:|' * len(kinds)}")
    for name, (tried, stopped) in results.items():
        shares = [f"{stopped[kind] / tried[kind]:.1%}" for kind in FAULTS]
        print(f"| {name} | {stopped['Honest']} of {tried['Honest']:,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
