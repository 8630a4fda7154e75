"""A draft: each column's role under one split, with the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scalebook.config import FamilyName, Split
from scalebook.drafting.column import Choice, Column
from scalebook.drafting.profile import Profile
from scalebook.drafting.roles import Role
from scalebook.drafting.splits import sides_of
from scalebook.numerics.arrays import Integers, Mask
from scalebook.phrases import listed
from scalebook.split.labels import TRAIN, VALIDATION

LEAK = "it gives the target away"
# More dummies than this make a fit slow, so the columns with most levels pool their rare ones.
_MOST_DUMMIES = 1_500
_MOST_FEATURES = 2_600  # Ten folds of more would pass the limit on their matrices.


@dataclass
class Draft:
    profile: Profile
    rule: Split
    roles: dict[str, Role]  # of every column but the target, which may be passed through instead
    target: Column | None
    family: FamilyName = "gaussian"
    family_reason: str = ""
    allows_log_link: bool = True  # False once a rehearsal with one has failed
    exposure: Choice | None = None
    weight: Choice | None = None
    siblings: set[str] = field(default_factory=set)  # the other parts of a total that the target is part of
    real_values: list[float] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # They are warnings, and comments above [model] too.
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.profile.columns}

    def features(self, *kinds: str) -> list[Column]:
        """Those of these kinds, in the data's order. The default is numbers and levels."""
        taken = {choice.column.name for choice in (self.exposure, self.weight) if choice}
        names = {name for name, role in self.roles.items() if role.kind in (kinds or ("number", "levels"))}
        return [column for column in self.profile.columns if column.name in names - taken]

    @property
    def has_classes(self) -> bool:
        """Is the target two levels, of which the config must name the positive one?"""
        if self.target is None or self.family != "binomial":
            return False
        return not (
            (self.target.is_number and self.target.tally.extremes.keys() <= {0, 1})
            or (self.weight and self.target.distinct > 2)
        )

    @property
    def numbers(self) -> list[Column]:
        """The columns that a run reads as numbers."""
        others = [self.columns[choice.column.name] for choice in (self.exposure, self.weight) if choice]
        target = [self.target] if self.target and self.target.is_number and not self.has_classes else []
        return [*self.features("number"), *others, *target]

    def leave_out(self, name: str, reason: str) -> None:
        self.roles[name] = Role("other", reason)

    def leave_out_leaks(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            self.leave_out(name, f"{LEAK}: {reason}")
        if reasons:
            self.warnings.append(f"left out of the features, for giving the target away: {listed(reasons)}")

    @property
    def required(self) -> dict[str, str]:
        """The columns that some rows lack and a run needs, each with the SQL test that a row must pass."""
        tests = {name: "IS NOT NULL" for name in self.rule.key if self.columns[name].tally.missing}
        if self.exposure and (self.exposure.column.tally.missing or self.exposure.column.tally.lowest <= 0):
            tests[self.exposure.column.name] = "> 0"
        if self.weight and (self.weight.column.tally.missing or self.weight.column.tally.lowest < 0):
            tests[self.weight.column.name] = "> 0"
        return tests

    @cached_property
    def sides(self) -> Integers:
        """The side of each row of the sample, or -1 if `where` leaves it out."""
        is_chosen = np.ones(len(self.profile.row_numbers), bool)
        for name, test in self.required.items():
            is_chosen &= self.columns[name].values > 0 if test == "> 0" else self.columns[name].is_present
        sides = np.full(len(is_chosen), -1)
        sides[is_chosen] = sides_of(self.rule, self.profile, is_chosen)
        return sides

    @property
    def training(self) -> Mask:
        """The rows of the sample that a fit learns from."""
        rows: Mask = self.sides == TRAIN
        if self.weight:
            rows &= self.columns[self.weight.column.name].values != 0
        return rows & self.target.is_present if self.target else rows

    @property
    def validation(self) -> Mask:
        return np.asarray(self.sides == VALIDATION)

    def varies(self, column: Column) -> bool:
        """In the training rows. Among levels, missing is one more."""
        cells = column.at(self.training).cells
        is_levels = column is not self.target and self.roles[column.name].kind == "levels"
        return (cells if is_levels else cells.drop_nulls()).n_unique() > 1

    @property
    def _level_counts(self) -> dict[str, int]:
        with_levels = self.features("levels")
        return {column.name: len(column.tally.levels or ()) or column.distinct for column in with_levels}

    @property
    def pooled(self) -> dict[str, int]:
        """For each column with too many levels, the training rows that a level needs to stay."""
        levels = self._level_counts
        most = _MOST_DUMMIES
        while most > 10 and sum(min(count, most) for count in levels.values()) > _MOST_DUMMIES:
            most = most * 9 // 10
        scale = self.profile.rows / len(self.sides)
        pooled = {}
        for name in (name for name, count in levels.items() if count > most):
            counts = np.sort(self.columns[name].at(self.training).counts)[::-1]
            pooled[name] = int((counts[min(most, len(counts) - 1)] + 1) * scale)
        return pooled

    @property
    def has_model(self) -> bool:
        width = len(self.features("number")) + min(sum(self._level_counts.values()), _MOST_DUMMIES)
        return bool(self.target and self.varies(self.target) and width <= _MOST_FEATURES)

    @property
    def is_auto(self) -> bool:
        """Ridge shrinks a thin level no more than a thick one, so many levels need credibility."""
        has_many_levels = any(column.distinct > 30 for column in self.features("levels"))
        return self.has_model and (self.family != "gaussian" or has_many_levels)
