import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal

from dq_pipeline_tests.workbench import finding

BAD = object()
READINGS = {
    "integer": {"7": 7, "3.00": 3, "-007": -7, " +5 ": 5, "1.5": BAD, "1_000": BAD, "9" * 19: BAD},
    "decimal": {"1.50": Decimal("1.5"), "0.1234567891": BAD, "1e3": Decimal(1000), "x": BAD},
    "float": {"1.25": 1.25, "1e-3": 0.001, ".5": 0.5, "9007199254740993": BAD},
    "boolean": {"true": True, "No": False, "1": True, "maybe": BAD},
    "date": {"2025-03-04": date(2025, 3, 4), "2025-02-30": BAD, "2025-03-04 10:00": BAD},
    "timestamp": {
        "2025-03-04T10:00:00-03:00": datetime(2025, 3, 4, 13),
        "2025-03-04T10:00:00Z": datetime(2025, 3, 4, 10),
        "2025-03-04 10:00:00.25": datetime(2025, 3, 4, 10, 0, 0, 250_000),
        "2025-03-04": datetime(2025, 3, 4),
        "2025-03-04 25:00:00": BAD,
    },
}


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def test_a_value_takes_its_type_without_loss_or_quarantines_its_row(bench):
    cases = [(kind, *case) for kind, readings in READINGS.items() for case in readings.items()]
    rows = [[text if name == kind else "" for name in READINGS] for kind, text, _ in cases]
    bench.pipeline(
        "columns:\n" + "".join(f"  a_{kind}: {{type: {kind}}}\n" for kind in READINGS),
        as_csv([f"a_{kind}" for kind in READINGS], rows),
    )
    report = bench.run()
    stored = bench.sql(
        f"SELECT {', '.join(f'a_{kind}' for kind in READINGS)} FROM t ORDER BY _line"
    )
    assert [
        row[list(READINGS).index(case[0])] for row, case in zip(stored, cases, strict=True)
    ] == [None if value is BAD else value for _, _, value in cases]
    assert bench.sql("SELECT _line, _reasons FROM quarantine ORDER BY 1") == [
        (line, f'["a_{kind}_type"]')
        for line, (kind, _, value) in enumerate(cases, 2)
        if value is BAD
    ]
    assert "in/a.csv:6: '1.5' is not a whole number" in finding(report, "a_integer_type")[1]


def test_times_without_an_offset_are_in_the_pipelines_zone(bench):
    bench.pipeline(
        "timezone: America/Sao_Paulo\ncolumns: {seen: {type: timestamp}}",
        "seen\n2025-03-04 10:00:00\n2025-03-04T10:00:00Z\n4 March 2025 10:00 PM\n",
    )
    bench.run()
    assert bench.sql("SELECT seen FROM t ORDER BY _line") == [
        (datetime(2025, 3, 4, 13),),
        (datetime(2025, 3, 4, 10),),
        (datetime(2025, 3, 5, 1),),
    ]


def test_text_is_folded_trimmed_or_left_alone_and_each_change_is_logged(bench):
    bench.pipeline(
        """
        columns:
          town: {values: [São Paulo, Łódź], aliases: {SP: São Paulo}, missing: [N/A]}
          code: {trim: true}
        """,
        'Town ,code,note\n" SAO  paulo",\ta , x \nlodz,007,-\nsp,b,\nN/A,c,\nAtlantis ,d,\n',
        source='{files: "in/*", missing: ["-"]}',
    )
    bench.run()
    assert bench.sql("SELECT town, town_source, code, note FROM t ORDER BY _line") == [
        ("São Paulo", "source", "a", " x "),
        ("Łódź", "source", "007", None),
        ("São Paulo", "source", "b", None),
        (None, None, "c", None),
        ("Atlantis ", "source", "d", None),
    ]
    assert set(bench.sql("SELECT column_name, before, after, reason FROM changes")) == {
        ("town", " SAO  paulo", "São Paulo", "spelling"),
        ("town", "lodz", "Łódź", "spelling"),
        ("town", "sp", "São Paulo", "spelling"),
        ("town", "N/A", None, "missing"),
        ("code", "\ta ", "a", "trimmed"),
        ("note", "-", None, "missing"),
    }


