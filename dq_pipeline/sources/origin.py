"""A table as a whole: its columns, when it was last written, and what earlier runs saw of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.state.store import Store

Shape = dict[str, Any]


class Write(NamedTuple):
    at: datetime | None
    evidence: str


class Origin(ABC):
    """A table or a feed of files. A run stores what it notes here; `dq check` does not."""

    store: Store

    @property
    @abstractmethod
    def table(self) -> exp.Table: ...

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The columns as they are now, in the form of a baseline."""

    @abstractmethod
    def changes_since(self, baseline: Shape) -> list[str]: ...

    @abstractmethod
    def last_write(self, now: datetime) -> Write: ...

    def changes_in(self, load: str) -> list[str]:
        """How a delivery's columns differ from those of the one before."""
        raise DqError("Only files come in deliveries.")

    @property
    def label(self) -> str:
        return ".".join(part.name for part in self.table.parts)

    @property
    def baseline(self) -> Shape | None:
        found: Shape | None = self.store.state.recall(f"columns of {self.label.lower()}")
        return found

    def adopt_shape(self) -> None:
        self.store.state.note(f"columns of {self.label.lower()}", self.shape)


def column_differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name, kind in after.items():
        was = find_name(name, before)
        if was is None:
            yield f"added '{name}'"
        elif before[was] != kind:
            yield f"retyped '{name}' from {before[was]} to {kind}"
    yield from (f"dropped '{name}'" for name in before if find_name(name, after) is None)
