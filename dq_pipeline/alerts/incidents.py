"""Which changes deserve a message, and its text. A destination has one incident a pipeline."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel

from dq_pipeline.alerts.entries import Entry, entries
from dq_pipeline.alerts.health import Health, Problem
from dq_pipeline.checks.limits import utc_time
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.project.project import Project
from dq_pipeline.project.target import Destination, Severity

Change = Literal["opened", "worsened", "changed", "improved", "still open"]

_PROBLEMS_SHOWN = 10
_TEXT_LENGTH = 400


class Message(BaseModel):
    title: str
    body: str
    level: Severity | Literal["resolved", "test"]
    pipeline: str = ""
    key: str = ""
    """The key by which a pager identifies the incident."""
    closes: list[str] = []
    """The keys of earlier incidents that this message resolves on a pager."""
    refusals: int = 0


class MessageWriter:
    def __init__(self, project: Project, destination: Destination) -> None:
        self._project = project
        self._destination = destination
        self.owners: dict[str, str | None] = {}
        """Those that were recorded, for pipelines whose file no longer tells."""

    def trouble(
        self,
        change: Change,
        name: str,
        problems: Sequence[Problem],
        before: Mapping[str, Severity],
        was_stopped: bool,
        held: Sequence[str],
    ) -> Message:
        """Write the message for an open incident. `problems` has the worst first."""
        worst = problems[0]
        now_failing = {problem.subject for problem in problems if problem.severity == "fail"}
        lines = [
            *self._heading(
                name, next((problem.run_id for problem in problems if problem.run_id), None)
            )
        ]
        if worst.stops and self._publishes(name):
            since = min(problem.since for problem in problems if problem.stops)
            lines.append(f"Not publishing since {utc_time(since)}.")
        elif (was_stopped or _failing(before) - now_failing) and self._publishes(name):
            lines.append("It publishes again." if was_stopped else "It is publishing.")
        # A delivery's finding says that it is held, and a partition's does not.
        if held and any(problem.partition for problem in problems):
            lines.append(f"Held, and not published: {plain('; '.join(held))}")
        found = entries(sorted(problems, key=lambda p: (not p.stops, p.subject in before)))
        for entry in found[:_PROBLEMS_SHOWN]:
            lines += self._lines(name, entry)
        if others := [p.subject for lead, rest in found[_PROBLEMS_SHOWN:] for p in (lead, *rest)]:
            lines.append(f"Also open ({len(others):,}): {plain(', '.join(others))}")
        if over := [subject for subject in before if subject in _failing(before) - now_failing]:
            lines.append(f"No longer failing: {plain(', '.join(over))}")
        title = f"[{change}] {self._name(name)} {'fails' if now_failing else 'warns'}"
        return Message(title=title, body="\n".join(lines), level=worst.severity, pipeline=name)

    def recovery(self, name: str, health: Health | None, before: Mapping[str, Severity]) -> Message:
        """Write the all-clear. `health` is None if the pipeline is gone or no longer sent here."""
        lines = [*self._heading(name, health.run_id if health else None)]
        over = "failing" if self._destination.severity == "fail" else "failing or warning"
        if health is None:
            lines.append("It is no longer in the project, or no longer sent here.")
        else:
            lines.append(f"No longer {over}: {plain(', '.join(before))}")
        title = f"[resolved] {self._name(name)}"
        return Message(title=title, body="\n".join(lines), level="resolved", pipeline=name)

    def gone(self, name: str, heir: str, still_open: Mapping[str, Severity]) -> Message:
        lines = [
            *self._heading(heir, None),
            f"Its file now says `name: {heir}`, so it no longer runs. If that is a typo, mend it.",
            f"Still open: {plain(', '.join(still_open))}",
        ]
        title = f"[gone] {self._name(name)}"
        return Message(title=title, body="\n".join(lines), level="fail", pipeline=name)

    def _name(self, name: str) -> str:
        return f"{name} ({self._project.target_name})"

    def _publishes(self, name: str) -> bool:
        pipeline = self._project.pipelines.get(name)
        return pipeline is None or pipeline.publishes

    def _heading(self, name: str, run_id: str | None) -> Iterator[str]:
        """Yield the owner and the link, which go first because services cut from the end."""
        if owner := self._project.owner_of(name) or self.owners.get(name):
            yield f"Owner: {owner}"
        runs = f"{self._project.target.dagster_url.rstrip('/')}/runs"
        yield f"Run: {runs}/{run_id}" if run_id else f"Runs: {runs}"

    def _lines(self, name: str, entry: Entry) -> Iterator[str]:
        with_cells, problem = self._destination.row_data, entry.lead
        text = problem.finding if with_cells else problem.summary
        yield f"{problem.severity.upper()} {plain(problem.subject)}: {plain(text)}"
        if entry.others:
            same = (f"{other.severity.upper()} {other.subject}" for other in entry.others)
            yield f"  Same cause: {plain(', '.join(same))}"
        if problem.group is not None:
            yield f"  Worst group: {plain(problem.group)}"
        if with_cells:
            yield from (f"  Row: {plain(row)}" for row in problem.rows)
        pipeline = self._project.pipelines.get(name)
        checks = {check.name: check for check in pipeline.all_checks} if pipeline else {}
        if check := checks.get(problem.check or ""):
            has_rows = isinstance(check, RowRule)
            place = ["--partition", problem.partition] if problem.partition else []
            place += ["--target", self._project.target_name]
            words = ["dq", "rows", name, check.name] if has_rows else ["dq", "check", name]
            group = ["--group", problem.file] if problem.file else []
            yield f"  {plain(shlex.join([*words, *(group if has_rows else []), *place]))}"
            if problem.segment and not with_cells:  # The summary leaves out the segment's values.
                yield f"  {plain(shlex.join(['dq', 'why', name, check.name, *group, *place]))}"


def plain(text: str) -> str:
    """One short line that mentions no one. Apprise escapes markup, but not `@everyone`."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    short = line if len(line) <= _TEXT_LENGTH else f"{line[:_TEXT_LENGTH]}…"
    return re.sub(r"(?<![A-Za-z0-9])@|@(?=everyone|here)", "@\N{ZERO WIDTH SPACE}", short)


