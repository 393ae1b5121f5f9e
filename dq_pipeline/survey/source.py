"""Opening a command's SOURCE: a folder's feeds, files, a pipeline or tables."""

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import count, takewhile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydantic import ValidationError

from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.config.names import name_key
from dq_pipeline.project.lineage import own_tables
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import PROJECT_FILE, Project
from dq_pipeline.run.session import reading
from dq_pipeline.sources.base import Raw, Source, Wanted
from dq_pipeline.sources.files import FileSource
from dq_pipeline.sources.formats.reading import open_sheet
from dq_pipeline.sources.formats.sheet import ReadOptions
from dq_pipeline.sources.listing import find_files
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.sources.tables import TableSet
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WarehouseError, table_parts
from dq_pipeline.warehouse.duckdb import DuckDBSettings
from dq_pipeline.warehouse.sql import Relation, column, identifier, select, sql

MAX_FEEDS = 100
_SHARED_COLUMNS, _SHARED_IF_DATED = 0.7, 0.15
_COLUMNS_OF_A_LIST = 3
_TABLE_FILE = re.compile(r"\.(csv|tsv|psv|xlsx|parquet|jsonl?|ndjson|zip)(\.gz)?$", re.IGNORECASE)


class Feed(NamedTuple):
    name: str
    folder: Path
    patterns: list[str]


def literally(path: str) -> str:
    """A pattern that matches only this path, and names no environment variable."""
    return glob.escape(path).replace("$", "[$]")


def find_feeds(written: str, options: ReadOptions) -> list[Feed]:
    """The feeds in a file, a folder or a pattern. The list is empty if no file matches."""
    path = Path(written).absolute()
    if path.is_file():
        return [Feed(path.stem, path.parent, [literally(path.name)])]
    folder = next(file for file in (path, *path.parents) if file.is_dir())
    pattern = "*" if path.is_dir() else path.relative_to(folder).as_posix()
    if not glob.has_magic(pattern):
        return []
    source = SourceSettings.model_validate({"files": pattern}, context={"folder": folder})
    listed = sorted(find_files(source))
    # Skip notes and licences beside the tables, unless the pattern asks for their ending.
    names = [name for name in listed if not pattern.endswith("*") or _TABLE_FILE.search(name)]
    names = [name for name in names if (folder / name).stat().st_size]
    groups = _grouped({name: _header(folder, name, options) for name in names})
    if len(groups) > MAX_FEEDS:
        raise ConfigError(f"{written} holds more than {MAX_FEEDS} tables. Narrow it.")
    if groups == [listed] and listed[1:]:
        return [Feed(_common_name(listed) or folder.name, folder, [pattern])]
    return [
        Feed(_common_name(files) or folder.name, folder, _patterns(files, listed))
        for files in groups
    ]


def _header(folder: Path, name: str, options: ReadOptions) -> set[str]:
    with open_sheet(folder / name, name, options) as sheet:
        return set(map(name_key, sheet.header))


def _grouped(headers: dict[str, set[str]]) -> list[list[str]]:
    """Group files by header. Unless all share a wide header, their first words must match too."""

    def are_alike(name: str, other: str) -> bool:
        shared, either = headers[name] & headers[other], headers[name] | headers[other]
        is_in_series = re.sub(r"\d", "0", name) == re.sub(r"\d", "0", other)
        is_dated = is_in_series and re.search(r"\d{4}", name)
        return len(shared) >= (_SHARED_IF_DATED if is_dated else _SHARED_COLUMNS) * len(either)

    first = next(iter(headers), "")
    is_wide = len(headers.get(first, ())) > _COLUMNS_OF_A_LIST
    if is_wide and all(are_alike(name, first) for name in headers):
        return [list(headers)]
    groups: list[list[str]] = []
    for name in headers:
        kin = (g for g in groups if _first_word(g[-1]) == _first_word(name))
        if group := next((names for names in kin if are_alike(names[-1], name)), None):
            group.append(name)
        else:
            groups.append([name])
    return groups


def _first_word(name: str) -> str:
    return re.split(r"[\W\d_]", PurePosixPath(name).name.lower())[0]


def _common_start(texts: list[str]) -> str:
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in same)


def _common_name(names: list[str]) -> str:
    stems = [_TABLE_FILE.sub("", PurePosixPath(name).name) for name in names]
    return re.sub(r"[\W\d_]+$", "", _common_start(stems)) if stems[1:] else stems[0]


def _patterns(files: list[str], listed: list[str]) -> list[str]:
    """A wildcard for later deliveries too, or exact names if it would match another feed."""
    start = re.sub(r"\d[\W\d_]*$", "", _common_start(files))
    pattern = f"{literally(start)}*{literally(PurePosixPath(files[0]).suffix)}"
    is_flat = all("/" not in name.removeprefix(start) for name in files)
    if files[1:] and is_flat and [name for name in listed if fnmatchcase(name, pattern)] == files:
        return [pattern]
    return list(map(literally, files))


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
    headers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By file, in the order of their names."""
    earlier: Relation | None = None
    """The first half of the files' rows, against which the second half can be tried."""
    changes: Mapping[str, int] = field(default_factory=dict)
    """By column, how often a row's cell differs from that of the row before."""


def relative_to(source: OpenSource, folder: Path) -> OpenSource:
    """For a pipeline file in `folder`, so that the project can be moved together with its files."""
    if source.pipeline or not (files := source.settings.get("files")):
        return source
    start = literally(folder.resolve().as_posix())

    def relative(pattern: str) -> str:
        return Path(os.path.relpath(pattern, start)).as_posix()

    moved = relative(files) if isinstance(files, str) else list(map(relative, files))
    return replace(source, settings=source.settings | {"files": moved})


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
        names = [feed.name for feed in opened or feeds]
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
    label = feed.name if paths[1:] or feed.patterns[0].startswith("*") else feed.patterns[0]
    events = sorted(files.deliveries.load_events.values(), key=lambda event: event.file)
    headers = {event.file: json.loads(event.header or "[]") for event in events}
    half = sql(
        """SELECT * FROM $rows AS t
        QUALIFY 2 * ROW_NUMBER() OVER (ORDER BY _file, _line) <= COUNT(*) OVER ()""",
        rows=raw.rows.source,
    )
    store.create_as("earlier_rows", half)
    earlier = _data_columns(Raw(raw.names, raw.rows.over(store.table("earlier_rows"))), label)
    rows, unparsed = _data_columns(raw, label), _unparsed(store, raw)
    return OpenSource(
        feed.name, store, rows, anywhere, unparsed, None, headers, earlier, _changes(store, raw)
    )


def _changes(store: Store, raw: Raw) -> dict[str, int]:
    differs = "$cell IS DISTINCT FROM LAG($cell) OVER (ORDER BY _file, _line)"
    flags = {f"c{at}": sql(differs, cell=column(name)) for at, name in enumerate(raw.names)}
    counts = {name: sql("COUNT_IF($flag)", flag=column(name)) for name in flags}
    [found] = store.warehouse.rows(select(counts, select(flags, raw.rows.source)))
    return {name: count or 0 for name, count in zip(raw.names, found, strict=True)}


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
