"""One thing that is wrong with a pipeline."""

import re

from pydantic import BaseModel

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.result import Result
from dq_pipeline.config.errors import DqError, causes
from dq_pipeline.project.destination import Severity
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
    is_past: bool = False
    """True for a partition's warning once later partitions have run. It no longer alerts."""

    @property
    def is_of_a_run(self) -> bool:
        return self.subject == RUN or self.subject.startswith(STEP)

    @property
    def finding(self) -> str:
        return self.detail or self.summary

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
        if isinstance(cause, ValueError):  # A value could not be read.
            without_value = re.sub(r"'.*'", "'…'", str(error), flags=re.DOTALL)
            return f"{without_value.removesuffix('.')}; {_SEE_THE_RUN}"[:_LONGEST_DETAIL]
    return str(error)[:_LONGEST_DETAIL]
