import json
import random

import duckdb
import pytest

from dq_pipeline.review.service import open_reviews
from dq_pipeline_tests.stand_ins import chat_server
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

AGES = [str(20 + at % 50) for at in range(300)]
CODES = [a + b for a in "BCDF" for b in "GHJK"] * 30
DATES = [f"2020-{1 + at % 12:02}-{2 + at % 27:02}" for at in range(300)]
NAMES = [
    f"{a} {b}"
    for a in ("North", "South", "East", "Lake", "Hill")
    for b in ["Mill", "Bay", "Inn", "Row", "Hall"]
] * 4
NEW_YEAR = [f"2020-01-01 10:{1 + at // 60:02}:{at % 60:02}" for at in range(3_000)]
MANY = [f"K{at * 7:06}" for at in range(1, 8_000)]


def scan(bench, values, *options):
    file = bench.write(
        "one.csv", "\n".join(["id,thing", *(f'{at},"{v}"' for at, v in enumerate(values))])
    )
    result = bench.dq("scan", file, "--json", *options)
    bench.said = result.stderr
    return {one["value"]: one for one in json.loads(result.stdout) if one["column"] == "thing"}


@pytest.mark.parametrize(
    ("ordinary", "junk", "verdict"),
    [
        (NAMES, ["Not Available"], "placeholder"),
        (CODES, ["NA"], "unsure"),
        (AGES, ["s"], "placeholder"),
        (AGES, ["K"], "unsure"),
        (NAMES, ["Nat"], "unsure"),
        (NAMES, ["Unavailable"], "unsure"),
        (["EMEA", "APAC", "LATAM"], ["NA"], "unsure"),
        (AGES, ["0"] * 200, "unsure"),
        ([*AGES, "1985"], ["999"] * 9, "placeholder"),
        (NAMES, ["Unknown Unknown"], "placeholder"),
        (DATES, ["01-Jan-1900"], "placeholder"),
        (DATES, ["\uff11\uff19\uff10\uff10-01-01"], "placeholder"),
        (NEW_YEAR, ["1970-01-01 01:00:00"], "placeholder"),
        (AGES, ["-1"], "placeholder"),
        (AGES, ["999"], "placeholder"),
        (AGES, ["0"], "placeholder"),
        (NAMES, ["xxxx"], "placeholder"),
        (DATES, ["12/31/9999"], "placeholder"),
        (NAMES, ["Enter hospital name here: St Elsewhere"], "placeholder"),
        (NAMES, ["Harbor Inn"] * 60, "unsure"),
        (MANY, ["unknown"], "placeholder"),
        (MANY, ["K-17"], "unsure"),
    ],
)
def test_each_detector_finds_its_kind_and_nothing_else(bench, ordinary, junk, verdict):
    found = scan(bench, [*ordinary, *junk])
    assert {value: one["verdict"] for value, one in found.items()} == {junk[0]: verdict}
    assert found[junk[0]]["statistics"]["rows"] == len(junk)


@pytest.mark.parametrize(
    "ordinary",
    [
        [str(at) for at in range(12_000)],
        [str(at % 12) for at in range(100)] + ["0"] * 500,
        [str(at % 41 - 20) for at in range(400)],
        ["Type 1", "Type 2", "Type 3"] * 9,
        ["AAA", "AA", "A", "BBB", "BB", "CCC"] * 9,
        ["+", "-"] * 9,
        ["4.99", "9.99", "14.99", "19.99", "29.99", "99.99"] * 9,
        [*NAMES, "Your driver was here at noon", "Item here is broken"],
        [f"{1969 + at % 3}-01-{1 + at % 28:02}" for at in range(84)],
    ],
)
def test_ordinary_columns_have_no_findings(bench, ordinary):
    assert scan(bench, ordinary) == {}


