"""Random things that happen to a project, for comparing its patched tables with rebuilt ones."""

import json
import random
from datetime import datetime, timedelta

import dagster as dg

from dq_pipeline.audit.draws import current_audits
from dq_pipeline.clean.decisions import Decision, import_decisions
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.run.session import reading, writing
from dq_pipeline_tests import faults, scripted_models  # noqa: F401

TABLES = ("t", "judged_t", "quarantine", "duplicates", "changes", "ai_fills", "review_queue")
COLOURS = ["red", "blue", "green", "Gren", "GREN ", "blu", "teal", "Teal", "", "", "", "n/a"]
NOTES = ["a blue one", "red again", "plain", "dull", "green too", ""]
SIZES = ["1", "2", "3", "3", "2.5", "1.250", '"1,5"', "-1", "400", "x", "", "-999"]
DAYS = ["2026-01-02", "03/04/2026", "25/04/2026", "04/25/2026", "2999-01-01", ""]
RULES = [
    {"holds": {"condition": "size IS NULL OR size > 0"}},
    {"holds": {"condition": "id NOT IN (SELECT id FROM banned)", "name": "not_banned"}},
    {"holds": {"condition": "day IS NULL OR day < now()", "name": "past"}},
    {"holds": {"condition": "size <> '400'", "stage": "raw", "ignore_null": True}},
    {"holds": {"condition": "colour IS NOT NULL", "stage": "judged"}},
    {"unique": {"columns": ["id"]}},
]
HOLDING = {"per": "delivery", "block": True, "where": "_file <> 'in/f0.csv'"}
HOLDS = [
    {"row_count": {"fail": {"above": 8}, "stage": "raw", **HOLDING}},
    {"unique": {"name": "few", "columns": "id", "fail": 1, **HOLDING}},
]
DEDUPES = [False, True, {"ignore": ["note", "size", "day"]}, {"latest": "size"}]
PLACES = [*["1,Ayr"] * 6, *["02,Ely"] * 6, "1,Air", "2,Ayr", "1,", "3,", "3,Rye", ",Ely"]
LOOKUP = {"file": "towns.csv", "match": "zip"}
TOWNS = [
    {"repair": {"by": "zip"}, "fill": {"lookup": LOOKUP}},
    {
        "repair": [{"by": "zip"}, {"lookup": LOOKUP}],
        "fill": {"default": "most_common", "by": "zip"},
    },
    {"fill": {"sql": "NULLIF(note, 'dull')", "lookup": LOOKUP}},
]
DEFAULTS = [{}, {}, {"default": "most_common"}, {"default": "red"}]


