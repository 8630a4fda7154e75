"""Read the ledger entries of format 1, which had no event types. This reader is frozen."""

import posixpath
from typing import Any

_EVENTS = {"promote": "promoted", "transform": "applied", "predict": "applied", "inverse": "applied"}


def event_fields(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["outcome"] != "done":
        return stored | {"event": "stopped"}
    mirrored = stored.get("folder")
    if stored["action"] == "run":
        mirrored = posixpath.dirname(stored["outputs"][-1]["path"])
    return stored | {"event": _EVENTS.get(stored["action"], "made"), "mirrored": mirrored}
