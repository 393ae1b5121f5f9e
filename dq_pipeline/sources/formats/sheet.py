"""A file's rows as text, whatever its format: how to read them, and how large they may be."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.libraries import pa
from dq_pipeline.config.names import name_key
from dq_pipeline.config.settings import Settings, Text, mistake


class ReadOptions(Settings):
    encoding: str = "utf-8"
    """Any Python encoding, such as `cp1252` or `utf-16`. dq never guesses it, and refuses a UTF-8
    file if you name a code page. UTF-8 may have a byte-order mark."""
    delimiter: str | None = None
    """One punctuation mark, or `tab`. For a single column whose values hold bare commas, name a
    mark that the file lacks. Default: that of a `sep=` line, or else the comma, semicolon, tab or
    pipe that splits the first 200 rows best."""
    header: bool = True
    """False if no row names the columns. The rows then start at `header_line`."""
    names: list[Text] = []
    """With `header: false`: the columns' names. Default: `column_1`, `column_2` and so on. Quoted
    row names that the header lacks, as R writes them, become `column_1`; unquoted ones need
    `names`."""
    header_line: int | None = Field(default=None, ge=1, le=1000)
    """The line or sheet row that names the columns. Default: the first below any titles. dq asks
    for it if the titles could be data, or the header has a number or a date other than a year. In a
    file of one column, a title with no empty line below it needs this setting."""
    header_rows: int | None = Field(default=None, ge=1, le=5)
    """The rows whose names are joined, as in `Sales Units`. Without merged cells, a name in an
    upper row covers the columns up to the next name. `1` says that a first row which looks like
    units or labels is data. Default: one, or those that merged cells group."""
    sheet: Text | None = None
    """The sheet of a workbook that has several. Default: the only visible sheet with data."""
    quotes: bool = True
    """False if a double quote is an ordinary character."""
    multiline: bool = False
    """Trust a quoted cell that spans lines even when each of them looks like a row. Otherwise its
    quotes count as stray: its first and last lines are unparsed, and those between are rows. In a
    file of one column, every cell that spans lines needs this setting."""
    totals: bool = True
    """A source's rows that add up others go to `quarantine`. False reads them as data."""

    @model_validator(mode="after")
    def _names_come_from_one_place(self) -> Self:
        if self.header and self.names:
            raise mistake("`names` needs `header: false`", "names")
        if not self.header and self.header_rows:
            raise mistake("`header_rows` needs a header", "header_rows")
        return self

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str) -> str:
        mark = "\t" if given in ("tab", "\\t") else given
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '" \r\n\0':
            raise ValueError('expected one punctuation mark, such as ";", or `tab`')
        return mark

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Try utf-8, cp1252 or utf-16.") from None


STORED = "_dq_stored"
"""The raw table's column for `Chunk.stored`. Raw gets it with the first typed file."""
RESERVED = (
    *("_row", "_file", "_line", "_load", "_loaded_at", "_unparsed", "_faults", "_reasons"),
    STORED,
)
CHUNK_BYTES = 32_000_000
_CELLS_IN_PYTHON = 500_000


class UnreadableFile(DqError):
    """The message names the file, the place and the cause."""


class Stored(str):
    """A number or time that its file holds with a type, so that no locale applies to it.

    A plain whole number reads alike everywhere, and needs no such mark.
    """


class Chunk(NamedTuple):
    cells: list[pa.Array]
    """One text array per column; an empty cell is null."""
    lines: pa.Array
    """The physical line on which each row starts."""
    unparsed: pa.Array
    """The text of a line that could not be split into the header's columns; else null."""
    stored: pa.Array | None = None
    """If any cell is `Stored`: for each row, a text with a 1 or a 0 for each cell."""


@dataclass
class LineCounts:
    """A file's lines by kind. The counts are complete once all chunks have been read."""

    title_lines: int = 0
    header_lines: int = 0
    row_lines: int = 0
    unparsed_lines: int = 0
    empty_lines: int = 0

    def count_rest_as_empty(self, lines: int) -> None:
        self.empty_lines += lines - sum(astuple(self))


class Sheet(NamedTuple):
    """An open file of any format: its header, and its rows as chunks of text."""

    header: list[str]
    chunks: Iterator[Chunk]
    counts: LineCounts
    is_typed: bool = False
    """Whether its format can hold a `Stored` cell."""
    has_merged_cells: bool = False
    delimiter: str | None = None
    """What parts the cells in an unparsed line. None in formats that only programs write."""


class Record(NamedTuple):
    line: int
    cells: Sequence[str | None]
    unparsed: str | None = None


def is_blank(cells: Iterable[str | None]) -> bool:
    return not any(cell and cell.strip(" \t") for cell in cells)


def whole_rows(cells: list[pa.Array], first_line: int) -> Chunk:
    """A chunk of consecutive rows that take one line each."""
    size = len(cells[0])
    lines = pa.array(range(first_line, first_line + size), pa.int64())
    return Chunk(cells, lines, pa.nulls(size, pa.string()))


