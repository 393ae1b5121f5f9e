"""SQL from a pipeline file: one expression or query that cannot write."""

from collections.abc import Iterator
from functools import cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from dq_pipeline.config.names import find_name
from dq_pipeline.warehouse.sql import Relation, Sql, identifier

MAX_LENGTH = 50_000
_STATEMENTS = (
    *(exp.DML, exp.DDL, exp.Command, exp.Into, exp.Drop, exp.Alter, exp.Set, exp.Pragma, exp.Use),
    *(exp.Lock, exp.TruncateTable, exp.Transaction, exp.Commit, exp.Rollback, exp.NextValueFor),
)
_SIDE_EFFECTS = ("nextval", "setval", "setseed", "write_log", "system$", "dq_")
_CLOCK_OR_CHANCE = (
    *("current", "localtime", "now", "today", "get_current", "getdate", "sysdate", "systimestamp"),
    *("utc", "transaction_time", "statement_time", "clock_time", "timeofday"),
    *("rand", "uuid", "gen_random", "uniform", "zipf", "seq1", "seq2", "seq4", "seq8"),
)


def expression(text: str, dialect: str) -> Sql:
    tree = _read_only(text, dialect).copy()
    if not isinstance(tree, exp.Condition | exp.Subquery):
        raise ValueError("expected one SQL expression, such as `amount > 0`")
    return tree


def row_expression(text: str, dialect: str) -> Sql:
    """Parse an expression that always gives the same value for the same row."""
    tree = expression(text, dialect)
    for node in tree.walk():
        called = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
        is_age_now = called == "age" and len(node.expressions) == 1
        if called.startswith(_CLOCK_OR_CHANCE) or is_age_now:
            raise ValueError("it cannot use the clock or chance, or each run would change it")
        if isinstance(node, exp.Window | exp.AggFunc | exp.Query | exp.Star | exp.Explode):
            raise ValueError(
                "it takes one row's cells and gives one value, so it cannot hold a window, an "
                "aggregate or a subquery. See `lookup`, and `default` with `by`."
            )
    return tree


def query(text: str, dialect: str) -> Sql:
    tree = _read_only(text, dialect).copy()
    if not isinstance(tree, exp.Query):
        raise ValueError("expected one SELECT query")
    return tree


def tables_in(tree: Sql) -> list[tuple[exp.Table, str]]:
    """Each table that the SQL reads, with its name as written. CTEs do not count."""
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    named = (table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier))
    written = ((table, ".".join(part.name for part in table.parts)) for table in named)
    return [(table, name) for table, name in written if name.lower() not in ctes]


def table_names(tree: Sql) -> list[str]:
    """The stored tables that the SQL reads. `this` and `raw` stand for the pipeline's own rows."""
    return [name for _, name in tables_in(tree) if name.lower() not in ("this", "raw")]


@cache
def _read_only(text: str, dialect: str) -> Sql:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"SQL is limited to {MAX_LENGTH:,} characters")
    try:
        parsed = sqlglot.parse(text, read=dialect)
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        raise ValueError(f"not valid SQL near '{first.get('highlight', text[:40])}'") from None
    except (SqlglotError, RecursionError, IndexError, AttributeError, TypeError):
        raise ValueError("not valid SQL: check its quotes and brackets") from None
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise ValueError("expected exactly one SQL expression or query")
    for node in trees[0].walk():
        node.comments = None
        if refusal := _refusal(node):
            raise ValueError(f"SQL may only read tables, but this has {refusal}")
    return trees[0]


def _refusal(node: Sql) -> str | None:
    if isinstance(node, _STATEMENTS):
        return node.key.upper()
    if isinstance(node, exp.CTE) and not isinstance(node.this, exp.Query | exp.Values | exp.Pivot):
        return str(node.this.key).upper()
    if isinstance(node, exp.Anonymous) and node.name.lower().startswith(_SIDE_EFFECTS):
        return f"{node.name}()"
    if isinstance(node, exp.Column) and node.table and node.name.lower() == "nextval":
        return "NEXTVAL"
    if isinstance(node, exp.TableFromRows) or (
        isinstance(node, exp.Table | exp.Lateral)
        and not isinstance(node.this, exp.Identifier | exp.GenerateSeries | exp.Unnest | exp.Query)
    ):
        return "a table function"
    return None


