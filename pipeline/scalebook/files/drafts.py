"""Hidden local files that a process is still working on."""

import os
import secrets
import socket
import sys
import zlib
from contextlib import suppress
from pathlib import Path

# A draft's name tells which process on which machine owns it, so a retry can clear up after a kill.
_PREFIX = f".scalebook-{zlib.crc32(socket.gethostname().encode()):08x}-"


def is_running(process: int) -> bool:
    if sys.platform == "win32":  # On Windows, signal 0 would send Ctrl-C to the process.
        return True
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def sweep(folder: Path) -> None:
    """Remove the drafts of processes that have died."""
    for old in folder.glob(f"{_PREFIX}*.draft"):
        with suppress(ValueError, OSError):
            owner = int(old.name.removeprefix(_PREFIX).partition("-")[0])
            if not is_running(owner):
                old.unlink()


def new_draft(folder: Path, mode: int = 0o666) -> Path:
    draft = folder / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(6)}.draft"
    draft.touch(mode, exist_ok=False)
    return draft


def sync_folder(folder: Path) -> None:
    """Make renames and links last through a power cut, where the system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
