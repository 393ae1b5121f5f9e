"""Where Dagster keeps its state."""

import os
from pathlib import Path

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.orchestration.overlap import QUEUE_TAG
from dq_pipeline.project.project import Project

# "nux" is the newsletter form that covers the UI on a first visit.
_SETTINGS = f"""\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    tag_concurrency_limits:
      - {{key: {QUEUE_TAG}, value: {{applyLimitPerUniqueValue: true}}, limit: 1}}
"""


def dagster_home(project: Project) -> Path:
    if chosen := os.environ.get("DAGSTER_HOME"):
        home = Path(chosen).expanduser().resolve()
        if not home.is_dir():
            raise ConfigError(f"DAGSTER_HOME is {home}, which is not a folder.")
        return home
    settings = project.state_folder / "dagster.yaml"
    if not settings.exists():
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(_SETTINGS, encoding="utf-8")
    return project.state_folder
