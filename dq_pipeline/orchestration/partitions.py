"""A pipeline's partitions as Dagster's, and the runs that take them."""

from collections.abc import Mapping, Sequence

import dagster as dg
from dagster._core.storage.tags import (
    ASSET_PARTITION_RANGE_END_TAG,
    ASSET_PARTITION_RANGE_START_TAG,
    PARTITION_NAME_TAG,
)

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.terminal import announce
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.session import reading
from dq_pipeline.run.stages import due_partitions
from dq_pipeline.sources.partitions import Calendar
from dq_pipeline.state.ledger import utc_now

_CRONS = {"hour": "0 * * * *", "day": "0 0 * * *", "week": "0 0 * * 1", "month": "0 0 1 * *"}
Tags = dict[str, str]
Tick = dg.RunRequest | list[dg.RunRequest] | dg.SkipReason
_MANY_PARTITIONS = 100


def partitions_of(pipeline: Pipeline) -> dg.TimeWindowPartitionsDefinition | None:
    """Include the partition that is under way, so that today's rows are published today."""
    settings = pipeline.partitions
    if settings is None:
        return None
    return dg.TimeWindowPartitionsDefinition(
        start=settings.first.strftime(settings.key_format),
        fmt=settings.key_format,
        cron_schedule=_CRONS[settings.every],
        timezone=pipeline.timezone,
        end_offset=1,
    )


def asked_for(tags: Mapping[str, str]) -> tuple[str, str] | None:
    """The first and the last partition of a run."""
    first, last = (
        tags.get(PARTITION_NAME_TAG) or tags.get(end)
        for end in (ASSET_PARTITION_RANGE_START_TAG, ASSET_PARTITION_RANGE_END_TAG)
    )
    return (first, last) if first and last else None


def single_partition(tags: Mapping[str, str]) -> str | None:
    return tags.get(PARTITION_NAME_TAG)


def tags_for(stretch: Sequence[str]) -> Tags:
    if len(stretch) == 1:
        return {PARTITION_NAME_TAG: stretch[0]}
    return {ASSET_PARTITION_RANGE_START_TAG: stretch[0], ASSET_PARTITION_RANGE_END_TAG: stretch[-1]}


def latest_partition(pipeline: Pipeline) -> str:
    """Return the partition to run when dq cannot tell what is due. That run waits or says why."""
    return _calendar(pipeline).keys[-1]


def tags_of_runs(
    project: Project, pipeline: Pipeline, asked: tuple[str, str] | None, *, full_refresh: bool
) -> list[Tags]:
    """Return the tags of each run that a command needs: one per stretch of adjacent partitions."""
    if not pipeline.partitions:
        return [{}]
    calendar = _calendar(pipeline)
    if asked:
        return [tags_for(calendar.between(*asked))]
    try:
        with reading(project, pipeline) as session:
            keys = session.partitions if full_refresh else due_partitions(session)
    except DqError:
        keys = []
    if len(keys) > _MANY_PARTITIONS:
        announce(
            f"{len(keys):,} partitions of {pipeline.name} are due, from {keys[0]} to {keys[-1]}, "
            "which takes a while. Choose fewer with --partition, or a later `start`."
        )
    return list(map(tags_for, calendar.stretches(keys or [latest_partition(pipeline)])))


def _calendar(pipeline: Pipeline) -> Calendar:
    assert pipeline.partitions
    calendar = Calendar(pipeline.partitions, pipeline.timezone, utc_now())
    if not calendar.keys:
        raise ConfigError(f"{pipeline.path}: `partitions.start` is in the future.")
    return calendar


def run_requests(
    project: Project, pipeline: Pipeline, run_key: str | None = None, *, on_arrival: bool = False
) -> dg.RunRequest | list[dg.RunRequest]:
    """For a schedule or a sensor, request one run for each stretch of due partitions."""
    if not pipeline.partitions:
        return dg.RunRequest(run_key=run_key)
    with reading(project, pipeline, queues=False) as session:
        stretches = _calendar(pipeline).stretches(due_partitions(session, on_arrival=on_arrival))
    return [
        dg.RunRequest(
            run_key=f"{run_key or ''}:{stretch[0]}",
            partition_key=stretch[0] if len(stretch) == 1 else None,
            tags=tags_for(stretch) if len(stretch) > 1 else None,
        )
        for stretch in stretches
    ]
