"""Plans: a run's stages on a draft of the warehouse, which is then thrown away."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

from dq_pipeline.checks import history
from dq_pipeline.checks.result import NEEDS_ATTENTION
from dq_pipeline.checks.sensitive import without_quoted_cells
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.terminal import announce
from dq_pipeline.fill.stage import ModelsAnswer
from dq_pipeline.models.cache import ANSWERS, VECTORS, VERDICTS
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.publications import Publication
from dq_pipeline.run.results import BLOCKED_BY_A_CHECK, Hold, RunReport, StageResult
from dq_pipeline.run.session import Session, open_store
from dq_pipeline.run.stages import build_all, due_partitions
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Disturbed, Warehouse, WarehouseUnavailable
from dq_pipeline.warehouse.cloud import CloudWarehouse
from dq_pipeline.warehouse.draft import Draft, sweep_drafts

_PAID_FOR = (ANSWERS, VERDICTS, VECTORS)
_TROUBLE = ("warn", "fail", "error")


class ChangedCheck(NamedTuple):
    check: str
    before: str | None
    after: str

    def __str__(self) -> str:
        return f"{self.check}: {self.before or 'new'} → {self.after}"


@dataclass(frozen=True)
class Plan:
    """What a run of one pipeline would do."""

    pipeline: Pipeline
    publication: Publication
    checks: Sequence[ChangedCheck]
    holds: Sequence[Hold]
    model_calls: int
    errors: Sequence[str]
    """Why the run would be blocked, or fail."""

    def as_json(self) -> dict[str, Any]:
        return {
            "pipeline": self.pipeline.name,
            **self.publication.model_dump(),
            "checks": [check._asdict() for check in self.checks],
            "model_calls": self.model_calls,
            "blocked": bool(self.errors),
            "errors": list(self.errors),
            "held": list(map(str, self.holds)),
        }


def with_readers(project: Project, chosen: Sequence[Pipeline]) -> list[Pipeline]:
    """These pipelines and all that read their tables, directly or not, in running order."""
    names = {pipeline.name for pipeline in chosen}
    for name, edges in project.lineage.edges.items():
        if any(edge.table.pipeline.name in names for edge in edges):
            names.add(name)
    return project.select(sorted(names)) if names else []


def make_plans(
    project: Project,
    pipelines: Sequence[Pipeline],
    *,
    ask: bool = False,
    partitions: tuple[str, str] | None = None,
) -> list[Plan]:
    """With `ask`, the models are called, and their answers are all that is kept."""
    project = project if ask else _without_calls(project)
    plans: dict[str, Plan] = {}
    for chain in _chains(project, pipelines):
        for attempts_left in reversed(range(project.target.warehouse.retries + 1)):
            try:
                with _drafted(project, chain, ask) as draft:
                    plans |= {p.name: _plan(project, p, draft, ask, partitions) for p in chain}
                break
            except Disturbed:
                if not attempts_left:
                    raise
    return [plans[pipeline.name] for pipeline in pipelines]


def _without_calls(project: Project) -> Project:
    target = project.target
    capped = {
        role: [model.model_copy(update={"max_calls": 0}) for model in models]
        for role, models in (("filler", target.filler), ("judge", target.judge))
    }
    return replace(project, target=target.model_copy(update=capped))


def _chains(project: Project, pipelines: Sequence[Pipeline]) -> list[list[Pipeline]]:
    """Pipelines that read each other share a draft. The others are held one at a time."""
    groups: list[set[str]] = []
    for pipeline in pipelines:
        linked = {pipeline.name, *(other.name for other in pipeline.upstream)}
        joined = linked.union(*(group for group in groups if group & linked))
        groups = [*(group for group in groups if not group & linked), joined]
    return [[p for p in pipelines if p.name in group] for group in groups]


@contextmanager
def _drafted(project: Project, chain: Sequence[Pipeline], ask: bool) -> Iterator[Draft]:
    settings = project.target.warehouse
    asking = [p for p in chain if ask and (p.open_columns or p.scan)]
    with ExitStack() as stack:
        if not (settings.exists() or asking):  # Opening the file would create it.
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="dq-plan-")))
            settings = settings.elsewhere(folder)
        real = stack.enter_context(settings.open({"pipeline": chain[0].name, "run": "plan"}))
        for pipeline in chain:
            place = project.lock_name(pipeline)
            stack.enter_context(real.hold(place) if pipeline in asking else real.watch(place))
        for pipeline in asking:
            _prepare_for_answers(project, pipeline, real)
        draft = Draft(real, [ledger.name for ledger in _PAID_FOR] if asking else ())
        for pipeline in chain:
            place = project.lock_name(pipeline)
            # Where plans take no lock, a recent scratch schema may be another plan's.
            sweep_drafts(real, place, spare_recent=isinstance(real, CloudWarehouse))
            stack.enter_context(draft.drafting(project.schema_of(pipeline), place))
        yield draft


def _prepare_for_answers(project: Project, pipeline: Pipeline, real: Warehouse) -> None:
    store = open_store(project, pipeline, real, f"plan-{uuid4()}")
    for ledger in _PAID_FOR:
        store.ensure(ledger)


def _plan(
    project: Project,
    pipeline: Pipeline,
    draft: Draft,
    ask: bool,
    partitions: tuple[str, str] | None,
) -> Plan:
    announce(f"planning {pipeline.name}")
    report = RunReport(pipeline.name)

    def new_store() -> Store:
        return open_store(project, pipeline, draft, f"plan-{uuid4()}")

    store = new_store()
    before = _statuses(store)
    for asked in _stretches(Session(project, pipeline, store, asked=partitions)):
        session = partial(Session, project, pipeline, new_store(), asked=asked, asks_models=ask)
        results = list[StageResult]()
        try:
            for result in build_all(pipeline, session):
                results.append(result)
        except WarehouseUnavailable:
            raise
        except DqError as error:
            told = without_quoted_cells(error) if pipeline.sensitive else str(error)
            report.add_run(results, [told])
            break
        stopped = results[-1].error or (results[-1].is_blocked and BLOCKED_BY_A_CHECK)
        report.add_run(results, [stopped] if stopped else [])
    publication = (report.published or Publication()) + (report.refused or Publication())
    # Without `ask`, that check would only say what `model_calls` does.
    listed = {c.name for c in pipeline.all_checks if ask or not isinstance(c, ModelsAnswer)}
    checks = list(_changed_checks(before, _statuses(new_store()), listed))
    return Plan(pipeline, publication, checks, report.holds, report.calls_left, report.errors)


def _stretches(session: Session) -> Sequence[tuple[str, str] | None]:
    """The first and last partition of each run that `dq run` would start."""
    if not (calendar := session.calendar):
        return [None]
    if not calendar.keys:
        raise ConfigError(f"{session.pipeline.path}: `partitions.start` is in the future.")
    try:
        keys = session.partitions if session.asked else due_partitions(session)
    except ConfigError:
        raise
    except DqError:  # The run says why.
        keys = calendar.keys[-1:]
    return [(stretch[0], stretch[-1]) for stretch in calendar.stretches(keys)]


def _statuses(store: Store) -> dict[str, str]:
    """Each check's worst status in its last evaluation."""
    latest = sorted(history.latest(store), key=lambda row: -NEEDS_ATTENTION.index(row.status))
    return {row.check_name: row.status for row in latest}


def _changed_checks(
    before: Mapping[str, str], after: Mapping[str, str], listed: set[str]
) -> Iterator[ChangedCheck]:
    for name, status in sorted(after.items()):
        was = before.get(name)
        if name in listed and was != status and (status in _TROUBLE or was in _TROUBLE):
            yield ChangedCheck(name, was, status)
