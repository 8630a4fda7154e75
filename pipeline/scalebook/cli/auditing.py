"""The commands of the audit trail."""

from typing import Annotated

from typer import Argument, Option

import scalebook as sb
from scalebook.cli.app import (
    ArtifactName,
    AssumeRaw,
    Common,
    Gate,
    ReadingOptions,
    Recorded,
    Result,
    Speed,
    Workers,
    command,
    keywords,
)

_AUDIT = "Audit"


@command(_AUDIT)
def log(
    common: Common,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only artifacts of this name.")] = None,
    artifact: Annotated[
        str | None, Option("--artifact", metavar="ARTIFACT", help="Only this artifact.")
    ] = None,
    run_id: Annotated[str | None, Option(metavar="TEXT", help="Only this run, with its retries.")] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="From this date or time, in UTC.")] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="Up to and including this date or time.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The newest N entries. Default: 50, or 1,000 with --json."),
    ] = None,
) -> Result:
    """List what has been done with the store."""
    from scalebook.cli import audit_display

    store = sb.Store(common.store)
    limit = limit or (1000 if common.json else 50)
    data = store.log(name=name, artifact=artifact, run_id=run_id, since=since, until=until, limit=limit)
    return Result(data, audit_display.log)


@command(_AUDIT)
def trace(
    file: Annotated[str, Argument(metavar="FILE", help="An output, under any name.")], common: Common
) -> Result:
    """Find the job, constants and training data behind a file."""
    from scalebook.cli import audit_display

    data = sb.Store(common.store).trace(file)
    return Result(data, lambda data: audit_display.trace(data, sb.load(data["artifact"], store=common.store)))


@command(_AUDIT)
def promote(
    artifact: ArtifactName,
    alias: Annotated[str, Argument(metavar="ALIAS", help="Such as production.")],
    common: Recorded,
) -> Result:
    """Point name@ALIAS at an artifact. To roll back, promote an older one."""
    from scalebook.cli import audit_display

    data = sb.Store(common.store).promote(artifact, alias, run_id=common.run_id, note=common.note)
    return Result(data, audit_display.promoted)


@command(_AUDIT)
def diff(
    a: Annotated[str, Argument(metavar="A", help="The older artifact.")],
    b: Annotated[str, Argument(metavar="B", help="The newer one.")],
    common: Common,
    gate: Gate,
    reading: ReadingOptions,
    data: Annotated[
        str | None, Option(metavar="INPUT", help="Also show how these rows' predictions move.")
    ] = None,
    assume_raw: AssumeRaw = False,
    workers: Workers = None,
) -> Result:
    """Show which constants, coefficients and settings moved."""
    from scalebook.cli import audit_display

    return Result(
        sb.Store(common.store).diff(
            a, b, data=data, assume_raw=assume_raw, workers=workers, **keywords(gate, reading)
        ),
        audit_display.difference,
    )


@command(_AUDIT)
def verify(
    common: Common,
    speed: Speed,
    artifact: Annotated[str | None, Argument(metavar="[ARTIFACT]", help="Recompute only this one.")] = None,
    head: Annotated[
        str | None, Option(metavar="HASH", help="A head printed earlier, which must be in the chain.")
    ] = None,
    trust: Annotated[
        list[str] | None, Option(metavar="FILE", help="Require a signature by one of these public keys.")
    ] = None,
    outputs: Annotated[
        bool, Option("--outputs", metavar="", help="Check that issued files are in place, unaltered.")
    ] = False,
    under: Annotated[
        str | None, Option(metavar="PATH", help="With --outputs: only those in this folder.")
    ] = None,
    recompute: Annotated[
        bool, Option("--recompute", metavar="", help="Check the sources, and derive the constants again.")
    ] = False,
) -> Result:
    """Check the ledger and every artifact, and print the head hash."""
    from scalebook.cli import audit_display

    store = sb.Store(common.store)
    data = store.verify(
        artifact, head=head, trust=trust, outputs=outputs, under=under, recompute=recompute, **keywords(speed)
    )
    return Result(data, audit_display.verified)
