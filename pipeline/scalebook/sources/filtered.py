"""A source under a `where` condition."""

from collections.abc import Callable, Mapping, Sequence

from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError
from scalebook.files.data_file import keys_in
from scalebook.sources.contract import Contract
from scalebook.sources.row_filter import RowFilter
from scalebook.sources.source import Part, Partition, Source


class FilteredSource(Source):
    """A partition whose keys fail the condition is not listed. The parts of any other have the rest of it.

    So `part.where` is None where the keys show that every row passes.
    """

    def __init__(self, source: Source, condition: RowFilter) -> None:
        self._source, self._condition = source, condition
        self.label, self.warnings, self.files = source.label, source.warnings, source.files
        self.place, self.outer_keys, self.is_one_file = source.place, source.outer_keys, source.is_one_file
        self.skipped: list[Partition] = []  # as of the last listing
        self._skipped_origins: set[str] = set()

    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        chosen, self.skipped = [], []
        for partition in self._source.partitions(rename):
            rest = self._condition.given(self._keys_of(partition))
            if rest is False:
                self.skipped.append(partition)
            else:
                chosen.append(partition if rest is True else partition.filtered(rest))
        self._skipped_origins = {part.origin for partition in self.skipped for part in partition.parts}
        return chosen

    def _keys_of(self, partition: Partition) -> dict[str, str | None]:
        keys = {**self.outer_keys, **partition.keys}
        for part in partition.parts:
            if not part.agrees_with_keys:
                return {}
            keys |= part.keys
        return keys

    def sound_parts(self) -> list[Part]:
        for partition in self.partitions():
            if trouble := partition.trouble or partition.unfinished:
                raise trouble
        # The source's own checks are of all partitions, and a skipped one may well be unfinished.
        if not any(partition.trouble or partition.unfinished for partition in self.skipped):
            self._source.sound_parts()
        return super().sound_parts()

    def selects(self, keys: Mapping[str, str | None]) -> bool:
        return self._condition.given({**self.outer_keys, **keys}) is not False

    def covers(self, origin: str) -> bool:
        is_skipped = origin in self._skipped_origins or not self.selects(keys_in(origin))
        return not is_skipped and self._source.covers(origin)

    def has_lost(self, origin: str) -> bool:
        return origin not in self._skipped_origins and self._source.has_lost(origin)

    def emptiness(self) -> ScalebookError:
        if not self.skipped:
            return self._source.emptiness()
        return DataError(
            f"no partition of {self.label} meets the condition {self._condition.text}",
            f"Check the condition, or wait for the data. The last partition is {self.skipped[-1].label}.",
        )


def check_columns(parts: Sequence[Part], contract: Contract, reading: Reading) -> None:
    """Refuse a mistyped name at once. A job that reads nothing new would not notice it, and might prune.

    Columns may have come or gone over time, so it is enough that the last part or the first has them.
    """
    filtered, refusal = [part for part in parts if part.where], None
    for part in dict.fromkeys([*filtered[-1:], *filtered[:1]]):
        try:
            part.open_chosen(contract, reading)
            return
        except ConfigError as error:
            refusal = error
        except DataError:  # A broken file holds only its own partition.
            continue
    if refusal:
        raise refusal


def skipped_partitions(*sources: Source) -> int:
    return sum(len(source.skipped) for source in sources if isinstance(source, FilteredSource))
