"""The record of files read, and which of them count."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import name_key
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import Store


class LoadEvent(NamedTuple):
    """An event in the history of a file. Its `status` says what happened.

    `loaded`: the rows went into raw. `restored`: the file holds bytes that had been superseded.
    `renamed`: it holds the bytes of a file that is gone. `skipped`: it is a copy of another file.
    `unchanged`: it was saved again with the same bytes. `failed`: it could not be read.
    `unloaded`, `reloaded` and `accepted` record a person's command about a delivery.
    `abandoned`: a run that was cut off left these rows in raw, and the file has changed since.
    `lost`: a person accepted that these rows are gone from raw. `recovered`: they were read again.
    `held`: the delivery fails the checks in `message`. `passed`: it no longer fails them.
    `released`: a person let a held delivery in. `expired`: `keep_superseded` deleted its rows.
    `erased`: `row_count` of the delivery's rows, in all, have an erased key.
    """

    position: int
    """The event's place in the history."""
    file: str
    """The file's name."""
    status: str
    """What happened: one of the words above."""
    load_id: str | None
    """Identifies the delivery's rows, as `_load` in the raw table."""
    content_hash: str | None
    """The hash of the file's bytes."""
    row_count: int | None
    """The number of rows in the delivery."""
    header: str | None
    """The file's column names, as a JSON list."""
    signature: str | None
    """A fingerprint of the file's state and read options. While it stays the same, the file is not
    opened again."""
    message: str | None
    """Why the file failed, or is held."""
    run_id: str
    """The Dagster run."""
    loaded_at: datetime
    """When it happened."""
    title_lines: int | None = None
    """The number of lines skipped as titles."""
    header_lines: int | None = None
    """The number of lines in the header."""
    row_lines: int | None = None
    """The number of lines read as rows."""
    unparsed_lines: int | None = None
    """The number of lines that do not fit the header."""
    empty_lines: int | None = None
    """The number of empty lines."""


class Shrinkage(NamedTuple):
    """A delivery with under half the rows of one that it supersedes."""

    file: str
    now: LoadEvent
    before: LoadEvent

    def __str__(self) -> str:
        return (
            f"{self.file} has {self.now.row_count:,} rows, under half of the "
            f"{self.before.row_count:,} that it supersedes"
        )


LOADS = Ledger("loads", LoadEvent, UserText(messages=["message"]), irreplaceable=True)
Reasons = dict[str, str]
"""By name, the finding of each check that holds a delivery."""


class _Version(NamedTuple):
    file: str
    load_id: str


