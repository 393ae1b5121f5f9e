"""CSV, TSV and their like: reading them, and writing CSV that a spreadsheet may open."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, NamedTuple, Self

from dq_pipeline.config.names import name_key
from dq_pipeline.sources.formats.header import (
    SAMPLE_ROWS,
    Header,
    extent,
    find_header,
    has_figures,
    usual_width,
)
from dq_pipeline.sources.formats.not_data import NotData, holds_figures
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
from dq_pipeline.sources.formats.text import LINE, SplitLine, Splitter, count_lines, not_text

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([\t!#-/:-@^|~])"?[,;\t]*[\r\n]', re.IGNORECASE)
_MARKUP = re.compile(
    r"\s*(<(!doctype|\?xml|html|head|body|meta|style|table|div)\b|MIME-Version:)", re.IGNORECASE
)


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


def read_delimited(
    blocks: Iterator[str], name: str, options: ReadOptions, tabs: bool, optional: Collection[str]
) -> Sheet:
    """`tabs` is true if the file's suffix is `.tsv` or `.tab`. `optional` has `name_key`s."""
    cursor = _Cursor(blocks)
    if (first := LINE.match(cursor.block())) and "\0" in first[1]:
        raise not_text(f"{name}:1", options.encoding)
    if _MARKUP.match(cursor.block()):
        raise UnreadableFile(
            f"{name}: this is a web page (HTML or XML), whatever its name says. If it shows a "
            "table, open it in a spreadsheet program and save it as .xlsx or CSV."
        )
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
    sample = samples[delimiter]
    if not given:
        _refuse_fixed_width(sample, name)
    header = _header_over_row_names(sample, delimiter, name, options)
    header = header or find_header(rows[delimiter], name, options)
    below = [row for row in rows[delimiter] if row.line > header.last_line]
    not_data = NotData(header, below, name, options)
    read = [split for split in sample if split.record.line <= not_data.last_header_line]
    above = [split.text for split in read]
    titles = sum(count_lines(split.text) + 1 for split in read if split.record.line < header.line)
    header_lines = sum(count_lines(text) + 1 for text in above) - titles
    counts = LineCounts(title_lines=skipped + titles, header_lines=header_lines)
    named = [split.text for split in read if split.record.line <= header.last_line]
    spanning = (row.count(delimiter) for row in named if count_lines(row))
    if not options.multiline and max(spanning, default=0) >= 2 * max(header.row_width - 1, 1):
        raise UnreadableFile(
            f"{name}:{header.line}: a quote in or above the header runs over several rows. "
            "Remove it, or set `multiline: true` if it is meant."
        )
    end = read[-1].end if read else 0
    cursor.advance(end, count_lines(text[:end]))
    written = named[-1] if named else "".join(split.text for split in sample)
    spaced = 0 < written.count(f"{delimiter} ") == written.rstrip(delimiter).count(delimiter)
    splitter = Splitter(delimiter, options, header.row_width, spaced)
    widths = _RowWidths.of(header, below, optional)
    body = _Body(cursor, splitter, widths, not_data, counts)
    return Sheet(header.names, read_ahead(gathered(body.chunks())), counts, delimiter=delimiter)


def _refuse_fixed_width(sample: Sequence[SplitLine], name: str) -> None:
    """Lines with no delimiter, whose texts stand on both sides of a gap that all of them have."""
    lines = [split.text.rstrip() for split in sample if len(split.record.cells) == 1]
    if len(lines) < 2 or 2 * len(lines) <= len(sample):
        return
    rows = [line for line in lines if re.search(r"\S {2,}\S", line)]
    if 2 * len(rows) <= len(lines) or len(rows) < 2:
        return
    start = max(len(line) - len(line.lstrip()) for line in rows)
    if any(all(line[at] == " " for line in rows) for at in range(start, min(map(len, rows)))):
        raise UnreadableFile(
            f"{name}: its columns are lined up with spaces, and dq does not read fixed-width "
            "text. Export it as CSV. If each line is one cell, set `delimiter: tab`."
        )


