"""What the importers share: reading another tool's files, and drafting pipeline files."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from dq_pipeline.checks.base import AnyCheck, Check
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, slug
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.config.yaml_text import present, yaml_text
from dq_pipeline.interop.plan import comment
from dq_pipeline.interop.writing import Stamp
from dq_pipeline.project.pipeline import is_reserved
from dq_pipeline.project.project import PROJECT_FILE, ProjectFile
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import WAREHOUSES, WORK_PREFIX, table_parts
from dq_pipeline.warehouse.sql import Sql, sql


class DocumentPart(BaseModel):
    """A key that is null takes its default."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


def parsed(text: str, dialect: str, *, is_query: bool = False) -> Sql:
    try:
        tree = (user_sql.query if is_query else user_sql.expression)(text, dialect)
    except ValueError as problem:
        raise DqError(f"dq cannot use `{' '.join(text.split())[:80]}`: {problem}") from None
    # dq quotes every name, and PostgreSQL would then no longer fold its case.
    return normalize_identifiers(tree, dialect) if dialect == "postgres" else tree


def table_name(*parts: str | None) -> str:
    """The parts joined into a table's name, as a pipeline file writes it."""
    for part in filter(None, parts):
        if "." in part or "${" in part:
            raise DqError(f"a pipeline file cannot name '{part}'. Make a view with a plainer name")
    return ".".join(filter(None, parts))


def table_tree(name: str) -> exp.Table:
    places = zip(("table", "db", "catalog"), reversed(table_parts(name)), strict=False)
    return exp.table_(**dict(places), quoted=True)


def rows_counted(condition: Sql) -> Sql:
    return sql("SELECT COUNT(*) FROM this WHERE $condition", condition=condition)


def results_counted(query: Sql) -> Sql:
    return sql("SELECT COUNT(*) FROM $query AS failures", query=exp.Subquery(this=query))


def repeats(keys: list[Sql], among: Sql) -> Sql:
    """A row for each key that repeats, with its number of rows."""
    query = "SELECT COUNT(*) AS copies FROM this WHERE $among GROUP BY $keys HAVING COUNT(*) > 1"
    return sql(query, among=among, keys=keys)


class Connection(NamedTuple):
    warehouse: dict[str, Any]
    advice: str | None
    """What the user has yet to supply."""


def duckdb_file(path: Path, out: Path) -> Connection:
    warehouse = {"type": "duckdb", "path": os.path.relpath(path.resolve(), out.resolve())}
    advice = f"{path} does not exist yet. If the tables are elsewhere, change the warehouse."
    return Connection(warehouse, None if path.exists() else advice)


def server(kind: str, given: Mapping[str, Any]) -> Connection:
    """The connection to a PostgreSQL, Snowflake or BigQuery server."""

    def name(*keys: str) -> str:
        """The first value that is a plain name or a variable. Others may hold a password."""
        values = (str(given.get(key) or "") for key in keys)
        return next((text for text in values if re.fullmatch(r"[\w.-]+|\$\{\w+\}", text)), "")

    if kind == "postgres":
        user, port = name("user"), name("port")
        place = f"{user and f'{user}@'}{name('host')}{port and f':{port}'}"
        url = f"postgresql://{place}/{name('dbname', 'database')}"
        advice = "Set PGPASSWORD, and PGHOST and PGUSER if its `url` lacks them."
        return Connection({"type": kind, "url": url}, advice)
    if kind == "bigquery":
        project = name("project", "database") or "${GOOGLE_CLOUD_PROJECT}"
        advice = "It signs in with Application Default Credentials."
        return Connection(present(type=kind, project=project, location=name("location")), advice)
    needed = {
        key: name(key) or f"${{SNOWFLAKE_{key.upper()}}}" for key in ("account", "user", "database")
    }
    optional = present(warehouse=name("warehouse"), role=name("role"))
    warehouse = {"type": kind, **needed, **optional, "password": "${SNOWFLAKE_PASSWORD}"}
    return Connection(warehouse, "Set the environment variables that it names.")


_LONGEST_NAME = 96
_LIMITS = {"warn", "fail"}
_CHECK: TypeAdapter[Check] = TypeAdapter(AnyCheck)


class Entry(NamedTuple):
    """A check as a pipeline file lists it."""

    kind: str
    column: str | None = None
    options: dict[str, Any] = {}

    def with_options(self, **options: Any) -> "Entry":
        return self._replace(options=self.options | present(**options))


