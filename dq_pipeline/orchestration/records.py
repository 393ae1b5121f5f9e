"""What dq keeps in Dagster's event log: each pipeline's health, and what alerting remembers.

A record is an observation of the asset `dq_records`, whose partition names it. The latest counts.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, get_args

import dagster as dg
from pydantic import BaseModel

from dq_pipeline.alerts.health import FILE, LOCATION, Health
from dq_pipeline.alerts.status import PipelineStatus, State
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.orchestration.keys import Keys, job_name
from dq_pipeline.orchestration.overlap import is_on_target
from dq_pipeline.project.project import Project, text_version

RECORDS = dg.AssetSpec(
    "dq_records",
    description="What dq remembers of each pipeline's state and alerts. Wiping it forgets them.",
    group_name="dq_overview",
)
_MOST_DURING_A_RUN = 500

Model = TypeVar("Model", bound=BaseModel)


class HealthRecord(NamedTuple):
    """A pipeline's health as it was recorded once. `place` is the event's id in the log."""

    place: int
    at: float
    target: str
    pipeline: str
    health: Health


class EventLogRecords:
    def __init__(
        self, instance: dg.DagsterInstance, project: Project, *, follows_settings: bool = True
    ) -> None:
        """Pass `follows_settings=False` for an outdated project, which may lack newer checks."""
        self.follows_settings = follows_settings
        self.instance = instance
        self.project = project

    def read(self, name: str, model: type[Model]) -> Model | None:
        event = self._latest(name)
        return model.model_validate(_content(event)) if event else None

    def write(self, name: str, record: BaseModel) -> None:
        content = dg.MetadataValue.json(record.model_dump(mode="json", exclude_defaults=True))
        self.instance.report_runless_asset_event(
            dg.AssetObservation(
                RECORDS.key, partition=self._partition(name), metadata={"record": content}
            )
        )

    def latest(self, pipeline: str) -> HealthRecord | None:
        event = self._latest(_health_name(pipeline))
        return _health_record(event) if event else None

    def health(self, pipeline: str, now: float) -> Health:
        """Return the last recorded health, brought up to date with the files and the clock."""
        health = self.read(_health_name(pipeline), Health) or Health()
        loaded, unloaded = self.project.pipelines.get(pipeline), health.problems.get(FILE)
        # The same text may load here and not in Dagster, as when only this shell sets a variable.
        if loaded and unloaded and unloaded.version == text_version(loaded.path):
            unloaded.summary = f"when Dagster last read it: {unloaded.summary}"
        else:
            health.follow_file(self.project.broken.get(pipeline), now)
        return self._up_to_date(pipeline, health, now)

    def statuses(self, now: float) -> list[PipelineStatus]:
        """Return each pipeline's status, worst first, and the oldest first among equals."""
        project, rows = self.project, []
        for name in project.names:
            pipeline, health = project.pipelines.get(name), self.health(name, now)
            publishes = pipeline is None or pipeline.publishes
            rows.append(
                PipelineStatus(
                    name,
                    project.owner_of(name) or health.owner,
                    publishes,
                    health,
                    health.incident(pipeline),
                )
            )
        return sorted(rows, key=lambda row: (get_args(State).index(row.state), row.since or 0))

    @contextmanager
    def changing(self, pipeline: str, now: float) -> Iterator[Health]:
        """Yield the pipeline's health to be changed, and record it afterwards if it differs."""
        recorded = self.read(_health_name(pipeline), Health) or Health()
        yield (health := self._up_to_date(pipeline, recorded.model_copy(deep=True), now))
        if health != recorded:
            self.write(_health_name(pipeline), health)

    def after(
        self, pipelines: Collection[str], place: int | None, since: float, limit: int
    ) -> list[HealthRecord]:
        """Return the pipelines' health records after `place` and `since`, oldest first."""
        wanted = dg.AssetRecordsFilter(
            RECORDS.key,
            [self._partition(_health_name(name)) for name in pipelines],
            after_storage_id=place,
            after_timestamp=since,
        )
        events = self.instance.fetch_observations(wanted, limit, ascending=True).records
        return list(map(_health_record, events)) if pipelines else []

    def of_run(self, run: dg.RunRecord, ended: float) -> list[HealthRecord]:
        """Return the health records that the run wrote, on any target."""
        wanted = dg.AssetRecordsFilter(
            RECORDS.key,
            after_timestamp=run.create_timestamp.timestamp() - 1,
            before_timestamp=ended,
        )
        events = self.instance.fetch_observations(wanted, _MOST_DURING_A_RUN).records
        written = (
            _health_record(record)
            for record in events
            if _name(record).startswith(_health_name(""))
        )
        return [record for record in written if record.health.run_id == run.dagster_run.run_id]

    def _up_to_date(self, name: str, health: Health, now: float) -> Health:
        project = self.project
        if self.follows_settings and (pipeline := project.pipelines.get(name)):
            health.follow_settings(pipeline, Keys.of(project, pipeline).steps(pipeline), now)
            health.follow_clock(project, pipeline, now)
        return health

    def _partition(self, name: str) -> str:
        return f"{name}@{self.project.target_name}"

    def _latest(self, name: str) -> dg.EventLogRecord | None:
        wanted = dg.AssetRecordsFilter(RECORDS.key, [self._partition(name)])
        return next(iter(self.instance.fetch_observations(wanted, limit=1).records), None)


