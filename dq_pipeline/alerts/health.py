"""A pipeline's open problems. A run changes only the parts that it has tried."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.limits import utc_time
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result, worst_first
from dq_pipeline.checks.sensitive import WITHHELD, may_show
from dq_pipeline.config.errors import DqError, causes
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import name_key
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import BrokenPipeline, Project, text_version
from dq_pipeline.project.schedule import cron_entries, ticks
from dq_pipeline.project.target import Severity
from dq_pipeline.sources.formats.sheet import UnreadableFile
from dq_pipeline.warehouse.base import WarehouseError, WarehouseUnavailable

# Subjects other than checks. Each has a space, which no check's name has.
FILE = "the pipeline file"
LOCATION = "the code location"
RUN = "the run"
SCHEDULE = "the schedule"
STEP = "step "

_SEE_THE_RUN = "the run has the error"
_LONGEST_DETAIL = 2_000
_LONGEST_ROW = 400


class Problem(BaseModel):
    subject: str
    summary: str
    """A description that quotes no cell."""
    detail: str = ""
    """A description that may quote cells. It replaces the summary where `row_data` is on."""
    severity: Severity = "fail"
    since: float = 0
    run_id: str | None = None

    stops: bool = False
    """True if nothing is published while the problem is open."""
    ends_on_publish: bool = False
    """True if the cause may be gone, so that the next publish ends the problem."""

    version: str | None = None
    """For a pipeline file that does not load, the fingerprint of its text."""

    check: str | None = None
    is_error: bool = False
    """The check could not run."""
    is_silent: bool = False
    """Whether the check was silent when it ran. Used while the pipeline's file does not load."""
    partition: str | None = None
    file: str | None = None
    group: str | None = None
    rows: list[str] = []
    column: str | None = None
    """The column that its check is listed under."""
    missing: list[str] = []
    """The columns that a file lacks."""
    segment: str | None = None
    """The fingerprint of the segment in which it is concentrated."""
    is_past: bool = False
    """True for a partition's warning once later partitions have run. It no longer alerts."""

    @property
    def is_of_a_run(self) -> bool:
        return self.subject == RUN or self.subject.startswith(STEP)

    @property
    def finding(self) -> str:
        return self.detail or self.summary

    @property
    def description(self) -> str:
        """The finding, after its group."""
        is_named = self.group is None or self.finding.startswith(f"{self.group}: ")
        return self.finding if is_named else f"{self.group}: {self.finding}"

    @classmethod
    def of_check(cls, check: Check, result: Result) -> "Problem":
        """Each delivery that fails is a problem of its own, and a warning is the check's."""
        file = result.delivery if result.failed else None
        part, examples = result.partition or file, result.examples
        rows = (
            ", ".join(f"{name}={cell}" for name, cell in zip(examples.columns, row, strict=True))
            for row in (examples.rows if examples else ())
            if examples
        )
        about = f"{result.delivery}: " if result.delivery and not file else ""
        return cls(
            subject=f"{check.name} [{part}]" if part else check.name,
            summary=about + result.summary,
            detail=result.detail and (about + result.detail)[:_LONGEST_DETAIL],
            severity="fail" if result.failed else "warn",
            check=check.name,
            is_error=result.status == "error",
            is_silent=not check.notify and not (check.block and result.partition and result.failed),
            partition=result.partition,
            file=file,
            group=None if result.group == file else result.group,
            rows=[row[:_LONGEST_ROW] for row in rows],
            column=check.subject,
            missing=list(result.columns),
            segment=fingerprint(result.cause) if result.cause else None,
        )

    @classmethod
    def of_error(cls, step: str, error: BaseException) -> "Problem":
        summary, detail = _without_cells(error), str(error)[:_LONGEST_DETAIL]
        return cls(subject=STEP + step, summary=summary, detail="" if detail == summary else detail)


