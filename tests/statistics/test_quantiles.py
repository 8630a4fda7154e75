"""Order statistics are exact, whatever the order of the values and however few of them fit in memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalebook.design.nodes import Clip, Function, Product, Value
from scalebook.statistics import quantiles
from scalebook.statistics.quantiles import QuantilesOf
from training_rows import asked, engine_over, values_for

X = Value("x")
SHAPES = {
    "smooth": lambda random, rows: random.normal(size=rows),
    "tied": lambda random, rows: random.integers(0, 4, rows).astype(float),
    "mostly zero": lambda random, rows: random.lognormal(0, 9, rows) * (random.random(rows) < 0.3),
    "sawtooth": lambda random, rows: np.arange(rows) % 97 + 0.0,
    "gappy": lambda random, rows: np.where(random.random(rows) < 0.5, np.nan, random.normal(size=rows)),
}


@settings(max_examples=60)
@given(
    st.sampled_from(list(SHAPES)),
    st.sampled_from([lambda values: values, np.sort, lambda values: np.sort(values)[::-1]]),
    st.integers(40, 20_000),
    st.lists(st.floats(0, 1), min_size=1, max_size=5),
    st.integers(0, 99),
    st.booleans(),
)
def test_they_have_the_bits_of_numpys(shape, arrange, rows, shares, seed, is_by_time):
    engine = engine_over(arrange(SHAPES[shape](np.random.default_rng(seed), rows)), is_by_time=is_by_time)
    sets = [held_out for held_out in (None, 1, 2) if not np.isnan(values_for(engine, held_out)).all()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "_MOST_KEPT", 128)
        answers = engine.run(asked(*((held_out, QuantilesOf(X, tuple(shares))) for held_out in sets)))
    assert answers == [np.nanquantile(values_for(engine, held_out), shares).tolist() for held_out in sets]


def test_of_expressions_that_rise_and_that_do_not():
    values = np.random.default_rng(0).normal(size=999)
    numbers = {Function(Clip(X, 0.1, None), "log"): np.log(values.clip(0.1)), Product(X, X): values**2}
    answers = engine_over(values).run(
        asked(*((None, QuantilesOf(number, (0.3, 0.77))) for number in numbers))
    )
    assert answers == [np.quantile(column, [0.3, 0.77]).tolist() for column in numbers.values()]


def test_a_sample_that_misleads_costs_passes_and_no_digit(monkeypatch):
    monkeypatch.setattr(quantiles, "_MOST_KEPT", 1024)
    # Every sample then starts at its block's first row.
    monkeypatch.setattr(quantiles, "scrambled", np.zeros_like)
    values = np.random.default_rng(0).normal(size=84_000)
    fair = engine_over(values.copy())
    values[::7] += 100
    misled = engine_over(values)
    for engine in (fair, misled):
        median = np.quantile(values_for(engine, None), 0.5)
        assert engine.run(asked((None, QuantilesOf(X, (0.5,))))) == [[median]]
    assert misled.blocks.passes > fair.blocks.passes


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [50_000, 500_000])
def test_the_values_kept_do_not_grow_with_the_rows(monkeypatch, shape, rows):
    monkeypatch.setattr(quantiles, "_MOST_KEPT", 4096)
    kept, narrow = [], quantiles._narrow
    monkeypatch.setattr(
        quantiles, "_narrow", lambda *given: kept.append(sum(map(len, given[-1].kept))) or narrow(*given)
    )
    values = SHAPES[shape](np.random.default_rng(0), rows)
    answers = engine_over(values).run(asked((None, QuantilesOf(X, (0.25, 0.5, 0.75)))))
    assert answers == [np.nanquantile(values, [0.25, 0.5, 0.75]).tolist()]
    assert max(kept) < 3 * 4096
