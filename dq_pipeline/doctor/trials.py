"""A trial of a target: two tiny pipelines in scratch schemas, and one question to each model."""

import math
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

from dq_pipeline.checks.result import Result
from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.fill.cascade import FillCascade, Input
from dq_pipeline.models.base import ModelSettings, Task
from dq_pipeline.models.builtin import BuiltinSettings
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.target import Review
from dq_pipeline.publish.record import JudgedBuild, published_name
from dq_pipeline.run.results import StageResult
from dq_pipeline.run.session import Session, open_store
from dq_pipeline.run.stages import build, build_all, check
from dq_pipeline.state.ledger import insert_rows
from dq_pipeline.warehouse.base import Warehouse, schema_parts
from dq_pipeline.warehouse.sql import Columns, identifier, sql, table

_TRIAL = Path(__file__).parent / "trial"
_NOW = datetime(2026, 1, 15, 12)
_EVENTS: Columns = {"id": "integer", "colour": "text", "seen": "timestamp"}
_FIRST_ROW = (1, "Café", Decimal("1.5"), datetime(2026, 1, 15, 11), '{"it\'s": "a \\\\ b"}')


class Trial(NamedTuple):
    """One thing that the doctor tried, and how it went."""

    name: str
    ok: bool
    detail: str


def read_trial(name: str) -> tuple[Pipeline, dict[str, str]]:
    """A trial's pipeline, and its checks' known answers."""
    file = YamlFile(_TRIAL / name)
    answers = file.data.pop("answers", {})
    return Pipeline.read(file), answers


def examine(project: Project) -> Iterator[Trial]:
    for module, release in project.plugins.items():
        yield Trial(f"plug-in {module}", True, release)
    name = f"doctor_{uuid4().hex[:8]}"
    trial, days = (
        read_trial(file)[0].model_copy(update={"schema_name": schema})
        for file, schema in (("trial.yaml", name), ("days.yaml", f"{name}_days"))
    )
    scratch = replace(project, pipelines={pipeline.name: pipeline for pipeline in (trial, days)})
    settings, schema = project.target.warehouse, scratch.schema_of(trial)
    with TemporaryDirectory() as folder, settings.open({"pipeline": "doctor"}) as warehouse:
        # The trials' review items must not reach the project's store.
        target = project.target.model_copy(update={"review": Review(), "trulens": None})
        scratch = replace(scratch, folder=Path(folder), target=target)
        schemas_made: list[str] = []

        def enter() -> str:
            warehouse.create_schema(schema)
            schemas_made.append(schema)
            with warehouse.hold(schema):
                return f"{settings.describe()}, scratch schema {schema}"

        try:
            yield (entered := _try("connect", enter))
            if entered.ok:
                yield _try("version", warehouse.version)
                yield from _source_trials(project, warehouse, schema)
                store = open_store(scratch, trial, warehouse, "doctor")
                session = Session(scratch, trial, store, _NOW, full_refresh=True)
                yield from _warehouse_trials(session)
                if store.has(published_name(store)):
                    schemas_made.append(scratch.schema_of(days))
                    yield from _day_trials(scratch, days, warehouse)
                yield from _model_trials(session)
        finally:
            cleaned = _try("clean up", lambda: _drop(warehouse, schemas_made))
        if schemas_made:
            yield cleaned


def _drop(warehouse: Warehouse, schemas: list[str]) -> None:
    for schema in reversed(schemas):
        warehouse.drop_schema(schema)


def _try(name: str, attempt: Callable[[], str | None]) -> Trial:
    try:
        return Trial(name, True, attempt() or "")
    except DqError as error:
        return Trial(name, False, str(error))


