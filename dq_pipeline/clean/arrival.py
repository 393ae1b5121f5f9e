"""`_loaded_at` and `_partition`, which an expression can read though no clean row stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from dq_pipeline.clean.settings import LOADED_AT, PARTITION
from dq_pipeline.sources.base import Source, load_of_row
from dq_pipeline.warehouse.sql import Columns, ColumnType, Sql, cast, looked_up


@dataclass(frozen=True)
class Arrival:
    source: Source
    timezone: str

    @property
    def columns(self) -> Columns:
        columns: dict[str, ColumnType] = {PARTITION: "text"} if self.source.calendar else {}
        return {**columns, LOADED_AT: "timestamp"} if self.source.settings.files else columns

    def cell(self, name: str) -> Sql:
        if name == PARTITION:
            return self._by_load(self._keys, "text")
        loads = self.source.deliveries.load_events.items()
        return self._by_load({load: str(event.loaded_at) for load, event in loads}, "timestamp")

    def start(self, kind: ColumnType) -> Sql:
        """The partition's start as a date or a timestamp, which an hour's key does not spell."""

        def spelt(key: str) -> str:
            if kind == "date":
                return key[:10]
            local = datetime.fromisoformat(f"{key[:10]}T{key[11:] or '00:00'}")
            zoned = local if local.tzinfo else local.replace(tzinfo=ZoneInfo(self.timezone))
            return str(zoned.astimezone(UTC).replace(tzinfo=None))

        return self._by_load({load: spelt(key) for load, key in self._keys.items()}, kind)

    @property
    def _keys(self) -> dict[str, str]:
        keys = {
            load: self.source.partition_key(load) for load in self.source.deliveries.load_events
        }
        return {load: key for load, key in keys.items() if key}

    def _by_load(self, texts: Mapping[str, str], kind: ColumnType) -> Sql:
        deliveries = self.source.deliveries
        in_use = {*deliveries.current(), *deliveries.holds()}
        listed = {load: text for load, text in texts.items() if load in in_use}
        return cast(looked_up(load_of_row("t"), listed), kind)
