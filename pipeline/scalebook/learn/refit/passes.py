"""A pass that takes each part's answers from the cache if they are there, and otherwise reads the part.

Either way it gives the same answers in the same order, so the fit that merges them cannot tell which it was.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Generic, TypeVar

from scalebook.config import Config
from scalebook.files import digest
from scalebook.files.spool import Spool
from scalebook.learn.refit import packing
from scalebook.learn.refit.cache import AnswerCache
from scalebook.learn.refit.packing import Packed
from scalebook.learn.refit.settings import settings_digest
from scalebook.learn.sources import Sources
from scalebook.parallel.threads import Execution
from scalebook.sources.passes import Digests, over_parts
from scalebook.sources.source import Part
from scalebook.sources.tasks import Task
from scalebook.statistics.blocks import MEMORY

_LARGEST_ENTRY = 2**25  # bytes. It bounds the memory, and keeps a very wide model from filling the store.
Answer = TypeVar("Answer")


class TaskQuestion(ABC, Generic[Answer]):
    """What a pass asks of each task. The answer must not depend on any other part's rows."""

    topic: str  # It tells this question's entries from those of others under the same settings.
    columns: Sequence[str]
    rows: int  # of a task

    @abstractmethod
    def answer(self, keys: str, task: Task) -> Answer:
        """`keys` are those of the task's part, as text. This may run on a cluster."""

    @abstractmethod
    def packed(self, answer: Answer) -> Packed: ...

    @abstractmethod
    def unpacked(self, packed: Packed) -> Answer: ...

    @abstractmethod
    def still_holds(self, packed: Packed) -> bool:
        """Of an earlier fit's answer for the same rows, under the same settings."""

    def trimmed(self, packed: Packed) -> Packed:
        """Without what the finished pass has shown to be needless."""
        return packed


class PartPasses(ExitStack):
    def __init__(
        self,
        config: Config,
        sources: Sources,
        execution: Execution,
        digests: Digests,
        cache: AnswerCache | None,
    ) -> None:
        super().__init__()
        self.sources, self.execution = sources, execution
        self._config, self._digests, self._cache = config, digests, cache
        self.read: set[Part] = set()
        self._spool = self.enter_context(Spool[list[Packed]](MEMORY))
        self._reused: set[tuple[str, Part]] = set()  # by topic
        # By topic and part: where its new answers are in the spool, and what trims them.
        self._new: dict[tuple[str, Part], tuple[int, Callable[[Packed], Packed]]] = {}

    def answers(self, question: TaskQuestion[Answer]) -> Iterator[Answer]:
        """One for each task, in the order of the source's rows."""
        parts, cached = self.sources.main_parts, self._cached(question)
        unread = [part for part in parts if part not in cached]
        self.read.update(unread)
        for part in unread:
            part.expect()
        # One part stands for those that are reused: the keys of the others must be spelled as its own are.
        self.sources.inputs_of([*list(cached)[:1], *unread])
        source = self.sources.inputs_of(unread)
        with over_parts(question.answer, source, question.columns, question.rows, self.execution) as by_part:
            for part in parts:
                if part in cached:
                    self._reused.add((question.topic, part))
                    yield from map(question.unpacked, self._spool.get(cached[part]))
                else:
                    yield from self._remembered(question, part, next(by_part))

    def save(self) -> None:
        """Call this only once the parts are known not to have changed while they were read."""
        if self._cache is None or not self._cache.may_write or not (self._reused or self._new):
            return
        entries = (
            (self._key(topic, part), packing.to_bytes(list(map(trim, self._spool.get(place)))))
            for (topic, part), (place, trim) in self._new.items()
        )
        keys = {self._key(topic, part) for topic, part in (*self._reused, *self._new)}
        self._cache.save(self._settings, entries, keys, [part.origin for part in self.sources.parts])

    @cached_property
    def _settings(self) -> str:
        return settings_digest(self._config, sorted(self.sources.contract.raw))

    def _key(self, topic: str, part: Part) -> str:
        content = part.content_key(self._digests()[part])
        where = part.where.text if part.where else None
        # The label has the file's format in it, and the answers' messages name it.
        return digest.of_value([self._settings, topic, content, part.label, dict(part.keys), where])

    def _cached(self, question: TaskQuestion[Answer]) -> dict[Part, int]:
        """The parts whose answers can be reused, each with their place in the spool."""
        # With nothing to look up, the parts are read while their digests are still being taken.
        if self._cache is None or not (listed := self._cache.keys_under(self._settings)):
            return {}
        keys = {part: self._key(question.topic, part) for part in self.sources.main_parts}
        keys = {part: key for part, key in keys.items() if key in listed}
        places = {}
        for part, content in zip(keys, self._cache.entries(list(keys.values())), strict=True):
            answers = None if content is None else packing.from_bytes(content)
            if answers is not None and all(map(question.still_holds, answers)):
                places[part] = self._spool.append(answers)
        return places

    def _remembered(
        self, question: TaskQuestion[Answer], part: Part, answers: Iterator[Answer]
    ) -> Iterator[Answer]:
        entry: list[Packed] = []
        size = 0
        for answer in answers:
            if self._cache and size <= _LARGEST_ENTRY:
                entry.append(question.packed(answer))
                size += entry[-1].size
            yield answer
        if self._cache and size <= _LARGEST_ENTRY:
            self._new[question.topic, part] = self._spool.append(entry), question.trimmed
