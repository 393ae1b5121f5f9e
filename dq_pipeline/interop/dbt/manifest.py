"""A dbt project's folder, and the parts of its manifest.json that dq reads."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PrivateAttr, ValidationError
from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.interop.imports import DocumentPart, reason_of, table_name


class Config(DocumentPart):
    enabled: bool = True
    materialized: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    meta: dict[str, Any] = {}
    group: str | None = None
    severity: str = "error"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"
    fail_calc: str = "count(*)"
    where: str | None = None
    limit: int | None = None
    external_location: str | None = None


class Age(DocumentPart):
    count: int | None = None
    period: Literal["minute", "hour", "day"] | None = None


class DbtFreshness(DocumentPart):
    warn_after: Age | None = None
    error_after: Age | None = None
    filter: str | None = None

    @property
    def limits(self) -> dict[str, dict[str, str]]:
        ages = {"warn": self.warn_after, "fail": self.error_after}
        return {
            status: {"above": f"{age.count}{age.period[0]}" if age.count else "0"}
            for status, age in ages.items()
            if age and age.period and age.count is not None
        }


class DbtColumn(DocumentPart):
    description: str | None = None


class GenericTest(DocumentPart):
    name: str
    namespace: str | None = None
    kwargs: dict[str, Any] = {}


class Dependencies(DocumentPart):
    nodes: list[str] = []
    macros: list[str] = []


class Checksum(DocumentPart):
    name: str = "none"
    checksum: str = ""

    def fits(self, path: Path) -> bool:
        """dbt's versions hash a file as it is, without edge spaces, or with single spaces."""
        if self.name != "sha256" or not path.is_file():
            return self.name != "sha256"
        text = path.read_bytes().decode(errors="replace")
        forms = (text, text.strip(), text.replace("\r\n", "\n").strip(), " ".join(text.split()))
        return self.checksum in (sha256(form.encode()).hexdigest() for form in forms)


class Node(DocumentPart):
    """A model, seed, snapshot, source or test."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str = ""
    original_file_path: str = ""
    checksum: Checksum = Checksum()
    description: str | None = None
    config: Config = Config()
    meta: dict[str, Any] = {}
    depends_on: Dependencies = Dependencies()
    database: str | None = None
    schema_name: str | None = Field(default=None, alias="schema")
    alias: str | None = None
    relation_name: str | None = None
    columns: dict[str, DbtColumn] = {}
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    source_name: str | None = None
    source_meta: dict[str, Any] = {}
    identifier: str | None = None
    freshness: DbtFreshness | None = None
    loaded_at_field: str | None = None
    loaded_at_query: str | None = None
    test_metadata: GenericTest | None = None
    attached_node: str | None = None
    raw_code: str | None = None
    tags: list[str] = []

    @property
    def stored_name(self) -> str:
        return self.identifier or self.alias or self.name

    @property
    def label(self) -> str:
        if self.source_name:
            return f"{self.source_name}.{self.name}"
        return self.name if self.version is None else f"{self.name}.v{self.version}"

    @property
    def all_meta(self) -> dict[str, Any]:
        return self.source_meta | self.meta | self.config.meta

    @property
    def asset_key(self) -> str:
        """The key that dagster-dbt's default translator gives this node."""
        match (self.config.meta or self.meta).get("dagster"):
            case {"asset_key": str(key)} if key:
                return key
            case {"asset_key": [_, *_] as parts}:
                return "/".join(map(str, parts))
        if self.version:
            return self.stored_name
        return "/".join(filter(None, [self.source_name or self.config.schema_name, self.name]))

    @property
    def call(self) -> str:
        """The Jinja expression by which dbt's SQL reads this node."""
        if self.source_name:
            return f"source({self.source_name!r}, {self.name!r})"
        return f"ref({self.name!r}{'' if self.version is None else f', v={self.version!r}'})"


class Group(DocumentPart):
    name: str
    owner: dict[str, Any] = {}


class Macro(DocumentPart):
    macro_sql: str = ""


class Metadata(DocumentPart):
    dbt_schema_version: str = Field(pattern="/manifest/")
    adapter_type: str | None = None
    project_name: str | None = None


