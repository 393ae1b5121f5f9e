"""The fills stage's build record."""

from collections.abc import Sequence
from typing import NamedTuple

from dq_pipeline.state.records import Build


class Outcome(NamedTuple):
    """What the fills stage did with a column, and the state of the column's certificate."""

    blanks: int
    filled: int
    withheld: int
    min_precision: float | None
    threshold: float | None
    needed: int | None = None
    """How many more right labels would certify `releases` more cells."""
    among: int | None = None
    """How many open audit items to label for `needed`. A run may have to draw the rest."""
    releases: int = 0
    lower_bound: float | None = None
    drift: Sequence[str] = ()

    @property
    def is_waiting(self) -> bool:
        return self.threshold is None and self.withheld > 0

    def describe(self) -> str:
        assert self.min_precision
        target = f"{self.min_precision * 100:g}% precision"
        if self.threshold is not None:
            certified = f"{target} is certified for scores of {self.threshold:.6g} and above"
            if self.drift:
                return f"{certified}, but {', and '.join(self.drift)}"
            return f"{certified}; {self._withheld()}" if self.withheld else certified
        if not self.withheld:
            return "no model value is waiting for a certificate"
        return f"{target} is not certified yet; {self._withheld()}"

    def _withheld(self) -> str:
        withheld = f"{self.withheld:,} cells are withheld"
        if self.needed is None:
            return f"{withheld}, and wait in the queue"
        labels = f"{self.needed:,} more clean labels in `dq review`"
        if not self.releases:
            return f"{withheld}, and {labels} would settle them"
        about = "about " if self.needed > (self.among or 0) else ""
        return f"{withheld}, and {about}{labels} would release {self.releases:,}"


class FillsBuild(Build):
    stage = "fills"
    user_text = ["errors", "defaults"]

    cells: dict[str, int] = {}
    """The number of cells that are `accepted`, `in_review` and `pending`."""
    errors: dict[str, int] = {}
    """The commonest reasons why a model gave no answer, with the cells of each."""
    columns: dict[str, Outcome] = {}
    changed: list[tuple[str, str, int]] = []
    """A column, a source (`dependency` or `lookup`), and how many cells that source changed."""
    defaults: dict[str, str] = {}
    known: dict[str, int] = {}
    """By column, the rows that a model could learn from."""
    bases: dict[str, str] = {}
    """By column, a fingerprint of what all the column's verdicts depend on."""
    clean_version: int = 0
    revised: int = 0
    """The version of the last build that may have changed the fill of an untouched row."""

    @property
    def certified(self) -> dict[str, float | None]:
        """The threshold of each column with `min_precision`. None lets nothing through."""
        return {name: one.threshold for name, one in self.columns.items() if one.min_precision}
