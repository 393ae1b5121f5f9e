"""`dq report`."""

import json
import shutil
from datetime import timedelta

import pytest

from dq_pipeline.audit.outcome import Outcome
from dq_pipeline.checks.limits import percent
from dq_pipeline.fill.grade import Grade
from dq_pipeline.report.repairs import certainty
from dq_pipeline.run import stages
from dq_pipeline.run.session import writing
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.audit.test_grading import grade, label, open_items, paints
from dq_pipeline_tests.reports import report, states, text_of
from dq_pipeline_tests.review.test_review_browser import browser  # noqa: F401

SCRIPT = "<script>alert(1)</script>"


def test_the_orders_example(bench):
    bench.example("orders")
    [ran] = json.loads(bench.dq("run", "--json").stdout)
    text = text_of(report(bench))
    assert "orders has warnings" in text and "Of 16 checks, 2 warned and 14 passed." in text
    assert f"Published {ran['published']} " in text
    assert f"Set aside for failing a check {ran['quarantined']} " in text
    assert (
        f"city: {ran['filled']} cells Filled in by a model, and accepted by a second. "
        "How sure? Nobody has checked"
    ) in text


def test_only_a_pipeline_that_ran_and_passed_looks_healthy(bench):
    settings = {
        "fine": "",
        "never": "",
        "held": "columns: {a: {checks: {not_null: {per: delivery, block: true}}}}",
        "blocked": "checks: {row_count: {fail: {below: 5}, block: true}}",
        "broken": "colums: {}",
    }
    for name, more in settings.items():
        bench.write(
            f"{name}.yaml", f"name: {name}\nschema: {name}\nsource: {{files: in/*}}\n{more}"
        )
    bench.write("in/a.csv", "a,b\n1,1\n")
    bench.write("in/b.csv", "a,b\n,kept back\n")
    assert states(report(bench, "fine")) == [("fine", "Not checked")]
    assert not (bench.folder / "test.duckdb").exists()

    bench.dq("run", "fine", "held", "blocked")
    page = report(bench)
    assert states(page) == [
        ("broken", "Not running"),
        ("blocked", "Stopped"),
        ("held", "Data held back"),
        ("never", "Not checked"),
        ("fine", "Passed"),
    ]
    text = text_of(page)
    assert "4 of 5 data sets need attention" in text and "Nothing has been published." in text
    assert "Held back: in/b.csv" in text and "empty kept back in/b.csv 2" in text
    assert "pipelines/broken.yaml:4" in text and str(bench.folder) not in text

    shutil.rmtree(bench.folder / ".dq")  # As on a machine without Dagster's storage.
    found = dict(states(report(bench)))
    assert (found["fine"], found["held"], found["blocked"]) == ("Unconfirmed", "Failing", "Failing")


def test_a_warehouse_that_cannot_be_read_is_said_so(bench):
    bench.pipeline()
    (bench.folder / "test.duckdb").write_text("not a database" * 1000)
    result = bench.dq("report", "--out", bench.folder / "report.html")
    assert result.exit_code == 1 and "could not be read" in result.stderr
    assert states((bench.folder / "report.html").read_text()) == [("t", "Unknown")]
    assert bench.dq("report", "--out", bench.folder).exit_code == 2


def test_monitors_in_one_schema_show_their_own_results(bench):
    bench.create_table("shop_a", {"v": "text", "w": "text"}, [("1", "sound")])
    bench.create_table("shop_b", {"v": "text", "w": "text"}, [(None, "faulty")])
    for name, source in (("one", "table: shop_a"), ("many", "tables: shop_*")):
        bench.write(
            f"{name}.yaml",
            f"name: {name}\nsource: {{{source}}}\ncolumns: {{v: {{checks: not_null}}}}",
        )
    bench.dq("run")
    page = report(bench)
    assert states(page) == [("many", "Failing"), ("one", "Passed")]
    text = text_of(page)
    assert "shop_b: NULLs: 1 of 1 rows" in text and "v w empty faulty" in text
    assert "Where the rows went" not in text


def test_a_partition_that_was_accepted_is_no_longer_a_problem(bench):
    bench.pipeline("""
        partitions: {every: month, start: 2024-01-01, file_name: "%Y-%m.csv"}
        checks: {row_count: {fail: {below: 1}, block: true}}
        """)
    for month in ("01", "03"):
        bench.write(f"in/2024-{month}.csv", f"a\n{month}\n")
    bench.dq("run", "--partition", "2024-01-01..2024-03-01")
    assert "2024-02-01: row_count is 0" in text_of(report(bench))
    bench.dq("accept", "t", "2024-02-01")
    bench.dq("run", "--partition", "2024-03-01")
    assert states(report(bench)) == [("t", "Passed")]


