"""The base of all settings, and the value types they share."""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar
from weakref import WeakKeyDictionary
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from dq_pipeline.config.errors import ConfigError, nearest


def mistake(problem: str, *place: str | int) -> PydanticCustomError:
    """A validation error about `place`, a path below the setting being validated."""
    return PydanticCustomError("mistake", "{problem}", {"problem": problem, "place": place})


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                raise mistake(f"unknown key '{key}'. {nearest(key, known)}", key)
        return {key: value for key, value in given.items() if value is not None}


class Pluggable(Settings):
    """Settings of a kind that a plug-in may have added."""

    _plugin_version: str | None = PrivateAttr(None)

    @property
    def plugin_version(self) -> str | None:
        return self._plugin_version


Kind = TypeVar("Kind", bound=Settings)


IMPORTING_A_PLUGIN = ContextVar("importing_a_plugin", default=False)
"""While it is set, a new kind joins no shared catalog: only projects that list it may see it."""


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Catalog(Generic[Kind]):
    """The kinds of something: those that the modules of one package declare, and any added."""

    def __init__(self, noun: str, package: str) -> None:
        self.noun = noun
        self.versions: dict[str, str] = {}
        """By name, the version of the plug-in that gave the kind."""
        self._package = package
        self._imported = False
        self._kinds: dict[str, type[Kind]] = {}
        self._names: WeakKeyDictionary[type, str] = WeakKeyDictionary()

    def declare(self, name: str, kind: type[Kind]) -> None:
        """Register a kind while its class is being defined."""
        self._names[kind] = name
        if self._is_built_in(kind):
            self._kinds[name] = kind
        elif not IMPORTING_A_PLUGIN.get():
            self.add(name, kind)

    def name_of(self, kind: type) -> str | None:
        """The name that a class was declared with. None for a built-in class."""
        return None if self._is_built_in(kind) else self._names.get(kind)

    def add(self, name: str, kind: type[Kind]) -> None:
        """Add a kind. A class that is defined again, as on a reload, replaces itself."""
        if name in self.kinds and path_of(self.kinds[name]) != path_of(kind):
            clash = f"{path_of(kind)} and {self.describe(name)} are both called '{name}'"
            raise ConfigError(f"{clash}. Rename one.")
        self._kinds[name] = kind

    def describe(self, name: str) -> str:
        kind = self.kinds[name]
        return f"the built-in {self.noun}" if self._is_built_in(kind) else path_of(kind)

    @property
    def kinds(self) -> Mapping[str, type[Kind]]:
        if not self._imported:
            self._imported = True
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
        return self._kinds

    def copy(self) -> "Catalog[Kind]":
        copy = Catalog[Kind](self.noun, self._package)
        copy._kinds, copy._names, copy._imported = dict(self.kinds), self._names, True
        return copy

    def of_project(self, info: ValidationInfo) -> "Catalog[Kind]":
        """The copy that has the plug-ins of the project being read."""
        copy: Catalog[Kind] = (info.context or {}).get("catalogs", {}).get(self, self)
        return copy

    def find(self, name: str, *place: str) -> type[Kind]:
        if name not in self.kinds:
            raise mistake(f"unknown {self.noun} '{name}'. {nearest(name, self.kinds)}", *place)
        return self.kinds[name]

    def read(self, given: Any, info: ValidationInfo) -> Kind:
        """Settings from a mapping whose `type` names the kind."""
        catalog = self.of_project(info)
        if not isinstance(given, dict) or not isinstance(given.get("type"), str):
            raise mistake(f"needs a `type`, one of: {', '.join(sorted(catalog.kinds))}")
        settings = catalog.find(given["type"], "type").model_validate(given, context=info.context)
        return catalog.with_version(given["type"], settings)

    def with_version(self, name: str, settings: Kind) -> Kind:
        if isinstance(settings, Pluggable):
            settings._plugin_version = self.versions.get(name)
        return settings

    def _is_built_in(self, kind: type) -> bool:
        return kind.__module__.startswith(f"{self._package}.")


Catalogs = Mapping[Catalog[Any], Catalog[Any]]
"""Maps each shared catalog to a project's own copy."""


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", Path.cwd())) / path.expanduser()


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds_in(text: str) -> float | None:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip())
    return float(found[1]) * _SECONDS[found[2]] if found else None


def _duration(given: Any) -> Any:
    if isinstance(given, timedelta):
        return given
    seconds = seconds_in(str(given))
    if seconds is None or seconds > 100 * 365 * 86400:
        raise ValueError("expected a duration such as 90s, 10m, 24h or 7d")
    return timedelta(seconds=seconds)


def _share(given: Any) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", str(given))
    if not found or float(found[1]) > 100:
        raise ValueError("expected a share from 0% to 100%, with its % sign")
    return float(found[1]) / 100


def _zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f"unknown time zone '{name}'. {nearest(name, available_timezones())}")
    return name


def _day(given: Any) -> date:
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise ValueError("expected a date such as 2026-12-25") from None


def switched(given: Any) -> Any:
    """Read `true` as a section with its defaults, and `false` as no section."""
    return {"true": {}, "false": None}.get(given, given) if isinstance(given, str) else given


def _listed(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_listed)]
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
RelativePath = Annotated[Path, AfterValidator(_beside_file)]
Duration = Annotated[timedelta, BeforeValidator(_duration), WithJsonSchema({"type": "string"})]
Share = Annotated[float, BeforeValidator(_share), WithJsonSchema({"type": "string"})]
Day = Annotated[date, BeforeValidator(_day), WithJsonSchema({"type": "string"})]
TimeZone = Annotated[str, AfterValidator(_zone)]