def current_statuses(project: Project, names: Sequence[str]) -> list[PipelineStatus]:
    """Return the status of the named pipelines, broken or not, or else of all."""
    project.select([name for name in names if name not in project.broken])
    with open_instance(project) as instance:
        every = EventLogRecords(instance, project).statuses(time.time())
    return [status for status in every if not names or status.pipeline in names]


def _health_name(pipeline: str) -> str:
    return f"health/{pipeline}"


def _name(record: dg.EventLogRecord) -> str:
    return record.partition_key or ""


def _content(record: dg.EventLogRecord) -> object:
    assert record.asset_observation
    return record.asset_observation.metadata["record"].value


def _health_record(record: dg.EventLogRecord) -> HealthRecord:
    pipeline, _, target = _name(record).removeprefix(_health_name("")).partition("@")
    health = Health.model_validate(_content(record))
    return HealthRecord(record.storage_id, record.timestamp, target, pipeline, health)


COMMAND_TAG = "dq/command"
FAILURES_READ = "failures read"
_FAILURES_PER_TICK = 50


class SensorCursor(BaseModel):
    since: float
    place: int | None = None


def tells_of_interruption(event: dg.DagsterEvent) -> bool:
    is_end = event.event_type == dg.DagsterEventType.RUN_FAILURE
    return is_end and "interrupted" in (event.message or "")


def note_dead_runs(records: EventLogRecords, since: float, now: float) -> None:
    """Add each such run to its pipelines' health. The first call looks back to `since`."""
    stored = records.read(FAILURES_READ, SensorCursor)
    cursor = stored or SensorCursor(since=since)
    wanted = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_FAILURE, after_timestamp=cursor.since, after_storage_id=cursor.place
    )
    failures = records.instance.fetch_run_status_changes(wanted, _FAILURES_PER_TICK, ascending=True)
    for ending in failures.records:
        for name in _unexplained_pipelines(records, ending):
            with records.changing(name, now) as health:
                is_known = LOCATION in health.problems
                if not is_known and (health.last_publish or 0) < ending.timestamp:
                    health.after_death(
                        ending.run_id, ending.timestamp, ending.event_log_entry.message
                    )
        cursor.place = ending.storage_id
    if failures.records or not stored:
        records.write(FAILURES_READ, cursor)


def _unexplained_pipelines(records: EventLogRecords, ending: dg.EventLogRecord) -> Iterator[str]:
    """Yield the pipelines that the run should have finished, and left with no reported cause."""
    instance, project = records.instance, records.project
    record = instance.get_run_record_by_id(ending.run_id)
    if record is None or not is_on_target(run := record.dagster_run, project):
        return
    event = ending.event_log_entry.get_dagster_event()
    if COMMAND_TAG in run.tags and tells_of_interruption(event):
        return  # Ctrl-C.
    ends = {
        Keys.of(project, pipeline).last(pipeline): name
        for name, pipeline in project.pipelines.items()
    }
    if run.asset_selection or run.asset_check_selection:
        planned = {name for key, name in ends.items() if key in (run.asset_selection or ())}
    else:
        planned = {name for name in project.pipelines if run.job_name == job_name(name)}
        entries = (record.asset_entry for record in instance.get_asset_records(list(ends)))
        planned |= {ends[entry.asset_key] for entry in entries if entry.last_run_id == run.run_id}
    reported = records.of_run(record, ending.timestamp) if planned else []
    if all(record.target == project.target_name for record in reported):
        yield from planned - {
            record.pipeline for record in reported if record.health.run_is_explained
        }
