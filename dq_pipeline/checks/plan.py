"""Turning the figures of several checks into one query."""

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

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
            node.replace(column(below.setdefault(node.copy(), f"_lifted_{len(below)}")))
        raised[name] = holder.this
    if not below:
        return select(raised, relation.source)
    inner = relation.all_columns() | {name: node for node, name in below.items()}
    return select(raised, select(inner, relation.source))


def _is_lifted(node: Sql) -> bool:
    has_query = isinstance(node, exp.In) and bool(node.args.get("query"))
    return has_query or isinstance(node, exp.Window | exp.Exists | exp.Subquery)


def aggregate(relation: Relation, groups: Sequence[Sql], figures: Sequence[Sql]) -> exp.Select:
    """One row per group: its keys, then the figures."""
    outputs = {f"_figure_{at}": one for at, one in enumerate((*groups, *figures))}
    query = lifted(relation, outputs)
    positions = [exp.Literal.number(at + 1) for at in range(len(groups))]
    return query.group_by(*positions, copy=False) if groups else query


def rows_where(relation: Relation, condition: Sql, names: Iterable[str]) -> exp.Select:
    shown = {name: column(name) for name in names}
    if not any(map(_is_lifted, condition.walk())):
        return select(shown, relation.source).where(condition)
    flagged = lifted(relation, relation.all_columns() | {"_chosen": condition})
    return select(shown, flagged).where(column("_chosen"), copy=False)


def count_where(relation: Relation, condition: Sql | None) -> Sql:
    count = {"n": sql("COUNT(*)")}
    if condition is None:
        return select(count, relation.source)
    if not any(map(_is_lifted, condition.walk())):
        return select(count, relation.source).where(condition)
    return select(count, lifted(relation, {"_chosen": condition})).where(column("_chosen"))
