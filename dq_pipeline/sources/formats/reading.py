"""Opening a user's file, whatever its format and packing."""

import errno
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedIOBase
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

from dq_pipeline.sources.formats import excel
from dq_pipeline.sources.formats.delimited import read_delimited
from dq_pipeline.sources.formats.json_lines import read_json_lines
from dq_pipeline.sources.formats.parquet import open_parquet
from dq_pipeline.sources.formats.sheet import (
    MAX_LINE,
    ReadOptions,
    Sheet,
    Stored,
    UnreadableFile,
    check_unpacked,
    distinct_names,
)
from dq_pipeline.sources.formats.text import text_blocks
from dq_pipeline.sources.formats.totals import without_totals

PIECE_BYTES = MAX_LINE
_GZIP, _ZIP, _PARQUET, _XLS = b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\xd0\xcf\x11\xe0"
_JSON = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".tab", ".psv", ".xlsx", ".xls", ".ods", ".parquet", *_JSON)
_ABOUT_THE_DATA = re.compile(
    r"(?<![a-z])(read_?me|meta_?data|manifest|datapackage|licen[cs]e|schema|codebook"
    r"|(data_?)?dictionary|checksums?)(?![a-z])[^/]*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Content:
    """A file's bytes, unpacked as they are read."""

    name: str
    suffix: str
    opener: Callable[[], IO[bytes] | BufferedIOBase]
    optional: Collection[str]
    packed: int | None = None

    def pieces(self) -> Iterator[bytes]:
        size = 0
        with _damage_named(self.name), self.opener() as stream:
            while piece := stream.read(PIECE_BYTES):
                size += len(piece)
                if self.packed is not None:
                    check_unpacked(size, self.packed, self.name)
                yield piece

    def start(self) -> bytes:
        with _damage_named(self.name), self.opener() as stream:
            return stream.read(8)


@contextmanager
def open_sheet(
    path: Path,
    name: str,
    options: ReadOptions,
    known: Sequence[str] = (),
    optional: Collection[str] = (),
) -> Iterator[Sheet]:
    """Open the file at `path`, called `name` in messages. Its chunks may raise `UnreadableFile`.

    `known` are the columns of the files that were loaded before. `optional` has the
    `name_key` of each column whose cell a row may leave out.
    """
    opened = partial(_every_row, path, name, options, known, optional)
    with opened() as sheet:
        yield without_totals(sheet, opened) if options.totals else sheet


@contextmanager
def _every_row(
    path: Path,
    name: str,
    options: ReadOptions,
    known: Sequence[str] = (),
    optional: Collection[str] = (),
) -> Iterator[Sheet]:
    size = path.stat().st_size
    suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix
    content = _Content(name, suffix, lambda: path.open("rb"), optional)
    start = content.start()
    if start.startswith(_GZIP):
        opened = _unpacked(
            replace(content, opener=partial(gzip.GzipFile, path), packed=size), options
        )
    elif start.startswith(_ZIP) and (member := _table_in_zip(path, name)):
        suffix = PurePosixPath(member.filename.lower()).suffix
        inner = replace(content, suffix=suffix, opener=partial(_member, path, member), packed=size)
        opened = _unpacked(inner, options)
    else:
        opened = _by_format(path, content, options)
    with opened as sheet:
        yield sheet._replace(header=distinct_names(sheet.header, known))


def read_records(path: Path, options: ReadOptions) -> tuple[list[str], dict[int, list[str | None]]]:
    """A small file's header, and its rows by line. A line that does not fit is an error."""
    rows: dict[int, list[str | None]] = {}
    try:
        with _every_row(path, str(path), options) as sheet:
            for chunk in sheet.chunks:
                arrays = (
                    array.to_pylist() for array in (chunk.lines, chunk.unparsed, *chunk.cells)
                )
                for at, (line, unparsed, *cells) in enumerate(zip(*arrays, strict=True)):
                    if unparsed is not None:
                        raise UnreadableFile(
                            f"{path}:{line}: expected a row of {len(sheet.header)} cells, found "
                            f"{unparsed[:80]!r}. Quote a cell that holds the delimiter, and "
                            "remove a stray quote or a repeated header. If a cell is meant to "
                            "span lines, set `multiline: true`."
                        )
                    marks = "" if chunk.stored is None else chunk.stored[at].as_py()
                    rows[line] = [
                        Stored(cell) if cell and mark == "1" else cell
                        for cell, mark in zip_longest(cells, marks)
                    ]
            return sheet.header, rows
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}") from None


