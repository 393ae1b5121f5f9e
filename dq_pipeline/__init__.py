"""Load, check, repair and publish tables with Dagster."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster import Definitions

    from dq_pipeline.frames.checking import Rules
    from dq_pipeline.frames.result import FrameResult

# The libraries read these at import, so they are set before any of them is loaded.
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")

# By name, or every module of the package would import Dagster and all the layers above its own.
_COMPONENT = "dq_pipeline.orchestration.component"
_FRAMES = "dq_pipeline.frames.checking"

__all__ = ["check", "load_definitions"]


def check(frame: object, rules: "Rules") -> "FrameResult":
    """Check a pandas, Polars or Arrow frame, in memory.

    `rules` is a pipeline's `columns` and `checks`: a dict, or the path of a YAML file.
    The result has `passed`, `results` and `failing_rows(name)`.
    """
    result: FrameResult = import_module(_FRAMES).check_frame(frame, rules)
    return result


def load_definitions(
    project: str | Path | None = None, target: str | None = None, *, warehouse: object = None
) -> "Definitions":
    """A project's definitions, for `Definitions.merge`. The defaults are those of the command.

    `warehouse` is your `DuckDBResource`, `SnowflakeResource` or `BigQueryResource`, which then
    signs in for the target.
    """
    load = import_module(_COMPONENT).load_definitions
    definitions: Definitions = load(project, target, warehouse)
    return definitions
