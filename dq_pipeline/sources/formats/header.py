"""Finding the header among the first rows of a file or a sheet, past titles and merged cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple
from xml.etree.ElementTree import iterparse

from dq_pipeline.sources.formats.sheet import ReadOptions, Record, UnreadableFile, check_columns

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Merge(NamedTuple):
    """A merged range, inclusive: `top` and `bottom` are lines, `left` and `right` cell indexes."""

    top: int
    bottom: int
    left: int
    right: int


def covered(row: Record, merges: Sequence[Merge]) -> Record:
    """The row, with the merged cells that start on its line filled in."""
    return next(with_merged_values([row], [merge for merge in merges if merge.top == row.line]))


def with_merged_values(rows: Iterable[Record], merges: Iterable[Merge]) -> Iterator[Record]:
    waiting = sorted(merges, reverse=True)
    values: dict[Merge, str | None] = {}
    for row in rows:
        values = {merge: value for merge, value in values.items() if merge.bottom >= row.line}
        while waiting and waiting[-1].top <= row.line:
            merge = waiting.pop()
            if merge.top == row.line and 0 <= merge.left < len(row.cells):
                values[merge] = row.cells[merge.left]
        cells = list(row.cells)
        for merge, value in values.items():
            for at in range(merge.left, min(merge.right + 1, len(cells))):
                cells[at] = value
        yield row._replace(cells=cells)


def merges_in_ods(content: IO[bytes], sheet: str) -> Iterator[Merge]:
    """The library that reads workbooks gives the merged cells of Excel's formats only."""
    line, at, is_chosen = 1, 0, False
    for event, node in iterparse(content, ("start", "end")):
        tag = node.tag.removeprefix(_TABLE)
        if event == "start":
            if tag == "table":
                line, is_chosen = 1, node.get(f"{_TABLE}name") == sheet
        elif tag in ("table-cell", "covered-table-cell"):
            rows, columns = (
                int(node.get(f"{_TABLE}number-{way}-spanned", 1)) for way in ("rows", "columns")
            )
            if is_chosen and rows * columns > 1:
                yield Merge(line, line + rows - 1, at, at + columns - 1)
            at += int(node.get(f"{_TABLE}number-columns-repeated", 1))
        elif tag == "table-row":
            line, at = line + int(node.get(f"{_TABLE}number-rows-repeated", 1)), 0
            node.clear()


_FIGURE = re.compile(r"[-+(]?[$€£¥₹]?\d[-\d.,/: TZ+]*[%€)]?")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_REMARK = re.compile(r"# |[^:]+:( |$)")
"""As in `# by Ana`, `Account: 1234`, or `Account:` before a cell with its value."""
_YEAR = re.compile(r"(19|20)[0-9]{2}")


