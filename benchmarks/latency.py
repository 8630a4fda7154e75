"""Calls that are too short to time as whole processes: one record, and a long ledger."""

import secrets
import statistics
import sys
import timeit
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import scalebook as sb
from scalebook.store.archive import Archive
from scalebook.store.events import Heading, OutputFile


def record():
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (1000, 50))).add_prefix("x")
    config = sb.Config(split={"method": "none"}, columns={"numeric": list(frame)}, scaling={"ddof": 0})
    artifact, scaler, row = sb.fit(config, frame), StandardScaler().fit(frame), frame.head(1)
    values = row.to_dict("records")[0]
    np.testing.assert_allclose(
        list(artifact.transform_record(values).values()), scaler.transform(row)[0], atol=1e-12
    )
    calls = [(lambda: artifact.transform_record(values), 20_000), (lambda: scaler.transform(row), 200)]
    rounds = [[timeit.timeit(call, number=number) / number * 1e6 for call, number in calls] for _ in range(7)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"| A 50-feature record | {ours:.1f} µs; StandardScaler {theirs:,.0f} µs ({theirs / ours:.0f}x) |")


def ledger(entries):
    """Leaves the store behind, with first.csv as the output of its second entry."""
    config = sb.Config(name="motor", split={"method": "none"}, columns={"numeric": ["x"]})
    artifact = sb.fit(config, pd.DataFrame({"x": [1, 2]}), store="store")
    Path("raw.csv").write_text("x\n1\n")
    sb.transform(artifact, "raw.csv", "first.csv", store="store")
    book = Archive("store").ledger
    model = next(book.newest_first())

    def append():
        written = OutputFile(
            path=f"/lake/priced/{secrets.token_hex(4)}.parquet", sha256=secrets.token_hex(32)
        )
        heading = Heading(
            **model.model_dump(include=set(Heading.model_fields)) | {"job": secrets.token_hex(8)}
        )
        return heading, model.event.model_copy(update={"outputs": (written,)})

    with mock.patch("os.fsync"):  # Only the filling is hurried.
        for _ in range(entries - 2):
            book.append(*append())
    for name, call in (
        ("An append", lambda: Archive("store").ledger.append(*append())),
        ("An alias lookup", lambda: Archive("store").resolve("motor@latest")),
    ):
        seconds = statistics.median(timeit.repeat(call, number=1, repeat=15))
        print(f"| {name} at {entries:,} ledger entries | {seconds:.2f} s |")


if __name__ == "__main__":
    record()
    ledger(int(sys.argv[1]))