def _source_trials(project: Project, warehouse: Warehouse, scratch: str) -> Iterator[Trial]:
    """On an engine with locations, check that each source table is in dq's own location."""

    def compare(pipeline: Pipeline, written: str) -> str:
        home = project.schema_of(pipeline)
        ours = warehouse.location(identifier(home)) or warehouse.location(identifier(scratch))
        theirs = warehouse.location(*schema_parts(written, home))
        if theirs not in (None, ours):
            raise DqError(
                f"{written} is in {theirs}, and {home} in {ours}. Set `location: {theirs}`, and "
                f"another `schema` if {home} exists."
            )
        return f"in {theirs}" if theirs else "its dataset does not exist yet"

    copied = [
        (pipeline, pipeline.source.table)
        for pipeline in project.pipelines.values()
        if pipeline.publishes
    ]
    if warehouse.has_locations:
        for pipeline, written in copied:
            if written:
                yield _try(f"source of {pipeline.name}", partial(compare, pipeline, written))


def _warehouse_trials(session: Session) -> Iterator[Trial]:
    for name, attempt in {"load": _load, "checks": _check, "publish": _publish}.items():
        yield (trial := _try(name, partial(attempt, session)))
        if name == "load" and not trial.ok:
            return


def _load(session: Session) -> str:
    build(session, "raw", [])
    build(session, "clean", [])
    return f"{session.store.count(session.pipeline.name)} rows"


def _check(session: Session) -> str:
    checks = session.pipeline.checks_by_stage
    results = check(session, "raw", checks["raw"]).results
    results += check(session, "clean", checks["clean"]).results
    _compare(results)
    return f"{len(results)} gave their known answers"


def _compare(results: list[Result]) -> None:
    _, known = read_trial("trial.yaml")
    wrong = [
        f"{result.check} should be {known[result.check]}: {result.message}"
        for result in results
        if result.status == "error"
        or not (
            known[result.check] == "any"
            or math.isclose(float(known[result.check]), _number(result), rel_tol=1e-5)
        )
    ]
    if wrong:
        raise DqError("\n".join(wrong))


def _number(result: Result) -> float:
    return math.nan if result.value is None else result.value


def _publish(session: Session) -> str:
    store = session.store
    # Twice, because replacing a table's rows takes other statements than creating it.
    for _ in range(2):
        _compare((result := build(session, "judged")).results)
        _raise_refusals(result)
    query = 'SELECT id, "ship colour", amount, seen, note FROM $table ORDER BY _row'
    rows = store.warehouse.rows(sql(query, table=store.table(published_name(store))))
    if len(rows) != 3 or rows[0] != _FIRST_ROW:
        raise DqError(f"expected 3 rows, the first being {_FIRST_ROW}, and read {rows}")
    return "3 rows published and 1 quarantined, twice"


def _day_trials(project: Project, pipeline: Pipeline, warehouse: Warehouse) -> Iterator[Trial]:
    schema = project.schema_of(pipeline)
    events, published = table(schema, "events"), table(schema, f"judged_{pipeline.name}")

    def run(day: int, row: tuple[int, str | None]) -> JudgedBuild:
        insert_rows(warehouse, events, _EVENTS, [(*row, datetime(2026, 1, day, 9))])
        store, key = open_store(project, pipeline, warehouse, f"doctor {day}"), f"2026-01-{day}"
        new_session = partial(Session, project, pipeline, store, _NOW, asked=(key, key))
        for result in build_all(pipeline, new_session):
            _raise_refusals(result)
        return JudgedBuild.required(store)

    def expect(*rows: tuple[int, str]) -> None:
        found = warehouse.rows(sql("SELECT id, colour FROM $rows ORDER BY 1", rows=published))
        if found != list(rows):
            raise DqError(f"expected {list(rows)}, and read {found}")

    def first_day() -> str:
        warehouse.create_schema(schema)
        warehouse.create(events, _EVENTS)
        run(14, (7, "Red"))
        expect((7, "Red"))
        return "one day published"

    def second_day() -> str:
        if reason := run(15, (1, None)).why_rebuilt:
            raise DqError(f"the table was built again: {reason}")
        return "the next day added"

    def lookup() -> str:
        expect((1, "Café"), (7, "Red"))
        return "a blank filled from another pipeline's table"

    attempts = {"partition": first_day, "incremental publish": second_day, "lookup": lookup}
    for name, attempt in attempts.items():
        yield (trial := _try(name, attempt))
        if not trial.ok:
            return


