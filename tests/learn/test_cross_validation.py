"""The error curve against refits on the rows, and the choice of penalty."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.linear_model import ElasticNet, Ridge

import scalebook as sb
from support import fit, key_words, motor_job, policies, write

ROWS = 600
GRID = [30, 3, 0.3, 0.03, 0.003]
COLUMNS = {"numeric": ["age", "mileage", "spike"], "categorical": ["region"], "target": "cost", "weight": "w"}


def awkward():
    """Gaps, zero weights, a level in one row only, and a number that is constant but for one row."""
    random, row = np.random.default_rng(5), pl.int_range(ROWS)
    return policies(ROWS).with_columns(
        id=row // 3,
        mileage=pl.when(pl.Series(random.random(ROWS) > 0.15)).then("mileage"),
        region=pl.when(row == 400).then(pl.lit("west")).when(row % 17 > 0).then("region"),
        spike=(row == 100) * 5.0,
        w=pl.Series(random.uniform(0.2, 3, ROWS)) * (row % 23 > 0),
        fold=pl.Series(random.choice(list("pqrs"), ROWS)),
        day=pl.Series([date(2020, 1, 1) + timedelta(int(n)) for n in random.permutation(ROWS) // 4]),
    )


def refits(data, rounds, l1_ratio, response, ddof):
    """Each round's weighted error, with nothing but NumPy and scikit-learn."""
    dummies = [
        data["region"].fill_null("(missing)") == level for level in ("(missing)", "north", "south", "west")
    ]
    x, y, w = (
        np.column_stack([data["age", "mileage", "spike"], *dummies]),
        data["cost"].to_numpy(),
        data["w"].to_numpy(),
    )

    def moments(values, rows):
        rows = rows & ~np.isnan(values) & (w > 0)
        varies = np.ptp(values[rows]) > 0
        return np.average(values[rows], weights=w[rows]), np.sqrt(
            np.cov(values[rows], aweights=w[rows], ddof=ddof)
        ) if varies else np.inf

    errors, weights = [], []
    for train, test in rounds:
        center, scale = np.array([moments(column, train) for column in x.T]).T
        z = np.nan_to_num((x - center) / scale)
        c_y, s_y = moments(y, train) if response == "standardized" else (0, 1)
        models = [
            ElasticNet(alpha=penalty, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
            if l1_ratio
            else Ridge(penalty * w[train].sum())
            for penalty in GRID
        ]
        predictions = [
            c_y + s_y * model.fit(z[train], (y[train] - c_y) / s_y, w[train]).predict(z[test])
            for model in models
        ]
        errors.append([np.average((y[test] - predicted) ** 2, weights=w[test]) for predicted in predictions])
        weights.append(w[test].sum())
    mse = np.average(errors, axis=0, weights=weights)
    return mse, np.sqrt(np.average((errors - mse) ** 2, axis=0, weights=weights) / (len(errors) - 1))


def scheme(name, data):
    """The split, the folds setting, and each round's training and held-out rows."""
    train = np.ones(ROWS, bool)
    if name == "time":
        block = (data["day"] - date(2020, 1, 1)).dt.total_days().to_numpy() // 25
        split = {"method": "time", "column": "day", "validation_from": date(2020, 1, 1) + timedelta(125)}
        return split, 4, [(block < number, block == number) for number in range(1, 5)]
    if name == "column":
        split, folds, labels = {"method": "none"}, "fold", data["fold"].to_numpy()
    else:
        words = np.array([key_words(key, 7) for key in (data["id"] if name == "key" else range(ROWS))])
        split = {"method": name, "seed": 7} | ({"key": "id"} if name == "key" else {})
        train, folds, labels = words[:, 0] / 2**32 >= 0.2, 5, words[:, 1] % 5
    return (
        split,
        folds,
        [(train & (labels != label), train & (labels == label)) for label in np.unique(labels)],
    )


@pytest.mark.parametrize("name", ["key", "random", "time", "column"])
@pytest.mark.parametrize(
    ("l1_ratio", "response", "ddof"), [(0, "unchanged", 1), (1, "unchanged", 0), (0.4, "standardized", 1)]
)
@pytest.mark.usefixtures("small_tasks")
def test_the_curve_equals_refits_on_the_rows(name, l1_ratio, response, ddof):
    data = awkward()
    split, folds, rounds = scheme(name, data)
    model = {"l1_ratio": l1_ratio, "folds": folds, "grid": GRID, "penalty": "cv-1se"}
    options = {
        "split": split,
        "missing": "mean",
        "constant": "drop",
        "response": response,
        "ddof": ddof,
        **COLUMNS,
    }
    artifact = fit(data, model=model, **options)
    mse, se = refits(data, rounds, l1_ratio, response, ddof)
    fitted = artifact.manifest.model
    np.testing.assert_allclose([fitted.cv.mse, fitted.cv.se], [mse, se], rtol=1e-8)
    assert fitted.cv.best == GRID[mse.argmin()]
    assert fitted.penalty == max(np.array(GRID)[mse <= mse.min() + se[mse.argmin()]])
    fixed = fit(data, model={"l1_ratio": l1_ratio, "penalty": fitted.penalty}, **options)
    slopes = fixed.coefficients()["standardized"][1:]
    for mine in (artifact.coefficients()["standardized"][1:], fitted.cv.path[GRID.index(fitted.penalty)]):
        np.testing.assert_allclose(mine, slopes, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_the_default_grid_runs_from_no_slopes_to_least_squares(l1_ratio, unit):
    data = policies().with_columns(pl.col("cost") * unit)
    options = {"numeric": ["age", "mileage"], "target": "cost"}
    curve = fit(data, model={"l1_ratio": l1_ratio}, **options).manifest.model.cv
    assert len(curve.penalty) == len(curve.path) == 100
    if l1_ratio:
        assert not any(curve.path[0])
        assert any(curve.path[1])
    else:
        assert curve.penalty[0] == 1000
    least_squares = fit(data, model={"penalty": 0}, **options).coefficients()["standardized"][1:]
    np.testing.assert_allclose(curve.path[-1], least_squares, rtol=1e-3)


def test_more_features_than_rows():
    random = np.random.default_rng(0)
    data = pl.DataFrame(random.normal(size=(40, 120)))
    data = data.with_columns(y=5 * pl.col("column_3") + random.normal(size=40))
    table = fit(data, numeric=data.columns[:-1], target="y", model={"l1_ratio": 1, "folds": 4}).coefficients()
    assert table[1:].sort(pl.col("original").abs())["term"][-1] == "column_3"


@pytest.mark.parametrize(("grid", "end"), [([1000, 100], "smallest"), ([0, 0.01, 0.03, 1000], None)])
def test_a_best_penalty_at_the_end_of_the_grid_is_said(cli, grid, end):
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(60, 35)))
    write("policies.parquet", policies(60).hstack(noise))
    columns = {"numeric": ["age", "mileage", *noise.columns], "target": "cost"}
    ran = cli("fit", motor_job(columns=columns, model={"grid": grid}), "--json")
    assert ran.json["model"]["cv"]["at_edge"] == end
    assert ("is the smallest of the grid" in ran.err) == bool(end)


