"""From bytes to blocks of whole lines, and from those to cells."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from dq_pipeline.config.libraries import pa, pa_csv, pc
from dq_pipeline.sources.formats.sheet import (
    MAX_COLUMNS,
    MAX_LINE,
    ReadOptions,
    Record,
    UnreadableFile,
    is_blank,
)

LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n)")
_LINE_START = re.compile(r"[^\r\n]*+")


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def text_blocks(pieces: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    """Each block ends in a line ending. No piece may be longer than `MAX_LINE`."""
    line, rest = 1, ""
    if not encoding.startswith("utf"):
        pieces = _unless_utf8(pieces, name, encoding)
    try:
        for piece in codecs.iterdecode(pieces, "utf-8-sig" if encoding == "utf-8" else encoding):
            text = rest + piece
            first = _LINE_START.match(text, len(rest) if rest.endswith("\r") else 0)
            if first and len(first[0]) > MAX_LINE:
                raise UnreadableFile(
                    f"{name}:{line}: the line is longer than the limit of {MAX_LINE:,} characters."
                )
            # A last CR waits, since its LF may be in the next piece.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            block, rest = text[:end], text[end:]
            if block:
                line += count_lines(block)
                yield block
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += count_lines(rest + error.object[: error.start].decode(encoding, "ignore"))
        raise not_text(f"{name}:{line}", encoding) from None
    if rest:
        yield rest + "\n"


def _unless_utf8(pieces: Iterable[bytes], name: str, encoding: str) -> Iterator[bytes]:
    """Most code pages take any bytes, so they would garble UTF-8 without an error."""
    decoder, is_utf8, is_ascii = codecs.getincrementaldecoder("utf-8")(), True, True
    for piece in pieces:
        is_ascii &= piece.isascii()
        try:
            if is_utf8:
                decoder.decode(piece)
        except UnicodeDecodeError:
            is_utf8 = False
        yield piece
    if is_utf8 and not is_ascii and not decoder.getstate()[0]:
        raise UnreadableFile(
            f"{name}: this is UTF-8 text, which `encoding: {encoding}` would garble. Remove "
            f"`encoding`, or save the file as {encoding}."
        )


def not_text(place: str, encoding: str) -> UnreadableFile:
    return UnreadableFile(
        f"{place}: not {encoding} text. Save it as UTF-8, or set `encoding` to the one it has, "
        "such as cp1252 or utf-16."
    )


def numbered_lines(blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
    return enumerate((found[1] for block in blocks for found in LINE.finditer(block)), start=1)


_DIGIT = re.compile("[0-9]")
_INCHES = re.compile('[0-9]"( |$)')
_EMPTY_LINES = re.compile(r"[\r\n]*+")


class SplitLine(NamedTuple):
    record: Record
    text: str
    end: int
    """The offset in the input at which the next row starts."""


class Splitter:
    def __init__(
        self, delimiter: str, options: ReadOptions, width: int | None = None, spaced: bool = False
    ) -> None:
        """`width` is the number of cells in a row. If `spaced`, a space follows each delimiter."""
        self._padding = " " if spaced else ""
        self._delimiter, self._options, self._width = delimiter, options, width
        mark = rf"\x{ord(delimiter):02x}"
        inside = r'(?:[^"]++|"")*+'
        bare = rf'(?! *+")[^{mark}\r\n]*+'
        cell = rf'(?: *+"{inside}" *+|{bare})'
        # The bound keeps a file full of stray quotes from taking quadratic time.
        most = 2 * width + 10 if width else 10 * MAX_COLUMNS
        self._record = re.compile(rf"({cell}(?:{mark}{cell}){{0,{most}}}+)(?:\r\n?|\n)")
        self._cell = re.compile(rf'(?: *+"({inside})" *+|({bare})){mark}')
        self._loose_cell = re.compile(rf'(?:"(?:[^"{mark}][^"]*+)?"|[^{mark}]*+){mark}')
        other = rf'[^"{mark}\r\n]'
        paired = rf'[^" {mark}\r\n]{other}*(?:"{other}*"{other}*)*'
        inches = rf'{other}*[0-9]"(?: {other}*)?'
        plain = rf'(?:"(?:[^"\r\n]|"")*"| *(?:{paired}|{inches})?)'
        self._plain_block = rf"\A(?:{plain}[{mark}\r\n])*\z"

    def records(self, text: str, stop: int, line: int) -> Iterator[SplitLine]:
        """Split each row that starts before the offset `stop`. A row may end beyond `stop`."""
        at, strays = 0, set()
        while at < stop:
            if text[at] in "\r\n" and (empty := _EMPTY_LINES.match(text, at, stop)):
                at, line = empty.end(), line + count_lines(empty[0])
                continue
            found = LINE.match(text, at)
            assert found
            cells: list[str] | None = None
            if not self._options.quotes or '"' not in found[1]:
                cells = found[1].split(self._delimiter)
                cells = [cell.removeprefix(self._padding) for cell in cells]
            elif line not in strays and (whole := self._record.match(text, at, at + MAX_LINE + 2)):
                cells = self._cells(whole[1])
                if self._splits_a_quoted_cell(whole[1]):
                    cells, found = None, whole
                elif whole.end() == found.end() or not self._swallows_rows(whole[0], len(cells)):
                    found = whole
                else:
                    cells, stop = None, max(stop, whole.end())
                    strays.add(line + count_lines(whole[1]))
            at = found.end()
            if cells is None:
                yield SplitLine(Record(line, (), found[1]), found[1], at)
            elif not is_blank(cells):
                yield SplitLine(Record(line, cells), found[1], at)
            line += count_lines(found[0])

    def columns(self, block: str) -> list[pa.Array] | None:
        """The block's cells, if each of its lines is one well-formed row of the usual width."""
        assert self._width
        data = block.encode()
        if self._padding or block.startswith("\ufeff") or not self._is_plain(data):
            return None
        names = [str(at) for at in range(self._width)]
        with suppress(pa.ArrowInvalid):
            table = pa_csv.read_csv(
                pa.BufferReader(data),
                pa_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa_csv.ParseOptions(
                    delimiter=self._delimiter, quote_char=self._options.quotes and '"'
                ),
                pa_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
            if table.num_rows == count_lines(block) and not _has_blank_row(table):
                return [_one_array(column) for column in table.columns]
        return None

    def _is_plain(self, data: bytes) -> bool:
        if not self._options.quotes or b'"' not in data:
            return True
        return bool(pc.match_substring_regex(pa.scalar(data), self._plain_block).as_py())

    def _cells(self, record: str) -> list[str]:
        found = self._cell.findall(record + self._delimiter)
        return [
            bare.removeprefix(self._padding) or quoted.replace('""', '"') for quoted, bare in found
        ]

    def _splits_a_quoted_cell(self, record: str) -> bool:
        """As in `cap"blue, small"`, which lost the delimiter before its quote."""
        bare = (cell for _, cell in self._cell.findall(record + self._delimiter))
        unpaired = [cell for cell in bare if cell.count('"') % 2]
        opens = next((at for at, cell in enumerate(unpaired) if not _INCHES.search(cell)), None)
        return opens is not None and any(cell.endswith('"') for cell in unpaired[opens + 1 :])

    def _swallows_rows(self, record: str, cell_count: int) -> bool:
        """Whether a cell that spans lines looks like rows between two stray quotes."""
        if self._options.multiline or self._width is None:
            return False
        first, *others = (
            self._loose_cell.findall(text + self._delimiter)
            for text in LINE.findall(record)
            if text.strip()
        )
        opens = next((at for at, cell in enumerate(first) if cell.count('"') % 2), 0)
        numbered = [at for at in range(min(opens, self._width)) if _DIGIT.search(first[at])]
        # Prose may have as many commas as a row, but hardly digits where the row has them.
        rows = sum(
            len(cells) == self._width
            and (not numbered or any(_DIGIT.search(cells[at]) for at in numbered))
            for cells in others
        )
        starts_as_row = len(first) == self._width
        if cell_count != self._width:
            return starts_as_row or rows > 1
        return rows > 0 if starts_as_row else rows > 1 and 2 * rows > len(others)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _has_blank_row(table: pa.Table) -> bool:
    blank = pa.scalar(True)
    for column in table.columns:
        blank = pc.and_(blank, pc.equal(pc.ascii_trim(column, " \t"), "").fill_null(True))
        if not pc.any(blank).as_py():
            return False
    return True
