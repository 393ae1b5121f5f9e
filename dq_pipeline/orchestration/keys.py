"""The Dagster keys of a pipeline's assets."""

from typing import NamedTuple

import dagster as dg

from dq_pipeline.project.pipeline import Pipeline


class Keys(NamedTuple):
    upstream: dg.AssetKey | None
    raw: dg.AssetKey
    clean: dg.AssetKey
    results: dg.AssetKey
    fills: dg.AssetKey
    published: dg.AssetKey

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Keys":
        name, source = pipeline.name, pipeline.source
        prefix = [pipeline.schema_name] if pipeline.schema_name else []
        names = f"raw_{name}", name, "quality_results", "ai_fills", f"judged_{name}"
        raw, *others = (dg.AssetKey([*prefix, one]) for one in names)
        upstream = dg.AssetKey.from_user_string(source.asset) if source.asset else None
        return cls(upstream, upstream if upstream and source.table else raw, *others)
