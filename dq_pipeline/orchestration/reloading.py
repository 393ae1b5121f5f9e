"""A run reads the files again, and fails if its job is no longer the one that Dagster planned."""

import json
import os
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.project.project import Project

_SECONDS = 2


def needs_reload(loaded: Project, current: Project, name: str) -> bool:
    """Whether a pipeline that loads has other steps, checks or partitions than Dagster knows."""

    def shape(project: Project) -> object:
        pipeline = project.pipelines[name]
        checks = {stage: {c.name for c in own} for stage, own in pipeline.checks_by_stage.items()}
        return set(Keys.of(project, pipeline).steps(pipeline)), checks, pipeline.partitions

    return (
        name in loaded.pipelines and name in current.pipelines and shape(loaded) != shape(current)
    )


def _triggers(project: Project) -> dict[Path, object]:
    """By file, the settings of which Dagster makes schedules and sensors as it loads."""
    return {
        pipeline.path: (pipeline.schedule, pipeline.timezone, pipeline.asks_people)
        for pipeline in project.pipelines.values()
    }


def _has_other_triggers(loaded: Project, current: Project) -> bool:
    """A file that is or was broken does not count: its own incident says when to reload."""
    broken = {file.path for project in (loaded, current) for file in project.broken.values()}
    before, now = _triggers(loaded), _triggers(current)
    return any(before.get(path) != now.get(path) for path in {*before, *now} - broken)


def reload_if_needed(loaded: Project, current: Project) -> None:
    """Under `dq ui`, ask its own web server to load the edited files."""
    port = os.environ.get("DQ_UI_PORT")
    if port and (
        _has_other_triggers(loaded, current)
        or any(needs_reload(loaded, current, name) for name in current.pipelines)
    ):
        query = json.dumps({"query": "mutation { reloadWorkspace { __typename } }"}).encode()
        request = Request(
            f"http://127.0.0.1:{port}/graphql", query, {"Content-Type": "application/json"}
        )
        with suppress(OSError):  # It answers only after the reload, which ends this process.
            urlopen(request, timeout=_SECONDS).close()
