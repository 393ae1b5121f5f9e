"""One line of a command's results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from dq_pipeline.checks.result import Result, Status
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.run.results import RunReport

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
