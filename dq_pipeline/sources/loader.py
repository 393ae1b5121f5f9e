"""Loading each new file into the raw table, once and whole."""

import errno
import json
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import name_key
from dq_pipeline.config.terminal import tracked
from dq_pipeline.sources.base import RawBuild, raw_name
from dq_pipeline.sources.deliveries import LOADS, Deliveries, LoadEvent
from dq_pipeline.sources.erased_keys import ErasedKeys
from dq_pipeline.sources.formats.reading import open_sheet
from dq_pipeline.sources.formats.sheet import Sheet, UnreadableFile
from dq_pipeline.sources.listing import content_hash, find_files
from dq_pipeline.sources.partitions import Partitions
from dq_pipeline.sources.raw_writer import RawWriter
from dq_pipeline.sources.retention import delete_expired, discrepancies
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.records import code_version
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import sql


class UnrelatedFile(UnreadableFile):
    """The file has no column in common with the source's other files."""


class NoListedColumn(Exception):
    """The file has no column of the pipeline file, so it is judged after the other files."""


class KnownColumns:
    def __init__(self, deliveries: Deliveries, listed: Iterable[str]) -> None:
        self._deliveries = deliveries
        self._listed = set(map(name_key, listed))
        self._loaded: dict[str, str] = {}
        self.add(deliveries.column_names(deliveries.load_events))

    @property
    def names(self) -> list[str]:
        """The columns loaded so far, each spelt as in the first file that had it."""
        return list(self._loaded.values())

    def add(self, header: Iterable[str]) -> None:
        for name in header:
            self._loaded.setdefault(name_key(name), name)

    def signature(self, of_file: str) -> str:
        """An unrelated file is tried again when what it was compared with changes."""
        compared = self._listed, self._loaded, self._deliveries.unloaded
        return fingerprint(of_file, *map(sorted, compared))

    def refuse_if_unrelated(self, file: str, header: list[str], *, may_wait: bool) -> None:
        keys = {name_key(name) for name in header if not re.fullmatch("column_[0-9]+", name)}
        if not keys or keys & self._listed or keys & self._loaded.keys():
            return
        if self._listed and may_wait:
            raise NoListedColumn
        counted = (self._deliveries.load_events[load].file for load in self._deliveries.current())
        if other := next((name for name in counted if name != file), None):
            raise UnrelatedFile(
                f"{file}: none of its columns ({', '.join(header[:5])[:200]}) is in {other} or in "
                "the pipeline file. If it is another table, narrow `files`. If its columns were "
                "renamed, list them in `also_named`."
            )


OUTDATED_READINGS = "outdated readings"
"""The state's list of the loads that an older reader made. Their files are read again."""
_READER = 2
"""Part of each file's signature. Raise it to have every file looked at again."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_READ_AGAIN = "read again, in place of an earlier reading of the same bytes"


class _StillChanging(Exception):
    """The file is being written."""


class _Delivery(NamedTuple):
    path: Path
    name: str
    load_id: str
    confirm: Callable[[], None]
    """Fails if the file has changed since it was opened."""


def unread_files(
    source: SourceSettings, deliveries: Deliveries, partitions: Partitions
) -> list[str]:
    """The files that are new, or have been saved since a run looked at them."""
    unread, columns = [], KnownColumns(deliveries, source.expected)
    for name, file in find_files(source).items():
        with suppress(OSError):  # It has gone since it was listed.
            seen = _Signatures.of(file.stamp(), source).match(deliveries.latest.get(name), columns)
            if not seen or _copies_another_partition(name, deliveries, partitions):
                unread.append(name)
    return unread


def _copies_another_partition(
    name: str, deliveries: Deliveries, partitions: Partitions | None
) -> bool:
    """Whether the file was skipped as a copy of one that `partitions` now tells it apart from."""
    seen = deliveries.latest.get(name)
    if not (partitions and seen and seen.status == "skipped" and seen.load_id):
        return False
    original = deliveries.name_of(deliveries.reread.get(seen.load_id, seen.load_id))
    return partitions.tells_apart(name, original)


class _Signatures(NamedTuple):
    """What `loads` records of a file, so that a run can skip the file while it is unchanged."""

    loaded: str
    """It is stored with the file's `identity` after it."""
    failed: str
    """Includes the code's version: another release may be able to read the file."""

    @classmethod
    def of(cls, stamp: str, source: SourceSettings) -> "_Signatures":
        options = source.read_options.model_dump(exclude_defaults=True)
        loaded = fingerprint(stamp, options, _READER, *source.optional)
        return cls(loaded, fingerprint(loaded, code_version()))

    def match(self, before: LoadEvent | None, columns: KnownColumns) -> bool:
        if before is None or before.load_id:
            return before is not None and (before.signature or "").startswith(self.loaded)
        return before.signature in (self.failed, columns.signature(self.failed))


