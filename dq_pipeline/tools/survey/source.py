"""Opening a command's SOURCE: files, a pipeline or tables."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.project.lineage import own_tables
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import PROJECT_FILE, Project
from dq_pipeline.run.session import reading
from dq_pipeline.sources.base import Raw, Source, Wanted
from dq_pipeline.sources.files import FileSource
from dq_pipeline.sources.formats.options import ReadOptions
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.sources.tables import TableSet
from dq_pipeline.state.store import Store
from dq_pipeline.tools.survey.feeds import Feed, find_feeds, literally
from dq_pipeline.warehouse.base import WarehouseError, table_parts
from dq_pipeline.warehouse.duckdb import DuckDBSettings
from dq_pipeline.warehouse.sql import Relation, column, identifier, select


@dataclass(frozen=True)
class OpenSource:
    """One table's rows, opened for `dq profile`, `dq scan` or `dq suggest`."""

    name: str
    store: Store
    rows: Relation
    """The source's own columns, before any cleaning."""
    settings: dict[str, Any]
    """The `source` of a pipeline file that reads the same rows, wherever that file is."""
    unparsed: int = 0
    """Lines of a file that do not fit its header, and are not in `rows`."""
    pipeline: Pipeline | None = None


def project_file(folder: str | None) -> Path | None:
    """The path of dq.yaml. None if no project was named and the working directory has none."""
    asked = folder or os.environ.get("DQ_PROJECT")
    path = Path(asked or ".").expanduser() / PROJECT_FILE
    return path if asked or path.is_file() else None


@contextmanager
def open_named_source(
    written: str, folder: str | None = None, target: str | None = None, encoding: str | None = None
) -> Iterator[OpenSource]:
    with open_sources(written, folder, target, encoding, several=False) as [opened]:
        yield opened


@contextmanager
def open_sources(
    written: str, folder: str | None, target: str | None, encoding: str | None, *, several: bool
) -> Iterator[list[OpenSource]]:
    """Open the sources in one warehouse: a scratch one for files, or the project's to read."""
    options = _read_options(encoding)
    is_path = os.path.isfile(written) or "/" in written or encoding or not project_file(folder)
    with ExitStack() as stack:
        opened, problem = list[OpenSource](), _no_file(written, encoding)
        if not is_path:
            project = Project.load(folder, target, new=True)
            try:
                opened = stack.enter_context(_open_in(project, written))
            except DqError as error:
                if isinstance(error, WarehouseError) or written in project.pipelines:
                    raise
                hint = nearest(written, project.pipelines)
                problem = f"'{written}' is not a file or a pipeline. {hint}\n{error}"
        feeds = [] if opened else find_feeds(written, options)
        names = [one.name for one in opened or feeds]
        if not names:
            raise ConfigError(problem)
        if names[1:] and not several:
            raise ConfigError(f"{written} holds several tables: {', '.join(names)}. Name one.")
        yield opened or stack.enter_context(_open_feeds(feeds, options))


def _no_file(written: str, encoding: str | None) -> str:
    if os.path.isdir(written):
        return f"{written} holds no table's file. Give a pattern, such as '{Path(written)}/*.txt'."
    if encoding:
        return f"--encoding applies to a file, and there is no file {written}."
    return (
        f"There is no file {written}. A pipeline or a table is named without a path, "
        f"and needs a project: a folder with {PROJECT_FILE}."
    )


@contextmanager
def _open_in(project: Project, written: str) -> Iterator[list[OpenSource]]:
    if pipeline := project.pipelines.get(written):
        with reading(project, pipeline) as session:
            yield [_of_pipeline(session.source, pipeline)]
        return
    settings = project.target.warehouse
    with settings.open({}) as warehouse:
        neighbours = {
            name: f"{project.schema_of(table.pipeline)}.{table.name}"
            for name, table in own_tables(project.pipelines).items()
        }
        store = Store(warehouse, settings.schema_for(None), "", "", neighbours=neighbours)
        yield _of_tables(store, written)


def _read_options(encoding: str | None) -> ReadOptions:
    try:
        return ReadOptions(encoding=encoding or "utf-8")
    except ValidationError as invalid:
        raise ConfigError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None


@contextmanager
def _open_feeds(feeds: list[Feed], options: ReadOptions) -> Iterator[list[OpenSource]]:
    with TemporaryDirectory(prefix="dq-") as scratch:
        settings = DuckDBSettings(type="duckdb", path=Path(scratch) / "scratch.duckdb")
        with settings.open({}) as warehouse:
            stores = (Store(warehouse, f"feed_{at}", "file", "survey") for at in count())
            yield [_of_feed(next(stores), feed, options) for feed in feeds]


def _of_feed(store: Store, feed: Feed, options: ReadOptions) -> OpenSource:
    given = {"files": feed.patterns, **options.model_dump(exclude_defaults=True)}
    files = FileSource(store, SourceSettings.model_validate(given, context={"folder": feed.folder}))
    files.load(Wanted())
    raw, folder = files.raw(), Path(literally(feed.folder.as_posix()))
    paths = [(folder / pattern).as_posix() for pattern in feed.patterns]
    anywhere = given | {"files": paths if paths[1:] else paths[0]}
    label = feed.name if paths[1:] else feed.patterns[0]
    return OpenSource(feed.name, store, _data_columns(raw, label), anywhere, _unparsed(store, raw))


def _of_pipeline(opened: Source, pipeline: Pipeline) -> OpenSource:
    store, source = opened.store, pipeline.source
    settings = source.model_dump(mode="json", exclude_defaults=True, exclude={"missing"})
    if not source.files:
        return OpenSource(pipeline.name, store, opened.to_check(), settings, 0, pipeline)
    folder = Path(literally(source.folder.as_posix()))
    settings["files"] = [(folder / pattern).as_posix() for pattern in source.files]
    raw = opened.raw()
    rows = _data_columns(raw, raw.rows.label)
    return OpenSource(pipeline.name, store, rows, settings, _unparsed(store, raw), pipeline)


def _of_tables(store: Store, written: str) -> list[OpenSource]:
    """Open one table, the tables that match a pattern, or all tables of a schema."""

    def matching(pattern: str) -> list[OpenSource]:
        schema = "".join(f"{_quoted(part)}." for part in table_parts(pattern)[:-1])
        names = TableSet(store, SourceSettings.model_construct(tables=pattern)).by_name
        return [_of_table(store, schema + _quoted(name)) for name in sorted(names)]

    if "*" in written or "?" in written:
        if found := matching(written):
            return found
        raise DqError("No file or table matches it.")
    try:
        return [_of_table(store, written)]
    except WarehouseError:
        raise
    except DqError:
        if written.count(".") < 2 and (found := matching(f"{written}.*")):
            return found
        raise


def _quoted(name: str) -> str:
    return name if name.isidentifier() else identifier(name, exact=True).sql("duckdb")


def _of_table(store: Store, written: str) -> OpenSource:
    *above, name = table_parts(written)
    placed = above or written.lower() in store.neighbours
    settings = {"table": written if placed else f"{store.schema}.{written}"}
    return OpenSource(name, store, store.read_table(written), settings)


def _data_columns(raw: Raw, label: str) -> Relation:
    rows = select({name: column(name) for name in raw.names}, raw.rows.source)
    return Relation(label, rows, {name: raw.rows.columns[name] for name in raw.names})


def _unparsed(store: Store, raw: Raw) -> int:
    return store.warehouse.count(raw.unparsed.source) if raw.unparsed else 0
