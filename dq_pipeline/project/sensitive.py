"""Passing `sensitive` from a pipeline's tables to the pipelines that read them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from sqlglot import exp

from dq_pipeline.clean.cells import CHANGES
from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.clean.settings import Lookup, ValueList
from dq_pipeline.config.names import name_key
from dq_pipeline.project.lineage import own_tables
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.publish.record import QUARANTINE
from dq_pipeline.warehouse import user_sql

_ByTable = Mapping[str, Collection[str]]
"""The `name_key`s of each table's sensitive columns, by the table's name in lower case."""
_CELLS_OF_CHANGES = {"before", "after", "reason"}
_KEY = re.compile(r"""( *)["']?([^"':#]+)["']?:""")
_MARK = re.compile(r"""^[^#]*\bsensitive["']?: *["']?(true|yes|on)\b""", re.IGNORECASE)


def pass_on_sensitive(
    pipelines: Mapping[str, Pipeline], of_others: _ByTable, schema_of: Callable[[Pipeline], str]
) -> None:
    """Mark the columns that pipelines take from sensitive ones, down chains and round cycles."""
    tables, known = own_tables(pipelines), dict(of_others)
    for owner in pipelines.values():  # A reader may also write the schema that the target gives.
        own = own_tables({owner.name: owner})
        if clean := own.get(owner.name.lower()):
            own |= dict.fromkeys((QUARANTINE, DUPLICATES), clean)
        for schema in filter(None, (owner.schema_name, schema_of(owner))):
            tables |= {f"{schema.lower()}.{name}": own[name] for name in own if "." not in name}
    before = None
    while known != before:
        before = dict(known)
        for written, (owner, place, name) in tables.items():
            seen = _in_views(owner, known)[name.lower()] if place.view else _in_tables(owner)
            known[written] = {*known.get(written, ()), *seen}
        for owner in filter(_in_tables, pipelines.values()):
            for schema in filter(None, (owner.schema_name, schema_of(owner))):
                known[f"{schema.lower()}.{CHANGES.name}"] = _CELLS_OF_CHANGES
        for reader in pipelines.values():
            reader.inherit_sensitive(_taken(reader, known))


def marked_in_text(path: Path) -> set[str]:
    """The columns that a file marks, which stay sensitive while a mistake keeps it from loading."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return set()
    marked, above = set[str](), dict[int, str]()
    for line in lines:
        if key := _KEY.match(line):
            above = {indent: name for indent, name in above.items() if indent < len(key[1])}
            above[len(key[1])] = key[2]
        if _MARK.match(line):
            # In flow style the column is named on the mark's own line.
            marked.update(list(above.values())[1:2], re.findall(r"""(\w[\w ]*)["']?: *\{""", line))
    return set(map(name_key, marked)) - {"columns", "sensitive"}


def _in_tables(pipeline: Pipeline) -> set[str]:
    listed = (pipeline.columns.get(name) for name in pipeline.sensitive)
    headers = (header for rules in listed if rules for header in rules.also_named)
    return set(map(name_key, (*pipeline.sensitive, *headers)))


def _in_views(pipeline: Pipeline, known: _ByTable) -> _ByTable:
    seen = {**known, "this": _in_tables(pipeline)}
    for name, view in pipeline.views.items():
        seen[name.lower()] = _in_query(view.query, pipeline.dialect, seen)
    return seen


def _taken(reader: Pipeline, known: _ByTable) -> Iterator[str]:
    source = reader.source
    if source.query:
        yield from _in_query(source.query, source.dialect, known)
    yield from known.get((source.table or "").lower(), ())
    for name, rules in reader.columns.items():
        origins: list[Lookup | ValueList] = [*rules.lookups]
        origins += [rules.values] if isinstance(rules.values, ValueList) else []
        for origin in origins:
            if name_key(origin.column or name) in known.get((origin.table or "").lower(), ()):
                yield name


def _in_query(query: str, dialect: str, known: _ByTable) -> set[str]:
    """The sensitive columns of the tables that a query reads, and each name that it gives them."""
    if not any(known.values()):
        return set()
    tree = user_sql.query(query, dialect)
    tables = (table.lower() for _, table in user_sql.tables_in(tree))
    names = {name for table in tables for name in known.get(table, ())}
    while names and (new := set(map(name_key, _renamings(tree, names, dialect))) - names):
        names |= new
    return names


def _renamings(tree: exp.Expr, names: Collection[str], dialect: str) -> Iterator[str]:
    tables = {name_key(part.name) for part in tree.find_all(exp.Table, exp.TableAlias)}

    def is_whole_row(part: exp.Expr) -> bool:
        """As in `TO_JSON(t)` or `CONCAT(*COLUMNS(*))`."""
        if isinstance(part, exp.Column):
            return part.is_star or (not part.table and name_key(part.name) in tables)
        return isinstance(part, exp.Star | exp.Columns)

    def is_passed_on(part: exp.Expr) -> bool:
        """A star that is selected as it is keeps its columns' names."""
        whole = part.parent if isinstance(part.parent, exp.Column) else part
        return whole.is_star and isinstance(whole.parent, exp.Select)

    def shows(output: exp.Expr) -> bool:
        parts = output.walk(prune=lambda part: isinstance(part, exp.Count))
        return any(
            (isinstance(part, exp.Column | exp.Var) and name_key(part.name) in names)
            or (is_whole_row(part) and not is_passed_on(part))
            for part in parts
        )

    for query in tree.find_all(exp.Select):
        for output in filter(shows, query.selects):
            yield output.output_name or output.sql(dialect)
    yield from (alias.alias for alias in tree.find_all(exp.Alias) if shows(alias))
    # These two name columns by position.
    for union in tree.find_all(exp.SetOperation):
        pairs = zip(union.left.selects, union.right.selects, strict=False)
        yield from (left.output_name for left, right in pairs if left.output_name and shows(right))
        if union.right.is_star and not union.args.get("by_name"):  # Any place may be sensitive.
            yield from filter(None, (left.output_name for left in union.left.selects))
    for pivot in tree.find_all(exp.Pivot):
        if pivot.args.get("unpivot"):  # Its cells go to `value`, or to a column that it names.
            into = pivot.args.get("into")
            named = pivot.expressions if pivot.this is None else into.expressions if into else ()
            yield from [n.name for part in named for n in part.find_all(exp.Identifier)] or [
                "value"
            ]
    for alias in tree.find_all(exp.TableAlias):
        yield from (column.name for column in alias.columns)
