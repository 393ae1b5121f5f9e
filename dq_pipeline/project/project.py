"""A project: `dq.yaml`, its chosen target and its pipelines."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

from pydantic import Field

from dq_pipeline.checks.base import CHECKS, kind_of_named
from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import slug
from dq_pipeline.config.settings import OneOrMore, Settings
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.models.base import prompt_template
from dq_pipeline.project.lineage import Lineage, own_tables, tables_read, trace
from dq_pipeline.project.pipeline import IDENTIFIER, Pipeline, seen_by_models, sensitive_leaks
from dq_pipeline.project.plugins import Plugins, load_plugins
from dq_pipeline.project.sensitive import marked_in_text, pass_on_sensitive
from dq_pipeline.project.target import Target
from dq_pipeline.publish.upstream import Upstream
from dq_pipeline.warehouse.base import WORK_PREFIX

_TOP_LEVEL_KEY = re.compile(r"""^(\w+): *["']?([^"'#\n]*)""", re.MULTILINE)


@dataclass(frozen=True)
class BrokenPipeline:
    name: str
    path: Path
    error: str
    owner: str | None
    schema_name: str | None
    is_named: bool
    """False if the file gives no usable `name`, so that its file name stands in."""
    tables: tuple[str, ...]
    """The tables that the file seems to build, which other pipelines may still read."""

    @classmethod
    def read(cls, path: Path, error: str, known_as: str | None = None) -> "BrokenPipeline":
        given = _salvaged_settings(path)
        named = _identifier(known_as) or _identifier(given.get("name"))
        name, owner = named or slug(path.stem) or "unnamed", given.get("owner")
        tables = [f"judged_{name}"]
        # A pipeline that monitors may have the name of its source, which is not its own table.
        if re.search(r"\bfiles\b", str(given.get("source"))):
            tables += [f"raw_{name}", name]
        if isinstance(views := given.get("views"), dict):
            tables += views
        return cls(
            name,
            path,
            error,
            owner if isinstance(owner, str) else None,
            _identifier(given.get("schema")),
            is_named=bool(named),
            tables=tuple(tables),
        )

    def ways_to_write(self, table: str) -> list[str]:
        """The names, in lower case, by which other pipelines read one of its tables."""
        in_schema = [f"{self.schema_name}.{table}"] if self.schema_name else []
        return [written.lower() for written in (table, *in_schema)]

    def with_unique_name(self, names: Collection[str]) -> "BrokenPipeline":
        """Add a number to the pipeline's name if `names` already has that name."""
        taken, name, number = {name.lower() for name in names}, self.name, 1
        while name.lower() in taken:
            number += 1
            name = f"{self.name}_{number}"
        return self if name == self.name else replace(self, name=name, tables=())


def text_version(path: Path) -> str | None:
    try:
        return fingerprint(path.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return None


def _salvaged_settings(path: Path) -> dict[str, Any]:
    try:
        return YamlFile(path).data
    except ConfigError:
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return {}
        # The first of two equal keys is more likely the one that was there before the edit.
        return {key: value.strip() for key, value in reversed(_TOP_LEVEL_KEY.findall(text))}


def _identifier(given: object) -> str | None:
    return given if isinstance(given, str) and IDENTIFIER.fullmatch(given) else None


_NAMES = (
    "chat_fill",
    "chat_judge",
    "chat_scan_propose",
    "chat_scan_review",
    "local_fill",
    "local_judge",
)


def read_prompts(folder: Path) -> dict[str, Template]:
    """Read the project's prompts, by name. Each must keep the built-in prompt's placeholders."""
    prompts = {}
    for path in sorted(folder.glob("[!.]*.txt")):
        if path.stem not in _NAMES:
            raise ConfigError(f"{path}: no prompt has this name. {nearest(path.stem, _NAMES)}")
        try:
            prompt = Template(path.read_text("utf-8-sig").strip())
        except (OSError, UnicodeDecodeError) as error:
            raise ConfigError(f"{path} cannot be read as UTF-8 text: {error}") from None
        if not prompt.template:
            raise ConfigError(f"{path} is empty. Delete it to use the built-in prompt.")
        needed = sorted(prompt_template(path.stem).get_identifiers())
        if not prompt.is_valid() or sorted(prompt.get_identifiers()) != needed:
            listed = ", ".join(f"${name}" for name in needed) or "none"
            raise ConfigError(f"{path}: its placeholders must be: {listed}. Write $$ for a $.")
        prompts[path.stem] = prompt
    return prompts


PROJECT_FILE = "dq.yaml"


class ProjectFile(Settings):
    pipelines: OneOrMore[str] = ["pipelines"]
    """Folders searched for `*.yaml`."""
    target: str | None = None
    """The default target; `--target` and `DQ_TARGET` override it."""
    targets: dict[str, Any] = Field(min_length=1)
    """The places where the pipelines can run, by name."""
    checks: dict[str, dict[str, Any]] = {}
    """Checks that any pipeline can list by name: each has a `condition` or a `query`. A pipeline's
    options override those given here, and the SQL is read in the pipeline's `dialect`."""
    plugins: OneOrMore[str] = []
    """Python modules, beside this file or installed, that add checks and model types."""


def read_project_file(file: YamlFile) -> tuple[ProjectFile, Plugins]:
    """Parse dq.yaml, except for its targets, and import its plug-ins."""
    settings = file.parse(ProjectFile, file.data)
    plugins = load_plugins(file, settings.plugins)
    checks = plugins.catalogs[CHECKS]
    for name, options in settings.checks.items():
        if name in checks.kinds:
            raise file.error(f"{checks.describe(name)} has this name", "checks", name)
        if ("condition" in options) == ("query" in options):
            problem = "give either `condition`, for a row rule, or `query`, for a measure"
            raise file.error(problem, "checks", name)
        file.parse(kind_of_named(options), options, "checks", name)
    return settings, plugins


@dataclass(frozen=True)
class Project:
    folder: Path
    target_name: str
    target: Target
    pipelines: dict[str, Pipeline]
    prompts: dict[str, Template] = field(default_factory=dict)
    broken: dict[str, BrokenPipeline] = field(default_factory=dict)
    """The pipeline files that do not load. They are not in `pipelines`, and stop no others."""
    plugins: dict[str, str] = field(default_factory=dict)
    """Each plug-in's version, by module."""
    target_names: Sequence[str] = ()

    @classmethod
    def load(
        cls, folder: str | Path | None = None, target: str | None = None, *, new: bool = False
    ) -> "Project":
        """`read` for a command: it raises if no pipeline loads and some are broken."""
        project = cls.read(folder, target, new=new)
        if not project.pipelines:
            project.raise_if_broken()
        return project

    @classmethod
    def read(
        cls,
        folder: str | Path | None = None,
        target: str | None = None,
        *,
        new: bool = False,
        resource: object = None,
        instead: dict[str, Any] | None = None,
    ) -> "Project":
        """Read a project. A `new` one may have no pipeline yet, as when a table is profiled."""
        root = Path(folder or os.environ.get("DQ_PROJECT") or ".").expanduser().resolve()
        if not (root / PROJECT_FILE).is_file():
            raise ConfigError(
                f"There is no {PROJECT_FILE} in {root}. Point --project at a project, "
                "or make one with `dq init DIR`."
            )
        file = YamlFile(root / PROJECT_FILE)
        settings, plugins = read_project_file(file)
        if instead:  # These settings stand in for the targets in the file.
            settings.targets, target = {"stand_in": instead}, "stand_in"
        name = _chosen_target(file, settings, target or os.environ.get("DQ_TARGET"))
        given = file.with_environment(settings.targets[name], "targets", name)
        chosen = file.parse(
            Target, given, "targets", name, resource=resource, catalogs=plugins.catalogs
        )
        url = chosen.heartbeat and chosen.heartbeat.get_secret_value()
        if url and not re.fullmatch(r"https?://[!-~]+", url):
            raise file.error("expected an http:// or https:// URL", "targets", name, "heartbeat")
        paths = _pipeline_paths(file, settings, new)
        pipelines, broken = _read_pipelines(paths, settings, chosen, plugins)
        prompts = read_prompts(root / "prompts")
        project = cls(
            root, name, chosen, pipelines, prompts, broken, plugins.versions, [*settings.targets]
        )
        for listed in (
            pipeline for destination in chosen.alerts for pipeline in destination.pipelines
        ):
            project = project if listed in project.names else project._with_misnamed(listed)
        for at, destination in enumerate(chosen.alerts if project.knows_all_names else ()):
            for unknown in (
                pipeline for pipeline in destination.pipelines if pipeline not in project.names
            ):
                problem = f"there is no pipeline '{unknown}'. {nearest(unknown, project.names)}"
                raise file.error(problem, "targets", name, "alerts", at, "pipelines")
        project = project._with_sensitive_passed_on()
        for pipeline in project.pipelines.values():
            pipeline.set_upstream(project._upstream_of(pipeline))
        return project

    def _with_sensitive_passed_on(self) -> "Project":
        """A pipeline that would show the sensitive cells of another is broken."""
        of_broken = {
            written: marked_in_text(broken.path)
            for broken in self.broken.values()
            for table in broken.tables
            for written in broken.ways_to_write(table)
        }
        pass_on_sensitive(self.pipelines, of_broken, self.schema_of)
        project = self
        for pipeline in self.pipelines.values():
            try:
                for problem, place in sensitive_leaks(pipeline):
                    raise pipeline.file.error(problem, *place)
                _keep_from_hosted_models(pipeline.file, pipeline, self.target)
            except ConfigError as error:
                hint = "The pipeline that it reads marks them. `sensitive: false` overrides that."
                project = project.with_broken(pipeline, f"{error}. {hint}")
        return project

    def _upstream_of(self, reader: Pipeline) -> list[Upstream]:
        sound = {e.table.pipeline.name: e.table.pipeline for e in self.lineage.edges[reader.name]}
        found = [Upstream(name, self.schema_of(other)) for name, other in sound.items()]
        seen = self.tables_seen_by(reader) if self.broken else {}
        read = {seen.get(written.lower()) for _, written in tables_read(reader)}
        for broken in self.broken.values():
            schema = self.schema_of(broken)
            if not read.isdisjoint(f"{schema}.{table}" for table in broken.tables):
                found.append(Upstream(broken.name, schema, is_broken=True))
        return found

    def read_again(self) -> "Project":
        """Read the files as they are now, with the same target and Dagster resource."""
        return self.read(self.folder, self.target_name, resource=self.target.warehouse.resource)

    @property
    def state_folder(self) -> Path:
        return self.folder / ".dq"

    @property
    def names(self) -> list[str]:
        """The names of all pipelines, broken or not."""
        return [*self.pipelines, *self.broken]

    @property
    def knows_all_names(self) -> bool:
        """False if a broken file gives no name, so that it may hold a pipeline that seems gone."""
        return all(broken.is_named for broken in self.broken.values())

    def owner_of(self, name: str) -> str | None:
        pipeline = self.pipelines.get(name) or self.broken.get(name)
        return pipeline.owner if pipeline else None

    def raise_if_broken(self) -> None:
        if self.broken:
            raise ConfigError(
                "\n".join(dict.fromkeys(broken.error for broken in self.broken.values()))
            )

    def with_broken(self, pipeline: Pipeline, error: str) -> "Project":
        others = {name: other for name, other in self.pipelines.items() if other is not pipeline}
        broken = {pipeline.name: BrokenPipeline.read(pipeline.path, error)}
        return replace(self, pipelines=others, broken=self.broken | broken)

    def _with_misnamed(self, name: str) -> "Project":
        """Mark the file `name`.yaml as broken if `alerts` lists `name` and the file has another.

        Otherwise a typo in one pipeline's `name` would stop the whole project.
        """
        files: list[Pipeline | BrokenPipeline] = [*self.pipelines.values(), *self.broken.values()]
        listed = {
            pipeline for destination in self.target.alerts for pipeline in destination.pipelines
        }
        file = next((f for f in files if f.path.stem == name and f.name not in listed), None)
        if file is None:
            return self
        if isinstance(file, Pipeline):
            problem = f"it is '{file.name}', and `alerts` in {PROJECT_FILE} lists '{name}'"
            error = str(YamlFile(file.path).error(problem, "name"))
        else:
            error = file.error
        pipelines = {
            key: pipeline for key, pipeline in self.pipelines.items() if pipeline is not file
        }
        broken = {key: broken for key, broken in self.broken.items() if broken is not file}
        misnamed = BrokenPipeline.read(file.path, error, name)
        return replace(self, pipelines=pipelines, broken=broken | {misnamed.name: misnamed})

    def schema_of(self, pipeline: Pipeline | BrokenPipeline) -> str:
        return self.target.warehouse.schema_for(pipeline.schema_name)

    def shares_schema(self, pipeline: Pipeline) -> bool:
        return self._pipelines_per_schema[self.schema_of(pipeline).lower()] > 1

    def lock_name(self, pipeline: Pipeline) -> str:
        """Return the name of the lock that a run of the pipeline takes."""
        schema = self.schema_of(pipeline)
        return f"{schema}.{pipeline.name}" if self.shares_schema(pipeline) else schema

    @cached_property
    def _pipelines_per_schema(self) -> Counter[str]:
        # A monitor's keys and locks must not change because another's file has a mistake.
        sound = self.pipelines.values()
        exclusive = {self.schema_of(pipeline).lower() for pipeline in sound if pipeline.publishes}
        broken = (self.schema_of(broken).lower() for broken in self.broken.values())
        return Counter(self.schema_of(pipeline).lower() for pipeline in sound) + Counter(
            schema for schema in broken if schema not in exclusive
        )

    @cached_property
    def lineage(self) -> Lineage:
        return trace(self.pipelines)

    def reads_sensitive(self, reader: Pipeline) -> bool:
        """Whether a pipeline before this one may pass it sensitive cells, under any name."""
        return any(
            (other := self.pipelines.get(upstream.name)) is None
            or other.sensitive
            or self.reads_sensitive(other)
            for upstream in reader.upstream
        )

    def tables_seen_by(self, reader: Pipeline) -> dict[str, str]:
        """Map each way to write another pipeline's table to its `schema.name` on this target."""
        of_broken = {
            written: f"{self.schema_of(broken)}.{table}"
            for broken in self.broken.values()
            for table in broken.tables
            for written in broken.ways_to_write(table)
        }
        own = own_tables({reader.name: reader}).keys() | set(map(str.lower, reader.views))
        return {written: place for written, place in of_broken.items() if written not in own} | {
            written: f"{self.schema_of(table.pipeline)}.{table.name}"
            for written, table in own_tables(self.pipelines).items()
            if table.pipeline is not reader
        }

    def select(self, names: Sequence[str], *, partitioned: bool = False) -> list[Pipeline]:
        """The named pipelines, or all that load, each after those whose tables it reads."""
        for name in names:
            if name in self.broken:
                raise ConfigError(self.broken[name].error)
            if name not in self.pipelines:
                unnamed = [broken.error for broken in self.broken.values() if not broken.is_named]
                problem = f"There is no pipeline '{name}'. {nearest(name, self.names)}"
                raise ConfigError("\n".join([problem, *unnamed]))
            if partitioned and not self.pipelines[name].partitions:
                raise ConfigError(f"{name} has no `partitions`, so it takes no --partition.")
        every = [
            name
            for name, pipeline in self.pipelines.items()
            if pipeline.partitions or not partitioned
        ]
        if partitioned and not every:
            raise ConfigError("No pipeline has `partitions`, so there is no use for --partition.")
        return [self.pipelines[name] for name in self.lineage.edges if name in (names or every)]


def _chosen_target(file: YamlFile, settings: ProjectFile, asked: str | None) -> str:
    name = asked or file.with_environment(settings.target, "target")
    if name is None and len(settings.targets) == 1:
        return next(iter(settings.targets))
    if name is None:
        raise file.error(f"set `target` to one of: {', '.join(settings.targets)}", "targets")
    if name not in settings.targets:
        problem = f"there is no target '{name}'. {nearest(name, settings.targets)}"
        raise file.error(problem, "targets" if asked else "target")
    return str(name)


def _pipeline_paths(file: YamlFile, settings: ProjectFile, new: bool) -> list[Path]:
    paths: list[Path] = []
    for written in settings.pipelines:
        place = file.path.parent / written
        if os.path.normpath(place) == place.anchor:
            raise file.error(f"'{written}' would search the whole disk", "pipelines")
        try:
            if not place.exists() and not new:
                raise file.error(f"there is no folder {place}", "pipelines")
            files = [place] if place.is_file() else [*place.rglob("*.yaml"), *place.rglob("*.yml")]
        except OSError as error:
            raise file.error(f"cannot search {place}: {error.strerror}", "pipelines") from None
        visible = (
            p for p in files if not any(s.startswith(".") for s in p.relative_to(place).parts)
        )
        paths += sorted(path for path in visible if path != file.path)
    if not paths and not new:
        raise file.error(f"no *.yaml file is in: {', '.join(settings.pipelines)}", "pipelines")
    return list(dict.fromkeys(paths))


def _read_pipelines(
    paths: Sequence[Path], settings: ProjectFile, target: Target, plugins: Plugins
) -> tuple[dict[str, Pipeline], dict[str, BrokenPipeline]]:
    errors: dict[Path, str] = {}
    by_name: dict[str, list[tuple[YamlFile, Pipeline]]] = defaultdict(list)
    for path in paths:
        try:
            file = YamlFile(path)
            pipeline = Pipeline.read(file, settings.checks, catalogs=plugins.catalogs)
            by_name[pipeline.name.lower()].append((file, pipeline))
        except ConfigError as error:
            errors[path] = str(error)
        except Exception as error:  # A fault in dq that one file brings out stops only that file.
            errors[path] = f"{path}: dq failed to read it: {type(error).__name__}: {error}"
    pipelines: dict[str, Pipeline] = {}
    schemas: dict[str, Pipeline] = {}
    for namesakes in by_name.values():
        for file, pipeline in namesakes:
            try:
                _claim_name(
                    file, pipeline, [other for _, other in namesakes if other is not pipeline]
                )
                _check_name_lengths(file, pipeline, target)
                _keep_from_hosted_models(file, pipeline, target)
                _claim_schema(file, pipeline, target, schemas)
                pipelines[pipeline.name] = pipeline
            except ConfigError as error:
                errors[file.path] = str(error)
    broken: dict[str, BrokenPipeline] = {}
    for path, problem in errors.items():
        unloaded = BrokenPipeline.read(path, problem).with_unique_name([*pipelines, *broken])
        broken[unloaded.name] = unloaded
    return pipelines, broken


def _check_name_lengths(file: YamlFile, pipeline: Pipeline, target: Target) -> None:
    longest = target.warehouse.longest_table_name
    limits = [(pipeline.name, longest - len(f"{WORK_PREFIX}judged_"), ["name"])]
    limits += [(view, longest, ["views", view]) for view in pipeline.views]
    for name, limit, place in limits:
        if len(name) > limit:
            raise file.error(f"on {target.warehouse.type}, it may have {limit} characters", *place)


def _keep_from_hosted_models(file: YamlFile, pipeline: Pipeline, target: Target) -> None:
    for model in (model for model in (*target.filler, *target.judge) if model.is_hosted):
        for name, rules in pipeline.columns.items():
            for seen in (n for n in seen_by_models(name, rules) if pipeline.is_any_sensitive([n])):
                problem = f"this would send the sensitive column '{seen}' to {model.label}"
                problem += ", a hosted model"
                raise file.error(problem, "columns", name, "fill" if rules.fill else "standardize")


def _claim_name(file: YamlFile, pipeline: Pipeline, namesakes: Sequence[Pipeline]) -> None:
    """Of files with the same `name`, allow only the one named after it: the rest may be copies."""
    named_so = [other for other in (pipeline, *namesakes) if other.path.stem == other.name]
    if namesakes and [pipeline.path for pipeline in named_so] != [pipeline.path]:
        raise file.error(f"{namesakes[0].path} has the same name", "name")


def _claim_schema(
    file: YamlFile, pipeline: Pipeline, target: Target, schemas: dict[str, Pipeline]
) -> None:
    other = schemas.setdefault(target.warehouse.schema_for(pipeline.schema_name).lower(), pipeline)
    if other is not pipeline and (other.publishes or pipeline.publishes):
        problem = (
            f"{other.path} uses the same schema. Add `schema: {pipeline.name}`. "
            "Only pipelines that just monitor can share one."
        )
        raise file.error(problem, "schema")
