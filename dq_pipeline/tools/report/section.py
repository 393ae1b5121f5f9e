"""One pipeline's part of the report: Dagster's record of its runs, and what its tables hold."""

from dataclasses import dataclass, field
from datetime import UTC
from typing import Literal, get_args

from dq_pipeline.alerts.problem import Problem
from dq_pipeline.alerts.status import PipelineStatus
from dq_pipeline.checks import history
from dq_pipeline.checks.history import Evaluation
from dq_pipeline.config.errors import DqError
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.repair.record import FillsBuild
from dq_pipeline.run.session import Session, reading
from dq_pipeline.tools.report.repairs import RepairSummary, repairs
from dq_pipeline.tools.report.trends import Trend, trends
from dq_pipeline.tools.report.verdicts import CheckStatus, verdicts

State = Literal[
    "broken", "stopped", "unreadable", "held", "failing", "not run", "unconfirmed", "warning", "ok"
]
"""Worst first."""
_CHECKS_WITH_EXAMPLES = 20


@dataclass
class Section:
    status: PipelineStatus
    pipeline: Pipeline | None
    """None if the pipeline file does not load."""
    error: DqError | None = None
    """Why the pipeline's tables could not be read."""
    checked_at: float | None = None
    verdicts: list[CheckStatus] = field(default_factory=list)
    trends: list[Trend] = field(default_factory=list)
    published: JudgedBuild | None = None
    repairs: list[RepairSummary] = field(default_factory=list)
    cells_in_review: int = 0

    @property
    def state(self) -> State:
        recorded = self.status.state
        applies: dict[State, object] = {
            "broken": recorded == "broken",
            "stopped": recorded == "stopped",
            "unreadable": self.error,
            "held": self.status.health.held,
            "failing": recorded == "failing" or self.count("fail", "error"),
            "not run": not self.checked_at,
            "unconfirmed": recorded == "not run" or not self.last_run_is_recorded,
            "warning": recorded == "warning" or self.count("warn"),
        }
        return next((state for state, is_so in applies.items() if is_so), "ok")

    @property
    def last_run_is_recorded(self) -> bool:
        """False while a run is under way, after one was killed, or away from Dagster's storage."""
        return (self.status.health.last_run or 0) >= (self.checked_at or 0)

    @property
    def other_problems(self) -> list[Problem]:
        """The recorded problems that no check's verdict shows."""
        shown = {one.check.name for one in self.verdicts if one.unpassed}
        return [one for one in self.status.problems if one.check not in shown]

    def count(self, *statuses: str) -> int:
        return sum(one.status in statuses for one in self.verdicts)

    def read(self, project: Project, pipeline: Pipeline) -> None:
        try:
            with reading(project, pipeline) as session:
                self._read_tables(session)
        except DqError as error:
            self.error = error

    def _read_tables(self, session: Session) -> None:
        store, latest = session.store, history.latest(session.store)
        times = (one.evaluated_at.replace(tzinfo=UTC).timestamp() for one in latest)
        self.checked_at = max(times, default=None)
        self.verdicts = verdicts(session.pipeline, self._without_settled(latest))
        for verdict in [one for one in self.verdicts if one.unpassed][:_CHECKS_WITH_EXAMPLES]:
            verdict.read_examples(session)
        self.trends = trends(session, self.verdicts)
        if session.pipeline.publishes and (published := JudgedBuild.last(store)):
            self.published, self.repairs = published, repairs(store, session.pipeline.sensitive)
            fills = FillsBuild.last(store)
            self.cells_in_review = fills.cells.get("in_review", 0) if fills else 0

    def _without_settled(self, latest: list[Evaluation]) -> list[Evaluation]:
        """Drop the failures of partitions that someone accepted, which the history still has."""
        if not self.last_run_is_recorded:
            return latest
        problems = {(one.check, one.partition) for one in self.status.problems}
        return [
            one
            for one in latest
            if not (one.partition and one.status in ("warn", "fail", "error"))
            or (one.check_name, one.partition) in problems
        ]


def sections(project: Project, statuses: list[PipelineStatus]) -> list[Section]:
    """Read a section for each pipeline, and put the worst first."""
    has_warehouse = project.target.warehouse.exists()
    parts = [Section(status, project.pipelines.get(status.pipeline)) for status in statuses]
    for section in parts:
        if has_warehouse and section.pipeline:
            section.read(project, section.pipeline)
    return sorted(parts, key=lambda section: get_args(State).index(section.state))
