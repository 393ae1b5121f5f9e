"""`dq_state`: named JSON values. A write appends, and the latest revision of a name counts.

The entries of a pipeline that shares its schema have `<pipeline>/` before their names, unless it
had the schema to itself first.
"""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from dq_pipeline.config.errors import DqError
from dq_pipeline.state.ledger import Ledger, UserText, insert_rows, utc_now
from dq_pipeline.warehouse.base import Row, Warehouse
from dq_pipeline.warehouse.sql import any_of, column, select, sql, table

FORMAT = 3
_MOST_ROWS = 500


class StateEntry(NamedTuple):
    name: str
    revision: int
    content: str
    run_id: str
    recorded_at: datetime


STATE = Ledger("dq_state", StateEntry, UserText())


class State:
    """One pipeline's entries of `dq_state`, read once and cached."""

    def __init__(
        self,
        warehouse: Warehouse,
        schema: str,
        pipeline: str,
        run_id: str,
        *,
        exists: bool,
        shares: bool,
        writer: Callable[[], Warehouse],
    ) -> None:
        self.exists = exists
        self._writer, self._schema, self._run_id = writer, schema, run_id
        self._table = table(schema, STATE.name)
        rows = self._read(warehouse) if exists else []
        everyones = {row[0]: StateEntry(*row[:-1]) for row in rows}
        self._superseded = {row[0]: row[-1] - 1 for row in rows}
        """By name, how many superseded rows the table had when it was read."""
        self.owner: str | None = (
            json.loads(everyones["pipeline"].content) if "pipeline" in everyones else None
        )
        """The pipeline that had the schema to itself."""
        is_guest = self.owner != pipeline and (shares or f"{pipeline}/pipeline" in everyones)
        self._prefix = f"{pipeline}/" if is_guest else ""
        self._stored = {
            name.removeprefix(self._prefix): entry
            for name, entry in everyones.items()
            if name.startswith(self._prefix)
        }
        self.claimed_by_others: set[str] = {
            claimed
            for name, entry in everyones.items()
            if name.rpartition("/")[2] == "tables" and name != f"{self._prefix}tables"
            for claimed in json.loads(entry.content)
        }
        found = {name: json.loads(entry.content) for name, entry in self._stored.items()}
        self._refuse_if_not_ours(found, pipeline)
        self._values = found
        self._unsaved: dict[str, Any] = {"pipeline": pipeline}
        if not exists:
            self._unsaved["format"] = FORMAT

    @property
    def revision(self) -> int:
        """Grows with every write."""
        return max((entry.revision for entry in self._stored.values()), default=0)

    @property
    def names(self) -> list[str]:
        return list(self._values)

    def recall(self, name: str) -> Any:
        return self._values.get(name)

    def note(self, name: str, content: Any) -> None:
        """Keep a value for the next write. Until then `recall` gives the old one."""
        self._unsaved[name] = content

    def assume(self, values: Mapping[str, Any]) -> None:
        """Like `note`, but `recall` gives these values at once."""
        self._values |= values
        self._unsaved |= values

    def remember(self, **values: Any) -> None:
        """Write these values and all noted ones, in one statement."""
        texts = {name: json.dumps(value) for name, value in (self._unsaved | values).items()}
        entries = [
            StateEntry(self._prefix + name, self.revision + 1, text, self._run_id, utc_now())
            for name, text in texts.items()
            if text != (self._stored[name].content if name in self._stored else "null")
        ]
        if not self.exists:
            self._writer().create_schema(self._schema)
            self._writer().create(self._table, STATE.columns)
            self.exists = True
        insert_rows(self._writer(), self._table, STATE.columns, entries)
        written = {entry.name.removeprefix(self._prefix): entry for entry in entries}
        self._stored |= written
        self._values |= {name: json.loads(entry.content) for name, entry in written.items()}
        self._unsaved = {}

    def compact(self) -> None:
        """Every run reads the whole table, so it must not grow without end."""
        if sum(self._superseded.get(entry.name, 0) for entry in self._stored.values()) > _MOST_ROWS:
            self.forget_superseded()

    def forget_superseded(self) -> None:
        older = "name = $name AND revision < $revision"
        entries = (sql(older, name=e.name, revision=e.revision) for e in self._stored.values())
        self._writer().delete(self._table, any_of(entries))

    def _read(self, warehouse: Warehouse) -> list[Row]:
        """Each name's latest entry, followed by its number of rows."""
        newest = sql("ROW_NUMBER() OVER (PARTITION BY name ORDER BY revision DESC) = 1")
        outputs = {name: column(name) for name in STATE.columns}
        outputs["n"] = sql("COUNT(*) OVER (PARTITION BY name)")
        return warehouse.rows(select(outputs, self._table).qualify(newest))

    def _refuse_if_not_ours(self, found: Mapping[str, Any], pipeline: str) -> None:
        if (stored := found.get("format", FORMAT)) > FORMAT:
            raise DqError(
                f"Schema {self._schema} is in stored format {stored}, and this release reads "
                f"formats up to {FORMAT}. Upgrade dq-pipeline."
            )
        if (owner := found.get("pipeline", pipeline)) != pipeline:
            raise DqError(
                f"Schema {self._schema} holds the history of pipeline '{owner}'. Set `name: "
                f"{owner}` to go on with it, or give '{pipeline}' its own `schema`."
            )
