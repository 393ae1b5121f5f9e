"""Histories that Hypothesis makes up, played on dq and on `model.py`."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import count
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dq_pipeline.review.service import open_reviews
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.warehouse.base import WarehouseError
from dq_pipeline_tests import faults
from dq_pipeline_tests.review.test_review_decisions import items, mend
from dq_pipeline_tests.state.model import Delivery, Files, Row, Table, Tables, difference
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow
HISTORIES = int(os.environ.get("DQ_HISTORIES", 0))
"""How many to play on DuckDB for each kind of source; PostgreSQL plays a sixth of that."""
DAYS = [utc_now().date() - timedelta(days=n) for n in (3, 2, 1)]
IDS, PICKS = st.integers(1, 5), st.integers(0, 59)
CELLS = st.tuples(IDS, st.sampled_from(["7", "1.234", "ten"]))


def picked(among, pick):
    return sorted(among)[pick % len(among)]


def publications(bench):
    with suppress(WarehouseError):  # Nothing has been published.
        return bench.sql(
            "SELECT added, withdrawn, changed FROM dq_publications ORDER BY published_at"
        )
    return []


class History(RuleBasedStateMachine):
    """Each rule changes the project and the model. After each, dq runs and must agree."""

    def __init__(self, bench):
        super().__init__()
        self.bench, self.serials = bench, count(1)
        self.is_partitioned, self.city, self.killed_at = False, "city", None
        self.amount_type, self.places = "decimal", {}

    def row(self, id, amount, city="Oslo", **more):
        """No two rows have the same unreadable text, so a mend is for one row."""
        serial = f"{next(self.serials):04}"
        return Row(f"note{serial}", id, amount.replace("ten", f"ten{serial}"), city, **more)

    def pipeline(self, source, partitions, latest, **more):
        return {
            "name": "t",
            "source": source,
            "key": "id",
            "corrections": "fixes.csv",
            "max_quarantined": "100%",
            "columns": {"id": {"type": "integer"}, "amount": {"type": self.amount_type}},
            **({"dedupe": {"latest": latest}} if self.model.dedupes else {}),
            **({"partitions": partitions} if self.is_partitioned else {}),
            **more,
        }

    @rule(id=IDS, amount=st.integers(50, 59))
    def correct(self, id, amount):
        self.model.corrections[id] = amount

    @precondition(lambda self: self.mendable())
    @rule(pick=PICKS)
    def mend(self, pick):
        note = picked(self.mendable(), pick)
        mend(self.bench, note, "amount", "99")
        self.model.mends[note] = 99

    def mendable(self):
        return set(self.model.expected().quarantined)

    @precondition(lambda self: len(self.model.erased) < 2)
    @rule(id=IDS)
    def erase(self, id):
        assert self.bench.dq("erase", "t", id, "--yes").exit_code == 0
        self.model.erased.add(id)

    @rule()
    def respell_a_column(self):
        self.city = {"city": "City", "City": "city"}[self.city]

    @rule()
    def retype_a_column(self):
        self.amount_type = {"decimal": "float", "float": "decimal"}[self.amount_type]

    @rule()
    def switch_partitions(self):
        self.is_partitioned = self.model.is_partitioned = not self.is_partitioned

    def published(self):
        """Each row's key, place and cells."""
        if not publications(self.bench):
            return []
        rows = self.bench.sql(f"SELECT note, id, amount, {self.published_city} FROM judged_t")
        cells = [(note, id, Decimal(str(amount)), city) for note, id, amount, city in rows]
        return sorted((row[1], self.places.get(row[0], row[0]), row) for row in cells)

    @invariant()
    def run(self):
        self.play()

    def play(self):
        bench = self.bench
        bench.write("t.yaml", json.dumps(self.settings_now()))
        fixes = "".join(f"{id},{amount},phoned\n" for id, amount in self.model.corrections.items())
        bench.write("fixes.csv", f"id,amount,reason\n{fixes}")
        if self.killed_at:
            faults.run_apart(bench, self.killed_at, faults.kill)
            self.killed_at = None
        before, recorded = self.published(), len(publications(bench))
        [plan] = json.loads(bench.dq("plan", "--ask", "--json").stdout)
        assert (self.published(), len(publications(bench))) == (before, recorded)
        bench.run()
        self.published_city = self.city
        of_run = publications(bench)[recorded:]
        figures = [sum(figures[at] for figures in of_run) for at in range(3)]
        assert [plan["added"], plan["withdrawn"], plan["changed"]] == figures
        # Each stretch of partitions is a run, and a row can leave in one and return in the next.
        assert of_run[1:] or figures == difference(before, self.published())
        moved = {
            name: Counter(note for (note,) in bench.sql(f"SELECT note FROM {name}"))
            for name in ["quarantine", *["duplicates"] * self.model.dedupes]
        }
        rows = bench.sql(f"SELECT note, id, amount, {self.city} FROM judged_t")
        published = Counter((note, id, Decimal(str(n)), city) for note, id, n, city in rows)
        found = Tables(published, moved["quarantine"], moved.get("duplicates", Counter()))
        assert found == self.model.expected()


