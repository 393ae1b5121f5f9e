"""Taking a change that dq reports as the new normal."""

from collections.abc import Collection, Sequence

from dq_pipeline.checks import history
from dq_pipeline.checks.slices import SliceVerdicts
from dq_pipeline.clean.decisions import DECISIONS
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.terminal import announce
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.gate import EMPTY_SOURCE, REFUSED
from dq_pipeline.publish.proofs import ACCEPTED, describe_withdrawals
from dq_pipeline.publish.record import JudgedBuild, published_name
from dq_pipeline.run.absences import accept_absences
from dq_pipeline.run.builders import edits_of
from dq_pipeline.run.plan import make_plans
from dq_pipeline.run.session import Session, reading, writing
from dq_pipeline.run.slices import ACCEPTED_FINDINGS, finding_id
from dq_pipeline.sources.base import RawBuild, Source
from dq_pipeline.sources.erased_keys import ERASED_KEYS
from dq_pipeline.sources.partitions import UNDATED
from dq_pipeline.warehouse.base import WarehouseError


def accept_changes(project: Project, pipeline: Pipeline) -> list[str]:
    with writing(project, pipeline) as session:
        accepted = list(session.source.accept())
        if session.store.accept_loss(DECISIONS):
            accepted.append("the decisions that `decisions` has lost no longer apply")
        if session.store.accept_loss(ERASED_KEYS):
            accepted.append(f"the keys that `{ERASED_KEYS.name}` has lost can arrive again")
        accepted += _accept_emptiness(session) + accept_absences(session.store)
        if accepted:
            session.store.state.remember()
    return [*accepted, *_accept_withdrawals(project, pipeline)]


def _accept_withdrawals(project: Project, pipeline: Pipeline) -> list[str]:
    """Accept what `published_rows_kept` has refused or, by a plan, is about to refuse."""
    with reading(project, pipeline) as session:
        state = session.store.state
        if not (pipeline.publishes and JudgedBuild.last(session.store)):
            return []
        try:
            edits = edits_of(session)
        except DqError:  # No run can publish until that is mended.
            return []
        version, finding = state.recall(REFUSED) or ("", "")
        if state.recall(ACCEPTED) == edits.version:
            return []
    if version != edits.version:
        try:
            plans = make_plans(project, [pipeline]) if edits.may_withdraw else []
        except WarehouseError as error:
            announce(f"If a run refuses to withdraw published rows, accept again. {error}")
            return []
        guarded = [gone for plan in plans for gone in plan.publication.guarded]
        if not guarded:
            return []
        finding = describe_withdrawals(guarded)
    with writing(project, pipeline) as session:
        session.store.state.remember(**{ACCEPTED: edits.version})
    return [finding]


def _accept_emptiness(session: Session) -> list[str]:
    store, source = session.store, session.source
    published = store.count(published_name(store)) if JudgedBuild.last(store) else 0
    if not (published and session.pipeline.publishes and RawBuild.last(store)):
        return []
    if store.state.recall(EMPTY_SOURCE) == source.version or store.warehouse.count(
        source.raw().rows.source
    ):
        return []
    store.state.note(EMPTY_SOURCE, source.version)
    return [f"the source has no rows, so the {published:,} published ones will be withdrawn"]


def release(project: Project, pipeline: Pipeline, names: Sequence[str]) -> list[str]:
    """Accept failing files or partitions as they are. If one name is refused, none is taken."""
    with writing(project, pipeline) as session:
        source = session.source
        if not (pipeline.source.files or (pipeline.partitions and pipeline.publishes)):
            raise ConfigError(
                f"{pipeline.name} holds nothing: it loads no files and publishes no partitions."
            )
        deliveries = source.deliveries
        loads = dict.fromkeys(
            load for name in names for load in _failing_loads(session, source, name)
        )
        for load in loads:
            deliveries.record(session.store, deliveries.name_of(load), "released", load_id=load)
        deliveries.save(session.store)
        session.store.state.remember()
    return [
        f"{deliveries.name_of(load)}, with its {deliveries.rows_in_raw(load):,} rows"
        for load in loads
    ]


def accept_findings(project: Project, pipeline: Pipeline, partitions: Collection[str]) -> None:
    """These partitions' warnings and failures pass from now on, while their figures stay."""
    with writing(project, pipeline) as session:
        state = session.store.state
        new = {
            finding_id(e.check_name, e.partition, e.group_value, e.row_count, e.value)
            for e in history.latest(session.store)
            if e.partition in partitions and e.status in ("warn", "fail")
        }
        state.remember(
            **{ACCEPTED_FINDINGS: sorted({*(state.recall(ACCEPTED_FINDINGS) or ()), *new})}
        )


def _failing_loads(session: Session, source: Source, name: str) -> list[str]:
    held = source.deliveries.held()
    if source.calendar and name in source.calendar.places and name != UNDATED:
        loads = source.by_partition(held).get(name, [])
    else:
        load = source.delivery_named(name)
        checks = session.pipeline.checks_of("delivery")
        has_findings = not all(r.passed for r in SliceVerdicts(session.store).results(checks, load))
        is_unaccepted = has_findings and load not in source.deliveries.released
        loads = [load] if load in held or is_unaccepted else []
    if not loads:
        raise ConfigError(f"{name} is not held and fails no check, so there is nothing to accept.")
    return loads
