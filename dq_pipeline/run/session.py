"""One pipeline, opened on one warehouse for a stage or a command."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple
from uuid import uuid4

from dq_pipeline.clean.open_cells import Targets
from dq_pipeline.clean.reader import conventions_in, key_column
from dq_pipeline.clean.reference import Reference, read_references
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import name_key
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.project.pipeline import OWN_TABLES, Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.sources.base import Source
from dq_pipeline.sources.kinds import open_source
from dq_pipeline.sources.origin import Recent
from dq_pipeline.sources.partitions import EARLIER, UNDATED, Calendar
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import ReadOnlyStore, Store
from dq_pipeline.upgrade.schema import upgrade_schema
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.cloud import LEASES
from dq_pipeline.warehouse.draft import Draft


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
        calendar, taken, versions = self.calendar, self.taken, self._versions
        counted = {key: last.row_count for key, last in taken.items()}
        due = {*held, *self.source.changed_partitions(counted)}
        due |= {key for key, last in taken.items() if last.was_growing}
        due |= set(filter(self.has_changed, (*versions, *taken)))
        ended = calendar.keys[:-1]
        dated = [key for key in (*due, *versions) if key in calendar.places and key != UNDATED]
        newest = max([0, *(calendar.places[key] for key in dated)])
        if on_arrival and not self.source.dated:
            ended = ended[:newest]
        due |= {key for key in ended if key not in taken}
        due |= set(calendar.keys[:1] if EARLIER in due else ())
        return [key for key in calendar.keys if key in due] or calendar.keys[newest : newest + 1]

    def has_changed(self, key: str) -> bool:
        """Whether its deliveries, or their holds, differ from those that a run last took."""
        return self._version(key) != (self.taken[key].version if key in self.taken else "")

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
            last = self.taken.get(key)
            if not is_awaited and (last is None or last._replace(recorded_at=now) != taken):
                changed.append(taken)
        if changed:
            store.append(TAKEN, changed)

    @cached_property
    def taken(self) -> dict[str, Taken]:
        stored = sorted(self.source.store.read(TAKEN), key=lambda taken: taken.recorded_at)
        return {taken.partition_key: taken for taken in stored}

    @cached_property
    def _versions(self) -> dict[str, str]:
        """A fingerprint of each partition's deliveries, and of which of them are held."""
        source = self.source
        held = source.deliveries.held()
        loads = source.by_partition([*source.deliveries.current(), *held])
        return {
            key: fingerprint([(load, load in held) for load in ids]) for key, ids in loads.items()
        }

    def versions_until(self, key: str) -> list[tuple[str, str]]:
        return sorted(pair for pair in self._versions.items() if pair[0] <= key)

    def _version(self, key: str) -> str:
        return self._versions.get(key, "")


@dataclass(frozen=True)
class Session:
    """What every stage starts from. It caches what it reads, so each stage gets a new one."""

    project: Project
    pipeline: Pipeline
    store: Store
    now: datetime = field(default_factory=utc_now)
    full_refresh: bool = False
    asked: tuple[str, str] | None = None
    """The first and the last partition to take; None takes all."""
    erase_elsewhere: Callable[["Session", Redaction], list[str]] = lambda session, redaction: []
    """Erases texts from the orchestrator's storage, when a run finds that an erased key is back."""
    asks_models: bool = True
    """False in a plan that uses only the stored answers."""

    @property
    def is_plan(self) -> bool:
        """Whether its writes go to a draft, so that nothing outside the warehouse may change."""
        return isinstance(self.store.warehouse, Draft)

    @property
    def is_run(self) -> bool:
        return not isinstance(self.store, ReadOnlyStore)

    @cached_property
    def source(self) -> Source:
        pipeline = self.pipeline
        window = None if pipeline.publishes else pipeline.window
        return open_source(
            self.store,
            pipeline.source,
            self.calendar,
            key_column=lambda name: key_column(
                pipeline, self.references, pipeline.column_names.get(name_key(name), name)
            ),
            conventions_in=conventions_in,
            publishes=pipeline.publishes,
            is_run=self.is_run,
            recent=Recent(window.time, window.last, pipeline.timezone) if window else None,
        )

    @cached_property
    def references(self) -> dict[str, Reference]:
        return read_references(self.store, self.pipeline)

    @cached_property
    def targets(self) -> Targets:
        return Targets.of(self.store, self.pipeline, self.references)

    @cached_property
    def lookups(self) -> list[LookupTable]:
        return [
            LookupTable(self.store, name, lookup, self.pipeline.timezone)
            for name, rules in self.pipeline.columns.items()
            for lookup in rules.lookups
        ]

    @cached_property
    def calendar(self) -> Calendar | None:
        settings = self.pipeline.partitions
        return Calendar(settings, self.pipeline.timezone, self.now) if settings else None

    @cached_property
    def partitions(self) -> list[str]:
        """The keys of the partitions to take."""
        if not self.calendar:
            return []
        if self.asked:
            return self.calendar.between(*self.asked)
        return DuePartitions(self.source, self.calendar).with_something_to_check()

    @property
    def slices(self) -> list[str]:
        """`partitions`, led by the rows from before the first partition if that one is taken."""
        return self.calendar.with_earlier(self.partitions) if self.calendar else []


