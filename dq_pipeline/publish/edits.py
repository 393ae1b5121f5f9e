"""What has changed in a pipeline file, or in dq itself, since the table was last published."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from dq_pipeline.checks.base import Check
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import name_key
from dq_pipeline.config.yaml_file import Place, YamlFile
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.sources.formats.sheet import ReadOptions
from dq_pipeline.state.records import code_version

FORMATS = ("type", "format", "decimal", "currency", "first_year", "repeated_time", "timezone")
"""The settings that say how a text becomes a typed value."""
SPELLINGS = ("aliases", "missing", "trim", "values", "also_named")
OF_CELLS = (*FORMATS, *SPELLINGS, "standardize", "compute", "repair", "fill")
UPGRADE = "dq was upgraded"
_OF_TABLE = ("timezone", "dedupe", "key", "corrections", "partitions")
_OF_SOURCE = (*ReadOptions.model_fields, "missing", "mode", "files", "table", "query")


@dataclass(frozen=True)
class Edit:
    setting: str
    line: str
    is_new: bool

    def __str__(self) -> str:
        return f"`{self.setting}` {'was added' if self.is_new else 'changed'} ({self.line})"


def in_words(edits: Iterable[Edit | str]) -> str | None:
    return " and ".join(dict.fromkeys(map(str, edits))) or None


@dataclass(frozen=True)
class Edits:
    """Compares each setting with the fingerprint that the last publish kept of it."""

    file: YamlFile
    cleaning: Cleaning
    references: Mapping[str, Reference]
    rules: Mapping[Place, Check]
    """The quarantine rules that the file lists, by their place in it."""
    last: JudgedBuild | None

    @cached_property
    def versions(self) -> dict[str, str]:
        """A fingerprint of each setting that can change a published row."""
        data, settings = self.file.data, dict[str, object]()
        settings |= {name: data.get(name) for name in _OF_TABLE}
        settings |= {f"source.{name}": data["source"].get(name) for name in _OF_SOURCE}
        for name, written in (data.get("columns") or {}).items():
            settings |= {_key(name, key): (written or {}).get(key) for key in OF_CELLS}
            if listed := self.references.get(name):
                settings[_key(name, "values")] = sorted(listed.values) or None
        settings |= {f"checks.{rule.name}": rule.signature() for rule in self.rules.values()}
        return {key: fingerprint(v)[:12] for key, v in settings.items() if v is not None}

    @property
    def version(self) -> str:
        return fingerprint(sorted(self.versions.items()), code_version())

    @property
    def is_upgrade(self) -> bool:
        return self.last is not None and self.last.code != code_version()

    @property
    def may_withdraw(self) -> bool:
        """False if the next publish surely has the settings and the code of the last."""
        return self.last is not None and (self.is_upgrade or self.last.settings != self.versions)

    def of_table(self, *names: str) -> list[Edit]:
        return [edit for name in names for edit in self._edit(name, name)]

    def of_source(self, *names: str) -> list[Edit]:
        return [edit for name in names for edit in self._edit(f"source.{name}", "source", name)]

    def of_reading(self) -> list[Edit]:
        return self.of_source(*ReadOptions.model_fields)

    def of_column(self, name: str, among: Collection[str] = OF_CELLS) -> list[Edit]:
        """The edits of the column's own settings, and of the table's that apply to it."""
        found = [
            edit for key in among for edit in self._edit(_key(name, key), "columns", name, key)
        ]
        rules = self.cleaning.columns.get(name)
        if "timezone" in among and rules and rules.type == "timestamp":
            found += self.of_table("timezone")
        return found + (self.of_source("missing") if "missing" in among else [])

    def of_rule(self, name: str) -> list[Edit]:
        place = next((place for place, rule in self.rules.items() if rule.name == name), None)
        edits = self._edit(f"checks.{name}", *place) if place else ()
        return [Edit(name, edit.line, edit.is_new) for edit in edits]

    def _edit(self, key: str, *place: str | int) -> Iterator[Edit]:
        before = self.last.settings if self.last else None
        if before and before.get(key) != self.versions.get(key):
            yield Edit(str(place[-1]), self.file.line_of(*place), key not in before)


def _key(name: str, setting: str) -> str:
    return f"columns.{name_key(name)}.{setting}"
