"""Calls that are too short to time as whole processes: one record, and a long ledger."""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import scalebook as sb
from scalebook.store.events import Applied, Heading, OutputFile
from scalebook.store.ledger import Ledger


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
    heading = Heading(
        action="predict", outcome="done", name="motor", artifact="a" * 64, run_id=None, note=None, inputs=()
    )
    outputs = [OutputFile(path="p" * 60, sha256="0" * 64)] * 2
    event = Applied(reference="motor@production", settings={}, outputs=outputs)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        book = Ledger(Path(folder))
        book.append(heading, event, {"motor@production": "a" * 64})
        # Only the filling is hurried. The alias was set by the first entry, as far back as can be.
        with mock.patch("os.fsync"), mock.patch.object(Ledger, "length", side_effect=range(1, entries)):
            for _ in range(entries - 1):
                book.append(heading, event)
        assert (book.length(), book.aliases()) == (entries, {"motor@production": "a" * 64})
        for name, call in (
            ("An append", lambda: book.append(heading, event)),
            ("An alias lookup", book.aliases),
        ):
            seconds = statistics.median(timeit.repeat(call, timer=time.perf_counter, number=1, repeat=15))
            print(f"| {name} at {entries:,} ledger entries | {seconds:.3f} s |")


if __name__ == "__main__":
    record()
    ledger(int(sys.argv[1]))
