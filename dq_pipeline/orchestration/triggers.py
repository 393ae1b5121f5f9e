"""What starts a run: a cron entry, a change in the source, or a person's decision."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import dagster as dg

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.orchestration.overlap import run_to_repeat, wait_for_unfinished
from dq_pipeline.orchestration.partitions import Tick, latest_partition, run_requests
from dq_pipeline.orchestration.reloading import needs_reload
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.schedule import ON_CHANGE, cron_entries, longest_gap, ticks
from dq_pipeline.review.service import open_reviews
from dq_pipeline.run.session import source_version
from dq_pipeline.sources.listing import StillArriving
from dq_pipeline.warehouse.base import WarehouseHeld

_UNREADABLE = "unreadable"
_UNTIL_RELOADED = "Its assets or checks have changed. It waits until the code location is reloaded."


def on_change_sensor(project: Project, pipeline: Pipeline, job: str) -> dg.SensorDefinition:
    local = pipeline.source.files or project.target.warehouse.is_a_file

    @dg.sensor(
        name=f"{pipeline.name}_on_change",
        job_name=job,
        description=f"Runs {pipeline.name} once each time its source changes.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=30 if local else 300,
    )
    def sensor(context: dg.SensorEvaluationContext) -> Tick:
        unchanged = "The source has not changed."
        try:
            version = source_version(project, pipeline)
        except (StillArriving, WarehouseHeld) as error:
            context.update_cursor(context.cursor or "0:")  # Whatever comes next is a change.
            return dg.SkipReason(str(error))
        except DqError as error:
            # A skipped tick alerts no one, so an error starts a run, which fails and alerts.
            version, unchanged = _UNREADABLE, str(error)
        count, _, seen = (context.cursor or "").partition(":")
        if version == seen and not run_to_repeat(context.instance, project, job):
            return dg.SkipReason(unchanged)
        # With the count, a return to earlier content has a run key of its own.
        change = f"{int(count) + 1 if count.isdecimal() else 1}:{version}"
        if not count and ON_CHANGE not in pipeline.schedule and version != _UNREADABLE:
            context.update_cursor(change)
            return dg.SkipReason("Watching for files that arrive from now on.")
        tick = runs_for_change(context.instance, project, pipeline, job, change)
        if not isinstance(tick, dg.SkipReason):  # After a skip, a later tick must see the change.
            context.update_cursor(change)
        return tick

    return sensor


def runs_for_change(
    instance: dg.DagsterInstance, project: Project, pipeline: Pipeline, job: str, change: str
) -> Tick:
    """Request the runs that take in a change, or say why the change has to wait."""
    skip = wait_for_unfinished(instance, project, job) or wait_for_broken_file(project, pipeline)
    try:
        return skip or run_requests(project, pipeline, change, on_arrival=True)
    except WarehouseHeld as error:
        return dg.SkipReason(str(error))
    except DqError:  # The due partitions are unknown, so ask for one run, which fails and alerts.
        try:
            return dg.RunRequest(run_key=change, partition_key=latest_partition(pipeline))
        except DqError as error:
            return dg.SkipReason(str(error))


def wait_for_broken_file(project: Project, pipeline: Pipeline) -> dg.SkipReason | None:
    """Skip while the pipeline's file does not load: a run would fail and use up the change."""
    try:
        current = project.read_again()
    except ConfigError:
        return None  # The run fails, and its alert stays open until one publishes.
    if needs_reload(project, current, pipeline.name):
        return dg.SkipReason(_UNTIL_RELOADED)
    broken = current.broken.values()
    errors = [file.error for file in broken if file.path == pipeline.path]
    return dg.SkipReason(f"The change waits until the file loads: {errors[0]}") if errors else None


_LEAST_GRACE = timedelta(minutes=5)


def cron_schedules(project: Project, pipeline: Pipeline, job: str) -> list[dg.ScheduleDefinition]:
    crons = cron_entries(pipeline.schedule)
    return [_schedule(project, pipeline, job, cron, crons[:at]) for at, cron in enumerate(crons)]


def freshness_policy(pipeline: Pipeline) -> dg.FreshnessPolicy | None:
    if not (crons := cron_entries(pipeline.schedule)):
        return None
    gap = longest_gap(crons)
    grace = max(gap / 2, _LEAST_GRACE)
    return dg.FreshnessPolicy.time_window(fail_window=gap + 2 * grace, warn_window=gap + grace)


def _schedule(
    project: Project, pipeline: Pipeline, job: str, cron: str, earlier: Sequence[str]
) -> dg.ScheduleDefinition:
    zone = pipeline.timezone

    @dg.schedule(
        cron,
        name=f"{job}_schedule_{len(earlier) + 1}" if earlier else f"{job}_schedule",
        job_name=job,
        execution_timezone=zone,
        description=f"Runs {pipeline.name}, unless its last run is unfinished.",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> Tick:
        # Schedules are evaluated side by side, so neither would see the other's run.
        due = context.scheduled_execution_time.timestamp()
        if earlier and next(ticks(earlier, due, zone)).timestamp() == due:
            return dg.SkipReason("An earlier entry of `schedule` has this minute too.")
        if skip := wait_for_unfinished(context.instance, project, job):
            return skip
        with suppress(ConfigError):
            if needs_reload(project, project.read_again(), pipeline.name):
                return dg.SkipReason(_UNTIL_RELOADED)
        try:
            return run_requests(project, pipeline)
        except DqError:
            return [dg.RunRequest(partition_key=latest_partition(pipeline))]

    return schedule


def decisions_sensor(project: Project, pipeline: Pipeline, job: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{pipeline.name}_on_review",
        job_name=job,
        description=f"Runs {pipeline.name} when people have decided something.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
    )
    def sensor(context: dg.SensorEvaluationContext) -> Tick:
        with open_reviews(project) as reviews:
            waiting = reviews.waiting_decisions(pipeline.name)
        if not waiting:
            return dg.SkipReason("No decision is waiting.")
        # Dagster starts one run for a key, so a pipeline that fails is not run over and over.
        key = f"{len(waiting)}:{waiting[-1].decision_id}"
        return runs_for_change(context.instance, project, pipeline, job, key)

    return sensor
