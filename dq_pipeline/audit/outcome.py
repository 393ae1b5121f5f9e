"""What became of a column's fills, and what its audit asks of people."""

from collections.abc import Sequence
from math import floor
from typing import NamedTuple


def rounded_down(bound: float) -> str:
    return f"{floor(bound * 1000 + 1e-9) / 1000:.1%}"


def describe_countdown(labels: int, releases: int, withheld_texts: int, held_back: int) -> str:
    """What people can do about withheld fills."""
    more = f"{labels:,} more clean {'label' if labels == 1 else 'labels'} in `dq review`"
    if not releases:
        said = f"no sample can prove so few: checking them takes {labels:,} labels in `dq review`"
        if labels < withheld_texts:
            said = f"{more} would not be enough, and the next run draws more"
    else:
        said = f"{more} would release {releases:,}"
        if 2 * labels > withheld_texts:
            said += f", or settle all {withheld_texts:,} texts in the queue, which cannot fail"
    if held_back:
        said += f". A skipped item holds back {held_back:,} later labels: it is now the first"
    return said


class Outcome(NamedTuple):
    """What the fills stage did with a column, and the state of the column's certificates."""

    blanks: int
    filled: int
    withheld: int
    min_precision: float | None
    threshold: float | None
    """The lowest score that a certificate lets through."""
    needed: int | None = None
    """How many more right labels would certify `releases` more cells."""
    releases: int = 0
    lower_bound: float | None = None
    """The precision that is proved for the `vouched` cells."""
    drift: Sequence[str] = ()
    """Why later cells are withheld, though earlier ones are certified."""
    vouched: int = 0
    """The published cells that were there when their audit was drawn."""
    withheld_texts: int = 0
    held_back: int = 0

    @property
    def is_waiting(self) -> bool:
        """Whether cells wait for an audit that has certified nothing yet."""
        return self.withheld > 0 and (self.threshold is None or bool(self.drift))

    @property
    def target(self) -> str:
        return f"{(self.min_precision or 0) * 100:g}% precision"

    def describe(self) -> str:
        withheld = f"{self.withheld:,} cells are withheld"
        if self.drift:
            withheld += f", as {', and '.join(self.drift)}"
        withheld += f"{';' if self.drift else ', and'} {self.next_step()}"
        if self.threshold is not None:
            certified = f"{self.target} is certified for scores of {self.threshold:.6g} and above"
            return f"{certified}; {withheld}" if self.withheld else certified
        if not self.withheld:
            return "no model value is waiting for a certificate"
        return f"{self.target} is not certified yet; {withheld}"

    def next_step(self) -> str:
        if not self.needed:
            return "they wait in the queue of `dq review`"
        return describe_countdown(self.needed, self.releases, self.withheld_texts, self.held_back)
