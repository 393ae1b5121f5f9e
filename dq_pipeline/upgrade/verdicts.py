"""Before format 3, a judge that learns could accept values that miss its `precision`."""

from dq_pipeline.audit.draws import audit_labels, current_audits
from dq_pipeline.fill.training import TRAINING_ROWS, known_rows
from dq_pipeline.models.base import Case, Task
from dq_pipeline.models.builtin import BuiltinSettings, Precedents
from dq_pipeline.models.cache import VERDICTS, Verdict
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.target import Target
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, has_key_in, is_in, sql


def forget_lax_verdicts(store: Store, pipeline: Pipeline, target: Target) -> None:
    """The next run judges these open texts again. An audit speaks for its column's verdicts."""
    judges = [judge for judge in target.judge if judge.learns_from_table]
    if not (judges and all(store.owns(t.name) for t in (VERDICTS, AI_FILLS, TRAINING_ROWS))):
        return
    labels, audits = audit_labels(store), current_audits(store)
    is_open = has_key_in(["column_name", "input_text"], "t", store.query(AI_FILLS))
    of_learners = store.relation(VERDICTS.name, VERDICTS.columns).where(
        is_open.and_(is_in(column("judge"), [judge.label for judge in judges]))
    )
    for name, rules in pipeline.columns.items():
        is_audited = any(audit.is_begun(labels) for audit in audits.get(name, ()))
        if not (fill := rules.fill) or fill.extract or (fill.min_precision and is_audited):
            continue
        own = of_learners.where(sql("column_name = $name", name=name))
        verdicts = store.read(VERDICTS, own.query())
        lax = [verdict for verdict in verdicts if verdict.bar is not None]
        if lax:  # A calibrated judge weighs all the blanks together.
            lax = verdicts
        elif isinstance(judge := judges[0], BuiltinSettings) and not judge.must_convince_counts:
            known = known_rows(store, name)
            task = Task(name, "", "", rules.aliases, known, sources=fill.sources)
            lax = _refuted(Precedents(task, judge.precision), task, verdicts)
        if lax:
            store.delete(VERDICTS.name, is_in(column("cache_key"), [v.cache_key for v in lax]))


def _refuted(precedents: Precedents, task: Task, verdicts: list[Verdict]) -> list[Verdict]:
    allowed = tuple(sorted({row.value for row in task.known} | {v.value for v in verdicts}))
    return [v for v in verdicts if precedents.assess(Case(v.input_text, v.value, allowed)).bar]
