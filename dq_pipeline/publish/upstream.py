"""The check that the pipelines whose tables this one reads are publishing all that they get."""

from collections.abc import Iterator
from typing import NamedTuple

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.built_in import listing
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.held import HeldBuild
from dq_pipeline.state.store import ReadOnlyStore, Store

UPSTREAM_HEALTHY = "upstream_healthy"
STOPPED = "stopped at"
"""The state's entry for the stage at which a run was blocked or failed, until one publishes."""


class Upstream(NamedTuple):
    name: str
    schema: str
    is_broken: bool = False


class UpstreamHealthy(Check):
    """No pipeline whose table this one reads is stopped, or holds a delivery.

    A problem is a warning.
    """

    upstream: list[Upstream]

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        store = scope.context.store
        problems = [problem for other in self.upstream for problem in _problems(store, other)]
        names = ", ".join(other.name for other in self.upstream)
        return listing(problems, "warn", f"nothing is stopped or held in {names}")


def _problems(reader: Store, upstream: Upstream) -> Iterator[str]:
    name, stale = upstream.name, "so its tables may be out of date"
    if upstream.is_broken:
        yield f"{name} is stopped by a mistake in its pipeline file, {stale}."
        return
    store = ReadOnlyStore(reader.warehouse, upstream.schema, name, "")
    if stage := store.state.recall(STOPPED):
        yield f"{name} is stopped at its {stage} stage, {stale}."
    if (held := HeldBuild.last(store)) and held.files:
        more = f" and {len(held.files) - 3:,} more" if held.files[3:] else ""
        yield f"{name} holds {', '.join(held.files[:3])}{more}, so its tables lack those rows."
