"""The report as one HTML file, with a section for each pipeline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path
from typing import Literal, get_args

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dq_pipeline.alerts.health import Problem
from dq_pipeline.alerts.status import PipelineStatus
from dq_pipeline.checks import history
from dq_pipeline.checks.evaluate import shown_cell
from dq_pipeline.checks.history import Evaluation
from dq_pipeline.checks.limits import duration, percent, utc_time
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.terminal import printable
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.publications import PublicationRecord, latest_publications
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.report.checks import CheckStatus, Trend, trends, verdicts, without_hidden_cells
from dq_pipeline.report.repairs import RepairSummary, repairs
from dq_pipeline.run.session import Session, reading

State = Literal[
    "broken", "stopped", "unreadable", "held", "failing", "not run", "unconfirmed", "warning", "ok"
]
"""Worst first."""
_CHECKS_WITH_EXAMPLES = 20
_PUBLICATIONS_SHOWN = 5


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
    publications: list[PublicationRecord] = field(default_factory=list)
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
        shown = {verdict.check.name for verdict in self.verdicts if verdict.unpassed}
        return [problem for problem in self.status.problems if problem.check not in shown]

    def since(self, verdict: CheckStatus) -> float | None:
        own = (p.since for p in self.status.problems if p.check == verdict.check.name)
        return min(own, default=None)

    def fate(self, verdict: CheckStatus) -> str | None:
        """What has become of the rows that a check complains of."""
        check = verdict.check
        if not self.status.publishes or verdict.status == "error":
            return None
        if check.quarantines:
            return "Rows that fail it are set aside, not published."
        if any(line for line in self.status.health.held if check.name in re.split(r"[ ,]+", line)):
            return "The new rows are held back, not published."
        if self.state == "stopped":
            return "Nothing new was published: readers have the last good table."
        if isinstance(check, RowRule) and verdict.stage != "judged":
            return "These rows were not kept out for it. Repairs may have changed them since."
        return "The rows were published."

    def count(self, *statuses: str) -> int:
        return sum(verdict.status in statuses for verdict in self.verdicts)

    def read(self, project: Project, pipeline: Pipeline) -> None:
        try:
            with reading(project, pipeline) as session:
                self._read_tables(session)
        except DqError as error:
            self.error = error

    def _read_tables(self, session: Session) -> None:
        store, latest = session.store, history.latest(session.store)
        times = (evaluation.evaluated_at.replace(tzinfo=UTC).timestamp() for evaluation in latest)
        self.checked_at = max(times, default=None)
        latest = without_hidden_cells(session, self._without_settled(latest))
        self.verdicts = verdicts(session.pipeline, latest)
        for verdict in [verdict for verdict in self.verdicts if verdict.unpassed][
            :_CHECKS_WITH_EXAMPLES
        ]:
            verdict.read_examples(session)
        self.trends = trends(session, self.verdicts)
        if session.pipeline.publishes and (published := JudgedBuild.last(store)):
            self.published, self.repairs = published, repairs(store, session.pipeline.sensitive)
            self.publications = latest_publications(store, _PUBLICATIONS_SHOWN)
            fills = FillsBuild.last(store)
            self.cells_in_review = fills.cells.get("in_review", 0) if fills else 0

    def _without_settled(self, latest: list[Evaluation]) -> list[Evaluation]:
        """Drop the failures of partitions that someone accepted, which the history still has."""
        if not self.last_run_is_recorded:
            return latest
        problems = {(problem.check, problem.partition) for problem in self.status.problems}
        return [
            evaluation
            for evaluation in latest
            if not (evaluation.partition and evaluation.status in ("warn", "fail", "error"))
            or (evaluation.check_name, evaluation.partition) in problems
        ]


def sections(project: Project, statuses: list[PipelineStatus]) -> list[Section]:
    """Read a section for each pipeline, and put the worst first."""
    has_warehouse = project.target.warehouse.exists()
    parts = [Section(status, project.pipelines.get(status.pipeline)) for status in statuses]
    for section in parts:
        if has_warehouse and section.pipeline:
            section.read(project, section.pipeline)
    return sorted(parts, key=lambda section: get_args(State).index(section.state))


def page(project: Project, sections: Sequence[Section], now: float) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "counted": lambda n, noun: f"{n:,} {noun}{'' if n == 1 else 's'}",
        "percent": percent,
        "time": utc_time,
        "seconds": lambda utc: utc.replace(tzinfo=UTC).timestamp(),
        "age": lambda then: duration(now - then) if now - then >= 60 else "under a minute",
        "short": lambda text: shown_cell(text.replace(f"{project.folder}/", ""), 600),
    }
    template = templates.get_template("report.html")
    return printable(template.render(target=project.target_name, sections=sections, now=now))
