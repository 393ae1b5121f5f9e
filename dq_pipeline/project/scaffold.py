"""Writing a new project from an example."""

import shutil
from pathlib import Path

from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.models import local
from dq_pipeline.project.project import PROJECT_FILE

EXAMPLES = Path(__file__).parent.parent / "examples"


def example_names() -> list[str]:
    return sorted(folder.parent.name for folder in EXAMPLES.glob("*/pipelines"))


def write_project(folder: Path, example: str, target: str | None = None) -> str:
    """Returns the default target. No existing file is overwritten."""
    if example not in example_names():
        raise ConfigError(f"There is no example '{example}'. {nearest(example, example_names())}")
    if target not in (None, "local", "offline"):
        raise ConfigError("A new project has the targets `local` and `offline`.")
    target = target or ("local" if local.is_installed() else "offline")
    origin = EXAMPLES / example / "pipelines"
    files = [path.relative_to(origin.parent) for path in origin.rglob("*") if path.is_file()]
    for name in (Path(PROJECT_FILE), *files):
        if (folder / name).exists():
            raise ConfigError(f"{folder / name} exists already. Choose another folder.")
    try:
        shutil.copytree(
            origin, folder / "pipelines", dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        settings = (EXAMPLES / PROJECT_FILE).read_text("utf-8")
        (folder / PROJECT_FILE).write_text(
            settings.replace("target: local", f"target: {target}"), "utf-8"
        )
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(".dq/\n*.duckdb\n*.duckdb.*\n", "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {folder}: {error.strerror or error}") from None
    return target