THIS_COLUMN = "this_column"
_ROW = "t"
"""What every query of a check calls the checked table."""


def over_row(tree: Sql, rows: Relation) -> Sql:
    """The tree with the row's columns under their stored names. `this.id` is the row's `id`."""
    holder = exp.Paren(this=tree)
    _free_the_alias(holder)
    for use, is_nested in list(_row_columns(holder)):
        first, *fields = use.parts[1:] if is_nested else use.parts
        # Before the column's name there may be a table's. After it come the fields of a struct.
        while fields and not find_name(first.name, rows.columns):
            first, *fields = fields
        stored = identifier(rows.name_of(first.name))
        head, *rest = [identifier(_ROW), stored, *fields] if is_nested else [stored, *fields]
        path: Sql = exp.Column(this=rest.pop(0), table=head) if rest else exp.Column(this=head)
        for field in rest:
            path = exp.Dot(this=path, expression=field.copy())
        use.replace(path)
    bound: Sql = holder.this.pop()
    return bound


def uses_of_this_column(tree: Sql) -> list[exp.Column]:
    return [use for use in tree.find_all(exp.Column) if use.name.lower() == THIS_COLUMN]


def with_this_column(tree: Sql, name: str, rows: Relation) -> Sql:
    """Replace `this_column` with `this.<name>`, which no table of a subquery can capture."""
    for use in uses_of_this_column(tree):
        use.set("this", identifier(rows.name_of(name)))
        if not use.table:
            use.set("table", identifier("this"))
    return tree


def names_read(tree: Sql) -> Iterator[str]:
    """The row's columns that the SQL names, as far as can be told without the table."""
    for use, _ in _row_columns(tree):
        name = next((part.name for part in use.parts if part.name.lower() != "this"), use.name)
        if name.lower() != THIS_COLUMN:
            yield name


def _row_columns(tree: Sql) -> Iterator[tuple[exp.Column, bool]]:
    """Each use of a row's column, and whether it is in a subquery, where it needs `this.`."""
    for use in tree.find_all(exp.Column):
        if not isinstance(use.this, exp.Identifier):
            continue
        first, above = use.parts[0].name.lower(), list(_ancestors(use))
        if not any(isinstance(node, exp.Select) for node in above):
            if first not in _variables(above):
                yield use, False
        elif use.table and first == "this" and not any(_sources(node, "this") for node in above):
            yield use, True


def _ancestors(node: Sql) -> Iterator[Sql]:
    while node.parent is not None:
        yield (node := node.parent)


def _variables(nodes: list[Sql]) -> set[str]:
    """The `x` of `[x FOR x IN tags]`."""
    loops = (node for node in nodes if isinstance(node, exp.Comprehension))
    named = (loop.args.get(part) for loop in loops for part in ("expression", "position"))
    return {variable.name.lower() for variable in named if variable}


def _sources(node: Sql, name: str) -> list[Sql]:
    """The sources of a query that go by this name."""
    if not isinstance(node, exp.Select):
        return []
    clauses = (node.args.get("from_"), *(node.args.get("joins") or ()))
    return [
        clause.this for clause in clauses if clause and clause.this.alias_or_name.lower() == name
    ]


def _free_the_alias(tree: Sql) -> None:
    """Rename a subquery's own alias `t`, which would hide the checked row from the subquery."""
    if not any(is_nested for _, is_nested in _row_columns(tree)):
        return
    for use in tree.find_all(exp.Column):
        if use.table.lower() == _ROW and any(_sources(node, _ROW) for node in _ancestors(use)):
            use.set("table", identifier(f"dq_own_{_ROW}"))
    for query in tree.find_all(exp.Select):
        for source in _sources(query, _ROW):
            alias = source.args.get("alias") or exp.TableAlias()
            alias.set("this", identifier(f"dq_own_{_ROW}"))
            source.set("alias", alias)
