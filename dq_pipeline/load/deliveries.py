"""The record of files read, and which of them count."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from dq_pipeline.config.names import name_key
from dq_pipeline.warehouse.store import Ledger, Store


class Load(NamedTuple):
    """Something that happened to a file.

    `loaded`: its rows went into raw. `restored`: it holds bytes that had been superseded.
    `renamed`: it holds the bytes of a file that is gone. `skipped`: it is a copy of another file.
    `unchanged`: it was saved again with the same bytes. `failed`: it could not be read.
    """

    position: int
    file: str
    status: str
    load_id: str | None
    content_hash: str | None
    row_count: int | None
    header: str | None
    signature: str | None
    message: str | None
    run_id: str
    loaded_at: datetime


LOADS = Ledger("loads", Load)


class Deliveries:
    def __init__(self, events: Iterable[Load], mode: str) -> None:
        self.mode = mode
        self.events: list[Load] = []
        self.readings: dict[str, Load] = {}
        """The `loaded` event of each load id."""
        self.latest: dict[str, Load] = {}
        """The last event of each file name."""
        self.holds: dict[str, str] = {}
        """The load id of the last readable bytes of each file name, copy or not."""
        self._owns: dict[str, str] = {}
        self._reading_of: dict[str | None, str] = {}
        for event in sorted(events):
            self.add(event)

    @classmethod
    def of(cls, store: Store, mode: str) -> "Deliveries":
        return cls(store.read(LOADS), mode)

    def add(self, event: Load) -> None:
        self.events.append(event)
        self.latest[event.file] = event
        if event.load_id is None or event.status == "unchanged":
            return
        self.holds[event.file] = self._reading_of[event.content_hash] = event.load_id
        if event.status == "loaded":
            self.readings[event.load_id] = event
        if event.status == "renamed":
            self._owns = {f: held for f, held in self._owns.items() if held != event.load_id}
        if event.status == "skipped":
            self._owns.pop(event.file, None)
        else:
            self._owns[event.file] = event.load_id

    def owner(self, load_id: str) -> str | None:
        """The file name under which these bytes count."""
        return next((file for file, held in self._owns.items() if held == load_id), None)

    def current(self) -> list[str]:
        """The load ids whose rows are not superseded, oldest first."""
        if self.mode == "append":
            counted = set(self._reading_of.values())
        elif self.mode == "snapshot":
            counted = {self.holds[max(self.holds)]} if self.holds else set()
        else:
            counted = set(self._owns.values())
        return [load_id for load_id in self.readings if load_id in counted]

    def column_names(self, load_ids: Iterable[str]) -> list[str]:
        """The columns of these loads, spelt as in the first file that had each."""
        spelling: dict[str, str] = {}
        for reading in self.readings.values():
            for name in json.loads(reading.header or "[]"):
                spelling.setdefault(name_key(name), name)
        headers = (json.loads(self.readings[load_id].header or "[]") for load_id in load_ids)
        return list(dict.fromkeys(spelling[name_key(name)] for names in headers for name in names))
