"""Checking deliveries or partitions, each by itself, with one query for many."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import Groups, Scoped, conclude, errored, measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.slice import Slice
from dq_pipeline.config.errors import DqError
from dq_pipeline.sources.slices import SlicedRows, SliceKeys
from dq_pipeline.warehouse.base import WarehouseUnavailable

_MOST_AT_ONCE = 500


class SliceFigures:
    """Measures every check on every slice at once.

    Ask for `results` in the slices' order: a slice that is held leaves the history of the next.
    """

    def __init__(
        self, context: Context, checks: Sequence[tuple[Check, SlicedRows]], keys: Sequence[str]
    ) -> None:
        self._context = context.without_window()
        self._rows = {check.name: rows for check, rows in checks}
        self._relation = cache(lambda rows, keys: rows.of(keys))
        self._groups: dict[tuple[str, str], Groups | DqError] = defaultdict(dict)
        self._measured_in: dict[str, Scope] = {}
        # In a subquery, `this` has to be one slice's rows.
        one_by_one = [check for check, _ in checks if check.reads_this(context.dialect)]
        together = [check for check, _ in checks if not check.reads_this(context.dialect)]
        for batch, size in ((one_by_one, 1), (together, _MOST_AT_ONCE)):
            for at in range(0, len(keys) if batch else 0, size):
                self._measure(batch, tuple(keys[at : at + size]))

    def scope(self, check: Check, slice: Slice) -> Scope:
        return replace(self._scope(check, (slice.key,)), slice=slice)

    def results(self, check: Check, slice: Slice) -> list[Result]:
        groups = self._groups[check.name, slice.key]
        if isinstance(groups, DqError):
            return [errored(check, groups, self._context)]
        # A scope of one slice takes time to build, and most verdicts need only the figures.
        has_failures = any(figures.get("failing") for figures in groups.values())
        if has_failures or check.period or not any(groups.values()):
            return conclude(check, self.scope(check, slice), groups)
        return conclude(check, replace(self._measured_in[check.name], slice=slice), groups)

    def _scope(self, check: Check, keys: SliceKeys) -> Scope:
        return check.scope(self._context, self._relation(self._rows[check.name], keys))

    def _measure(self, checks: Sequence[Check], keys: SliceKeys) -> None:
        scoped: list[Scoped] = []
        for check in checks:
            try:
                key = self._rows[check.name].key(keys) if len(keys) > 1 else None
                self._measured_in[check.name] = self._scope(check, keys)
                scoped.append((check, replace(self._measured_in[check.name], slice_key=key)))
            except WarehouseUnavailable:
                raise
            except DqError as error:
                self._groups |= {(check.name, key): error for key in keys}
        for name, groups in measure(scoped, few_rows=True, slices=len(keys)).items():
            if isinstance(groups, DqError) or len(keys) == 1:
                self._groups |= {(name, key): groups for key in keys}
                continue
            for label, figures in groups.items():
                if label is not None:
                    slice_key, has_group, group = label.partition(", ")
                    slice_groups = self._groups[name, slice_key]
                    assert isinstance(slice_groups, dict)
                    slice_groups[group if has_group else None] = figures
