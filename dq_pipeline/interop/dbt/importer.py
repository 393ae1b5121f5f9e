"""A dbt project as pipelines that monitor its tables, with a check for each test."""

import re
from pathlib import Path
from typing import Any

from sqlglot.dialects import DIALECT_MODULE_NAMES

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.interop.dbt import (
    expectations_tests,  # noqa: F401
    utils_tests,  # noqa: F401
)
from dq_pipeline.interop.dbt import translation as core_tests
from dq_pipeline.interop.dbt.manifest import (
    EXPORT_TAG,
    PROJECT_FILE,
    Config,
    DbtFreshness,
    DbtProject,
    Manifest,
    Node,
    with_env_references,
    with_env_values,
)
from dq_pipeline.interop.dbt.translation import (
    TRANSLATORS,
    ArgumentReader,
    Translation,
    age_in_seconds,
    name_of,
)
from dq_pipeline.interop.imports import (
    Connection,
    Entry,
    ImportedPipeline,
    ImportResult,
    duckdb_file,
    parsed,
    server,
)
from dq_pipeline.warehouse.base import WAREHOUSES
from dq_pipeline.warehouse.sql import all_of, sql

_NEVER = 10**12
"""The age of a source with no time in it."""


def check_of_test(read: ArgumentReader) -> Entry:
    config = read.test.config
    fail_calc, macro = " ".join(config.fail_calc.lower().split()), read.manifest.macro_of(read.test)
    # A few tests of dbt-utils set their own `fail_calc`, and their translations count the same.
    if fail_calc != "count(*)" and not ("fail_calc" in macro and fail_calc in macro):
        raise DqError(f"dq does not translate `fail_calc: {config.fail_calc}`")
    meaning = _translation(read)
    check = _with_limits(read, meaning, _limits(config))
    configured = config.where if read.test.test_metadata else None  # A singular test ignores it.
    filters = [read.expression(text) for text in (configured, meaning.where) if text]
    filters += [parsed(check.options["where"], read.dialect)] if "where" in check.options else []
    where = read.text(all_of(filters)) if filters else None
    return check.with_options(where=where, description=read.test.description)


def check_of_freshness(read: ArgumentReader, freshness: DbtFreshness) -> Entry:
    source, limits = read.test, freshness.limits
    if source.loaded_at_query:
        raise DqError("dq does not translate `loaded_at_query`")
    if not source.loaded_at_field:
        if read.dbt_dialect not in ("snowflake", "bigquery"):
            raise DqError(
                f"it has no `loaded_at_field`, and {read.dbt_dialect} keeps no write time"
            )
        return Entry("freshness", None, limits)
    time = read.column(source.loaded_at_field)
    if name_of(time):
        check = Entry("freshness", time.name, {"ignore_future": False})
    else:
        age = age_in_seconds(time)
        query = sql("SELECT COALESCE($age, $never) FROM this", age=age, never=_NEVER)
        check = Entry("sql", None, {"query": read.text(query)})
    where = freshness.filter and read.text(read.expression(freshness.filter))
    return check.with_options(where=where, **limits)


def _translation(read: ArgumentReader) -> Translation:
    generic = read.test.test_metadata
    if generic is None:
        return core_tests.singular(read)
    # A project's own macro may have the name of one of dbt's, and then replaces it.
    macros = (macro.split(".") for macro in read.test.depends_on.macros)
    packages = (parts[1] for parts in macros if parts[2:] == [f"test_{generic.name}"])
    name = f"{generic.namespace or next(packages, 'dbt')}.{generic.name}"
    if name not in TRANSLATORS:
        raise DqError(f"dq has no translation of {name}")
    given = dict(generic.kwargs)
    # Unless a flag is set, dbt 1.10 leaves the arguments nested.
    given |= given.pop("arguments") if isinstance(given.get("arguments"), dict) else {}
    arguments = {key: value for key, value in given.items() if key != "model" and value is not None}
    return TRANSLATORS[name](read, **arguments)


def _limits(config: Config) -> dict[str, dict[str, int]]:
    """By status, the bounds on the number of failures."""
    limits = {"warn": _bounds("warn_if", config.warn_if)}
    if config.severity.lower() != "warn":
        limits["fail"] = _bounds("error_if", config.error_if)
        if limits["fail"] == limits["warn"]:
            del limits["warn"]
    highest = max(at for bounds in limits.values() for at in bounds.values())
    if config.limit is not None and config.limit <= highest:
        raise DqError(f"`limit: {config.limit}` caps the count that its thresholds judge")
    return limits


def _bounds(setting: str, condition: str) -> dict[str, int]:
    found = re.fullmatch(r"\s*([<>!=]+)\s*(\d+)\s*", condition)
    match (found[1], int(found[2])) if found else None:
        case (">", n) | ("!=" | "<>", 0 as n):
            return {"above": n}
        case (">=", n):
            return {"above": n - 1}
        case ("<", n):
            return {"below": n}
        case ("<=", n) | ("=", 0 as n):
            return {"below": n + 1}
        case ("!=" | "<>", n):
            return {"above": n, "below": n}
    raise DqError(f"`{setting}: {condition}` is no upper or lower limit")


