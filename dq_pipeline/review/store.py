"""The review store, in a SQLite file or in PostgreSQL. It has no rule about who may decide."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from dq_pipeline.clean.decisions import Decision
from dq_pipeline.config.errors import DqError, missing_extra
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import fold, slug
from dq_pipeline.project.project import Project
from dq_pipeline.review.items import ROW, Item, ReviewColumn, Row, subject_id, text_id
from dq_pipeline.review.rules import History

_WAIT_SECONDS = 60
_TABLES = sa.MetaData()


class StoreUnavailable(DqError):
    """The review store cannot be opened, read or written."""


def _table(name: str, key: list[str], texts: list[str], numbers: list[str]) -> sa.Table:
    """Each record is JSON in `content`. The other columns serve to find and order the rows."""
    return sa.Table(
        name,
        _TABLES,
        *(sa.Column(field, sa.Text, primary_key=True) for field in key),
        *(sa.Column(number, sa.BigInteger) for number in numbers),
        *(sa.Column(field, sa.Text) for field in (*texts, "content")),
    )


_SEARCH_COLUMNS = ["pipeline", "kind", "subject", "search"]
ITEMS = _table(
    "review_items", ["item_id"], [*_SEARCH_COLUMNS, "origin", "text_id", "part"], ["rank", "open"]
)
DECISIONS = _table(
    "review_decisions",
    ["decision_id"],
    [*_SEARCH_COLUMNS, "decided_at", "card"],
    ["waiting", "listed", "lapsed"],
)
"""A `waiting` decision exists only here. The other decisions are copies from the warehouse."""
CONFLICTS = _table("review_conflicts", ["decision_id"], [*_SEARCH_COLUMNS, "decided_at"], ["open"])
COLUMNS = _table("review_columns", ["pipeline", "name"], [], [])
PARTS = _table("review_parts", ["pipeline", "part"], [], [])
"""The version of each `ItemUpdate.part` that a run last sent, and the audits' progress."""
TOTALS = _table("review_totals", ["origin", "pipeline", "kind"], [], ["open"])
"""The numbers of open items, so that no page has to count them."""
_FORMAT = sa.Table("review_format", _TABLES, sa.Column("number", sa.Integer))

sa.Index("review_items_by_subject", ITEMS.c.subject)
sa.Index("review_items_by_text", ITEMS.c.text_id)
sa.Index(
    "review_items_in_order",
    *ITEMS.c["origin", "open", "rank", "item_id", "pipeline", "kind", "search"],
)
sa.Index("review_decisions_by_subject", DECISIONS.c.subject)
sa.Index("review_decisions_waiting", *DECISIONS.c["waiting", "pipeline"])
sa.Index(
    "review_decisions_in_order", *DECISIONS.c["listed", "decided_at", "pipeline", "kind", "search"]
)
sa.Index("review_conflicts_by_subject", CONFLICTS.c.subject)


def file_of(project: Project) -> Path:
    return project.state_folder / f"review-{quote(project.target_name, safe='')}.sqlite"


@contextmanager
def transaction(
    project: Project, url: str | None, write: bool, on_creation: Callable[[sa.Connection], None]
) -> Iterator[sa.Connection]:
    """Writers take turns. Without a `url`, the store is the project's SQLite file."""
    with _connected(project, url) as (connection, schema):
        if not sa.inspect(connection).has_table(_FORMAT.name, schema):
            _create(connection, schema, on_creation)
        _begin(connection, write)
        yield connection
        connection.commit()


def is_on_server(project: Project) -> bool:
    """Whether the target names a server, and the store has been created there."""
    if not (url := project.target.review.url):
        return False
    with _connected(project, url.get_secret_value()) as (connection, schema):
        return sa.inspect(connection).has_table(_FORMAT.name, schema)


