"""Running a check before it is suggested."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from dq_pipeline.checks.base import AnyCheck, Check
from dq_pipeline.checks.evaluate import evaluate
from dq_pipeline.checks.result import Result, worst_of_each
from dq_pipeline.checks.scope import Context
from dq_pipeline.tools.survey.draft import DraftColumn, YamlEntry
from dq_pipeline.warehouse.sql import Relation


class CandidateCheck(NamedTuple):
    column: DraftColumn | None
    entry: YamlEntry


def try_checks(
    context: Context, rows: Relation, candidates: Sequence[CandidateCheck]
) -> list[Result]:
    """Return a finding for each candidate. An invalid candidate gets the status `error`."""
    reader: TypeAdapter[Check] = TypeAdapter(AnyCheck)
    findings, checks = {}, []
    for at, (column, entry) in enumerate(candidates):
        optional = bool(column and column.profile.present < column.profile.rows)
        try:
            check = reader.validate_python({entry.key: entry.value | {"name": f"c{at}"}})
            checks.append(check.attach(column.name if column else None, optional))
        except ValidationError as invalid:
            findings[f"c{at}"] = Result("error", invalid.errors()[0]["msg"])
        except ValueError as problem:
            findings[f"c{at}"] = Result("error", str(problem))
    results = evaluate([(check, check.scope(context, rows)) for check in checks])
    findings |= worst_of_each(results)
    return [findings[f"c{at}"] for at in range(len(candidates))]


def with_tolerance(entry: YamlEntry, finding: Result, most: float) -> YamlEntry | None:
    """Let the rule tolerate twice today's failures. None if over the share `most` of rows fail."""
    failing, rows = finding.failing_rows or 0, finding.rows or 0
    if finding.status == "error" or not rows or failing > most * rows:
        return None
    if not failing:
        return entry._replace(evidence=f"true in all {rows:,} rows")
    share = f"{math.ceil(2000 * failing / rows) / 10:g}%"
    return YamlEntry(
        entry.key, entry.value | {"fail": share}, f"{failing:,} of {rows:,} rows break it"
    )