class OfFiles(History):
    @initialize(dedupes=st.booleans())
    def begin(self, dedupes):
        self.model, self.options, self.expiry, self.listed = Files(dedupes), {}, {}, {}
        self.send(f"first_{DAYS[0]}.csv", 0, [self.row(100, "1"), self.row(101, "2", "Narnia")])

    def settings_now(self):
        partitions = {"every": "day", "start": str(DAYS[0]), "file_name": "*_%Y-%m-%d.csv"}
        source = {"files": "in/*", **self.options}
        written = self.pipeline(source, partitions, "_loaded_at", **self.expiry)
        check = {"not_null": {"per": "delivery", "fail": 0, "block": True}}
        written["columns"][self.city] = {"also_named": ["town"], "checks": [check], **self.listed}
        return written

    def send(self, name, day, rows, header="city"):
        lines = "".join(f"{row.note};{row.id};{row.amount};{row.city or ''}\n" for row in rows)
        self.bench.write(f"in/{name}", f"note;id;amount;{header}\n{lines}")
        self.model.versions[name].append(Delivery(rows, next(self.serials)))
        self.model.days[name] = day
        self.places |= {row.note: (name, at) for at, row in enumerate(rows)}

    @rule(
        file=st.sampled_from("ab"),
        day=st.integers(0, 2),
        cells=st.lists(CELLS, min_size=2, max_size=2),
        first=st.tuples(
            IDS, st.sampled_from(["12,50", "3"]), st.sampled_from(["Bodø", "Narnia", None])
        ),
        header=st.sampled_from(["city", "CITY", "town"]),
        killed_at=st.sampled_from([None, None, None, 25, 60, 110]),
    )
    def deliver(self, file, day, cells, first, header, killed_at):
        rows = [self.row(*first), *(self.row(*own) for own in cells)]
        self.send(f"{file}_{DAYS[day]}.csv", day, rows, header)
        self.killed_at = killed_at

    @rule(cells=st.lists(CELLS, min_size=3, max_size=3))
    def replace_one_file(self, cells):
        self.send(f"a_{DAYS[1]}.csv", 1, [self.row(*own) for own in cells])

    @rule()
    def copy(self):
        first = self.bench.folder / f"pipelines/in/first_{DAYS[0]}.csv"
        self.bench.write(f"in/copy{next(self.serials)}_{DAYS[0]}.csv", first.read_bytes())

    def unloadable(self):
        """With `keep_superseded`, only the version before the latest is sure to be there."""
        return [
            name
            for name, own in self.model.versions.items()
            if not name.startswith("first")
            and not own[-1].is_unloaded
            and not (self.expiry and any(map(self.model.is_bad, own)))
        ]

    @precondition(lambda self: self.unloadable())
    @rule(pick=PICKS)
    def unload(self, pick):
        name = picked(self.unloadable(), pick)
        said = self.bench.dq("unload", "t", name)
        assert said.exit_code == 0, said.output
        self.model.versions[name][-1].is_unloaded = True

    @precondition(lambda self: self.model.held())
    @rule(pick=PICKS)
    def accept(self, pick):
        name = picked(self.model.held(), pick)
        said = self.bench.dq("accept", "t", name)
        assert said.exit_code == 0, said.output
        self.model.held()[name].is_accepted = True

    @precondition(lambda self: not self.listed)
    @rule()
    def decide(self):
        self.listed = {"values": ["Oslo", "Bodø"], "standardize": True}
        self.play()
        [asked] = [item for item in items(self.bench) if item.kind == "spelling"]
        with open_reviews(self.bench.project, write=True) as reviews:
            reviews.decide(asked.item_id, "correct", "Oslo", "a reviewer")
        self.model.decided["Narnia"] = "Oslo"

    @rule(option=st.sampled_from([{}, {"delimiter": ";"}, {"encoding": "utf-8"}]))
    def set_a_read_option(self, option):
        self.options = option

    @precondition(lambda self: not self.expiry)
    @rule()
    def expire(self):
        self.expiry = {"keep_superseded": "1s"}

    def mendable(self):
        held = {row.note for delivery in self.model.held().values() for row in delivery.rows}
        return super().mendable() - held


