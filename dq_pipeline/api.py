"""All that a plug-in needs for a row rule, a measure or a model type. See docs/python.md."""

from dq_pipeline.checks import row_rule
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.models.base import (
    Assessment,
    Case,
    Failure,
    Model,
    ModelSettings,
    ModelUnavailable,
    Question,
    Reply,
    Task,
)
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import Sql, sql

__all__ = [
    "Assessment",
    "Case",
    "ConfigError",
    "DqError",
    "Failure",
    "Measure",
    "Model",
    "ModelSettings",
    "ModelUnavailable",
    "Question",
    "Reply",
    "RowRule",
    "Scope",
    "Sql",
    "Task",
    "Warehouse",
    "sql",
]


class RowRule(row_rule.RowRule):
    """Define `breaks`. Unlike the rules that ship with dq, it need not think of NULL."""

    def is_null(self, scope: Scope) -> Sql:
        return super().is_null(scope) if self.subject else sql("FALSE")

    def broken(self, scope: Scope) -> Sql:
        """A row for which `breaks` comes out NULL, such as text that is no number, fails."""
        return sql("COALESCE($broken, TRUE)", broken=super().broken(scope))
