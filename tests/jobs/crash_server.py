"""Runs commands in forked children, each of which meets a fault at a chosen call to the file system.

Reads one JSON request per line: {"arguments", "folder", "fault", "step"}. Answers with the exit status and
the number of calls made. Forking is safe here because this parent only imports, and starts no thread pool.
"""

import errno
import json
import mmap
import os
import signal
import sys
from importlib import import_module

from scalebook import cli
from scalebook.reports.templating import template

# Done once, for all children.
for module in (
    "scalebook.cli.display",
    "scalebook.jobs.apply",
    "scalebook.jobs.fit",
    "scalebook.reports.page",
    "scalebook_schemas",
):
    import_module(module)
template("report.html")
calls = mmap.mmap(-1, 1)


def child(arguments, folder, fault, step):
    def wrapped(real):
        def call(*given, **named):
            calls[0] += 1
            if calls[0] == step and fault == "full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if calls[0] == step:
                signal.raise_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            return real(*given, **named)

        return call

    # Renaming and deleting need no space.
    for name in ("fsync", "link") if fault == "full" else ("fsync", "link", "replace", "unlink"):
        setattr(os, name, wrapped(getattr(os, name)))
    os.chdir(folder)
    os.dup2(2, 1)
    sys.argv = ["scalebook", *arguments]
    try:
        cli.main()
    except SystemExit as stop:
        os._exit(stop.code)


for line in sys.stdin:
    calls[0] = 0
    if not (process := os.fork()):
        child(**json.loads(line))
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), calls[0]]), flush=True)
