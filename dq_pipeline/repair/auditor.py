"""Between the judge and the table: draws a column's audit, and applies its certificate."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.repair.audit import Audit, Labels, Population
from dq_pipeline.repair.certify import Certificate, Plan
from dq_pipeline.repair.grade import Outcome
from dq_pipeline.repair.proposals import AI_FILLS, Proposal
from dq_pipeline.repair.settings import Fill
from dq_pipeline.warehouse.spool import spool

_USUAL_TARGET = 0.95
_OUTGROWN = 2


def candidate(proposals: Sequence[Proposal]) -> Proposal:
    """The one proposal that stands for a text, whatever threshold is certified."""
    if proposals[-1].verdict in ("accepted", "uncertified"):
        return proposals[-1]
    return max(proposals, key=lambda one: (bool(one.value), one.judge_score or 0))


class Auditor:
    def __init__(
        self, fill: Fill, models: str, blanks: int, stored: Mapping[str, Audit], labels: Labels
    ) -> None:
        self._fill, self._blanks, self._labels = fill, blanks, labels
        # Sized alike up to 95%, so that labels given before a target was set still count.
        self._sizing = Plan(max(fill.min_precision or 0, _USUAL_TARGET), fill.audit_size)
        self._cells: Counter[str] = Counter()
        models = fingerprint(models, fill.audit_size, self._sizing.least_size)
        audit = stored.get(models)
        # Until its first label an audit follows the table, since drawing again wastes no work.
        if not audit or not audit.is_begun(labels) or blanks > _OUTGROWN * audit.blanks:
            audit = Audit(models, blanks, 0, [], [])
        self.audit = audit
        self._threshold = self._certificate().threshold

    def screen(self, texts: Iterable[list[Proposal]]) -> Iterator[list[Proposal]]:
        """Each text's proposals, with those marked that the certificate does not cover."""
        with spool(AI_FILLS.columns) as waiting:
            population = Population(waiting)
            for proposals in texts:
                if not self.audit.draws:
                    population.add(candidate(proposals))
                last = self._screened(proposals[-1])
                self._cells[last.verdict] += last.row_count
                yield [*proposals[:-1], last]
            if not self.audit.draws:
                self.audit = population.draw(self.audit.models, self._blanks, self._sizing)

    def outcome(self) -> Outcome:
        cells = self._blanks, self._cells["accepted"], self._cells["uncertified"]
        _, needed, among = self._certificate()
        return Outcome(*cells, self._fill.min_precision, self._threshold, needed, among)

    def _screened(self, proposal: Proposal) -> Proposal:
        if proposal.verdict != "accepted" or not self._fill.min_precision:
            return proposal
        if self._threshold is not None and (proposal.judge_score or 0) >= self._threshold:
            return proposal
        return proposal._replace(verdict="uncertified")

    def _certificate(self) -> Certificate:
        if not self._fill.min_precision:
            return Certificate()
        plan = Plan(self._fill.min_precision, self._fill.audit_size)
        return plan.certify(self.audit.rungs, self.audit.observations(self._labels))
