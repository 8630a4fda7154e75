"""The same jobs without scalebook, and the check that the answers agree: peers.py JOB, in a table's folder.

The peers check nothing. The Polars query is handed its split, and another thread takes the SHA-256 of its
input. The others take no digest.
"""

import hashlib
import json
import pickle
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np

CONFIG = tomllib.loads(Path("scale.toml").read_text())
SOURCE, NUMERIC, CATEGORICAL = CONFIG["data"]["source"], *CONFIG["columns"].values()
LEVELS = {"region": 8, "make": 30, "channel": 4}


def pandas_table():
    import pandas as pd

    # The Arrow engine is pandas's fastest for CSV, and rounds correctly.
    table = pd.read_csv(SOURCE, engine="pyarrow") if SOURCE.endswith(".csv") else pd.read_parquet(SOURCE)
    table = (
        pd.get_dummies(table, columns=CATEGORICAL, prefix_sep="=", drop_first=True) if CATEGORICAL else table
    )
    return table, [name for name in table.columns if name not in ("id", "y")]


def sklearn_fit():
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    training, _ = train_test_split(table, test_size=0.2, random_state=0)
    Path("scaler.pickle").write_bytes(pickle.dumps(StandardScaler().fit(training[features])))


def sklearn_on_our_split():
    """It is not timed. It gives the constants that ours are checked against."""
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    scaler = StandardScaler().fit(table.loc[np.load("train.npy"), features])
    Path("scaler.pickle").write_bytes(pickle.dumps(scaler))


def duckdb_table():
    import duckdb

    duckdb.sql("SET enable_progress_bar = false")
    dummies = [
        f"({name} = '{name}-{level:02d}')::DOUBLE AS \"{name}={name}-{level:02d}\""
        for name in CATEGORICAL
        for level in range(1, LEVELS[name])
    ]
    path = f"{SOURCE}/*.parquet" if Path(SOURCE).is_dir() else SOURCE
    return duckdb, f"(SELECT {', '.join(['id', 'y', *NUMERIC, *dummies])} FROM '{path}')"


def duckdb_fit():
    """It splits by its own hash of the key, which is far quicker than SHA-256."""
    duckdb, table = duckdb_table()
    features = "COLUMNS(* EXCLUDE (id, y))"
    duckdb.sql(
        f"SELECT avg({features}), stddev_pop({features}) FROM {table} WHERE hash(id) % 5 > 0"
    ).fetchall()


def duckdb_transform():
    duckdb, table = duckdb_table()
    constants = json.loads(Path("polars.json").read_text())
    scaled = [
        f'("{name}" - {constants[name]!r}::DOUBLE) / {constants[f"scale {name}"]!r}::DOUBLE AS "{name}"'
        for name in constants
        if f"scale {name}" in constants
    ]
    duckdb.sql(f"COPY (SELECT id, y, {', '.join(scaled)} FROM {table}) TO 'duckdb.parquet'")


def sklearn_robust():
    from sklearn.preprocessing import RobustScaler

    table, features = pandas_table()
    scaler = RobustScaler().fit(table.loc[np.load("train.npy"), features])
    Path("robust.json").write_text(json.dumps([scaler.center_.tolist(), scaler.scale_.tolist()]))


def sklearn_transform():
    import pandas as pd

    scaler = pickle.loads(Path("scaler.pickle").read_bytes()).set_output(transform="pandas")
    table, features = pandas_table()
    pd.concat([table[["id", "y"]], scaler.transform(table[features])], axis=1).to_parquet("sklearn.parquet")


def sklearn_cv():
    from sklearn.linear_model import LassoCV
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    training = table[np.load("train.npy")]
    del table
    model = LassoCV(cv=10, alphas=100, n_jobs=2).fit(
        StandardScaler().fit_transform(training[features]), training["y"]
    )
    Path("lasso.json").write_text(json.dumps(model.coef_.tolist()))


def glum_cv():
    from glum import GeneralizedLinearRegressorCV
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    training, grid = (
        table[np.load("train.npy")],
        tomllib.loads(Path("poisson.toml").read_text())["model"]["grid"],
    )
    model = GeneralizedLinearRegressorCV(family="poisson", l1_ratio=1, alphas=np.array(grid), cv=5)
    model.fit(StandardScaler().fit_transform(training[features]), training["y"])
    Path("glum.json").write_text(json.dumps(model.coef_.tolist()))


def digest_source():
    for path in sorted(Path(SOURCE).iterdir()) if Path(SOURCE).is_dir() else [Path(SOURCE)]:
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")


def polars_table():
    threading.Thread(target=digest_source).start()  # The process ends when both have finished.
    import polars as pl

    from_levels = [
        (pl.col(name) == f"{name}-{level:02d}").cast(pl.Float64).alias(f"{name}={name}-{level:02d}")
        for name in CATEGORICAL
        for level in range(1, LEVELS[name])
    ]
    table = pl.scan_csv(SOURCE) if SOURCE.endswith(".csv") else pl.scan_parquet(SOURCE)
    return pl, table.with_columns(from_levels).drop(CATEGORICAL)


def polars_fit():
    pl, table = polars_table()
    rows = pl.concat([table.drop("id", "y"), pl.LazyFrame({"train": np.load("train.npy")})], how="horizontal")
    constants = (
        rows.filter("train").drop("train").select(pl.all().mean(), pl.all().std(ddof=0).name.prefix("scale "))
    )
    Path("polars.json").write_text(json.dumps(constants.collect().row(0, named=True)))


def polars_transform():
    pl, table = polars_table()
    constants = json.loads(Path("polars.json").read_text())
    scaled = [
        (pl.col(name) - constants[name]) / constants[f"scale {name}"]
        for name in constants
        if f"scale {name}" in constants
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
    for peer in ("sklearn", "polars", "duckdb"):
        for name in ("id", names[0], names[len(names) // 2], names[-1]):
            columns = [
                pl.read_parquet(f"{who}.parquet", columns=[name]).cast(float) for who in ("scalebook", peer)
            ]
            np.testing.assert_allclose(*columns, rtol=0, atol=1e-7)
    if Path("robust.json").exists():
        columns = pl.read_parquet("robust.parquet")["center", "scale"].to_numpy().T
        np.testing.assert_allclose(columns, json.loads(Path("robust.json").read_text()), rtol=1e-12)
    models_agree()


def models_agree():
    """The two have their own folds, and the peers stop early, so they agree only so far."""
    import polars as pl

    for ours, theirs in (("cv.parquet", Path("lasso.json")), ("poisson.parquet", Path("glum.json"))):
        if theirs.exists():
            slopes = pl.read_parquet(ours)["coefficient"].drop_nulls()
            np.testing.assert_allclose(slopes, json.loads(theirs.read_text()), atol=0.05 * slopes.abs().max())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
