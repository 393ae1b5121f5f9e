"""Choosing the class of a source."""

from collections.abc import Callable, Iterable

from dq_pipeline.sources.base import Source
from dq_pipeline.sources.erased_keys import KeyColumn
from dq_pipeline.sources.files import FileSource
from dq_pipeline.sources.origin import Recent
from dq_pipeline.sources.partitioned_table import PartitionedTable
from dq_pipeline.sources.partitions import Calendar
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.sources.tables import TableSet, TableSource
from dq_pipeline.state.store import Store


def open_source(
    store: Store,
    settings: SourceSettings,
    calendar: Calendar | None = None,
    *,
    key_column: Callable[[str], KeyColumn],
    conventions_in: Callable[[str], Iterable[str]],
    publishes: bool,
    is_run: bool,
    recent: Recent | None,
) -> Source:
    given = store, settings, calendar, recent, key_column, conventions_in
    if settings.tables:
        return TableSet(*given)
    if settings.files:
        return FileSource(*given)
    if calendar and publishes:
        return PartitionedTable(*given)
    return TableSource(*given, copies=publishes and is_run)


def open_rows(store: Store, settings: SourceSettings) -> Source:
    """Open a source for a command that only reads and builds nothing."""
    return FileSource(store, settings) if settings.files else TableSource(store, settings)
