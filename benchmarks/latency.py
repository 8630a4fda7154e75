"""Calls that are too short to time as whole processes: one record, an ONNX model, and a long ledger."""

import os
import secrets
import statistics
import sys
import timeit
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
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


def onnx_model():
    """A log-link model of a spline, 100 bands, a logarithm and 1,800 levels."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    random, rows = np.random.default_rng(0), 100_000
    columns = {name: random.uniform(1, 100, rows) for name in ("age", "power", "value")}
    columns["district"] = np.array([f"d{code}" for code in random.integers(0, 1800, rows)], object)
    frame = pl.DataFrame(columns)
    config = sb.Config(
        split={"method": "none"},
        columns={"numeric": ["age", "power", "value"], "categorical": ["district"]},
        scaling={"unseen": "reference"},
        features={
            "age": {"spline": "cubic", "knots": 5},
            "power": {"bands": 100},
            "value": {"function": "log"},
        },
    )
    scaler = sb.fit(config, frame)
    slopes = dict(zip(scaler.features, random.normal(0, 0.01, len(scaler.features)), strict=True))
    artifact = scaler.with_coefficients({"const": -2, **slopes}, link="log")
    session = onnxruntime.InferenceSession(artifact.to_onnx(predict=True))
    np.testing.assert_allclose(
        session.run(None, columns)[0], artifact.predict(frame)["prediction"], rtol=1e-12
    )
    first, row, values = (
        {name: cells[:1] for name, cells in columns.items()},
        frame[:1],
        frame.row(0, named=True),
    )
    calls = [
        (lambda: session.run(None, first), 500),
        (lambda: artifact.predict_record(values), 500),
        (lambda: artifact.predict(row), 10),
        (lambda: session.run(None, columns), 2),
        (lambda: artifact.predict(frame), 2),
    ]
    rounds = [[timeit.timeit(call, number=number) / number * 1e3 for call, number in calls] for _ in range(7)]
    onnx_row, as_record, as_frame, onnx_rows, batch = map(statistics.median, zip(*rounds, strict=True))
    ours = f"`predict_record` {as_record * 1e3:.0f} µs; `predict` {as_frame:.1f} ms"
    print(f"| ONNX Runtime on 1 row | {onnx_row * 1e3:.0f} µs; {ours} |")
    print(f"| ONNX Runtime on {rows:,} rows | {onnx_rows:.0f} ms; `predict` {batch:.0f} ms |")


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
    onnx_model()
    ledger(int(sys.argv[1]))
