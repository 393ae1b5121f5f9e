"""The stages, in order. `build` brings one up to date and checks it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from dq_pipeline.checks import history
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.history import HISTORY
from dq_pipeline.checks.result import Result
from dq_pipeline.clean.cells import CHANGES, CLEAN_CHANGES
from dq_pipeline.clean.held import build_held_rows, held_rows_are_current
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.erase.erasure import erase_returned, with_computed_keys
from dq_pipeline.fill.grade import grades, outcomes
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.fill.stage import Filling, forget_fills
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.placeholders.stage import PLACEHOLDERS
from dq_pipeline.project.pipeline import Pipeline, seen_by_models
from dq_pipeline.publish.gate import EDITED, Gate, Refusal, unpassed_checks
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.publish.upstream import STOPPED
from dq_pipeline.publish.views import create_view, drop_removed_views
from dq_pipeline.run.absences import with_absences
from dq_pipeline.run.builders import (
    admission_of,
    bookmark_of,
    checker_of,
    cleaner_of,
    filling_of,
    publisher_of,
    review_of,
    scanner_of,
)
from dq_pipeline.run.causes import Explainer
from dq_pipeline.run.hold_grounds import HoldGrounds
from dq_pipeline.run.preflight import refuse_lost_digits, try_repairs
from dq_pipeline.run.results import Hold, StageResult
from dq_pipeline.run.session import DuePartitions, Session
from dq_pipeline.run.slices import ByPartition
from dq_pipeline.sources.base import Source, Wanted, raw_name
from dq_pipeline.sources.deliveries import Reasons
from dq_pipeline.state.records import Build, Stage
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.cloud import CloudWarehouse
from dq_pipeline.warehouse.draft import sweep_drafts
from dq_pipeline.warehouse.sql import Relation

RunStep = Stage | Literal["results"]
_BEFORE_THE_GATE: tuple[Stage, ...] = ("raw", "clean")
_NOTES_SHOWN = 50


def build(session: Session, stage: RunStep, checks: Sequence[Check] | None = None) -> StageResult:
    """Build a stage, and run these of its checks, by default all. The gate always runs all."""
    if stage == "scan" or not session.pipeline.publishes:  # No published table waits for it.
        return _build_and_check(session, stage, checks)
    try:
        result = _build_and_check(session, stage, checks)
    except WarehouseUnavailable:
        raise
    except Exception:
        _note_failure(session, stage)
        raise
    if result.is_blocked or (result.refusals and result.results):
        session.store.state.remember(**{STOPPED: stage})
    elif result.is_built and stage == "judged":
        session.store.state.remember(**{STOPPED: None})
    return result


def _note_failure(session: Session, stage: RunStep) -> None:
    with suppress(DqError):
        if (state := session.store.reopened().state).exists:
            state.remember(**{STOPPED: stage})


def _build_and_check(
    session: Session, stage: RunStep, checks: Sequence[Check] | None
) -> StageResult:
    pipeline = session.pipeline
    result = _BUILDS[stage](session)
    if stage not in ("results", "judged"):
        chosen = pipeline.checks_by_stage[stage] if checks is None else checks
        result.results = check(session, stage, chosen, just_built=True).results
    if result.is_built and stage in ("raw", "judged") and pipeline.publishes:
        result.holds = _holds(session.source)
    if result.is_built and stage == ("judged" if pipeline.publishes else "results"):
        result.blocked_partitions = _finish_partitions(session)
    return _with_partitions(session, result)


def follow_up(session: Session, stage: RunStep, result: StageResult) -> None:
    """Call this once the result is reported, so that a fault here cannot hide a publish."""
    if stage == "judged" and result.is_built:
        review_of(session).send_quarantine()
    for name in session.pipeline.views if result.blocked_partitions else ():
        build_view(session, name)  # The run fails here, before the views' own steps.


def check(
    session: Session, stage: Stage, checks: Sequence[Check], *, just_built: bool = False
) -> StageResult:
    """Run checks on the stage's table as it stands, and record their results."""
    use_tallies = just_built and not session.full_refresh
    checker = checker_of(session)
    if session.calendar and not just_built:  # A partition that no run has taken has no rows yet.
        taken = DuePartitions(session.source, session.calendar).taken
        checker = replace(checker, partitions=[key for key in checker.partitions if key in taken])
    results = with_absences(checker, checks, checker.check(stage, checks, use_tallies=use_tallies))
    results = Explainer(checker, stage).with_causes(checks, results)
    _record(session, stage, results)
    return _with_partitions(session, StageResult(session.pipeline, is_built=False, results=results))


