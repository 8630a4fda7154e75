"""Fill a store with a long history of synthetic nights, for timing `status`.

The first night is real. The others are its entry again, with other partitions, so no rows are read for them.
"""

import secrets
import sys
from datetime import date, timedelta
from pathlib import Path
from unittest import mock

import polars as pl

import scalebook as sb
from scalebook.store.archive import Archive
from scalebook.store.events import Heading
from scalebook.store.overview import keep_up

_FIRST_DAY = date(2000, 1, 1)
_ENTRIES_PER_PARTITION = 10  # One writes it, one writes a file of its own, and the rest find nothing new.


def fill(entries):
    rows = pl.DataFrame({"x": range(20), "y": [x * x for x in range(20)]})
    config = sb.Config(
        name="motor",
        split={"method": "none"},
        columns={"numeric": ["x"], "target": "y"},
        model={"penalty": 0},
    )
    sb.Store("store").promote(sb.fit(config, rows), "production")
    Path(f"in/day={_FIRST_DAY}").mkdir(parents=True)
    rows.write_parquet(f"in/day={_FIRST_DAY}/part.parquet")
    sb.predict("motor@production", "in", "priced", store="store")
    archive = Archive("store")
    night = next(archive.history())
    heading, (output,) = night.model_dump(include=set(Heading.model_fields)), night.event.outputs
    # It ends just before the summary would be written again, which is the slowest case.
    for number in range(3, entries + 250):
        day, turn = divmod(number, _ENTRIES_PER_PARTITION)
        partition = f"day={_FIRST_DAY + timedelta(day)}"
        changes = {"outputs": (), "lists_all_holds": False}
        if turn == 0 and number < entries:
            written = {"path": f"{night.event.folder}/{partition}/part.parquet", "partition": partition}
            changes["outputs"] = (output.model_copy(update=written),)
        elif turn == 1:
            changes |= {"outputs": (output.model_copy(update={"path": f"../{day}.csv"}),), "folder": None}
        job = Heading(**heading | {"job": secrets.token_hex(8)})
        archive.ledger.append(job, night.event.model_copy(update=changes))
        keep_up(archive, number)


if __name__ == "__main__":
    with mock.patch("os.fsync"):  # Only the filling is hurried.
        fill(int(sys.argv[1]))