# An open incident is seen at every tick, so a short cooldown would repeat it as often.
_LEAST_SILENCE_WITHOUT_A_RUN = 3600


class Incident(BaseModel):
    key: str
    """A pager alerts once for a key, so an incident that gets worse takes a new one."""
    open: dict[str, Severity] = {}
    """The severity of each open problem, by subject."""
    is_stopped: bool = False
    told: dict[str, Severity] = {}
    """The worst severity that was sent for each cause since the cooldown last ran out."""
    told_at: float
    file: str | None = None
    """The pipeline's file. If that comes to name another pipeline, a typo may have hidden this."""
    is_gone: bool = False


class DestinationState(BaseModel):
    """All that is remembered for one destination."""

    since: float
    place: int | None = None
    """The id of the last health record read. Later records are the queue during an outage."""
    incidents: dict[str, Incident] = {}
    outbox: list[Message] = []


class Incidents:
    """Compares pipelines' health with what one destination was told, and queues messages."""

    def __init__(self, project: Project, destination: Destination, state: DestinationState) -> None:
        self._project = project
        self._destination = destination
        self._state = state
        self._writer = MessageWriter(project, destination)

    @property
    def pipelines(self) -> list[str]:
        """The pipelines to alert on. Nameless broken files count if a listed one is missing."""
        project, destination = self._project, self._destination
        has_lost = not set(destination.pipelines) <= set(project.names)
        unnamed = [
            name for name, broken in project.broken.items() if has_lost and not broken.is_named
        ]
        return [name for name in project.names if destination.covers(name) or name in unnamed]

    def follow(self, name: str, health: Health, at: float, *, is_news: bool = True) -> None:
        """Queue a message if the last one no longer describes the pipeline's health."""
        self._writer.owners[name] = health.owner
        everything = health.incident(self._project.pipelines.get(name))
        problems = [
            problem
            for problem in everything
            if self._destination.severity in ("warn", problem.severity)
        ]
        incident = self._state.incidents.get(name)
        if not problems:
            if incident:
                self._resolve(name, health)
            return
        change = self._change(incident, problems, at, is_news) if incident else "opened"
        if incident is None:
            incident = self._state.incidents[name] = Incident(key=_new_key(name), told_at=at)
        if change:
            message = self._writer.trouble(
                change, name, problems, incident.open, incident.is_stopped, health.held
            )
            if change == "worsened":
                message.closes, incident.key = [incident.key], _new_key(name)
            self._send(message, incident)
            told = {} if change == "still open" else incident.told
            failed = {cause: level for cause, level in told.items() if level == "fail"}
            incident.told, incident.told_at = told | _causes(problems) | failed, at
        incident.open = {problem.subject: problem.severity for problem in problems}
        incident.is_stopped, incident.is_gone = problems[0].stops, False
        if pipeline := self._project.pipelines.get(name):
            incident.file = str(pipeline.path)

    def close_removed(self, published: Collection[str]) -> None:
        """Resolve the incidents of pipelines that are gone, or no longer sent here.

        One whose file has another name now stays open until that pipeline is among the `published`.
        """
        project = self._project
        names = {str(pipeline.path): name for name, pipeline in project.pipelines.items()}
        names |= {str(broken.path): name for name, broken in project.broken.items()}
        for name in self._state.incidents.keys() - set(self.pipelines):
            incident = self._state.incidents[name]
            heir = None if name in project.names else names.get(incident.file or "")
            if heir and heir not in published and project.knows_all_names:
                if not incident.is_gone:
                    self._send(self._writer.gone(name, heir, incident.open), incident)
                incident.is_gone = True
            elif project.knows_all_names or name in project.names:
                self._resolve(name, None)

    def _change(
        self, incident: Incident, problems: Sequence[Problem], at: float, is_news: bool
    ) -> Change | None:
        worst = problems[0]
        failed = _failing(incident.open)
        failing = _failing({problem.subject: problem.severity for problem in problems})
        # While something fails, a new warning is not worth a message.
        is_untold = any(
            level == worst.severity and incident.told.get(cause) not in ("fail", level)
            for cause, level in _causes(problems).items()
        )
        if (failing and not failed) or (worst.stops and not incident.is_stopped):
            return "worsened"
        better: Change = "improved"
        if any(problem.subject not in incident.open for problem in problems):
            better = "changed"
        if failed and not failing:
            return better
        if is_untold:
            return "worsened"
        if failing != failed:
            resumed = incident.is_stopped and not worst.stops
            return better if failing < failed or resumed else "changed"
        cooldown = self._destination.cooldown.total_seconds()
        silence = cooldown if is_news else max(cooldown, _LEAST_SILENCE_WITHOUT_A_RUN)
        return "still open" if at - incident.told_at >= silence else None

    def _resolve(self, name: str, health: Health | None) -> None:
        incident = self._state.incidents.pop(name)
        self._send(self._writer.recovery(name, health, incident.open), incident)

    def _send(self, message: Message, incident: Incident) -> None:
        message.key = incident.key
        self._state.outbox.append(message)


def _new_key(pipeline: str) -> str:
    return f"dq-{pipeline}-{uuid4().hex}"


def _failing(subjects: Mapping[str, Severity]) -> set[str]:
    return {subject for subject, level in subjects.items() if level == "fail"}


def _causes(problems: Sequence[Problem]) -> dict[str, Severity]:
    """Return the severity by cause. A check is one cause in all its files; stops are left out."""
    return {
        problem.check or problem.subject: problem.severity
        for problem in reversed(problems)
        if not problem.stops
    }