def load_files(
    store: Store,
    source: SourceSettings,
    deliveries: Deliveries,
    erased_keys: ErasedKeys,
    is_wanted: Callable[[str], bool],
    partitions: Partitions | None,
) -> RawBuild:
    store.claim(LOADS.name, raw_name(store))
    store.ensure(LOADS)
    delete_expired(store, deliveries)
    loader = _Loader(store, source, deliveries, RawWriter(store, erased_keys), partitions)
    loader.take_all(is_wanted)
    latest = [deliveries.latest[name] for name in sorted(loader.files) if name in deliveries.latest]
    failures = [(event.file, str(event.message)) for event in latest if event.status == "failed"]
    waiting = [f"{name}: still being written" for name in loader.unfinished]
    if not loader.files:
        where = (
            p.split("://")[0] + "://…" if "://" in p else source.folder / p for p in source.files
        )
        waiting = [f"No file matches {', '.join(map(str, where))}."]
    if not deliveries.load_events:
        kind = UnreadableFile if failures else DqError  # Alerts leave out what may quote a line.
        causes = [*(message for _, message in failures), *waiting]
        raise kind("\n".join(causes) or "No file has arrived for these partitions.")
    newest_first = sorted(latest, key=lambda event: event.run_id != store.run_id)
    copies = [f"{seen.file}: {seen.message}" for seen in newest_first if seen.status == "skipped"]
    return RawBuild(files=len(latest), failures=failures, skipped=copies + waiting)


