"""Rows on their way to or from the warehouse, kept on disk so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from dq_pipeline.config.libraries import pa, pq
from dq_pipeline.warehouse.base import BATCH_ROWS, Row
from dq_pipeline.warehouse.sql import Columns

SPOOL_FILESYSTEM: ContextVar[Any] = ContextVar("spool_filesystem", default=None)
"""An fsspec filesystem that stands in for the disk."""


def _arrow_schema(columns: Columns) -> pa.Schema:
    types = {
        "text": pa.string(),
        "integer": pa.int64(),
        "decimal": pa.decimal128(38, 9),
        "float": pa.float64(),
        "boolean": pa.bool_(),
        "date": pa.date32(),
        "timestamp": pa.timestamp("us"),
    }
    return pa.schema({name: types[kind] for name, kind in columns.items()})


class Spool:
    """A temporary Parquet file: write to it, then read it or load it."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self.rows = 0
        self._path = path
        self._schema = _arrow_schema(columns)
        self._filesystem = SPOOL_FILESYSTEM.get()
        self._writer = pq.ParquetWriter(
            str(path), self._schema, self._filesystem, write_statistics=False
        )
        self._waiting: list[Sequence[Any]] = []

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        if isinstance(rows, Spool):  # Its rows need not pass through Python.
            for batch in rows._record_batches(BATCH_ROWS):
                self.add_arrays(batch.columns)
            return
        for row in rows:
            self._waiting.append(row)
            self.rows += 1
            if len(self._waiting) >= BATCH_ROWS:
                self._flush()

    def add_arrays(self, arrays: Sequence[pa.Array]) -> None:
        self._flush()
        self._writer.write_table(pa.table(list(arrays), schema=self._schema))
        self.rows += len(arrays[0])

    def finish(self) -> Path:
        self._flush()
        self._writer.close()
        return self._path

    def discard(self) -> None:
        self._writer.close()

    def batches(self, size: int = BATCH_ROWS) -> Iterator[list[Row]]:
        for batch in self._record_batches(size):
            yield list(zip(*(array.to_pylist() for array in batch.columns), strict=True))

    def __iter__(self) -> Iterator[Row]:
        return (row for batch in self.batches() for row in batch)

    def _record_batches(self, size: int) -> Iterator[pa.RecordBatch]:
        # With `pre_buffer`, Arrow would keep all that it has read of the file.
        file = pq.ParquetFile(str(self.finish()), filesystem=self._filesystem, pre_buffer=False)
        yield from file.iter_batches(size)

    def _flush(self) -> None:
        if self._waiting:
            arrays = [list(values) for values in zip(*self._waiting, strict=True)]
            self._writer.write_table(pa.table(arrays, schema=self._schema))
            self._waiting = []


@contextmanager
def spool(columns: Columns) -> Iterator[Spool]:
    with _temporary_file() as path:
        file = Spool(path, columns)
        try:
            yield file
        finally:
            file.discard()


@contextmanager
def _temporary_file() -> Iterator[Path]:
    if filesystem := SPOOL_FILESYSTEM.get():
        path = Path(f"/dq-{uuid4().hex}.parquet")
        try:
            yield path
        finally:
            filesystem.rm_file(path)
    else:
        with TemporaryDirectory(prefix="dq-") as folder:
            yield Path(folder, "rows.parquet")
