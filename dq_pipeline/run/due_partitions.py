"""Which partitions a run has to take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.base import Source
from dq_pipeline.sources.partitions import EARLIER, UNDATED, Calendar
from dq_pipeline.state.ledger import Ledger, UserText, utc_now


class Taken(NamedTuple):
    """A record that a run has built and checked this version of a partition."""

    pipeline: str
    partition_key: str
    version: str
    row_count: int
    was_growing: bool
    recorded_at: datetime


TAKEN = Ledger("dq_partitions", Taken, UserText())


@dataclass(frozen=True)
class DuePartitions:
    source: Source
    calendar: Calendar

    def due(self, held: Collection[str], *, on_arrival: bool = False) -> list[str]:
        """Return the new, changed and `held` partitions.

        With none, return the latest, so that the checks of the whole table still run. `on_arrival`
        leaves out the partitions after the latest file, whose files may yet come.
        """
        calendar, taken, versions = self.calendar, self._taken, self._versions
        counted = {key: last.row_count for key, last in taken.items()}
        due = {*held, *self.source.changed_partitions(counted)}
        due |= {key for key, last in taken.items() if last.was_growing}
        due |= {
            key
            for key in (*versions, *taken)
            if self._version(key) != (taken[key].version if key in taken else "")
        }
        ended = calendar.keys[:-1]
        dated = [key for key in (*due, *versions) if key in calendar.places and key != UNDATED]
        newest = max([0, *(calendar.places[key] for key in dated)])
        if on_arrival and not self.source.dated:
            ended = ended[:newest]
        due |= {key for key in ended if key not in taken}
        due |= set(calendar.keys[:1] if EARLIER in due else ())
        return [key for key in calendar.keys if key in due] or calendar.keys[newest : newest + 1]

    def with_something_to_check(self) -> list[str]:
        """Return all partitions, except the last if its file has yet to come."""
        keys = self.calendar.keys
        return keys if self.source.dated or self._versions.keys() & keys[-1:] else keys[:-1]

    def record(self, keys: Sequence[str]) -> None:
        store, calendar, now = self.source.store, self.calendar, utc_now()
        counts, changed = self.source.source_counts(keys), []
        for key in keys:
            is_growing = calendar.is_open(key) and self.source.dated is not None
            taken = Taken(
                store.pipeline, key, self._version(key), counts.get(key, 0), is_growing, now
            )
            is_awaited = calendar.is_open(key) and not (is_growing or taken.version)
            last = self._taken.get(key)
            if not is_awaited and (last is None or last._replace(recorded_at=now) != taken):
                changed.append(taken)
        if changed:
            store.append(TAKEN, changed)

    @cached_property
    def _taken(self) -> dict[str, Taken]:
        stored = sorted(self.source.store.read(TAKEN), key=lambda one: one.recorded_at)
        return {one.partition_key: one for one in stored}

    @cached_property
    def _versions(self) -> dict[str, str]:
        """A fingerprint of each partition's deliveries, and of which of them are held."""
        source = self.source
        held = source.deliveries.held()
        loads = source.by_partition([*source.deliveries.current(), *held])
        return {
            key: fingerprint([(load, load in held) for load in ids]) for key, ids in loads.items()
        }

    def _version(self, key: str) -> str:
        return self._versions.get(key, "")
