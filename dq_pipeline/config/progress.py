"""Showing long work on standard error: a bar in a terminal, and now and then a line in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 10


def announce(text: str) -> None:
    print(f"… {text}", file=sys.stderr, flush=True)


def tracked(items: Iterable[Item], doing: str, total: int) -> Iterator[Item]:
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
