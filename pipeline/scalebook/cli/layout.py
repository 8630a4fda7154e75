"""Tables, lists and a progress bar for a terminal. Rich is imported only where it is needed."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from scalebook.phrases import printable

_PATIENCE = 0.5  # seconds of work before a progress bar appears


def _print(renderable: Any) -> None:
    from rich.console import Console

    # In a log or a pipe, lines stay whole.
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def heading(text: str) -> None:
    from rich.text import Text

    print()
    _print(Text(printable(text), "bold"))


def pairs(items: Iterable[tuple[str, str]]) -> None:
    lines = [(printable(label), printable(text)) for label, text in items]
    if not sys.stdout.isatty():
        width = max((len(label) for label, _ in lines), default=0)
        print("\n".join(f"{label:{width}}  {text}".rstrip() for label, text in lines))
        return
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in lines:
        grid.add_row(Text(label), Text(text))
    _print(grid)


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_columns: Iterable[int] = (0,),
    most: int | None = None,
    more: str = "`scalebook show` lists them all.",
) -> None:
    """Numbers are never cut or wrapped; text gives way."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    left = {index % len(header) for index in text_columns}
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in used:
        justify: Any = "left" if index in left else "right"
        shown.add_column(
            Text(printable(header[index])), justify=justify, overflow="fold", no_wrap=index not in left
        )
    for row in rows[:most]:
        shown.add_row(*(Text(printable(row[index])) for index in used))
    print()
    _print(shown)
    if most and len(rows) > most:
        print(f"... and {len(rows) - most:,} more. {more}")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """On standard error. It leaves no trace."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    began = time.monotonic()
    steps: dict[str, Any] = {}

    def progress(step: str, done: int, total: int | None) -> None:
        if time.monotonic() - began > _PATIENCE:
            if step not in steps:
                for earlier in steps.values():
                    bar.update(earlier, visible=False)
                steps[step] = bar.add_task(step, total=total)
                bar.start()
            bar.update(steps[step], completed=done, description=step if total else f"{step}: {done:,} rows")

    try:
        yield progress
    finally:
        if steps:
            bar.stop()