def test_corrections_set_empty_or_leave_cells_and_the_last_entry_wins(bench):
    bench.pipeline(
        """
        key: [id]
        corrections: fixes.csv
        columns: {id: {type: integer}, qty: {type: integer}}
        """,
        "id,qty,note\n1,5,a\n1,6,b\n2,many,c\n3,7,d\n4,8,e\n",
    )
    bench.write(
        "fixes.csv", "id,qty,note,reason\n1,9,,first\n01,10,,second\n2,3,,count\n3,,NULL,gone\n"
    )
    assert bench.run().facts["quarantined"] == 0
    rows = bench.sql("SELECT id, qty, qty_source, note, note_source FROM t ORDER BY _line")
    assert rows == [
        (1, 10, "correction", "a", "source"),
        (1, 10, "correction", "b", "source"),
        (2, 3, "correction", "c", "source"),
        (3, 7, "source", None, "correction"),
        (4, 8, "source", "e", "source"),
    ]
    assert set(bench.sql("SELECT before, after, reason FROM changes")) == {
        ("5", "10", "second"),
        ("6", "10", "second"),
        ("many", "3", "count"),
        ("d", None, "gone"),
    }


def test_a_list_from_a_file_is_narrowed_by_another_column(bench):
    bench.write("towns.csv", "name,state\nIpirá,BA\nIbirá,SP\n")
    bench.pipeline(
        """
        columns:
          town:
            values: {file: towns.csv, column: name, within: {uf: state}}
            checks: [accepted_values]
        """,
        "town,uf\nipira,ba\nipira,SP\nibira,\n",
    )
    bench.run()
    assert bench.sql("SELECT town FROM t ORDER BY _line") == [("Ipirá",), ("Ipirá",), ("Ibirá",)]
    assert bench.checks()["town_accepted_values"]["value"] == 1


def test_awkward_names_and_values_stay_as_they_are(bench):
    values = [
        "O'Hara",
        'say "hi"',
        "back\\slash\\",
        "two\nlines",
        "ação",
        "'); DROP TABLE t; --",
        "$a ? %s",
    ]
    names = ["order", "ship city", "preço", "1_code"]
    listed = ", ".join(json.dumps(value) for value in values)
    rules = f"{{values: [{listed}], checks: [not_null, unique, accepted_values]}}"
    bench.pipeline(
        "columns:\n" + "".join(f"  {name}: {rules}\n" for name in names),
        as_csv(names, [[value.upper(), value, value, value] for value in values]),
    )
    assert all(check.passed for check in bench.run().checks)
    published = bench.sql(
        'SELECT "order", "ship city", "preço", "1_code" FROM judged_t ORDER BY _row'
    )
    assert published == [(value,) * 4 for value in values]


def test_a_table_source_is_cleaned_into_a_copy_and_left_alone(bench):
    rows = [(1, "red", "2"), (1, "red", "2"), (2, "BLUE", "x")]
    bench.pipeline(
        "columns: {colour: {values: [Red, Blue]}, qty: {type: integer}}", source="{table: src}"
    )
    bench.create_table("src", {"id": "integer", "colour": "text", "qty": "text"}, rows)
    facts = bench.run().facts
    assert (facts["loaded"], facts["published"], facts["quarantined"]) == (3, 2, 1)
    assert bench.sql("SELECT id, colour, qty FROM judged_t") == [(1, "Red", 2)] * 2
    assert sorted(bench.sql("SELECT * FROM src")) == rows

    bench.sql("UPDATE src SET qty = '4' WHERE id = 2")
    assert bench.run().facts["published"] == 3
