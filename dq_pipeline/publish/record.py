"""The judged stage's build record. It outlives a later build that is refused."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from dq_pipeline.models.base import ModelSettings
from dq_pipeline.publish.final import MODEL_SOURCE
from dq_pipeline.sources.base import Bookmark
from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import Columns, Relation, Sql, column, sql, union_all

QUARANTINE = "quarantine"


def published_name(store: Store) -> str:
    return f"judged_{store.pipeline}"


class Balance(NamedTuple):
    """Where the loaded rows went."""

    loaded: int = 0
    published: int = 0
    quarantined: int = 0
    duplicates: int = 0
    superseded: int = 0
    erased: int = 0

    def describe(self, *, planned: bool = False) -> str:
        words = {"published": "to publish", "quarantined": "to quarantine"} if planned else {}
        counts = self._asdict().items()
        parts = [f"{n:,} {words.get(name, name)}" for name, n in counts if n or name != "erased"]
        return f"{parts[0]} {'≠' if self.lost else '='} {' + '.join(parts[1:])}"

    @property
    def lost(self) -> int:
        return self.loaded - sum(self[1:])


class JudgeThresholds(BaseModel, frozen=True):
    """What a verdict has to meet for its value to be published."""

    label: str | None = None
    """The judge's label. None stands for any judge."""
    threshold: float
    margin: float
    certified: dict[str, float | None] = {}
    others: list["JudgeThresholds"] = []
    """The standards of the judges after the first, which must accept the value too."""

    @classmethod
    def of(cls, judges: Sequence[ModelSettings]) -> "JudgeThresholds":
        first, *others = (
            cls(label=j.label, threshold=j.threshold, margin=j.margin) for j in judges
        )
        return first.model_copy(update={"others": others})


class JudgedBuild(Build):
    stage = "judged"

    columns: Columns
    quarantine_columns: Columns
    judge: JudgeThresholds
    balance: Balance = Balance()
    filled: int = 0
    sources: list[tuple[str, str, int]] = []
    """How many cells of each repaired column came from where."""
    reasons: list[tuple[str, int]] = []
    """The quarantined rows for each reason. A row counts under each of its reasons."""
    position: int = 0
    """The source's `position` at this build."""
    edition: str = ""
    """The source's `edition` at this build."""
    held: dict[str, str] = {}
    """`HeldBuild.loads` at this build: the held deliveries whose rows are in `quarantine`."""
    settings: dict[str, str] = {}
    """`Edits.versions` at this build."""
    clean_version: int = 0
    fills_version: int = 0

    @classmethod
    def missing(cls, pipeline: str) -> str:
        return f"judged_{pipeline} has not been published"

    @property
    def repairs(self) -> Counter[str]:
        """By their `_source`, the published cells that something other than a model has set."""
        repairs = Counter[str]()
        for _, source, cells in self.sources:
            if source not in ("source", "empty", *MODEL_SOURCE.values()):
                repairs[source] += cells
        return repairs

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self.edition, self.position, list(self.held))

    def published(self, store: Store) -> Relation:
        return store.relation(published_name(store), self.columns)

    def quarantine(self, store: Store) -> Relation:
        return store.relation(QUARANTINE, self.quarantine_columns)


@dataclass
class Summary:
    published: int = 0
    quarantined: int = 0
    sources: Counter[tuple[str, str]] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, build: JudgedBuild) -> "Summary":
        sources = Counter({(name, source): cells for name, source, cells in build.sources})
        reasons = Counter(dict(build.reasons))
        return cls(build.balance.published, build.balance.quarantined, sources, reasons)

    def add(
        self,
        warehouse: Warehouse,
        published: Sql,
        quarantine: Sql,
        traced: Sequence[str],
        sign: int,
    ) -> None:
        counted = (
            "SELECT $what AS what, $name AS name, $value AS value, COUNT(*) AS n FROM $rows AS r"
        )
        by_value = f"{counted} GROUP BY 3"
        counts = [
            sql(counted, what="published", name="", value="", rows=published),
            sql(by_value, what="quarantined", name="", value=column("_reasons"), rows=quarantine),
        ]
        for name in traced:
            source = column(f"{name}_source")
            counts.append(sql(by_value, what="source", name=name, value=source, rows=published))
        for what, name, value, rows in warehouse.rows(union_all(counts)):
            if what == "published":
                self.published += sign * rows
            elif what == "quarantined":
                self.quarantined += sign * rows
                self.reasons.update(dict.fromkeys(json.loads(value), sign * rows))
            else:
                self.sources[name, value or "empty"] += sign * rows

    def as_fields(self) -> dict[str, object]:
        """The fields of a `JudgedBuild` that this summary provides."""
        sources = sorted((*key, cells) for key, cells in (+self.sources).items())
        return {
            "sources": sources,
            "filled": sum(cells for _, source, cells in sources if source in MODEL_SOURCE.values()),
            "reasons": sorted(
                (+self.reasons).items(), key=lambda counted: (-counted[1], counted[0])
            ),
        }
