"""The sensor that turns each pipeline's health into alerts. It never opens the warehouse."""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from logging import Logger
from uuid import uuid4

import dagster as dg
from pydantic import BaseModel

from dq_pipeline.alerts.incidents import DestinationState, Incidents, Message
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.orchestration.records import EventLogRecords, HealthRecord, note_dead_runs
from dq_pipeline.orchestration.reloading import reload_if_needed
from dq_pipeline.project.project import Project
from dq_pipeline.project.target import Destination
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.upgrade.incidents import take_over

_RECORDS_PER_TICK = 50
_FIRST_LOOK_BACK = 3600
_RECENT = 15


class RecentAlerts(BaseModel):
    sent: list[tuple[str, str, str]] = []
    """The time, destination and title of each alert, latest first."""


def alert_sensor(loaded: Project, read_again: Callable[[], Project]) -> dg.SensorDefinition:
    """Each tick reads the project's files again, because each run does."""

    @dg.sensor(
        name="dq_alerts",
        description="Alerts on broken files, failed and warning checks, and stopped pipelines.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=max(1, round(loaded.target.alert_interval.total_seconds())),
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        if not context.cursor:
            # The cursor only names the stored state, which is saved after each message.
            context.update_cursor(uuid4().hex)
            return dg.SkipReason("Starting with the runs of the last hour.")
        # Only a preview has a repository name and no time of the previous tick.
        if context.repository_name and context.last_tick_completion_time is None:
            return dg.SkipReason("A preview sends nothing. `dq doctor --alert` sends a test.")
        look = partial(tick, instance=context.instance, cursor=context.cursor, log=context.log)
        try:
            project = read_again()
        except ConfigError as error:
            trouble = f"No run can start, and no heartbeat is sent: {error}"
            context.log.error("%s", trouble)
            return dg.SkipReason(f"{trouble} {look(loaded, now=time.time(), is_current=False)}")
        summary = look(project, now=time.time(), not_loaded=loaded.broken)
        summary += _heartbeat(project, context.log)
        reload_if_needed(loaded, project)
        return dg.SkipReason(summary)

    return sensor


def tick(
    project: Project,
    instance: dg.DagsterInstance,
    cursor: str,
    log: Logger,
    now: float,
    not_loaded: Collection[str] = (),
    is_current: bool = True,
) -> str:
    """Brings every destination up to date, and says how each stands.

    `not_loaded` names the pipelines that were broken when Dagster last loaded the project.
    `project` is not current if `dq.yaml` has stopped loading since.
    """
    records = EventLogRecords(instance, project, follows_settings=is_current)
    destinations = project.target.alerts or [Destination(name="log")]
    channels = [_Channel(item, records, cursor, now) for item in destinations]
    for name in project.names if is_current else ():
        with records.changing(name, now) as health:
            health.follow_location(name in not_loaded and name not in project.broken, now)
            health.follow_file(project.broken.get(name), now)
            if pipeline := project.pipelines.get(name):  # A corrected file may have missed a run.
                health.follow_clock(project, pipeline, now)
    note_dead_runs(records, now - _FIRST_LOOK_BACK, now)
    latest = {name: item for name in project.names if (item := records.latest(name))}
    for channel in channels:
        channel.read(latest, now)
    with ThreadPoolExecutor(len(channels)) as side_by_side:
        summary = " ".join(side_by_side.map(lambda channel: channel.deliver(log), channels))
    if sent := [item for channel in channels for item in channel.sent]:
        records.write("recent", RecentAlerts(sent=[*sent[::-1], *recent_alerts(records)][:_RECENT]))
    return summary


def recent_alerts(records: EventLogRecords) -> list[tuple[str, str, str]]:
    return (records.read("recent", RecentAlerts) or RecentAlerts()).sent


def _heartbeat(project: Project, log: Logger) -> str:
    if not project.target.heartbeat:
        return ""
    from dq_pipeline.alerts.delivery import beat  # Apprise is slow to import.

    try:
        beat(project.target.heartbeat)
    except DqError as error:
        log.error("The heartbeat was not taken: %s.", error)
        return f" heartbeat: {error}."
    return ""


class _Channel:
    """Reads health records into one destination's outbox, and sends the outbox."""

    def __init__(
        self, destination: Destination, records: EventLogRecords, cursor: str, now: float
    ) -> None:
        self.sent: list[tuple[str, str, str]] = []
        self._destination = destination
        self._records = records
        self._name = f"alerts/{cursor}/{destination.name}"
        stored = records.read(self._name, DestinationState)
        self._saved = stored.model_copy(deep=True) if stored else None
        self._state = (
            stored
            or take_over(records, cursor, destination.name, now)
            or DestinationState(since=now - _FIRST_LOOK_BACK)
        )

    def read(self, latest: Mapping[str, HealthRecord], now: float) -> None:
        state = self._state
        incidents = Incidents(self._records.project, self._destination, state)
        names = incidents.pipelines
        if len(state.outbox) >= _RECORDS_PER_TICK + len(names):
            return  # Later records wait in the event log.
        unread = self._records.after(names, state.place, state.since, _RECORDS_PER_TICK)
        for record in unread:
            incidents.follow(record.pipeline, record.health, record.at)
            state.place = record.place
        if len(unread) < _RECORDS_PER_TICK:
            for name in latest.keys() & set(names) - {record.pipeline for record in unread}:
                incidents.follow(name, latest[name].health, now, is_news=False)
            if self._records.follows_settings:
                incidents.close_removed([n for n in latest if latest[n].health.last_publish])
        self._save()

    def deliver(self, log: Logger) -> str:
        name, url, outbox = self._destination.name, self._destination.url, self._state.outbox
        if not outbox:
            return f"{name}: 0 sent, 0 waiting."
        from dq_pipeline.alerts.delivery import deliver, send  # Apprise is slow to import.

        def to_log(message: Message) -> None:
            log.warning("%s\n%s", message.title, message.body)

        queued, why = len(outbox), ""
        try:
            for message in deliver(outbox, partial(send, url) if url else to_log):
                self.sent.append((f"{utc_now():%F %T}", name, message.title))
                self._save()
        except DqError as error:
            why = f" ({error})"
        self._save()
        dropped = queued - len(self.sent) - len(outbox)
        refused = f", {dropped} refused and passed by later ones" if dropped else ""
        summary = f"{name}: {len(self.sent)} sent{refused}, {len(outbox)} waiting{why}."
        if why or dropped:
            log.error("Alerts are delayed or refused. %s", summary)
        return summary

    def _save(self) -> None:
        if self._state != self._saved:
            self._records.write(self._name, self._state)
            self._saved = self._state.model_copy(deep=True)
