"""Tables, lists and a progress bar for a terminal. Rich is imported only where it is needed."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from scalebook.phrases import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import TaskID

_PATIENCE = 0.5  # seconds of work before a progress bar appears


def formatted(value: float | None, spec: str) -> str:
    """A table's cell, which is empty if there is no value."""
    return "" if value is None else format(value, spec)


def _print(renderable: "RenderableType") -> None:
    from rich.console import Console

    # Output that goes to a log or a pipe is never wrapped.
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def heading(text: str) -> None:
    from rich.text import Text

    print()
    _print(Text(printable(text), "bold"))


def pairs(items: Iterable[tuple[str, str]]) -> None:
    """Print labels and their texts in two aligned columns."""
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
    """Print the first `most` rows, without the columns that are empty. With no rows, print nothing.

    Only the text columns wrap in a narrow terminal, so that a number is never cut.
    """
    from rich import box
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    text_indices = {index % len(header) for index in text_columns}
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in used:
        is_text = index in text_indices
        title = Text(printable(header[index]))
        grid.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows[:most]:
        grid.add_row(*(Text(printable(row[index])) for index in used))
    print()
    _print(grid)
    if most and len(rows) > most:
        print(f"... and {len(rows) - most:,} more. {more}")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Show the current step on standard error, and erase the bar when the block ends."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    began = time.monotonic()
    steps: dict[str, TaskID] = {}

    def progress(step: str, done: int, total: int | None) -> None:
        if time.monotonic() - began <= _PATIENCE:
            return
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
