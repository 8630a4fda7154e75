"""What a type checker says of a user's program, and what Python says without one."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import scalebook as sb
from support import ROOT, require

PROGRAM = """\
import scalebook as sb

result = sb.predict("motor@production", "incoming", "priced", run_id="first", prune=True)
rows: int = result["rows"]["written"]
entries = sb.Store("store").log(limit=3)["entries"]
sb.predcit("motor@production", "incoming", "priced")  # wrong
sb.predict("motor@production", "incoming", "priced", prun=True)  # wrong
sb.predict("motor@production", "incoming", "priced", workers="two")  # wrong
sb.evaluate("motor@production", "incoming", prune=True)  # wrong
result["rowz"]  # wrong
sb.run("motor.toml")["held"]  # wrong
"""


def test_mypy_rejects_each_slip_and_nothing_else():
    require(os.environ.get("SCALEBOOK_TEST_EVERYTHING"), "SCALEBOOK_TEST_EVERYTHING, since mypy is slow")
    Path("program.py").write_text(PROGRAM)
    ran = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"],
        env=os.environ | {"MYPYPATH": os.pathsep.join([str(ROOT / "pipeline"), str(ROOT / "schemas")])},
        capture_output=True,
        text=True,
    )
    rejected = {int(line) for line in re.findall(r"^program.py:(\d+): error", ran.stdout, re.MULTILINE)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, ran.stdout


def test_a_wrong_keyword_is_refused_before_any_work():
    with pytest.raises(TypeError, match="unexpected keyword argument 'prun'"):
        sb.predict("absent.parquet", "incoming", "priced", prun=True)


def test_help_and_editors_see_the_shared_options():
    assert {"run_id", "prune", "decimal"} <= inspect.signature(sb.predict).parameters.keys()
