"""One record gets the policies and the bits of a batch."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import scalebook as sb
from support import fit, policies

OPTIONS = {
    "numeric": ["age", "mileage"],
    "categorical": ["region"],
    "target": "cost",
    "response": "standardized",
}
PLAIN = {"id": [7], "age": 41, "mileage": 9000.5, "region": "north"}


def outcome(call):
    try:
        return call()
    except sb.DataError as error:
        return error.problem.rpartition(":")[0].replace("the record", "the frame")


@pytest.mark.parametrize(
    "policy", [{}, {"missing": "mean", "unseen": "reference"}, {"missing": "keep"}, {"order": "strict"}]
)
def test_any_value_is_treated_as_a_batch_treats_it(policy):
    data = policies().with_columns(pl.col("region").replace("south", "20"))
    model = None if policy.get("missing") == "keep" else {"penalty": 0.1}
    artifact = fit(data, model=model, reading={"missing_values": [-200, "?"]}, **OPTIONS, **policy)
    numbers = [
        None,
        math.nan,
        math.inf,
        -200,
        2**60 + 1,
        1e300,
        "41",
        True,
        Decimal("1.1"),
        np.float32(0.1),
        np.int64(3),
    ]
    changes = [{name: value} for name in ("age", "cost") for value in [*numbers, 5]]
    changes += [
        {"region": value} for value in (None, "", "?", " north", "NORTH", 20, 20.0, "20.0", True, math.nan)
    ]
    records = [PLAIN | change for change in [{}, {"COST": 4}, {"region=north": 1}, *changes]]
    records += [dict(reversed(PLAIN.items())), {"Age": 1, "mileage": 2, "region": "city"}, {"age": 1}]
    for record in records:
        frame = pl.DataFrame([pl.Series(name, [value]) for name, value in record.items()])
        expected = outcome(lambda frame=frame: list(artifact.transform(frame).row(0, named=True).items()))
        assert outcome(lambda record=record: list(artifact.transform_record(record).items())) == expected
        if model:
            expected = outcome(lambda frame=frame: artifact.predict(frame)["prediction"][0])
            assert outcome(lambda record=record: artifact.predict_record(record)) == expected


@pytest.mark.parametrize("link", ["log", "logit"])
def test_threads_share_an_artifact(link):
    scaler = fit(policies(), numeric=["age", "mileage"], categorical=["region"])
    equation = dict(zip(["const", *scaler.features], [0.1, 0.3, -0.7, 0.2, 0.9], strict=True))
    artifact, data = (
        scaler.with_coefficients(equation, link=link, offset="o"),
        policies(2000, 1).with_columns(o=0.3),
    )
    # A padded level takes the long way, through a frame.
    records = [row | {"region": row["region"] + " " * (row["id"] % 100 == 0)} for row in data.to_dicts()]
    with ThreadPoolExecutor(8) as threads:
        assert (
            list(threads.map(artifact.predict_record, records))
            == artifact.predict(data)["prediction"].to_list()
        )
        assert list(threads.map(artifact.transform_record, records)) == artifact.transform(data).to_dicts()


def test_what_is_not_a_record():
    with pytest.raises(sb.ConfigError, match="must be a dict"):
        fit({"x": [1, 2]}).transform_record([1])
    with pytest.raises(sb.DataError, match="x"):
        fit({"x": [1, 2]}).transform_record({"x": object()})


def test_other_spellings_of_missing():
    artifact = fit({"x": [1, 2]}, missing="mean")
    assert [artifact.transform_record({"x": x}) for x in (pd.NA, Decimal("NaN"))] == [{"x": 0}] * 2
    assert artifact.transform_record({"x": Decimal.from_float(41.1)}) == artifact.transform_record(
        {"x": 41.1}
    )


def test_a_date_is_one_level_in_any_type():
    artifact = fit({"c": [date(2024, 1, 1), date(2024, 2, 1), None]}, categorical=["c"], missing="mean")
    for plain, others in {
        "2024-02-01": [date(2024, 2, 1), pd.Timestamp("2024-02-01"), np.datetime64("2024-02-01")],
        None: [pd.NaT, np.datetime64("NaT", "s")],
    }.items():
        expected = artifact.transform_record({"c": plain})
        assert [artifact.transform_record({"c": cell}) for cell in others] == [expected] * len(others)


@pytest.mark.parametrize("change", [{"age": np.int64(41)}, {"age": np.float32(41)}, {"region": "west"}])
def test_everyday_values_need_no_frame(monkeypatch, change):
    artifact = fit(policies(), unseen="reference", model={"penalty": 0.1}, **OPTIONS)
    expected = artifact.predict(pl.DataFrame([PLAIN | change]))["prediction"][0]
    monkeypatch.setattr("scalebook.backends.records.FrameWork", None)
    assert artifact.predict_record(PLAIN | change) == expected


def test_true_is_a_number_only_where_training_had_flags():
    artifact = fit({"x": [1, 5], "flag": [True, False]}, numeric=["x", "flag"])
    assert artifact.transform_record({"x": 1, "flag": True}) == artifact.transform_record({"x": 1, "flag": 1})
    with pytest.raises(sb.DataError, match="in the record, column x"):
        artifact.transform_record({"x": True, "flag": True})