def table_width(sample: Sequence[Record]) -> int:
    """The number of columns that most rows fill."""
    usual = usual_width(sample, 0)
    extents = sorted(extent(row) for row in sample if len(row.cells) == usual)
    return extents[len(extents) * 3 // 4] if extents else 0


def usual_width(rows: Sequence[Record], preferred: int) -> int:
    widths = Counter(len(row.cells) for row in rows if row.cells)
    return max(widths, key=lambda n: (widths[n], n == preferred, n), default=preferred)


def count_titles(sample: Sequence[Record], name: str) -> int:
    """How many rows stand above the header."""
    width = table_width(sample)
    at = next((n for n, row in enumerate(sample) if not _is_title(row, width)), 0)
    if (short := _short_header(sample, at)) is not None:
        refuse_data_as_titles(sample, short, name)
        return short
    found, first = sample[at], sample[0]
    # `name`, then `Smith, John`, is one column and not a title above two.
    prose = at and len(first.cells) == 1 and found.line == first.line + 1
    prose = prose and all((cell or "").startswith(" ") for cell in found.cells[1:])
    if has_figures(found, plain=True) or prose or _may_be_title(sample[at:]):
        raise _unclear(found, name)
    refuse_data_as_titles(sample, at, name)
    return at


def refuse_data_as_titles(sample: Sequence[Record], count: int, name: str) -> None:
    titles, (header, *rows) = sample[:count], sample[count:]
    if not titles:
        return
    wide = [row for row in titles if len(filled_at(row)) > 1 and not _is_remark(row)]
    is_table = len({extent(row) for row in wide}) < len(wide)
    has_number = any(_is_number(row) for row in titles[1:])
    unlabelled = [row.line for row in titles[-2:] if not _is_remark(row)]
    is_column = unlabelled == [header.line - 2, header.line - 1]
    is_plainly_header = any(map(has_figures, rows))
    if is_table or has_number or (is_column and not is_plainly_header):
        raise _unclear(header, name)
    if has_figures(header) or _recurs(header, rows):
        raise _unclear(header, name)


def has_figures(row: Record, *, plain: bool = False) -> bool:
    """`plain` leaves out amounts and shares, such as the names `25%` and `$10`."""
    cells = ((cell or "").strip() for cell in row.cells)
    figures = (cell for cell in cells if _FIGURE.fullmatch(cell) and not _YEAR.fullmatch(cell))
    return any(not (plain and re.search("[$€£¥₹%()]", cell)) for cell in figures)


def filled_at(row: Record) -> list[int]:
    return [at for at, cell in enumerate(row.cells) if cell and cell.strip()]


def extent(row: Record) -> int:
    """The number of cells up to the last one that is not blank."""
    places = range(len(row.cells), 0, -1)
    return next((at for at in places if (row.cells[at - 1] or "").strip(" \t")), 0)


def _unclear(row: Record, name: str) -> UnreadableFile:
    return UnreadableFile(
        f"{name}:{row.line}: cannot tell whether this line names the columns. Set "
        "`header_line` to the line that does, and `delimiter` if its cells are split wrongly."
    )


def _is_title(row: Record, width: int) -> bool:
    filled = len(filled_at(row))
    if filled == 1 and width > 2:
        return True
    return extent(row) < width and (len(row.cells) < width or 2 * filled <= width + 1)


def _short_header(sample: Sequence[Record], at: int) -> int | None:
    """The index of a supposed title that is really a header with fewer names than cells."""
    if not at or len(filled_at(sample[at - 1])) == 1:
        return None
    below, first = sample[at:], at - 1
    while first and _continues(sample[first - 1], sample[first]):
        first -= 1
    adjoins = below[0].line == sample[at - 1].line + 1
    is_over_data = has_figures(below[0]) or (adjoins and not any(map(has_figures, below)))
    return first if is_over_data and not has_figures(sample[first]) else None


def _continues(above: Record, row: Record) -> bool:
    is_alike = len(above.cells) == len(row.cells) and extent(above) >= extent(row)
    return is_alike and above.line + 1 == row.line and len(filled_at(above)) > 1


def _may_be_title(rows: Sequence[Record]) -> bool:
    """Whether a row as wide as the table is set apart from what could be another header."""
    breaks = [at for at in range(1, len(rows)) if rows[at].line > rows[at - 1].line + 1]
    if not breaks or breaks[0] > 3 or len(breaks) > len(rows) // 2:
        return False
    above, (below, *rest) = rows[: breaks[0]], rows[breaks[0] :]
    if "\n" in "".join(cell or "" for cell in above[-1].cells) or has_figures(below):
        return False
    if len(above[0].cells) == 1 and len((above[0].cells[0] or "").split()) > 2:
        return True
    return len(above) == 1 and bool(rest) and all(map(has_figures, rest))


def _is_remark(row: Record) -> bool:
    return bool(_REMARK.match(_first_cell(row)))


def _first_cell(row: Record) -> str:
    return next(((row.cells[at] or "").strip() for at in filled_at(row)), "")


def _is_number(row: Record) -> bool:
    first = _first_cell(row)
    return bool(_NUMBER.fullmatch(first) and not _YEAR.fullmatch(first))


def _recurs(header: Record, rows: Sequence[Record]) -> bool:
    """Whether a supposed name is also a value of its column, in a row that is not the header."""
    names = [at for at in filled_at(header) if not _YEAR.fullmatch(header.cells[at] or "")]
    others = [row.cells for row in rows if row.cells != header.cells]
    return any(
        at < len(cells) and cells[at] == header.cells[at] for cells in others for at in names
    )


SAMPLE_ROWS = 200


class Header(NamedTuple):
    line: int
    last_line: int
    """The line on which the header's last row starts."""
    names: list[str]
    """The names as written, which may be empty or repeat."""
    row_width: int
    """The cells in a row, which outnumber the names if rows end in delimiters."""


def find_header(
    sample: Sequence[Record], name: str, options: ReadOptions, merges: Sequence[Merge] = ()
) -> Header:
    """The sample has no blank rows, and starts at `header_line` if that is given."""
    line = options.header_line
    if not options.header:
        return _given_names(sample, name, options.names)
    if not sample or (line and sample[0].line != line):
        where = f" on line {line}, which `header_line` names" if line else ""
        raise UnreadableFile(f"{name}: there is no header row{where}.")
    at, depth = _place(sample, name, options, merges)
    levels, rows = sample[at : at + depth], sample[at + depth :]
    for level in levels:
        if level.unparsed is not None:
            raise UnreadableFile(
                f"{name}:{level.line}: the header has a stray quote. Remove it, or set "
                "`quotes: false`, `delimiter` or `header_line`."
            )
    header = Record(levels[0].line, _joined(levels, merges))
    width = extent(header)
    usual = usual_width(rows, width)
    alike = [extent(row) for row in rows if len(row.cells) == usual]
    if usual <= len(header.cells):
        width = max([width, *alike])
    elif 2 * sum(number > width for number in alike) > len(alike):
        usual = width
    check_columns(width, f"{name}:{header.line}")
    names = [cell or "" for cell in header.cells[:width]]
    return Header(header.line, levels[-1].line, names, max(width, usual))


def _given_names(rows: Sequence[Record], name: str, names: Sequence[str]) -> Header:
    usual = usual_width(rows, len(names))
    filled = max((extent(row) for row in rows if len(row.cells) == usual), default=0)
    check_columns(len(names) or usual, name)
    if not (names or usual):
        raise UnreadableFile(f"{name}: there is no row.")
    if names and rows and not filled <= len(names) <= max(len(row.cells) for row in rows):
        raise UnreadableFile(
            f"{name}:{rows[0].line}: its rows have {usual} cells, and `names` has {len(names)}."
        )
    return Header(0, 0, list(names) or [""] * usual, max(usual, len(names)))


def _place(
    sample: Sequence[Record], name: str, options: ReadOptions, merges: Sequence[Merge]
) -> tuple[int, int]:
    """How many rows stand above the header, and how many rows the header has."""
    depth = options.header_rows or 1
    if options.header_line:
        return 0, depth
    top = _top(sample)
    if options.header_rows is None:
        depth = _merged_depth(sample[top:], name, merges)
    if depth > 1:
        refuse_data_as_titles(sample, top, name)
        return top, depth
    at = count_titles(sample, name)
    if options.header_rows is None:
        _refuse_two_rows(sample, at, name)
    return at, 1


def _top(sample: Sequence[Record]) -> int:
    """Where a header of several rows would start: below titles, and as wide as the table."""
    width = table_width(sample)
    for at, row in enumerate(sample):
        adjoining = [
            record for n, record in enumerate(sample[at : at + 3]) if record.line == row.line + n
        ]
        if filled_at(row) != [0] and max(map(extent, adjoining)) >= width:
            return at
    return 0


def _merged_depth(rows: Sequence[Record], name: str, merges: Sequence[Merge]) -> int:
    """How many rows the header has, given that merged cells stand above the names they group."""
    depth = 1
    while depth < len(rows) and (groups := _groups(rows[depth - 1], rows[depth], merges)):
        upper, lower, *data = rows[depth - 1 :]
        if depth == 1 and _is_indented_title(upper, lower):
            break
        spans_both = any(merge.top <= upper.line and merge.bottom >= lower.line for merge in merges)
        interlocks = not set(filled_at(lower)) <= set(filled_at(covered(upper, merges)))
        is_indented = 0 not in filled_at(lower) and all(0 in filled_at(row) for row in data)
        below = (
            Record(0, row.cells[merge.left : merge.right + 1]) for row in data for merge in groups
        )
        if not (spans_both or interlocks or is_indented or any(map(has_figures, below))):
            raise _two_rows(upper, name)
        depth += 1
    return depth


def _is_indented_title(upper: Record, lower: Record) -> bool:
    names_all = not (_has_blanks(lower, len(lower.cells)) or _repeats(lower))
    return len(filled_at(upper)) == 1 and names_all


def _groups(upper: Record, lower: Record, merges: Sequence[Merge]) -> list[Merge]:
    if has_figures(lower):
        return []
    names = filled_at(lower)
    return [
        merge
        for merge in merges
        if (merge.top <= upper.line and merge.bottom == lower.line - 1)
        and sum(merge.left <= at <= merge.right for at in names) > 1
    ]


def _refuse_two_rows(sample: Sequence[Record], at: int, name: str) -> None:
    """Without merged cells, nothing says which columns an upper name belongs to."""
    header, rows = sample[at], sample[at + 1 :]
    if at and (above := sample[at - 1]).line + 1 == header.line:
        has_blanks = len(filled_at(above)) > 1 and _has_blanks(above, extent(above))
        if (
            has_blanks
            or _repeats(header)
            or (_has_blanks(header, extent(header)) and extent(above) > 1)
        ):
            raise _two_rows(above, name)
    if not rows or rows[0].line != header.line + 1 or has_figures(rows[0]):
        return
    # It is a second header row if it names unclear columns that hold figures further down.
    names = [(cell or "").strip() for cell in header.cells]
    unclear = [
        at
        for at in filled_at(rows[0])
        if 0 < at < len(names) and (not names[at] or names[at] == names[at - 1])
    ]
    columns = ([Record(0, row.cells[at : at + 1]) for row in rows[1:]] for at in unclear)
    if any(2 * sum(map(has_figures, cells)) > len(cells) for cells in columns):
        raise _two_rows(header, name)
    if unclear and _repeats(rows[0]) and len(set(filled_at(header))) > 1:
        raise _two_rows(header, name)


def _has_blanks(row: Record, width: int) -> bool:
    return len(filled_at(row)) < width


def _repeats(row: Record) -> bool:
    names = [(row.cells[at] or "").strip() for at in filled_at(row)]
    return len(set(names)) < len(names)


def _two_rows(upper: Record, name: str) -> UnreadableFile:
    return UnreadableFile(
        f"{name}:{upper.line}: the header may have two rows. Set `header_rows: 2` to join them, "
        "or `header_line` to the one line that names the columns."
    )


def _joined(levels: Sequence[Record], merges: Sequence[Merge]) -> list[str | None]:
    """Each column's names from top to bottom."""
    width = max(len(level.cells) for level in levels)
    rows = [
        [*covered(level, merges).cells, *[None] * (width - len(level.cells))] for level in levels
    ]
    if len(rows) == 1:
        return rows[0]
    named = extent(levels[-1])
    if not any(levels[0].line <= merge.top <= levels[-1].line for merge in merges):
        # Saved as text, a merged cell leaves its name in the first of its columns.
        for row in rows[:-1]:
            for at in range(1, named):
                row[at] = (row[at] or "").strip() or row[at - 1]
    parts = (
        dict.fromkeys((cell or "").strip() for cell in column) for column in zip(*rows, strict=True)
    )
    return [" ".join(filter(None, names)) for names in parts]
