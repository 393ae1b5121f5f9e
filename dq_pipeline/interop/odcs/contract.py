"""The parts of a contract that dq reads. Any other key is kept, so that it can be listed."""

from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from ruamel.yaml.nodes import Node

from dq_pipeline.config.settings import OneOrMore
from dq_pipeline.config.yaml_file import Place, YamlFile
from dq_pipeline.interop.imports import DocumentPart

ENGINE = "dq"
"""The `engine` of dq's own rules, and the custom property that holds a pipeline's settings."""
NULL_COUNTS = "nullCounts"
"""A rule's custom property: NULL is an invalid value, or a value that can repeat."""


class Part(DocumentPart):
    """Any mapping in a contract. Its keys are in camel case, and unknown keys are kept."""

    model_config = ConfigDict(extra="allow", alias_generator=to_camel, hide_input_in_errors=True)

    @property
    def unread(self) -> list[str]:
        """The keys that dq has no field for, except those with an empty or default value."""
        extra = (self.model_extra or {}).items()
        return [key for key, value in extra if value and value not in ("false", "-1")]


class CustomProperty(Part):
    name: str = Field(alias="property")
    value: Any = None


class Customized(Part):
    custom_properties: list[CustomProperty] = []

    def custom(self, name: str) -> Any:
        return next(
            (
                custom_property.value
                for custom_property in self.custom_properties
                if custom_property.name == name
            ),
            None,
        )

    @property
    def unread(self) -> list[str]:
        others = any(
            custom_property.name not in (ENGINE, NULL_COUNTS)
            for custom_property in self.custom_properties
        )
        return [*super().unread, *(["customProperties"] if others else [])]


class Arguments(Part):
    valid_values: list[str | None] | None = None
    missing_values: list[str | None] = [None, ""]
    pattern: str | None = None
    properties: list[str] = []


class QualityRule(Customized):
    id: str | None = None
    name: str | None = None
    description: str | None = None
    type: str = "library"
    metric: str | None = None
    rule: str | None = None
    """Version 3.0's word for `metric`."""
    arguments: Arguments = Arguments()
    valid_values: list[str | None] | None = None
    unit: str = "rows"
    severity: str = "error"
    query: str | None = None
    engine: str | None = None
    implementation: Any = None
    scheduler: str | None = None
    schedule: str | None = None
    must_be: Decimal | Literal["true", "false"] | None = None
    must_not_be: Decimal | Literal["true", "false"] | None = None
    must_be_greater_than: Decimal | None = None
    must_be_greater_or_equal_to: Decimal | None = None
    must_be_less_than: Decimal | None = None
    must_be_less_or_equal_to: Decimal | None = None
    must_be_between: tuple[Decimal, Decimal] | None = None
    must_not_be_between: tuple[Decimal, Decimal] | None = None


class Relationship(Part):
    type: str = "foreignKey"
    ours: OneOrMore[str] = Field(default=[], alias="from")
    to: OneOrMore[str]


class Element(Customized):
    """What tables and columns have in common."""

    id: str | None = None
    name: str = Field(min_length=1)
    physical_name: str | None = None
    physical_type: str | None = None
    logical_type: str | None = None
    description: str | None = None
    quality: list[QualityRule] = []
    relationships: list[Relationship] = []

    @property
    def stored_name(self) -> str:
        return self.physical_name or self.name


class Property(Element):
    required: bool = False
    unique: bool = False
    primary_key: bool = False
    primary_key_position: int = -1
    classification: str = ""
    logical_type_options: dict[str, Any] = {}


class SchemaObject(Element):
    """A table, or a topic. Its `properties` are its columns."""

    properties: list[Property] = []

    def column(self, name: str) -> str:
        """The stored name of the property with this name or id."""
        return next(
            (prop.stored_name for prop in self.properties if name in (prop.name, prop.id)), name
        )


class Server(Part):
    server: str = ""
    type: str
    database: str | None = None
    project: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    dataset: str | None = None


class Member(Part):
    username: str
    role: str = ""
    date_out: str | None = None


class Team(Part):
    name: str | None = None
    members: list[Member] = []

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, given: Any) -> Any:
        """Version 3.0 lists the members alone."""
        return {"members": given} if isinstance(given, list) else given

    @property
    def owner(self) -> str | None:
        current = (member for member in self.members if not member.date_out)
        return next(
            (member.username for member in current if "owner" in member.role.lower()), self.name
        )


class ServiceLevel(Part):
    name: str = Field(alias="property")
    value: str = ""
    unit: str = ""
    element: str | None = None


class Contract(Part):
    api_version: str
    kind: str
    id: str = ""
    objects: list[SchemaObject] = Field(default=[], alias="schema")
    servers: list[Server] = []
    team: Team = Team()
    sla_default_element: str | None = None
    sla_properties: list[ServiceLevel] = []

    @classmethod
    def read(cls, path: Path) -> "Contract":
        file = _ContractFile(path)
        if file.data.get("kind") != "DataContract":
            problem = "expected `kind: DataContract`, as the Open Data Contract Standard has it"
            raise file.error(problem, "kind")
        if not str(file.data.get("apiVersion")).removeprefix("v").startswith("3"):
            raise file.error("dq reads version 3, such as `apiVersion: v3.1.0`", "apiVersion")
        return file.parse(cls, file.data)

    def object_named(self, name: str) -> SchemaObject | None:
        for schema_object in self.objects:
            if name.lower() in (
                schema_object.name.lower(),
                schema_object.stored_name.lower(),
                (schema_object.id or "").lower(),
            ):
                return schema_object
        return None


class _ContractFile(YamlFile):
    """In a contract, `null` in a list of values is NULL. In a pipeline file it is text."""

    def _convert(self, node: Node, place: Place) -> Any:
        return None if str(node.tag).endswith(":null") else super()._convert(node, place)
