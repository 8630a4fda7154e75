"""Order statistics are exact, whatever the order of the values and however few of them fit in memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalebook.statistics import quantiles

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
)
def test_they_have_the_bits_of_numpys(shape, arrange, rows, shares, seed):
    values = arrange(SHAPES[shape](np.random.default_rng(seed), rows))
    blocks = [(number % 3, block) for number, block in enumerate(np.array_split(values, 12))]
    counts = {
        part: sum(int((~np.isnan(one)).sum()) for own, one in blocks if own == part) for part in range(3)
    }

    def run(brackets):
        return [{("x", part): brackets["x"].note(one, part, salt)} for salt, (part, one) in enumerate(blocks)]

    for parts in ((0, 1, 2), (0, 2)):
        places = [quantiles.ranks_around(sum(counts[part] for part in parts), share) for share in shares]
        targets = [[quantiles.Target("x", parts, rank) for rank in place[:2]] for place in places]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(quantiles, "_KEPT_VALUES", 128)
            patch.setattr(quantiles, "_FEWEST_KEPT", 32)
            found = quantiles.order_statistics([one for pair in targets for one in pair], {"x": counts}, run)
        own = np.concatenate([one for part, one in blocks if part in parts])
        assert [
            quantiles.interpolated([found[one] for one in pair], place[2])
            for pair, place in zip(targets, places, strict=True)
        ] == np.nanquantile(own, shares).tolist()