def _with_limits(
    read: ArgumentReader, meaning: Translation, limits: dict[str, dict[str, int]]
) -> Entry:
    """The translation's check if it can take dbt's thresholds, or else a count of failures."""
    check = meaning.check
    tolerates_none = all(bounds == {"above": 0} for bounds in limits.values())
    tolerated: dict[str, Any] = {
        status: bounds.get("above", -1) for status, bounds in limits.items()
    }
    are_tolerances = all(
        limits[status] == {"above": n} and n >= 0 for status, n in tolerated.items()
    )
    if check and meaning.bounds and tolerates_none:
        return check.with_options(**dict.fromkeys(limits, meaning.bounds))
    if (
        check
        and not meaning.bounds
        and (tolerates_none or (are_tolerances and meaning.counts_alike))
    ):
        return check if tolerated == {"fail": 0} else check.with_options(**tolerated)
    return Entry("sql", None, {"query": read.text(meaning.failures), **limits})


SCHEMA = "dbt_checks"


def import_dbt(path: Path, out: Path) -> ImportResult:
    project = DbtProject.at(path if path.is_dir() else path.resolve().parent.parent)
    notes = []
    if path.is_dir():
        if project is None:
            raise ConfigError(f"{path} has no {PROJECT_FILE}. Name a dbt project or its manifest.")
        if not project.manifest_path.is_file():
            raise ConfigError(f"There is no {project.manifest_path}. Run `dbt parse` in {path}.")
    manifest = Manifest.read(project.manifest_path if project and path.is_dir() else path)
    if project and (changed := project.changed_since_parse(manifest)):
        raise ConfigError(f"The manifest is stale: {changed} has changed. Run `dbt parse` first.")
    adapter = manifest.metadata.adapter_type or "duckdb"
    if adapter not in WAREHOUSES.kinds:
        notes.append(f"dq cannot connect to {adapter}, so the pipelines are written for DuckDB.")
    origin = f"`dq import dbt` from {manifest.metadata.project_name or 'a manifest'}"
    imported = ImportResult(origin, *_connection(manifest, project, out), notes=notes)
    tests: dict[str, list[Node]] = {key: [] for key in manifest.tables}
    for test in manifest.tests:
        with imported.or_leave_out(test.name):
            if not test.config.enabled:
                raise DqError("it is disabled in dbt")
            if EXPORT_TAG in test.tags:
                raise DqError("`dq export dbt` wrote it from a check")
            tested = manifest.tested_by(test)
            manifest.table_of(tested)
            tests[tested.unique_id].append(test)
    for test in manifest.unit_tests.values():
        imported.leave_out(test.name, "a unit test checks a model's SQL, not its table")
    for key, node in sorted(manifest.tables.items()):
        if tests[key] or (node.freshness and node.freshness.limits):
            with imported.or_leave_out(node.label):
                _import_table(imported, manifest, node, tests[key])
    if not imported.drafts:
        reasons = "".join(f"\n{line}" for line in imported.left_out)
        raise DqError(f"{path} has no test or source freshness to import.{reasons}")
    if untested := len(manifest.tables) - len(imported.drafts):
        notes.append(f"Models, seeds, snapshots and sources with nothing to import: {untested:,}.")
    return imported


def _import_table(
    imported: ImportResult, manifest: Manifest, node: Node, tests: list[Node]
) -> None:
    draft = _new_draft(imported, manifest, node)
    adapter = manifest.metadata.adapter_type
    dialect = adapter if adapter and adapter in DIALECT_MODULE_NAMES else draft.dialect
    if node.freshness and node.freshness.limits:
        with imported.or_leave_out(f"freshness of {node.label}", draft):
            read = ArgumentReader(manifest, node, dialect, draft.dialect)
            draft.add("freshness", check_of_freshness(read, node.freshness))
    for test in tests:
        with imported.or_leave_out(test.name, draft):
            # dagster-dbt puts an asset check with the test's own name on the same asset.
            draft.add(
                f"dq_{test.name}",
                check_of_test(ArgumentReader(manifest, test, dialect, draft.dialect)),
            )


def _new_draft(imported: ImportResult, manifest: Manifest, node: Node) -> ImportedPipeline:
    source = {"table": manifest.table_of(node), "asset": node.asset_key}
    if any(other.settings["source"].get("asset") == node.asset_key for other in imported.drafts):
        imported.leave_out(f"asset key of {node.label}", f"another table has {source.pop('asset')}")
    draft = imported.new_draft(
        node.label,
        description=node.description,
        owner=manifest.owner_of(node),
        schema=SCHEMA,
        source=source,
    )
    for name, column in node.columns.items():
        if column.description:
            draft.describe_column(name.strip('"`'), description=column.description)
    return draft


def _connection(manifest: Manifest, project: DbtProject | None, out: Path) -> Connection:
    adapter, database = manifest.metadata.adapter_type, manifest.database
    outputs = [
        output for output in (project.outputs() if project else ()) if output.get("type") == adapter
    ]
    if adapter and adapter != "duckdb" and adapter in WAREHOUSES.kinds:
        settings = {
            key: with_env_references(str(value))
            for key, value in (outputs or [{}])[0].items()
            if value
        }
        return server(adapter, {"database": database} | settings)
    # DuckDB names a database after its file. The address of a service may hold a token.
    paths = (with_env_values(str(output.get("path"))) for output in outputs)
    files = (path for path in paths if Path(path).stem == database and not {*path} & {"?", "@"})
    file = Path(next(files, f"{database or 'warehouse'}.duckdb")).expanduser()
    return duckdb_file((project.folder if project else out) / file, out)