def build_view(session: Session, name: str) -> StageResult:
    pipeline = session.pipeline
    made = create_view(session.store, name, pipeline.views[name], pipeline.dialect)
    return StageResult(pipeline, table=replace(made, label=name))


def steps_of(pipeline: Pipeline) -> list[RunStep]:
    needed: dict[RunStep, object] = {
        "raw": True,
        "clean": pipeline.publishes,
        "scan": pipeline.scan,
        "results": True,
        "fills": pipeline.open_columns,
        "judged": pipeline.publishes,
    }
    return [step for step, is_needed in needed.items() if is_needed]


def build_all(pipeline: Pipeline, new_session: Callable[[], Session]) -> Iterator[StageResult]:
    """Build every stage and view, without Dagster, until one is blocked or refused."""
    for step in steps_of(pipeline):
        yield (result := build(session := new_session(), step))
        follow_up(session, step, result)
        if result.is_blocked or result.error:
            return
    yield from (build_view(new_session(), name) for name in pipeline.views)


@contextmanager
def decisions_imported(session: Session) -> Iterator[None]:
    """Import people's waiting decisions, which may mend a held delivery."""
    with review_of(session).importing() as has_new:
        if has_new and (source := session.source).deliveries.events:
            source.ensure_loaded()
            before = source.version
            admission_of(session).admit(session.slices)
            if source.version != before:
                _rerun_blocking_checks(session, ["raw"])
        yield


def _load(session: Session) -> StageResult:
    pipeline, store, source = session.pipeline, session.store, session.source
    if not pipeline.publishes:
        return StageResult(pipeline)  # Its rows are checked where they stand.
    refuse_lost_digits(pipeline, source)
    try_repairs(pipeline, source, session.lookups)
    wanted = Wanted(session.slices, session.full_refresh, bookmark_of(store), key=pipeline.key)
    if (kept_for := pipeline.keep_superseded) is not None:
        cleaned = CleanBuild.last(store) or CleanBuild(columns={})
        wanted = wanted._replace(expire_before=session.now - kept_for, cleaned_at=cleaned.position)
    built = source.load(wanted)
    notes = _erase_returned(session)
    admission_of(session).admit(session.slices)
    result = StageResult(
        pipeline, table=source.stored_table(), counts={"new_rows": source.new_rows()}, notes=notes
    )
    if result.table:
        files = {"files": built.files, "new_files": source.new_files()}
        result.counts |= files | {"loaded": store.count(result.table.label)}
    if built.skipped:
        result.notes["skipped_files"] = built.skipped[:_NOTES_SHOWN]
    return result


def _clean(session: Session) -> StageResult:
    with decisions_imported(session):
        built = _build_clean(session)
        if notes := _erase_returned(session):
            built = _build_clean(session)
            _rerun_blocking_checks(session, ["raw"])
    review_of(session).clear_unused_parts()
    result = _result_of(session, built, built.table(session.store))
    result.counts, result.notes = {"new_rows": session.source.new_rows()}, notes
    if built.unplaced_mends:
        why = "as other rows now have their key. `dq review` asks again about each row"
        notes["unplaced_mends"] = [f"{built.unplaced_mends:,} no longer apply, {why}"]
    return result


def _erase_returned(session: Session) -> dict[str, list[str]]:
    """Returns the note for the run's summary, if there was anything to erase."""
    elsewhere = partial(session.erase_elsewhere, session)
    rows = erase_returned(session.project, session.pipeline, cleaner_of(session), elsewhere)
    note = f"rows that turned out to have an erased key: {rows:,}. `dq erase` lists what is left"
    return {"erased_again": [note]} if rows else {}


def _build_clean(session: Session) -> CleanBuild:
    _ensure_admitted(session)
    published, cleaner = JudgedBuild.last(session.store), cleaner_of(session)
    read_to = published.clean_version if published else 0
    built = cleaner.build(full_refresh=session.full_refresh, journal_read_to=read_to)
    build_held_rows(cleaner)
    return built


def _scan(session: Session) -> StageResult:
    _ensure_admitted(session)
    store, scanner = session.store, scanner_of(session)
    built = scanner.build(full_refresh=session.full_refresh)
    review_of(session).send_findings()
    verdicts = sorted(Counter(found.verdict for found in store.read(PLACEHOLDERS)).items())
    notes = {"findings": [", ".join(f"{n:,} {verdict}" for verdict, n in verdicts) or "none"]}
    if built.notes:
        notes["scan_notes"] = built.notes[:_NOTES_SHOWN]
    table = store.relation(PLACEHOLDERS.name, PLACEHOLDERS.columns)
    result = StageResult(session.pipeline, table=table, build=built, notes=notes)
    if opinion := scanner.opinion:
        result.counts = {"scan_calls": opinion.model.calls, "tokens": opinion.model.tokens}
    return result


