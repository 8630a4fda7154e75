"""How often a nightly job holds real batches, honest and broken: gate.py FOLDER.

Each Parquet file in the folder has numeric columns, `is_train` and `batch`. It prints the table of
docs/drift.md.
"""

import itertools
import logging
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

import scalebook as sb

KEPT_DAYS = 7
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


def tally(path, faults_a_night=None):
    """The batches that were tried and those that were held, by kind.

    Each batch is issued in its turn. Before that, its broken forms, or a sample of them, each get a dry run.
    """
    table = pl.read_parquet(path)
    training = table.filter("is_train").drop("is_train", "batch")
    later = table.filter(~pl.col("is_train")).drop("is_train")
    artifact, chance = fit(training), random.Random(0)
    columns = [column.name for column in training if (column == 0).mean() < SELDOM_ZERO]
    faults = list(itertools.product(FAULTS, columns))
    batches = [batch for batch in later.partition_by("batch", include_key=False) if len(batch) >= 10]
    tried, held = Counter(), Counter()

    with tempfile.TemporaryDirectory() as top:

        def night(kind, day, rows):
            rows.write_parquet(f"{top}/in/day={day}/a.parquet", mkdir=True)
            try:
                result = sb.transform(artifact, f"{top}/in", f"{top}/out", dry_run=kind != "Honest")
            except sb.ScalebookError as error:
                result = error.details
            holds = result.get("held") or [
                step for step in result.get("plan", ()) if step["action"] == "hold"
            ]
            tried[kind] += 1
            held[kind] += any(hold["partition"] == f"day={day}" for hold in holds)

        for day, batch in enumerate(batches):
            shutil.rmtree(f"{top}/in/day={day - KEPT_DAYS}", ignore_errors=True)
            for kind, name in chance.sample(faults, faults_a_night or len(faults)):
                night(kind, day, batch.with_columns(FAULTS[kind](batch[name])))
            night("Honest", day, batch)
    return tried, held


def main(folder):
    logging.disable()
    kinds = ["Honest", *FAULTS]
    results = {path.stem: tally(path) for path in sorted(folder.glob("*.parquet"))}
    results["All"] = [sum(counts, Counter()) for counts in zip(*results.values(), strict=True)]
    print(f"| Data | {' | '.join(kinds)} |\n|---|{'--:|' * len(kinds)}")
    for name, (tried, stopped) in results.items():
        shares = [f"{stopped[kind] / tried[kind]:.1%}" for kind in FAULTS]
        print(f"| {name} | {stopped['Honest']} of {tried['Honest']:,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
