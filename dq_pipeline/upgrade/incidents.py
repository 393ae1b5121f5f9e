"""Taking over the incidents that format 1 kept in the storage of Dagster's daemon."""

import json
import re

from dq_pipeline.alerts.health import SCHEDULE, STEP, Problem
from dq_pipeline.alerts.incidents import DestinationState
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.orchestration.records import FAILURES_READ, EventLogRecords, SensorCursor
from dq_pipeline.project.target import Severity

_SUMMARY = "open since before dq was upgraded; the next run gives the details"


def take_over(
    records: EventLogRecords, cursor: str, destination: str, now: float
) -> DestinationState | None:
    """Convert the destination's format 1 state, if any, and add its open problems to `Health`."""
    project = records.project
    key = f"dq_alerts/{cursor}/{project.target_name}/{destination}"
    # The one call outside Dagster's public API, since that is where format 1 is.
    text = records.instance.daemon_cursor_storage.get_cursor_values({key}).get(key)
    if text is None:
        return None
    stored, state = json.loads(text), DestinationState.model_validate_json(text)
    if not records.read(FAILURES_READ, SensorCursor):
        place = stored["read_to"].get("PIPELINE_FAILURE")
        records.write(FAILURES_READ, SensorCursor(since=state.since, place=place))
    for message in state.outbox:
        message.pipeline = re.sub(r"^dq-|-\w+$", "", message.key)
    for name in project.names:
        incident = state.incidents.get(name)
        with records.changing(name, now) as health:
            if health.last_run is None:
                health.due_from = stored["last_run"].get(name, health.due_from)
            if incident is None:
                continue
            problems = [
                _problem(records, name, subject, level, incident.told_at)
                for subject, level in incident.open.items()
            ]
            incident.is_stopped = any(problem.stops for problem in problems)
            for problem in problems if health.last_publish is None else ():
                if problem.check not in health.judged:
                    health.problems.setdefault(problem.subject, problem)
    state.since = now  # What runs have recorded so far lacks these problems.
    return state


def _problem(
    records: EventLogRecords, name: str, subject: str, level: Severity, since: float
) -> Problem:
    problem = Problem(subject=subject, summary=_SUMMARY, severity=level, since=since)
    pipeline = records.project.pipelines.get(name)
    branches = Keys.of(records.project, pipeline).branches(pipeline) if pipeline else []
    if " " not in subject:
        problem.check = subject
    elif subject not in [STEP + key.to_python_identifier() for key in branches]:
        problem.stops, problem.ends_on_publish = True, subject != SCHEDULE
    return problem
