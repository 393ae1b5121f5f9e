"""A file's rows as text, whatever its format."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import name_key

RESERVED = ("_row", "_file", "_line", "_load", "_loaded_at", "_unparsed", "_faults", "_reasons")


class UnreadableFile(DqError):
    """The message names the file, the place and the cause."""


class Chunk(NamedTuple):
    cells: list[pa.Array]
    """One text array per column; an empty cell is null."""
    lines: pa.Array
    """The physical line on which each row starts."""
    unparsed: pa.Array
    """The text of a line that could not be split into the header's columns; else null."""


class Sheet(NamedTuple):
    header: list[str]
    chunks: Iterator[Chunk]


def distinct_names(header: Iterable[str]) -> list[str]:
    """A repeated name gets `_2`, and a missing one is `column_N`."""
    written = [name.strip() or f"column_{at}" for at, name in enumerate(header, start=1)]
    taken = set(RESERVED)
    spoken_for = {name_key(name) for name in written}
    names = []
    for base in written:
        name, copy = base, 1
        while name_key(name) in taken or (copy > 1 and name_key(name) in spoken_for):
            copy += 1
            name = f"{base}_{copy}"
        taken.add(name_key(name))
        names.append(name)
    return names
