"""The same jobs without scalebook, and the check that the answers agree: peers.py JOB, in a table's folder.

The peers take no digest and check nothing. The floor is a bare Polars query, handed its split, while another
thread takes the SHA-256 of the input.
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


def sklearn_robust():
    from sklearn.preprocessing import RobustScaler

    table, features = pandas_table()
    scaler = RobustScaler().fit(table.loc[key_split(table), features])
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
    training = table[key_split(table)]
    del table
    model = LassoCV(cv=10, alphas=100, n_jobs=2).fit(
        StandardScaler().fit_transform(training[features]), training["y"]
    )
    Path("lasso.json").write_text(json.dumps(model.coef_.tolist()))


def glum_cv():
    from glum import GeneralizedLinearRegressorCV
    from sklearn.preprocessing import StandardScaler

    table, features = pandas_table()
    training, grid = table[key_split(table)], tomllib.loads(Path("poisson.toml").read_text())["model"]["grid"]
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
        for level in range(1, {"region": 8, "make": 30, "channel": 4}[name])
    ]
    table = pl.scan_csv(SOURCE) if SOURCE.endswith(".csv") else pl.scan_parquet(SOURCE)
    return pl, table.with_columns(from_levels).drop(CATEGORICAL)


def floor_fit():
    pl, table = polars_table()
    rows = pl.concat([table.drop("id", "y"), pl.LazyFrame({"train": np.load("train.npy")})], how="horizontal")
    found = (
        rows.filter("train").drop("train").select(pl.all().mean(), pl.all().std(ddof=0).name.prefix("scale "))
    )
    Path("polars.json").write_text(json.dumps(found.collect().row(0, named=True)))


def floor_transform():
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
    if Path("robust.json").exists():
        found = pl.read_parquet("robust.parquet")["center", "scale"].to_numpy().T
        np.testing.assert_allclose(found, json.loads(Path("robust.json").read_text()), rtol=1e-12)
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
