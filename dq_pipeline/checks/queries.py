"""Turning the figures of several checks into one query."""

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import Relation, Sql, column, select, sql


def lifted(relation: Relation, outputs: Mapping[str, Sql]) -> exp.Select:
    """Select `outputs`, computing their windows and subqueries a level below.

    No engine allows a window inside an aggregate, a WHERE clause or another window.
    """
    below: dict[Sql, str] = {}
    raised = {}
    for name, output in outputs.items():
        holder = exp.Paren(this=output.copy())
        for node in [node for node in holder.dfs(prune=_is_lifted) if _is_lifted(node)]:
            node.replace(column(below.setdefault(node.copy(), f"_dq_lifted_{len(below)}")))
        raised[name] = holder.this
    if not below:
        return select(raised, relation.source)
    inner = relation.all_columns() | {name: node for node, name in below.items()}
    return select(raised, select(inner, relation.source))


def _is_lifted(node: Sql) -> bool:
    has_query = isinstance(node, exp.In) and bool(node.args.get("query"))
    return has_query or isinstance(node, exp.Window | exp.Exists | exp.Subquery)


def reads_own_row_only(tree: Sql) -> bool:
    """False if the SQL reads other rows, a random value, or a clock that is still running."""
    return not any(_is_lifted(node) or _is_volatile(node) for node in tree.walk())


def reads_own_table_only(tree: Sql) -> bool:
    """As `reads_own_row_only`, but windows over the table's other rows are allowed."""
    others = (node for node in tree.walk() if _is_lifted(node) or _is_volatile(node))
    return all(isinstance(node, exp.Window) for node in others)


def _is_volatile(node: Sql) -> bool:
    """A function unknown to sqlglot counts as volatile: it may be a macro that reads a table."""
    if isinstance(node, exp.Anonymous):
        return not node.name.startswith("dq_")
    return node.key.startswith(("current", "localtime", "utc", "sys", "rand", "uuid", "uniform"))


def aggregate(relation: Relation, groups: Sequence[Sql], figures: Sequence[Sql]) -> exp.Select:
    """Build a query with one row per group: the group's keys, then the figures."""
    outputs = {f"_dq_figure_{at}": output for at, output in enumerate((*groups, *figures))}
    query = lifted(relation, outputs)
    positions = [exp.Literal.number(at + 1) for at in range(len(groups))]
    return query.group_by(*positions, copy=False) if groups else query


def rows_where(relation: Relation, condition: Sql, names: Iterable[str]) -> exp.Select:
    shown = {name: column(name) for name in names}
    if not any(map(_is_lifted, condition.walk())):
        return select(shown, relation.source).where(condition)
    flagged = lifted(relation, relation.all_columns() | {"_dq_chosen": condition})
    return select(shown, flagged).where(column("_dq_chosen"), copy=False)


def names_in(condition: Sql) -> list[str]:
    """Return the columns that the condition may need: `address.zip` needs `address`."""
    return [part.name for read in condition.find_all(exp.Column) for part in read.parts]


def count_where(relation: Relation, condition: Sql | None) -> Sql:
    if condition is not None and any(map(_is_lifted, condition.walk())):
        flagged = lifted(relation, {"_dq_chosen": condition})
        return sql("SELECT COUNT(*) FROM $flagged AS t WHERE _dq_chosen", flagged=flagged)
    if condition is None:
        return sql("SELECT COUNT(*) FROM $rows AS t", rows=relation.only(()).source)
    rows = relation.only(names_in(condition)).source
    return sql("SELECT COUNT(*) FROM $rows AS t WHERE $condition", rows=rows, condition=condition)


def count_by_value(relation: Relation, name: str, condition: Sql) -> Sql:
    """`count_where` for a condition on one column, tested once for each distinct value."""
    # In a WHERE clause the condition would be pushed below the grouping again.
    return sql(
        """SELECT SUM(CASE WHEN $condition THEN _dq_copies END)
        FROM (SELECT $value, COUNT(*) AS _dq_copies FROM $rows AS t GROUP BY 1) AS t""",
        condition=condition,
        value=column(name),
        rows=relation.only([name]).source,
    )


def worth_counting_by_value(
    warehouse: Warehouse, relation: Relation, name: str, condition: Sql
) -> bool:
    """True if the condition is costly, reads only this column, and the first rows repeat."""
    if any(map(_is_lifted, condition.walk())) or not condition.find(exp.Anonymous, exp.Trim):
        return False
    if set(names_in(condition)) != {name}:
        return False
    sample = sql(
        """SELECT COUNT(DISTINCT $value) * 2 < COUNT(*)
        FROM (SELECT $value FROM $rows AS t LIMIT 8000) AS t""",
        value=column(name),
        rows=relation.only([name]).source,
    )
    return bool(warehouse.value(sample))
