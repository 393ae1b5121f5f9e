"""The Dagster keys of a pipeline's assets."""

from typing import NamedTuple

import dagster as dg

from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.project.lineage import Place
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.state.records import Stage


def job_name(pipeline: str) -> str:
    return f"dq_{pipeline}"  # Prefixed, to stand beside a team's own jobs.


def source_checks_step(pipeline: Pipeline) -> str:
    return f"{pipeline.name}_source_checks"


class Keys(NamedTuple):
    upstream: dg.AssetKey | None
    raw: dg.AssetKey
    clean: dg.AssetKey
    results: dg.AssetKey
    fills: dg.AssetKey
    published: dg.AssetKey
    placeholders: dg.AssetKey

    def of_place(self, place: Place) -> dg.AssetKey:
        if place.view:
            return dg.AssetKey([*self.published.path[:-1], place.view])
        return self.of_stage(place.stage)

    def of_stage(self, stage: Stage) -> dg.AssetKey:
        return {
            "raw": self.raw,
            "clean": self.clean,
            "scan": self.placeholders,
            "fills": self.fills,
            "judged": self.published,
        }[stage]

    def last(self, pipeline: Pipeline) -> dg.AssetKey:
        """The asset that a whole run ends with, views aside."""
        return self.published if pipeline.publishes else self.results

    def branches(self, pipeline: Pipeline) -> list[dg.AssetKey]:
        """The assets that publishing does not wait for."""
        views = [self.of_place(Place("judged", name)) for name in pipeline.views]
        return [self.placeholders, *views] if pipeline.scan else views

    def steps(self, pipeline: Pipeline) -> set[str]:
        loads = pipeline.source.files or pipeline.partitions
        assets = [self.results, *self.branches(pipeline)]
        assets += [self.raw] if loads else []
        assets += [self.clean, self.published] if pipeline.publishes else []
        assets += [self.fills] if pipeline.open_columns else []
        steps = {key.to_python_identifier() for key in assets}
        return steps if loads else steps | {source_checks_step(pipeline)}

    @classmethod
    def of(cls, project: Project, pipeline: Pipeline) -> "Keys":
        name, source = pipeline.name, pipeline.source
        prefix = [pipeline.schema_name] if pipeline.schema_name else []
        names = f"raw_{name}", name, "quality_results", "ai_fills", f"judged_{name}", "placeholders"
        keys = {name: dg.AssetKey([*prefix, name]) for name in names}
        if project.shares_schema(pipeline):
            keys["quality_results"] = dg.AssetKey([*prefix, name, "quality_results"])
        raw, *others = keys.values()
        is_raw = bool(source.table) and not pipeline.partitions
        upstream = dg.AssetKey.from_user_string(source.asset) if source.asset else None
        if upstream in others or (upstream == raw and not is_raw):
            problem = (
                f"`source.asset` is {source.asset}, the key of one of this "
                "pipeline's own assets. Set `schema`, which prefixes their keys."
            )
            raise YamlFile(pipeline.path).error(problem, "source", "asset")
        return cls(upstream, upstream if upstream and is_raw else raw, *others)
