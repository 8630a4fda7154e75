"""Claim frequency on the portfolio beMTPL97, for scalebook and for glum: belgian.py STEP [FILE]."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

NUMERIC, CATEGORICAL = (
    ["ageph", "bm", "power", "agec"],
    ["coverage", "sex", "fuel", "use", "fleet", "postcode"],
)
GRID, FEWEST_ROWS = np.geomspace(0.03, 3e-5, 30), 200


def prepare(path):
    shutil.copy(path, "portfolio.parquet")
    Path("belgian.toml").write_text(f"""data.source = "portfolio.parquet"
split.method = "none"
scaling.ddof = 0
features.postcode.pool_below = {FEWEST_ROWS}
[columns]
numeric = {NUMERIC}
categorical = {CATEGORICAL}
target = "nclaims"
exposure = "expo"
[model]
family = "poisson"
l1_ratio = 1.0
folds = 5
grid = {GRID.tolist()}
""")


def glum_cv():
    """It pools once, for all folds."""
    import pandas as pd
    from glum import GeneralizedLinearRegressorCV
    from sklearn.model_selection import KFold

    table = pd.read_parquet("portfolio.parquet")
    postcodes = table["postcode"].astype(str)
    table["postcode"] = postcodes.where(postcodes.map(postcodes.value_counts()) >= FEWEST_ROWS, "other")
    features = table[NUMERIC + CATEGORICAL].astype(dict.fromkeys(CATEGORICAL, "category"))
    folds, offset = KFold(5, shuffle=True, random_state=0), np.log(table["expo"])
    model = GeneralizedLinearRegressorCV(
        family="poisson", l1_ratio=1, alphas=GRID, cv=folds, scale_predictors=True, drop_first=True
    ).fit(features, table["nclaims"], offset=offset)
    Path("glum.json").write_text(json.dumps(model.predict(features[::100], offset=offset[::100]).tolist()))


def agree():
    """The two have their own folds, and so may choose neighbouring penalties."""
    import polars as pl

    import scalebook as sb

    ours = sb.load("belgian.parquet").predict(pl.read_parquet("portfolio.parquet")[::100])["prediction"]
    assert np.abs(ours.to_numpy() / json.loads(Path("glum.json").read_text()) - 1).mean() < 0.03


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