def open_store(
    project: Project,
    pipeline: Pipeline,
    warehouse: Warehouse,
    run_id: str,
    confirm_lock: Callable[[], None] = lambda: None,
    *,
    full_refresh: bool = False,
) -> Store:
    """Open the pipeline's store for writing, in today's format."""
    store = _store(Store, project, pipeline, warehouse, run_id)
    store.confirm_lock = confirm_lock
    _adopt_tables(store, pipeline, asked=full_refresh)
    upgrade_schema(store, pipeline, project.target)
    return store


def read_only_store(project: Project, pipeline: Pipeline, warehouse: Warehouse) -> Store:
    """A store for reading other people's tables. It reads nothing of dq's until asked."""
    return _store(ReadOnlyStore, project, pipeline, warehouse)


@contextmanager
def reading(
    project: Project,
    pipeline: Pipeline,
    now: datetime | None = None,
    partitions: tuple[str, str] | None = None,
    *,
    queues: bool = True,
) -> Iterator[Session]:
    """Yield a session for a command that looks at the tables and changes nothing."""
    with project.target.warehouse.open({"pipeline": pipeline.name}) as warehouse:
        if not queues:
            warehouse.stop_queueing()
        store = read_only_store(project, pipeline, warehouse)
        upgrade_schema(store, pipeline, project.target)
        yield Session(project, pipeline, store, now or utc_now(), asked=partitions)


@contextmanager
def writing(project: Project, pipeline: Pipeline, now: datetime | None = None) -> Iterator[Session]:
    """Yield a session that holds the pipeline's lock, for a command that writes between runs."""
    with (
        project.target.warehouse.open({"pipeline": pipeline.name}) as warehouse,
        warehouse.hold(project.lock_name(pipeline)) as confirm,
    ):
        store = open_store(project, pipeline, warehouse, f"command-{uuid4()}", confirm)
        yield Session(project, pipeline, store, now or utc_now())


def source_version(project: Project, pipeline: Pipeline) -> str:
    """Fingerprint the source for a sensor. Raises `WarehouseUnavailable` instead of queueing."""
    with project.target.warehouse.open({"pipeline": pipeline.name}) as warehouse:
        warehouse.stop_queueing()
        store = read_only_store(project, pipeline, warehouse)
        return Session(project, pipeline, store).source.fingerprint()


def _store(
    kind: type[Store], project: Project, pipeline: Pipeline, warehouse: Warehouse, run_id: str = ""
) -> Store:
    return kind(
        warehouse,
        project.schema_of(pipeline),
        pipeline.name,
        run_id,
        neighbours=project.tables_seen_by(pipeline),
        column_names=pipeline.column_names,
        shares_schema=project.shares_schema(pipeline),
    )


# Each table that dq makes under a name that others might use has one of these sets of columns.
_MARKS = ({"_row"}, {"column_name"}, {"load_id", "content_hash"}, {"check_name", "build"})


def _adopt_tables(store: Store, pipeline: Pipeline, *, asked: bool) -> None:
    """If `dq_state` is gone, take the tables back when `asked`, and otherwise raise."""
    if store.state.exists:
        return
    names = (*OWN_TABLES, *(prefix + pipeline.name for prefix in ("", "raw_", "judged_")))
    ours = [name for name in names if store.has(name) and _looks_like_ours(store, name)]
    if "quality_results" not in ours:  # Every run writes it.
        return
    if not asked:
        raise DqError(
            f"{store.schema}.dq_state is gone, so dq cannot tell which tables are its own. Restore "
            f"it, or run `dq run {pipeline.name} --full-refresh` to take back {', '.join(ours)}. "
            "That keeps rows, decisions and models' answers; baselines and audits start again."
        )
    private = [
        name for name in store.present if name.startswith("dq_") and not name.startswith(LEASES)
    ]
    store.state.note("format", None)  # Nothing tells it any more, so the upgrade looks.
    store.state.note("views", sorted(pipeline.views))
    store.adopt([*ours, *private, *pipeline.views])


def _looks_like_ours(store: Store, name: str) -> bool:
    columns = {column.name.lower() for column in store.columns(name)}
    return any(marks <= columns for marks in _MARKS)
