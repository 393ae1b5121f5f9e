"""A contract as pipelines that monitor its tables."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake

from dq_pipeline.checks.scope import Window
from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.config.settings import Settings, TimeZone
from dq_pipeline.interop import imports as connection
from dq_pipeline.interop.imports import Entry, ImportedPipeline, ImportResult, table_name
from dq_pipeline.interop.odcs.contract import (
    ENGINE,
    Contract,
    Element,
    Part,
    Property,
    Relationship,
    SchemaObject,
    Server,
    ServiceLevel,
)
from dq_pipeline.interop.odcs.quality import RuleReader, check_of_constraint, constraints_of
from dq_pipeline.project.schedule import Trigger

SCHEMA = "contract_checks"
_WAREHOUSES = {
    "duckdb": ("duckdb", "main"),
    "postgres": ("postgres", "public"),
    "postgresql": ("postgres", "public"),
    "snowflake": ("snowflake", "public"),
    "bigquery": ("bigquery", None),
}
"""By a server's type: dq's name for it, and its default schema."""
_SENSITIVE = ("restricted", "confidential", "secret", "sensitive", "pii")
_DURATIONS = {
    "s": "s",
    "second": "s",
    "min": "m",
    "minute": "m",
    "h": "h",
    "hr": "h",
    "hour": "h",
    "d": "d",
    "day": "d",
    "w": "w",
    "week": "w",
}


class _CarriedSettings(Settings):
    """The pipeline settings that `dq export odcs` carries in a custom property."""

    timezone: TimeZone = "UTC"
    window: Window | None = None


def import_contract(
    path: Path, out: Path, server_name: str | None, schema: str | None
) -> ImportResult:
    contract = Contract.read(path)
    tables = list(filter(_is_table, contract.objects))
    if not tables:
        found = "has only topics with no properties" if contract.objects else "lists no object"
        raise DqError(f"{path} describes no table: its `schema` {found}. Nothing is imported.")
    server = _chosen_server(path, contract, server_name)
    kind, default_schema = _WAREHOUSES.get(server.type, _WAREHOUSES["duckdb"])
    if kind == "duckdb":
        is_file = server.type == kind and server.database and not {*server.database} & {"?", "@"}
        file = path.parent / str(server.database) if is_file else out / "warehouse.duckdb"
        warehouse = connection.duckdb_file(file, out)
    else:
        warehouse = connection.server(kind, server.model_dump())
    imported = ImportResult(f"`dq import odcs` from {path.name}, id {contract.id}", *warehouse)
    for other in contract.servers:
        if other.type not in _WAREHOUSES:
            imported.leave_out(f"server {other.server}", f"dq monitors no tables on {other.type}")
        elif other is not server:
            imported.leave_out(f"server {other.server}", "one is imported. --server chooses it")
    database = {"snowflake": server.database, "bigquery": server.project}.get(kind)
    schema = schema or server.schema_name or server.dataset or default_schema
    _Importer(contract, imported, database, schema).run(tables)
    if not imported.drafts:
        raise DqError("\n".join([f"{path} has no table that dq can name.", *imported.left_out]))
    return imported


def _is_table(entry: SchemaObject) -> bool:
    return bool(entry.properties or entry.quality) or entry.physical_type != "topic"


def _chosen_server(path: Path, contract: Contract, name: str | None) -> Server:
    named = [server for server in contract.servers if name in (None, server.server)]
    if name and not named:
        names = [server.server for server in contract.servers]
        raise ConfigError(f"{path} has no server '{name}'. {nearest(name, names)}")
    return next((server for server in named if server.type in _WAREHOUSES), Server(type="none"))


@dataclass
class _Importer:
    contract: Contract
    imported: ImportResult
    database: str | None
    schema: str | None

    def run(self, tables: list[SchemaObject]) -> None:
        drafts: dict[str, ImportedPipeline] = {}
        for table in self.contract.objects:
            with self.imported.or_leave_out(table.name):
                if table not in tables:
                    raise DqError("it is a topic with no properties")
                drafts[table.name] = self._table(table)
        for level in self.contract.sla_properties:
            with self.imported.or_leave_out(f"service level {level.name}"):
                self._service_level(level, drafts)
        columns = [prop for table in tables for prop in table.properties]
        if any(prop.logical_type or prop.physical_type for prop in columns):
            reason = "dq reads the stored types. `schema_changes` reports when they change"
            self.imported.leave_out("logicalType and physicalType", reason)
        rules = [rule for element in (*tables, *columns) for rule in element.quality]
        parts: list[Part] = [self.contract, *tables, *columns, *rules]
        if unread := sorted({key for part in parts for key in part.unread}):
            self.imported.leave_out(", ".join(unread), "a pipeline has no such settings")

    def _table_named(self, name: str) -> str:
        table = self.contract.object_named(name)
        parts = (table.stored_name if table else name).split(".")
        if len(parts) > 3 or not all(parts):
            raise DqError(f"'{'.'.join(parts)}' is not a table's name")
        defaults = {1: [self.database, self.schema], 2: [self.database], 3: []}[len(parts)]
        return table_name(*defaults, *parts)

    def _table(self, table: SchemaObject) -> ImportedPipeline:
        carried = table.custom(ENGINE) or {}
        _CarriedSettings.model_validate(carried)
        draft = self.imported.new_draft(
            table.name,
            description=table.description,
            owner=self.contract.team.owner,
            schema=SCHEMA,
            source={"table": self._table_named(table.name)},
            **carried,
        )
        if table.physical_type not in (None, "table", "view"):
            kind, name = table.physical_type, draft.settings["source"]["table"]
            self.imported.notes.append(f"The {kind} {table.name} is read as the table {name}.")
        key = sorted(
            (prop for prop in table.properties if prop.primary_key),
            key=lambda prop: prop.primary_key_position,
        )
        for prop in table.properties:
            self._property(draft, table, prop)
        if key:
            draft.settings["key"] = [prop.stored_name for prop in key]
            draft.add("primary_key", Entry("unique", None, {"columns": draft.settings["key"]}))
        self._rules(draft, table, table)
        return draft

    def _property(self, draft: ImportedPipeline, table: SchemaObject, prop: Property) -> None:
        name, place = prop.stored_name, f"{table.name}.{prop.name}"
        sensitive = prop.classification.lower() in _SENSITIVE or None
        draft.describe_column(name, description=prop.description, sensitive=sensitive)
        if prop.required or prop.primary_key:
            draft.add(f"{name}_required", Entry("not_null", name))
        if prop.unique:
            draft.add(f"{name}_unique", Entry("unique", name, {"ignore_null": True}))
        for option, given in constraints_of(prop).items():
            with self.imported.or_leave_out(f"{place} {option}", draft):
                check = check_of_constraint(prop, option, given, draft.dialect)
                draft.add(f"{name}_{to_snake(option)}", check)
        if {"items", "properties"} & {*prop.unread}:
            self.imported.leave_out(f"what {place} contains", "dq checks no nested values", draft)
        self._rules(draft, table, prop)

    def _rules(self, draft: ImportedPipeline, table: SchemaObject, element: Element) -> None:
        subject = None if element is table else element.stored_name
        place = f"{table.name}.{element.name}" if subject else table.name
        read = RuleReader(table, subject, draft.dialect, self._table_named)
        for rule in element.quality:
            kind = rule.metric or rule.rule or rule.type
            with self.imported.or_leave_out(f"{place} rule {rule.name or rule.id or kind}", draft):
                check = read.check(rule).with_options(description=rule.description)
                draft.add(rule.name or rule.id or f"{subject or ''}_{to_snake(kind)}", check)
            if rule.schedule:
                with self.imported.or_leave_out(f"{place} schedule {rule.schedule}", draft):
                    TypeAdapter(Trigger).validate_python(rule.schedule)
                    entries = [*draft.settings.get("schedule", []), rule.schedule]
                    draft.settings["schedule"] = list(dict.fromkeys(entries))
        for link in element.relationships:
            with self.imported.or_leave_out(f"{place} relationship to {', '.join(link.to)}", draft):
                check = self._references(link, subject)
                draft.add(f"{'_'.join(check.options['columns'])}_references", check)

    def _references(self, link: Relationship, subject: str | None) -> Entry:
        ours = [subject] if subject else [self._column_at(place)[1] for place in link.ours]
        theirs = [self._column_at(place) for place in link.to]
        if len(ours) != len(theirs) or len({other for other, _ in theirs}) != 1:
            raise DqError("`from` and `to` must list as many properties, each of one object")
        pairs = {name: their_name for name, (_, their_name) in zip(ours, theirs, strict=True)}
        options = {"table": self._table_named(theirs[0][0]), "columns": pairs, "ignore_null": True}
        return Entry("references", None, options)

    def _column_at(self, reference: str) -> tuple[str, str]:
        """The object's name and the stored column that a reference means."""
        found = re.fullmatch(r"([^./#]+)\.([^./#]+)|/?schema/([^/]+)/properties/([^/]+)", reference)
        if not found:
            raise DqError(f"'{reference}' is not a column of a table in this contract")
        name, prop = filter(None, found.groups())
        table = self.contract.object_named(name)
        return (table.name, table.column(prop)) if table else (name, prop)

    def _service_level(self, level: ServiceLevel, drafts: dict[str, ImportedPipeline]) -> None:
        if level.name not in ("latency", "ly", "freshness"):
            raise DqError("of the service levels, dq checks only latency")
        element = level.element or self.contract.sla_default_element
        if not element:
            raise DqError("it names no `element` that holds the time")
        unit = level.unit.lower()
        letter = _DURATIONS.get(unit) or _DURATIONS.get(unit.removesuffix("s"))
        if not letter:
            raise DqError(f"its unit `{level.unit}` is not one from seconds to weeks")
        for name, time in (self._column_at(place.strip()) for place in element.split(",")):
            if name not in drafts:
                raise DqError(f"the contract has no table '{name}'")
            limit = {"fail": {"above": f"{level.value}{letter}"}}
            drafts[name].add(f"{time}_freshness", Entry("freshness", time, limit))
