"""Dropping copies, each into `duplicates` with the row that was kept."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from dq_pipeline.clean.cells import is_unreadable
from dq_pipeline.clean.settings import LOADED_AT, Dedupe
from dq_pipeline.sources.base import without_load
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    all_of,
    any_of,
    cast,
    column,
    concat,
    has_key_in,
    joined_key,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import folded

DUPLICATES = "duplicates"
_KEYS = "dq_dedupe_keys"
"""Each row's dedupe key, so that a new row finds its peers without reading every row."""
_KEY_COLUMNS: Columns = {"_row": "text", "_key": "text"}
_ORIGIN = ("_file", "_line", "_row")

_MOST_ARGUMENTS = 90  # PostgreSQL takes 100.


def duplicate_columns(clean: Relation) -> Columns:
    kept = {f"_kept{name}": clean.columns[name] for name in _ORIGIN}
    return {name: kind for name, kind in clean.columns.items() if name != "_faults"} | kept


def no_duplicates(clean: Relation) -> Sql:
    none = {f"_kept{name}": cast(None, clean.columns[name]) for name in _ORIGIN}
    return select(_without_faults(clean) | none, clean.source).where(exp.false())


class Deduper:
    """Finds the derived rows that share a dedupe key, and keeps one row of each group."""

    def __init__(
        self,
        changes: Changeset,
        rows: Relation,
        data: Sequence[str],
        rule: Dedupe,
        key: Mapping[str, bool],
        raw: Relation,
        slice_order: Sql | None,
    ) -> None:
        """`raw` has the rows that `rows` were derived from.

        `key` says of each key column whether it is `optional`.
        """
        self._changes, self._rows, self._rule, self._raw = changes, rows, rule, raw
        self._data, self._slice_order = data, slice_order
        keys = _by_key(rows, rule.latest, key) if rule.latest else _by_content(rows, data, rule)
        self._keys = changes.scratch(_KEYS, keys)

    def peers(self, gone: Sql | None) -> Sql:
        """The other built rows that share a key with a derived row, or with one that is gone."""
        stored = self._changes.store.relation(_KEYS, _KEY_COLUMNS)
        keys: list[Sql] = [stored.over(self._keys).query()]
        if gone is not None:
            keys.append(stored.where(has_key_in(["_row"], "t", gone)).source)
            stored = stored.where(has_key_in(["_row"], "t", gone).not_())
        return stored.where(has_key_in(["_key"], "t", union_all(keys))).source

    def move_copies(self, gone: Sql | None) -> None:
        """Move the copies out of the derived rows, into `duplicates`."""
        changes, rows = self._changes, self._rows
        changes.put(_KEYS, _KEY_COLUMNS, gone)
        ranked, order = self._ranked()
        keys = _counted_in_each_file(self._keys) if self._rule.across else self._keys
        winners = sql(
            f"""SELECT t._row,
              FIRST_VALUE(t._row) OVER (PARTITION BY k._key ORDER BY {order}) AS _kept
            FROM $keys AS k JOIN $rows AS t ON t._row = k._row
            WHERE k._key IN (SELECT _key FROM $keys AS r GROUP BY 1 HAVING COUNT(*) > 1)""",
            keys=keys,
            rows=ranked,
        )
        copies = sql(
            """SELECT $own, k._file AS _kept_file, k._line AS _kept_line, k._row AS _kept_row
            FROM $winners AS c JOIN $rows AS t ON t._row = c._row
            JOIN $rows AS k ON k._row = c._kept WHERE c._row <> c._kept""",
            own=list(_without_faults(rows).values()),
            winners=winners,
            rows=rows.source,
        )
        moved = changes.scratch(DUPLICATES, copies)
        changes.put(DUPLICATES, duplicate_columns(rows), gone)
        assert isinstance(rows.source, exp.Table)
        is_copy = sql("_row IN (SELECT _row FROM $moved)", moved=moved)
        changes.store.warehouse.delete(rows.source, is_copy)

    def _ranked(self) -> tuple[Sql, str]:
        """The rows with their sort keys, and the order whose first row is kept."""
        latest, rows = self._rule.latest, self._rows
        keys = [column("_file"), column("_line")]
        if latest == LOADED_AT:
            rows = self._raw.only([*_ORIGIN, LOADED_AT])
        elif LOADED_AT not in self._raw.columns:  # A table's rows have no place to break a tie.
            keys += self._by_cells()
        if latest:
            cell, declared = column(name := rows.name_of(latest)), None
            if rows.columns[name] == self._raw.columns.get(name) == "other":
                warehouse = self._changes.store.warehouse
                declared = warehouse.as_declared(cell, self._raw.engine_types.get(name))
            keys[:0] = [*filter(None, [self._slice_order]), declared or cell]
        outputs = {f"_dq_rank_{at}": key for at, key in enumerate(keys)} | {"_row": column("_row")}
        direction = " DESC NULLS LAST" if latest else ""
        return select(outputs, rows.source), ", ".join(f"t.{name}{direction}" for name in outputs)

    def _by_cells(self) -> list[Sql]:
        """Sort keys that are the same on every engine, and with or without partitions."""
        rows, kinds = self._rows, self._raw.columns.values()
        if "float" not in kinds:
            return [without_load(column("_row"))]
        # Each engine spells a float in its own way, and a row's id is a hash of such spellings.
        floats = [name for name in self._data if rows.columns[name] == "float"]
        others = joined_key(rows.text(name) for name in self._data if name not in floats)
        return [sql("dq_md5($cells)", cells=others), *map(column, floats)]


