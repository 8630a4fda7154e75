"""Let overlapping jobs publish into one folder or prefix in turn."""

import os
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

from scalebook.errors import InputOutputError, file_access
from scalebook.files.drafts import is_running
from scalebook.files.locations import Location
from scalebook.files.remote import Remote

# A claim that has not been renewed for this long is a dead job's.
LEASE_SECONDS = 30.0
_LONGEST_WAIT = 3600
# A job calls this before each change. It raises if the turn may have passed to another job.
TurnCheck = Callable[[], None]


def exclusive(folder: Location, name: str, warn: Callable[[str], None]) -> AbstractContextManager[TurnCheck]:
    """Wait for the turn to publish, and keep it until the block ends.

    In an object store a turn can last long, so each `name` within the prefix has turns of its own.
    """
    if isinstance(folder, Remote):
        return _RemoteLease(folder / f".{name}.lock")
    return _locked(folder, warn)


@contextmanager
def _locked(folder: Path, warn: Callable[[str], None]) -> Iterator[TurnCheck]:
    """The system frees the lock of a killed job."""
    with ExitStack() as stack:
        try:
            import fcntl

            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
        except (ImportError, OSError):  # Windows, and some network file systems
            warn(f"{folder} cannot be locked, so jobs that write there at the same time may mix their files")
        yield lambda: None


@cache
def _process_space() -> str:
    """A token shared by processes that can see each other's ids. A host name may span several containers."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        identity = secrets.token_hex()
    return f"{zlib.crc32(identity.encode()):08x}"


class _RemoteLease:
    """Each job puts a claim of its own, then lists the claims. One that finds only its own has the turn.

    No claim's name is used twice, so a request that arrives late or twice cannot free another job's turn.
    """

    def __init__(self, folder: Remote) -> None:
        self._folder = folder
        # Rivals are ranked by their names, so a job keeps the start of its name from one claim to the next.
        self._rank = secrets.token_hex(4)
        self._name = self._new_name()
        self._renewed_at = 0.0
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> TurnCheck:
        try:
            with file_access("write", self._folder.parent):
                self._wait_for_turn()
        except BaseException:
            self._withdraw()
            raise
        self._renewer.start()
        return self._check_turn

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._renewer.join()
        self._withdraw()

    def _wait_for_turn(self) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        pause = 0.02
        while time.monotonic() < deadline:
            self._renew()
            rivals = self._live_rivals()
            if not rivals:
                return
            # The first name keeps its claim, and the others make way, so that one of them gets through.
            if min(rivals) < self._name:
                self._withdraw()
            time.sleep(pause * (1 + secrets.randbelow(100) / 50))
            pause = min(2 * pause, 0.5)
        raise InputOutputError(
            f"other jobs kept publishing into {self._folder.parent} for an hour", "Try again."
        )

    def _live_rivals(self) -> list[str]:
        claims = {name.removesuffix(".claim"): claim for name, claim in self._folder.listing()}
        our_claim = claims.pop(self._name, None)
        if our_claim is None:  # A late request has removed it, so it must be put again.
            return [self._name]
        live = []
        for name, claim in claims.items():
            space, _, process = name.partition("-")[2].partition("-")
            is_dead = space == _process_space() and process.isdecimal() and not is_running(int(process))
            age = our_claim.stat().modified - claim.stat().modified
            if is_dead or age > timedelta(seconds=LEASE_SECONDS):
                claim.unlink()
            else:
                live.append(name)
        return live

    def _renew(self) -> None:
        sent = time.monotonic()
        (self._folder / f"{self._name}.claim").put(b"scalebook\n")
        self._renewed_at = sent

    def _withdraw(self) -> None:
        with suppress(OSError):  # The claim then expires by itself.
            (self._folder / f"{self._name}.claim").unlink()
        self._name = self._new_name()

    def _new_name(self) -> str:
        return f"{self._rank}{secrets.token_hex(4)}-{_process_space()}-{os.getpid()}"

    def _keep_renewing(self) -> None:
        while not self._done.wait(LEASE_SECONDS / 10) and not self._has_lapsed():
            with suppress(OSError):
                self._renew()

    def _has_lapsed(self) -> bool:
        return time.monotonic() - self._renewed_at > LEASE_SECONDS * 2 / 3

    def _check_turn(self) -> None:
        if self._has_lapsed():
            problem = f"this job was out of touch for too long to keep its turn in {self._folder.parent}"
            raise InputOutputError(problem, "Try again.")