class Manifest(DocumentPart):
    metadata: Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = {}
    groups: dict[str, Group] = {}
    macros: dict[str, Macro] = {}
    unit_tests: dict[str, Node] = {}
    disabled: dict[str, list[Node]] = {}

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (ValidationError, UnicodeDecodeError) as problem:
            raise ConfigError(
                f"{path} is not a dbt manifest: {reason_of(problem)}. `dbt parse` writes one."
            ) from None

    @cached_property
    def tables(self) -> dict[str, Node]:
        kinds = ("model", "seed", "snapshot")
        built = {key: node for key, node in self.nodes.items() if node.resource_type in kinds}
        return built | self.sources

    @cached_property
    def tests(self) -> list[Node]:
        """All data tests, disabled ones too, sorted by id."""
        disabled = [node for nodes in self.disabled.values() for node in nodes]
        for node in disabled:
            node.config.enabled = False
        nodes = {node.unique_id: node for node in (*disabled, *self.nodes.values())}
        return [node for _, node in sorted(nodes.items()) if node.resource_type == "test"]

    @cached_property
    def database(self) -> str | None:
        """The database that holds most of the project's tables."""
        built = [node for node in self.tables.values() if not node.source_name]
        counts = Counter(node.database for node in built or self.sources.values())
        return max(counts, key=counts.__getitem__, default=None)

    def table_of(self, node: Node) -> str:
        """The node's table as a pipeline file names it. Raises a DqError if it has no table."""
        if node.config.materialized == "ephemeral":
            raise DqError(f"{node.label} is ephemeral, so it has no table")
        if node.source_name and (
            node.config.external_location or "external_location" in node.all_meta
        ):
            raise DqError(f"{node.label} is a file that dbt reads in place, so it has no table")
        adapter, schema = self.metadata.adapter_type, node.schema_name
        if adapter == "snowflake" and f'"{schema}".' in (node.relation_name or ""):
            schema = f'"{schema}"'
        is_implied = node.database == self.database and adapter not in ("snowflake", "bigquery")
        return table_name(None if is_implied else node.database, schema, node.stored_name)

    def owner_of(self, node: Node) -> str | None:
        groups = (group.owner for group in self.groups.values() if group.name == node.config.group)
        owner = node.all_meta.get("owner") or next(groups, None)
        if isinstance(owner, dict):
            owner = owner.get("name") or owner.get("email")
        return ", ".join(map(str, owner)) if isinstance(owner, list) else owner and str(owner)

    def macro_of(self, test: Node) -> str:
        """The installed source of a package's test, in lower case and with single spaces."""
        if not (generic := test.test_metadata):
            return ""
        keys = (f"macro.{generic.namespace}.{p}test_{generic.name}" for p in ("", "default__"))
        source = " ".join(self.macros[key].macro_sql for key in keys if key in self.macros)
        return " ".join(source.lower().split())

    def tested_by(self, test: Node) -> Node:
        if test.attached_node in self.tables:
            return self.tables[test.attached_node]
        if test.test_metadata:
            return self.resolve(str(test.test_metadata.kwargs.get("model")), test)
        for key in test.depends_on.nodes:
            if key in self.tables:
                return self.tables[key]
        raise DqError("it reads no model, seed, snapshot or source")

    def resolve(self, text: str, test: Node) -> Node:
        """The node that the `ref()` or `source()` in a test's argument names."""
        reference = re.search(r"\b(ref|source)\s*\([^()]*\)", text)
        try:
            call = ast.parse(reference[0] if reference else "", mode="eval").body
            assert reference and isinstance(call, ast.Call)
            *owner, name = map(ast.literal_eval, call.args)
            version = next((ast.literal_eval(keyword.value) for keyword in call.keywords), None)
        except (SyntaxError, ValueError):
            raise DqError(f"`{text}` is not a plain ref() or source()") from None
        for node in filter(None, map(self.tables.get, test.depends_on.nodes)):
            if (
                (node.name, bool(node.source_name)) == (name, reference[1] == "source")
                and owner in ([], [node.source_name or node.package_name])
                and str(node.version) == str(node.latest_version if version is None else version)
            ):
                return node
        raise DqError(f"{reference[0]} is not in the manifest")


PROJECT_FILE = "dbt_project.yml"
EXPORT_TAG = "written_by_dq"
"""The tag of the tests that `dq export dbt` writes."""
_ENV_VAR = re.compile(
    r"""\{\{\s*env_var\(\s*["'](\w+)["']\s*(?:,\s*["']?([^"')]*)["']?\s*)?\)[\s|\w]*\}\}"""
)


class _Profile(DocumentPart):
    target: str = "default"
    outputs: dict[str, dict[str, Any]] = {}


