"""What a held partition's verdict rests on, so that it is run again only when that changes."""

import re
from dataclasses import dataclass
from functools import cached_property

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.freshness import Freshness
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import NOT_EVALUATED
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.project.project import text_version
from dq_pipeline.run.builders import cleaner_of
from dq_pipeline.run.session import DuePartitions, Session
from dq_pipeline.run.slices import ByPartition
from dq_pipeline.sources.deliveries import Reasons
from dq_pipeline.state.records import code_version

_GROUNDS = "grounds of holds"
_CLOCK = re.compile(r"now|today|current_", re.IGNORECASE)


@dataclass(frozen=True)
class HoldGrounds:
    session: Session
    due: DuePartitions

    def record(self) -> None:
        """Note the grounds of the held partitions that this run has checked."""
        known = self.session.store.state.recall(_GROUNDS) or {}
        checked = self.session.slices
        grounds = {key: self._of(key) if key in checked else known.get(key) for key in self._held}
        if grounds != known:
            self.session.store.state.remember(**{_GROUNDS: grounds})

    def changed(self) -> list[str]:
        """The held partitions that a run might now let in."""
        known = self.session.store.state.recall(_GROUNDS) or {}
        same = {key for key in self._held if known.get(key) and known[key] == self._of(key)}
        same -= self.session.source.edited_partitions(same)
        return [key for key in self._held if key not in same]

    @cached_property
    def _held(self) -> dict[str, Reasons]:
        return ByPartition(self.session.pipeline, self.session.source).held()

    def _of(self, key: str) -> str | None:
        """None if dq would not notice a change: in another table, the clock or an answer."""
        pipeline, reasons = self.session.pipeline, self._held[key]
        checks = [check for check in pipeline.checks_of("partition") if check.name in reasons]
        could_not_run = any(NOT_EVALUATED in why for why in reasons.values())
        if could_not_run or any(map(self._looks_elsewhere, checks)):
            return None
        has_history = any(isinstance(check, Measure) and check.remembers for check in checks)
        earlier = self.due.versions_until(key) if has_history else None
        others = self.session.source.version if any(map(self._reads_others, checks)) else None
        return fingerprint(self._rules, [check.signature() for check in checks], earlier, others)

    def _reads_others(self, check: Check) -> bool:
        """Whether other partitions' rows have a say in the cells that the check sees."""
        pipeline = self.session.pipeline
        has_votes = any(rules.repair for rules in pipeline.columns.values())
        return check.stage == "judged" or (check.stage != "raw" and has_votes)

    def _looks_elsewhere(self, check: Check) -> bool:
        pipeline = self.session.pipeline
        if check.stage == "judged" and pipeline.open_columns:  # A model may have been down.
            return True
        return any(
            read.tables_read(pipeline.dialect)
            or isinstance(read, Freshness)
            or _CLOCK.search(str(read.model_dump(exclude_defaults=True, warnings=False)))
            for read in (check, *(pipeline.quarantine_rules if check.stage == "judged" else ()))
        )

    @cached_property
    def _rules(self) -> str:
        """A rebuild of the clean table may read the rows otherwise, as by a new decimal mark."""
        session, clean = self.session, CleanBuild.last(self.session.store)
        written, rules = text_version(session.pipeline.path), cleaner_of(session).lenient().rules
        return fingerprint(written, rules, clean and clean.lineage, code_version())
