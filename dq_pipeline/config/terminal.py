"""Text that a terminal or a page can show, and progress on standard error."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

# Control characters but tab and newline, and the other code points that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 10


def announce(text: str) -> None:
    print(f"… {text}", file=sys.stderr, flush=True)


def tracked(items: Iterable[Item], doing: str, total: int) -> Iterator[Item]:
    # Importing these takes longer than all of `dq --help`.
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console, said_at = Console(stderr=True), time.monotonic()
    if console.is_terminal:
        parts = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*parts, console=console, transient=True) as bar:
            yield from bar.track(items, total, description=doing)
        return
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            announce(f"{doing}: {done:,} of {total:,}")
            said_at = time.monotonic()