class DbtProject(DocumentPart):
    profile: str | None = None
    target_path: str = Field(default="target", alias="target-path")
    models: list[str] = Field(default=["models"], alias="model-paths", min_length=1)
    seeds: list[str] = Field(default=["seeds"], alias="seed-paths")
    snapshots: list[str] = Field(default=["snapshots"], alias="snapshot-paths")
    tests: list[str] = Field(default=["tests"], alias="test-paths", min_length=1)

    _folder: Path = PrivateAttr()

    @classmethod
    def at(cls, folder: Path) -> "DbtProject | None":
        if not (folder / PROJECT_FILE).is_file():
            return None
        file = YamlFile(folder / PROJECT_FILE)
        project = file.parse(cls, file.data)
        project._folder = folder
        return project

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def manifest_path(self) -> Path:
        return self.folder / self.target_path / "manifest.json"

    def files(self, folders: list[str], *suffixes: str) -> Iterator[Path]:
        found = (path for folder in folders for path in sorted((self.folder / folder).rglob("*")))
        return (path for path in found if path.suffix in suffixes and path.is_file())

    def changed_since_parse(self, manifest: Manifest) -> Path | None:
        """A model or test whose file is not the one that was parsed. YAML has no checksum."""
        disabled = [node for nodes in manifest.disabled.values() for node in nodes]
        own = manifest.metadata.project_name
        recorded = {
            self.folder / node.original_file_path: node.checksum
            for node in (*manifest.nodes.values(), *disabled)
            if node.package_name == (own or node.package_name)
            and node.original_file_path.endswith((".sql", ".py"))
        }
        edited = (path for path, checksum in recorded.items() if not checksum.fits(path))
        new = (path for path in self.files(self.models, ".sql", ".py") if path not in recorded)
        ignores_files = (self.folder / ".dbtignore").exists()
        return next(edited, None) or (None if ignores_files else next(new, None))

    def outputs(self) -> list[dict[str, Any]]:
        """The targets in the project's profile, the default first. They may hold secrets."""
        folders = [os.environ.get("DBT_PROFILES_DIR"), self.folder, Path.home() / ".dbt"]
        paths = (Path(folder, "profiles.yml") for folder in folders if folder)
        path = next((path for path in paths if path.is_file()), None)
        if not (path and self.profile):
            return []
        file = YamlFile(path)
        profile = file.parse(_Profile, file.data.get(self.profile) or {}, self.profile)
        default = with_env_values(profile.target)
        return [profile.outputs[key] for key in sorted(profile.outputs, key=default.__ne__)]


def with_env_values(text: str) -> str:
    """The text with each `env_var()` replaced by its value."""
    return _ENV_VAR.sub(lambda found: os.environ.get(found[1], found[2] or ""), text)


def with_env_references(text: str) -> str:
    """The text with each `env_var()` as `${NAME}`, or as its default if dbt would use that."""
    return _ENV_VAR.sub(
        lambda found: found[2] if found[2] and found[1] not in os.environ else f"${{{found[1]}}}",
        text,
    )


def nodes_of(project: DbtProject) -> list[Node]:
    """The tables in the manifest, and a node for each model or seed file not yet parsed."""
    path = project.manifest_path
    parsed = list(Manifest.read(path).tables.values()) if path.is_file() else []
    known = {node.original_file_path for node in parsed}
    files = [*project.files(project.models, ".sql", ".py"), *project.files(project.seeds, ".csv")]
    unparsed = [
        Node(unique_id=str(file), resource_type="model", name=file.stem)
        for file in files
        if file.relative_to(project.folder).as_posix() not in known
    ]
    return [node for node in (*parsed, *unparsed) if node.config.materialized != "ephemeral"]


def node_at(nodes: list[Node], table: exp.Table, schema: str) -> Node | None:
    """The table's node. `schema` is dbt's name for its schema; an unparsed model matches any."""
    named = [node for node in nodes if node.stored_name.lower() == table.name.lower()]
    placed = [node for node in named if (node.schema_name or "").lower() == schema.lower()]
    exact = [node for node in placed if (node.database or "").lower() == table.catalog.lower()]
    unparsed = [node for node in named if node.schema_name is None]
    # A source may declare a seed's table, and only `ref()` makes a test wait for the seed.
    return min(exact or placed or unparsed, key=lambda node: bool(node.source_name), default=None)


def schema_in_dbt(nodes: list[Node], table: exp.Table, asset: str | None) -> str:
    """The table's schema in dbt's target, which may not be dq's. The asset key links the two."""
    named = (node for node in nodes if node.stored_name.lower() == table.name.lower())
    return next((node.schema_name for node in named if node.asset_key == asset), None) or table.db
