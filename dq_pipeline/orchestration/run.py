"""Running pipelines through Dagster in this process."""

import logging
import time
from collections.abc import Iterator, Sequence
from uuid import uuid4

import dagster as dg
from sqlalchemy.exc import OperationalError

from dq_pipeline.config.errors import DqError
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.orchestration.overview import overview
from dq_pipeline.orchestration.partitions import Tags, single_partition, tags_of_runs
from dq_pipeline.orchestration.records import COMMAND_TAG, EventLogRecords, tells_of_interruption
from dq_pipeline.orchestration.resources import FULL_REFRESH_TAG, collecting
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.accept import accept_findings, release
from dq_pipeline.run.results import BLOCKED_BY_A_CHECK, HOLDS_SHOWN, RunReport, blocked_lines
from dq_pipeline.run.session import DuePartitions, reading
from dq_pipeline.run.stages import held_partitions

_INTERRUPTED = "Interrupted. No table is half-written, and the next run goes on from here."
_INTERRUPTS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}

# Dagster warns of each blocking check that is skipped, which the run's summary counts anyway.
logging.getLogger("dagster._core.execution.plan.active").addFilter(
    lambda record: "emitted no result" not in record.getMessage()
)


def run_pipelines(
    project: Project,
    pipelines: Sequence[Pipeline],
    *,
    full_refresh: bool = False,
    partitions: tuple[str, str] | None = None,
    definitions: dg.Definitions | None = None,
) -> Iterator[RunReport]:
    definitions = definitions or project_definitions(project)
    tags = {COMMAND_TAG: "run"} | ({FULL_REFRESH_TAG: "true"} if full_refresh else {})
    try:
        with open_instance(project) as instance:
            for pipeline in pipelines:
                job = definitions.resolve_job_def(job_name(pipeline.name))
                runs = tags_of_runs(project, pipeline, partitions, full_refresh=full_refresh)
                report = execute(job, pipeline, instance, [tags | own for own in runs])
                report.errors += [] if partitions else _still_blocked(report)
                yield report
                if report.is_interrupted:
                    break
            instance.report_runless_asset_event(overview(project, instance, {COMMAND_TAG: "run"}))
    except OperationalError as error:
        raise DqError(f"Dagster cannot use its storage: {error.orig}.") from None


def _still_blocked(report: RunReport) -> list[str]:
    lines = blocked_lines(dict(sorted(report.still_held.items())), HOLDS_SHOWN)
    accept = f"dq accept {report.pipeline} {min(report.still_held, default='')}"
    advice = (
        f"Nothing has changed there. New rows are held until they are corrected, or `{accept}`."
    )
    return ["\n".join([*lines, advice])] if lines else []


def execute(
    job: dg.JobDefinition,
    pipeline: Pipeline,
    instance: dg.DagsterInstance | None,
    runs: Sequence[Tags],
) -> RunReport:
    """Run the job once for each set of tags in `runs`, and merge the reports."""
    report = RunReport(pipeline.name)
    for tags in runs:
        key, run_id = single_partition(tags), str(uuid4())
        try:
            with collecting() as stages:
                result = job.execute_in_process(
                    QUIET, instance, key, raise_on_error=False, run_id=run_id, tags=tags
                )
        except KeyboardInterrupt:
            # A run that is left unfinished would later be taken for one that died.
            if instance and (run := instance.get_run_by_id(run_id)) and not run.is_finished:
                instance.report_run_canceled(run)
            raise
        report.add_run(stages, _errors_of(result))
        report.is_interrupted = _was_interrupted(result)
        if report.is_interrupted:
            break
    return report


def _errors_of(result: dg.ExecuteInProcessResult) -> list[str]:
    errors = []
    for failed in result.get_step_failure_events():
        known, error = failed.step_failure_data.user_failure_data, failed.step_failure_data.error
        if known and known.description:
            errors.append(known.description)
        elif error and error.cls_name == "DagsterAssetCheckFailedError":
            errors.append(BLOCKED_BY_A_CHECK)
        elif error and error.cls_name in _INTERRUPTS:
            errors.append(_INTERRUPTED)
        elif error:
            errors.append((error.cause or error).to_string())
    if not result.success and not errors:
        failed_run = f"Run {result.run_id} failed. Its log is in `dq ui`."
        errors.append(_INTERRUPTED if _was_interrupted(result) else failed_run)
    return errors


def _was_interrupted(result: dg.ExecuteInProcessResult) -> bool:
    errors = [failed.step_failure_data.error for failed in result.get_step_failure_events()]
    if errors:
        return any(error and error.cls_name in _INTERRUPTS for error in errors)
    return any(map(tells_of_interruption, result.all_events))


def accept_partitions(project: Project, pipeline: Pipeline, names: Sequence[str]) -> list[str]:
    """Release the held partitions, whose next run ends their problems; end the others' now."""
    with reading(project, pipeline) as session:
        assert session.calendar
        held, due = held_partitions(session), DuePartitions(session.source, session.calendar)
        # One that was released has not been published yet, so its problem lasts until it is.
        names = [name for name in names if name in held or not due.has_changed(name)]
    with open_instance(project) as instance:
        records = EventLogRecords(instance, project)
        problems = records.health(pipeline.name, time.time()).problems.values()
        unheld = {p.partition for p in problems if p.partition in names} - held.keys()
        others = [name for name in names if name not in unheld]
        released = release(project, pipeline, others) if others else []
        with records.changing(pipeline.name, time.time()) as health:
            ended = [p for p in health.problems.values() if p.partition in unheld]
            health.forget(ended)
    if unheld:
        accept_findings(project, pipeline, {key for key in unheld if key})
    return [*released, *(f"{p.subject}: {p.finding}" for p in ended)]
