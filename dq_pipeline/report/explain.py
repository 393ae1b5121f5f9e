"""One row's story, from file and line to published cell."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dq_pipeline.clean.cells import CHANGES, CLEAN_CHANGES
from dq_pipeline.clean.dedupe import DUPLICATES, duplicate_columns
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.record import clean_table
from dq_pipeline.clean.repairs.verdicts import REPAIRS, open_doubts
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.run.session import Session
from dq_pipeline.warehouse.sql import Relation, Sql, all_of, column, literal, select, sql
from dq_pipeline.warehouse.text_sql import cast_plain

MAX_ROWS = 20
_NOT_YET = "not published yet"


def stories_of(session: Session, key: Sequence[str]) -> list[dict[str, Any]]:
    """A story for each row with this key. A pipeline with no key takes `_row` or `file:line`."""
    clean = clean_table(session.store)
    rows = _records(session, clean, _has_key(session, clean, key))
    copies = session.store.relation(DUPLICATES, duplicate_columns(clean))
    rows += _records(session, copies, _has_key(session, clean, key))
    for table in _published_tables(session).values():
        # After the gate refuses a build, these tables keep rows that the clean table has lost.
        if all(find_name(name, table.columns) for name in session.pipeline.key or ["_file"]):
            seen = {row["_row"] for row in rows}
            found = _records(session, table, _has_key(session, table, key))
            rows += [row for row in found if row["_row"] not in seen and not row.get("_unparsed")]
    if not rows:
        raise DqError(f"No row of {session.pipeline.name} has the key {' '.join(key)}.")
    return [_story(session, clean, row) for row in sorted(rows, key=lambda row: row["_row"])]


def _has_key(session: Session, clean: Relation, key: Sequence[str]) -> Sql:
    names = session.pipeline.key
    if len(key) != (len(names) or 1):
        raise ConfigError(f"Give one value for each of: {', '.join(names) or 'file:line'}.")
    if not names:
        # The file may be given by the end of its path.
        place = sql("'/' || _file || ':' || CAST(_line AS TEXT) || '|'")
        either = "_row = $key OR STRPOS($place, $ending) > 0"
        return sql(either, key=key[0], place=place, ending=f"/{key[0]}|")
    conditions = []
    for written, text in zip(names, key, strict=True):
        name = clean.name_of(written)
        kind, listed = clean.columns[name], find_name(name, session.pipeline.columns) or ""
        if kind == "other":
            conditions.append(clean.text(name).eq(literal(text)))
            continue
        rules = session.pipeline.columns.get(listed) or ColumnRules()
        try:
            reader = Reader(rules, kind, session.references.get(listed), session.pipeline.timezone)
            plain = reader.read(text, "")
        except ValueError as problem:
            raise ConfigError(f"{name} '{text}' {problem}.") from None
        conditions.append(
            column(name).eq(cast_plain(literal(plain), kind, session.pipeline.timezone))
        )
    return all_of(conditions)


def _records(session: Session, table: Relation, condition: Sql) -> list[dict[str, Any]]:
    query = select(table.all_columns(), table.source).where(condition).limit(MAX_ROWS)
    return [
        dict(zip(table.columns, row, strict=True)) for row in session.store.warehouse.rows(query)
    ]


def _story(session: Session, clean: Relation, row: dict[str, Any]) -> dict[str, Any]:
    store = session.store
    this_row = sql("_row = $id", id=row["_row"])
    raw = session.source.raw()
    loaded = _records(session, session.source.any_rows(), this_row)
    outcome = _dropped(row) if "_kept_row" in row else _destination(session, this_row)
    unpublished = outcome["outcome"] == _NOT_YET and store.has(CLEAN_CHANGES)
    log = replace(CHANGES, name=CLEAN_CHANGES) if unpublished else CHANGES
    changes = store.read(log, store.query(log).where(sql("row_id = $id", id=row["_row"])))
    place = loaded[0] if loaded else row
    has_votes = store.has(REPAIRS) and any(
        rules.repair for rules in session.pipeline.columns.values()
    )
    changes.sort(key=lambda change: (change.step, change.column_name))
    return {
        "row": row["_row"],
        "file": place.get("_file"),
        "line": place.get("_line"),
        "raw": {name: loaded[0][name] for name in raw.names} if loaded else None,
        "changes": [dict(list(change._asdict().items())[1:-1]) for change in changes],
        "proposals": _proposals(session, clean, this_row),
        "in_review": open_doubts(store, this_row) if has_votes else [],
        **outcome,
    }


def _proposals(session: Session, clean: Relation, this_row: Sql) -> list[dict[str, Any]]:
    store, found = session.store, []
    shown = {name: column(name) for name in AI_FILLS.columns if name != "verdict_key"}
    for target in session.targets.of_models:
        if f"{target.name}_{'source' if target.kind == 'blank' else 'typed'}" not in clean.columns:
            continue
        keys = {"text": target.input_text(clean), "within": target.within_value(clean)}
        blank = select(keys, clean.source).where(all_of([this_row, target.is_open(clean)]))
        for text, within in store.warehouse.rows(blank):
            same = "column_name = $name AND input_text = $text AND within_value = $within"
            query = select(shown, store.table(AI_FILLS.name)).where(
                sql(same, name=target.name, text=text, within=within)
            )
            query = query.where(sql("kind = $kind", kind=target.kind))
            found += sorted(store.read(AI_FILLS, query), key=lambda proposal: proposal.attempt)
    return [{name: getattr(proposal, name) for name in shown} for proposal in found]


def _dropped(copy: dict[str, Any]) -> dict[str, Any]:
    kept = {name: copy[f"_{name}"] for name in ("kept_row", "kept_file", "kept_line")}
    return {"outcome": "dropped as a duplicate", "reasons": [], "values": kept}


def _published_tables(session: Session) -> dict[str, Relation]:
    store, built = session.store, JudgedBuild.last(session.store)
    if not built:
        return {}
    return {"published": built.published(store), "quarantined": built.quarantine(store)}


def _destination(session: Session, this_row: Sql) -> dict[str, Any]:
    tables = _published_tables(session)
    for outcome, table in tables.items():
        for row in _records(session, table, this_row):
            values = {name: row[name] for name in tables["published"].columns if name != "_row"}
            reasons = json.loads(row.get("_reasons", "[]"))
            return {"outcome": outcome, "reasons": reasons, "values": values}
    return {"outcome": _NOT_YET, "reasons": [], "values": {}}
