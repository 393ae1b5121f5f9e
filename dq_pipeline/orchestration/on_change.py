"""The sensor behind `schedule: on_change`, and behind files with no schedule."""

import dagster as dg

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.orchestration.overlap import wait_for_unfinished
from dq_pipeline.orchestration.partitions import Tick, latest_partition, run_requests
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.schedule import ON_CHANGE
from dq_pipeline.run.session import source_version
from dq_pipeline.sources.listing import StillArriving
from dq_pipeline.warehouse.base import WarehouseHeld

_UNREADABLE = "unreadable"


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
        if version == seen:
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
        broken = project.read_again().broken.values()
    except ConfigError:
        return None  # The run fails, and its alert stays open until one publishes.
    errors = [one.error for one in broken if one.path == pipeline.path]
    return dg.SkipReason(f"The change waits until the file loads: {errors[0]}") if errors else None
