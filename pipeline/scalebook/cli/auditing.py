"""The commands of the audit trail."""

from typing import Annotated

from typer import Argument, Option

from scalebook.cli.app import ArtifactName, Common, Recorded, Result, Speed, command
from scalebook.errors import ConfigError

_AUDIT = "Audit"


@command(_AUDIT)
def log(
    common: Common,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only artifacts of this name.")] = None,
    artifact: Annotated[
        str | None, Option("--artifact", metavar="ARTIFACT", help="Only this artifact.")
    ] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="From this date or time, in UTC.")] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="Up to and including this date or time.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Only the newest N entries.")] = None,
) -> Result:
    """List what has been done with the store."""
    from scalebook.cli import audit_display
    from scalebook.jobs import audit
    from scalebook.store.store import Store

    data = audit.log(Store.existing(common.store), name, artifact, since, until, limit)
    return Result(data, lambda: audit_display.log(data))


@command(_AUDIT)
def trace(
    file: Annotated[str, Argument(metavar="FILE", help="An output, under any name.")], common: Common
) -> Result:
    """Find the job, constants and training data behind a file."""
    from scalebook.cli import audit_display
    from scalebook.jobs import audit
    from scalebook.store.store import Store

    store = Store.existing(common.store)
    data = audit.trace(store, file)
    return Result(data, lambda: audit_display.trace(data, store.load(data["artifact"])))


@command(_AUDIT)
def promote(
    artifact: ArtifactName,
    alias: Annotated[str, Argument(metavar="ALIAS", help="Such as production.")],
    common: Recorded,
) -> Result:
    """Point name@ALIAS at an artifact. To roll back, promote an older one."""
    from scalebook.jobs import audit

    if not common.store:
        raise ConfigError(
            "an alias lives in a store, and none is given", "Give it with --store or SCALEBOOK_STORE."
        )
    with common.job("promote") as job:
        data = audit.promote(job, artifact, alias)
    before = f" (it was {data['previous'][:12]})" if data["previous"] else ""
    return Result(data, lambda: print(f"{data['alias']} is now {data['artifact'][:12]}{before}"))


@command(_AUDIT)
def diff(
    a: Annotated[str, Argument(metavar="A", help="The older artifact.")],
    b: Annotated[str, Argument(metavar="B", help="The newer one.")],
    common: Common,
) -> Result:
    """Show which constants, coefficients and settings moved."""
    from scalebook.cli import audit_display
    from scalebook.report.difference import difference
    from scalebook.store.store import load_artifact

    data = difference(load_artifact(a, common.store), load_artifact(b, common.store))
    return Result(data, lambda: audit_display.difference(data))


@command(_AUDIT)
def verify(
    common: Common,
    speed: Speed,
    artifact: Annotated[str | None, Argument(metavar="[ARTIFACT]", help="Recompute only this one.")] = None,
    head: Annotated[
        str | None, Option(metavar="HASH", help="A head printed earlier, which must be in the chain.")
    ] = None,
    recompute: Annotated[
        bool, Option("--recompute", metavar="", help="Check the sources, and derive the constants again.")
    ] = False,
) -> Result:
    """Check the ledger and every artifact, and print the head hash."""
    from scalebook.cli import audit_display
    from scalebook.jobs import audit
    from scalebook.store.store import Store, load_artifact

    only = load_artifact(artifact, common.store).id if artifact else None
    if only and not (common.store or head or recompute):
        return Result(
            {"artifact": only},
            lambda: print(f"Artifact {only} is intact. Give --store to check a ledger too."),
        )
    store = Store.existing(common.store)
    data = audit.verify(store, head)
    if recompute:
        from scalebook.jobs import recompute as recomputing

        with speed.pace() as pace:
            data["recomputed"] = recomputing.recompute(store, only, pace)
    return Result(data, lambda: audit_display.verified(data))
