"""A command's results as JUnit XML and Markdown, written however the command ends."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dq_pipeline.checks.evaluate import shown_cell
from dq_pipeline.checks.result import NEEDS_ATTENTION, Result, Status
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.terminal import printable
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.results import RunReport


def write_output(path: Path, text: str, failure: type[DqError] = ConfigError) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise failure(f"{path} cannot be written: {error.strerror}.") from None


FailOn = Literal["warn", "fail"]


class ResultCase(NamedTuple):
    """A check's verdict on one partition and group, or an event such as a failed run."""

    pipeline: str
    name: str
    status: Status
    message: str

    @classmethod
    def of_result(cls, pipeline: str, result: Result) -> "ResultCase":
        return cls(pipeline, result.label, result.status, result.message)

    def fails(self, fail_on: FailOn) -> bool:
        return self.status in ("error", "fail", fail_on)


def run_cases(pipeline: Pipeline, report: RunReport) -> Iterator[ResultCase]:
    name = pipeline.name
    yield ResultCase(name, "run", "error" if report.errors else "pass", "\n".join(report.errors))
    yield from (ResultCase(name, f"held [{hold.name}]", "fail", hold.why) for hold in report.holds)
    for (_, partition), results in report.verdicts.items():
        yield from (ResultCase.of_result(name, replace(r, partition=partition)) for r in results)
    evaluated = {check for check, _ in report.verdicts}
    for left in (check for check in pipeline.all_checks if check.name not in evaluated):
        yield ResultCase(name, left.name, "skipped", "the run did not reach it")


_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(title: str, cases: Sequence[ResultCase], fail_on: FailOn) -> str:
    root = Element("testsuites", name=title)
    pipelines = dict.fromkeys(case.pipeline for case in cases)
    suites = {name: SubElement(root, "testsuite", name=name) for name in pipelines}
    for case in cases:
        suites[case.pipeline].append(_test_case(case, fail_on))
    for element in (root, *suites.values()):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_case(case: ResultCase, fail_on: FailOn) -> Element:
    element = Element("testcase", classname=case.pipeline, name=printable(case.name))
    message = printable(case.message)
    if case.fails(fail_on):
        tag = "error" if case.status == "error" else "failure"
        headline = message.partition("\n")[0]
        SubElement(element, tag, message=headline, type=case.status).text = message
    elif case.status == "skipped":
        SubElement(element, "skipped", message=message)
    else:  # JUnit has no warnings.
        SubElement(element, "system-out").text = f"{case.status}: {message}"
    return element


# These limits keep the file under the 1 MiB that GitHub allows a step's summary.
_PROBLEMS_SHOWN, _LONGEST_TEXT = 200, 500


def markdown(title: str, cases: Sequence[ResultCase]) -> str:
    cases = sorted(cases, key=lambda case: NEEDS_ATTENTION.index(case.status))
    totals = Counter(case.status for case in cases)
    by_pipeline: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        by_pipeline[case.pipeline][case.status] += 1
    problems = [case for case in cases if case.fails("warn")]
    lines = [
        f"### {title}: {', '.join(f'{n:,} {status}' for status, n in totals.items())}",
        "",
        f"| pipeline | {' | '.join(totals)} |",
        f"|---|{'--:|' * len(totals)}",
        *(
            f"| {code_span(name)} | {' | '.join(f'{counts[status]:,}' for status in totals)} |"
            for name, counts in by_pipeline.items()
        ),
        "",
        *(
            f"- **{case.status}** {code_span(f'{case.pipeline}: {case.name}')} "
            + code_span(case.message)
            for case in problems[:_PROBLEMS_SHOWN]
        ),
    ]
    if more := len(problems[_PROBLEMS_SHOWN:]):
        lines.append(f"- … and {more:,} more")
    return "\n".join(lines) + "\n"


def code_span(text: str) -> str:
    """A code span, in which GitHub reads no HTML, link, mention or emoji."""
    line = shown_cell(printable(" ".join(text.split())), _LONGEST_TEXT)
    if not line:
        return ""
    runs = set(map(len, re.findall("`+", line)))
    fence = "`" * next(length for length in count(1) if length not in runs)
    return f"{fence} {line} {fence}" if runs else f"`{line}`"


_UNFINISHED = "The command did not finish."


@dataclass
class CiResults:
    command: str
    fail_on: FailOn | None
    junit_file: Path | None
    markdown_file: Path | None
    _cases: dict[str, list[ResultCase]] = field(default_factory=dict)

    def __enter__(self) -> Self:
        """Write an error now: a bad path fails early, and a killed command leaves that error."""
        self._write([self._stopped_by(_UNFINISHED)])
        if self.junit_file and self.markdown_file and self.junit_file.samefile(self.markdown_file):
            raise ConfigError(f"--junit and --markdown both name {self.junit_file}.")
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        why = str(error) if isinstance(error, DqError | OSError) else _UNFINISHED
        self._write([*self._all, *([self._stopped_by(why)] if error else [])])

    def expect(self, project: Project, named: Sequence[str], chosen: Iterable[Pipeline]) -> None:
        """Record an error for each pipeline and broken file, until `add` replaces it."""
        for name, broken in ({} if named else project.broken).items():
            self.add(name, [ResultCase(name, "pipeline file", "error", broken.error)])
        for name in (pipeline.name for pipeline in chosen):
            self.add(
                name, [ResultCase(name, "run", "error", "The command stopped before its results.")]
            )

    def add(self, pipeline: str, cases: Iterable[ResultCase]) -> None:
        self._cases[pipeline] = list(cases)

    @property
    def fails(self) -> bool:
        return self.fail_on is not None and any(case.fails(self.fail_on) for case in self._all)

    @property
    def _all(self) -> list[ResultCase]:
        return [case for cases in self._cases.values() for case in cases]

    def _stopped_by(self, why: str) -> ResultCase:
        return ResultCase(self.command, "command", "error", why)

    def _write(self, cases: Sequence[ResultCase]) -> None:
        with ExitStack() as writes:  # One path that fails must not leave the other file stale.
            if self.junit_file:
                text = junit(self.command, cases, self.fail_on or "fail")
                writes.callback(write_output, self.junit_file, text)
            if self.markdown_file:
                writes.callback(write_output, self.markdown_file, markdown(self.command, cases))
