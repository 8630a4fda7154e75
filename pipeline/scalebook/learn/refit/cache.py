"""The files in a store that hold the answers of one config name's recent fits.

An entry holds one part's answers, under a key that covers all that they depend on. The index lists the
entries of each recent fit, and remembers the parts' digests. Every file starts with a digest of its name and
its content, so one that is damaged or misplaced counts as absent.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from scalebook.errors import ScalebookError
from scalebook.files import digest
from scalebook.files.blobs import Blobs
from scalebook.parallel.threads import in_order

_INDEX = "index"
_RECENT_SETTINGS = 4  # Configs may share a name. So many of them keep their entries side by side.
_SEAL_BYTES = 64
_REQUESTS_AT_ONCE = 16
Item = TypeVar("Item")
Result = TypeVar("Result")


class AnswerCache:
    def __init__(self, store: Blobs, config_name: str, may_write: bool) -> None:
        self._store, self.may_write = store, may_write
        self._folder = f"cache/fits/{digest.of_value(config_name)[:16]}"
        index = json.loads(self._get(_INDEX) or b"{}")
        self.digests = digest.Digests(index.get("digests", "{}").encode())
        # For the last fit under each of the recent settings: its entries' keys, and its parts' addresses.
        self._keys: dict[str, list[str]] = index.get("keys", {})
        self._origins: dict[str, list[str]] = index.get("origins", {})

    def keys_under(self, settings: str) -> set[str]:
        return set(self._keys.get(settings, ()))

    def entries(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        return self._each(self._get, keys)

    def save(
        self,
        settings: str,
        new_entries: Iterable[tuple[str, bytes]],
        keys: Collection[str],
        origins: Collection[str],
    ) -> None:
        """`keys` has all of this fit's entries, new or not. Those that no recent fit has are removed."""
        list(self._each(lambda entry: self._put(*entry), new_entries))
        recent = [*(other for other in self._keys if other != settings), settings][-_RECENT_SETTINGS:]
        self._keys[settings], self._origins[settings] = sorted(keys), sorted(origins)
        index = {
            "keys": {fit: self._keys[fit] for fit in recent},
            "origins": {fit: self._origins[fit] for fit in recent},
            "digests": self.digests.to_bytes(
                {path for fit in recent for path in self._origins[fit]}
            ).decode(),
        }
        self._put(_INDEX, json.dumps(index).encode())
        wanted = {_INDEX, *(key for fit in recent for key in self._keys[fit])}
        unwanted = [f"{self._folder}/{name}" for name in self._store.list(self._folder) if name not in wanted]
        list(self._each(self._store.delete, unwanted))

    def _each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with in_order(request, items, _REQUESTS_AT_ONCE if self._store.is_remote else None) as results:
            yield from results

    def _get(self, name: str) -> bytes | None:
        with suppress(ScalebookError):
            sealed = self._store.get(f"{self._folder}/{name}") or b""
            content = sealed[_SEAL_BYTES:]
            if sealed[:_SEAL_BYTES] == _seal(name, content):
                return content
        return None

    def _put(self, name: str, content: bytes) -> None:
        self._store.put(f"{self._folder}/{name}", _seal(name, content) + content)


def _seal(name: str, content: bytes) -> bytes:
    return digest.of_value([name, digest.of_bytes(content)]).encode()