def streets(seed):
    """8,000 addresses, a tenth of them without a number."""
    chance = random.Random(seed)
    names = [
        "Oak",
        "Mill",
        "Church",
        "Town",
        "Station",
        "King's",
        "Old Market",
        "Saint John",
        "Elm",
    ]
    names += [f"{a}{b}" for a in ("North", "Ash", "Red", "Fair") for b in ("field", "wood", "gate")]
    kinds = ["St", "Road", "Lane", "Hall", "Square", "Ave", "Farm"]
    layout = ["{n} {name}", "{name} {n}", "{name}, {n}"][seed % 3]
    made = (f"{chance.choice(names)} {chance.choice(kinds)}" for _ in range(8_000))
    return [
        layout.format(n=chance.randint(1, 999), name=name) if at % 10 else name
        for at, name in enumerate(made)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_street_without_a_number_is_no_finding(bench, seed):
    assert list(scan(bench, [*streets(seed), "unknown"])) == ["unknown"]


def test_the_largest_city_is_no_finding(bench):
    assert scan(bench, [*NAMES * 5, *["Harbor Town"] * 300]) == {}
    assert scan(bench, [*NAMES, *["São Paulo"] * 60]) == {}


def decide_first(bench, action):
    with open_reviews(bench.project, write=True) as reviews:
        items = reviews.items("queue", kind="placeholder")
        reviews.decide(items[0].item_id, action, "", "reviewer")
    bench.run()
    return [(one.input_text, one.row_count) for one in items]


def test_many_doubts_of_one_kind_are_one_question(bench):
    words = sorted(set(NAMES))
    bench.pipeline("scan: true", "\n".join(["code", *MANY, *words, *words[3:5], words[3]]))
    bench.run()
    assert "stands for 24 more like it" in bench.sql("SELECT reason FROM placeholders")[0][0]
    assert decide_first(bench, "accept") == [(words[3], 3)]
    assert decide_first(bench, "reject") == [(words[4], 2)]
    assert bench.sql("SELECT value, verdict FROM placeholders") == [(words[3], "confirmed")]


@pytest.mark.parametrize("kind", ["text", "decimal"])
def test_a_confirmed_number_covers_its_other_spellings(bench, kind):
    rules = f"scan: true\ncolumns: {{age: {{type: {kind}}}}}"
    bench.pipeline(rules, "\n".join(["age", *AGES, "999", "999", "999.0"]))
    bench.run()
    assert decide_first(bench, "accept") == [("999", 3)]
    bench.write("in/b.csv", "age\n999.00\n30\n")
    assert finding(bench.run(), "no_new_placeholders")[0] == "warn"
    assert bench.sql("SELECT COUNT(*) - COUNT(age) FROM judged_t") == [(4,)]
    assert bench.sql("SELECT value, row_count FROM placeholders") == [("999", 4)]


def test_a_column_may_have_a_name_that_the_query_uses(bench):
    file = bench.write("one.csv", "cell,copies,v,n\nn/a,n/a,n/a,n/a\n")
    assert len(json.loads(bench.dq("scan", file, "--json").stdout)) == 4


def test_the_order_of_rows_changes_nothing(bench):
    values = [*MANY, "unknown", "K-17"]
    assert scan(bench, values) == scan(bench, random.Random(0).sample(values, len(values)))


def test_the_loans_example_from_finding_to_export(bench):
    bench.example("loans")
    bench.run()
    assert bench.sql("SELECT COUNT(*) FROM changes") == [(0,)]
    with open_reviews(bench.project, write=True) as reviews:
        items = reviews.items("queue", kind="placeholder")
        assert [(one.input_text, one.verdict) for one in items] == [
            *[("0", "unsure"), ("ANY", "unsure"), ("9999999999", "placeholder")],
            *[("999", "placeholder"), ("1900-01-01", "placeholder")],
            ("enter hospital name", "placeholder"),
        ]
        for item, action in zip(items, ("reject", "unknown", "accept", "accept"), strict=False):
            reviews.decide(item.item_id, action, "", "reviewer")
    assert finding(bench.run(), "no_new_placeholders")[0] == "pass"
    assert bench.sql(
        "SELECT before, source, reason, COUNT(*) FROM changes GROUP BY ALL ORDER BY 1"
    ) == [
        ("999", "review", "confirmed placeholder", 6),
        ("9999999999", "review", "confirmed placeholder", 14),
    ]
    with open_reviews(bench.project) as reviews:
        assert [one.row_count for one in reviews.items("queue")] == [5, 4]
    assert bench.dq("export", "dbt", "loans").stdout.count("_no_placeholders__fail.sql") == 2
    view = bench.dq("export", "view", "loans").stdout
    with duckdb.connect(bench.folder / "test.duckdb") as database:
        database.execute(view)
        counts = "SELECT COUNT(phone), COUNT(debt_ratio), COUNT(*) FROM loans_without_placeholders"
        assert database.sql(counts).fetchall() == [(586, 594, 600)]
    for number, phone, status in ((1, "9999999999", "warn"), (2, "2125550100", "pass")):
        bench.write(f"incoming/more{number}.csv", f"loan_id,phone\n{number},{phone}\n")
        assert finding(bench.run(), "no_new_placeholders")[0] == status


def test_a_confirmed_cell_can_be_filled_and_comes_back_without_the_setting(bench):
    rules = "columns: {town: {values: [Madrid], fill: {from: note}}}\n"
    bench.pipeline(f"{rules}scan: true", "town,note\nunknown,to Madrid\n")
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        reviews.decide(reviews.items("queue")[0].item_id, "accept", "", "reviewer")
    bench.run()
    assert bench.sql("SELECT town, town_source FROM judged_t") == [("Madrid", "ai_fill")]
    bench.pipeline(rules)
    bench.run()
    assert bench.sql("SELECT town FROM judged_t") == [("unknown",)]


def test_a_misspelling_is_left_to_standardize(bench):
    stations = [f"{code}-{number}" for code in ("WEST", "EAST") for number in range(10, 20)]
    cells = [*stations * 30, "WEST 12", "unknown"]
    rules = f"scan: true\ncolumns: {{station: {{values: {stations}, standardize: %s}}}}"
    for standardize, asked in (("false", ["WEST 12", "unknown"]), ("true", ["unknown"])):
        bench.pipeline(rules % standardize, "\n".join(["station", *cells]))
        bench.run()
        assert sorted(text for (text,) in bench.sql("SELECT value FROM placeholders")) == asked


def test_profile_and_suggest_use_the_scan(bench):
    scan(bench, [*AGES, *["999"] * 100])
    file = bench.folder / "pipelines/one.csv"
    [_, found] = json.loads(bench.dq("profile", file, "--json").stdout)
    assert (found["completeness"], found["true_completeness"]) == (1, 0.75)
    bench.write("one.yaml", bench.dq("suggest", file).stdout.encode())
    bench.run("one")
    assert bench.sql("SELECT MAX(thing), COUNT(*) FROM dq_one.judged_one") == [(69, 400)]


class TestWithAChatModel:
    VALUES = [*NAMES, "n/a", "n/a", "ask the desk"]

    @pytest.fixture(autouse=True)
    def _server(self, bench):
        self.patterns, self.flags, self.lie = [], {"n/a", "ask the desk"}, {}
        with chat_server.serve() as self.server:
            self.server.script = self.answer
            bench.pipeline("scan: true", "\n".join(["thing", *self.VALUES]))
            bench.target(filler=self.server.settings("chat", retries=0))
            yield

    def answer(self, body):
        packet = json.loads(body["messages"][-1]["content"])
        if "candidates" not in packet:
            return chat_server.says({"patterns": self.patterns})
        verdicts = [
            {
                "id": one["id"],
                "verdict": "placeholder" if one["value"] in self.flags else "ordinary",
                "reason": f"It is in {one['rows']} rows.",
                "citations": [{"statistic": "rows", "value": one["rows"]}],
            }
            | self.lie
            for one in packet["candidates"]
        ]
        return chat_server.says({"verdicts": verdicts})

    def verdicts(self, bench):
        return {value: one["verdict"] for value, one in scan(bench, self.VALUES).items()}

    def test_its_patterns_find_more_and_broken_ones_are_left_out(self, bench):
        self.patterns = ["(unclosed", "(?i)x", ".*", "a{5000}", "ask .*"]
        assert self.verdicts(bench) == {"n/a": "placeholder", "ask the desk": "placeholder"}
        assert bench.said.count("thing: left out") == 4
        review = json.loads(self.server.requests[-1]["messages"][-1]["content"])["candidates"]
        assert len(review) == 6
        assert len({tuple(one) for one in review}) == 1
        asked = len(self.server.requests)
        self.verdicts(bench)
        assert len(self.server.requests) == asked

    @pytest.mark.parametrize(
        "lie",
        [
            {"citations": [{"statistic": "rows", "value": 500}]},
            {"citations": [{"statistic": "made_up", "value": 2}]},
            {"citations": []},
            {"reason": "It is in 7,000 rows."},
        ],
    )
    def test_a_false_citation_makes_a_verdict_unsure(self, bench, lie):
        self.lie = lie
        assert self.verdicts(bench) == {"n/a": "unsure"}

    def test_a_flagged_decoy_makes_its_batch_unsure_and_is_no_finding(self, bench):
        self.flags = set(self.VALUES)
        [found] = scan(bench, self.VALUES).values()
        assert (found["value"], found["verdict"]) == ("n/a", "unsure")
        assert "decoy" in found["reason"]

    def test_a_run_uses_the_built_in_evidence_until_the_model_is_back(self, bench):
        self.server.script = lambda _: chat_server.Response(500)
        assert "stands in" in " ".join(bench.run().notes["scan_notes"])
        assert bench.sql("SELECT value, verdict FROM placeholders") == [("n/a", "placeholder")]
        self.server.script = self.answer
        assert [bench.run().facts["scan_calls"] for _ in range(2)] == [2, 0]


def test_a_patched_scan_equals_a_new_one_and_erasure_drops_its_values(bench):
    def deliver(file, first, junk):
        ages = [*range(20, 60), *junk]
        rows = (f"p{first + at},{age}" for at, age in enumerate(ages))
        bench.write(f"in/{file}.csv", "\n".join(["id,age", *rows]))

    def found():
        return [sorted(bench.sql(f"SELECT * FROM {t}")) for t in ("placeholders", "dq_values")]

    bench.pipeline("scan: true\nkey: id")
    deliver("a", 100, [-999, "unknown"])
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        [item] = (item for item in reviews.items("queue") if item.input_text == "-999")
        reviews.decide(item.item_id, "accept", None, "a test")
    for file, first, junk in (("b", 200, [-999] * 2), ("a", 300, ["?"]), ("c", 400, [-999])):
        deliver(file, first, junk)
        assert "placeholders" not in bench.run().rebuilds
    patched = found()
    assert [row[1:3] for row in patched[0]] == [("-999", 3), ("?", 1)]
    bench.run(full_refresh=True)
    assert found() == patched
    assert bench.dq("erase", "t", "p401", "--yes").exit_code == 0
    bench.run()
    assert bench.sql("SELECT v FROM dq_values WHERE v IN ('p401', 'p402')") == [("p402",)]
