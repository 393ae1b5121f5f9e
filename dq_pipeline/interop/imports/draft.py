"""Drafts of pipeline files, and what an import has to leave out."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from dq_pipeline.checks.base import AnyCheck, Check
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, slug
from dq_pipeline.config.yaml_text import present, yaml_text
from dq_pipeline.interop.plan import comment
from dq_pipeline.project.pipeline import is_reserved
from dq_pipeline.warehouse.base import WAREHOUSES, WORK_PREFIX

_LONGEST_NAME = 96
_LIMITS = {"warn", "fail"}
_CHECK: TypeAdapter[Check] = TypeAdapter(AnyCheck)


class Entry(NamedTuple):
    """A check as a pipeline file lists it."""

    kind: str
    column: str | None = None
    options: dict[str, Any] = {}

    def with_options(self, **options: Any) -> "Entry":
        return self._replace(options=self.options | present(**options))


@dataclass
class ImportedPipeline:
    """One pipeline file that an import will write."""

    name: str
    dialect: str
    settings: dict[str, Any]
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: dict[str, Entry] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def describe_column(self, name: str, **settings: Any) -> dict[str, Any]:
        described = self.columns.setdefault(find_name(name, self.columns) or name, {})
        described.update(present(**settings))
        return described

    def add(self, name: str, entry: Entry) -> None:
        """Add a check, or raise a DqError that says why a pipeline file could not hold it."""
        try:
            context = {"dialect": self.dialect}
            _CHECK.validate_python({entry.kind: entry.options}, context=context).attach(
                entry.column
            )
        except ValueError as problem:
            raise DqError(reason_of(problem)) from None
        name = _shortened(slug(name) or entry.kind, _LONGEST_NAME)
        if (other := self.checks.get(name)) and _differ_in_severity_only(other, entry):
            self.checks[name] = other.with_options(**entry.options)
        else:
            self.checks[_unused_name(name, {*self.checks, "source_readable"})] = entry

    def as_yaml(self) -> str:
        columns = {name: dict(settings) for name, settings in self.columns.items()}
        whole = {"name": self.name, **self.settings, "dialect": self.dialect, "columns": columns}
        for name, (kind, column, options) in self.checks.items():
            owner = (
                columns.setdefault(find_name(column, columns) or column, {}) if column else whole
            )
            owner.setdefault("checks", []).append({kind: {"name": name, **options}})
        notes = "".join(comment("#", f"Not imported: {line}") for line in self.left_out)
        return notes + yaml_text(present(**whole))


@dataclass
class ImportResult:
    """An import's result: the drafts, the target's settings, and what was left out."""

    origin: str
    """The command and its input, for each file's stamp."""
    warehouse: dict[str, Any]
    """The warehouse settings for a new dq.yaml."""
    advice: str | None
    """What `warehouse` still needs from the user."""
    drafts: list[ImportedPipeline] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def new_draft(self, wanted: str, **settings: Any) -> ImportedPipeline:
        """Add a draft, under the valid and free pipeline name that is nearest to `wanted`."""
        dialect, name = self.warehouse["type"], slug(wanted)
        if is_reserved(name) or not name[:1].isalpha():
            name = f"table_{name}"
        room = WAREHOUSES.kinds[dialect].longest_table_name - len(f"{WORK_PREFIX}judged_") - 3
        taken = {draft.name for draft in self.drafts}
        name = _unused_name(_shortened(name, min(room, _LONGEST_NAME)), taken)
        self.drafts.append(ImportedPipeline(name, dialect, present(**settings)))
        return self.drafts[-1]

    def leave_out(self, what: str, reason: str, draft: ImportedPipeline | None = None) -> None:
        line = f"{what}: {reason.rstrip('.')}."
        self.left_out.append(line)
        if draft:
            draft.left_out.append(line)

    @contextmanager
    def or_leave_out(self, what: str, draft: ImportedPipeline | None = None) -> Iterator[None]:
        try:
            yield
        except (DqError, ValidationError) as problem:
            self.leave_out(what, reason_of(problem), draft)


def reason_of(problem: Exception) -> str:
    if not isinstance(problem, ValidationError):
        return str(problem)
    first = problem.errors()[0]
    place, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    if first["type"] == "unexpected_keyword_argument":
        return f"dq does not translate its argument `{place}`"
    return f"`{place}`: {cause}" if place else cause


def _shortened(name: str, longest: int) -> str:
    return name if len(name) <= longest else f"{name[: longest - 9]}_{fingerprint(name)[:8]}"


def _unused_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return next(option for option in chain([name], numbered) if option not in taken)


def _differ_in_severity_only(one: Entry, other: Entry) -> bool:
    first, second = (set(entry.options) & _LIMITS for entry in (one, other))
    rest = (set(one.options) | set(other.options)) - _LIMITS
    same_check = one.kind == other.kind and one.column == other.column
    alike = same_check and all(one.options.get(k) == other.options.get(k) for k in rest)
    return alike and len(first) == len(second) == 1 and first != second
