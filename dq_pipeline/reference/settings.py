"""The pages of settings, from the settings classes and their attributes' docstrings."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, get_args

from pydantic.fields import FieldInfo

from dq_pipeline.checks.base import CHECKS, Check
from dq_pipeline.checks.built_in import TypeHolds
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.clean.settings import Dedupe, Fill, Lookup, Repair, ValueList
from dq_pipeline.config.docstrings import field_docstrings
from dq_pipeline.config.settings import Catalog, Settings
from dq_pipeline.models.base import MODELS, ModelSettings
from dq_pipeline.project.pipeline import Column, Pipeline
from dq_pipeline.project.project import ProjectFile
from dq_pipeline.project.target import Destination, Target
from dq_pipeline.reference.markdown import prose, table
from dq_pipeline.sources.formats.sheet import ReadOptions
from dq_pipeline.sources.partitions import Partitions
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.warehouse.base import WAREHOUSES, WarehouseSettings

_PIPELINE: dict[type[Settings], str] = {
    Pipeline: "Top level",
    SourceSettings: "`source`",
    ReadOptions: "Read options",
    Partitions: "`partitions`",
    Dedupe: "`dedupe`",
    Column: "A column",
    ValueList: "`values`",
    Fill: "`fill`",
    Repair: "`repair`",
    Lookup: "`lookup`",
}
_PROJECT: dict[type[Settings], str] = {
    ProjectFile: "Top level",
    Target: "A target",
    Destination: "An alert destination",
}
_HAVE_A_SECTION = {*_PIPELINE, *_PROJECT, Check, ModelSettings, WarehouseSettings}
"""Any other class is listed within the setting that takes it, as `window.time` is."""
_PLACES = {"column": "a column", "table": "the table", "both": "a column or the table"}


def pipeline_page() -> Iterator[str]:
    yield "# Pipeline settings"
    yield "Every key of a pipeline file. [Pipelines](../pipelines.md) has an example."
    for model, title in _PIPELINE.items():
        yield f"## {title}"
        yield prose(model.__doc__)
        if ReadOptions in model.__bases__:
            yield "For a file, it also takes the [read options](#read-options)."
        yield _table(model)


def project_page() -> Iterator[str]:
    yield "# Project settings"
    yield "Every key of `dq.yaml`. [Pipelines](../pipelines.md) has an example."
    for model, title in _PROJECT.items():
        yield f"## {title}"
        yield _table(model)
    yield from _types("Warehouse", WarehouseSettings, WAREHOUSES)
    yield from _types("Model", ModelSettings, MODELS)


def _types(noun: str, base: type[Settings], catalog: Catalog[Any]) -> Iterator[str]:
    yield f"## {noun}s"
    yield _table(base)
    for name, kind in _own_kinds(catalog):
        yield f"### {noun} `{name}`"
        yield prose(kind.__doc__)
        yield _table(kind, base)


def _own_kinds(catalog: Catalog[Any]) -> list[tuple[str, Any]]:
    """Those that come with dq, whatever else this process has declared."""
    return sorted(item for item in catalog.kinds.items() if catalog.name_of(item[1]) is None)


def checks_page() -> Iterator[str]:
    yield "# Check reference"
    yield "Every check and its options. [Checks](../checks.md) has an example."
    yield "## Options of every check"
    yield _table(Check)
    families: dict[str, Any] = {"Row rules": RowRule, "Measures": Measure}
    for title, family in families.items():
        yield f"## {title}"
        yield _table(family, Check)
        for name, kind in _own_kinds(CHECKS):
            if issubclass(kind, family):
                yield f"### `{name}`"
                yield f"{prose(kind.__doc__)} List it under {_PLACES[kind.applies_to]}."
                yield _table(kind, family)
    yield "## Built-in checks"
    yield "`dq` adds these to every pipeline that they apply to."
    yield table(("check", "passes if"), sorted(_built_in_checks(Check)))


def _built_in_checks(base: Any) -> Iterator[tuple[str, str]]:
    for kind in base.__subclasses__():
        if kind.__subclasses__():
            yield from _built_in_checks(kind)
        elif kind.kind == Check.kind and kind.__module__.startswith("dq_pipeline."):
            name = re.sub(r"\B([A-Z])", r"_\1", kind.__name__).lower()
            yield "<column>_type" if kind is TypeHolds else name, prose(kind.__doc__)


def _table(model: type[Settings], base: type[Settings] = Settings) -> str:
    """The settings that `model` adds to `base`."""
    return table(("setting", "default", "meaning"), _rows(model, base, ""))


def _rows(model: type[Settings], base: type[Settings], prefix: str) -> Iterator[tuple[str, ...]]:
    inherited = (ReadOptions if ReadOptions in model.__bases__ else base).model_fields
    listed = set(_HAVE_A_SECTION)
    for name, field in sorted(model.model_fields.items(), key=lambda f: not f[1].is_required()):
        if name in inherited:
            continue
        key, meaning = f"{prefix}{field.alias or name}", field_docstrings(model).get(name, "")
        parts = list(dict.fromkeys(_parts(field.annotation)))
        words = [f"`{part}`" for part in parts if isinstance(part, str)]
        if meaning and not all(word in meaning for word in words):
            meaning += f" Takes {', '.join(words)}."
        yield key, "" if "Default" in meaning else _default(field), meaning
        for part in parts:
            if isinstance(part, type) and issubclass(part, Settings) and part not in listed:
                listed.add(part)
                is_by_name = getattr(field.annotation, "__origin__", None) is dict
                yield from _rows(part, Settings, f"{key}.<name>." if is_by_name else f"{key}.")


def _parts(annotation: Any) -> Iterator[Any]:
    """Flatten an annotation into its literal words and its plain types."""
    if inner := get_args(annotation):
        yield from (part for argument in inner for part in _parts(argument))
    elif isinstance(annotation, str | type):
        yield annotation


def _default(field: FieldInfo) -> str:
    """As a file would write it. Empty if there is none."""
    if field.is_required():
        return "required"
    default = field.default
    if field.default_factory or default in (None, "", [], {}):
        return ""
    if isinstance(default, timedelta):
        seconds, units = int(default.total_seconds()), {"d": 86400, "h": 3600, "m": 60, "s": 1}
        return next(f"`{seconds // n}{unit}`" for unit, n in units.items() if seconds % n == 0)
    return f"`{json.dumps(default)}`".replace('"', "")
