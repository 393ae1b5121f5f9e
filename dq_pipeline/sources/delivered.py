"""Sources whose rows come in deliveries, each of which can be judged and held by itself."""

from collections.abc import Collection, Mapping

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.base import Arrivals, Source, delete_rows
from dq_pipeline.sources.deliveries import LoadEvent
from dq_pipeline.warehouse.sql import column, is_in, sql


class DeliveredSource(Source):
    @property
    def version(self) -> str:
        return fingerprint(self.deliveries.current())

    @property
    def edition(self) -> str:
        return self.deliveries.edition

    @property
    def position(self) -> int:
        return len(self.deliveries.events)

    def since(self, position: int) -> Arrivals:
        before, now = self.deliveries.at(position).current(), self.deliveries.current()
        return Arrivals(sorted({*now} - {*before}), sorted({*before} - {*now}))

    def _erase_from(
        self, table: str, id_column: str, load_column: str, rows: Mapping[str, Collection[str]]
    ) -> None:
        """Record the erasure, then delete. A retry after a fault counts no row twice."""
        store, deliveries = self.store, self.deliveries
        counted = "SELECT $load, COUNT(*) FROM $table AS t WHERE $listed GROUP BY 1"
        load_id, listed = column(load_column), is_in(column(load_column), sorted(rows))
        found = store.warehouse.rows(
            sql(counted, load=load_id, table=store.table(table), listed=listed)
        )
        for load, present in found:
            if event := deliveries.load_events.get(load) or deliveries.abandoned.get(load):
                recorded_already = max(present - deliveries.rows_in_raw(load), 0)
                total = deliveries.erased.get(load, 0) + max(len(rows[load]) - recorded_already, 0)
                deliveries.record(store, event.file, "erased", load_id=load, row_count=total)
        deliveries.save(store)
        delete_rows(store, table, id_column, (row for ids in rows.values() for row in ids))

    def _rows_in_use(self) -> int:
        """The number of rows in current and held deliveries."""
        deliveries = self.deliveries
        return sum(map(deliveries.rows_in_raw, [*deliveries.current(), *deliveries.held()]))

    def _loaded_in_this_run(self) -> list[LoadEvent]:
        load_events = self.deliveries.load_events.values()
        return [event for event in load_events if event.run_id == self.store.run_id]