class Deliveries:
    """Replays a ledger of events to tell which deliveries are current, held or superseded."""

    def __init__(
        self, events: Iterable[LoadEvent], mode: str, ledger: Ledger[LoadEvent] = LOADS
    ) -> None:
        self.mode = mode
        self._ledger = ledger
        self.events: list[LoadEvent] = []
        self.load_events: dict[str, LoadEvent] = {}
        """The `loaded` event of each load id."""
        self.latest: dict[str, LoadEvent] = {}
        """By file name, the event of the last time that a run looked at the file."""
        self.versions: dict[str, list[str]] = defaultdict(list)
        """The load ids that each file name has held, oldest first, copies included."""
        self.renamed: dict[str, str] = {}
        """By a file's former name, its next one."""
        self.unloaded: set[str] = set()
        self.abandoned: dict[str, LoadEvent] = {}
        self.lost: dict[str, int] = {}
        """By load id, the rows that are gone from raw."""
        self.expired: set[str] = set()
        """The load ids in `lost` whose rows `keep_superseded` has deleted."""
        self.erased: dict[str, int] = {}
        """By load id, the rows that have an erased key. Raw does not have them."""
        self.released: set[str] = set()
        self.reread: dict[str, str] = {}
        """By the load id of a reading that was replaced, that of the delivery's present one."""
        self._holds: dict[str, Reasons] = {}
        self._recorded_holds: dict[str, Reasons] = {}
        self._owners: dict[str, list[str]] = defaultdict(list)
        self._copies: set[tuple[str, str]] = set()
        self._accepted: set[str] = set()
        self._reading_of: dict[str | None, str] = {}
        for event in sorted(events):
            self._apply(event)
        self._saved = len(self.events)

    @classmethod
    def of(cls, store: Store, mode: str, ledger: Ledger[LoadEvent] = LOADS) -> "Deliveries":
        return cls(store.read(ledger), mode, ledger)

    def at(self, position: int) -> "Deliveries":
        """The deliveries as they stood after the first `position` events."""
        return Deliveries(self.events[:position], self.mode, self._ledger)

    def record(self, store: Store, file: str, status: str, **details: Any) -> None:
        """Note an event, which `save` stores."""
        event: dict[str, Any] = dict.fromkeys(LoadEvent._fields) | {
            "run_id": store.run_id,
            "loaded_at": utc_now(),
        }
        event |= {"position": len(self.events) + 1, "file": file, "status": status}
        self._apply(LoadEvent(**event | details))

    def save(self, store: Store) -> None:
        if self.events[self._saved :]:
            store.append(self._ledger, self.events[self._saved :])
        self._saved = len(self.events)

    def hold(self, load_id: str, reasons: Reasons) -> None:
        self._holds[load_id] = {name: " ".join(why.split()) for name, why in reasons.items()}

    def lift(self, load_id: str) -> None:
        self._holds.pop(load_id, None)

    def save_holds(self, store: Store) -> None:
        """Record the net effect of the calls to `hold` and `lift`."""
        for load_id in sorted(self._holds | self._recorded_holds):
            reasons = self._holds.get(load_id, {})
            if reasons != self._recorded_holds.get(load_id, {}):
                message = "\n".join(f"{name}: {why}" for name, why in reasons.items()) or None
                status = "held" if reasons else "passed"
                self.record(store, self.name_of(load_id), status, load_id=load_id, message=message)
        self.save(store)

    def held(self) -> dict[str, Reasons]:
        """The held deliveries that no later one has superseded, by load id, oldest first."""
        waiting = set()
        for line in self._successions() if self._holds else ():
            trailing = list(takewhile(lambda v: v.load_id in self._holds, reversed(line)))
            newest = {version.file: version for version in reversed(trailing)}
            waiting |= self._originals(newest.values())
        return {load_id: self._holds[load_id] for load_id in self.load_events if load_id in waiting}

    def current_without(self, holds: Collection[str]) -> list[str]:
        """What `current` would be if these holds were lifted."""
        lifted = self.at(len(self.events)) if holds else self
        for load_id in holds:
            lifted.lift(load_id)
        return lifted.current()

    def holds(self) -> set[str]:
        """The load ids of `held`, and of deliveries that were superseded while held."""
        return set(self._holds)

    def is_held(self, load_id: str) -> bool:
        return load_id in self._holds

    def name_of(self, load_id: str) -> str:
        return self.owner(load_id) or self.load_events[load_id].file

    def owner(self, load_id: str) -> str | None:
        """The name of the file that now holds this delivery, copies aside."""
        holders = (f for f in self._owners[load_id] if self.versions.get(f, [])[-1:] == [load_id])
        return next((file for file in holders if (file, load_id) not in self._copies), None)

    def reading_of(self, content_hash: str) -> str | None:
        """The load id under which these bytes count now, if they were ever loaded."""
        return self._reading_of.get(content_hash)

    def is_unowned_copy(self, file: str) -> bool:
        """Whether the file was skipped as a copy of a file that has since been replaced."""
        loads = self.versions.get(file)
        return bool(loads and (file, loads[-1]) in self._copies and not self.owner(loads[-1]))

    def rows_in_raw(self, load_id: str) -> int:
        event = self.load_events.get(load_id) or self.abandoned[load_id]
        return (event.row_count or 0) - self.lost.get(load_id, 0) - self.erased.get(load_id, 0)

    def is_gone(self, load_id: str) -> bool:
        return load_id in self.lost and not self.rows_in_raw(load_id)

    @property
    def rows_loaded(self) -> int:
        return sum(event.row_count or 0 for event in (self.load_events | self.abandoned).values())

    @property
    def rows_kept(self) -> int:
        return self.rows_loaded - self.rows_deleted

    @property
    def rows_deleted(self) -> int:
        return sum(self.lost.values()) + sum(self.erased.values())

    @property
    def edition(self) -> str:
        """Changes when the record is begun again, or a delivery's rows leave raw or return."""
        repairs = [event.position for event in self.events if event.status in ("lost", "recovered")]
        return fingerprint(self.mode, self.events[:1], repairs)

    def passed_over(self) -> list[LoadEvent]:
        """The arrivals of the last run that had any, which were superseded at once."""
        arrivals = [event for event in self.events if event.status in ("loaded", "restored")]
        counted = {*self.current(), *self.unloaded, *self._holds}
        latest = (event for event in arrivals if event.run_id == arrivals[-1].run_id)
        return [event for event in latest if event.load_id not in counted]

    def current(self) -> list[str]:
        """The load ids whose rows are neither superseded nor held, oldest first."""
        if self.mode == "append":
            counted = set(self._reading_of.values()) - self.unloaded - set(self._holds)
        else:
            counted = self._originals(line[-1] for line in self._admitted() if line)
        return [load_id for load_id in self.load_events if load_id in counted]

    def restorable(self) -> list[str]:
        """The load ids that would count again if the current ones were unloaded."""
        return [line[-2].load_id for line in self._admitted() if line[1:] and self.mode != "append"]

    def shrinkages(self) -> Iterator[Shrinkage]:
        """Current deliveries with under half the rows of the last trusted delivery."""
        for line in self._admitted() if self.mode != "append" else ():
            trusted: LoadEvent | None = None
            doubt: Shrinkage | None = None
            for file, load_id in line:
                now = self.load_events[load_id]
                small = trusted and 2 * (now.row_count or 0) < (trusted.row_count or 0)
                if trusted and small and load_id not in self._accepted:
                    doubt = Shrinkage(file, now, trusted)
                else:
                    trusted, doubt = now, None
            if doubt:
                yield doubt

    def column_names(self, load_ids: Iterable[str]) -> list[str]:
        """The columns of these loads, spelt as in the first file that had each."""
        spelling: dict[str, str] = {}
        for name in self._names_in(self.load_events):
            spelling.setdefault(name_key(name), name)
        return list(dict.fromkeys(spelling[name_key(name)] for name in self._names_in(load_ids)))

    def _names_in(self, load_ids: Iterable[str]) -> Iterator[str]:
        for header in dict.fromkeys(self.load_events[load_id].header for load_id in load_ids):
            yield from json.loads(header or "[]")

    def _originals(self, versions: Iterable[_Version]) -> set[str]:
        """The load ids of these versions. A skipped copy counts only in `snapshot` mode."""
        return {v.load_id for v in versions if self.mode == "snapshot" or v not in self._copies}

    def _admitted(self) -> list[list[_Version]]:
        """`_successions` without held deliveries, which supersede nothing."""
        return [[v for v in line if v.load_id not in self._holds] for line in self._successions()]

    def _successions(self) -> list[list[_Version]]:
        """Lists in which each version supersedes those before it: one a file, or one in all."""
        lines = [
            [_Version(file, load) for load in self.versions[file] if load not in self.unloaded]
            for file in sorted(self.versions, key=_by_number)
        ]
        return [[v for line in lines for v in line]] if self.mode == "snapshot" else lines

    def _apply(self, event: LoadEvent) -> None:
        self.events.append(event)
        load_id = event.load_id or ""
        if event.status == "unloaded":
            self.unloaded.add(load_id)
        elif event.status == "reloaded":
            self.unloaded.discard(load_id)
        elif event.status == "accepted":
            self._accepted.add(load_id)
        elif event.status == "held":
            lines = (line.partition(": ") for line in (event.message or "").splitlines())
            reasons = {name: why for name, _, why in lines}
            self._holds[load_id] = self._recorded_holds[load_id] = reasons
        elif event.status in ("passed", "released"):
            self._holds.pop(load_id, None)
            self._recorded_holds.pop(load_id, None)
            if event.status == "released":
                self.released.add(load_id)
                self._accepted.add(load_id)
        elif event.status == "abandoned":
            self.abandoned[load_id] = event
            self._forget_deletions(load_id)
        elif event.status in ("lost", "expired"):
            self.lost[load_id] = self.lost.get(load_id, 0) + (event.row_count or 0)
            if event.status == "expired":
                self.expired.add(load_id)
        elif event.status == "erased":
            self.erased[load_id] = event.row_count or 0
        elif event.status == "recovered":
            self._forget_deletions(load_id)
        else:
            self.latest[event.file] = event
            if event.status not in ("failed", "unchanged"):
                self._deliver(event, load_id)

    def _forget_deletions(self, load_id: str) -> None:
        self.lost.pop(load_id, None)
        self.erased.pop(load_id, None)
        self.expired.discard(load_id)

    def _replace_reading(self, old: str, new: str) -> None:
        """The same bytes were read otherwise. The new rows replace the old in all history."""
        for loads in self.versions.values():
            loads[:] = [new if load == old else load for load in loads]
        self._copies = {(file, new if load == old else load) for file, load in self._copies}
        self._owners[new] = self._owners.pop(old, [])
        for marked in (self.unloaded, self.released, self._accepted):
            marked.discard(new)
            marked.update([new] if old in marked else ())
        self.reread = {load: new if now == old else now for load, now in self.reread.items()}
        self.reread[old] = new
        self.reread.pop(new, None)
        order = list(self.load_events)
        order.insert(order.index(old) + 1, new)
        self.load_events = {load: self.load_events[load] for load in order}

    def _deliver(self, event: LoadEvent, load_id: str) -> None:
        if event.status == "loaded":
            self._forget_deletions(load_id)
            self.load_events[load_id] = event
            self.abandoned.pop(load_id, None)
        earlier = self._reading_of.get(event.content_hash, load_id)
        # Only a second reading has the first one's arrival time.
        first = self.load_events.get(earlier) if earlier != load_id else None
        if (
            first
            and event.status == "loaded"
            and event.loaded_at == first.loaded_at
            and self._ledger is LOADS
        ):
            self._replace_reading(earlier, load_id)
        if event.status == "renamed" and (old_name := self.owner(load_id)):
            self.renamed[old_name] = event.file
            self.versions[event.file] += self.versions.pop(old_name)[:-1]
        if self.versions[event.file][-1:] != [load_id] or event.status != "loaded":
            self.versions[event.file].append(load_id)
        self._reading_of[event.content_hash] = load_id
        if event.status == "skipped":
            self._copies.add((event.file, load_id))
        else:
            self._copies.discard((event.file, load_id))
            self._owners[load_id].append(event.file)


def _by_number(name: str) -> tuple[str, str]:
    """An order in which export_9 comes before export_10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(40), name), name
