"""Which columns matter: how far each one moves the linear predictor."""

import numpy as np

from scalebook.artifact import real_values
from scalebook.artifact.relativities import Relativities
from scalebook.numerics.arrays import Floats

_POLICIES = 2048


def importances(relativities: Relativities) -> dict[str, float]:
    """The standard deviation that each column causes, with its interactions, largest first.

    It is taken over synthetic policies, whose columns are independent and spread as in the training rows.
    This is the estimator of a total effect in Jansen (1999).
    """
    sizes = {}
    for column, terms in relativities.terms_of.items():
        training = relativities.numbers.get(column)
        if (
            training
            and training.slope is not None
            and training.rows
            and len(relativities.terms[terms[0]]) == 1
        ):
            sizes[column] = abs(training.slope) * training.deviation
            continue
        random = np.random.default_rng(0)
        columns = dict.fromkeys(name for term in terms for name in term)
        policies = {name: random.permutation(_spread(relativities, name)) for name in columns}
        redrawn = policies | {column: random.permutation(policies[column])}
        changes = relativities.effect_at(terms, policies) - relativities.effect_at(terms, redrawn)
        sizes[column] = float(np.sqrt(np.square(np.nan_to_num(changes)).mean() / 2))
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))


def _spread(relativities: Relativities, column: str) -> Floats:
    shares = (np.arange(_POLICIES) + 0.5) / _POLICIES
    if column in relativities.level_rows:
        rows = relativities.level_rows[column]
        return np.searchsorted(np.cumsum(rows) / rows.sum(), shares).astype(np.float64)
    training = relativities.numbers[column]
    observed = _POLICIES - round(_POLICIES * (training.missing_share or 0))
    values = real_values.quantiles(training, (np.arange(observed) + 0.5) / observed)
    return np.append(values, np.full(_POLICIES - observed, np.nan))