def _header_over_row_names(
    sample: Sequence[SplitLine], delimiter: str, name: str, options: ReadOptions
) -> Header | None:
    """R's `write.table` starts each row with a name of its own, which the header lacks."""
    if not options.header or options.header_rows or len(sample) < 3:
        return None
    header, *rows = (split.record for split in sample)
    width = len(header.cells) + 1
    if width < 3 or extent(header) < width - 1 or has_figures(header):
        return None
    whole = [row for row in rows if len(row.cells) == width]
    firsts = [row.cells[0] for row in whole]
    if 10 * len(whole) < 9 * len(rows) or len(set(firsts)) < len(firsts) or not all(firsts):
        return None
    is_quoted = all(split.text.startswith('"') for split in sample)
    is_counted = firsts == [str(at) for at in range(1, len(firsts) + 1)]
    has_bare_figures = re.search(rf"{re.escape(delimiter)}-?[0-9]", sample[1].text)
    overflowing = sum(extent(row) == width for row in whole)
    if is_quoted and (overflowing or (is_counted and has_bare_figures)):
        return Header(header.line, header.line, ["", *map(str, header.cells)], width)
    # Were most rows too long, they would be unparsed. A few may mean that all are shifted.
    if 0 < 2 * overflowing <= len(whole):
        raise UnreadableFile(
            f"{name}:{header.line}: the header is one name short of the rows' cells, and it is "
            "unclear which. Set `header: false`, `header_line` to the first row, and `names`."
        )
    return None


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


class _RowWidths(NamedTuple):
    """How many cells a row may have."""

    names: int
    usual: int
    fewest: int
    """Below `names` in a file whose rows end at their last filled cell."""
    figures: Sequence[int] = ()
    """The columns of such a file that hold figures. They show whether a short row has shifted."""

    @classmethod
    def of(cls, header: Header, rows: Sequence[Record], optional: Collection[str]) -> Self:
        width = fewest = len(header.names)
        while fewest > 1 and name_key(header.names[fewest - 1]) in optional:
            fewest -= 1
        short = sum(fewest <= len(row.cells) < width for row in rows)
        is_habit = short >= max(2, len(rows) / 10)
        if not is_habit or any(row.cells and not row.cells[-1] for row in rows):
            return cls(width, header.row_width, width)
        whole = [row for row in rows if len(row.cells) == width]
        figures = [at for at in range(width) if holds_figures(at, whole)]
        return cls(width, header.row_width, fewest, figures)

    def fit(self, cells: Sequence[str | None]) -> bool:
        if len(cells) == self.usual:
            return is_blank(cells[self.names :])
        # Where rows end in a delimiter, one that is short and still does has lost a cell.
        if not (self.fewest <= len(cells) <= self.names and cells[-1]):
            return False
        own = (Record(0, cells[at : at + 1]) for at in self.figures)
        return all(is_blank(cell.cells) or has_figures(cell) for cell in own)


@dataclass
class _Body:
    """Reads the rows below the header."""

    cursor: _Cursor
    splitter: Splitter
    widths: _RowWidths
    not_data: NotData
    counts: LineCounts

    def chunks(self) -> Iterator[Chunk]:
        cursor, width = self.cursor, self.widths.names
        while block := cursor.block():
            columns = self.splitter.columns(block)
            if (
                columns
                and all(extra.null_count == len(extra) for extra in columns[width:])
                and not self.not_data.may_be_among(columns, cursor.line)
            ):
                yield whole_rows(columns[:width], cursor.line)
                cursor.advance(len(block), len(columns[0]))
                self.counts.row_lines += len(columns[0])
            else:
                yield from chunks_of(self._line_by_line(len(block)), width)
        self.counts.count_rest_as_empty(cursor.line - 1)

    def _line_by_line(self, size: int) -> Iterator[Record]:
        text = self.cursor.peek(size + MAX_LINE + 2)
        end, width = 0, self.widths.names
        for record, written, ends in self.splitter.records(text, size, self.cursor.line):
            end = ends
            if record not in self.not_data and self.widths.fit(record.cells):
                self.counts.row_lines += count_lines(written) + 1
                lacking = [None] * (width - len(record.cells))
                yield Record(record.line, [*record.cells[:width], *lacking])
            else:
                self.counts.unparsed_lines += count_lines(written) + 1
                yield Record(record.line, (), written)
        end = max(end, size)
        self.cursor.advance(end, count_lines(text[:end]))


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
