"""What reading needs of a `where` condition. design/condition.py implements it."""

from collections.abc import Collection, Mapping
from typing import Protocol

from scalebook.numerics.arrays import Mask
from scalebook.sources.batch import Batch


class RowFilter(Protocol):
    @property
    def text(self) -> str:
        """As SQL, in one spelling."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def numeric(self) -> tuple[str, ...]:
        """The columns that it may read as numbers."""

    def given(self, keys: Mapping[str, str | None]) -> "RowFilter | bool":
        """For a partition: True if all of its rows pass, False if none can, or else what each must meet."""

    def settled(self, keys: Mapping[str, str | None]) -> "RowFilter":
        """What is left of it for rows with these keys, even if that is only TRUE or FALSE."""

    def keeps(self, batch: Batch, untyped: Collection[str]) -> Mask:
        """`untyped` are the columns whose text may stand for numbers or dates."""