@dataclass
class ImportedPipeline:
    """One pipeline file that an import will write."""

    name: str
    dialect: str
    settings: dict[str, Any]
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: dict[str, Entry] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def describe_column(self, name: str, **settings: Any) -> dict[str, Any]:
        described = self.columns.setdefault(find_name(name, self.columns) or name, {})
        described.update(present(**settings))
        return described

    def add(self, name: str, entry: Entry) -> None:
        """Add a check, or raise a DqError that says why a pipeline file could not hold it."""
        try:
            context = {"dialect": self.dialect}
            _CHECK.validate_python({entry.kind: entry.options}, context=context).attach(
                entry.column
            )
        except ValueError as problem:
            raise DqError(reason_of(problem)) from None
        name = _shortened(slug(name) or entry.kind, _LONGEST_NAME)
        if (other := self.checks.get(name)) and _differ_in_severity_only(other, entry):
            self.checks[name] = other.with_options(**entry.options)
        else:
            self.checks[_unused_name(name, {*self.checks, "source_readable"})] = entry

    def as_yaml(self) -> str:
        columns = {name: dict(settings) for name, settings in self.columns.items()}
        whole = {"name": self.name, **self.settings, "dialect": self.dialect, "columns": columns}
        for name, (kind, column, options) in self.checks.items():
            owner = (
                columns.setdefault(find_name(column, columns) or column, {}) if column else whole
            )
            owner.setdefault("checks", []).append({kind: {"name": name, **options}})
        notes = "".join(comment("#", f"Not imported: {line}") for line in self.left_out)
        return notes + yaml_text(present(**whole))


@dataclass
class ImportResult:
    """An import's result: the drafts, the target's settings, and what was left out."""

    origin: str
    """The command and its input, for each file's stamp."""
    warehouse: dict[str, Any]
    """The warehouse settings for a new dq.yaml."""
    advice: str | None
    """What `warehouse` still needs from the user."""
    drafts: list[ImportedPipeline] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def new_draft(self, wanted: str, **settings: Any) -> ImportedPipeline:
        """Add a draft, under the valid and free pipeline name that is nearest to `wanted`."""
        dialect, name = self.warehouse["type"], slug(wanted)
        if is_reserved(name) or not name[:1].isalpha():
            name = f"table_{name}"
        room = WAREHOUSES.kinds[dialect].longest_table_name - len(f"{WORK_PREFIX}judged_") - 3
        taken = {draft.name for draft in self.drafts}
        name = _unused_name(_shortened(name, min(room, _LONGEST_NAME)), taken)
        self.drafts.append(ImportedPipeline(name, dialect, present(**settings)))
        return self.drafts[-1]

    def leave_out(self, what: str, reason: str, draft: ImportedPipeline | None = None) -> None:
        line = f"{what}: {reason.rstrip('.')}."
        self.left_out.append(line)
        if draft:
            draft.left_out.append(line)

    @contextmanager
    def or_leave_out(self, what: str, draft: ImportedPipeline | None = None) -> Iterator[None]:
        try:
            yield
        except (DqError, ValidationError) as problem:
            self.leave_out(what, reason_of(problem), draft)


def reason_of(problem: Exception) -> str:
    if not isinstance(problem, ValidationError):
        return str(problem)
    first = problem.errors()[0]
    place, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    if first["type"] == "unexpected_keyword_argument":
        return f"dq does not translate its argument `{place}`"
    return f"`{place}`: {cause}" if place else cause


def _shortened(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 9]}_{fingerprint(name)[:8]}"


def _unused_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return next(option for option in chain([name], numbered) if option not in taken)


def _differ_in_severity_only(known: Entry, other: Entry) -> bool:
    first, second = (set(entry.options) & _LIMITS for entry in (known, other))
    rest = (set(known.options) | set(other.options)) - _LIMITS
    same_check = known.kind == other.kind and known.column == other.column
    alike = same_check and all(known.options.get(k) == other.options.get(k) for k in rest)
    return alike and len(first) == len(second) == 1 and first != second


def write_import(imported: ImportResult, out: Path, *, force: bool) -> Iterator[str]:
    """Yields a sentence for each thing that the user should know."""
    if not (out / PROJECT_FILE).exists():
        out.mkdir(parents=True, exist_ok=True)
        settings = {"targets": {"default": {"warehouse": imported.warehouse}}}
        (out / PROJECT_FILE).write_text(yaml_text(settings), "utf-8")
        yield f"Wrote {out / PROJECT_FILE}. {imported.advice or ''}".strip()
    folder, stamp = _pipelines_folder(out), Stamp("#", imported.origin)
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {folder / f"{draft.name}.yaml": draft for draft in imported.drafts}
    written = checks = 0
    for path, draft in drafts.items():
        if force or not path.exists() or stamp.is_intact(path):
            path.write_text(stamp.on(path.name, draft.as_yaml()), "utf-8")
            written, checks = written + 1, checks + len(draft.checks)
        else:
            why = "it was edited" if stamp.is_on(path) else "this import did not write it"
            yield f"Kept {path}, because {why}. --force replaces it."
    for path in sorted(set(folder.glob("*.yaml")) - set(drafts)):
        if stamp.is_intact(path):
            path.unlink()
            yield f"Removed {path}: its table is no longer imported."
        elif stamp.is_on(path):
            yield f"Kept {path}, because it was edited. Its table is no longer imported."
    yield f"Pipelines written to {folder}: {written:,}; checks in them: {checks:,}."


def _pipelines_folder(out: Path) -> Path:
    file = YamlFile(out / PROJECT_FILE)
    for written in file.parse(ProjectFile, file.data).pipelines:
        if not (out / written).is_file():
            return out / written
    raise file.error("list a folder, for the imported files", "pipelines")
