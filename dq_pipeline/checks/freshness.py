"""The measure of age."""

from dataclasses import replace
from datetime import datetime

from dq_pipeline.checks.base import Figures, Measure
from dq_pipeline.checks.result import Finding, Status
from dq_pipeline.checks.scope import Scope
from dq_pipeline.warehouse.sql import Sql, sql


class Freshness(Measure, name="freshness"):
    """Seconds since the column's latest time. Limits may be written like `10m`."""

    uses_window = False  # Stale data would otherwise look like no data.

    def measure(self, scope: Scope) -> Sql:
        past = sql(
            "CASE WHEN $time <= $now THEN $time END", time=scope.time(), now=scope.context.now
        )
        return sql("MAX($past)", past=scope.checked(past))

    def figures(self, scope: Scope) -> dict[str, Sql]:
        future = sql("$time > $now", time=scope.time(), now=scope.context.now)
        return super().figures(scope) | {"future": scope.count(future)}

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        rows, latest = int(figures["rows"] or 0), figures["value"]
        if isinstance(latest, datetime):
            finding = self.judged(scope, (scope.context.now - latest).total_seconds(), rows)
        else:
            status: Status = "fail" if self.fail else "warn" if self.warn else "skipped"
            finding = Finding(status, "no row has a time that has passed", rows=rows)
        if future := figures["future"]:
            return replace(
                finding, message=f"{finding.message}; ignored {future:,} dated in the future"
            )
        return finding