def _prune_results(session: Session) -> StageResult:
    store = session.store
    history.prune(store, session.now, session.pipeline.keep_history)
    store.state.compact()
    if not isinstance(store.warehouse, CloudWarehouse):  # There a plan takes no lock.
        sweep_drafts(store.warehouse, session.project.lock_name(session.pipeline))
    return StageResult(session.pipeline, table=store.relation(HISTORY.name, HISTORY.columns))


def _fill(session: Session) -> StageResult:
    store, pipeline, filling = session.store, session.pipeline, filling_of(session)
    built = _build_fills(session, filling)
    review_of(session).send_fills()
    result = _result_of(session, built, store.relation(AI_FILLS.name, AI_FILLS.columns))
    result.counts = {
        name: built.cells.get(name, 0) for name in ("accepted", "in_review", "pending")
    }
    result.counts |= filling.cost._asdict()
    result.calls_left = filling.calls_left
    result.grades = grades(store) if outcomes(store) else []
    asked = [name for name, rules in pipeline.columns.items() if seen_by_models(name, rules)]
    shown = (grade for grade in result.grades if grade.labels or grade.name in asked)
    result.notes["grade"] = [f"{grade.name}: {grade.summary()}" for grade in shown]
    return result


def _build_fills(session: Session, filling: Filling) -> FillsBuild:
    built = filling.build(full_refresh=session.full_refresh)
    if (trulens := session.project.target.trulens) and not session.is_plan:
        trulens.record(session.store, session.pipeline.unreviewable)
    return built


def _publish(session: Session) -> StageResult:
    pipeline, store = session.pipeline, session.store
    while not (refusals := list(_reasons_to_wait(session))):
        drop_removed_views(store, pipeline.views)
        if not pipeline.open_columns:
            forget_fills(store)
        if result := _pass_gate(session):
            return result
        # The gate has held a partition, so the earlier tables are patched without it.
        _build_clean(session)
        _rerun_blocking_checks(session, _BEFORE_THE_GATE)
        if pipeline.open_columns:
            _build_fills(session, filling_of(session))
    return StageResult(pipeline, is_built=False, refusals=refusals)


def _pass_gate(session: Session) -> StageResult | None:
    """Publish, unless the gate refuses. None if it has held a partition instead."""
    pipeline, store = session.pipeline, session.store
    table_checks, limit = pipeline.checks_of("table", "judged"), pipeline.max_quarantined
    with Gate(
        publisher_of(session),
        table_checks,
        limit,
        full_refresh=session.full_refresh,
        has_answers=session.asks_models,
    ) as gate:
        scopes = gate.scopes(pipeline.checks_of("partition", "judged"))
        if (of_partitions := admission_of(session).check_at_gate(scopes, session.slices)) is None:
            return None
        results, refusals = gate.judge()
        checker, checks = checker_of(session), pipeline.checks_by_stage["judged"]
        results = with_absences(checker, checks, results + of_partitions)
        unpassed = {result.check for result in results if not result.passed}
        at_gate = gate.scopes([listed for listed in checks if listed.name in unpassed])
        explainer = Explainer(checker, "judged", {c.name: scope for c, scope in at_gate})
        _record(session, "judged", results := explainer.with_causes(checks, results))
        if refusals:
            return StageResult(
                pipeline,
                is_built=False,
                results=results,
                refusals=refusals,
                publication=gate.publication,
            )
        gate.publish()
    built = JudgedBuild.required(store)
    result = _result_of(session, built, table := built.published(store))
    if pipeline.partitions or (store.warehouse.prunes_by_constants and pipeline.source.files):
        # `_row` starts with the load id, so it groups deliveries. Readers filter by time.
        time = find_name((pipeline.partitions and pipeline.partitions.time) or "", table.columns)
        store.cluster(raw_name(store), ["_load"])
        store.cluster(pipeline.name, ["_row"])
        for log in (CHANGES.name, CLEAN_CHANGES):
            store.cluster(log, ["row_id"])
        store.cluster(table.label, [*filter(None, [time]), "_row"])
    result.results, result.counts = results, {**built.balance._asdict(), "filled": built.filled}
    result.publication, result.checked_again = gate.publication, _check_edited(session)
    return result


