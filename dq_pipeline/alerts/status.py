"""What is broken, since when, and who owns it: the rows of `dq status` and of the overview."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from dq_pipeline.alerts.entries import entries, first_few
from dq_pipeline.alerts.health import FILE, Health, Problem
from dq_pipeline.checks.limits import utc_time

State = Literal["broken", "stopped", "failing", "warning", "not run", "ok"]
"""Worst first."""
COLUMNS = ("pipeline", "state", "since", "owner", "incident", "held", "last run", "last publish")


@dataclass(frozen=True)
class PipelineStatus:
    pipeline: str
    owner: str | None
    publishes: bool
    health: Health
    incident: list[Problem]

    @property
    def problems(self) -> list[Problem]:
        """All open problems, worst first, including those that send no alert."""
        return self.health.worst_first()

    @property
    def state(self) -> State:
        if FILE in self.health.problems:
            return "broken"
        if not self._worst:
            return "ok" if self.health.last_publish else "not run"
        worst = self._worst[0]
        return "stopped" if worst.stops else "failing" if worst.severity == "fail" else "warning"

    @property
    def since(self) -> float | None:
        return min((problem.since for problem in self._worst), default=None)

    def row(self) -> tuple[str | None, ...]:
        """Return the cells that people see under `COLUMNS`."""
        times = self.since, self.health.last_run, self._last_publish
        since, last_run, last_publish = (utc_time(time) if time else None for time in times)
        held = first_few([line.rpartition(": ")[0] for line in self.health.held])
        incident = first_few([entry.lead.subject for entry in entries(self.incident)])
        return self.pipeline, self.state, since, self.owner, incident, held, last_run, last_publish

    def as_json(self) -> dict[str, Any]:
        leads = {p.subject: lead.subject for lead, rest in entries(self.problems) for p in rest}
        problems = [
            {
                "subject": problem.subject,
                "severity": problem.severity,
                "since": _iso(problem.since),
                "finding": problem.finding,
                "alerted": problem in self.incident,
                "run_id": problem.run_id,
                "group": problem.group,
                "same_cause_as": leads.get(problem.subject),
            }
            for problem in self.problems
        ]
        return {
            "pipeline": self.pipeline,
            "state": self.state,
            "since": _iso(self.since),
            "owner": self.owner,
            "last_run": _iso(self.health.last_run),
            "last_publish": _iso(self._last_publish),
            "held": self.health.held,
            "problems": problems,
        }

    @property
    def _last_publish(self) -> float | None:
        return self.health.last_publish if self.publishes else None

    @property
    def _worst(self) -> list[Problem]:
        """The problems that decide the pipeline's `state`."""
        problems = self.problems
        kinds = [(problem.stops, problem.severity) for problem in problems]
        return [problem for problem, kind in zip(problems, kinds, strict=True) if kind == kinds[0]]


def _iso(timestamp: float | None) -> str | None:
    return datetime.fromtimestamp(timestamp, UTC).isoformat("T", "seconds") if timestamp else None
