"""What a solver solves for, and how that gives the features' slopes.

A penalty weighs each parameter by itself. So what it means is set by the choice of parameters: a shape's are
the differences between neighbouring bands, and under "auto" a factor has one for every level.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from scipy import sparse

from scalebook.config import INTERCEPT, Model
from scalebook.design.design import Factor
from scalebook.design.nodes import Indicator, IsMissing, Level
from scalebook.learn.scaling import ScaledPlan
from scalebook.learn.steps.column import Shaped, Term
from scalebook.numerics.arrays import Floats
from scalebook.solve.penalty import Penalty

_SIGNS = {"increasing": 1.0, "decreasing": -1.0}


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """Under "auto", these parameters share a penalty."""

    effect: str  # a column, an interaction or a pair
    kind: str  # a shape, or "levels", "interaction" or "pair"
    features: Sequence[int]
    slopes: Any  # on the standardized features, with a row for each of them and a column for each parameter
    names: Sequence[str]
    penalty: Penalty


@dataclass(frozen=True, eq=False)
class Parameters:
    """The first is the intercept, and so is the first of the coefficients that they give."""

    groups: list[ParameterGroup]
    given: Floats  # the coefficients of fixed relativities

    @cached_property
    def places(self) -> list[slice]:
        ends = accumulate((len(group.names) for group in self.groups), initial=1)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @property
    def names(self) -> list[str]:
        return [INTERCEPT, *(name for group in self.groups for name in group.names)]

    @cached_property
    def matrix(self) -> Any:
        identity = sparse.eye_array(len(self.given), format="csc")
        by_group = [
            identity[:, np.add(group.features, 1)] @ sparse.csc_array(group.slopes) for group in self.groups
        ]
        return sparse.hstack([identity[:, :1], *by_group], format="csr")

    def coefficients(self, theta: Floats) -> Floats:
        return np.asarray(self.matrix @ theta + self.given)

    def penalty(self) -> Penalty:
        penalties = [group.penalty for group in self.groups]
        return Penalty(
            1.0,
            np.concatenate([[0], *(penalty.lasso for penalty in penalties)]),
            np.concatenate([[0], *(penalty.ridge for penalty in penalties)]),
            np.concatenate([[0], *(penalty.signs for penalty in penalties)]),
        )


def parameters_of(scaled: ScaledPlan, model: Model) -> Parameters:
    return _Chooser(scaled, model).parameters()


class _Chooser:
    def __init__(self, scaled: ScaledPlan, model: Model) -> None:
        self._scaled, self._plan, self._model = scaled, scaled.plan, model
        self._is_auto = model.penalty == "auto"
        self._positions = {term.name: index for index, term in enumerate(scaled.terms)}
        self._factors = scaled.penalty_factors(model)

    def parameters(self) -> Parameters:
        plan = self._plan
        features_of: dict[str, list[int]] = defaultdict(list)
        for index, term in enumerate(self._scaled.terms):
            features_of[term.column].append(index)
        given = np.zeros(1 + len(self._scaled.terms))
        for factor, relativities in plan.fixed.items():
            features, slopes = self._of_levels(factor, np.log(relativities)[:, None])
            given[np.add(features, 1)] = slopes[:, 0]
            features_of[factor.name] = [index for index in features_of[factor.name] if index not in features]
        groups = [group for name, own in features_of.items() if own for group in self._groups_of(name, own)]
        return Parameters(groups, given)

    def _groups_of(self, name: str, features: list[int]) -> Iterator[ParameterGroup]:
        plan, terms = self._plan, self._scaled.terms
        pair = next((pair for pair in plan.pairs if pair.name == name), None)
        if pair:
            names = [name] * pair.patterns.shape[1]
            yield self._group(name, "pair", *self._of_levels(pair.factor, pair.patterns), names)
            return
        is_shrunk = self._is_auto and bool(self._factors[features].any())
        if name in plan.interactions:
            centered = (
                self._interaction(name, is_shrunk) if self._is_auto or not self._model.penalty else None
            )
            yield centered or self._plain(name, "interaction", features)
            return
        dummies = [index for index in features if terms[index].level is not None]
        flags = [index for index in features if isinstance(terms[index].value, IsMissing)]
        numbers = [index for index in features if terms[index].level is None and index not in flags]
        # A number's slope, the bends of its spline and its flag have little in common but their column.
        sign = _SIGNS.get(plan.shapes[name].shape, 0.0) if name in plan.shapes else 0.0
        for own, own_sign in ((numbers[:1], sign), (numbers[1:], 0.0), (flags, 0.0)):
            if own:
                yield self._plain(name, "linear", own, own_sign)
        if name in plan.shapes:
            yield from self._shape(plan.shapes[name], is_shrunk)
        elif dummies and is_shrunk:
            factor = next(factor for factor in plan.factors if factor.name == name)
            yield self._levels(factor, 0)
        elif dummies:
            yield self._plain(name, "levels", dummies)

    def _plain(self, name: str, kind: str, features: list[int], sign: float = 0.0) -> ParameterGroup:
        """Each feature's own slope. A number for the penalty acts on the features as they are scaled."""
        factors = self._factors[features]
        penalty = Penalty.elastic_net(self._model.l1_ratio, np.sign(factors) if self._is_auto else factors)
        names = [self._scaled.terms[index].name for index in features]
        signed = replace(penalty, signs=np.full(len(features), sign))
        return ParameterGroup(name, kind, features, sparse.eye_array(len(features)), names, signed)

    def _group(
        self, name: str, kind: str, features: list[int], slopes: Any, names: Sequence[str], sign: float = 0.0
    ) -> ParameterGroup:
        factors = np.full(len(names), float(name not in self._model.unpenalised))
        penalty = replace(
            Penalty.elastic_net(float(kind == "steps"), factors), signs=np.full(len(names), sign)
        )
        return ParameterGroup(name, kind, features, slopes, names, penalty)

    def _of_levels(self, factor: Factor, effects: Any) -> tuple[list[int], Any]:
        """The factor's dummies, and their slopes. `effects` has a row for each level."""
        codes = {
            index: term.value.code
            for index, term in enumerate(self._scaled.terms)
            if term.column == factor.name and isinstance(term.value, Indicator)
        }
        identity = sparse.eye_array(len(factor.levels), format="csr")
        against_reference = identity[list(codes.values())] - identity[[factor.reference] * len(codes)]
        return list(codes), sparse.diags_array(
            self._scaled.deviation[list(codes)]
        ) @ against_reference @ effects

    def _levels(self, factor: Factor, first: int) -> ParameterGroup:
        """One for each level from `first`, including the reference."""
        effects = sparse.eye_array(len(factor.levels), format="csc")[:, first:]
        names = [f"{factor.name}={level}" for level in factor.levels[first:]]
        return self._group(factor.name, "levels", *self._of_levels(factor, effects), names)

    def _shape(self, shaped: Shaped, is_shrunk: bool) -> Iterator[ParameterGroup]:
        factor, tied, sign = shaped.factor, shaped.tied, _SIGNS.get(shaped.shape, 0.0)
        shares = self._shares(factor)[:tied]
        shares = shares / (shares.sum() or 1)

        def about_mean(effects: Floats) -> tuple[list[int], Any]:
            """Levels that are not in the order then stand at the mean of those that are."""
            untied = np.zeros((len(factor.levels) - tied, effects.shape[1]))
            return self._of_levels(factor, np.vstack([effects - shares @ effects, untied]))

        values = shaped.values
        if isinstance(factor.code, Level) and (
            shaped.shape == "linear" or (is_shrunk and shaped.shape != "steps")
        ):
            values = np.arange(float(tied))
        if values is not None and tied > 1:
            deviation = np.sqrt(shares @ (values - shares @ values) ** 2) or 1
            slope = about_mean(values[:, None] / deviation)
            yield self._group(factor.name, "linear", *slope, [factor.name], sign)
        if shaped.shape != "linear" and tied > 1:
            rises = np.tri(tied, tied - 1, -1)
            names = [f"{factor.name}={level}" for level in factor.levels[1:tied]]
            yield self._group(factor.name, shaped.shape, *about_mean(rises), names, sign)
        if tied < len(factor.levels):
            yield self._levels(factor, tied)

    def _shares(self, factor: Factor) -> Floats:
        """Of the training rows' weight."""
        shares = np.zeros(len(factor.levels))
        for term, mean in zip(self._scaled.terms, self._scaled.moments.origin, strict=True):
            if term.column == factor.name and isinstance(term.value, Indicator):
                shares[term.value.code] = mean
        shares[factor.reference] = max(1 - shares.sum(), 0)
        return shares

    def _interaction(self, name: str, is_shrunk: bool) -> ParameterGroup | None:
        """Products of centered numbers and, if it is shrunk, of all levels. So no reference has a say.

        Multiplying those out gives products of fewer columns too. None if the model lacks any of them.
        """
        columns, config = self._plan.interactions[name], self._plan.training.config
        parts = [part for column in columns for part in column]
        if any(part.name not in self._positions or config.steps_of(part.column).by for part in parts):
            return None
        slopes = sparse.csr_array(
            reduce(sparse.kron, [self._centered(column, is_shrunk) for column in columns])
        )
        names = [name] * slopes.shape[1]
        if not is_shrunk:
            products = [":".join(part.name for part in parts) for parts in product(*columns)]
            kept = [index for index, name in enumerate(products) if name in self._positions]
            slopes, names = slopes[:, kept], [products[index] for index in kept]
        factors = product(*([None, *(part.name for part in column)] for column in columns))
        row_names = [":".join(name for name in names if name is not None) for names in factors]
        rows = [row for row in np.unique(slopes.nonzero()[0]).tolist() if row]  # Row 0 is the intercept's.
        if any(row_names[row] not in self._positions for row in rows):
            return None
        features = [self._positions[row_names[row]] for row in rows]
        standardized = sparse.diags_array(self._scaled.deviation[features]) @ slopes[rows]
        penalty = Penalty.elastic_net(0.0, np.full(len(names), float(is_shrunk)))
        return ParameterGroup(name, "interaction", features, standardized, names, penalty)

    def _centered(self, parts: Sequence[Term], is_shrunk: bool) -> Any:
        """A column's side of an interaction, as combinations of 1 and of its features in original units."""
        features = [self._positions[part.name] for part in parts]
        means, deviations = self._scaled.moments.origin[features], self._scaled.deviation[features]
        identity = sparse.eye_array(len(parts))
        if parts[0].level is None:
            centered = sparse.vstack([-means[None], identity]) @ sparse.diags_array(1 / deviations)
            if is_shrunk or len(parts) < 2 or not all(part.at_knots for part in parts):
                return centered
            # A spline's terms are nearly collinear, and their products far more so. With no penalty any basis
            # gives the same fit, so take the one that is orthogonal over the knots.
            at_knots = np.column_stack([part.at_knots for part in parts]) / deviations
            return centered @ np.linalg.inv(np.linalg.qr(at_knots - at_knots.mean(axis=0), mode="r"))
        if not is_shrunk:
            return sparse.vstack([np.zeros((1, len(parts))), identity])
        dummies = sparse.vstack([-means[None], identity])
        return sparse.hstack([dummies, -dummies.sum(axis=1)[:, None]])
