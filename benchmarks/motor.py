"""Real motor portfolios from CASdatasets, for scalebook and its peers: motor.py STEP [FOLDER].

`accuracy` prints held-out deviances. The other steps are what run.py times, on freMTPL2.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Task(NamedTuple):
    file: str
    numeric: list[str]
    categorical: list[str]
    family: str
    target: str
    exposure: str | None = None
    weight: str | None = None


BELGIAN = ["ageph", "bm", "power", "agec", "long", "lat"], ["coverage", "sex", "fuel", "use", "fleet"]
FRENCH = ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"], ["Area", "VehBrand", "VehGas", "Region"]
SWEDISH = ["OwnerAge", "VehAge"], ["Gender", "Area", "RiskClass", "BonusClass"]
TASKS = {
    "freMTPL2, claim counts": Task("freMTPL2freq", *FRENCH, "poisson", "ClaimNb", "Exposure"),
    "beMTPL97, claim counts": Task("beMTPL97", *BELGIAN, "poisson", "nclaims", "expo"),
    "swmotorcycle, claim counts": Task("swmotorcycle", *SWEDISH, "poisson", "ClaimNb", "Exposure"),
    "beMTPL97, severity": Task("beMTPL97", *BELGIAN, "gamma", "average", weight="nclaims"),
    "beMTPL97, any claim": Task("beMTPL97", [*BELGIAN[0], "expo"], BELGIAN[1], "binomial", "claim"),
}
TIMED = TASKS["freMTPL2, claim counts"]
MODELS = {
    "ridge": {"folds": 5, "grid": np.geomspace(1, 1e-5, 11).tolist()},
    "shapes": {"shape": "smooth"},
    "pairs": {"shape": "smooth", "pairs": 6},
}
FOLDS = 5


def rows_of(task, folder):
    """Those that have exposure and weight, each with a fold that was drawn once and for all."""
    import polars as pl

    rows = pl.read_parquet(Path(folder) / f"{task.file}.parquet")
    rows = rows.filter(*(pl.col(name) > 0 for name in (task.exposure, task.weight) if name), pl.lit(True))
    if task.target == "claim":
        rows = rows.with_columns(claim=(pl.col("nclaims") > 0).cast(pl.Int8))
    return rows.with_columns(fold=np.random.default_rng(0).integers(0, FOLDS, len(rows)))


def settings_of(task, model):
    roles = ("numeric", "categorical", "target", "exposure", "weight")
    return {
        "split": {"method": "none"},
        "columns": {role: getattr(task, role) for role in roles if getattr(task, role)},
        "model": {"family": task.family, **model},
    }


def by_scalebook(task, model, training, unseen):
    import scalebook as sb

    artifact = sb.fit(sb.Config(**settings_of(task, model)), training)
    return artifact.predict(unseen, accept=True)["prediction"].to_numpy()


def by_lightgbm(task, training, unseen):
    """It stops early on a tenth of the training rows. A count is fitted as a rate, weighted by exposure."""
    import lightgbm
    import polars as pl

    def matrix(rows):
        levels = {name: pl.Enum(training[name].cast(pl.String).unique().sort()) for name in task.categorical}
        codes = (pl.col(name).cast(pl.String).cast(kind).to_physical() for name, kind in levels.items())
        return rows.select(*task.numeric, *codes).cast(pl.Float64).to_numpy()

    features, exposure = matrix(training), column(training, task.exposure)
    rates, weights = column(training, task.target) / exposure, exposure * column(training, task.weight)
    is_watched = np.random.default_rng(1).random(len(rates)) < 0.1
    categorical = list(range(len(task.numeric), features.shape[1]))
    fitted, watched = (
        lightgbm.Dataset(features[rows], rates[rows], weight=weights[rows], categorical_feature=categorical)
        for rows in (~is_watched, is_watched)
    )
    settings = {
        "objective": task.family.replace("binomial", "binary"),
        "learning_rate": 0.05,
        "verbose": -1,
    }
    settings |= {"num_leaves": 31 if len(rates) > 200_000 else 8, "min_data_in_leaf": 200, "seed": 0}
    stopping = lightgbm.early_stopping(50, verbose=False)
    booster = lightgbm.train(settings, fitted, 5000, [watched], callbacks=[stopping])
    return booster.predict(matrix(unseen)) * column(unseen, task.exposure)


def by_a_constant(task, training, unseen):
    weights = column(training, task.weight)
    rate = weights @ column(training, task.target) / (weights @ column(training, task.exposure))
    return rate * column(unseen, task.exposure)


def column(rows, name):
    return rows[name].to_numpy().astype(float) if name else np.ones(len(rows))


def deviances(task, rows, means):
    """Each row's share of the weighted mean deviance."""
    from scipy.special import xlogy

    target, weights = column(rows, task.target), column(rows, task.weight)
    if task.family == "poisson":
        halves = xlogy(target, target / means) - target + means
    elif task.family == "gamma":
        halves = target / means - np.log(target / means) - 1
    else:
        halves = -xlogy(target, means) - xlogy(1 - target, 1 - means)
    return 2 * halves * weights / weights.sum()


