"""Unloading a delivery and accepting one that shrank, both at a person's command."""

from collections.abc import Iterator
from pathlib import Path

from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.sources.deliveries import Deliveries
from dq_pipeline.sources.listing import find_files
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.store import Store


def unload_file(store: Store, source: SourceSettings, file: str, *, undo: bool) -> tuple[str, int]:
    """Unload a file's latest delivery, or undo that. Returns the file's name and row count."""
    deliveries = Deliveries.of(store, source.mode)
    for old, new in deliveries.renamed.items():
        if file in (old, old.rsplit("/")[-1]) and old not in deliveries.versions:
            raise ConfigError(f"{old} was renamed to {new}. Give that name.")
    name = recorded_name(file, list(deliveries.versions), source)
    load_id = deliveries.versions[name][-1]
    if undo:
        load_id = next((v for v in deliveries.versions[name][::-1] if v in deliveries.unloaded), "")
    if not load_id or (not undo and load_id in deliveries.unloaded):
        raise ConfigError(f"{name} is {'not' if undo else 'already'} unloaded.")
    if source.mode != "snapshot" and (owner := deliveries.owner(load_id)) not in (name, None):
        raise ConfigError(f"{name} was skipped as a copy of {owner}, so none of its rows count.")
    counted = set(deliveries.current())
    deliveries.record(store, name, "reloaded" if undo else "unloaded", load_id=load_id)
    for gone in deliveries.expired.intersection(deliveries.current()) - counted:
        if undo and deliveries.latest[name].load_id == gone and name in find_files(source):
            continue  # The next run reads it again from the file.
        raise ConfigError(
            f"That would bring back a delivery of {deliveries.name_of(gone)} whose rows "
            "`keep_superseded` has deleted. Deliver it again instead."
        )
    deliveries.save(store)
    return name, deliveries.load_events[load_id].row_count or 0


def accept_shrinkages(store: Store, deliveries: Deliveries) -> Iterator[str]:
    if shrinkages := list(deliveries.shrinkages()):
        for shrinkage in shrinkages:
            deliveries.record(store, shrinkage.file, "accepted", load_id=shrinkage.now.load_id)
        deliveries.save(store)
    return map(str, shrinkages)


def recorded_name(file: str, names: list[str], source: SourceSettings) -> str:
    """Find a loaded file by its recorded name, its path, or its base name if that is unique."""
    same = [
        name
        for name in names
        if name == file or (source.folder / name).resolve() == Path(file).resolve()
    ]
    found = same or [name for name in names if name.rsplit("/")[-1] == file]
    if len(found) != 1:
        raise ConfigError(f"No one loaded file is called '{file}'. {nearest(file, found or names)}")
    return found[0]
