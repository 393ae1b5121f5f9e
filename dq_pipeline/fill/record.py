"""The fills stage's build record."""

from dq_pipeline.audit.outcome import Outcome
from dq_pipeline.state.records import Build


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
        return {
            name: outcome.threshold
            for name, outcome in self.columns.items()
            if outcome.min_precision
        }