def _check_edited(session: Session) -> list[Result]:
    """Check again the deliveries, and the other partitions, whose rows an edit has changed."""
    state, results = session.store.state, list[Result]()
    if not (edited := state.recall(EDITED)):
        return results
    checker = checker_of(session)
    for stage in ("clean", "judged"):
        if found := checker.check_again(stage, edited):
            _record(session, stage, found)
            results += found
    state.remember(**{EDITED: None})
    return results


_BUILDS: Mapping[RunStep, Callable[[Session], StageResult]] = {
    "raw": _load,
    "clean": _clean,
    "scan": _scan,
    "results": _prune_results,
    "fills": _fill,
    "judged": _publish,
}


def _reasons_to_wait(session: Session) -> Iterator[Refusal]:
    store, pipeline, blocking = session.store, session.pipeline, dict[str, str]()
    for stage in _BEFORE_THE_GATE:
        checks = [check for check in pipeline.checks_of("table", stage) if check.block]
        blocking |= _check_versions(session, stage, checks)
    yield from unpassed_checks(store, blocking)
    clean, cleaner = CleanBuild.last(store), cleaner_of(session)
    is_current = bool(clean and clean.is_current(store, cleaner.inputs()))
    is_current = is_current and admission_of(session).is_done and held_rows_are_current(cleaner)
    if not is_current or with_computed_keys(pipeline, session.source):
        yield Refusal(f"{pipeline.name} is out of date. Materialize it first")
    fills = FillsBuild.last(store)
    if pipeline.open_columns and not (
        fills and fills.is_current(store, filling_of(session).inputs())
    ):
        yield Refusal(f"{AI_FILLS.name} is out of date. Materialize it first")


def _ensure_admitted(session: Session) -> None:
    session.source.ensure_loaded()
    if not (admission := admission_of(session)).is_done:
        admission.admit(())


def _rerun_blocking_checks(session: Session, stages: Sequence[Stage]) -> None:
    """A hold has changed the rows, and the gate asks for verdicts on the present ones."""
    for stage in stages:
        check(session, stage, [c for c in session.pipeline.checks_of("table", stage) if c.block])


def _record(session: Session, stage: Stage, results: Sequence[Result]) -> None:
    """Store results, with what their checks noted for the next run."""
    versions = _check_versions(session, stage, session.pipeline.checks_by_stage[stage])
    history.note_sensitive(session.store, session.pipeline.sensitive, session.now)
    history.record(session.store, results, versions, session.now)
    session.store.state.remember()


def _check_versions(session: Session, stage: Stage, checks: Sequence[Check]) -> dict[str, str]:
    """Return a fingerprint of each check's settings and of the table that it sees, by name."""
    table: object = None
    if stage != "raw":
        table = (clean := CleanBuild.last(session.store)) and (clean.lineage, clean.version)
    elif session.pipeline.publishes:
        table = session.source.version, session.source.edition
    shared = table, session.pipeline.model_dump(include={"window", "dialect", "timezone"})
    listed = {name: reference.fingerprint for name, reference in session.references.items()}
    return {c.name: fingerprint(shared, listed.get(c.subject or ""), c.signature()) for c in checks}


def _finish_partitions(session: Session) -> dict[str, Reasons]:
    """Record the run's partitions as taken, and return the blocked ones in order."""
    if not (calendar := session.calendar):
        return {}
    due = DuePartitions(session.source, calendar)
    due.record(session.slices)
    HoldGrounds(session, due).record()
    blocked = admission_of(session).failed_in_this_run(session.slices)
    blocked |= {key: why for key, why in held_partitions(session).items() if key in session.slices}
    return {key: blocked[key] for key in calendar.in_order(blocked)}


def held_partitions(session: Session) -> dict[str, Reasons]:
    return ByPartition(session.pipeline, session.source).held()


def due_partitions(session: Session, *, on_arrival: bool = False) -> list[str]:
    assert session.calendar
    due = DuePartitions(session.source, session.calendar)
    return due.due(HoldGrounds(session, due).changed(), on_arrival=on_arrival)


def _with_partitions(session: Session, result: StageResult) -> StageResult:
    result.partitions, result.held_partitions = session.partitions, held_partitions(session)
    return result


def _holds(source: Source) -> list[Hold]:
    deliveries = source.deliveries
    return [
        Hold(deliveries.name_of(load), rows, list(reasons))
        for load, reasons in deliveries.held().items()
        if (rows := deliveries.rows_in_raw(load)) or not source.dated
    ]


def _result_of(session: Session, built: Build, table: Relation) -> StageResult:
    is_new = built.run_id == session.store.run_id
    return StageResult(session.pipeline, table=table, build=built, is_new=is_new)
