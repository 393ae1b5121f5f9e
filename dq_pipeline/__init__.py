"""Load, check, repair and publish tables with Dagster."""

import os

# The libraries read these at import, so they are set before any of them is loaded.
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
