"""Writing an import into a project's folder, without loss of anyone's edits."""

from collections.abc import Iterator
from pathlib import Path

from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.config.yaml_text import yaml_text
from dq_pipeline.interop.imports.draft import ImportResult
from dq_pipeline.interop.stamp import Stamp
from dq_pipeline.project.project import PROJECT_FILE, ProjectFile


def write_import(imported: ImportResult, out: Path, *, force: bool) -> Iterator[str]:
    """Yields a sentence for each thing that the user should know."""
    if not (out / PROJECT_FILE).exists():
        out.mkdir(parents=True, exist_ok=True)
        settings = {"targets": {"default": {"warehouse": imported.warehouse}}}
        (out / PROJECT_FILE).write_text(yaml_text(settings), "utf-8")
        yield f"Wrote {out / PROJECT_FILE}. {imported.advice or ''}".strip()
    folder, stamp = _pipelines_folder(out), Stamp("#", imported.origin)
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {folder / f"{draft.name}.yaml": draft for draft in imported.drafts}
    written = checks = 0
    for path, draft in drafts.items():
        if force or not path.exists() or stamp.is_intact(path):
            path.write_text(stamp.on(path.name, draft.as_yaml()), "utf-8")
            written, checks = written + 1, checks + len(draft.checks)
        else:
            why = "it was edited" if stamp.is_on(path) else "this import did not write it"
            yield f"Kept {path}, because {why}. --force replaces it."
    for path in sorted(set(folder.glob("*.yaml")) - set(drafts)):
        if stamp.is_intact(path):
            path.unlink()
            yield f"Removed {path}: its table is no longer imported."
        elif stamp.is_on(path):
            yield f"Kept {path}, because it was edited. Its table is no longer imported."
    yield f"Pipelines written to {folder}: {written:,}; checks in them: {checks:,}."


def _pipelines_folder(out: Path) -> Path:
    file = YamlFile(out / PROJECT_FILE)
    for written in file.parse(ProjectFile, file.data).pipelines:
        if not (out / written).is_file():
            return out / written
    raise file.error("list a folder, for the imported files", "pipelines")
