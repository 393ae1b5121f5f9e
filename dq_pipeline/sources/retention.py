"""Rows that cease to count or leave the raw table: expired, lost or unloaded."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.sources.base import raw_name
from dq_pipeline.sources.deliveries import LOADS, Deliveries
from dq_pipeline.sources.formats.sheet import RESERVED
from dq_pipeline.sources.listing import find_files
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, is_in, sql


def expire(store: Store, deliveries: Deliveries, before: datetime, built_at: Iterable[int]) -> None:
    """Deletes the deliveries that did not count at the time `before`, and have not counted since.

    `built_at` has the positions in `loads` at which the later tables were built. What counted
    there is spared, because a patch reads the rows that it takes out.
    """
    then = deliveries.at(len(list(takewhile(lambda e: e.loaded_at <= before, deliveries.events))))
    needed = {*deliveries.restorable()}
    for moment in (then, deliveries, *map(deliveries.at, built_at)):
        needed |= {*moment.current(), *moment.held()}
    later = deliveries.events[len(then.events) :]
    needed |= {e.load_id or "" for e in later if e.status in ("restored", "reloaded", "recovered")}
    for load, event in (then.load_events | then.abandoned).items():
        if load not in needed and (rows := deliveries.rows_in_raw(load)):
            deliveries.record(store, event.file, "expired", load_id=load, row_count=rows)
    deliveries.save(store)
    delete_expired(store, deliveries)


def delete_expired(store: Store, deliveries: Deliveries) -> None:
    """`loads` is written first, so the next run finishes a deletion that was cut off."""
    if deliveries.expired and store.count(raw_name(store)) > deliveries.rows_kept:
        store.delete(raw_name(store), is_in(column("_load"), sorted(deliveries.expired)))


class RowsInRaw(NamedTuple):
    """The rows that raw holds of one load."""

    file: str
    rows: int
    loaded_at: datetime


class Discrepancies(NamedTuple):
    unrecorded: dict[str, RowsInRaw]
    """Loads in raw that `loads` does not have as loaded."""
    missing: dict[str, int]
    """By load id, the rows that raw lacks. Negative if it has too many."""


def discrepancies(store: Store, deliveries: Deliveries) -> Discrepancies:
    """Raw is scanned only if its number of rows is not the recorded one."""
    name = raw_name(store)
    if store.count(name) == deliveries.rows_kept:
        abandoned = deliveries.abandoned.items()
        kept = {
            load: RowsInRaw(e.file, deliveries.rows_in_raw(load), e.loaded_at)
            for load, e in abandoned
        }
        return Discrepancies({load: raw for load, raw in kept.items() if raw.rows}, {})
    counted = sql(
        """SELECT COALESCE(_load, ''), COALESCE(MIN(_file), ''), COUNT(*),
          COALESCE(MIN(_loaded_at), dq_now()) FROM $raw AS t GROUP BY 1""",
        raw=store.table(name),
    )
    rows = store.warehouse.rows(counted) if store.has(name) else []
    found = {load: RowsInRaw(*figures) for load, *figures in rows}
    missing = {
        load: deliveries.rows_in_raw(load) - (found[load].rows if load in found else 0)
        for load in deliveries.load_events
    }
    return Discrepancies(
        {load: raw for load, raw in found.items() if load not in deliveries.load_events},
        {load: rows for load, rows in missing.items() if rows},
    )


def accept_losses(store: Store, settings: SourceSettings) -> Iterator[str]:
    record_was_lost = store.accept_loss(LOADS)
    deliveries = Deliveries.of(store, settings.mode)
    unrecorded, missing = discrepancies(store, deliveries)
    if record_was_lost:
        stored = store.columns(raw_name(store)) if unrecorded else []
        header = [found.name for found in stored if found.name.lower() not in RESERVED]
        for load in sorted(unrecorded, key=lambda load: unrecorded[load].loaded_at):
            file, rows, at = unrecorded[load]
            reading = {"row_count": rows, "header": json.dumps(header), "loaded_at": at}
            deliveries.record(store, file, "loaded", load_id=load, content_hash=load, **reading)
        yield (
            f"`loads` is written again from {raw_name(store)}, without renames and unloads: "
            f"{len(unrecorded):,} deliveries"
        )
    for load, rows in missing.items():
        if rows > 0:
            file = deliveries.load_events[load].file
            deliveries.record(store, file, "lost", load_id=load, row_count=rows)
            yield f"{rows:,} rows of {file} are gone from {raw_name(store)}, and count as erased"
    deliveries.save(store)


def unload_file(store: Store, source: SourceSettings, file: str, *, undo: bool) -> tuple[str, int]:
    """Unload a file's latest delivery, or undo that. Returns the file's name and row count."""
    deliveries = Deliveries.of(store, source.mode)
    for old, new in deliveries.renamed.items():
        if file in (old, old.rsplit("/")[-1]) and old not in deliveries.versions:
            raise ConfigError(f"{old} was renamed to {new}. Give that name.")
    name = recorded_name(file, list(deliveries.versions), source)
    load_id = deliveries.versions[name][-1]
    if undo:
        load_id = next((v for v in deliveries.versions[name][::-1] if v in deliveries.unloaded), "")
    if not load_id or (not undo and load_id in deliveries.unloaded):
        raise ConfigError(f"{name} is {'not' if undo else 'already'} unloaded.")
    if source.mode != "snapshot" and (owner := deliveries.owner(load_id)) not in (name, None):
        raise ConfigError(f"{name} was skipped as a copy of {owner}, so none of its rows count.")
    counted = set(deliveries.current())
    deliveries.record(store, name, "reloaded" if undo else "unloaded", load_id=load_id)
    for gone in deliveries.expired.intersection(deliveries.current()) - counted:
        if undo and deliveries.latest[name].load_id == gone and name in find_files(source):
            continue  # The next run reads it again from the file.
        raise ConfigError(
            f"That would bring back a delivery of {deliveries.name_of(gone)} whose rows "
            "`keep_superseded` has deleted. Deliver it again instead."
        )
    deliveries.save(store)
    return name, deliveries.load_events[load_id].row_count or 0


def accept_shrinkages(store: Store, deliveries: Deliveries) -> Iterator[str]:
    if shrinkages := list(deliveries.shrinkages()):
        for shrinkage in shrinkages:
            deliveries.record(store, shrinkage.file, "accepted", load_id=shrinkage.now.load_id)
        deliveries.save(store)
    return map(str, shrinkages)


def recorded_name(file: str, names: list[str], source: SourceSettings) -> str:
    """Find a loaded file by its recorded name, its path, or its base name if that is unique."""
    same = [
        name
        for name in names
        if name == file or (source.folder / name).resolve() == Path(file).resolve()
    ]
    found = same or [name for name in names if name.rsplit("/")[-1] == file]
    if len(found) != 1:
        raise ConfigError(f"No one loaded file is called '{file}'. {nearest(file, found or names)}")
    return found[0]
