"""The built-in check on `repair` rules."""

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.built_in import listing
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.record import CleanBuild


class DependenciesHold(Check):
    """Under each `repair` rule, most groups of rows have a clear majority."""

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        built = CleanBuild.last(scope.context.store)
        return listing(built.doubtful_rules if built else [], "warn", "every rule holds")
