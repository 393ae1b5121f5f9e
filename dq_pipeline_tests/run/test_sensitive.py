"""`sensitive: true` on a column."""

import pytest

from dq_pipeline.review.service import Cell, open_reviews
from dq_pipeline_tests.leaks import files_with, tables_with
from dq_pipeline_tests.reports import report
from dq_pipeline_tests.workbench import finding

SECRETS = ("secret", "987654")
CSV = """
    mail,salary,city,note,age
    secret1@x.org,987654,Porto,secret note on Porto,30
    secret2,secret pay,,secret note on Lisbon,31
    secret3@x.org,10,,secret riddle,old
    secret4@x.org,a,stray,comma,is,here
"""
SETTINGS = """
    key: email
    scan: true
    corrections: fixes.csv
    columns:
      email:
        sensitive: true
        also_named: mail
        checks: [pattern: {regex: ".*@.*", warn: 0}, drift: {per: delivery}]
      salary: {sensitive: true, type: integer, checks: [max: {warn: {above: 100}}]}
      note: {sensitive: true}
      login: {compute: "LOWER(email)"}
      city: {values: [Lisbon, Porto], fill: {from: note}}
      age: {type: integer}
    checks:
      - holds: {name: casts, condition: "CAST(email AS INTEGER) > 0"}
    views:
      contacts: SELECT email AS contact FROM this
"""


def test_its_cells_stay_in_the_warehouse(bench):
    bench.target(trulens={"database": "sqlite:///trulens.sqlite"})
    bench.write("fixes.csv", "email,city\nsecret9@x.org,Porto\n")
    bench.pipeline(SETTINGS, CSV)
    first = bench.dq("run")
    bench.write("in/b.csv", "mail,salary,city,note,age\nsecret5@x.org,5,Porto,secret,5\n")
    printed = first.output + bench.dq("run").output + bench.dq("check").output
    assert first.exit_code == 0 and "fixes.csv:2" in printed and "in/a.csv:3" in printed
    assert "'old'" in printed and not any(one in printed for one in SECRETS)
    assert bench.checks()["salary_max"]["status"] == "warn"
    assert files_with(bench.folder, *SECRETS) == {"test.duckdb"}
    assert files_with(bench.folder, "(sensitive)")
    assert "judged_t" in tables_with(bench, *SECRETS)
    assert "secret2" in bench.dq("rows", "t", "email_pattern").output


def test_an_error_that_quotes_a_cell_is_cut_short(bench):
    columns = 'email: {sensitive: true}, n: {compute: "CAST(email AS INTEGER)"}'
    bench.pipeline(f"columns: {{{columns}}}", "email\nsecret@x.org\n")
    done = bench.dq("run")
    assert done.exit_code == 1 and "cut short" in done.output and "secret" not in done.output
    assert files_with(bench.folder / ".dq", "secret@") == set()


def test_a_row_with_a_sensitive_key_can_be_mended_and_stays_so(bench):
    settings = "key: email\ncolumns: {email: {sensitive: %s}, age: {type: integer}}"
    bench.pipeline(settings % "true", "email,age\nsecret@x.org,old\nb@x.org,3\n")
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        [item] = reviews.items("quarantine")
        assert "secret" not in repr(item)
        reviews.decide(
            item.item_id, "correct", "80", "steward", Cell(item.rows[0].name, "age", "asked")
        )
    for is_sensitive in ("true", "false"):
        bench.pipeline(settings % is_sensitive)
        bench.run()
        assert bench.published("age") == [(80,), (3,)]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("city: {fill: {from: [x, Note]}}", "would send the sensitive column 'Note' to big"),
        ("c: {compute: note}, d: {fill: {from: c}}", "would send the sensitive column 'c'"),
        ("city: {checks: [not_null: {by: 'LOWER(note)'}]}", "would name its groups"),
        ("born: {sensitive: true, checks: [freshness: {warn: anomaly}]}", "history of sensitive"),
        ("pay: {sensitive: true, checks: [max: {warn: anomaly}]}", "history of sensitive cells"),
    ],
)
def test_a_setting_that_would_expose_it_is_refused(bench, settings, problem):
    bench.target(filler={"type": "openai", "model": "big", "base_url": "http://127.0.0.1:9/v1"})
    bench.pipeline(f"columns: {{note: {{sensitive: true}}, {settings}}}", "note\nx\n")
    done = bench.dq("run")
    assert (done.exit_code, problem in done.output) == (2, True), done.output
    assert "t.yaml:3" in done.output


def test_the_report_and_the_ci_files_show_none_of_its_cells(bench):
    bench.write("fixes.csv", "email,city\nsecret9@x.org,Porto\n")
    bench.pipeline(SETTINGS, CSV)
    written = {}
    for command in ("run", "check"):
        junit, markdown = bench.folder / f"{command}.xml", bench.folder / f"{command}.md"
        bench.dq(command, "--junit", junit, "--markdown", markdown)
        written |= {path.name: path.read_text("utf-8") for path in (junit, markdown)}
    written["report"] = report(bench)
    for name, text in written.items():
        assert "email_pattern" in text and "salary_max" in text and "old" in text, name
        assert not any(secret in text for secret in (*SECRETS, "987,654")), name
    assert "(sensitive)" in written["report"].partition("Examples of failing rows")[2]


