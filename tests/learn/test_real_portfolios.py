"""On real portfolios, one config predicts as well as LightGBM. The tasks are the benchmark's."""

import importlib

import numpy as np
import pytest

from support import ROOT, case, package, require_everything

TASKS = [
    "freMTPL2, claim counts",
    "beMTPL97, claim counts",
    "swmotorcycle, claim counts",
    "beMTPL97, severity",
    "beMTPL97, any claim",
]


@pytest.mark.parametrize("title", TASKS)
def test_it_explains_what_lightgbm_does_and_is_no_worse_than_a_ridge(title, monkeypatch):
    require_everything()
    package("lightgbm")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    motor = importlib.import_module("motor")
    task = motor.TASKS[title]
    rows = motor.rows_of(task, case("insurance"))
    folds = [0] if len(rows) > 200_000 else range(motor.FOLDS)
    by_row = motor.held_out_deviances(task, rows, ["constant", "LightGBM", "ridge", "pairs"], folds)
    gains = {name: (by_row["constant"] - deviances).sum() for name, deviances in by_row.items()}
    assert gains["pairs"] >= 0.98 * gains["LightGBM"] > 0
    losses = by_row["pairs"] - by_row["ridge"]
    assert losses.sum() < 2 * np.sqrt(len(losses)) * losses.std()