def _without_faults(clean: Relation) -> dict[str, Sql]:
    return {name: column(name, "t") for name in clean.columns if name != "_faults"}


def _counted_in_each_file(keys: Sql) -> Sql:
    """The second of two equal rows in a file is a copy only of the second in another file."""
    counted = """SELECT _row, _key || ':' || CAST(ROW_NUMBER() OVER (
        PARTITION BY _key, SUBSTRING(_row, 1, STRPOS(_row, '-')) ORDER BY _row) AS TEXT) AS _key
        FROM $keys AS k"""
    return sql(counted, keys=keys)


def _by_key(clean: Relation, time: str, key: Mapping[str, bool]) -> Sql:
    """A row without a readable key or time takes no part: dropping it would hide its fault."""
    filled = {name: sql("$part IS NOT NULL", part=column(clean.name_of(name))) for name in key}
    known = [
        is_unreadable(clean.name_of(name)).not_() if is_optional else filled[name]
        for name, is_optional in key.items()
    ]
    known.append(any_of(filled.values()))
    if time != LOADED_AT:
        known.append(is_unreadable(clean.name_of(time)).not_())
    keys = {"_row": column("_row"), "_key": joined_key(map(clean.identity, key))}
    return select(keys, clean.source).where(all_of(known))


def _by_content(clean: Relation, data: Sequence[str], rule: Dedupe) -> Sql:
    """Rows with unreadable values take no part: their NULLs may stand for different texts."""
    ignored = {clean.name_of(name) for name in rule.ignore}
    compared = [name for name in data if name not in ignored]
    texts = [column(name) for name in compared if clean.columns[name] == "text"]
    typed = [_exact_text(clean, name) for name in compared if clean.columns[name] != "text"]
    # A row is folded in one go. `|s` separates and `|` is escaped, so no cell runs into the next.
    escaped = [sql("REPLACE($text, '|', '|p')", text=text) for text in texts]
    parts = {"_row": column("_row"), "_texts": _separated(escaped), "_typed": _separated(typed)}
    content = sql(
        "dq_md5(_typed || REPLACE(REPLACE($folded, ' |s', '|s'), '|s ', '|s'))",
        folded=folded(column("_texts")),
    )
    joined = select(parts, clean.source).where(sql("_faults = ''"))
    return select({"_row": column("_row"), "_key": content}, joined)


def _exact_text(clean: Relation, name: str) -> Sql:
    kind = clean.columns[name]
    if kind == "float":
        return sql("dq_float_identity($value)", value=column(name))
    return clean.text(name) if kind in ("timestamp", "other") else cast(column(name), "text")


def _separated(texts: Sequence[Sql]) -> Sql:
    parts: list[Sql | str] = [part for text in texts for part in ("|s", text)]
    pieces = (parts[at : at + _MOST_ARGUMENTS] for at in range(0, len(parts), _MOST_ARGUMENTS))
    return concat([*(sql("CONCAT($parts, '')", parts=piece) for piece in pieces), "|s"])
