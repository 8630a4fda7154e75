"""The frozen reader of the lists that versions 0.1 and 0.2 kept beside a folder."""

from typing import Any


def upgraded(stored: Any) -> Any:
    """A stored list, in the shape that `Listing` has now."""
    match stored:
        # While a job of version 0.1 published, its list had only names.
        case {"source": str(), "complete": False}:
            return {"complete": True, "files": {}}
        # Version 0.1 named one artifact for the whole folder.
        case {"source": str(), "artifact": artifact, "files": dict(files)}:
            return stored | {"files": {name: file | {"artifact": artifact} for name, file in files.items()}}
        # Version 0.2 listed accepted inputs by their digests, and unfinished files by their names.
        case {"files": dict(files)} if "accepted" in stored or "unfinished" in stored:
            accepted = {sha256 for digests in stored.get("accepted", ()) for sha256 in digests}
            files = {
                name: file | {"accepted": file.get("input_sha256") in accepted}
                for name, file in files.items()
            }
            removed = [name for name in stored.get("unfinished", ()) if name not in files]
            return stored | {"files": files, "pending": None if stored["complete"] else {"removed": removed}}
    return stored
