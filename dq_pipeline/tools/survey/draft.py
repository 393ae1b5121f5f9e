"""A suggested pipeline file, and its YAML."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dq_pipeline.config.yaml_text import yaml_value
from dq_pipeline.tools.survey.profile import ColumnProfile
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
    respelt: bool = False
    """Whether cleaning gives other values than `typed_rows`, on which checks are tried."""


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
        for one in self.columns:
            empty = "" if one.settings or one.checks else " {}"
            yield _commented(f"  {yaml_value(one.name)}:{empty}", one.note)
            yield from (_line("    ", entry) for entry in one.settings)
            yield from _checks("    ", one.checks)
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
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in text)