def _without_cells(error: BaseException) -> str:
    """dq's own errors name files and columns. What an engine or a parser says may quote a cell."""
    if not isinstance(error, DqError | OSError):
        return f"failed with {type(error).__name__}; {_SEE_THE_RUN}"
    if isinstance(error, UnreadableFile):
        return f"a file cannot be read; {_SEE_THE_RUN}"
    for cause in causes(error):
        if isinstance(cause, WarehouseError) and not isinstance(cause, WarehouseUnavailable):
            own_words = str(error).partition(str(cause))[0] if str(cause) in str(error) else ""
            return f"{own_words}the warehouse refused a statement; {_SEE_THE_RUN}"
        without_value, quoted = re.subn(r"'.*'", "'…'", str(error), flags=re.DOTALL)
        if isinstance(cause, ValueError) and quoted:  # A value could not be read.
            return f"{without_value.removesuffix('.')}; {_SEE_THE_RUN}"[:_LONGEST_DETAIL]
    return str(error)[:_LONGEST_DETAIL]


BLOCKED = "a blocking check failed, so what follows it did not run"
_RECOVERED = "it failed and has succeeded since, but the steps after it have yet to run"
_UNPUBLISHED = "it passes now, but the published table has yet to be built again"
_PAST_WARNINGS_KEPT = 50
_PROBLEMS_WITH_ROWS = 10

Role = Literal["chain", "end", "branch"]
"""Publishing needs each step of the chain and happens at its end. Views and the scan branch off."""


@dataclass
class StepOutcome:
    """What one step did, filled in as it goes. An interrupted step neither finished nor failed."""

    step: str
    role: Role
    builds: bool
    """False if the step was asked to run checks only."""
    is_first: bool = False
    """Whether it is the step that reads the source."""
    results: list[Result] = field(default_factory=list)
    finished: bool = False
    failure: Problem | None = None
    is_premature: bool = False
    """True if publishing was refused because of an earlier step."""
    held: list[str] | None = None
    bytes_scanned: int = 0
    tokens: int = 0

    @property
    def reached_end(self) -> bool:
        return self.role == "end" and self.builds and self.finished


def _in_time(partition: str) -> str:
    """Keys sort by time, but for that of the rows from before the first partition."""
    return partition if partition[:1].isdecimal() else ""


