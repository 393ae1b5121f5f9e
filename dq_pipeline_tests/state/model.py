"""What the tables must hold after a history, by the docs. It shares no code with dq."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal


def number(text, has_comma):
    """None if it is no number. Beside a decimal comma, a point groups thousands."""
    if not text[0].isdigit():
        return None
    return Decimal(text.replace(".", "").replace(",", ".") if has_comma else text)


@dataclass
class Row:
    note: str
    """Only this row has it."""
    id: int
    amount: str
    city: str | None
    day: int = 0
    fee: Decimal | None = None


@dataclass
class Delivery:
    rows: list[Row]
    arrival: int
    is_unloaded: bool = False
    is_accepted: bool = False


@dataclass
class Tables:
    published: Counter = field(default_factory=Counter)
    """Of (note, id, amount, city)."""
    quarantined: Counter = field(default_factory=Counter)
    """Of notes, like `duplicates`."""
    duplicates: Counter = field(default_factory=Counter)


@dataclass
class Model:
    dedupes: bool
    erased: set[int] = field(default_factory=set)
    corrections: dict[int, int] = field(default_factory=dict)
    """Amounts, by id."""
    mends: dict[str, int] = field(default_factory=dict)
    """Amounts, by note."""
    decided: dict[str, str] = field(default_factory=dict)
    """Cities, by spelling."""

    def tables(self, rows):
        """`rows` pairs each row that counts with its amount as read, the latest last."""
        tables = Tables()
        latest = {row.id: row for row, _ in rows}
        for row, amount in rows:
            amount = self.corrections.get(row.id, self.mends.get(row.note, amount))
            if row.id in self.erased:
                continue
            if self.dedupes and latest[row.id] is not row:
                tables.duplicates[row.note] += 1
            elif amount is None:
                tables.quarantined[row.note] += 1
            else:
                tables.published[
                    row.note, row.id, amount, self.decided.get(row.city, row.city)
                ] += 1
        return tables


@dataclass
class Files(Model):
    """`mode: replace`. A delivery that lacks a city is held."""

    versions: dict[str, list[Delivery]] = field(default_factory=lambda: defaultdict(list))
    days: dict[str, int] = field(default_factory=dict)
    is_partitioned: bool = False

    def left(self, delivery):
        return [row for row in delivery.rows if row.id not in self.erased]

    def is_bad(self, delivery):
        return not delivery.is_accepted and any(row.city is None for row in self.left(delivery))

    def held(self):
        """By file, its latest delivery if that is held."""
        loaded = {n: [d for d in own if not d.is_unloaded] for n, own in self.versions.items()}
        return {name: own[-1] for name, own in loaded.items() if own and self.is_bad(own[-1])}

    def expected(self):
        counting = []
        for name, own in self.versions.items():
            if good := [d for d in own if not d.is_unloaded and not self.is_bad(d)]:
                day = self.days[name] if self.is_partitioned else 0
                counting.append((day, good[-1].arrival, good[-1].rows))
        rows = [
            (row, number(row.amount, any("," in other.amount for other in own)))
            for *_, own in sorted(counting)
            for row in own
        ]
        tables = self.tables(rows)
        tables.quarantined.update(row.note for d in self.held().values() for row in self.left(d))
        return tables


@dataclass
class Table(Model):
    """A source table, with or without partitions. Its rows are in the order of their writing."""

    rows: list[Row] = field(default_factory=list)
    has_comma: bool = False
    """Whether dq has read a decimal comma in it. Erasing that row changes nothing."""

    def expected(self):
        rows = [row for row in self.rows if row.id not in self.erased]
        self.has_comma |= any("," in row.amount for row in rows)
        return self.tables([(row, number(row.amount, self.has_comma)) for row in rows])


def difference(before, after):
    """How many rows were added, withdrawn and changed. Each row is its key, place and cells."""
    counts = [Counter(key for key, _, _ in rows) for rows in (before, after)]
    old, new = (
        {key if max(n[key] for n in counts) == 1 else place: cells for key, place, cells in rows}
        for rows in (before, after)
    )
    changed = sum(old[pair] != new[pair] for pair in old.keys() & new.keys())
    return [len(new.keys() - old.keys()), len(old.keys() - new.keys()), changed]