def test_under_a_time_split_a_keys_rows_stay_in_one_fold():
    data = policies(600).with_columns(t=pl.col("id"), id=pl.col("id") % 100)
    data = data.with_columns(fold=pl.Series([key_words(key)[1] % 3 for key in data["id"]]))
    options = {"numeric": ["age"], "target": "cost"}
    options["split"] = {"method": "time", "column": "t", "validation_from": 500, "key": "id"}
    by_key, by_column = (
        fit(data, model={"folds": folds, "grid": [1]}, **options).model.cv for folds in (3, "fold")
    )
    assert (by_key.scheme, by_key.mse) == ("key", pytest.approx(by_column.mse))


def test_time_blocks_are_found_in_bounded_memory(monkeypatch):
    data = policies(2000).with_columns(t=np.random.default_rng(0).random(2000) * 1000)
    options = {"numeric": ["age"], "target": "cost", "model": {"folds": 3, "grid": [1]}}
    options["split"] = {"method": "time", "column": "t", "validation_from": 900}
    exact = fit(data, **options).manifest.model.cv.mse
    monkeypatch.setattr("scalebook.learn.folds._DISTINCT_TIMES", 300)
    monkeypatch.setattr("scalebook.sources.tasks._TASK_ROWS", 256)
    coarse = [fit(frame, **options).manifest.model.cv.mse for frame in (data, data.sort("t"))]
    assert coarse[0] == pytest.approx(coarse[1], rel=1e-12)
    assert coarse[0] != pytest.approx(exact, rel=1e-12)
    assert coarse[0] == pytest.approx(exact, rel=0.01)


def test_too_few_folds_or_dates(logged):
    data = policies(60).with_columns(fold=1, year=2000 + pl.col("id") % 4)
    with pytest.raises(sb.DataError, match="fall into 1 fold"):
        fit(data, numeric=["age"], target="cost", model={"folds": "fold"})
    for start, scheme, folds in ((2003, "time", 2), (2001, "row", 3)):
        split = {"method": "time", "column": "year", "validation_from": start}
        curve = fit(data, numeric=["age"], target="cost", model={"folds": 3}, split=split).model.cv
        assert (curve.scheme, curve.folds) == (scheme, folds)
    assert "too few distinct times for folds in time, so the folds are by row" in logged()


def test_metrics_equal_scikit_learns(cli):
    held_out = pl.int_range(ROWS) % 4 == 0
    data = policies(ROWS).with_columns(
        w=np.random.default_rng(0).uniform(0, 2, ROWS),
        part=pl.when(held_out).then(pl.lit("validation")).otherwise(pl.lit("train")),
        cost=pl.when(pl.int_range(ROWS) % 40 > 0).then("cost"),
    )
    columns = {"numeric": ["age", "mileage"], "target": "cost", "weight": "w"}
    job = motor_job(
        write("d.csv", data),
        split={"method": "column", "column": "part"},
        columns=columns,
        scaling={"response": "standardized"},
    )
    by_side = cli("run", job, "--json").json["metrics"]
    assert (by_side["validation"]["rows"], by_side["validation"]["missing_target"]) == (135, 15)
    priced, train = sb.load("out/artifact.parquet").predict(data).drop_nulls(), data.filter(part="train")
    for part in ("train", "validation"):
        y, predicted, w = priced.filter(part=part)["cost", "prediction", "w"].to_numpy().T
        mean = np.full(len(y), np.average(train["cost"], weights=train["w"]))
        for scores, guess in ((by_side[part], predicted), (by_side[part]["baseline"], mean)):
            oracles = {
                "rmse": metrics.root_mean_squared_error,
                "mae": metrics.mean_absolute_error,
                "r2": metrics.r2_score,
            }
            for key, oracle in oracles.items():
                assert scores[key] == pytest.approx(oracle(y, guess, sample_weight=w), rel=1e-12, abs=1e-14)