def test_an_unreadable_file_is_reported_with_its_line_and_no_cell(bench):
    bench.pipeline("columns: {email: {sensitive: true}}", "email,n\nbo@x.org,1\n")
    bench.write("in/b.csv", "email,n\nç@x.org,2\n".encode() + b"ada@x.org\xff,3\n")
    message = finding(bench.attempt(), "files_readable")[1]
    assert "See in/b.csv:3" in message and "ada@" not in message


def test_a_repeated_header_is_as_sensitive_as_the_first(bench):
    rules = "columns: {phone: {sensitive: true}, n: {checks: [not_null]}}"
    bench.pipeline(rules, "n,phone,Phone,phone\n,555-0101,555-0102,555-0103\n")
    [failure] = [one for one in bench.attempt().checks if one.check == "n_not_null"]
    assert failure.examples.rows
    assert "555-" not in str(failure.examples)


PEOPLE = """
    columns:
      Email:
        sensitive: true
      pay: {type: integer, sensitive: true}
    views:
      contacts: SELECT id, LOWER(email) AS contact FROM this
"""


def reader(bench, source, settings="", name="u"):
    bench.write(f"{name}.yaml", f"name: {name}\nschema: {name}\nsource: {source}\n{settings}")


def test_its_cells_stay_hidden_in_the_pipelines_that_read_it(bench):
    bench.pipeline(PEOPLE, "id,email,pay\n1,secret@x.org,987654\n")
    rules = "columns: {id: {trim: true}, pay: {checks: [max: {warn: {above: 1}}]}}"
    reader(bench, "{table: judged_t}", rules)
    rules = "columns: {contact: {checks: [pattern: {regex: x, warn: 0}]}}"
    reader(bench, "{table: contacts}", rules, "v")
    done = bench.dq("run")
    assert done.exit_code == 0 and "pay_max" in done.output and "contact_pattern" in done.output
    assert not any(secret in done.output for secret in SECRETS)
    assert files_with(bench.folder, *SECRETS) == {"test.duckdb"}


@pytest.mark.parametrize(
    ("source", "settings", "hidden"),
    [
        ("{table: judged_t}", "columns: {b: {compute: email}}", "email pay b"),
        ("{table: judged_t}", "columns: {b: {also_named: pay}}", "email pay b"),
        ("{table: judged_t}", "columns: {pay: {sensitive: false}}", "email"),
        ("{query: 'SELECT pay * 2 AS a, COUNT(email) AS b FROM t'}", "", "email pay a"),
        ("{query: 'SELECT * FROM (UNPIVOT t ON pay INTO NAME b VALUE a)'}", "", "email pay a"),
        ("{query: 'SELECT * FROM t UNPIVOT (a FOR b IN (pay))'}", "", "email pay a"),
        ("{query: 'SELECT after AS a FROM main.changes'}", "", "a"),
        ("{query: 'SELECT TO_JSON(t) AS a, COUNT(*) AS b FROM t'}", "", "email pay a"),
        ("{query: 'SELECT x.*, CONCAT(*COLUMNS(*)) AS a, id AS b FROM t x'}", "", "email pay a"),
        ("{query: 'SELECT EXISTS (SELECT * FROM t) AS a, TO_JSON(t.*) AS b'}", "", "email pay b"),
        ("{query: 'SELECT a, b FROM x UNION SELECT * FROM t'}", "", "email pay a b"),
        (
            "{query: 'SELECT id AS a, id AS b FROM x UNION SELECT id, pay FROM t'}",
            "",
            "email pay b",
        ),
        (
            "{files: x.csv}",
            "columns: {a: {fill: {lookup: {table: judged_t, column: email, match: id}}}}",
            "a",
        ),
        ("{files: x.csv}", "columns: {id: {checks: [references: {table: judged_t}]}}", ""),
    ],
)
def test_the_mark_follows_the_cells_down_a_chain(bench, source, settings, hidden):
    bench.pipeline(PEOPLE)
    reader(bench, source, f"{settings}\ndedupe: true")
    reader(bench, "{table: u.judged_u}", name="a_last")
    for name in ("u", "a_last"):
        is_sensitive = bench.project.pipelines[name].is_any_sensitive
        found = [column for column in ("id", "email", "pay", "a", "b") if is_sensitive([column])]
        assert found == hidden.split()


def test_the_mark_holds_while_its_file_does_not_load(bench):
    bench.pipeline(PEOPLE + "    checks: [\n")
    reader(bench, "{table: judged_t}")
    assert bench.project.pipelines["u"].sensitive == ["email", "pay"]


def test_a_reader_may_not_name_groups_after_another_pipelines_cells(bench):
    bench.pipeline(PEOPLE)
    reader(bench, "{table: judged_t}", "checks: [row_count: {by: email}]")
    assert "u.yaml:4" in bench.project.broken["u"].error
    assert "`sensitive: false` overrides" in bench.project.broken["u"].error


@pytest.mark.parametrize("table", ["judged_t", "raw_t", "quarantine", "duplicates", "contacts"])
def test_the_mark_holds_for_a_table_named_with_the_targets_schema(bench, table):
    bench.pipeline(PEOPLE)
    reader(bench, f"{{table: {bench.schema}.{table}}}")
    assert "email" in bench.project.pipelines["u"].sensitive
