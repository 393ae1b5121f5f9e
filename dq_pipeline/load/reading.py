"""Opening a user's file."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from dq_pipeline.load.options import ReadOptions
from dq_pipeline.load.sheet import Chunk, Sheet, UnreadableFile, distinct_names


@contextmanager
def open_sheet(path: Path, name: str, options: ReadOptions) -> Iterator[Sheet]:
    """The file at `path`, called `name` in messages."""
    encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    try:
        with path.open(encoding=encoding, newline="") as text:
            reader = csv.reader(text, strict=True)
            header = distinct_names(next(reader, []))
            if not header:
                raise UnreadableFile(f"{name}: there is no header row")

            def chunks() -> Iterator[Chunk]:
                rows, lines, unparsed = [], [], []
                line = reader.line_num + 1
                for row in reader:
                    if any(row):
                        whole = len(row) == len(header)
                        rows.append([c or None for c in row] if whole else [None] * len(header))
                        lines.append(line)
                        unparsed.append(None if whole else ",".join(row))
                    line = reader.line_num + 1
                if rows:
                    cells = [pa.array(values, pa.string()) for values in zip(*rows, strict=True)]
                    yield Chunk(cells, pa.array(lines), pa.array(unparsed, pa.string()))

            yield Sheet(header, chunks())
    except UnicodeError:
        raise UnreadableFile(
            f"{name}: not {options.encoding} text. Save it as UTF-8, or set `encoding`."
        ) from None
    except csv.Error as error:
        raise UnreadableFile(f"{name}:{reader.line_num}: {error}") from None


def read_records(path: Path, options: ReadOptions) -> tuple[list[str], dict[int, list[str | None]]]:
    """A small file's header, and its rows by line. A line that does not fit is an error."""
    rows: dict[int, list[str | None]] = {}
    try:
        with open_sheet(path, str(path), options) as sheet:
            for chunk in sheet.chunks:
                arrays = (
                    array.to_pylist() for array in (chunk.lines, chunk.unparsed, *chunk.cells)
                )
                for line, unparsed, *cells in zip(*arrays, strict=True):
                    if unparsed is not None:
                        raise UnreadableFile(
                            f"{path}:{line}: expected {len(sheet.header)} cells. "
                            "Quote a cell that holds the delimiter."
                        )
                    rows[line] = cells
            return sheet.header, rows
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}") from None