class History:
    def __init__(self, bench, seed):
        self.bench, self.chance = bench, random.Random(seed)
        self.files, self.fixes, self.decided, self.log = [], {}, 0, []
        self.mode = self.chance.choice(["replace", "replace", "append", "snapshot"])
        bench.warehouse["retries"] = 0
        models = {"filler": {"type": "scripted"}, "judge": {"type": "scripted", "model": "judge"}}
        bench.target(**self.chance.choice([models, {}]))
        self.ban()
        self.list_towns()
        self.edit()
        self.correct()
        self.deliver()

    def happen(self, *, with_kills):
        """One to three events, and sometimes a run that does not get to the end."""
        common = [self.deliver, self.replace, self.correct, self.decide, self.decide]
        rare = [self.edit, self.unload, self.unload, self.ban, self.copy, self.confirm]
        rare += [self.accept, self.list_towns, self.settle]
        cut_off = [self.run_in_part, self.drop_connection, *([self.kill] if with_kills else [])]
        events = self.chance.choices(2 * common + rare, k=self.chance.randint(1, 3))
        if self.chance.random() < 0.35:
            events += [self.chance.choice(cut_off), self.chance.choice(common)]
        for event in events:
            self.log.append(event.__name__)
            event()

    def deliver(self):
        self.files.append(f"in/f{len(self.files)}.csv")
        self._write(self.files[-1])

    def replace(self):
        self._write(self.chance.choice(self.files))

    def copy(self):
        original = self.bench.folder / "pipelines" / self.chance.choice(self.files)
        self.files.append(f"in/f{len(self.files)}.csv")
        self.bench.write(self.files[-1], original.read_bytes())

    def unload(self):
        """The first file stays and is never held, so that there is always something to publish."""
        undo = ["--undo"] if self.chance.random() < 0.3 else []
        self.bench.dq("unload", "t", self.chance.choice(self.files[1:] or ["none"]), *undo)

    def accept(self):
        self.bench.dq("accept", "t", self.chance.choice(self.files))

    def correct(self):
        pick = self.chance.choice
        for _ in range(2):
            self.fixes[self.chance.randint(1, 15)] = pick(["red,", "blue,7", ",NULL", ",", ",2"])
        lines = [f"{key},{cells},phoned\n" for key, cells in self.fixes.items()]
        self.chance.shuffle(lines)
        self.bench.write("fixes.csv", "id,colour,size,reason\n" + "".join(lines))

    def decide(self):
        pick = self.chance.choice
        kind, texts = pick([("blank", NOTES[:-1]), ("spelling", ["teal", "Gren", "n/a"])])
        answer = pick([("correct", "red"), ("correct", "green"), ("unknown", None), ("undo", None)])
        self._decide(pick(["colour", "colour", "shade"]), kind, pick(texts), *answer)

    def confirm(self):
        column, text = self.chance.choice([("size", "-999"), ("colour", "n/a"), ("note", "dull")])
        self._decide(column, "placeholder", text, "accept", "placeholder")

    def settle(self):
        pick = self.chance.choice
        subjects = [("repair", "zip: 02\ntown: Ayr"), ("repair", "zip: 01"), ("lookup", "zip: 03")]
        answers = [("correct", "Rye"), ("unknown", None), ("undo", None)]
        self._decide("town", *pick(subjects), *pick(answers))

    def list_towns(self):
        lines = self.chance.sample(["01,Ayr", "02,Ely", "03,Rye", "03,Looe", "02,Ayr"], 3)
        self.bench.write("towns.csv", "\n".join(["zip,town", *lines]))

    def ban(self):
        banned = [(self.chance.randint(1, 15),) for _ in range(2)]
        self.bench.create_table("banned", {"id": "integer"}, banned)

    def edit(self):
        pick, values = self.chance.choice, ["red", "blue", "green"]
        rules = [
            {kind: options | {"quarantine": True}}
            for rule in self.chance.sample(RULES, self.chance.randint(0, 3))
            for kind, options in rule.items()
        ]
        colour = {"values": values, "standardize": True, "fill": {"from": "note", **pick(DEFAULTS)}}
        settings = {
            "name": "t",
            "source": {"files": "in/*", "mode": self.mode},
            "key": "id",
            "corrections": "fixes.csv",
            "dedupe": pick(DEDUPES),
            "scan": self.chance.random() < 0.3,
            "max_quarantined": "100%",
            "columns": {
                "id": {"type": "integer", "checks": [{"unique": {"name": "one_id"}}]},
                "size": {"type": "decimal", "checks": [{"non_negative": {"by": "colour"}}]}
                | pick([{}, {"fill": {"default": "median", "by": "town"}}]),
                "day": {"type": "date", "checks": [{"not_blank": {"stage": "raw"}}]},
                "colour": colour | {"checks": ["accepted_values"]},
                "shade": {"values": values, "optional": True, "fill": {"copy": "colour"}},
                "zip": {"compute": "LPAD(zip, 2, '0')"},
                "town": pick(TOWNS) | {"checks": [{"determined_by": {"columns": "zip"}}]},
            },
            "checks": rules + self.chance.sample(HOLDS, self.chance.randint(0, 2)),
        }
        self.bench.write("t.yaml", json.dumps(settings, indent=1))

    def run_in_part(self):
        stages = ["raw_t", "t", "quality_results", "ai_fills"][: self.chance.randint(2, 4)]
        self.bench.attempt(only=dg.AssetSelection.assets(*stages))

    def drop_connection(self):
        with faults.intercepting(
            self.bench, self.chance.randrange(150), faults.drop_the_connection
        ):
            self.bench.attempt()

    def kill(self):
        faults.run_apart(self.bench, self.chance.randrange(150), faults.kill)

    def _write(self, name):
        pick = self.chance.choice
        lines = [
            f"{self.chance.randint(1, 15)},{pick(COLOURS)},{pick(NOTES)},{pick(SIZES)},{pick(DAYS)}"
            f",{pick(PLACES)}"
            for _ in range(self.chance.randint(5, 7))
        ]
        lines += [pick(lines), pick([pick(lines), "1,2,3,4,5,6,7,8,9"])]
        sound = f"{100 + self.chance.randrange(10**6)},red,red again,1,,1,Ayr"
        self.bench.write(name, "\n".join(["id,colour,note,size,day,zip,town", sound, *lines, ""]))

    def _decide(self, column, kind, text, action, value):
        self.decided += 1
        at, project = datetime(2026, 1, 1) + timedelta(minutes=self.decided), self.bench.project
        made = Decision(at, f"d{self.decided}", "r", column, kind, text, "", action, value, "queue")
        with writing(project, project.pipelines["t"]) as session:
            import_decisions(session.store, [made])


def outcome(bench, report):
    """Every table, the counts, and each check's figures."""
    names = *TABLES, *(("placeholders", "dq_values") if bench.project.pipelines["t"].scan else ())
    tables = {name: sorted(bench.sql(f"SELECT * FROM {name}"), key=repr) for name in names}
    checks = {
        check.check: (check.status, check.rows, check.value, check.failing_rows, check.group)
        for check in report.checks
        # These tell of this run's arrivals.
        if check.check not in ("snapshot_counts", "row_count_raw", "few")
    }
    of_this_run = ("new_rows", "model_calls", "added", "withdrawn", "changed")
    counts = report.as_json() | dict.fromkeys(of_this_run)
    with reading(bench.project, bench.project.pipelines["t"]) as session:
        draws, built = current_audits(session.store), JudgedBuild.last(session.store)
    summaries = [built and (built.sources, built.reasons), report.notes.get("grade")]
    return tables | checks | {"counts": counts, "summaries": summaries, "audit": draws}
