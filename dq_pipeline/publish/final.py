"""Final values: clean rows with their accepted fills and defaults."""

from collections.abc import Mapping, Sequence

from dq_pipeline.clean.cells import CellChange, Cells, Join, changed_cells
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.clean.repairs.compute import BY_MODELS, Formulas, has_source
from dq_pipeline.fill.defaults import group_defaults, is_by_group
from dq_pipeline.models.proposals import AI_FILLS, SUBJECT
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    all_of,
    any_of,
    column,
    is_in,
    left_join,
    literal,
    select,
    sql,
)

MODEL_SOURCE = {"blank": "ai_fill", "spelling": "ai_mapped"}
_EVIDENCE: Columns = {"model": "text", "prompt_hash": "text", "judge_score": "float"}


def final_rows(
    store: Store,
    clean: Relation,
    targets: Sequence[RepairTarget],
    defaults: Mapping[str, str],
    formulas: Formulas,
) -> Relation:
    cells = Cells(clean)
    spellings, blanks = ([g for g in targets if g.kind == kind] for kind in ("spelling", "blank"))
    cells = cells.apply(
        "mapping", (_by_model(store, g, cells.rows, f"f{at}") for at, g in enumerate(spellings))
    )
    cells = cells.apply(
        "fill", (_by_model(store, g, cells.rows, f"f{at}") for at, g in enumerate(blanks))
    )
    last_resorts = (
        _default(store, target, cells.rows, defaults[target.name], at)
        for at, target in enumerate(blanks)
        if target.name in defaults
    )
    cells = cells.apply("default", last_resorts)
    filled = [target.name for target in targets]
    rows = formulas.again(store.warehouse, cells, filled, (*BY_MODELS, "default", "computed")).rows
    # A column's evidence stands beside its `_source`.
    beside = {f"{g.name}_source": [f"{g.name}_{part}" for part in _EVIDENCE] for g in targets}
    names = [name for first in clean.columns for name in (first, *beside.get(first, ()))]
    ordered = Relation(clean.label, rows.source, {name: rows.columns[name] for name in names})
    return ordered.over(ordered.query())


def _by_model(store: Store, target: RepairTarget, rows: Relation, alias: str) -> CellChange:
    accepted = store.query(AI_FILLS).where(sql("verdict = 'accepted'"))
    value = target.typed(column("value", alias), rows.columns[target.name])
    return CellChange(
        target.name,
        when=sql("$value IS NOT NULL", value=value),
        after=value,
        source=MODEL_SOURCE[target.kind],
        joins=[Join(accepted, alias, _open_cell_matches(target, rows, alias))],
        provenance={part: (column(part, alias), kind) for part, kind in _EVIDENCE.items()},
    )


def _default(
    store: Store, target: RepairTarget, rows: Relation, written: str, at: int
) -> CellChange:
    """A blank for which a model may yet give a value stays empty."""
    joins = [Join(_waiting(store), f"w{at}", _open_cell_matches(target, rows, f"w{at}"))]
    answer = literal(written)
    if is_by_group(target, rows):
        joins.append(group_defaults(store, target, rows, f"g{at}"))
        answer = column("value", f"g{at}")
    value = target.typed(answer, rows.columns[target.name])
    when = sql("$waits IS NULL AND $value IS NOT NULL", waits=column("kind", f"w{at}"), value=value)
    return CellChange(target.name, target.where_filled(when, rows), value, "default", joins=joins)


def _open_cell_matches(target: RepairTarget, rows: Relation, alias: str) -> Sql:
    return all_of([target.is_open(rows, "t"), target.matches(rows, "t", alias)])


def _waiting(store: Store) -> Sql:
    unanswered = sql("verdict IN ('pending', 'unjudged', 'uncertified')")
    subject = {name: column(name) for name in SUBJECT}
    return select(subject, store.table(AI_FILLS.name)).where(unanswered).distinct()


def fill_changes(
    store: Store, rows: Relation, targets: Sequence[RepairTarget], formulas: Formulas
) -> list[Sql]:
    """Read the changes back from the final rows, which costs less than joining the fills again."""
    queries: list[Sql] = []
    for target in targets:
        source, reason = column(f"{target.name}_source", "t"), column(f"{target.name}_model", "t")
        joins = [group_defaults(store, target, rows, "g")] if is_by_group(target, rows) else []
        query = changed_cells(
            rows.source,
            column_name=target.name,
            before=target.input_text(rows, "t") if target.kind == "spelling" else None,
            after=rows.text(target.name, "t"),
            source=source,
            reason=sql("COALESCE($model, g.reason)", model=reason) if joins else reason,
        )
        for join in joins:
            left_join(query, *join)
        sources = [MODEL_SOURCE[target.kind], *(["default"] if target.kind == "blank" else ())]
        queries.append(query.where(is_in(source, sources)))
    for name, inputs in formulas.following([target.name for target in targets]).items():
        source, after = column(f"{name}_source", "t"), rows.text(name, "t")
        written = formulas.settings.columns[name].compute
        query = changed_cells(
            rows.source, column_name=name, before=None, after=after, source=source, reason=written
        )
        by_default = all_of([has_source([name], ["computed"]), has_source(inputs, ["default"])])
        queries.append(query.where(any_of([has_source([name], ["ai_computed"]), by_default])))
    return queries
