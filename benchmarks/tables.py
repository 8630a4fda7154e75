"""Write one synthetic table, its configs, and the split for the peers: tables.py FOLDER LAYOUT ROWS WIDTH."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

LEVELS = {"region": 8, "make": 30, "channel": 4}


def pieces(rows, width, step, categorical):
    random = np.random.default_rng(0)
    scales, centers = 10 ** random.uniform(-1, 3, width), random.normal(0, 100, width)
    slopes = random.normal(size=width) * (random.random(width) < 0.4)
    for start in range(0, rows, step):
        size = min(step, rows - start)
        # A shared factor gives every pair of features a correlation of 0.5.
        z = (random.normal(size=(width, size)) + random.normal(size=size)) / np.sqrt(2)
        columns = {"id": np.arange(start, start + size)}
        columns |= {f"x{index}": z[index] * scales[index] + centers[index] for index in range(width)}
        for name, count in LEVELS.items() if categorical else ():
            columns[name] = pl.Series([f"{name}-{level:02d}" for level in range(count)]).gather(
                random.integers(0, count, size)
            )
        yield pl.DataFrame(columns | {"y": slopes @ z + random.normal(0, 3, size)})


def main(folder, layout, rows, width):
    folder.mkdir(parents=True, exist_ok=True)
    step = {"files": max(rows // 1000, 1), "wide": 10_000}.get(layout, 125_000)
    frames = pieces(rows, width, step, layout == "categorical")
    source = {"csv": "data.csv", "files": "data"}.get(layout, "data.parquet")
    if layout == "csv":
        with (folder / source).open("wb") as file:
            for index, frame in enumerate(frames):
                frame.write_csv(file, include_header=not index)
    elif layout == "files":
        (folder / source).mkdir(exist_ok=True)
        for index, frame in enumerate(frames):
            frame.write_parquet(folder / source / f"{index:04d}.parquet", compression="snappy")
    elif layout == "one-group":
        pq.write_table(
            pl.concat(frames).to_arrow(), folder / source, row_group_size=rows, use_dictionary=False
        )
    else:
        first = next(frames).to_arrow()
        with pq.ParquetWriter(folder / source, first.schema, use_dictionary=list(LEVELS)) as writer:
            writer.write_table(first)
            for frame in frames:
                writer.write_table(frame.to_arrow())
    words = (int.from_bytes(hashlib.sha256(b"0:%d" % key).digest()[:4]) for key in range(rows))
    np.save(folder / "train.npy", np.fromiter(words, np.int64, rows) / 2**32 >= 0.2)
    config = f"""data.source = "{source}"
split = {{ method = "key", key = "id" }}
scaling.ddof = 0
[columns]
numeric = {json.dumps([f"x{index}" for index in range(width)])}
categorical = {json.dumps(list(LEVELS) * (layout == "categorical"))}\n"""
    (folder / "scale.toml").write_text(config)
    (folder / "cv.toml").write_text(config + 'target = "y"\n[model]\nl1_ratio = 1.0\n')


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