class _Loader:
    """One run's pass over the source's files."""

    def __init__(
        self,
        store: Store,
        source: SourceSettings,
        deliveries: Deliveries,
        writer: RawWriter,
        partitions: Partitions | None,
    ) -> None:
        self._partitions = partitions
        self._store, self._source, self._deliveries = store, source, deliveries
        self._options = source.read_options
        self._given_options = self._options.model_dump(exclude_defaults=True)
        self._settle = source.settle.total_seconds()
        self._writer = writer
        self._outdated = set(store.state.recall(OUTDATED_READINGS) or ())
        self._erased: dict[str, int] = {}
        """By load id, the erased rows of the files that were just read."""
        self._columns = KnownColumns(deliveries, source.expected)
        self._unrecorded, self._missing = discrepancies(store, deliveries)
        # A file keeps its recorded name even if `files` now spells its path another way.
        listed, name_by_path = find_files(source), dict[str, str]()
        paths = {
            name: os.path.abspath(os.path.join(source.folder, name))
            for name in (*deliveries.latest, *listed)
        }
        for name, path in paths.items():
            name_by_path.setdefault(path, name)
        self.files = {name_by_path[paths[name]]: file for name, file in listed.items()}
        self.unfinished: list[str] = []

    def take_all(self, is_wanted: Callable[[str], bool]) -> None:
        # Any file may hold the rows that raw has lost, so then all files are read.
        names = sorted(filter(None if self._missing else is_wanted, self.files), key=self._turn)
        waiting = []
        for name in tracked(names, "loading files", len(names)):
            try:
                self._take(name, may_wait=True)
            except NoListedColumn:
                waiting.append(name)
                continue
            if self._writer.is_full:
                self._save()
        for name in waiting:
            self._take(name, may_wait=False)
        self._promote_copies(names)
        self._recover_expired()
        self._record_abandoned()
        self._save()
        if self._missing:
            raise DqError(self._what_is_missing())

    def _turn(self, name: str) -> tuple[bool, bool, int, str]:
        """Known names go first, so that bytes which moved to a new name are seen to have left.

        Among known names copies go last, so that the original is the file that is read again.
        """
        before = self._deliveries.latest.get(name)
        return not before, bool(before and before.status == "skipped"), len(name), name

    def _save(self) -> None:
        """Write rows before events: if the run is cut off in between, the next finds the rows."""
        self._writer.flush()
        deliveries = self._deliveries
        for load, rows in self._erased.items():
            if rows and load in deliveries.load_events:
                file = deliveries.name_of(load)
                deliveries.record(self._store, file, "erased", load_id=load, row_count=rows)
        self._erased.clear()
        deliveries.save(self._store)

    def _take(self, name: str, *, may_wait: bool) -> None:
        file = self.files[name]
        before = self._deliveries.latest.get(name)
        record = partial(self._deliveries.record, self._store, name)
        try:
            stamp = file.stamp()
            signatures = _Signatures.of(stamp, self._source)
            seen = signatures.match(before, self._columns)
            seen &= not _copies_another_partition(name, self._deliveries, self._partitions)
            if before and seen and self._present_id(before) not in self._missing:
                return

            def confirm_finished() -> None:
                if file.is_open_for_writing() or file.stamp() != stamp:
                    raise _StillChanging

            time.sleep(max(0, self._settle - file.seconds_unchanged()))
            confirm_finished()
            with file.fetched() as path:
                signature = signatures.loaded + file.identity()
                content = self._content_of(name, content_hash(path))
                load_id = self._deliveries.reading_of(content) or self._first_id(content)
                delivery = _Delivery(path, name, load_id, confirm_finished)
                for outcome in self._outcomes(delivery, may_wait):
                    record(**{"signature": signature, "content_hash": content} | outcome)
        except _StillChanging:
            self.unfinished.append(name)
        except UnrelatedFile as error:
            signature = self._columns.signature(signatures.failed)
            record("failed", signature=signature, message=str(error))
        except UnreadableFile as error:
            record("failed", signature=signatures.failed, message=str(error))
        except OSError as error:
            if error.errno in _NO_ROOM:  # No fault of the file's, so the run must not go on.
                raise DqError(f"{name} was not loaded: the disk is full ({error}).") from None
            record("failed", message=f"{name}: {error.strerror or error}")

    def _content_of(self, name: str, digest: str) -> str:
        """What `loads` knows the bytes by. Each partition that gets them has its own delivery."""
        deliveries, partitions = self._deliveries, self._partitions
        before = deliveries.latest.get(name)
        if before and before.status != "skipped" and (before.content_hash or "").endswith(digest):
            return before.content_hash or ""
        if not (partitions and (first := deliveries.reading_of(digest))):
            return digest
        own = f"{fingerprint(digest, partitions.key_in(name))[:16]}-{digest}"
        if deliveries.reading_of(own):
            return own
        identity = self.files[name].identity()
        for former, seen in deliveries.latest.items() if identity else ():
            is_renamed = former not in self.files and (seen.signature or "").endswith(identity)
            if is_renamed and (seen.content_hash or "").endswith(digest):
                return seen.content_hash or ""
        return own if partitions.tells_apart(name, deliveries.name_of(first)) else digest

    def _known(self, name: str, load_id: str) -> dict[str, Any] | None:
        """The event for a file whose bytes have been loaded before. None if they are new."""
        deliveries = self._deliveries
        if load_id not in deliveries.load_events:
            return None
        owner = deliveries.owner(load_id)
        if owner == name:
            return {"status": "unchanged"}
        if owner is None and deliveries.versions.get(name, [])[-1:] != [load_id]:
            return {"status": "restored"}
        if owner and owner not in self.files:
            return {"status": "renamed", "message": f"was {owner}"}
        original = owner or deliveries.load_events[load_id].file
        return {"status": "skipped", "message": f"same content as {original}"}

    def _first_id(self, content: str) -> str:
        """A new delivery's load id, by which a run knows the rows that a killed one left."""
        return (fingerprint(content, self._given_options) if self._given_options else content)[:16]

    def _present_id(self, event: LoadEvent) -> str | None:
        return self._deliveries.reread.get(event.load_id or "", event.load_id)

    def _outcomes(self, delivery: _Delivery, may_wait: bool) -> Iterator[dict[str, Any]]:
        """The events for one file. The caller must record each before asking for the next."""
        deliveries, load_id = self._deliveries, delivery.load_id
        if load_id in self._missing or load_id in deliveries.lost.keys() - deliveries.expired:
            self._recover(delivery)
        if not (known := self._known(delivery.name, load_id)):
            yield self._read(delivery, may_wait)
            return
        known["load_id"], first = load_id, deliveries.load_events[load_id]
        if known["status"] == "skipped" or self._is_read_as_asked(first):
            yield known
            return
        if known["status"] != "unchanged":
            yield known | {"signature": None}
        yield self._read_again(delivery, first)

    def _is_read_as_asked(self, reading: LoadEvent) -> bool:
        """Whether this reader made the reading, with the present options."""
        content, load_id = reading.content_hash or "", reading.load_id
        # A column that has become `optional` may make rows of lines that were too short.
        is_outdated = load_id in self._outdated or (
            self._source.optional and reading.unparsed_lines
        )
        return not is_outdated and load_id == self._first_id(content)

    def _read(self, delivery: _Delivery, may_wait: bool) -> dict[str, Any]:
        with self._opened(delivery) as sheet:
            self._columns.refuse_if_unrelated(delivery.name, sheet.header, may_wait=may_wait)
            return self._loaded(delivery, sheet, utc_now())

    def _read_again(self, delivery: _Delivery, first: LoadEvent) -> dict[str, Any]:
        """Load a delivery again if it now reads otherwise. It keeps its arrival time and place."""
        with self._opened(delivery) as sheet:
            if self._reads_as_stored(sheet, first):
                return {"status": "unchanged", "load_id": delivery.load_id, **asdict(sheet.counts)}
        if delivery.load_id not in self._deliveries.expired:
            self._refuse_erased_rows(delivery)
        # Raw is only appended to, so the new rows of the same bytes need an id of their own.
        again = delivery._replace(load_id=fingerprint(delivery.load_id, self._given_options)[:16])
        with self._opened(again) as sheet:
            return self._loaded(again, sheet, first.loaded_at) | {"message": _READ_AGAIN}

    def _refuse_erased_rows(self, delivery: _Delivery) -> None:
        """Another encoding or delimiter can spell an erased key so that it is not known again."""
        if erased := self._deliveries.erased.get(delivery.load_id):
            with self._opened(delivery) as sheet:
                if self._writer.count_erased(sheet, delivery.load_id) < erased:
                    raise UnreadableFile(
                        f"{delivery.name}: with these read options, its erased rows would return. "
                        "Delete them from the file."
                    )

    def _reads_as_stored(self, sheet: Sheet, reading: LoadEvent) -> bool:
        load_id = reading.load_id or ""
        if load_id in self._deliveries.lost or not _has_header(sheet, reading):
            return False
        self._save()
        return self._writer.has_written(sheet, load_id, has_types=not self._lacks_types(reading))

    def _lacks_types(self, reading: LoadEvent) -> bool:
        """The first release's reader marked no stored cells, and counted no lines."""
        return reading.load_id in self._outdated and reading.row_lines is None

    def _opened(self, delivery: _Delivery) -> AbstractContextManager[Sheet]:
        return open_sheet(
            delivery.path, delivery.name, self._options, self._columns.names, self._source.optional
        )

    def _loaded(self, delivery: _Delivery, sheet: Sheet, at: datetime) -> dict[str, Any]:
        _, name, load_id, confirm = delivery
        if left := self._unrecorded.pop(load_id, None):
            rows, at = left.rows, left.loaded_at
            deque(sheet.chunks, maxlen=0)  # Reading to the end completes `sheet.counts`.
        else:
            written = self._writer.add(sheet, name, load_id, at, confirm)
            rows, self._erased[load_id] = written.read, written.erased
        self._columns.add(sheet.header)
        reading = {"load_id": load_id, "row_count": rows, "header": json.dumps(sheet.header)}
        return {"status": "loaded", "loaded_at": at, **reading, **asdict(sheet.counts)}

    def _recover(self, delivery: _Delivery) -> None:
        """Put a delivery back as it was first loaded, if the file still reads alike."""
        path, name, load_id, confirm = delivery
        store, deliveries = self._store, self._deliveries
        first = deliveries.load_events[load_id]
        opened = partial(
            open_sheet,
            path,
            name,
            self._options,
            json.loads(first.header or "[]"),
            self._source.optional,
        )
        if not self._is_read_as_asked(first):
            with opened() as sheet:
                if not _fits(sheet, first, self._lacks_types(first)):
                    if (rows := self._missing.get(load_id, 0)) > 0:
                        del self._missing[load_id]
                        deliveries.record(store, name, "lost", load_id=load_id, row_count=rows)
                    return
        with opened() as sheet:
            if store.has(raw_name(store)):
                store.delete(raw_name(store), sql("_load = $load", load=load_id))
            written = self._writer.add(sheet, first.file, load_id, first.loaded_at, confirm)
        self._erased[load_id] = written.erased
        self._missing.pop(load_id, None)
        deliveries.record(store, name, "recovered", load_id=load_id, row_count=written.read)

    def _recover_expired(self) -> None:
        """Reload expired deliveries that are current again, as when an old file is put back."""
        deliveries = self._deliveries
        wanted = deliveries.expired.intersection(deliveries.current()) if deliveries.expired else ()
        for name, seen in list(deliveries.latest.items()) if wanted else ():
            load_id = self._present_id(seen) or ""
            if load_id in wanted and load_id in deliveries.expired and name in self.files:
                with self.files[name].fetched() as path:
                    if (seen.content_hash or "").endswith(content_hash(path)):
                        self._recover(_Delivery(path, name, load_id, lambda: None))

    def _promote_copies(self, names: list[str]) -> None:
        """Content counts while any file holds it, so a copy takes over from its original."""
        deliveries = self._deliveries
        for name in names if deliveries.mode == "replace" else ():
            if deliveries.is_unowned_copy(name) and (seen := deliveries.latest[name]).load_id:
                load_id = self._present_id(seen) or ""
                same = {"load_id": load_id, "content_hash": seen.content_hash}
                is_read = self._is_read_as_asked(deliveries.load_events[load_id])
                signature = seen.signature if is_read else None
                deliveries.record(self._store, name, "restored", **same, signature=signature)
                if not is_read:
                    self._take(name, may_wait=False)

    def _record_abandoned(self) -> None:
        deliveries = self._deliveries
        for load, event in list(deliveries.abandoned.items()):
            if load not in self._unrecorded and event.row_count:
                deliveries.record(self._store, event.file, "abandoned", load_id=load, row_count=0)
        for load, (file, rows, at) in self._unrecorded.items():
            if load not in deliveries.abandoned or deliveries.rows_in_raw(load) != rows:
                details = {"load_id": load, "row_count": rows, "loaded_at": at}
                deliveries.record(self._store, file, "abandoned", **details)

    def _what_is_missing(self) -> str:
        files = {load: self._deliveries.load_events[load].file for load in self._missing}
        listed = [
            f"{abs(rows):,} rows {'too few' if rows > 0 else 'too many'} of {files[load]}"
            for load, rows in self._missing.items()
        ]
        more = f", and {len(listed) - 10:,} more deliveries are wrong" if listed[10:] else ""
        return (
            f"{raw_name(self._store)} has {', '.join(listed[:10])}{more}. No file on disk has "
            f"that content. Restore the table or the files, or run `dq accept "
            f"{self._store.pipeline}` to go on without the missing rows."
        )


def _has_header(sheet: Sheet, reading: LoadEvent) -> bool:
    before = json.loads(reading.header or "[]")
    return list(map(name_key, before)) == list(map(name_key, sheet.header))


def _fits(sheet: Sheet, reading: LoadEvent, is_outdated: bool) -> bool:
    """Whether the file gives as many rows under the same header. Older readers ignored types."""
    rows = 0
    for chunk in sheet.chunks:
        if is_outdated and chunk.stored is not None:
            return False
        rows += len(chunk.lines)
    has_merges = is_outdated and sheet.has_merged_cells
    return rows == reading.row_count and _has_header(sheet, reading) and not has_merges
