"""The same jobs without scalebook, and the check that the answers agree: peers.py JOB, in a table's folder.

The peers take no digest and check nothing. Bare Polars is also handed the split ready-made.
"""

import hashlib
import json
import pickle
import sys
import tomllib
from pathlib import Path

import numpy as np

CONFIG = tomllib.loads(Path("scale.toml").read_text())
SOURCE, NUMERIC, CATEGORICAL = CONFIG["data"]["source"], *CONFIG["columns"].values()


def pandas_table():
    import pandas as pd

    # The Arrow engine is pandas's fastest for CSV, and rounds correctly.
    table = pd.read_csv(SOURCE, engine="pyarrow") if SOURCE.endswith(".csv") else pd.read_parquet(SOURCE)
    table = (
        pd.get_dummies(table, columns=CATEGORICAL, prefix_sep="=", drop_first=True) if CATEGORICAL else table
    )
    return table, [name for name in table.columns if name not in ("id", "y")]


def key_split(table):
    words = b"".join([hashlib.sha256(b"0:%d" % key).digest()[:4] for key in table["id"].tolist()])
    return np.frombuffer(words, ">u4") / 2**32 >= 0.2


def sklearn_fit(split=key_split):
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    scaler = StandardScaler().fit(table.loc[split(table), features])
    Path("scaler.pickle").write_bytes(pickle.dumps(scaler))


def sklearn_fit_presplit():
    sklearn_fit(lambda table: np.load("train.npy"))


def sklearn_transform():
    import pandas as pd

    scaler = pickle.loads(Path("scaler.pickle").read_bytes()).set_output(transform="pandas")
    table, features = pandas_table()
    pd.concat([table[["id", "y"]], scaler.transform(table[features])], axis=1).to_parquet("sklearn.parquet")


def sklearn_cv():
    from sklearn.linear_model import LassoCV
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    training = table[key_split(table)]
    del table
    model = LassoCV(cv=10, alphas=100, n_jobs=2).fit(
        StandardScaler().fit_transform(training[features]), training["y"]
    )
    Path("lasso.json").write_text(json.dumps(model.coef_.tolist()))


def polars_table():
    import polars as pl

    from_levels = [
        (pl.col(name) == f"{name}-{level:02d}").cast(pl.Float64).alias(f"{name}={name}-{level:02d}")
        for name in CATEGORICAL
        for level in range(1, {"region": 8, "make": 30, "channel": 4}[name])
    ]
    table = pl.scan_csv(SOURCE) if SOURCE.endswith(".csv") else pl.scan_parquet(SOURCE)
    return pl, table.with_columns(from_levels).drop(CATEGORICAL)


def polars_fit():
    pl, table = polars_table()
    rows = pl.concat([table.drop("id", "y"), pl.LazyFrame({"train": np.load("train.npy")})], how="horizontal")
    found = (
        rows.filter("train").drop("train").select(pl.all().mean(), pl.all().std(ddof=0).name.prefix("scale "))
    )
    Path("polars.json").write_text(json.dumps(found.collect().row(0, named=True)))


def polars_transform():
    pl, table = polars_table()
    found = json.loads(Path("polars.json").read_text())
    scaled = [
        (pl.col(name) - found[name]) / found[f"scale {name}"] for name in found if f"scale {name}" in found
    ]
    table.select("id", "y", *scaled).sink_parquet("polars.parquet", compression="snappy")


def agree():
    import polars as pl

    ours, scaler = pl.read_parquet("scale.parquet"), pickle.loads(Path("scaler.pickle").read_bytes())
    bare, names = json.loads(Path("polars.json").read_text()), ours["feature"].to_list()
    assert names == list(scaler.feature_names_in_)
    for center, scale in (
        (scaler.mean_, scaler.scale_),
        ([bare[n] for n in names], [bare[f"scale {n}"] for n in names]),
    ):
        np.testing.assert_allclose(
            [(ours["center"] - np.array(center)) / ours["scale"], ours["scale"] / np.array(scale) - 1],
            0,
            atol=1e-8,
        )
    for peer in ("sklearn", "polars"):
        for name in ("id", names[0], names[len(names) // 2], names[-1]):
            found = [
                pl.read_parquet(f"{who}.parquet", columns=[name]).cast(float) for who in ("scalebook", peer)
            ]
            np.testing.assert_allclose(*found, rtol=0, atol=1e-7)
    if Path("lasso.json").exists():
        # The two have their own folds and grids, and LassoCV stops early, so they agree only so far.
        slopes = pl.read_parquet("cv.parquet")["coefficient"].drop_nulls()
        np.testing.assert_allclose(
            slopes, json.loads(Path("lasso.json").read_text()), atol=0.02 * slopes.abs().max()
        )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
