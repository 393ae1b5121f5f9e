"""A YAML file read as typed, with the line of every key."""

import os
import re
from collections.abc import Mapping, Sequence, Set
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dq_pipeline.config.errors import ConfigError

MAX_BYTES = 2_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30
VARIABLE = r"\$\{(\w+)\}"

Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class YamlFile:
    """Scalars stay text, so `NO` and `0123` survive. pydantic converts them where needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        self._values = 0
        root = self._compose()
        if not isinstance(root, MappingNode):
            raise self.error("expected `key: value` settings")
        self.data: dict[str, Any] = self._convert(root, ())

    def error(self, problem: str, *place: str | int) -> ConfigError:
        return ConfigError(self._describe(problem, place))

    def line_of(self, *place: str | int) -> str:
        """Such as `orders.yaml:12`. For a key that the file lacks, the line of the key above it."""
        return f"{self.path.name}:{self._lines[self._nearest(place)]}"

    def parse(self, model: type[Model], given: Any, *place: str | int, **context: Any) -> Model:
        """Validate `given`, which stands at `place` in this file."""
        try:
            return model.model_validate(given, context={"folder": self.path.parent, **context})
        except ValidationError as invalid:
            problems = [self._explain(detail, place) for detail in invalid.errors()]
            raise ConfigError("\n".join(dict.fromkeys(problems))) from None

    def with_environment(self, given: Any, *place: str | int) -> Any:
        """`given` with each `${VAR}` replaced."""
        if isinstance(given, dict):
            return {key: self.with_environment(item, *place, key) for key, item in given.items()}
        if isinstance(given, list):
            return [self.with_environment(item, *place, at) for at, item in enumerate(given)]
        if not isinstance(given, str):
            return given
        try:
            return re.sub(VARIABLE, lambda found: os.environ[found[1]], given)
        except KeyError as unset:
            raise self.error(f"environment variable {unset.args[0]} is not set", *place) from None

    def _compose(self) -> Node | None:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"{self.path}: larger than the limit of {MAX_BYTES:,} bytes")
            root: Node | None = YAML(typ="safe", pure=True).compose(
                self.path.read_text(encoding="utf-8-sig")
            )
        except OSError as error:
            raise ConfigError(f"{self.path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{self.path}:{line}: not UTF-8 text. Save it as UTF-8.") from None
        except MarkedYAMLError as error:
            # The parser's own message quotes the line, which may hold a secret.
            mark = error.problem_mark or error.context_mark
            raise ConfigError(f"{self.path}:{mark.line + 1}: not YAML: {error.problem}") from None
        except (YAMLError, RecursionError) as error:
            raise ConfigError(f"{self.path}: not YAML: {str(error).splitlines()[0]}") from None
        return root

    def _convert(self, node: Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise self.error(f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*place, at)) for at, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, place)
        in_list = isinstance(place[-1], int)
        return None if str(node.tag).endswith(":null") and not in_list else node.value

    def _convert_mapping(self, node: MappingNode, place: Place) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.error("a key must be text. Quote values that hold { or [.", *place)
            self._lines[(*place, key.value)] = key.start_mark.line + 1
            if key.value in mapping:
                raise self.error("this key is given twice", *place, key.value)
            mapping[key.value] = self._convert(value, (*place, key.value))
        merged = mapping.pop("<<", {})
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise self.error("only mappings can be merged", *place, "<<")
            mapping = inherited | mapping
        return mapping

    def _explain(self, detail: ErrorDetails, base: Place) -> str:
        place = (*base, *detail["loc"], *detail.get("ctx", {}).get("place", ()))
        problem = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "missing":
            problem = f"`{place[-1]}` is missing"
        elif detail["type"] in ("model_type", "dict_type"):
            problem = "expected `key: value` settings"
        return self._describe(problem, place)

    def _describe(self, problem: str, place: Sequence[str | int]) -> str:
        return f"{self._locate(self._nearest(place))}: {problem}"

    def _nearest(self, place: Sequence[str | int]) -> Place:
        # pydantic's paths also name union members, which are not in the file.
        known: Place = ()
        for step in place:
            if (*known, step) in self._lines:
                known = (*known, step)
        return known

    def _locate(self, place: Place) -> str:
        keys = ".".join(step for step in place if isinstance(step, str))
        return f"{self.path}:{self._lines[place]}{': ' if keys else ''}{keys}"


class SettingsDict(YamlFile):
    """An error names the keys that lead to it. Paths start from the working directory."""

    def __init__(self, name: str, given: Mapping[Any, Any]) -> None:
        self.path = Path.cwd() / name
        self._lines = {}
        self.data = self._as_written(given, ())

    def _as_written(self, given: Any, place: Place) -> Any:
        self._lines[place] = 0
        if len(place) > MAX_DEPTH:
            raise self.error(f"more than {MAX_DEPTH} levels")
        if isinstance(given, Mapping):
            items = ((key_text(key), item) for key, item in given.items())
            return {key: self._as_written(item, (*place, key)) for key, item in items}
        if isinstance(given, timedelta):
            return f"{given.total_seconds():f}s"
        if hasattr(given, "__array__") and hasattr(given, "__len__"):
            given = list(given)
        if isinstance(given, list | tuple | range | Set):
            return [self._as_written(item, (*place, at)) for at, item in enumerate(given)]
        if isinstance(given, bool):
            return str(given).lower()
        if callable(given):
            raise self.error("expected text or a number, as in a pipeline file", *place)
        return None if given is None else str(given)

    def _locate(self, place: Place) -> str:
        return self.path.name + "".join(f"[{step!r}]" for step in place)


def key_text(key: object) -> str:
    """A key as text. A tuple, which names a pandas column of several levels, is joined with _."""
    return "_".join(filter(None, map(str, key))) if isinstance(key, tuple) else str(key)