@contextmanager
def _by_format(path: Path, content: _Content, options: ReadOptions) -> Iterator[Sheet]:
    start = content.start()
    if start.startswith(_PARQUET):
        with open_parquet(path, content.name) as sheet:
            yield sheet
    elif start.startswith((_ZIP, _XLS)):
        if start.startswith(_ZIP):
            with _damage_named(content.name), ZipFile(path) as archive:
                excel.check_workbook_size(archive, path.stat().st_size, content.name)
        yield excel.read_workbook(path, content.name, options)
    else:
        yield _text(content, options)


@contextmanager
def _unpacked(content: _Content, options: ReadOptions) -> Iterator[Sheet]:
    if not content.start().startswith((_PARQUET, _ZIP, _XLS)):
        yield _text(content, options)
        return
    # These formats are not read from front to back.
    with TemporaryDirectory(prefix="dq-") as folder:
        path = Path(folder, "unpacked")
        with path.open("wb") as copy:
            copy.writelines(content.pieces())
        with _by_format(path, content, options) as sheet:
            yield sheet


def _text(content: _Content, options: ReadOptions) -> Sheet:
    def blocks() -> Iterator[str]:
        return text_blocks(content.pieces(), content.name, options.encoding)

    if content.suffix in _JSON or content.start().startswith(b'{"'):
        return read_json_lines(blocks, content.name)
    tabs = content.suffix in (".tsv", ".tab")
    return read_delimited(blocks(), content.name, options, tabs, content.optional)


def _table_in_zip(path: Path, name: str) -> ZipInfo | None:
    """The one table in a zip file. None if the archive is itself a workbook."""
    with _damage_named(name), ZipFile(path) as archive:
        if excel.is_workbook(archive):
            return None
        files = [
            part
            for part in archive.infolist()
            if part.file_size and not PurePosixPath(part.filename).name.startswith(".")
        ]
    tables = _unless_none(files, lambda file: not _is_description(file))
    tables = _unless_none(tables, lambda file: file.endswith(_TABLES))
    # A `manifest.csv` is the data if there is no other table.
    tables = _unless_none(tables, lambda file: not _ABOUT_THE_DATA.search(file))
    tables = _unless_none(tables, lambda file: not file.endswith(".json"))
    if len(tables) != 1:
        listed = ", ".join(part.filename for part in tables[:5]) or "none"
        raise UnreadableFile(f"{name}: a zip file must hold one table, and this holds: {listed}.")
    check_unpacked(tables[0].file_size, path.stat().st_size, name)
    return tables[0]


def _is_description(file: str) -> bool:
    is_table = file.endswith(_TABLES) and not file.endswith(".json")
    return bool(_ABOUT_THE_DATA.search(file)) and not is_table


def _unless_none(parts: list[ZipInfo], is_kept: Callable[[str], bool]) -> list[ZipInfo]:
    return [part for part in parts if is_kept(part.filename.lower())] or parts


def _member(path: Path, member: ZipInfo) -> IO[bytes]:
    with ZipFile(path) as archive:
        return archive.open(member)


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    damage = (BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError, ValueError)
    try:
        yield
    except (*damage, OSError) as error:
        # A failure of the disk may pass, so it is not held against the file.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise UnreadableFile(f"{name}: cannot be unpacked: {error}") from None
