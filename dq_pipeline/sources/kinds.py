"""Choosing the class of a source."""

from collections.abc import Callable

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
    publishes: bool = False,
    is_run: bool = False,
    recent: Recent | None = None,
) -> Source:
    if settings.tables:
        return TableSet(store, settings, recent=recent)
    if settings.files:
        return FileSource(store, settings, calendar, key_column=key_column)
    if calendar and publishes:
        return PartitionedTable(store, settings, calendar, key_column=key_column)
    return TableSource(store, settings, calendar, recent, key_column, copies=publishes and is_run)


def open_rows(store: Store, settings: SourceSettings) -> Source:
    """Open a source for a command that only reads and builds nothing."""
    return FileSource(store, settings) if settings.files else TableSource(store, settings)
