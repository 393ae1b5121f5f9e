"""The clean step as one query that runs without dq.

`clean` joins a table of spellings that Python has read. An exported view has no such table, so it
shares the column layout and the casts with `clean`, and reads only plain spellings.
"""

import re
from collections import Counter
from collections.abc import Mapping

from sqlglot import exp

from dq_pipeline.clean.cells import fault_mark
from dq_pipeline.clean.corrections import correction_records, read_corrections
from dq_pipeline.clean.layout import Field, lay_out
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.times import UTC_NAMES, literal_zone
from dq_pipeline.config.names import fold
from dq_pipeline.interop.plan import ExportPlan, Types
from dq_pipeline.sources.base import Raw
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
    cast,
    column,
    concat,
    is_in,
    literal,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import (
    as_folded,
    cast_if_plain,
    cast_plain,
    folded,
    matches,
    trimmed,
)

_PIPELINE = {"name", "description", "owner", "schema_name", "dialect", "window", "schedule"}
_CLEANING = {"source", "key", "corrections", "timezone", "columns", "checks"}
_COLUMN = {"description", "type", "also_named", "values", "aliases", "missing", "trim", "format"}
_CURRENT = {
    "replace": "$version = MAX($version) OVER (PARTITION BY _file)",
    "snapshot": """$name = MAX($name) OVER ()
        AND $version = MAX($version) OVER (PARTITION BY _file)""",
}
_DIGITS = 20
_BOOLEANS = {"true": ("true", "t", "yes", "y", "1"), "false": ("false", "f", "no", "n", "0")}
_CODES = {"%Y": "([0-9]{4})", **dict.fromkeys(("%m", "%d", "%H", "%M", "%S"), "([0-9]{2})")}


def clean_query(plan: ExportPlan, landing: exp.Table | None = None) -> Relation:
    """The clean rows, read from the source table, or else `landing`, or else dq's raw table."""
    pipeline = plan.pipeline
    plan.leave_out_others("", pipeline, _PIPELINE | _CLEANING)
    for name, rules in pipeline.columns.items():
        plan.leave_out_others(f"{name}.", rules, _COLUMN | {"decimal", "optional", "checks"})
    raw, fields = layout(plan, landing)
    texts = {f.name: _respelt(plan, f, f.prepared(raw)) for f in fields}
    typed = {f.name: _typed(plan, f) for f in fields}
    faults = {
        f.name: sql(
            "$text IS NOT NULL AND $value IS NULL", text=column(f.name), value=typed[f.name]
        )
        for f in fields
        if f.reader and f.type != "text"
    }
    flags = {name: f"_dq_fault_{at}" for at, name in enumerate(faults)}
    parsed = select(typed | {flags[n]: faults[n] for n in flags}, select(texts, raw.rows.source))
    values, marks = {}, []
    corrections = _corrections(plan, fields)
    for name in typed:
        fixes = corrections.get(name, [])
        values[name] = _case(fixes, column(name))
        if name in flags:
            fault = _case([(row, exp.false()) for row, _ in fixes], column(flags[name]))
            mark = fault_mark(name)
            marks.append(sql("CASE WHEN $fault THEN $mark ELSE '' END", fault=fault, mark=mark))
    query = select(values | {"_faults": cast(concat(marks), "text")}, parsed)
    return Relation(pipeline.name, query, _types(plan, fields))


def clean_columns(plan: ExportPlan) -> Types:
    return _types(plan, layout(plan)[1])


def _types(plan: ExportPlan, fields: list[Field]) -> Types:
    types = Types({field.name: field.type for field in fields}, _faults="text")
    types.unknown = frozenset(
        f.name
        for f in fields
        if f.name in plan.source_columns.unknown and not _is_read_as_text(plan, f.name)
    )
    return types


def _is_read_as_text(plan: ExportPlan, name: str) -> bool:
    """Whether a column of unknown type is cleaned, for which it is read as text."""
    rules = plan.pipeline.columns.get(name)
    return bool(plan.pipeline.source.missing or (rules and rules.changes_values))


def layout(plan: ExportPlan, landing: exp.Table | None = None) -> tuple[Raw, list[Field]]:
    """The current source rows, and the fields that cleaning makes of their columns."""
    pipeline, columns = plan.pipeline, plan.source_columns
    outputs = {
        name: cast(column(name), "text")
        if name in columns.unknown and _is_read_as_text(plan, name)
        else column(name)
        for name in columns
    }
    if pipeline.source.table:
        rows = select(outputs, plan.named_table(pipeline.source.table).source)
    else:
        rows = select(outputs, landing or plan.table(f"raw_{pipeline.name}"))
        if current := _CURRENT.get(pipeline.source.mode):
            version = column("_modified_at" if landing else "_loaded_at")
            rows = rows.qualify(sql(current, version=version, name=_by_number(column("_file"))))
        if not landing:
            rows = rows.where(sql("_unparsed IS NULL"))
            if plan.loads_set_aside:
                rows = rows.where(exp.not_(is_in(column("_load"), plan.loads_set_aside)))
    raw = Raw(list(columns), Relation(pipeline.name, rows, dict(columns.items())))
    return raw, lay_out(pipeline, raw, plan.references, pipeline.may_be_missing, plan.placeholders)


def _by_number(name: Sql) -> Sql:
    """The name with its numbers padded alike, so that export_9 comes before export_10."""
    replaced = "dq_replace_all($text, $regex, $by)"
    padded = sql(replaced, text=name, regex="([0-9]+)", by="0" * _DIGITS + r"\1")
    cut = sql(replaced, text=padded, regex=f"0*([0-9]{{{_DIGITS}}})([^0-9]|$)", by=r"\1\2")
    return concat([cut, name])


