"""What is known of a pipeline without running it, and what an export has to leave out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel
from sqlglot import exp

from dq_pipeline.checks.key_rules import References
from dq_pipeline.clean.reference import Reference, read_references
from dq_pipeline.clean.settings import ValueList
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.placeholders.stage import confirmed_values
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.session import read_only_store
from dq_pipeline.sources.kinds import open_rows
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import Warehouse, WarehouseUnavailable, table_parts
from dq_pipeline.warehouse.sql import ColumnType, Relation, identifier
from dq_pipeline.warehouse.user_sql import names_read

HOW_TO_LEARN = "Run the pipeline first and, on a cloud target, export with --connect."


class Types(dict[str, ColumnType]):
    """Column types by name. Asking for the type of a column in `unknown` raises a DqError."""

    unknown: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> ColumnType:
        if name in self.unknown:
            raise DqError(f"the type of '{name}' is not known. {HOW_TO_LEARN}")
        return super().__getitem__(name)


class ExportPlan:
    """What an export reads about a pipeline, and the omissions and notes that it reports."""

    def __init__(
        self,
        project: Project,
        pipeline: Pipeline,
        warehouse: Warehouse | None,
        out: Path | None = None,
    ) -> None:
        """The warehouse, if there is one, is read for columns and lists of values."""
        if pipeline.source.query:
            raise DqError(f"{pipeline.name} reads a query. To export it, make the query a view.")
        if pipeline.source.tables:
            raise DqError(f"{pipeline.name} covers several tables. An export takes only one.")
        self.project = project
        self.pipeline = pipeline
        self.schema = project.schema_of(pipeline)
        self.out = out
        self.left_out: list[str] = []
        self.notes: list[str] = []
        self.outdated: list[Path] = []
        """Files that an earlier export wrote into `out`, and that this one no longer has."""
        self._store = warehouse and read_only_store(project, pipeline, warehouse)

    def leave_out(self, what: str, reason: str) -> None:
        if (line := f"{what}: {reason.rstrip('.')}.") not in self.left_out:
            self.left_out.append(line)

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    @contextmanager
    def or_leave_out(self, what: str) -> Iterator[None]:
        try:
            yield
        except WarehouseUnavailable:
            raise
        except DqError as error:
            self.leave_out(what, str(error))

    def leave_out_others(self, prefix: str, settings: BaseModel, handled: set[str]) -> None:
        """List each setting that is not `handled`, so that no new setting is silently lost."""
        for name in sorted(settings.model_fields_set - handled):
            if getattr(settings, name):
                self.leave_out(f"{prefix}{name}", "only dq does this")

    def heading(self, mark: str, *lines: str) -> str:
        """A file's opening comment. Call it last, when all that is left out is known."""
        title = f"Pipeline {self.pipeline.name}, written by `dq export`."
        listed = (f"Not exported: {line}" for line in self.left_out)
        return "".join(comment(mark, line) for line in (title, *lines, *self.notes, *listed))

    def table(self, written: str) -> exp.Table:
        *above, name = table_parts(written)
        parts = [name, *reversed(above or [self.schema])]
        places = zip(("this", "db", "catalog"), map(identifier, parts), strict=False)
        return exp.Table(**dict(places))

    def named_table(self, written: str) -> Relation:
        """A table that the pipeline file names, with its columns if they can be read."""
        place = self.project.tables_seen_by(self.pipeline).get(written.lower(), written)
        columns = Types()
        if self._store:
            with suppress(DqError):
                columns.update(self._store.read_table(written).columns)
        for check in () if columns else self.pipeline.all_checks:
            if isinstance(check, References) and check.table == written:
                for ours, theirs in check.pairs.items():
                    rules = self.pipeline.columns.get(ours)
                    columns[theirs] = (rules and rules.type) or "text"
        return Relation(place, self.table(place), columns)

    @cached_property
    def stored_columns(self) -> dict[str, ColumnType]:
        """The source's columns in the warehouse. Empty if the export cannot read them there."""
        source = self.pipeline.source
        if self._store:
            with suppress(DqError):
                return dict(open_rows(self._store, source).own_columns())
        return {}

    @cached_property
    def loads_set_aside(self) -> list[str]:
        """The deliveries in raw that do not count now: superseded, unloaded, held or read again."""
        if not (self._store and self.stored_columns):
            return []
        deliveries = open_rows(self._store, self.pipeline.source).deliveries
        return sorted(deliveries.load_events.keys() - set(deliveries.current()))

    @cached_property
    def source_columns(self) -> Types:
        if self.stored_columns:
            return Types(self.stored_columns)
        self.leave_out(
            "columns that the pipeline file does not name", f"they are not known. {HOW_TO_LEARN}"
        )
        columns = Types()
        for name in self._mentioned():
            columns.setdefault(find_name(name, columns) or name, "text")
        if self.pipeline.source.table:
            columns.unknown = frozenset(columns)
        return columns

    @cached_property
    def references(self) -> dict[str, Reference]:
        by_column: dict[str, Reference] = {}
        for name, rules in self.pipeline.columns.items():
            with self.or_leave_out(f"{name}.values"):
                if isinstance(rules.values, ValueList) and rules.values.table and not self._store:
                    raise DqError(f"they are in a table. {HOW_TO_LEARN}")
                alone = self.pipeline.model_copy(update={"columns": {name: rules}})
                by_column |= read_references(self._store or OfflineStore(self, None), alone)
        return by_column

    @cached_property
    def placeholders(self) -> dict[str, list[str]]:
        """The confirmed placeholders, by the `name_key` of their column."""
        if self.pipeline.scan and not self._store:
            self.leave_out("confirmed placeholders", f"they are not known. {HOW_TO_LEARN}")
        return confirmed_values(self._store) if self.pipeline.scan and self._store else {}

    def _mentioned(self) -> Iterator[str]:
        """Every column name that the pipeline file uses."""
        pipeline = self.pipeline
        yield from (*pipeline.columns, *pipeline.key)
        if pipeline.window:
            yield pipeline.window.time
        for rules in pipeline.columns.values():
            yield from rules.fill.columns_read if rules.fill else ()
            yield from rules.values.within if isinstance(rules.values, ValueList) else ()
        for check in pipeline.all_checks:
            yield from getattr(check, "columns", None) or ()
            for written in check.by:
                is_name = re.fullmatch(r"[\w ]+", written) or find_name(written, pipeline.columns)
                yield from [written] if is_name else self._names_in(written)
            for written in filter(None, (check.where, getattr(check, "condition", None))):
                yield from self._names_in(written)

    def _names_in(self, written: str) -> list[str]:
        try:
            return list(names_read(user_sql.expression(written, self.pipeline.dialect)))
        except ValueError:  # A column with an odd name.
            return [written]


class OfflineStore(Store):
    """A stand-in store for checks. It resolves table names, and its engine only writes SQL."""

    def __init__(self, plan: ExportPlan, engine: Warehouse | None) -> None:
        super().__init__(engine, plan.schema, plan.pipeline.name, "")  # type: ignore[arg-type]
        self._plan = plan

    def read_table(self, written: str) -> Relation:
        return self._plan.named_table(written)


def comment(mark: str, text: str) -> str:
    """One line, whatever the text holds."""
    flat = "".join(letter if letter.isprintable() else " " for letter in text)
    return f"{mark} {re.sub(' +', ' ', flat)}\n"
