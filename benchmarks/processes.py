"""Run commands as whole processes, and measure their time and their peak memory."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCALEBOOK = [sys.executable, "-m", "scalebook"]


def script(name, *arguments):
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def scalebook_in(checkout):
    return ["env", f"PYTHONPATH={checkout / 'pipeline'}:{checkout / 'schemas'}", *SCALEBOOK]


def measure(command, folder):
    """Seconds, and peak resident memory in MB."""
    os.sync()  # No one pays for flushing another's output.
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{said.decode()}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_turn(commands, repeats, outputs=(), keeps_store=False):
    """Median seconds and median peak memory for each (command, folder)."""
    measured = [[] for _ in commands]
    turns = list(zip(measured, commands, strict=True))
    for _ in range(repeats):
        for output in outputs:
            remove(output)
        for results, (command, folder) in turns:
            if not keeps_store:  # A fit would otherwise reuse the answers of the last.
                remove(folder / "store")
            results.append(measure(command, folder))
        turns.reverse()  # The first to write gets the pages that were just freed, which favours it.
    return [tuple(map(statistics.median, zip(*results, strict=True))) for results in measured]


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
