"""Keeping a pipeline's runs apart, without waiting for ever on one that has died."""

import time
from collections.abc import Mapping
from datetime import timedelta
from itertools import takewhile

import dagster as dg

from dq_pipeline.config.errors import DqError
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project

QUEUE_TAG = "dq/queue"
TARGET_TAG = "dq/target"
_SILENCE_SECONDS, _SILENCE_ONCE_STARTED = 600, 45
_MOST_RETRIES = 3
_STATUS = dg.DagsterRunStatus
_EVENT = dg.DagsterEventType
_LAUNCHED = [_STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
_UNFINISHED = [_STATUS.QUEUED, _STATUS.NOT_STARTED, *_LAUNCHED]


def run_tags(project: Project, pipeline: str) -> dict[str, str]:
    """Dagster's queue starts one run at a time for each value of `dq/queue`."""
    warehouse = project.target.warehouse
    queue = warehouse.describe() if warehouse.is_a_file else pipeline
    return {QUEUE_TAG: queue, TARGET_TAG: project.target_name}


def is_on_target(run: dg.DagsterRun, project: Project) -> bool:
    """Targets that share an instance share job names. A team's own job names no target."""
    return run.tags.get(TARGET_TAG, project.target_name) == project.target_name


def wait_for_unfinished(
    instance: dg.DagsterInstance, project: Project, job: str
) -> dg.SkipReason | None:
    records = instance.get_run_records(dg.RunsFilter(job_name=job, statuses=_UNFINISHED))
    runs = [
        record.dagster_run.run_id for record in records if is_on_target(record.dagster_run, project)
    ]
    return dg.SkipReason(f"Run {runs[0]} has not finished.") if runs else None


def run_to_repeat(instance: dg.DagsterInstance, project: Project, job: str) -> str | None:
    """The id of the job's last run if that was terminated or died, unless the last few all did."""

    def was_cut_off(run: dg.DagsterRun) -> bool:
        if run.status != _STATUS.FAILURE:
            return run.status == _STATUS.CANCELED
        failures = instance.get_records_for_run(run.run_id, of_type=_EVENT.STEP_FAILURE).records
        errors = (r.event_log_entry.get_dagster_event().step_failure_data.error for r in failures)
        return all(error and "Interrupt" in (error.cls_name or "") for error in errors)

    on_target = dg.RunsFilter(job_name=job, tags={TARGET_TAG: project.target_name})
    runs = instance.get_runs(on_target, limit=_MOST_RETRIES)
    cut_off = list(takewhile(was_cut_off, runs))
    return cut_off[0].run_id if 0 < len(cut_off) < _MOST_RETRIES else None


def abandoned_runs_sensor(project: Project, jobs: Mapping[str, Pipeline]) -> dg.SensorDefinition:
    """Dagster's default launcher leaves a run `STARTED` when its machine or container stops."""

    @dg.sensor(
        name="dq_abandoned_runs",
        description="Fails runs whose process is gone, so that they hold up no others.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=30,
    )
    def sensor(context: dg.SensorEvaluationContext) -> None:
        instance = context.instance
        launched = dg.RunsFilter(statuses=[_STATUS.NOT_STARTED, *_LAUNCHED])
        for record in instance.get_run_records(launched):
            run = record.dagster_run
            if run.job_name not in jobs or not is_on_target(run, project):
                continue
            events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
            heard = events[0].timestamp if events else record.create_timestamp.timestamp()
            silence = (
                _SILENCE_ONCE_STARTED if _has_begun_a_step(instance, run) else _SILENCE_SECONDS
            )
            if time.time() - heard > silence and _is_free(project, jobs[run.job_name]):
                instance.report_run_failed(run, "The process of this run is gone.")

    return sensor


def _has_begun_a_step(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """A run of one process then holds its pipeline's lock, or waits for it."""
    begun = instance.get_records_for_run(run.run_id, of_type=_EVENT.STEP_START, limit=1)
    return bool(begun.records)


def _is_free(project: Project, pipeline: Pipeline) -> bool:
    """Whether the pipeline's lock is free. A live run holds it from first step to last."""
    impatient = project.target.warehouse.model_copy(update={"wait": timedelta(0)})
    try:
        with impatient.open({"pipeline": pipeline.name}).hold(project.lock_name(pipeline)):
            return True
    except DqError:
        return False
