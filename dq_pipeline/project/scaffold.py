"""Writing a new project from an example."""

import re
from datetime import date, datetime, timedelta
from pathlib import Path

from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.models import local
from dq_pipeline.project.project import PROJECT_FILE
from dq_pipeline.project.reference import pipeline_schema, project_schema
from dq_pipeline.state.ledger import utc_now

EXAMPLES = Path(__file__).parent.parent / "examples"
# If an example has this file, its times are shifted from the moment named there to now.
_MOMENT = "as_of.txt"
_TIME = re.compile(r"\b\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d)?")


def example_names() -> list[str]:
    return sorted(folder.parent.name for folder in EXAMPLES.glob("*/pipelines"))


def write_project(
    folder: Path, example: str, target: str | None = None, now: datetime | None = None
) -> str:
    """Returns the default target. No existing file is overwritten."""
    if example not in example_names():
        raise ConfigError(f"There is no example '{example}'. {nearest(example, example_names())}")
    if target not in (None, "local", "offline"):
        raise ConfigError("A new project has the targets `local` and `offline`.")
    origin = EXAMPLES / example
    needs_no_model = (origin / PROJECT_FILE).exists()  # Only such an example has its own.
    target = target or ("local" if needs_no_model or local.is_installed() else "offline")
    settings = ((origin if needs_no_model else EXAMPLES) / PROJECT_FILE).read_text("utf-8")
    settings = settings.replace("target: local", f"target: {target}")
    files = {
        Path(PROJECT_FILE): _schema_comment("schemas/project.json") + settings.encode(),
        Path("schemas/project.json"): project_schema().encode(),
        Path("schemas/pipeline.json"): pipeline_schema().encode(),
        **_pipeline_files(origin, now or utc_now()),
    }
    for name in files:
        if (folder / name).exists():
            raise ConfigError(f"{folder / name} exists already. Choose another folder.")
    if not (folder / ".gitignore").exists():
        files[Path(".gitignore")] = b".dq/\n*.duckdb\n*.duckdb.*\n"
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise ConfigError(f"Cannot write {folder}: {error.strerror or error}") from None
    return target


def _pipeline_files(origin: Path, now: datetime) -> dict[Path, bytes]:
    files = {}
    for path in sorted(path for path in (origin / "pipelines").rglob("*") if path.is_file()):
        name, content = path.relative_to(origin), path.read_bytes()
        if path.suffix == ".yaml":
            schema = "../" * len(name.parent.parts) + "schemas/pipeline.json"
            content = _schema_comment(schema) + content
        elif path.suffix == ".csv" and (origin / _MOMENT).exists():
            then = datetime.fromisoformat((origin / _MOMENT).read_text("utf-8").strip())
            content = _shifted(content.decode(), now.replace(microsecond=0) - then).encode()
        files[name] = content
    return files


def _schema_comment(path: str) -> bytes:
    return f"# yaml-language-server: $schema={path}\n".encode()


def _shifted(text: str, shift: timedelta) -> str:
    def moved(found: re.Match[str]) -> str:
        return ((datetime if found[1] else date).fromisoformat(found[0]) + shift).isoformat()

    return _TIME.sub(moved, text)
