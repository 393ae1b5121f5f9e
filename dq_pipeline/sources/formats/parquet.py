"""Parquet. A row's line is its number."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from dq_pipeline.config.libraries import pa, pc, pq
from dq_pipeline.sources.formats.sheet import (
    Chunk,
    LineCounts,
    Sheet,
    UnreadableFile,
    check_columns,
    gathered,
    whole_rows,
)

_BATCH_CELLS = 200_000


@contextmanager
def open_parquet(path: Path, name: str) -> Iterator[Sheet]:
    with path.open("rb") as content:
        with _damage_named(name):
            file = _opened(content, "us")
            names = file.schema_arrow.names
        if not names:
            raise UnreadableFile(f"{name}: there are no columns.")
        check_columns(len(names), name)
        counts = LineCounts(row_lines=file.metadata.num_rows)
        yield Sheet(names, gathered(_chunks(file, content, name)), counts, is_typed=True)


def _opened(content: IO[bytes], int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        content, buffer_size=65_536, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UnreadableFile(f"{name}: not a readable Parquet file: {error}") from None


def _chunks(file: pq.ParquetFile, content: IO[bytes], name: str) -> Iterator[Chunk]:
    line, names = 1, file.schema_arrow.names
    size = min(10_000, _BATCH_CELLS // len(names))
    marks = "".join("01"[_is_stored(kind)] for kind in file.schema_arrow.types)
    with _damage_named(name):
        # INT96 times reach from year 1 to 9999 in nanoseconds. Neither unit alone holds that.
        int96 = [c.path for c in file.schema if c.physical_type == "INT96"]
        int96 = [path for path in int96 if names.count(path) == 1]
        finer = _opened(content, "ns").iter_batches(size, columns=int96) if int96 else repeat({})
        for batch, in_nanoseconds in zip(file.iter_batches(size), finer, strict=False):
            cells = [_as_text(column) for column in batch.columns]
            for field_name in int96:
                at = names.index(field_name)
                cells[at] = _with_nanoseconds(
                    cells[at], batch[field_name], in_nanoseconds[field_name]
                )
            stored = pa.repeat(marks, batch.num_rows) if "1" in marks else None
            yield whole_rows(cells, line)._replace(stored=stored)
            line += batch.num_rows
        if line - 1 != file.metadata.num_rows:
            raise ValueError(f"it has {line - 1:,} of {file.metadata.num_rows:,} rows")


def _is_stored(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_stored(kind.value_type)
    kinds = pa.types.is_floating, pa.types.is_decimal, pa.types.is_date, pa.types.is_timestamp
    return any(is_kind(kind) for is_kind in kinds)


def _with_nanoseconds(text: pa.Array, micro: pa.Array, nano: pa.Array) -> pa.Array:
    """Far from 1970 both terms overflow alike, so their difference is still right."""
    rest = pc.subtract(nano.cast(pa.int64()), pc.multiply(micro.cast(pa.int64()), 1000))
    return pc.binary_join_element_wise(text, pc.ascii_lpad(rest.cast(pa.string()), 3, "0"), "")


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit, "UTC"))
    by_value = pa.types.is_nested(kind) or pa.types.is_duration(kind) or "binary" in str(kind)
    if by_value or isinstance(kind, pa.BaseExtensionType):
        column = pa.array(map(_written, column.to_pylist()), pa.string())
    text = column.cast(pa.string())
    text.validate(full=True)
    return pc.if_else(pc.equal(text, ""), None, text)


def _written(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_written)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
