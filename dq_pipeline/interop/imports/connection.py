"""A target's warehouse, from another tool's settings. Only keys that hold no secret are read."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dq_pipeline.config.yaml_text import present


class Connection(NamedTuple):
    warehouse: dict[str, Any]
    advice: str | None
    """What the user has yet to supply."""


def duckdb_file(path: Path, out: Path) -> Connection:
    warehouse = {"type": "duckdb", "path": os.path.relpath(path.resolve(), out.resolve())}
    advice = f"{path} does not exist yet. If the tables are elsewhere, change the warehouse."
    return Connection(warehouse, None if path.exists() else advice)


def server(kind: str, given: Mapping[str, Any]) -> Connection:
    """The connection to a PostgreSQL, Snowflake or BigQuery server."""

    def name(*keys: str) -> str:
        """The first value that is a plain name or a variable. Others may hold a password."""
        values = (str(given.get(key) or "") for key in keys)
        return next((text for text in values if re.fullmatch(r"[\w.-]+|\$\{\w+\}", text)), "")

    if kind == "postgres":
        user, port = name("user"), name("port")
        place = f"{user and f'{user}@'}{name('host')}{port and f':{port}'}"
        url = f"postgresql://{place}/{name('dbname', 'database')}"
        advice = "Set PGPASSWORD, and PGHOST and PGUSER if its `url` lacks them."
        return Connection({"type": kind, "url": url}, advice)
    if kind == "bigquery":
        project = name("project", "database") or "${GOOGLE_CLOUD_PROJECT}"
        advice = "It signs in with Application Default Credentials."
        return Connection(present(type=kind, project=project, location=name("location")), advice)
    needed = {
        key: name(key) or f"${{SNOWFLAKE_{key.upper()}}}" for key in ("account", "user", "database")
    }
    optional = present(warehouse=name("warehouse"), role=name("role"))
    warehouse = {"type": kind, **needed, **optional, "password": "${SNOWFLAKE_PASSWORD}"}
    return Connection(warehouse, "Set the environment variables that it names.")
