"""Reading and writing the review store. It holds no rule about who may decide what."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from dq_pipeline.config.names import fold
from dq_pipeline.repair.decisions import Decision
from dq_pipeline.review.columns import ReviewColumn
from dq_pipeline.review.database import COLUMNS, CONFLICTS, DECISIONS, ITEMS, PARTS, TOTALS, analyze
from dq_pipeline.review.items import ROW, Item, Row, subject_id, text_id
from dq_pipeline.review.rules import History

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
        counted_by = [one.asc() for one in order]
        if limit and total and start > total / 2:
            counted_by = [one.desc() for one in order]
            start, limit = max(total - start - limit, 0), min(limit, total - start)
        page = sa.select(ITEMS.c.item_id).where(ITEMS.c.origin == origin, ITEMS.c.open == 1)
        page = page.where(*chosen.on(ITEMS)).order_by(*counted_by).offset(start).limit(limit)
        query = sa.select(ITEMS.c.content).where(ITEMS.c.item_id.in_(page)).order_by(*order)
        return list(map(_item, self._run(query).scalars()))

    def items_by(self, name: str, values: Iterable[str]) -> list[Item]:
        queries = (sa.select(ITEMS.c.content).where(ITEMS.c[name].in_(v)) for v in _batches(values))
        return [_item(one) for query in queries for one in self._run(query).scalars()]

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
        return [(row[0], row[1], row[2], row[3]) for one in queries for row in self._run(one)]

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
            one: History(sorted(decisions[one]), lapsed, disputes[one], overruled[one])
            for one in subjects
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
        rows = [{"name": one.name, "content": one.model_dump_json()} for one in columns]
        names = COLUMNS.c.name.in_([row["name"] for row in rows])
        self._run(COLUMNS.delete().where(COLUMNS.c.pipeline == pipeline, names))
        self._insert(COLUMNS, (row | {"pipeline": pipeline} for row in rows))

    def put_items(self, pipeline: str, part: str, items: Iterable[Item]) -> None:
        """Replace a part's items. The queue is ordered by rank, and other items as given."""
        self._run(ITEMS.delete().filter_by(pipeline=pipeline, part=part))
        rows = (
            _content_of(one)
            | {"item_id": one.item_id, "origin": one.origin, "part": part}
            | {"text_id": text_id(one.pipeline, one.subject), "open": int(not one.is_variant)}
            | {"rank": one.rank if one.origin == "queue" else at}
            for at, one in enumerate(items)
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
            _row_of(one)
            | {"waiting": int(one.is_waiting), "lapsed": int(one.has_lapsed)}
            | {"card": one.card, "listed": 0}
            for one in entries
        )
        self._insert(DECISIONS, rows)

    def delete_copied_decisions(self, pipeline: str) -> None:
        self._run(DECISIONS.delete().filter_by(pipeline=pipeline, waiting=0))

    def add_conflict(self, entry: StoredDecision) -> None:
        self._run(CONFLICTS.insert().values(_row_of(entry) | {"open": 1}))

    def flag(self, column: sa.Column[Any], by_id: Mapping[str, bool]) -> None:
        [key] = column.table.primary_key
        for value in (False, True):
            for batch in _batches(one for one, flag in by_id.items() if flag == value):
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


def _search_columns(pipeline: str, one: Item | Decision, *more: str | None) -> dict[str, Any]:
    words = " ".join(filter(None, [one.column_name, one.input_text[:400], *more]))
    search = fold(words[: 2 * _SEARCHED_CHARACTERS]).replace("\0", "")[:_SEARCHED_CHARACTERS]
    subject = subject_id(pipeline, one.subject)
    return {"pipeline": pipeline, "kind": one.kind, "subject": subject, "search": search}


def _content_of(item: Item) -> dict[str, Any]:
    cells = (cell for row in item.rows for cell in row.cells.values())
    searched = [item.judge_reason, *cells] if item.kind == ROW else []
    return _search_columns(item.pipeline, item, item.value, *searched) | {
        "content": json.dumps(item)
    }


def _row_of(entry: StoredDecision) -> dict[str, Any]:
    one = entry.decision
    time = one.decided_at.isoformat(timespec="microseconds")
    return _search_columns(entry.pipeline, one, one.value, one.decided_by, one.reason) | {
        "decision_id": one.decision_id,
        "decided_at": time,
        "content": json.dumps([time, *one[1:]]),
    }


def _batches(things: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(things)
    while batch := list(islice(rest, _AT_ONCE)):
        yield batch


def _item(content: str) -> Item:
    item = Item(*json.loads(content))
    return item._replace(rows=list(map(Row._make, item.rows)))


def _decision(content: str) -> Decision:
    time, *rest = json.loads(content)
    return Decision(datetime.fromisoformat(time), *rest)


@lru_cache(maxsize=256)
def _column(content: str) -> ReviewColumn:
    return ReviewColumn.model_validate_json(content)
