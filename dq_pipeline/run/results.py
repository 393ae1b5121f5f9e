"""What a stage did, and what the stages of a command did together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dq_pipeline.checks.evaluate import blocking_failures
from dq_pipeline.checks.result import Result, worst_first
from dq_pipeline.fill.grade import Grade
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.publish.gate import Refusal
from dq_pipeline.publish.publications import Publication
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.sources.deliveries import Reasons
from dq_pipeline.sources.partitions import EARLIER
from dq_pipeline.state.records import Build
from dq_pipeline.warehouse.sql import Relation

BLOCKED_BY_A_CHECK = "A blocking check failed, so what follows it did not run."
_BLOCKED_SHOWN = 20

HOLDS_SHOWN = 50
_COUNTS = ("loaded", "published", "quarantined", "duplicates", "superseded", "filled", "in_review")
_ADD_UP = ("new_rows", "new_files", "filler_calls", "judge_calls")


class Hold(NamedTuple):
    """A held delivery, or a table's held partition."""

    name: str
    rows: int
    checks: list[str]

    @property
    def why(self) -> str:
        return f"{self.rows:,} rows, by {', '.join(self.checks)}"

    def __str__(self) -> str:
        return f"{self.name}: {self.why}"


@dataclass
class StageResult:
    """All that one stage has to say. Dagster, the terminal and alerts only display it."""

    pipeline: Pipeline
    is_built: bool = True
    """False if publishing was refused, or if only checks were asked for."""
    table: Relation | None = None
    build: Build | None = None
    """The stage's record. It may be an earlier run's, if there was nothing to do."""
    is_new: bool = False
    counts: dict[str, int] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    grades: list[Grade] = field(default_factory=list)
    calls_left: int = 0
    publication: Publication | None = None
    """What was published or, after a refusal, would have been. None if nothing had changed."""
    checked_again: list[Result] = field(default_factory=list)
    """The results for other partitions and for deliveries, whose rows an edit has changed."""
    holds: list[Hold] | None = None
    results: list[Result] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    held_partitions: dict[str, Reasons] = field(default_factory=dict)
    blocked_partitions: dict[str, Reasons] = field(default_factory=dict)
    """Set by the pipeline's last stage, in order."""

    @property
    def why_rebuilt(self) -> str | None:
        return self.build.why_rebuilt if self.build and self.is_new else None

    @property
    def is_blocked(self) -> bool:
        """Whether a blocking check of the whole table has failed."""
        return bool(blocking_failures(self.results, self.pipeline.checks_of("table")))

    @property
    def error(self) -> str | None:
        """Why publishing was refused, or which partitions are blocked."""
        if self.refusals:
            left = f"judged_{self.pipeline.name} was left as it was."
            return "\n".join([left, *map(str, self.refusals)])
        return self._why_blocked() if self.blocked_partitions else None

    def shown_under(self, partition: str) -> str:
        """The rows from before the first partition are shown with it."""
        settings = self.pipeline.partitions
        if settings and partition == EARLIER:
            return settings.first.strftime(settings.key_format)
        return partition

    def verdicts(self) -> dict[tuple[str, str | None], list[Result]]:
        """The results of each check and partition, worst first."""
        by_partition = {check.name for check in self.pipeline.checks_of("partition")}
        verdicts: dict[tuple[str, str | None], list[Result]] = defaultdict(list)
        for result in (*self.results, *self.checked_again):
            shown = [result.partition and self.shown_under(result.partition)]
            could_not_run = result.check in by_partition and not result.partition
            for partition in self.partitions if could_not_run else shown:
                verdicts[result.check, partition].append(result)
        return {key: worst_first(results) for key, results in verdicts.items()}

    def _why_blocked(self) -> str:
        lines = blocked_lines(self.blocked_partitions, _BLOCKED_SHOWN)
        if first := next((k for k in self.blocked_partitions if k in self.held_partitions), None):
            accept = f"dq accept {self.pipeline.name} {first}"
            lines.append(f"New rows are held until they are corrected, or `{accept}`.")
        if self.pipeline.publishes:
            lines.append("The other partitions are published.")
        return "\n".join(lines)


def blocked_lines(blocked: Mapping[str, Reasons], most: int) -> list[str]:
    lines = [
        f"Partition {key} is blocked by {name}: {why}"
        for key, reasons in blocked.items()
        for name, why in reasons.items()
    ]
    return [*lines[:most], f"… and {len(lines) - most:,} more."] if lines[most:] else lines


@dataclass
class RunReport:
    """One command's runs of a pipeline: one, or one for each stretch of partitions."""

    pipeline: str
    facts: dict[str, int] = field(default_factory=dict)
    """The stages' counts. Later stages win."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    holds: list[Hold] = field(default_factory=list)
    verdicts: dict[tuple[str, str | None], list[Result]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    is_interrupted: bool = False
    rebuilds: dict[str, str] = field(default_factory=dict)
    """By table, why all its rows were built again."""
    published: Publication | None = None
    refused: Publication | None = None
    """What the last run would have published, if the gate refused it."""
    repairs: Mapping[str, int] = field(default_factory=dict)
    """See `JudgedBuild.repairs`."""
    calls_left: int = 0
    still_held: dict[str, Reasons] = field(default_factory=dict)
    """The held partitions that none of the runs took."""
    _taken: set[str] = field(default_factory=set)

    @property
    def checks(self) -> list[Result]:
        """The worst result of each check and partition."""
        return [results[0] for results in self.verdicts.values()]

    def add_run(self, stages: Iterable[StageResult], errors: Iterable[str]) -> None:
        counts: dict[str, int] = {}
        for stage in stages:
            self._taken.update(stage.partitions)
            held = stage.held_partitions.items()
            self.still_held = {key: why for key, why in held if key not in self._taken}
            counts |= stage.counts
            self.notes |= stage.notes
            self.verdicts |= stage.verdicts()
            if stage.holds is not None and isinstance(stage.build, JudgedBuild):
                self.holds, self.repairs = stage.holds, stage.build.repairs
            if stage.publication and stage.is_built:
                self.published = (self.published or Publication()) + stage.publication
            if stage.publication or isinstance(stage.build, JudgedBuild):
                self.refused = None if stage.is_built else stage.publication
            if isinstance(stage.build, FillsBuild):
                self.calls_left = stage.calls_left
            if stage.table and stage.why_rebuilt:
                self.rebuilds.setdefault(stage.table.label, stage.why_rebuilt)
        sums = {n: self.facts[n] + counts.get(n, 0) for n in _ADD_UP if n in self.facts}
        self.facts |= counts | sums
        self.errors += [error for error in errors if error not in self.errors]

    def as_json(self) -> dict[str, Any]:
        calls = self.facts.get("filler_calls", 0) + self.facts.get("judge_calls", 0)
        counts = {name: self.facts.get(name, 0) for name in _COUNTS}
        later = {name: self.facts.get(name, 0) for name in ("new_rows", "erased")}
        later |= (self.published or Publication()).figures | {
            "repaired": sum(self.repairs.values())
        }
        return {"pipeline": self.pipeline, **counts, "model_calls": calls, **later}
