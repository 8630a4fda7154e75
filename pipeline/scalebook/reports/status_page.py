"""The page of `status`: one file that opens offline."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import cycle

from scalebook.files.data_file import keys_in
from scalebook.phrases import natural_order
from scalebook.reports.status_chart import Mark, partition_chart
from scalebook.reports.templating import template
from scalebook.results import Json, StatusResult

# Okabe and Ito's colours, without the vermilion that marks trouble.
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#555555")
_MOST_ROWS = 20  # of each table


def status_page(status: StatusResult) -> str:
    outputs = status["outputs"]
    data_sets = [output for output in outputs if output["partitions"] or output["held"]]
    promoted = [promotion["artifact"] for promotion in status["promotions"]]
    issuing = [artifact for output in data_sets for artifact in output["artifacts"]]
    colours = dict(zip(dict.fromkeys([*promoted, *issuing]), cycle(_COLOURS), strict=False))
    return template("status.html").render(
        time=_short_time,
        status=status,
        colours=colours,
        most=_MOST_ROWS,
        holds=[hold | {"output": output["output"]} for output in outputs for hold in output["held"]],
        stopped=[output for output in data_sets if output["last_job"]["outcome"] not in ("done", "held")],
        data_sets=[(output, _chart(output, status["promotions"], colours)) for output in data_sets],
        files=[output for output in outputs if not (output["partitions"] or output["held"])],
    )


def _short_time(text: str) -> str:
    return datetime.fromisoformat(text).astimezone(UTC).isoformat(" ", "minutes")[:16]


def _chart(output: Json, promotions: Sequence[Json], colours: dict[str, str]) -> str:
    issued = {partition["partition"]: partition for partition in output["partitions"]}
    held = {hold["partition"] for hold in output["held"]}
    # A partition's date orders it, even if another key comes first.
    dates = {name: _date_of(name) for name in natural_order(issued.keys() | held)}
    names = sorted(dates, key=lambda name: dates[name] or 0) if all(dates.values()) else list(dates)
    partitions = [issued.get(name) for name in names]
    marks = _marks(output, promotions, partitions, [dates[name] for name in names])
    return partition_chart(names, partitions, held, list(dict.fromkeys(marks)), colours)


def _date_of(partition: str) -> datetime | None:
    for text in keys_in(f"{partition}/").values():
        with suppress(ValueError):
            parsed = datetime.fromisoformat(text or "")
            return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    return None


def _marks(
    output: Json,
    promotions: Sequence[Json],
    partitions: Sequence[Json | None],
    dates: Sequence[datetime | None],
) -> Iterator[Mark]:
    """A promotion stands at its effective date, or else after the partitions that were issued before it."""
    own = [promotion for promotion in promotions if promotion["alias"] == output["reference"]]
    for promotion in own or [other for other in promotions if other["artifact"] in output["artifacts"]]:
        if promotion["effective"] and all(dates):
            start = datetime.fromisoformat(promotion["effective"])
            position = sum(date < start for date in dates if date)
        else:
            earlier = (
                index
                for index, partition in enumerate(partitions, 1)
                if partition and partition["first_entry"] < promotion["number"]
            )
            position = max(earlier, default=0)
        verb = "rolled back to" if promotion["action"] == "rollback" else "promoted"
        yield Mark(position, f"{verb} {promotion['artifact'][:8]}")