def _raise_refusals(result: StageResult) -> None:
    if result.refusals:
        raise DqError("\n".join(map(str, result.refusals)))


def _model_trials(session: Session) -> Iterator[Trial]:
    target, builtin = session.project.target, BuiltinSettings(type="builtin")
    for filler in target.filler:
        yield _try(f"filler {filler.label}", partial(_ask, session, filler, builtin))
    for judge in target.judge:
        yield _try(f"judge {judge.label}", partial(_ask, session, builtin, judge))


def _ask(session: Session, filler: ModelSettings, judge: ModelSettings) -> str:
    task = Task("colour", "What colour is the car?", "The car is {value}.")
    colours = Reference([("red", None), ("blue", None)], {})
    [[proposal]] = FillCascade(session.store, [filler], [judge]).settle(
        task, colours, [Input("They came in a blue car.", "", 1)]
    )
    if proposal.error:
        raise DqError(proposal.error)
    if filler.plugin_version or judge.plugin_version:
        return "answered"  # A plug-in may know only its own column, and nothing of cars.
    if (proposal.value, proposal.verdict) != ("blue", "accepted"):
        raise DqError(f"a blue car came out as {proposal.value or 'unknown'}, {proposal.verdict}")
    return "gave the known answer"


def try_destinations(project: Project, send: bool) -> Iterator[Trial]:
    # Apprise is slow to import.
    from dq_pipeline.alerts.delivery import beat, send_test, service_at

    urls = {
        destination.name: destination.url
        for destination in project.target.alerts
        if destination.url
    }
    if send and not urls:
        yield Trial("alert", False, "the target's `alerts` has no `url`, so alerts go to the log")
    for name, url in urls.items():
        try:
            service = service_at(url).service_name
            if send:
                send_test(url, project.target_name)
        except DqError as error:
            yield Trial(f"alert {name}", False, str(error))
        else:
            outcome = "took the test alert" if send else "not contacted; --alert sends a test"
            yield Trial(f"alert {name}", True, f"{service}, {outcome}")
    if send and project.target.heartbeat:
        try:
            beat(project.target.heartbeat)
        except DqError as error:
            yield Trial("heartbeat", False, str(error))
        else:
            yield Trial("heartbeat", True, "took the call")


_PACKAGES = (
    *("dq-pipeline", "dagster", "sqlglot", "duckdb", "psycopg"),
    *("snowflake-connector-python", "google-cloud-bigquery"),
)
_NAMING_SETTINGS = ("account", "user", "database", "host", "project", "endpoint")
# These trials' names and errors may quote the team's own names, or details of a login.
_PRIVATE_TRIALS = ("connect", "source", "filler", "judge", "alert", "heartbeat")


def bug_report(project: Project, trials: Iterable[Trial]) -> str:
    """List versions, types and each trial's outcome. Only the warehouse's errors are quoted."""
    target = project.target
    lines = [
        ", ".join(_versions()),
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"warehouse {target.warehouse.type}; "
        f"filler {', '.join(model.type for model in target.filler)}"
        f"; judge {', '.join(model.type for model in target.judge)}",
    ]
    for trial in trials:
        is_private = trial.name.startswith(_PRIVATE_TRIALS)
        is_shown = trial.name == "version" or not (trial.ok or is_private)
        detail = f": {_anonymous(trial.detail, project)}" if is_shown else ""
        name = trial.name.split()[0] if is_private else trial.name
        lines.append(f"{'ok  ' if trial.ok else 'FAIL'}  {name}{detail}")
    return "\n".join(["```text", *lines, "```"])


def _versions() -> Iterable[str]:
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"


def _anonymous(text: str, project: Project) -> str:
    settings = project.target.warehouse
    named = {
        str(setting): f"<{name}>"
        for name, setting in settings
        if name in _NAMING_SETTINGS and setting
    }
    named |= {settings.describe(): "<warehouse>", str(project.folder): ".", str(Path.home()): "~"}
    for private in sorted(named, key=len, reverse=True):
        text = text.replace(private, named[private])
    return text