def held_out_deviances(task, rows, contestants, folds):
    """For each contestant, those of the rows in these folds. Each fold is predicted from all the others."""
    import polars as pl

    def predicted(name, fold):
        sides = rows.filter(pl.col("fold") != fold), rows.filter(fold=fold)
        if name in MODELS:
            return by_scalebook(task, MODELS[name], *sides)
        return {"constant": by_a_constant, "LightGBM": by_lightgbm}[name](task, *sides)

    unseen = pl.concat(rows.filter(fold=fold) for fold in folds)
    means = {name: np.concatenate([predicted(name, fold) for fold in folds]) for name in contestants}
    return {name: deviances(task, unseen, means[name]) for name in contestants}


def accuracy(folder):
    names = ["constant", "LightGBM", *MODELS]
    print("| Task | A constant | LightGBM | Our ridge | Shapes | With pairs | Share of LightGBM's gain |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, task in TASKS.items():
        by_row = held_out_deviances(task, rows_of(task, folder), names, range(FOLDS))
        means = {name: by_row[name].sum() for name in names}
        share = (means["constant"] - means["pairs"]) / (means["constant"] - means["LightGBM"])
        print(
            f"| {title} | {' | '.join(f'{mean:.5f}' for mean in means.values())} | {share:.0%} |", flush=True
        )


GRID = np.geomspace(0.01, 1e-5, 30)
# 134 dummies in all
BANDS = {
    "VehPower": [*range(5, 16)],
    "VehAge": [*range(1, 21)],
    "DrivAge": [*range(20, 82, 2)],
    "BonusMalus": [*range(52, 112, 4), 120, 140],
    "Density": [
        20,
        35,
        50,
        75,
        100,
        150,
        250,
        400,
        600,
        900,
        1300,
        2000,
        3000,
        4000,
        6000,
        9000,
        15000,
        25000,
    ],
}


def prepare(folder, copies="1"):
    import polars as pl
    import tomlkit

    rows = rows_of(TIMED, folder)
    # The portfolio has no amounts, so those of the severity model are synthetic.
    costs = np.random.default_rng(0).gamma(2, 500 + 20 * rows["VehPower"].to_numpy())
    rows = rows.with_columns(cost=costs)
    severity = TIMED._replace(family="gamma", target="cost", exposure=None, weight="ClaimNb")
    source = {"data": {"source": "portfolio.parquet"}}
    Path("severity.toml").write_text(tomlkit.dumps(settings_of(severity, MODELS["shapes"]) | source))
    terms = {"models": ["pairs.parquet", "severity.parquet"], "rebalance": "portfolio.parquet", "minimum": 50}
    terms["overrides"] = {"VehGas": {"Regular": 0.9}}
    Path("tariff.toml").write_text(tomlkit.dumps({"tariff": terms}))
    pl.concat([rows.lazy()] * int(copies)).sink_parquet("portfolio.parquet")
    lasso = {"l1_ratio": 1.0, "folds": "fold", "grid": GRID.tolist()}
    for name, model in (MODELS | {"lasso": lasso}).items():
        settings = settings_of(TIMED, model) | source
        if name == "lasso":
            settings["features"] = {banded: {"bands": edges} for banded, edges in BANDS.items()}
            settings["scaling"] = {"ddof": 0}
        Path(f"{name}.toml").write_text(tomlkit.dumps(settings))


def lightgbm_fit():
    import polars as pl

    rows = pl.read_parquet("portfolio.parquet")
    by_lightgbm(TIMED, rows, rows[:1])


def glmnet_cv():
    """On a sparse matrix, which is the faster of its two forms."""
    import pandas as pd
    from glmnet import FishNet
    from scipy import sparse
    from sklearn.model_selection import PredefinedSplit
    from sklearn.preprocessing import OneHotEncoder

    table = pd.read_parquet("portfolio.parquet")
    for name, edges in BANDS.items():
        table[name] = np.searchsorted(edges, table[name], "right")
    dummies = sparse.csc_array(OneHotEncoder(drop="first").fit_transform(table[[*BANDS, *TIMED.categorical]]))
    response = pd.DataFrame({"y": table[TIMED.target].astype(float), "offset": np.log(table[TIMED.exposure])})
    model = FishNet(lambda_values=GRID, response_id="y", offset_id="offset").fit(dummies, response)
    _, path = model.cross_validation_path(dummies, response, cv=PredefinedSplit(table["fold"]))
    Path("glmnet.json").write_text(json.dumps(path.scores["Poisson Deviance"].tolist()))


def agree():
    import scalebook as sb

    lasso = sb.load("lasso.parquet")
    assert len(lasso.features) == 134
    np.testing.assert_allclose(
        lasso.model.cv.deviance, json.loads(Path("glmnet.json").read_text()), rtol=1e-3
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
