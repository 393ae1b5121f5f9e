"""Appending files to the raw table, each whole or not at all."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from hashlib import sha256
from itertools import chain, islice
from typing import TypeAlias

from dq_pipeline.config.libraries import pa, pc
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.base import ORIGIN_COLUMNS, raw_name
from dq_pipeline.sources.erased_keys import ErasedKeys
from dq_pipeline.sources.formats.sheet import CHUNK_BYTES, STORED, Chunk, Sheet, UnreadableFile
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Columns, ColumnType, column, literal, select

Arrays: TypeAlias = "list[pa.Array]"


@dataclass
class RowCounts:
    """How many rows of a file were read, and how many of those had an erased key."""

    read: int = 0
    erased: int = 0


class RawWriter:
    """Appends files to raw. Small files wait until `flush`, since each write has a fixed cost."""

    def __init__(self, store: Store, erased_keys: ErasedKeys) -> None:
        self._store, self._erased_keys = store, erased_keys
        self._name = raw_name(store)
        self._waiting: dict[tuple[str, ...], list[Arrays]] = defaultdict(list)
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= CHUNK_BYTES

    def add(
        self, sheet: Sheet, file: str, load_id: str, at: datetime, confirm: Callable[[], None]
    ) -> RowCounts:
        """Append a file. `confirm` is called once the file has been read, and may refuse it."""
        if len(sheet.header) > (most := self._store.warehouse.most_columns):
            raise UnreadableFile(f"{file}: the warehouse takes at most {most:,} of its columns.")
        names, read = self._ensure_columns(sheet.header), sheet.chunks
        if sheet.is_typed:
            data_names, names = names, self._ensure_columns([*sheet.header, STORED])
            read = (c._replace(cells=[*c.cells, self._marks(c, data_names)]) for c in sheet.chunks)
        written = RowCounts()
        chunks = self._not_erased(sheet, load_id, _with_origin(read, file, load_id, at), written)
        first = list(islice(chunks, 2))
        if len(first) < 2:
            confirm()
            self._waiting[names] += first
            self._bytes += sum(array.nbytes for arrays in first for array in arrays)
            return written
        with self._store.appending(self._name, raw_columns(names)) as staged:
            for arrays in chain(first, chunks):
                staged.add_arrays(arrays)
            confirm()
        self._bytes = CHUNK_BYTES
        return written

    def has_written(self, sheet: Sheet, load_id: str, *, has_types: bool) -> bool:
        """Whether the load's rows in raw are the sheet's. Without `has_types`, it marked none."""
        store, read = self._store, sha256()

        def noting_types(chunk: Chunk) -> Chunk:
            if chunk.stored is not None and not has_types:
                read.update(b"has types")
            return chunk

        chunks = _with_origin(map(noting_types, sheet.chunks), "", load_id, utc_now())
        for arrays in self._not_erased(sheet, load_id, chunks, RowCounts()):
            *cells, ids, _, lines, _, _, unparsed = (array.to_pylist() for array in arrays)
            for row in zip(*cells, ids, lines, unparsed, strict=True):
                read.update(repr(row).encode())
        stored = sha256()
        names = [*self._ensure_columns(sheet.header), "_row", "_line", "_unparsed"]
        rows = select({name: column(name) for name in names}, store.table(self._name))
        query = rows.where(column("_load").eq(literal(load_id))).order_by(column("_row"))
        for batch in store.warehouse.batches(query):
            for row in batch:
                stored.update(repr(row).encode())
        return read.digest() == stored.digest()

    def count_erased(self, sheet: Sheet, load_id: str) -> int:
        counts, chunks = RowCounts(), _with_origin(sheet.chunks, "", load_id, utc_now())
        deque(self._not_erased(sheet, load_id, chunks, counts), maxlen=0)
        return counts.erased

    def flush(self) -> None:
        for names, chunks in self._waiting.items():
            with self._store.appending(self._name, raw_columns(names)) as staged:
                if chunks:
                    staged.add_arrays(list(map(pa.concat_arrays, zip(*chunks, strict=True))))
        self._waiting.clear()
        self._bytes = 0

    def _not_erased(
        self, sheet: Sheet, load_id: str, chunks: Iterator[Arrays], written: RowCounts
    ) -> Iterator[Arrays]:
        """Erased rows never reach the warehouse, whose history would keep them."""
        for arrays in chunks:
            written.read += len(arrays[0])
            if self._erased_keys.filters:
                erased = self._are_erased(sheet.header, arrays)
                if any(erased) and not sheet.is_typed:
                    cells = (array.filter(pa.array(erased)).to_pylist() for array in arrays)
                    self._erased_keys.keep_conventions_of(
                        load_id, zip(sheet.header, cells, strict=False)
                    )
                written.erased += sum(erased)
                kept = pc.invert(pa.array(erased, pa.bool_()))
                arrays = [array.filter(kept) for array in arrays]
            yield self._storable(arrays, len(sheet.header))

    def _storable(self, arrays: Arrays, width: int) -> Arrays:
        """A row with a NUL is unparsed where no cell can hold one. A row too large is refused."""
        warehouse = self._store.warehouse
        *cells, ids, files, lines, loads, times, unparsed = arrays
        if (at := warehouse.first_oversized_row(cells)) is not None:
            raise UnreadableFile(
                f"{files[at]}:{lines[at]}: the row's {width:,} cells do not fit into one of "
                "PostgreSQL's 8 kB pages. Deliver fewer columns in a file."
            )
        if warehouse.stores_nul:
            return arrays
        found = (pc.match_substring(texts, "\0").fill_null(False) for texts in (*cells, unparsed))
        if not pc.any(has_nul := reduce(pc.or_, found)).as_py():
            return arrays
        line = pc.binary_join_element_wise(*cells[:width], "\t", null_handling="replace")
        shown = pc.replace_substring(pc.coalesce(unparsed, line), "\0", "␀")
        cells = [pc.if_else(has_nul, None, texts) for texts in cells]
        return [*cells, ids, files, lines, loads, times, pc.if_else(has_nul, shown, unparsed)]

    def _are_erased(self, header: list[str], arrays: Arrays) -> list[bool]:
        unparsed = arrays[-1].to_pylist()
        return self._erased_keys.among(header, lambda at: arrays[at].to_pylist(), unparsed)

    def _ensure_columns(self, header: list[str]) -> tuple[str, ...]:
        """Add the columns that raw lacks, and return raw's name for each of the header's."""
        store = self._store
        store.create(self._name, raw_columns(header))
        stored = {found.name: found for found in store.columns(self._name)}
        found = {name: find_name(store.warehouse.stored_name(name), stored) for name in header}
        store.add_columns(self._name, {name: "text" for name in header if not found[name]})
        return tuple(found[name] or name for name in header)

    def _marks(self, chunk: Chunk, names: tuple[str, ...]) -> pa.Array:
        """`Chunk.stored`, in the order of the raw table's columns."""
        if chunk.stored is None:
            return pa.nulls(len(chunk.lines), pa.string())
        places = stored_places(self._store, names)
        width, distinct = max(places.values()), chunk.stored.dictionary_encode()

        def moved(marks: str) -> str:
            marked = {places[name] for name, mark in zip(names, marks, strict=False) if mark == "1"}
            return "".join("01"[at in marked] for at in range(1, width + 1))

        return pa.array(map(moved, distinct.dictionary.to_pylist())).take(distinct.indices)


def stored_places(store: Store, names: Iterable[str]) -> dict[str, int]:
    """Each column's position in `_dq_stored`, from 1. Empty if raw has no such column."""
    places = {stored.name: at for at, stored in enumerate(store.columns(raw_name(store)), start=1)}
    if not find_name(STORED, places):
        return {}
    found = {name: find_name(store.warehouse.stored_name(name), places) for name in names}
    return {name: places[stored] for name, stored in found.items() if stored}


def raw_columns(names: Iterable[str]) -> Columns:
    as_text: dict[str, ColumnType] = dict.fromkeys(names, "text")
    return {**as_text, **ORIGIN_COLUMNS}


def _with_origin(
    chunks: Iterable[Chunk], file: str, load_id: str, at: datetime
) -> Iterator[Arrays]:
    rows = 0
    for cells, lines, unparsed, _ in chunks:
        size = len(lines)
        numbers = pa.array(range(rows + 1, rows + size + 1), pa.int64()).cast(pa.string())
        ids = pc.binary_join_element_wise(load_id, pc.ascii_lpad(numbers, 10, "0"), "-")
        files, loads, times = (pa.repeat(value, size) for value in (file, load_id, at))
        rows += size
        yield [*cells, ids, files, lines, loads, times, unparsed]
