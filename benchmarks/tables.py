"""Write one synthetic table, its configs, and the split for the peers: tables.py FOLDER LAYOUT ROWS WIDTH."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

LEVELS = {"region": 8, "make": 30, "channel": 4}


def pieces(rows, width, step, layout):
    random = np.random.default_rng(0)
    scales, centers = 10 ** random.uniform(-1, 3, width), random.normal(0, 100, width)
    slopes = random.normal(size=width) * (random.random(width) < 0.4)
    if layout == "sparse":
        slopes = random.normal(size=width) * (np.arange(width) % 10 == 0)
    effects = np.random.default_rng(1).normal(size=1000)
    for start in range(0, rows, step):
        size = min(step, rows - start)
        # A shared factor gives every pair of features a correlation of 0.5.
        z = (random.normal(size=(width, size)) + random.normal(size=size)) / np.sqrt(2)
        columns = {"id": np.arange(start, start + size)}
        columns |= {f"x{index}": z[index] * scales[index] + centers[index] for index in range(width)}
        for name, count in LEVELS.items() if layout == "categorical" else ():
            names = pl.Series([f"{name}-{level:02d}" for level in range(count)])
            columns[name] = names.gather(random.integers(0, count, size))
        y = slopes @ z + random.normal(0, 3, size)
        if layout == "counts":
            y = random.poisson(np.exp(0.1 * slopes @ z - 1)).astype(float)
        elif layout == "levels":
            codes = random.permutation(np.arange(size) % 1000)
            columns["zone"], y = pl.Series(codes).cast(pl.String), y + effects[codes]
        yield pl.DataFrame(columns | {"y": y})


def main(folder, layout, rows, width):
    folder.mkdir(parents=True, exist_ok=True)
    step = {"files": max(rows // 1000, 1), "days": 20, "wide": 10_000}.get(layout, 125_000)
    frames = pieces(rows, width, step, layout)
    source = {"csv": "data.csv", "files": "data", "days": "data"}.get(layout, "data.parquet")
    if layout == "csv":
        with (folder / source).open("wb") as file:
            for index, frame in enumerate(frames):
                frame.write_csv(file, include_header=not index)
    elif layout == "files":
        (folder / source).mkdir(exist_ok=True)
        for index, frame in enumerate(frames):
            frame.write_parquet(folder / source / f"{index:04d}.parquet", compression="snappy")
    elif layout == "days":
        for index, frame in enumerate(frames):
            frame.write_parquet(folder / source / f"day={index}/a.parquet", mkdir=True)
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
categorical = {json.dumps({"categorical": list(LEVELS), "levels": ["zone"]}.get(layout, []))}\n"""
    model = config + 'target = "y"\n[model]\n'
    grid = np.geomspace(0.2, 2e-5, 30).tolist()
    configs = {
        "scale": config,
        "robust": config.replace("scaling.ddof = 0", 'scaling.method = "robust"'),
        "ridge": model,
        "cv": model + "l1_ratio = 1.0\n",
        "poisson": model + f'family = "poisson"\nl1_ratio = 1.0\nfolds = 5\ngrid = {grid}\n',
    }
    for name, text in configs.items():
        (folder / f"{name}.toml").write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
