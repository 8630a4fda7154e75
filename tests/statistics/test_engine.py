"""Questions are values, answers merge, and a round takes one pass."""

import pickle
from fractions import Fraction
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebook.design.levels import Coded
from scalebook.design.nodes import Band, Hinge, Level, Value
from scalebook.statistics.asking import together
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.quantiles import QuantilesOf
from scalebook.statistics.questions import Grouping, LevelCountsOf, MomentsByGroup, MomentsOf, SummaryOf
from scalebook.statistics.summary import Summary
from training_rows import asked, block_of, engine_over, values_for

A, B, X = Value("a"), Value("b"), Value("x")
SIGN = Band(X, (0.0,))
ROUND = (
    MomentsOf((X,)),
    MomentsByGroup(X, SIGN, 2),
    LevelCountsOf(Grouping(SIGN, ("minus", "plus"))),
    QuantilesOf(X, (0.5,)),
)


@pytest.mark.parametrize("is_by_time", [False, True])
def test_one_pass_answers_every_question_for_every_training_set(is_by_time):
    engine = engine_over(np.random.default_rng(0).normal(size=600), folds=4, is_by_time=is_by_time)
    sets = [None, *engine.folds.held_out]
    answers = engine.run(together(asked(*((held_out, question) for question in ROUND)) for held_out in sets))
    assert (engine.blocks.passes, len(answers)) == (1, 4 if is_by_time else 5)
    for held_out, (moments, by_sign, counts, median) in zip(sets, answers, strict=True):
        values = values_for(engine, held_out)
        assert len(values) == (600 if held_out is None else 150 * held_out if is_by_time else 450)
        assert moments.deviation(1) == pytest.approx(values.std(ddof=1), rel=1e-14)
        assert by_sign.mean == pytest.approx([values[values < 0].mean(), values[values >= 0].mean()])
        assert (counts["minus"].rows, median) == ((values < 0).sum(), [np.quantile(values, 0.5)])


def test_a_question_may_depend_on_an_earlier_answer_and_none_is_answered_twice():
    def mean_excess(share):
        ((knot,),) = yield [(None, QuantilesOf(X, (share,)))]
        (moments,) = yield [(None, MomentsOf((Hinge(X, knot),)))]
        return moments.mean[0]

    engine = engine_over(np.arange(101.0))
    assert engine.run(together(map(mean_excess, [0.9, 0.98]))) == pytest.approx([55 / 101, 3 / 101])
    assert engine.run(mean_excess(0.9)) == pytest.approx(55 / 101)
    assert engine.blocks.passes == 2


def test_a_question_is_the_same_key_after_it_was_stored():
    assert set(pickle.loads(pickle.dumps(ROUND))) == set(ROUND)


@given(
    st.integers(0, 10**6),
    st.lists(st.integers(1, 59), unique=True, max_size=12),
    st.sampled_from([0, 1e6, 1e15]),
    st.booleans(),
)
def test_any_batching_merges_to_the_same_moments(seed, cuts, offset, backwards):
    random = np.random.default_rng(seed)
    values, weights, codes = (
        offset + random.normal(0, 9, (2, 60)),
        random.uniform(0.1, 5, 60),
        random.integers(0, 3, 60),
    )
    values[0, random.random(60) < 0.4] = np.nan

    def summary(start, stop):
        present, own = np.unique(codes[start:stop], return_inverse=True)
        numbers = dict(zip("ab", values[:, start:stop], strict=True))
        levels = {"c": Coded([str(code) for code in present], own)}
        block = block_of(numbers, levels=levels, weights=weights[start:stop])
        return SummaryOf((A, B), (Grouping(Level("c")),), with_products=True).answer(block, block.values())

    parts = [summary(*span) for span in pairwise([0, *sorted(cuts), 60])]
    merged = reduce(Summary.merge, parts[::-1] if backwards else parts)
    for index, row in enumerate(values):
        pairs = [(Fraction(x), Fraction(w)) for x, w in zip(row, weights, strict=True) if not np.isnan(x)]
        mean = sum(x * w for x, w in pairs) / sum(w for _, w in pairs)
        assert merged.moments.origin[index] == pytest.approx(float(mean), rel=3e-16, abs=1e-14)
        assert merged.moments.sum_of_squares[index] == pytest.approx(
            float(sum(w * (x - mean) ** 2 for x, w in pairs)), rel=1e-14
        )
        assert (merged.moments.count[index], merged.moments.minimum[index]) == (len(pairs), np.nanmin(row))
    origin = np.array([offset + 1, offset - 2, 0.5])
    columns = np.vstack([np.ones(60), np.nan_to_num(values - origin[:2, None]), (codes == 1) - 0.5])
    products = merged.products.about([ColumnKey(A), ColumnKey(B), ColumnKey(Level("c"), "1")], origin)
    np.testing.assert_allclose(products, (columns * weights) @ columns.T, rtol=1e-12, atol=1e-10)
