"""The measure of volume."""

from dq_pipeline.checks.base import Figures, Measure
from dq_pipeline.checks.result import Finding
from dq_pipeline.checks.scope import Scope
from dq_pipeline.warehouse.sql import Sql


class RowCount(Measure, name="row_count"):
    """The number of rows."""

    applies_to = "table"
    judges_no_rows = True

    def measure(self, scope: Scope) -> Sql:
        return scope.count()

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        return super().conclude(scope, {**figures, "value": figures["value"] or 0})
