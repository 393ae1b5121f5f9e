"""The JSON Schemas of dq.yaml and of a pipeline file, for editors."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from dq_pipeline.checks.base import CHECKS, _read_check
from dq_pipeline.checks.custom import CustomSql, Holds
from dq_pipeline.config.docstrings import field_docstrings
from dq_pipeline.config.settings import Catalog, Catalogs, Settings, _listed
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.plugins import Plugins, load_plugins
from dq_pipeline.project.project import ProjectFile
from dq_pipeline.project.target import Target

_DRAFT = "http://json-schema.org/draft-07/schema#"
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}


class _Project(ProjectFile):
    """A dq project."""

    targets: dict[str, Target]
    checks: dict[str, Holds | CustomSql] = {}  # type: ignore[assignment]


class _AsWritten(GenerateJsonSchema):
    """Adds what validators accept beyond the declared types."""

    named_checks: tuple[str, ...] = ()
    catalogs: Catalogs = {}
    reads_environment = False
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        declared = super().function_before_schema(schema)
        if schema["function"]["function"] is _listed:
            return {"anyOf": [declared, declared["items"]]}
        return declared

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        function = schema["function"]["function"]
        if function is _read_check:
            return self._shared("AnyCheck", self._any_check())
        if isinstance(catalog := getattr(function, "__self__", None), Catalog):
            return self._by_type(self.catalogs.get(catalog, catalog))
        return super().function_plain_schema(schema)

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        declared, meanings = super().model_schema(schema), field_docstrings(schema["cls"])
        for name, field in schema["cls"].model_fields.items():
            if name in meanings and (key := field.alias or name) in declared["properties"]:
                declared["properties"][key].setdefault("description", meanings[name])
        if self.reads_environment:
            for setting in declared["properties"].values():
                forms = setting.get("anyOf") or [{"type": setting.get("type")}]
                if any(form.get("type") in ("integer", "number", "boolean") for form in forms):
                    setting["anyOf"] = [*forms, _VARIABLE]
                    setting.pop("type", None)
        if not declared.get("required"):
            declared["type"] = ["object", "null"]
        if _has_short_form(schema["cls"]):
            declared["type"] = ["object", "string", *([] if "required" in declared else ["null"])]
        return declared

    def _schema_of(self, kind: type[Settings]) -> JsonSchemaValue:
        return self.generate_inner(TypeAdapter(kind).core_schema)

    def _shared(self, name: str, declared: JsonSchemaValue) -> JsonSchemaValue:
        defined, reference = self.get_cache_defs_ref_schema(name)  # type: ignore[arg-type]
        self.definitions[defined] = declared
        return reference

    def _any_check(self) -> JsonSchemaValue:
        kinds = dict(sorted(self.catalogs[CHECKS].kinds.items()))
        options = {name: self._schema_of(kind) for name, kind in kinds.items()}
        options |= {name: {"type": ["object", "null"]} for name in self.named_checks}
        bare = [
            name
            for name, kind in kinds.items()
            if not any(field.is_required() for field in kind.model_fields.values())
        ]
        with_options = {
            "type": "object",
            "properties": options,
            "additionalProperties": False,
            "minProperties": 1,
            "maxProperties": 1,
        }
        return {"anyOf": [{"enum": [*bare, *self.named_checks]}, with_options]}

    def _by_type(self, catalog: Catalog[Any]) -> JsonSchemaValue:
        return {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"enum": sorted(catalog.kinds)}},
            "allOf": [
                {"if": {"properties": {"type": {"const": name}}}, "then": self._schema_of(kind)}
                for name, kind in sorted(catalog.kinds.items())
            ],
        }


def _has_short_form(model: type[BaseModel]) -> bool:
    """Whether a validator of the model expands plain text, as in `corrections: a.csv`."""
    own = model.__pydantic_decorators__.model_validators
    common = Settings.__pydantic_decorators__.model_validators
    return any(
        decorator.info.mode == "before" for name, decorator in own.items() if name not in common
    )


def project_schema(plugins: Plugins | None = None) -> str:
    return _as_json(_Project, "dq.yaml", plugins, reads_environment=True)


def pipeline_schema(named_checks: Iterable[str] = (), plugins: Plugins | None = None) -> str:
    """`named_checks` are the names of the checks that dq.yaml defines."""
    return _as_json(Pipeline, "dq pipeline", plugins, named_checks=tuple(named_checks))


def _as_json(model: type[BaseModel], title: str, plugins: Plugins | None, **options: Any) -> str:
    options["catalogs"] = (plugins or load_plugins()).catalogs
    generator = type("Generator", (_AsWritten,), options)
    schema = model.model_json_schema(schema_generator=generator)
    return json.dumps({"$schema": _DRAFT, **schema, "title": title}, indent=2) + "\n"
