"""The verbs run and demo."""

from typing import Unpack

from scalebook.config import Config
from scalebook.drafting.demo import write_demo
from scalebook.files.locations import PathText, locate
from scalebook.running.fitting import as_config
from scalebook.running.job import Job, Result
from scalebook.running.request import Request, RunFlags
from scalebook.running.whole_run import run_config
from scalebook.store.archive import Archive


def run(config: Config | PathText, **flags: Unpack[RunFlags]) -> Result:
    """Split, fit, transform each partition and report. Gives what --json prints."""
    request = Request.of("run", flags, RunFlags)
    archive = Archive.given(request.store)
    with Job(
        "run", archive, request.execution, request.run_id, request.note, records=not request.dry_run
    ) as job:
        return run_config(job, as_config(config), request)


def demo(folder: PathText = "scalebook-demo", **flags: Unpack[RunFlags]) -> Result:
    """Write a synthetic portfolio and its config into a folder, then run it."""
    return run(str(write_demo(locate(folder))), **flags)
