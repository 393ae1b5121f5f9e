"""The source as it stands, with its confirmed placeholders as NULL, in the target's dialect."""

from dq_pipeline.config.errors import DqError
from dq_pipeline.interop.cleaning import layout
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.writing import SqlWriter
from dq_pipeline.warehouse.sql import null_where, select


def export(plan: ExportPlan) -> dict[str, str]:
    name, write = plan.pipeline.name, SqlWriter(plan.project.target.warehouse.type)
    if not plan.pipeline.scan:
        raise DqError(f"{name} looks for no placeholders. Add `scan: true`, run it, and review.")
    raw, fields = layout(plan)
    outputs = {field.name: field.original(raw) for field in fields}
    for field in (field for field in fields if field.placeholders):
        cell = outputs[field.name]
        outputs[field.name] = null_where(field.is_one_of(cell, field.placeholders), cell)
    count = sum(len(field.placeholders) for field in fields)
    heading = plan.heading("--", f"Confirmed placeholders: {count:,}. Nothing else is changed.")
    view, query = plan.table(f"{name}_without_placeholders"), select(outputs, raw.rows.source)
    definition = f"CREATE OR REPLACE VIEW {write(view)} AS\n{write(query, pretty=True)};\n"
    return {f"{name}_view.sql": heading + definition}
