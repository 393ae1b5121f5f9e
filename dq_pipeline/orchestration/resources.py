"""The Dagster resource through which every step reaches the warehouse."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

import dagster as dg
from pydantic import Field, PrivateAttr

from dq_pipeline.alerts.health import Problem, StepOutcome
from dq_pipeline.checks.sensitive import without_quoted_cells
from dq_pipeline.config.errors import DqError
from dq_pipeline.orchestration.erase import erase_from_instances, note_instance
from dq_pipeline.orchestration.partitions import asked_for
from dq_pipeline.orchestration.records import EventLogRecords
from dq_pipeline.orchestration.retention import delete_old_runs
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.results import StageResult
from dq_pipeline.run.session import Session, open_store
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse, WarehouseHeld, WarehouseUnavailable

RESOURCE_KEY = "dq_warehouse"
FULL_REFRESH_TAG = "dq/full_refresh"
StepContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext
_COLLECTED: ContextVar[list[StageResult]] = ContextVar("collected")


class WarehouseResource(dg.ConfigurableResource["WarehouseResource"]):
    """The target's warehouse.

    Its settings stay in dq.yaml, so that no credential appears in Dagster.
    """

    target: str = Field(description="The target in dq.yaml. Shown here, chosen there.")
    engine: str
    location: str

    _held: dict[str, tuple[Warehouse, Callable[[], None]]] = PrivateAttr(default_factory=dict)
    _stores: dict[str, Store] = PrivateAttr(default_factory=dict)
    _outcomes: dict[str, dict[str, StepOutcome]] = PrivateAttr(default_factory=dict)
    _reports: ExitStack = PrivateAttr(default_factory=ExitStack)
    _locks: ExitStack = PrivateAttr(default_factory=ExitStack)

    @classmethod
    def of(cls, project: Project) -> "WarehouseResource":
        warehouse = project.target.warehouse
        return cls(target=project.target_name, engine=warehouse.type, location=warehouse.describe())

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        try:
            self._reports.close()  # First, so that no other run's report comes between.
        finally:
            self._locks.close()
        self._outcomes.clear()
        self._held.clear()
        self._stores.clear()

    def report_at_end(
        self, records: EventLogRecords, pipeline: Pipeline, run_id: str, outcome: StepOutcome
    ) -> None:
        """Add the outcome to the pipeline's health when the run ends. A retry replaces it."""
        steps = self._outcomes.setdefault(pipeline.name, {})

        def report() -> None:
            with records.changing(pipeline.name, now := time.time()) as health:
                health.after_run(pipeline, run_id, now, list(steps.values()))
            delete_old_runs(records, pipeline, now)

        if not steps:
            self._reports.callback(report)
        steps[outcome.step] = outcome

    @contextmanager
    def session(
        self, project: Project, pipeline: Pipeline, context: StepContext
    ) -> Iterator[Session]:
        """The pipeline stays held until the run ends, and its steps share one connection."""
        name, settings = pipeline.name, project.target.warehouse
        run, retried, instance = context.run, context.retry_number, context.instance
        tags = {"pipeline": name, "run": run.run_id}
        try:
            if name not in self._held:
                opened = self._locks.enter_context(settings.open(tags))
                hold = opened.hold(project.lock_name(pipeline))
                self._held[name] = opened, self._locks.enter_context(hold)
            warehouse, confirm = self._held[name]
            # The next step reuses this store and what it has read, unless this step raises.
            store, full_refresh = (
                self._stores.pop(name, None),
                run.tags.get(FULL_REFRESH_TAG) == "true",
            )
            with warehouse.step():
                store = store or open_store(
                    project, pipeline, warehouse, run.run_id, confirm, full_refresh=full_refresh
                )
                asked = asked_for(run.tags) if pipeline.partitions else None
                note_instance(instance, project, store)
                erase = partial(erase_from_instances, instance)
                yield Session(project, pipeline, store, utc_now(), full_refresh, asked, erase)
            self._stores[name] = store
        except DqError as error:
            may_pass = isinstance(error, WarehouseUnavailable) and retried < settings.retries
            if may_pass and not isinstance(error, WarehouseHeld):  # A lock was waited for.
                raise dg.RetryRequested(settings.retries, 2 * 4**retried) from error
            raise failure(str(error)) from None
        except OSError as error:
            raise failure(str(error)) from None


def failure(message: str) -> dg.Failure:
    return dg.Failure(message, allow_retries=False)


@contextmanager
def session_of(
    context: StepContext,
    project: Project,
    pipeline: Pipeline,
    outcome: StepOutcome,
) -> Iterator[Session]:
    """Yield the session for one step, whose `outcome` joins the pipeline's health at the end."""
    resource: WarehouseResource = getattr(context.resources, RESOURCE_KEY)
    if resource.target != project.target_name:
        raise failure("Choose the target with --target or DQ_TARGET, not in the Launchpad.")
    records = EventLogRecords(context.instance, project)
    resource.report_at_end(records, pipeline, context.run.run_id, outcome)
    try:
        with resource.session(project, pipeline, context) as session:
            yield session
    except dg.RetryRequested:
        raise
    except Exception as error:
        if "Query interrupted" in str(error):  # DuckDB has no class of its own for Ctrl-C.
            raise dg.DagsterExecutionInterruptedError from error
        cause = (error.__context__ or error) if isinstance(error, dg.Failure) else error
        if pipeline.sensitive and (told := without_quoted_cells(cause)) != str(cause):
            outcome.failure = Problem.of_error(outcome.step, DqError(told))
            try:
                raise (shortened := failure(told)) from None
            finally:
                shortened.__context__ = None  # Dagster stores it, even after `from None`.
        outcome.failure = Problem.of_error(outcome.step, cause)
        raise


@contextmanager
def collecting() -> Iterator[list[StageResult]]:
    """Yield a list that gets the result of each stage which this thread runs in the block."""
    results: list[StageResult] = []
    token = _COLLECTED.set(results)
    try:
        yield results
    finally:
        _COLLECTED.reset(token)


def collect(result: StageResult) -> None:
    _COLLECTED.get([]).append(result)
