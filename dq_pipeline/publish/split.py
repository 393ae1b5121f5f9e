"""Splits the final rows into published rows and quarantined rows."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from sqlglot import exp

from dq_pipeline.checks.built_in import UNPARSED_LINE
from dq_pipeline.checks.queries import lifted, reads_own_row_only, reads_own_table_only
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Context
from dq_pipeline.config.errors import DqError
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    cast,
    column,
    concat,
    left_join,
    named,
    select,
    sql,
    union_all,
)


@dataclass(frozen=True)
class Split:
    """Applies the quarantine rules.

    A rule that reads only its own row is applied to each row as the row is built. Table-wide
    rules are applied to the whole table first, which gives the list of `violations`.
    """

    final: Relation
    raw: Relation
    """What a rule at stage `raw` reads."""
    rules: Sequence[RowRule]
    context: Context
    slice_key: Callable[[RowRule], Sql | None]
    """Gives the SQL that tells apart the slices which a rule judges one by one."""

    @property
    def published_columns(self) -> Columns:
        origin = ("_file", "_line", "_faults")
        return {name: kind for name, kind in self.final.columns.items() if name not in origin}

    @property
    def quarantine_columns(self) -> Columns:
        origin: Columns = {"_file": "text", "_line": "integer"}
        return {**self.published_columns, **origin, "_reasons": "text", "_unparsed": "text"}

    @cached_property
    def reads_clock_or_other_tables(self) -> bool:
        """If so, the quarantined rows can change while the table does not."""
        return any(
            self._reads_clock(rule) or not reads_own_table_only(self._conditions[rule.name])
            for rule in self._table_wide
        )

    def is_by_row(self, rule: RowRule) -> bool:
        """Whether the rule's verdict on a row depends on nothing but that row."""
        return reads_own_row_only(self._conditions[rule.name]) and not self._reads_clock(rule)

    def violations(self) -> Sql | None:
        """A row for each table-wide rule that a row breaks; None if there is no such rule."""
        queries = []
        for rule in self._table_wide:
            rows, broken = self._rows_of(rule), self._conditions[rule.name]
            flagged = lifted(rows, {"_row": column("_row"), "_dq_breaks": broken})
            listed = {"_row": column("_row"), "rule": cast(rule.name, "text")}
            queries.append(select(listed, flagged).where(column("_dq_breaks")))
        return union_all(queries) if queries else None

    def rows_with_new_outcome(self, violations: Sql, quarantine: Sql) -> Sql:
        """The rows that have begun, or ceased, to break a table-wide rule."""
        before = [
            sql(
                "SELECT _row, $rule AS rule FROM $held AS q WHERE STRPOS(_reasons, $quoted) > 0",
                rule=cast(rule.name, "text"),
                quoted=json.dumps(rule.name),
                held=quarantine,
            )
            for rule in self._table_wide
        ]
        both = union_all([sql("SELECT _row, rule FROM $b AS b", b=violations), *before])
        once = "SELECT _row FROM $both AS b GROUP BY _row, rule HAVING COUNT(*) = 1"
        return sql(once, both=both)

    def with_reasons(self, rows: Relation, violations: Sql | None) -> Relation:
        """Add `_reasons` to final rows: a JSON list of the rules that each row breaks."""
        joined, entries = select(rows.all_columns("t"), rows.source), []
        wide = {rule.name for rule in self._table_wide}
        for at, rule in enumerate(self.rules):
            broken = self._conditions[rule.name]
            if rule.name in wide:
                of_rule, alias = "SELECT _row FROM $b AS b WHERE rule = $name", f"b{at}"
                same_row = column("_row", alias).eq(column("_row", "t"))
                left_join(joined, sql(of_rule, b=violations, name=rule.name), alias, same_row)
                joined.select(named(column("_row", alias), f"_dq_breaks_{at}"), copy=False)
                broken = sql("$found IS NOT NULL", found=column(f"_dq_breaks_{at}"))
            entry = "CASE WHEN $broken THEN $name ELSE '' END"
            entries.append(sql(entry, broken=broken, name=f", {json.dumps(rule.name)}"))
        reasons = sql("CAST('[' || SUBSTRING($names, 3) || ']' AS TEXT)", names=concat(entries))
        query = select(rows.all_columns() | {"_reasons": reasons}, joined if wide else rows.source)
        return Relation(rows.label, query, {**rows.columns, "_reasons": "text"})

    def published(self, rows: Relation) -> Sql:
        kept = select({name: column(name) for name in self.published_columns}, rows.source)
        return kept.where(sql("_reasons = '[]'"), copy=False)

    def quarantined(self, rows: Relation, unparsed: Relation | None) -> Sql:
        outputs = {name: column(name) for name in self.quarantine_columns}
        failing = select(outputs | {"_unparsed": cast(None, "text")}, rows.source)
        failing = failing.where(sql("_reasons <> '[]'"), copy=False)
        if unparsed is None:
            return failing
        lines = {name: cast(None, kind) for name, kind in self.quarantine_columns.items()}
        origin = ("_row", "_file", "_line", "_unparsed")
        lines |= {name: column(name) for name in origin}
        lines["_reasons"] = cast(json.dumps([UNPARSED_LINE]), "text")
        return union_all([failing, select(lines, unparsed.only(origin).source)])

    def held_whole(self, rows: Relation) -> Sql:
        """The rows of held deliveries, which get no fill, as `quarantine` has them."""
        outputs = {
            name: column(name) if name in rows.columns else cast(None, kind)
            for name, kind in self.quarantine_columns.items()
        }
        return select(outputs, rows.source)

    @cached_property
    def _conditions(self) -> dict[str, Sql]:
        return {rule.name: self._condition(rule, self.context) for rule in self.rules}

    @cached_property
    def _table_wide(self) -> list[RowRule]:
        return [rule for rule in self.rules if rule.stage == "raw" or not self.is_by_row(rule)]

    def _reads_clock(self, rule: RowRule) -> bool:
        later = replace(self.context, now=self.context.now + timedelta(days=1))
        return self._condition(rule, later) != self._conditions[rule.name]

    def _rows_of(self, rule: RowRule) -> Relation:
        return self.raw if rule.stage == "raw" else self.final

    def _condition(self, rule: RowRule, context: Context) -> Sql:
        # A window limits what is counted. Old rows that break a rule stay quarantined.
        scope = rule.scope(context.without_window(), self._rows_of(rule))
        try:
            broken = rule.broken(scope)
            if broken.find(exp.Window):
                broken = rule.broken(replace(scope, slice_key=self.slice_key(rule)))
            return sql("COALESCE($broken, FALSE)", broken=scope.within(broken))
        except DqError as error:
            raise DqError(f"Quarantine rule {rule.name} cannot run: {error}") from None


def before_split(published: Relation, quarantine: Sql) -> Relation:
    """All rows with their final values, from the two tables that they were split into."""
    quarantined = published.over(quarantine).query().where(sql("_unparsed IS NULL"))
    return published.over(union_all([published.query(), quarantined]))
