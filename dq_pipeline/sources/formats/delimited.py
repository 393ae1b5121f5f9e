"""CSV, TSV and their like: reading them, and writing CSV that a spreadsheet may open."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from dq_pipeline.sources.formats.header import SAMPLE_ROWS, Header, find_header, usual_width
from dq_pipeline.sources.formats.sheet import (
    MAX_LINE,
    Chunk,
    LineCounts,
    ReadOptions,
    Record,
    Sheet,
    UnreadableFile,
    chunks_of,
    gathered,
    is_blank,
    read_ahead,
    whole_rows,
)
from dq_pipeline.sources.formats.text import LINE, Splitter, count_lines, not_text

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([\t!#-/:-@^|~])"?[,;\t]*[\r\n]', re.IGNORECASE)


class _Cursor:
    """A place in a file, from which one may look ahead."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self.line = 1
        self._blocks = blocks
        self._ahead: deque[str] = deque()

    def block(self) -> str:
        return self.peek(1)

    def peek(self, size: int) -> str:
        """Whole lines, of at least `size` characters if there are as many."""
        self._ahead = self._ahead or deque(islice(self._blocks, 1))
        if self._ahead and len(self._ahead[0]) >= size:
            return self._ahead[0]
        held = sum(map(len, self._ahead))
        while held < size and (block := next(self._blocks, "")):
            self._ahead.append(block)
            held += len(block)
        return "".join(self._ahead)

    def advance(self, size: int, lines: int) -> None:
        self.line += lines
        while size > 0:
            block = self._ahead.popleft()
            if len(block) > size:
                self._ahead.appendleft(block[size:])
            size -= len(block)

    def skip_to(self, line: int) -> int:
        """Advance to this line, and return how many of the skipped lines were not empty."""
        filled = 0
        while self.line < line and (found := LINE.match(self.block())):
            self.advance(found.end(), 1)
            filled += bool(found[1].strip(f" {_DELIMITERS}"))
        return filled


def read_delimited(blocks: Iterator[str], name: str, options: ReadOptions, tabs: bool) -> Sheet:
    """`tabs` is true if the file's suffix is `.tsv` or `.tab`."""
    cursor = _Cursor(blocks)
    if (first := LINE.match(cursor.block())) and "\0" in first[1]:
        raise not_text(f"{name}:1", options.encoding)
    declared = _SEP_LINE.match(cursor.block())
    skipped = cursor.skip_to(options.header_line or (2 if declared else 1))
    text = cursor.peek(2 * MAX_LINE)
    given = options.delimiter or (declared[1] if declared else None)
    samples = {}
    for mark in given or _DELIMITERS:
        records = Splitter(mark, options).records(text, len(text), cursor.line)
        samples[mark] = list(islice(records, SAMPLE_ROWS))
    rows = {mark: [split.record for split in sample] for mark, sample in samples.items()}
    delimiter = given or _delimiter(rows, name, tabs)
    header = find_header(rows[delimiter], name, options)
    read = [split for split in samples[delimiter] if split.record.line <= header.last_line]
    _, written, end = read[-1]
    above = [split.text for split in read]
    titles = sum(count_lines(split.text) + 1 for split in read if split.record.line < header.line)
    header_lines = sum(count_lines(text) + 1 for text in above) - titles
    counts = LineCounts(title_lines=skipped + titles, header_lines=header_lines)
    spanning = (row.count(delimiter) for row in above if count_lines(row))
    if not options.multiline and max(spanning, default=0) >= 2 * max(header.row_width - 1, 1):
        raise UnreadableFile(
            f"{name}:{header.line}: a quote in or above the header runs over several rows. "
            "Remove it, or set `multiline: true` if it is meant."
        )
    cursor.advance(end, count_lines(text[:end]))
    spaced = 0 < written.count(f"{delimiter} ") == written.rstrip(delimiter).count(delimiter)
    splitter = Splitter(delimiter, options, header.row_width, spaced)
    body = _Body(cursor, splitter, header, written, counts)
    return Sheet(header.names, read_ahead(gathered(body.chunks())), counts)


def _delimiter(samples: dict[str, list[Record]], name: str, tabs: bool) -> str:
    """The delimiter that splits most lines into equally many cells."""
    fits = {}
    for mark, rows in samples.items():
        widths = [len(row.cells) for row in rows]
        usual = usual_width([row for row in rows if len(row.cells) > 1], 0)
        split = sum(width > 1 for width in widths)
        if widths and usual > 1 and (widths[0] > 1 or 2 * split >= len(widths)):
            fits[mark] = split, widths.count(usual)
    best = [mark for mark, fit in fits.items() if fit == max(fits.values())]
    if tabs and ("\t" in fits or not best):
        return "\t"
    if len(best) > 1:
        raise UnreadableFile(
            f"{name}: {' and '.join(map(repr, best))} split its lines equally well. "
            "Set `delimiter`."
        )
    return best[0] if best else ","


class _Body:
    """Reads the rows below the header."""

    def __init__(
        self, cursor: _Cursor, splitter: Splitter, header: Header, written: str, counts: LineCounts
    ) -> None:
        self._cursor, self._splitter, self._counts = cursor, splitter, counts
        self._width, self._row_width = len(header.names), header.row_width
        # Joined files repeat their header. With a single column, such a line may be a value.
        self._repeat = written if self._width > 1 else None

    def chunks(self) -> Iterator[Chunk]:
        while block := self._cursor.block():
            repeats = self._repeat is not None and self._repeat in block
            columns = None if repeats else self._splitter.columns(block)
            if columns and all(extra.null_count == len(extra) for extra in columns[self._width :]):
                yield whole_rows(columns[: self._width], self._cursor.line)
                self._cursor.advance(len(block), len(columns[0]))
                self._counts.row_lines += len(columns[0])
            else:
                yield from chunks_of(self._line_by_line(len(block)), self._width)
        self._counts.count_rest_as_empty(self._cursor.line - 1)

    def _line_by_line(self, size: int) -> Iterator[Record]:
        text = self._cursor.peek(size + MAX_LINE + 2)
        end = 0
        for record, written, ends in self._splitter.records(text, size, self._cursor.line):
            end = ends
            if self._fits(record) and written.removeprefix("\ufeff") != self._repeat:
                self._counts.row_lines += count_lines(written) + 1
                yield Record(record.line, record.cells[: self._width])
            else:
                self._counts.unparsed_lines += count_lines(written) + 1
                yield Record(record.line, (), written)
        end = max(end, size)
        self._cursor.advance(end, count_lines(text[:end]))

    def _fits(self, record: Record) -> bool:
        cells = record.cells
        if len(cells) == self._row_width:
            return is_blank(cells[self._width :])
        # Where rows end in a delimiter, one that is short and still does has lost a cell.
        return len(cells) == self._width and bool(cells[-1])


_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+][0-9]+([.][0-9]+)?")


def as_inert(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_csv(stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(as_inert, header))
    writer.writerows(map(as_inert, row) for row in rows)
