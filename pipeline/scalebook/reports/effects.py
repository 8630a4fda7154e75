"""The effects that the page draws, on the link's scale, with their standard errors where they have any."""

from typing import NamedTuple

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import Effect
from scalebook.artifact.relativities import EffectTable, Relativities
from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure
from scalebook.reports import facts

_NORMAL_975 = 1.96


class DrawnEffect(NamedTuple):
    effects: Floats
    margins: Floats | None  # on each side, for a 95% band
    is_about_mean: bool  # If not, it is against the base policy.


class DrawnEffects:
    def __init__(self, artifact: Artifact, relativities: Relativities) -> None:
        self._design, self._model, self._relativities = artifact.design, artifact.model, relativities
        self.tuned = {effect.name: effect for effect in artifact.model.effects}
        self.neutral = 0 if self._model.link == "identity" else 1
        unit = facts.target_unit(artifact.design)
        titles = {
            "identity": f"Effect, in {unit}" if unit else "Effect",
            "log": "Relativity",
            "logit": "Odds ratio",
        }
        self.title = titles[self._model.link]

    def shown(self, effects: Floats) -> Floats:
        """On the scale of `title`."""
        return effects if self._model.link == "identity" else np.exp(np.minimum(effects, 50))

    def text(self, effect: float) -> str:
        if np.isnan(effect):
            return ""
        return figure(effect, 3) if self._model.link == "identity" else f"{self.shown(np.array(effect)):.2f}"

    def of_column(self, column: str, inputs: Floats) -> DrawnEffect:
        if (tuned := self._tuned_alone(column)) is None:
            return DrawnEffect(
                self._relativities.one_way(column, inputs), self._margins(column, inputs), False
            )
        at = np.array(tuned.at or range(len(tuned.effects)), np.float64)
        own = self._relativities.effect_at([(column,)], {column: np.append(inputs, at[0])})
        if column in self._relativities.bands:
            errors = np.take(tuned.std_errors, np.maximum(np.searchsorted(at, inputs, "right") - 1, 0))
        else:
            errors = np.interp(inputs, at, tuned.std_errors)
        return DrawnEffect(own[:-1] - own[-1] + tuned.effects[0], _NORMAL_975 * errors, True)

    def of_term(self, term: tuple[str, ...]) -> tuple[EffectTable, bool]:
        """The table of an interaction or a pair, and whether it is about its mean."""
        if not self._is_tuned_pair(term):
            return self._relativities.interaction(term), False
        table = self._relativities.term_table(term)
        cells = table.effects[tuple(slice(len(axis.observed.labels)) for axis in table.axes)]
        return EffectTable(table.axes, table.effects - cells.mean()), True

    def names_in(self, term: tuple[str, ...]) -> set[str]:
        """As the manifest's effects are named."""
        return {self._design.features[position].column for position in self._relativities.terms[term]}

    def _is_tuned_pair(self, term: tuple[str, ...]) -> bool:
        return all(name in self.tuned and self.tuned[name].kind == "pair" for name in self.names_in(term))

    def _tuned_alone(self, column: str) -> Effect | None:
        """A pair averages to nothing. Beside an interaction, the stored effect is that at the other's 0."""
        tuned = self.tuned.get(column)
        terms = self._relativities.terms_of[column]
        is_alone = all(self.names_in(term) == {column} or self._is_tuned_pair(term) for term in terms)
        return tuned if tuned and tuned.effects and is_alone else None

    def _margins(self, column: str, inputs: Floats) -> Floats | None:
        """An unpenalised fit keeps no covariances, so each input must differ from the base in one feature."""
        model, relativities = self._model, self._relativities
        if (
            model.std_errors is None
            or model.critical_value is None
            or relativities.terms_of[column] != [(column,)]
        ):
            return None
        positions = relativities.terms[(column,)]
        values = relativities.values_at({column: np.append(inputs, relativities.base[column])}, [column])
        features = np.array([values.number(self._design.features[position].value) for position in positions])
        distances = np.abs(features[:, :-1] - features[:, -1:])
        if np.count_nonzero(distances[:, ~np.isnan(inputs)], axis=0).max(initial=0) > 1:
            return None
        return np.asarray(model.critical_value * np.take(model.std_errors[1:], positions) @ distances)