@contextmanager
def _connected(project: Project, url: str | None) -> Iterator[tuple[sa.Connection, str | None]]:
    path, target = file_of(project), project.target_name
    try:
        if not url:
            path.parent.mkdir(exist_ok=True)
        schema = url and f"dq_review_{slug(target)[:40]}_{fingerprint(target)[:6]}"
        with _engine(url, path, schema).connect() as connection:
            yield connection, schema
    except (SQLAlchemyError, OSError) as error:
        # SQLAlchemy's full message can quote the URL or people's texts.
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        cause = "its URL is not valid" if isinstance(error, sa.exc.ArgumentError) else cause
        place = "in PostgreSQL" if url else path
        raise StoreUnavailable(f"The review store {place} cannot be used: {cause}.") from None


def analyze(connection: sa.Connection, table: sa.Table) -> None:
    """Without fresh statistics, PostgreSQL sorts all of a table's rows for each page."""
    if schemas := connection.get_execution_options().get("schema_translate_map"):
        connection.exec_driver_sql(f"ANALYZE {schemas[None]}.{table.name}")


@cache
def _engine(url: str | None, path: Path, schema: str | None) -> sa.Engine:
    if not url:
        file = sa.URL.create("sqlite", database=str(path))
        options = {"timeout": _WAIT_SECONDS, "isolation_level": None}
        return sa.create_engine(file, poolclass=sa.NullPool, connect_args=options)
    try:
        server = sa.make_url(url).set(drivername="postgresql+psycopg2")
        engine = sa.create_engine(server, pool_pre_ping=True, connect_args={"connect_timeout": 10})
    except ImportError:
        raise DqError(missing_extra("postgres", "A review store in PostgreSQL")) from None
    except ValueError:
        raise sa.exc.ArgumentError from None
    return engine.execution_options(schema_translate_map={None: schema})


def _begin(connection: sa.Connection, write: bool) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA synchronous = FULL")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
    elif write:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'")
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('dq review'))")


def _create(
    connection: sa.Connection, schema: str | None, on_creation: Callable[[sa.Connection], None]
) -> None:
    if not schema:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    _begin(connection, write=True)
    if not sa.inspect(connection).has_table(_FORMAT.name, schema):  # Check again, under the lock.
        if schema:
            connection.execute(sa.schema.CreateSchema(schema, if_not_exists=True))
        _TABLES.create_all(connection)
        connection.execute(_FORMAT.insert().values(number=2))
        on_creation(connection)
    connection.commit()


_SEARCHED_CHARACTERS = 500
_AT_ONCE = 5_000


class Filter(NamedTuple):
    """What a list is narrowed to. An empty field matches everything."""

    pipeline: str = ""
    kind: str = ""
    search: str = ""

    def on(self, table: sa.Table) -> Iterator[sa.ColumnElement[bool]]:
        if self.pipeline:
            yield table.c.pipeline == self.pipeline
        if self.kind:
            yield table.c.kind == self.kind
        for word in fold(self.search).split():
            yield table.c.search.contains(word, autoescape=True)


class StoredDecision(NamedTuple):
    """A stored decision, or the answer of a conflict."""

    pipeline: str
    decision: Decision
    is_waiting: bool = False
    has_lapsed: bool = False
    card: str | None = None
    """For an answer about one cell, the subject id of the item that showed its row."""


