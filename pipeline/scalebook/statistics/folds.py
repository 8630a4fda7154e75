"""Which folds each design is learned from. A training set is named by the fold that it holds out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Protocol, Self, TypeVar

Fold = int | str
HeldOut = Fold | None  # None stands for the set of all training rows.


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


Part = TypeVar("Part", bound=Mergeable)


def merge(left: Part, right: Part) -> Part:
    return left.merge(right)


@dataclass(frozen=True)
class Folds:
    names: tuple[Fold, ...]
    is_by_time: bool = False  # Each fold is then predicted only from those before it.

    @property
    def held_out(self) -> tuple[Fold, ...]:
        if self.is_by_time:
            return self.names[1:]
        return self.names if len(self.names) > 1 else ()

    def learned_from(self, held_out: HeldOut) -> tuple[Fold, ...]:
        if self.is_by_time and held_out is not None:
            return self.names[: self.names.index(held_out)]
        return tuple(fold for fold in self.names if fold != held_out)

    def merged(self, by_fold: Mapping[Fold, Part]) -> Iterator[tuple[HeldOut, Part]]:
        """For all training rows, and then for the rows that predict each held-out fold.

        Taking a fold away from the whole would lose digits. Running merges from both ends are as quick.
        """
        parts = [by_fold[fold] for fold in self.names]
        yield None, reduce(merge, parts)
        if not self.held_out:
            return
        before = zip(self.names[1:], accumulate(parts[:-1], merge), strict=True)
        if self.is_by_time:
            yield from before
            return
        after = list(accumulate(reversed(parts[1:]), merge))
        yield self.names[0], after.pop()
        for fold, earlier in before:
            yield fold, earlier.merge(after.pop()) if after else earlier
