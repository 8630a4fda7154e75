"""Runs the code on a page of the docs, as it is typed there."""

import os
import re
import shlex
import subprocess
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    steps = []
    for language, name, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if name:
            steps.append(f"printf %s {shlex.quote(code)} > {name}")
        elif language in ("sh", "python"):
            steps.append(code if language == "sh" else f"printf %s {shlex.quote(code)} >> page.py")
    return steps and "\n".join([*steps, "[ ! -e page.py ] || python page.py"])


def run_page(page, python, monkeypatch, *first_on_the_path):
    path = os.pathsep.join(map(str, [*first_on_the_path, Path(python).parent]))
    monkeypatch.setenv("PATH", path, prepend=os.pathsep)
    command = ["bash", "-euo", "pipefail", "-c", script_of(page)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert ran.returncode == 0, ran.stderr