class ReviewStore:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._run = connection, connection.execute
        self._columns: dict[tuple[str, str], ReviewColumn] = {}

    def open_items(
        self, origin: str, chosen: Filter, start: int = 0, limit: int | None = None, total: int = 0
    ) -> list[Item]:
        """With `total`, a page in the second half is read from the end, which skips fewer rows."""
        order = ITEMS.c.rank, ITEMS.c.item_id
        counted_by = [rules.asc() for rules in order]
        if limit and total and start > total / 2:
            counted_by = [rules.desc() for rules in order]
            start, limit = max(total - start - limit, 0), min(limit, total - start)
        page = sa.select(ITEMS.c.item_id).where(ITEMS.c.origin == origin, ITEMS.c.open == 1)
        page = page.where(*chosen.on(ITEMS)).order_by(*counted_by).offset(start).limit(limit)
        query = sa.select(ITEMS.c.content).where(ITEMS.c.item_id.in_(page)).order_by(*order)
        return list(map(_item, self._run(query).scalars()))

    def items_by(self, name: str, values: Iterable[str]) -> list[Item]:
        queries = (sa.select(ITEMS.c.content).where(ITEMS.c[name].in_(v)) for v in _batches(values))
        return [_item(content) for query in queries for content in self._run(query).scalars()]

    def items_of(self, pipeline: str, part: str) -> list[Item]:
        query = sa.select(ITEMS.c.content).filter_by(pipeline=pipeline, part=part)
        return list(map(_item, self._run(query).scalars()))

    def decided(self, chosen: Filter, start: int, limit: int) -> list[StoredDecision]:
        query = DECISIONS.select().where(DECISIONS.c.listed == 1, *chosen.on(DECISIONS))
        return self._read_decisions(
            query.order_by(DECISIONS.c.decided_at.desc()).offset(start).limit(limit)
        )

    def decision(self, decision_id: str) -> StoredDecision | None:
        query = DECISIONS.select().where(DECISIONS.c.decision_id == decision_id)
        return next(iter(self._read_decisions(query)), None)

    def waiting(self, pipeline: str) -> list[StoredDecision]:
        query = DECISIONS.select().where(DECISIONS.c.waiting == 1, DECISIONS.c.pipeline == pipeline)
        return self._read_decisions(query.order_by(DECISIONS.c.decided_at))

    def conflicts(self, chosen: Filter, decision_id: str | None = None) -> list[StoredDecision]:
        query = CONFLICTS.select().where(CONFLICTS.c.open == 1, *chosen.on(CONFLICTS))
        if decision_id is not None:
            query = query.where(CONFLICTS.c.decision_id == decision_id)
        rows = self._run(query.order_by(CONFLICTS.c.decided_at))
        return [StoredDecision(row.pipeline, _decision(row.content)) for row in rows]

    def counts(self) -> list[tuple[str, str, str, int]]:
        """The page's totals, each as (tab, pipeline, kind, count)."""
        queries = [
            sa.select(*TOTALS.c["origin", "pipeline", "kind", "open"]).where(TOTALS.c.open > 0)
        ]
        for tab, flag in (("decided", DECISIONS.c.listed), ("conflicts", CONFLICTS.c.open)):
            groups = flag.table.c["pipeline", "kind"]
            counted = sa.select(sa.literal(tab), *groups, sa.func.count())
            queries.append(counted.where(flag == 1).group_by(*groups))
        return [(row[0], row[1], row[2], row[3]) for query in queries for row in self._run(query)]

    def histories(self, subjects: Iterable[str]) -> dict[str, History]:
        subjects, lapsed = set(subjects), set()
        decisions, disputes, overruled = (defaultdict[str, list[Decision]](list) for _ in range(3))
        for batch in _batches(subjects):
            for row in self._run(DECISIONS.select().where(DECISIONS.c.subject.in_(batch))):
                decisions[row.subject].append(_decision(row.content))
                lapsed |= {row.decision_id} if row.lapsed else set()
            for row in self._run(CONFLICTS.select().where(CONFLICTS.c.subject.in_(batch))):
                (disputes if row.open else overruled)[row.subject].append(_decision(row.content))
        return {
            subject: History(
                sorted(decisions[subject]), lapsed, disputes[subject], overruled[subject]
            )
            for subject in subjects
        }

    def decided_subjects(self, pipeline: str) -> set[str]:
        query = sa.select(DECISIONS.c.subject).where(DECISIONS.c.pipeline == pipeline)
        return set(self._run(query).scalars())

    def column(self, pipeline: str, name: str) -> ReviewColumn:
        if (pipeline, name) not in self._columns:
            query = sa.select(COLUMNS.c.content).filter_by(pipeline=pipeline, name=name)
            content = self._run(query).scalar()
            self._columns[pipeline, name] = _column(content) if content else ReviewColumn(name=name)
        return self._columns[pipeline, name]

    def columns(self, pipeline: str) -> list[ReviewColumn]:
        query = sa.select(COLUMNS.c.content).filter_by(pipeline=pipeline)
        return list(map(_column, self._run(query).scalars()))

    def part(self, pipeline: str, part: str) -> Any:
        query = sa.select(PARTS.c.content).filter_by(pipeline=pipeline, part=part)
        return json.loads(self._run(query).scalar() or "null")

    def parts(self, part: str) -> dict[str, Any]:
        rows = self._run(PARTS.select().filter_by(part=part))
        return {row.pipeline: json.loads(row.content) for row in rows}

    def put_part(self, pipeline: str, part: str, content: Any) -> None:
        self._run(PARTS.delete().filter_by(pipeline=pipeline, part=part))
        self._run(PARTS.insert().values(pipeline=pipeline, part=part, content=json.dumps(content)))

    def put_columns(self, pipeline: str, columns: Iterable[ReviewColumn]) -> None:
        rows = [{"name": column.name, "content": column.model_dump_json()} for column in columns]
        names = COLUMNS.c.name.in_([row["name"] for row in rows])
        self._run(COLUMNS.delete().where(COLUMNS.c.pipeline == pipeline, names))
        self._insert(COLUMNS, (row | {"pipeline": pipeline} for row in rows))

    def put_items(self, pipeline: str, part: str, items: Iterable[Item]) -> None:
        """Replace a part's items. The queue is ordered by rank, and other items as given."""
        self._run(ITEMS.delete().filter_by(pipeline=pipeline, part=part))
        rows = (
            _content_of(item)
            | {"item_id": item.item_id, "origin": item.origin, "part": part}
            | {"text_id": text_id(item.pipeline, item.subject), "open": int(not item.is_variant)}
            | {"rank": item.rank if item.origin == "queue" else at}
            for at, item in enumerate(items)
        )
        self._insert(ITEMS, rows)
        self._count_items(pipeline)

    def rewrite_items(self, pipeline: str, change: Callable[[Item], Item | None]) -> None:
        """Apply `change` to each item. If it returns None, the item is deleted."""
        for before in self.items_by("pipeline", [pipeline]):
            this_row = ITEMS.c.item_id == before.item_id
            if (after := change(before)) is None:
                self._run(ITEMS.delete().where(this_row))
            elif after != before:
                self._run(ITEMS.update().where(this_row).values(_content_of(after)))
        self._count_items(pipeline)

    def rewrite_decisions(
        self, pipeline: str, change: Callable[[Decision], Decision | None]
    ) -> None:
        """Apply `change` to each decision and conflict. If it returns None, delete the row."""
        for table in (DECISIONS, CONFLICTS):
            for row in self._run(table.select().filter_by(pipeline=pipeline)).all():
                this_row, before = table.c.decision_id == row.decision_id, _decision(row.content)
                if (after := change(before)) is None:
                    self._run(table.delete().where(this_row))
                elif after != before:
                    values = _row_of(StoredDecision(pipeline, after))
                    self._run(table.update().where(this_row).values(values))

    def _count_items(self, pipeline: str) -> None:
        groups = ITEMS.c["origin", "pipeline", "kind"]
        counted = sa.select(*groups, sa.func.sum(ITEMS.c.open)).where(ITEMS.c.pipeline == pipeline)
        self._run(TOTALS.delete().filter_by(pipeline=pipeline))
        names = [*groups.keys(), "open"]
        self._run(TOTALS.insert().from_select(names, counted.group_by(*groups)))
        analyze(self._connection, ITEMS)

    def offer(self, pipeline: str, by_text: Mapping[str, bool]) -> None:
        """Open or close audit items, by their `text_id`."""
        listed = sa.select(ITEMS.c.item_id, ITEMS.c.text_id, ITEMS.c.open)
        items = self._run(listed.filter_by(origin="audit", pipeline=pipeline)).all()
        changed = (item for item in items if by_text.get(item.text_id, item.open) != item.open)
        self.set_open({item.item_id: not item.open for item in changed})

    def set_open(self, by_id: Mapping[str, bool]) -> None:
        groups, change = ITEMS.c["origin", "pipeline", "kind"], Counter[tuple[str, ...]]()
        for batch in _batches(by_id):
            query = sa.select(ITEMS.c.item_id, ITEMS.c.open, *groups)
            for item_id, was_open, *group in self._run(query.where(ITEMS.c.item_id.in_(batch))):
                change[tuple(group)] += by_id[item_id] - was_open
        self.flag(ITEMS.c.open, by_id)
        for names, number in change.items():
            total = TOTALS.update().filter_by(**dict(zip(groups.keys(), names, strict=True)))
            self._run(total.values(open=TOTALS.c.open + number))

    def add_decisions(self, entries: Iterable[StoredDecision]) -> None:
        rows = (
            _row_of(entry)
            | {"waiting": int(entry.is_waiting), "lapsed": int(entry.has_lapsed)}
            | {"card": entry.card, "listed": 0}
            for entry in entries
        )
        self._insert(DECISIONS, rows)

    def delete_copied_decisions(self, pipeline: str) -> None:
        self._run(DECISIONS.delete().filter_by(pipeline=pipeline, waiting=0))

    def add_conflict(self, entry: StoredDecision) -> None:
        self._run(CONFLICTS.insert().values(_row_of(entry) | {"open": 1}))

    def flag(self, column: sa.Column[Any], by_id: Mapping[str, bool]) -> None:
        [key] = column.table.primary_key
        for value in (False, True):
            for batch in _batches(row_id for row_id, flag in by_id.items() if flag == value):
                self._run(column.table.update().where(key.in_(batch)).values({column: int(value)}))

    def _insert(self, table: sa.Table, rows: Iterable[dict[str, Any]]) -> None:
        for batch in _batches(rows):
            self._run(table.insert(), batch)

    def _read_decisions(self, query: sa.Select[Any]) -> list[StoredDecision]:
        return [
            StoredDecision(
                row.pipeline, _decision(row.content), bool(row.waiting), bool(row.lapsed), row.card
            )
            for row in self._run(query)
        ]


