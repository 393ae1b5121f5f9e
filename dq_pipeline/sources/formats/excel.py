"""Excel and OpenDocument workbooks. A row's line is its number in the sheet."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain, islice, takewhile
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from dq_pipeline.config.errors import nearest
from dq_pipeline.config.libraries import calamine
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.formats import sheet as limits
from dq_pipeline.sources.formats.formulas import column_number, formulas_without_result
from dq_pipeline.sources.formats.header import (
    SAMPLE_ROWS,
    Merge,
    find_header,
    merges_in_ods,
    with_merged_values,
)
from dq_pipeline.sources.formats.not_data import NotData
from dq_pipeline.sources.formats.sheet import (
    LineCounts,
    ReadOptions,
    Record,
    Sheet,
    Stored,
    UnreadableFile,
    chunks_of,
    is_blank,
)

_DIGITS_WITHOUT_NOISE = 12
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,9})"')


def is_workbook(archive: ZipFile) -> bool:
    return any(part in ("[Content_Types].xml", "content.xml") for part in archive.namelist())


def check_workbook_size(archive: ZipFile, packed: int, name: str) -> None:
    parts = archive.infolist()
    limits.check_unpacked(sum(part.file_size for part in parts), packed, name, limits.MAX_WORKBOOK)
    # The reader sets memory aside for every cell up to the last one, even for empty ones.
    for part in parts:
        with archive.open(part) as content:
            last = _LAST_CELL.search(content.read(4096))
        columns = column_number(last[1]) if last else 0
        if last and columns * int(last[2]) > limits.MAX_SHEET_CELLS:
            raise UnreadableFile(
                f"{name}: a sheet reaches to {(last[1] + last[2]).decode()}, past the limit of "
                f"{limits.MAX_SHEET_CELLS:,} cells. Delete unused rows and columns, or save as CSV."
            )


def read_workbook(path: Path, name: str, options: ReadOptions) -> Sheet:
    try:
        with path.open("rb") as content, calamine.CalamineWorkbook.from_filelike(content) as book:
            sheet = _chosen_sheet(book, name, options.sheet)
            merges, formulas = _merges(path, sheet), _formulas(path, sheet)
    except (UnreadableFile, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library is not an `Exception`.
        raise UnreadableFile(f"{name}: not a readable workbook: {error}") from None
    rows = (row for row in _rows(sheet) if row.line >= (options.header_line or 1))
    sample = list(islice(rows, SAMPLE_ROWS))
    header = find_header(
        sample, name, options, [m for m in merges if m.top <= sample[-1].line] if sample else []
    )
    not_data = NotData(header, [r for r in sample if r.line > header.last_line], name, options)
    first_line = max(not_data.last_header_line + 1, options.header_line or 1)
    above = list(takewhile(lambda row: row.line < first_line, _rows(sheet)))
    titles = sum(row.line < (header.line or first_line) for row in above)
    counts, width = LineCounts(titles, len(above) - titles), len(header.names)
    formulas = {line: row for line, row in formulas.items() if min(row) < width}
    _refuse_uncalculated([row.line for row in sample if row.line >= first_line], formulas, name)

    def records() -> Iterator[Record]:
        below = (row for row in chain(sample, rows) if row.line >= first_line)
        for line, cells, _ in with_merged_values(below, _within(merges, width)):
            if line in formulas:
                cells = [formulas[line].get(at, cell) for at, cell in enumerate(cells)]
            fits = is_blank(cells[width:]) and line not in formulas
            if fits and Record(line, cells) not in not_data:
                counts.row_lines += 1
                yield Record(line, cells[:width])
            else:
                counts.unparsed_lines += 1
                yield Record(line, (), "\t".join(cell or "" for cell in cells))
        counts.count_rest_as_empty(sheet.end[0] + 1 if sheet.end else 0)

    chunks = chunks_of(records(), width, typed=True)
    is_merged = any(merge.top > header.last_line for merge in merges)
    return Sheet(
        header.names, chunks, counts, is_typed=True, has_merged_cells=is_merged, delimiter="\t"
    )


def _merges(path: Path, sheet: calamine.CalamineSheet) -> list[Merge]:
    ranges = sheet.merged_cell_ranges
    found = [Merge(top + 1, low + 1, left, right) for (top, left), (low, right) in ranges or ()]
    if ranges is None and is_zipfile(path):
        with ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                with archive.open("content.xml") as content:
                    found = list(merges_in_ods(content, sheet.name))
    margin = sheet.start[1] if sheet.start else 0
    return [merge._replace(left=merge.left - margin, right=merge.right - margin) for merge in found]


def _formulas(path: Path, sheet: calamine.CalamineSheet) -> dict[int, dict[int, str]]:
    """The table's formulas that have no result, by line and by their place in the row."""
    if not (sheet.start and is_zipfile(path)):
        return {}
    with ZipFile(path) as archive:
        found = formulas_without_result(archive, sheet.name)
    first = sheet.start[1] + 1
    return {
        line: {number - first: text for number, text in row.items() if number >= first}
        for line, row in found.items()
        if max(row) >= first
    }