def _case(cases: list[tuple[Sql, Sql]], otherwise: Sql, of: Sql | None = None) -> Sql:
    branches = [exp.If(this=when.copy(), true=then.copy()) for when, then in cases]
    return exp.Case(this=of, ifs=branches, default=otherwise.copy()) if cases else otherwise


def _respelt(plan: ExportPlan, field: Field, text: Sql) -> Sql:
    if not field.reader:
        return text
    value = text if field.type == "text" else trimmed(text)
    if reference := field.reader.reference:
        value = _matched(reference, text, value)
        if reference.within and len(set(map(fold, reference.values))) < len(reference.values):
            plan.leave_out(f"{field.name}.values.within", "it does not choose among look-alikes")
    return sql("CASE WHEN $bare <> '' THEN $value END", bare=trimmed(text), value=value)


def _matched(reference: Reference, text: Sql, otherwise: Sql) -> Sql:
    alike = Counter(map(fold, reference.values))
    meanings = {fold(alias): value for alias, value in reference.aliases.items()}
    meanings |= {fold(value): value for value in reference.values if alike[fold(value)] == 1}
    cases = [(literal(as_folded(key)), literal(value)) for key, value in meanings.items()]
    # SQL folds only some scripts, and look-alikes must be typed exactly.
    exact = is_in(trimmed(text), reference.values)
    return _case([(exact, trimmed(text))], _case(cases, otherwise, folded(text)))


def _typed(plan: ExportPlan, field: Field) -> Sql:
    text = column(field.name)
    if not field.reader or field.type in ("text", "other"):
        return text
    if field.type == "boolean":
        word = sql("LOWER($text)", text=text)
        cases = [(is_in(word, words), sql(truth)) for truth, words in _BOOLEANS.items()]
        return _case(cases, cast(None, "boolean"))
    plan.leave_out(
        f"odd spellings of {field.name}",
        f"any but a plain {field.type} becomes NULL, and is marked in _faults",
    )
    if field.type == "timestamp" and plan.pipeline.timezone != "UTC":
        reason = "the engine places a time that is skipped or repeated"
        plan.leave_out(f"clock changes in {field.name}", reason)
    if field.rules.decimal == ",":
        with_comma = matches(text, "-?[0-9]+(,[0-9]+)?")
        text = sql("CASE WHEN $fits THEN REPLACE($text, ',', '.') END", fits=with_comma, text=text)
    elif field.rules.format:
        first, *others = (_in_iso(plan, field, way, text) for way in field.rules.formats)
        text = sql("COALESCE($first, $others)", first=first, others=others) if others else first
    elif field.type == "timestamp":
        ending = "CASE LENGTH($text) WHEN 10 THEN ' 00:00:00' WHEN 16 THEN ':00' ELSE '' END"
        text = concat([text, sql(ending, text=text)])
    return cast_if_plain(text, field.type, plan.pipeline.timezone)


def _in_iso(plan: ExportPlan, field: Field, written: str, text: Sql) -> Sql:
    """Rearrange a time in the column's `format` into ISO order."""
    parts = re.findall("%.|.", written)
    codes = [part for part in parts if part.startswith("%")]
    zone = literal_zone(written) if field.type == "timestamp" else None
    ending = "Z" if zone and zone.upper() in UTC_NAMES else zone or ""
    has_am_pm = re.search("(?<!%)[AaPp][Mm]", written)
    if not {"%Y", "%m", "%d"} <= set(codes) <= set(_CODES) or ending[1:2].isalpha() or has_am_pm:
        reason = f"only {', '.join(_CODES)} can be read, so all its values become NULL"
        plan.leave_out(f"{field.name}.format", reason)
        return cast(None, "text")
    regex = "".join(_CODES.get(part) or re.sub(r"([^\w /:-])", r"\\\1", part) for part in parts)
    iso = "%Y-%m-%d" if field.type == "date" else f"%Y-%m-%d %H:%M:%S{ending}"
    groups = re.sub("%.", lambda c: f"\\{codes.index(c[0]) + 1}" if c[0] in codes else "00", iso)
    return sql(
        "CASE WHEN $fits THEN dq_replace_all($text, $regex, $groups) END",
        fits=matches(text, regex),
        text=text,
        regex=regex,
        groups=groups,
    )


def _corrections(plan: ExportPlan, fields: list[Field]) -> Mapping[str, list[tuple[Sql, Sql]]]:
    """The current corrections by column, each as a condition on the row and the new value."""
    by_name = {field.name: field for field in fields}
    by_column: dict[str, list[tuple[Sql, Sql]]] = {}

    def typed(text: str | None, field: Field) -> Sql:
        assert field.type != "other"
        if text is None:
            return cast(None, field.type)
        return cast_plain(literal(text), field.type, plan.pipeline.timezone)

    with plan.or_leave_out("corrections"):
        if records := correction_records(plan.pipeline):
            corrections = read_corrections(plan.pipeline, records, fields)
            for line, problem in corrections.problems:
                plan.leave_out("a correction", f"{corrections.file}:{line}: {problem}")
            for entry in reversed(corrections.entries):
                key = zip(corrections.key, entry.key, strict=True)
                row = all_of(column(part.name).eq(typed(text, part)) for part, text in key)
                value = typed(entry.value, by_name[entry.column_name])
                by_column.setdefault(entry.column_name, []).append((row, value))
    return by_column