def _search_columns(pipeline: str, record: Item | Decision, *more: str | None) -> dict[str, Any]:
    words = " ".join(filter(None, [record.column_name, record.input_text[:400], *more]))
    search = fold(words[: 2 * _SEARCHED_CHARACTERS]).replace("\0", "")[:_SEARCHED_CHARACTERS]
    subject = subject_id(pipeline, record.subject)
    return {"pipeline": pipeline, "kind": record.kind, "subject": subject, "search": search}


def _content_of(item: Item) -> dict[str, Any]:
    cells = (cell for row in item.rows for cell in row.cells.values())
    searched = [item.judge_reason, *cells] if item.kind == ROW else []
    searched[:0] = [row.name for row in item.rows]
    return _search_columns(item.pipeline, item, item.value, *searched) | {
        "content": json.dumps(item)
    }


def _row_of(entry: StoredDecision) -> dict[str, Any]:
    decision = entry.decision
    time = decision.decided_at.isoformat(timespec="microseconds")
    return _search_columns(
        entry.pipeline, decision, decision.value, decision.decided_by, decision.reason
    ) | {
        "decision_id": decision.decision_id,
        "decided_at": time,
        "content": json.dumps([time, *decision[1:]]),
    }


def _batches(things: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(things)
    while batch := list(islice(rest, _AT_ONCE)):
        yield batch


def _item(content: str) -> Item:
    item = Item(*json.loads(content))
    return item._replace(rows=[Row(*row) for row in item.rows])


def _decision(content: str) -> Decision:
    time, *rest = json.loads(content)
    return Decision(datetime.fromisoformat(time), *rest)


@lru_cache(maxsize=256)
def _column(content: str) -> ReviewColumn:
    return ReviewColumn.model_validate_json(content)