def test_a_long_history_gives_a_small_page_with_its_age_and_limits(bench):
    bench.create_table("sales", {"v": "integer"}, [(1,), (2,)])
    bench.pipeline(
        "checks: {row_count: {warn: anomaly, fail: {below: 1}}}", source="{table: sales}"
    )
    project = bench.project
    pipeline = project.pipelines["t"]
    with writing(project, pipeline, utc_now() - timedelta(days=3)) as session:
        stages.check(session, "raw", pipeline.all_checks)
    bench.sql("""INSERT INTO quality_results
        SELECT q.* REPLACE (evaluated_at - TO_HOURS(n) AS evaluated_at, 2 + n % 5 AS value)
        FROM quality_results AS q, UNNEST(RANGE(1, 9000)) AS hours(n)""")
    page = report(bench)
    text = text_of(page)
    assert len(page) < 20_000 and page.count("<polyline") == page.count("<polygon") == 1
    assert "Last checked 3 days ago" in text and "Row count Value, in the last 120 runs" in text
    assert "Fails below 1" in text and page.count('class="fail" stroke=') == 1


def test_example_rows_show_the_failing_column_of_a_wide_table_without_padding(bench):
    names, cells = ",".join(f"c{n}" for n in range(45)), ",".join(["1.50"] * 45)
    bench.pipeline(
        "columns: {price: {type: decimal, checks: {range: {min: 500}}}}",
        f"{names},price\n" + "".join(f"{cells},{price}\n" for price in ("38.62", "0", "100")),
    )
    bench.dq("run")
    text = text_of(report(bench))
    assert "price c0 c1 c2 c3 c4 c5 c6 file line" in text and "in/a.csv 2" in text
    assert all(f" {price} 1.50 " in text for price in ("38.62", "0", "100"))


def test_changes_of_a_sensitive_column_are_counted_and_not_shown(bench):
    bench.pipeline(
        """
        columns:
          full name: {sensitive: true, trim: true}
          pay: {sensitive: true, type: integer, checks: {max: {fail: {above: 99999}}}}
          town: {trim: true}
        """,
        "Full Name,pay,town\n Secret Name ,54321, Recife \n",
    )
    bench.run()
    bench.run()
    page = report(bench)
    assert "Secret" not in page and "54,321" not in page
    assert "sensitive, and not shown" in page and "Recife → Recife" in text_of(page)


@pytest.mark.parametrize(
    ("outcome", "precision", "bound", "expected"),
    [
        (Outcome(9, 9, 0, None, None), None, None, "Nobody has checked"),
        (
            Outcome(9, 9, 0, None, None, vouched=9),
            0.98,
            0.9399,
            "98% of the changes in it were right. With 95% confidence, at least 93.9%",
        ),
        (Outcome(9, 9, 0, 0.95, None), 1.0, None, "not yet proof"),
        (Outcome(9, 9, 0, 0.95, 0.7, vouched=9), 1.0, 0.95, "at least 95.0% of the published"),
        (
            Outcome(9, 9, 0, 0.95, 0.7, drift=["later rows differ"]),
            1.0,
            0.95,
            "Later fills are withheld, as later rows differ.",
        ),
    ],
)
def test_certainty_claims_what_the_audit_supports(outcome, precision, bound, expected):
    grade = Grade("city", outcome, 100, 0, {}, precision, bound, None, [])
    assert expected in certainty("ai_fill", grade)


@pytest.mark.slow
def test_an_audits_labels_reach_the_page(bench):
    paints(bench)
    bench.run()
    label(bench, open_items(bench))
    bench.run()
    precision = percent(grade(bench)["precision"])
    assert f"{precision} of the changes in it were right. With 95% confidence" in text_of(
        report(bench)
    )


def hostile_report(bench):
    bench.pipeline(
        f"""
        description: "{SCRIPT}"
        owner: "{SCRIPT}"
        columns:
          "{SCRIPT}":
            trim: true
            checks: {{not_null: {{by: g, description: "{SCRIPT}"}}}}
        """,
        f"{SCRIPT},g\n,</svg>{SCRIPT}\x1b\n {SCRIPT} ,{'w' * 300}\n",
    )
    bench.run()
    bench.run()
    return report(bench)


def test_data_stays_text(bench):
    page = hostile_report(bench)
    assert "<script" not in page and "\x1b" not in page and page.count("</svg>") == 1
    assert text_of(page).count(SCRIPT) >= 10


@pytest.mark.slow
def test_in_a_browser_it_loads_nothing_and_fits_a_phone(bench, request):
    hostile_report(bench)  # First, since Dagster cannot run beside Playwright's event loop.
    address, requested = (bench.folder / "report.html").as_uri(), []
    page = request.getfixturevalue("browser").new_page(viewport={"width": 360, "height": 800})
    page.on("request", lambda sent: requested.append(sent.url))
    page.goto(address)
    assert requested == [address] and page.locator("script").count() == 0
    assert page.locator("th").first.inner_text() == SCRIPT
    assert page.locator("svg polyline").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_file_that_is_overwritten_gets_a_point_for_each_delivery(bench):
    bench.pipeline("checks: {row_count: {per: delivery}}", "a\n1\n2\n")
    for rows in ("1\n2\n", "1\n2\n3\n", "1\n2\n3\n"):
        bench.write("in/a.csv", f"a\n{rows}")
        bench.run()
    assert "in the last 2 files checked" in text_of(report(bench))
