"""A suggested pipeline file, and trying a check before it is suggested."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from dq_pipeline.checks.base import AnyCheck, Check
from dq_pipeline.checks.evaluate import evaluate
from dq_pipeline.checks.result import Result, worst_of_each
from dq_pipeline.checks.scope import Context
from dq_pipeline.config.yaml_text import yaml_value
from dq_pipeline.survey.profile import ColumnProfile
from dq_pipeline.warehouse.sql import Relation


class YamlEntry(NamedTuple):
    """A setting, or a check with its options."""

    key: str
    value: Any
    evidence: str = ""


@dataclass
class DraftColumn:
    name: str
    profile: ColumnProfile
    note: str = ""
    settings: list[YamlEntry] = field(default_factory=list)
    checks: list[YamlEntry] = field(default_factory=list)
    has_own_list: bool = False
    """Whether its commonest spellings were taken for all the values that it can have."""
    respelt: bool = False
    """Whether cleaning gives other values than `typed_rows`, on which checks are tried."""
    comes_in_runs: bool = False
    """Whether equal values stand together, so that many rows are few cases."""


@dataclass
class Draft:
    name: str
    table: str
    """The name by which another pipeline refers to this table."""
    rows: Relation
    """The columns whose clean values SQL alone can give, under their published names."""
    notes: list[str]
    settings: list[YamlEntry]
    columns: list[DraftColumn]
    checks: list[YamlEntry] = field(default_factory=list)
    key: list[DraftColumn] = field(default_factory=list)

    def as_yaml(self) -> str:
        return "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        yield from (f"# {_escaped(note)}" for note in self.notes)
        yield from (_line("", entry) for entry in self.settings)
        yield "columns:"
        for drafted in self.columns:
            empty = "" if drafted.settings or drafted.checks else " {}"
            yield _commented(f"  {yaml_value(drafted.name)}:{empty}", drafted.note)
            yield from (_line("    ", entry) for entry in drafted.settings)
            yield from _checks("    ", drafted.checks)
        yield from _checks("", self.checks)


def _checks(indent: str, checks: list[YamlEntry]) -> Iterator[str]:
    if checks:
        yield f"{indent}checks:"
    yield from (_line(f"{indent}  - ", entry) for entry in checks)


def _line(start: str, entry: YamlEntry) -> str:
    value = "" if entry.value == {} else f": {yaml_value(entry.value)}"
    return _commented(f"{start}{entry.key}{value}", entry.evidence)


def _commented(line: str, comment: str) -> str:
    return f"{line} # {_escaped(comment)}" if comment else line


def _escaped(text: str) -> str:
    """YAML ends a line at more characters than JSON escapes."""
    return "".join(
        character if character.isprintable() else f"\\U{ord(character):08x}" for character in text
    )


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