class OfATable(History):
    @initialize(dedupes=st.booleans(), is_partitioned=st.booleans())
    def begin(self, dedupes, is_partitioned):
        self.model, self.is_partitioned = Table(dedupes), is_partitioned
        self.header, self.scale = "city", 2
        self.model.rows.append(self.row(100, "1", fee=Decimal("0.25")))
        self.bench.create_table("events", {"id": "integer"}, [])

    def settings_now(self):
        columns = f"note TEXT, id INT, amount TEXT, {self.header} TEXT, day DATE"
        self.bench.sql("DROP TABLE events")
        self.bench.sql(f"CREATE TABLE events ({columns}, fee DECIMAL(12, {self.scale}))")
        values = (
            f"('{row.note}', {row.id}, '{row.amount}', '{row.city}', '{DAYS[row.day]}', {row.fee})"
            for row in self.model.rows
        )
        self.bench.sql(f"INSERT INTO events VALUES {', '.join(values)}")
        partitions = {"every": "day", "start": str(DAYS[0]), "time": "day", "lookback": 4}
        written = self.pipeline({"table": "events"}, partitions, "note")
        written["columns"][self.city] = {"also_named": ["town"]}
        return written

    @rule(
        cells=CELLS | st.tuples(IDS, st.just("12,50")),
        day=st.integers(0, 2),
        killed_at=st.sampled_from([None, None, None, 25, 60, 110]),
    )
    def insert(self, cells, day, killed_at):
        fee = Decimal(49).scaleb(-self.scale)
        self.model.rows.append(self.row(*cells, day=day, fee=fee))
        self.killed_at = killed_at

    def changeable(self):
        rows = self.model.rows
        return [at for at in range(1, len(rows)) if "," not in rows[at].amount]

    @precondition(lambda self: self.changeable())
    @rule(pick=PICKS, day=st.none() | st.integers(0, 2))
    def move_or_delete(self, pick, day):
        row = self.model.rows.pop(picked(self.changeable(), pick))
        if day is not None:
            self.model.rows.append(replace(row, note=self.row(0, "").note, amount="8", day=day))

    @rule()
    def rename_a_column(self):
        self.header = {"city": "town", "town": "city"}[self.header]

    @precondition(lambda self: self.scale < 6)
    @rule()
    def widen_a_column(self):
        self.scale += 2

    @invariant()
    def then_fees_are_exact(self):
        fees = {row.note: row.fee for row in self.model.rows}
        assert all(
            fees[note] == fee for note, fee in self.bench.sql("SELECT note, fee FROM judged_t")
        )


@pytest.mark.parametrize("history", [OfFiles, OfATable])
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_the_tables_are_what_the_model_says(engines, tmp_path_factory, engine, history):
    def begin():
        warehouse = engines(engine).settings(f"s{uuid4().hex[:10]}")
        return history(Workbench(tmp_path_factory.mktemp("history"), warehouse))

    played = settings(
        max_examples=max(HISTORIES // (1 if engine == "duckdb" else 6), 2),
        stateful_step_count=20 if HISTORIES else 6,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(begin, settings=played)