class Health(BaseModel):
    """The stored state of one pipeline, which alerts, the overview and `dq status` all read."""

    problems: dict[str, Problem] = {}
    """The open problems, by subject."""
    judged: list[str] = []
    """The checks that have a verdict."""
    held: list[str] = []
    last_run: float | None = None
    last_publish: float | None = None
    run_id: str | None = None
    run_is_explained: bool = False
    """The last run reached the pipeline's end, or one of its steps failed."""
    schedule: list[str] = []
    due_from: float = 0
    """The next run is due at the schedule's first time after this timestamp."""
    bytes_scanned: int = 0
    tokens: int = 0
    owner: str | None = None
    """As the file last had it when it loaded."""
    sensitive: list[str] = []
    """The columns whose cells the problems are known not to quote."""

    def worst_first(self) -> list[Problem]:
        """Among equals, the newest first."""
        return sorted(self.problems.values(), key=lambda p: (not p.stops, p.severity, -p.since))

    def incident(self, pipeline: Pipeline | None) -> list[Problem]:
        """The problems that people are alerted to, worst first."""
        checks = pipeline.all_checks if pipeline else ()
        silent = {check.name: check for check in checks if not check.notify}

        def alerts(problem: Problem) -> bool:
            if pipeline is None and problem.is_silent:
                return False
            check = silent.get(problem.check or "")
            # A blocked partition fails its run, and a failed run is never silent.
            blocks = check and check.block and problem.partition and problem.severity == "fail"
            return not problem.is_past and (check is None or bool(blocks))

        return list(filter(alerts, self.worst_first()))

    def after_run(
        self, pipeline: Pipeline, run_id: str, at: float, steps: Sequence[StepOutcome]
    ) -> None:
        self.last_run, self.run_id, self.run_is_explained = at, run_id, False
        self.bytes_scanned = sum(step.bytes_scanned for step in steps)
        self.tokens = sum(step.tokens for step in steps)
        before, stops, due_from = dict(self.problems), self._run_stoppers, self.due_from
        is_whole = any(step.is_first and step.builds for step in steps)
        for step in steps:
            self._after_step(pipeline, step, at)
        if not is_whole:  # Without the source, a run says nothing of these.
            self.due_from = due_from
            self.problems |= {s: before[s] for s in before.keys() & {RUN, SCHEDULE}}
        else:
            self._retire_warnings(steps)
        if pipeline.publishes and self.last_publish != at and not self._run_stoppers:
            self._keep_until_published(pipeline, before.values())
        for subject, problem in self.problems.items():
            if not problem.since:
                earlier = before.get(subject)
                lasts = earlier and earlier.severity == problem.severity
                problem.since = earlier.since if earlier and lasts else at
                problem.run_id = run_id
        for problem in self._run_stoppers if self.last_publish != at else ():
            problem.since = min(other.since for other in (problem, *stops))

    def after_death(self, run_id: str, at: float, cause: str) -> None:
        """Record a run that failed although none of its steps reported why."""
        summary = "failed before this pipeline's steps had finished"
        died = Problem(subject=RUN, summary=summary, detail=cause, run_id=run_id)
        died.stops = died.ends_on_publish = True
        self._keep_open(died, at)
        if at > (self.last_run or 0):
            self.last_run, self.run_id = at, run_id
            self._was_attempted(at)

    def follow_settings(self, pipeline: Pipeline, steps: Collection[str], now: float) -> None:
        """Forget the checks and steps that the pipeline no longer has."""
        checks = {check.name for check in pipeline.all_checks}
        self.judged = [name for name in self.judged if name in checks]
        for subject, problem in list(self.problems.items()):
            step_is_gone = subject.startswith(STEP) and subject.removeprefix(STEP) not in steps
            if step_is_gone and problem.stops:
                problem.ends_on_publish = True
            elif step_is_gone or (problem.check and problem.check not in checks):
                del self.problems[subject]
        self._hide(pipeline)
        self.owner = pipeline.owner
        if (crons := list(cron_entries(pipeline.schedule))) != self.schedule:
            self.schedule = crons
            self._was_attempted(now)

    def follow_file(self, broken: BrokenPipeline | None, now: float) -> None:
        if broken:
            version = text_version(broken.path)
            self._keep_open(
                Problem(subject=FILE, summary=broken.error, stops=True, version=version), now
            )
            self.problems.pop(SCHEDULE, None)
        else:
            self.problems.pop(FILE, None)

    def follow_location(self, needs_reload: bool, now: float) -> None:
        if needs_reload:
            summary = "the file loads again, but nothing runs until you reload it in Dagster"
            since = self.problems[FILE].since if FILE in self.problems else now
            self._keep_open(Problem(subject=LOCATION, summary=summary, stops=True), since)
        else:
            self.problems.pop(LOCATION, None)

    def follow_clock(self, project: Project, pipeline: Pipeline, now: float) -> None:
        if not self.schedule or self.problems.keys() & {FILE, LOCATION}:
            return
        due = next(ticks(self.schedule, int(self.due_from) + 1, pipeline.timezone)).timestamp()
        if now > due + project.target.overdue_after.total_seconds():
            summary = f"a run was due at {utc_time(due)}, and none has finished since"
            self._keep_open(Problem(subject=SCHEDULE, summary=summary, stops=True), due)
        else:
            self.problems.pop(SCHEDULE, None)

    def forget(self, problems: Iterable[Problem]) -> None:
        for problem in list(problems):
            del self.problems[problem.subject]

    def _hide(self, pipeline: Pipeline) -> None:
        """Drop what the problems quote of columns that have become sensitive."""
        if new := {name_key(name) for name in {*pipeline.sensitive} - {*self.sensitive}}:
            checks = {check.name: check for check in pipeline.all_checks}
            for problem in self.problems.values():
                problem.rows, check = [], checks.get(problem.check or "")
                if check is None or may_show(check, problem.finding, new):
                    problem.detail, problem.group = "", None
                    problem.summary = WITHHELD if isinstance(check, Measure) else problem.summary
        self.sensitive = list(pipeline.sensitive)

    def _keep_open(self, problem: Problem, at: float) -> None:
        """Store the problem. If its subject already has one, keep that one's start time."""
        earlier = self.problems.get(problem.subject)
        problem.since = earlier.since if earlier else at
        self.problems[problem.subject] = problem

    def _was_attempted(self, at: float) -> None:
        self.due_from = at
        self.problems.pop(SCHEDULE, None)

    def _after_step(self, pipeline: Pipeline, step: StepOutcome, at: float) -> None:
        results = step.results
        if self._run_stoppers and not step.builds:
            # Checks alone saw the table from before the pipeline stopped, or no table.
            results = [r for r in results if r.stage != "judged" and r.status != "error"]
        for check in pipeline.all_checks:
            if its_results := [result for result in results if result.check == check.name]:
                self._after_check(pipeline, check, its_results)
        if step.held is not None:
            self.held = step.held
        self.run_is_explained |= bool(step.failure) or step.is_premature or step.reached_end
        if step.failure:
            self._after_failure(step, step.failure, at)
        elif step.finished and step.builds:
            self._after_success(STEP + step.step)
        if step.reached_end:
            self._was_attempted(at)
        # Only a monitor can reach its end past a failed blocking check, having no gate.
        if step.reached_end and (pipeline.publishes or not self._is_blocked(pipeline)):
            self.last_publish = at
            self.forget(problem for problem in self.problems.values() if problem.ends_on_publish)

    def _keep_until_published(self, pipeline: Pipeline, earlier: Iterable[Problem]) -> None:
        """Keep an earlier stage's failures open: readers have the bad rows until a publish."""
        by_stage = pipeline.checks_by_stage
        late = {check.name for check in (*by_stage.get("scan", ()), *by_stage.get("judged", ()))}
        for problem in earlier:
            if problem.check and problem.check not in late and problem.severity == "fail":
                kept = problem.model_copy(update={"rows": [], "group": None, "is_error": False})
                kept.summary, kept.detail, kept.ends_on_publish = _UNPUBLISHED, "", True
                self.problems.setdefault(problem.subject, kept)

    def _after_failure(self, step: StepOutcome, failure: Problem, at: float) -> None:
        if step.role != "branch" and not step.reached_end:
            if step.builds and not step.is_premature:
                self._was_attempted(at)
            elif self._run_stoppers:
                return  # This failure follows from one that is already open.
            self.forget(problem for problem in self._run_stoppers if problem.ends_on_publish)
            failure.stops = True
            failure.ends_on_publish |= not step.builds
        self.problems[failure.subject] = failure

    def _after_success(self, subject: str) -> None:
        earlier = self.problems.get(subject)
        if earlier and not earlier.stops:
            self.forget([earlier])
        elif earlier and not earlier.ends_on_publish:
            earlier.summary, earlier.detail, earlier.ends_on_publish = _RECOVERED, "", True

    @property
    def _run_stoppers(self) -> list[Problem]:
        return [
            problem for problem in self.problems.values() if problem.stops and problem.is_of_a_run
        ]

    def _is_blocked(self, pipeline: Pipeline) -> bool:
        blocking = (self.problems.get(c.name) for c in pipeline.checks_of("table") if c.block)
        return any(problem and problem.severity == "fail" for problem in blocking)

    def _retire_warnings(self, steps: Sequence[StepOutcome]) -> None:
        """A partition's warning stops alerting once its check has judged a later partition."""
        latest: dict[str, str] = {}
        for result in (result for step in steps for result in step.results):
            if result.partition and (result.status != "skipped" or result.rows == 0):
                latest[result.check] = max(latest.get(result.check, ""), _in_time(result.partition))
        for check, last in latest.items():
            own = (p for p in self.problems.values() if (p.check, p.severity) == (check, "warn"))
            past = [p for p in own if p.partition and _in_time(p.partition) < last]
            for warning in past:
                warning.is_past, warning.rows = True, []
            self.forget(past[:-_PAST_WARNINGS_KEPT])

    def _after_check(self, pipeline: Pipeline, check: Check, results: Sequence[Result]) -> None:
        unit = pipeline.unit_of(check)
        by_partition: dict[str | None, list[Result]] = defaultdict(list)
        for result in results:
            # A skip changes no verdict, unless the rows that failed are gone.
            if result.status != "skipped" or result.rows == 0 or unit == "delivery":
                by_partition[result.partition].append(result)
        if not by_partition:
            return
        earlier = [problem for problem in self.problems.values() if problem.check == check.name]
        self.forget(
            problem
            for problem in earlier
            if unit != "partition" or problem.partition in (None, *by_partition)
        )
        for at, result in enumerate(worst_first(r for r in results if not r.passed)):
            problem = Problem.of_check(check, result)
            problem.rows = problem.rows if at < _PROBLEMS_WITH_ROWS else []
            self.problems.setdefault(problem.subject, problem)
        statuses = {result.status for result in results}
        others = [name for name in self.judged if name != check.name]
        self.judged = (
            others if statuses <= {"skipped", "measured"} else sorted([*others, check.name])
        )
