"""Finding the mistakes in a project's configuration, with no warehouse, data or secret."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.config.yaml_file import VARIABLE, Place, YamlFile
from dq_pipeline.orchestration.definitions import define
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.project.project import PROJECT_FILE, Project

_FORMS = (
    "unset{}",
    "postgresql://unset{}.invalid/db",
    "https://unset{}.invalid",
    "sqlite:///unset{}",
    "1",
    "1h",
    "64MB",
)
"""The values to try, in order. `{}` becomes a number, so that two variables differ."""


class StandIns:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)
        """For each unset variable, the start of an error message about each setting using it."""
        for path in paths:
            with suppress(ConfigError):  # Reading the project reports this error.
                file = YamlFile(path)
                for name, place in _variables(file.data, ()):
                    # CI sets a withheld secret to empty text, so empty counts as unset.
                    if not os.environ.get(name):
                        self._places[name].append(str(file.error("", *place)))

    @property
    def variables(self) -> list[str]:
        return sorted(self._places)

    def mistakes(self, find: Callable[[], list[str]]) -> list[str]:
        """Call `find` with one stand-in after another, and return the mistakes that remain."""
        forms = dict.fromkeys(self._places, 0)
        unfit: set[str] = set()
        while True:
            values = {name: _FORMS[forms[name]].format(at) for at, name in enumerate(forms)}
            with _environment(values):
                found = find()
            refused = {name for mistake in found for name in self._used_at(mistake)} - unfit
            if not refused:
                return list(map(self._with_note, found))
            for name in refused:
                forms[name] = (forms[name] + 1) % len(_FORMS)
            unfit |= {name for name in refused if forms[name] == 0}

    def _used_at(self, mistake: str) -> list[str]:
        return [name for name, places in self._places.items() if mistake.startswith(tuple(places))]

    def _with_note(self, mistake: str) -> str:
        names = self._used_at(mistake)
        return f"{mistake} (not set here: {', '.join(names)})" if names else mistake


def _variables(given: Any, place: Place) -> Iterator[tuple[str, Place]]:
    if isinstance(given, str):
        yield from ((name, place) for name in re.findall(VARIABLE, given))
    elif given:
        for key, item in given.items() if isinstance(given, dict) else enumerate(given):
            yield from _variables(item, (*place, key))


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


_ANY_TARGET = {"warehouse": {"type": "duckdb", "path": "never_opened.duckdb"}}


class Validation(NamedTuple):
    pipelines: list[str]
    targets: list[str]
    unset_variables: list[str]
    mistakes: list[str]


def validate_project(folder: str | None, only_target: str | None) -> Validation:
    project = Project.read(folder, instead=_ANY_TARGET)
    file = YamlFile(project.folder / PROJECT_FILE)
    known, default = list(file.data["targets"]), file.data.get("target")
    targets = [only_target] if only_target else known
    paths = [pipeline.path for pipeline in project.pipelines.values()]
    stand_ins = StandIns([file.path, *paths, *(broken.path for broken in project.broken.values())])
    mistakes = []
    if default and default not in known and "${" not in default:
        problem = f"there is no target '{default}'. {nearest(default, known)}"
        mistakes.append(str(file.error(problem, "target")))
    for target in targets:
        mistakes += stand_ins.mistakes(partial(_mistakes_on, folder, target))
    if mistakes:  # A target that does not load must not hide the pipelines' mistakes.
        mistakes += stand_ins.mistakes(partial(_mistakes_on, folder, None))
    return Validation(project.names, targets, stand_ins.variables, list(dict.fromkeys(mistakes)))


def _mistakes_on(folder: str | None, target: str | None) -> list[str]:
    try:
        read = Project.read(folder, target, instead=None if target else _ANY_TARGET)
    except ConfigError as error:
        return str(error).splitlines()
    project, definitions = define(read)
    mistakes = [line for broken in project.broken.values() for line in broken.error.splitlines()]
    specs = (spec for asset in definitions.assets or () for spec in _specs_of(asset))
    try:
        # Dagster's own error about a cycle lists every asset that waits for it.
        TopologicalSorter({s.key: [dep.asset_key for dep in s.deps] for s in specs}).prepare()
        dg.Definitions.validate_loadable(definitions)
    except CycleError as error:
        mistakes += _cycle_mistakes(project, error.args[1])
    except dg.DagsterError as error:
        mistakes.append(f"{project.folder}: Dagster cannot load the pipelines together: {error}")
    return mistakes


def _specs_of(asset: object) -> Iterable[dg.AssetSpec]:
    if isinstance(asset, dg.AssetsDefinition):
        return asset.specs
    return [asset] if isinstance(asset, dg.AssetSpec) else []


def _cycle_mistakes(project: Project, cycle: list[dg.AssetKey]) -> list[str]:
    path = " → ".join(key.to_user_string() for key in cycle)
    problem = f"assets depend on each other in a cycle: {path}"
    return [
        str(YamlFile(pipeline.path).error(problem, "source", "asset"))
        for pipeline in project.pipelines.values()
        if Keys.of(project, pipeline).upstream in cycle
    ] or [f"{project.folder}: {problem}"]