def _refuse_uncalculated(lines: list[int], formulas: Collection[int], name: str) -> None:
    """A few such rows, as of totals, are unparsed. If most are, the sender has to act."""
    lacking = [line for line in lines if line in formulas]
    if 2 * len(lacking) > len(lines):
        raise UnreadableFile(
            f"{name}:{lacking[0]}: its formulas were saved without their results. Open it in a "
            "spreadsheet program and save it again, or have the values written."
        )


def _within(merges: list[Merge], width: int) -> list[Merge]:
    return [merge._replace(right=min(merge.right, width - 1)) for merge in merges]


def _chosen_sheet(
    book: calamine.CalamineWorkbook, name: str, wanted: str | None
) -> calamine.CalamineSheet:
    if wanted is not None:
        if found := find_name(wanted, book.sheet_names):
            return book.get_sheet_by_name(found)
        hint = nearest(wanted, book.sheet_names)
        raise UnreadableFile(f"{name}: there is no sheet '{wanted}'. {hint}")
    shown = (
        book.get_sheet_by_name(listed.name)
        for listed in book.sheets_metadata
        if listed.typ == calamine.SheetTypeEnum.WorkSheet
        and listed.visible == calamine.SheetVisibleEnum.Visible
    )
    filled = list(islice((sheet for sheet in shown if sheet.end), 2))
    if not filled:
        raise UnreadableFile(f"{name}: every visible sheet is empty.")
    if len(filled) > 1:
        listed = ", ".join(book.sheet_names)
        raise UnreadableFile(f"{name}: several sheets hold data. Name one in `sheet`: {listed}.")
    return filled[0]


def _rows(sheet: calamine.CalamineSheet) -> Iterator[Record]:
    for line, values in enumerate(sheet.iter_rows() if sheet.end else (), start=1):
        cells = [_as_text(value) for value in values[-sheet.width :]]
        if not is_blank(cells):
            yield Record(line, cells)


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, timedelta):
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        seconds = f"{rest.total_seconds():06.3f}".removesuffix(".000")
        sign = "-" if value.days < 0 else ""
        return Stored(f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds}")
    return Stored(value) if isinstance(value, date) else str(value)


def _number(value: float) -> str:
    exact, shown = (Decimal(text).normalize() for text in (repr(value), f"{value:.15g}"))
    if not abs(value) < 1e15:  # The exponent tells that digits may have been lost.
        return Stored(format(exact, "e"))
    # Arithmetic leaves 0.30000000000000004 for 0.3. Any other number keeps every digit.
    number = shown if len(shown.as_tuple().digits) <= _DIGITS_WITHOUT_NOISE else exact
    return Stored(plain) if "." in (plain := format(number, "f")) else plain