def chunks_of(records: Iterable[Record], width: int, *, typed: bool = False) -> Iterator[Chunk]:
    """Group records into chunks. `Stored` cells are marked only if `typed`."""
    waiting: list[Record] = []
    size = 0
    for record in records:
        waiting.append(record)
        size += sum(map(len, filter(None, record.cells))) + len(record.unparsed or "")
        if len(waiting) * (width + 4) >= _CELLS_IN_PYTHON or size >= CHUNK_BYTES:
            yield _chunk(waiting, width, typed)
            waiting, size = [], 0
    if waiting:
        yield _chunk(waiting, width, typed)


def _chunk(records: list[Record], width: int, typed: bool) -> Chunk:
    lines, rows, unparsed = zip(*records, strict=True)
    nothing = [None] * width
    columns = zip(*(row or nothing for row in rows), strict=True)
    cells = [pa.array([cell or None for cell in column], pa.string()) for column in columns]
    marks = ["".join("01"[isinstance(cell, Stored)] for cell in row) for row in rows if typed]
    stored = pa.array(marks, pa.string()) if any("1" in mark for mark in marks) else None
    return Chunk(cells, pa.array(lines, pa.int64()), pa.array(unparsed, pa.string()), stored)


def gathered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Join small chunks, since storing a chunk has a fixed cost."""
    waiting: list[Chunk] = []
    size = 0
    for chunk in chunks:
        waiting.append(chunk)
        arrays = *chunk.cells, chunk.lines, chunk.unparsed
        size += sum(array.get_total_buffer_size() for array in arrays)
        if size >= CHUNK_BYTES:
            yield _joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield _joined(waiting)


def read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The next chunk is parsed while the caller stores this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while chunk := coming.result():
            coming = reader.submit(next, chunks, None)
            yield chunk


def _joined(chunks: list[Chunk]) -> Chunk:
    """Join chunks. Either all of them must have `stored`, or none."""
    cells, lines, unparsed, stored = zip(*chunks, strict=True)
    marks = None if stored[0] is None else pa.concat_arrays(stored)
    columns = [pa.concat_arrays(parts) for parts in zip(*cells, strict=True)]
    return Chunk(columns, pa.concat_arrays(lines), pa.concat_arrays(unparsed), marks)


def distinct_names(header: Iterable[str], known: Sequence[str] = ()) -> list[str]:
    """A repeated name gets `_2`, and a missing one is `column_N`.

    Where earlier files had both `id` and `Id`, each keeps the column that it has among `known`.
    """
    written = [name.strip() or f"column_{at}" for at, name in enumerate(header, start=1)]
    spoken_for = {name_key(name) for name in written}
    names = _as_before(written, known, spoken_for)
    taken = {*RESERVED, *map(name_key, names.values())}
    for at, base in enumerate(written):
        name, copy = base, 1
        while at not in names:
            if name_key(name) in taken or (copy > 1 and name_key(name) in spoken_for):
                copy += 1
                name = f"{base}_{copy}"
            else:
                taken.add(name_key(name))
                names[at] = name
    return [names[at] for at in range(len(written))]


def _as_before(written: list[str], known: Sequence[str], spoken_for: set[str]) -> dict[int, str]:
    """By position, the known column that a written name went to in earlier files."""
    spelt, keys = set(known), set(map(name_key, known))
    # The columns that got a number because of a clash, by their name without the number.
    numbered = {
        found[1]: name
        for name in reversed(known)
        if (found := re.fullmatch(r"(.+)_[2-9]", name))
        and name_key(found[1]) in keys
        and name_key(name) not in spoken_for
    }
    places = {name: at for at, name in reversed(list(enumerate(written)))}
    return {
        at: name if name in spelt else numbered[name]
        for name, at in places.items()
        if name in spelt or name in numbered
    }


MAX_LINE = 1_000_000
MAX_COLUMNS = 2_000
MAX_UNPACKED = 20_000_000_000
MAX_PACKING_RATIO = 500
ALWAYS_UNPACKED = 50_000_000
# A workbook's sheet can only be read whole.
MAX_WORKBOOK = 1_000_000_000
MAX_SHEET_CELLS = 30_000_000


def check_columns(count: int, place: str) -> None:
    if count > MAX_COLUMNS:
        raise UnreadableFile(f"{place}: {count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def check_unpacked(size: int, packed: int, name: str, most: int = MAX_UNPACKED) -> None:
    limit = min(most, max(ALWAYS_UNPACKED, packed * MAX_PACKING_RATIO))
    if size > limit:
        raise UnreadableFile(
            f"{name}: unpacks to more than {limit:,} bytes, the limit for a file of its size "
            "and kind. Deliver it as a plain CSV file."
        )
