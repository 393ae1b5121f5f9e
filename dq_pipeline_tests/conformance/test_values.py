"""Values that engines would round, shift or merge, if they were left to."""

from datetime import date, datetime
from decimal import Decimal

from dq_pipeline_tests.conformance.test_checks import monitor, values
from dq_pipeline_tests.sources.test_reading import parquet, workbook


def test_skipped_and_repeated_hours_follow_the_columns_rule(bench):
    times = ["2025-03-09 02:30:00", "2025-11-02 01:30:00", "2025-11-02 12:00:00"]
    times += ["0000-01-01 00:00:00", "9999-12-31 23:00:00"]
    bench.pipeline(
        """
        timezone: America/New_York
        max_quarantined: 100%
        columns:
          a: {type: timestamp}
          b: {type: timestamp, repeated_time: earlier}
          c: {type: timestamp, repeated_time: quarantine}
          d: {type: date}
        """,
        "a,b,c,d\n" + "".join(f"{t},{t},{t},{t[:10]}\n" for t in times),
    )
    bench.run()
    assert bench.sql("SELECT a, b, c, d FROM t ORDER BY _line") == [
        (None, None, None, date(2025, 3, 9)),
        (datetime(2025, 11, 2, 6, 30), datetime(2025, 11, 2, 5, 30), None, date(2025, 11, 2)),
        (*[datetime(2025, 11, 2, 17)] * 3, date(2025, 11, 2)),
        (None, None, None, None),
        (None, None, None, date(9999, 12, 31)),
    ]


def test_a_stored_value_is_no_spelling_and_has_no_say_on_those_beside_it(bench):
    bench.pipeline(
        """
        key: id
        corrections: fixes.xlsx
        columns:
          id: {type: integer}
          kg: {type: decimal, decimal: ",", also_named: weight}
          day: {type: date, format: "%Y-%d-%m"}
        """,
        "id;kg;day\n1;1.125;2025-03-04\n7;;\n",
    )
    day = date(2025, 3, 4)
    rows = [["day", "weight", "id"], [day, 1.125, 2], ["2025-03-04", "1.125", 3]]
    bench.write("in/b.xlsx", workbook(a=rows))
    bench.write("fixes.xlsx", workbook(a=[["id", "kg", "reason"], [7, 2.125, "weighed"]]))
    bench.run()
    bench.write("in/c.parquet", parquet(id=[4], kg=[1.125], day=[day]))
    bench.write("in/d.jsonl", '{"kg":1.125,"id":5}\n{"kg":"1.125","id":6}\n')
    assert bench.run().rebuilds == {}
    spelt, stored = (1125, date(2025, 4, 3)), (1.125, day)
    assert bench.sql("SELECT kg, day FROM judged_t ORDER BY id") == [
        *(spelt, stored, spelt, stored),
        *((1.125, None), (1125, None), (2.125, None)),
    ]


def test_amounts_are_quarantined_while_their_column_mixes_currencies(bench):
    def published():
        return [price for (price,) in bench.sql("SELECT price FROM judged_t ORDER BY 1")]

    bench.pipeline("columns: {price: {type: decimal}}", "id,price\n1,$5.00\n2,7\n")
    bench.run()
    bench.write("in/b.csv", "id,price\n3,$6\n")
    assert (bench.run().rebuilds, published()) == ({}, [5, 6, 7])
    bench.write("in/b.csv", "id,price\n3,¥500\n")
    assert (bench.run().rebuilds["t"], published()) == ("the currencies in price changed", [7])
    bench.dq("unload", "t", "b.csv")
    bench.run()
    assert published() == [5, 6, 7]


def test_the_last_delivery_wins_whatever_its_name(bench):
    def kept():
        report = bench.run()
        return report.rebuilds, bench.sql("SELECT id, v FROM judged_t ORDER BY 1")

    bench.pipeline("key: id\ndedupe: {latest: _loaded_at}")
    bench.write("in/z.csv", "id,v\n1,old\n2,first\n2,second\n")
    kept()
    bench.write("in/a.csv", "id,v\n1,new\n3,only\n")
    assert kept() == ({}, [("1", "new"), ("2", "second"), ("3", "only")])
    bench.dq("unload", "t", "a.csv")
    assert kept() == ({}, [("1", "old"), ("2", "second")])


def test_copies_may_differ_in_width_and_spaces_but_not_in_a_sign_or_letter(bench):
    texts = ["AB 1", "ＡＢ\u3000１", "ガス", "ｶﾞｽ", "カス", "a = b", "a ≠ b", "мой", "мои"]
    bench.pipeline("dedupe: true", "\n".join(["text", *texts]))
    bench.run()
    assert bench.sql("SELECT _line, _kept_line FROM duplicates ORDER BY 1") == [(3, 2), (5, 4)]


def test_a_filled_decimal_keeps_its_digits(bench):
    bench.pipeline("columns: {n: {type: decimal, fill: {default: 0.000000001}}}", "id,n\n1,\n2,3\n")
    bench.run()
    assert bench.sql("SELECT n FROM judged_t ORDER BY id") == [(Decimal("1e-9"),), (3,)]


def test_keys_and_limits_are_compared_as_values(bench):
    big = 2**53
    columns = {"i": "integer", "f": "float", "d": "decimal", "at": "timestamp", "s": "text"}
    rows = [(big + 1, 0.1, Decimal("0.1"), datetime(2025, 1, 1), str(big + 1))]
    # It is the same float as the limit of `small`. BigQuery's stand-in keeps only five places.
    rows += [(big, 1.0, Decimal(1), datetime(2025, 1, 1, 5), "1234567890123456.2")]
    bench.pipeline()
    bench.create_table(
        "parent",
        {"f": "float", "d": "decimal", "day": "date"},
        [(float(big), Decimal(1), date(2025, 1, 1)), (0.1, Decimal("0.1"), None)],
    )
    settings = f"""
        columns:
          i: {{checks: [references: {{table: parent, column: f}}, max: {{fail: {{above: {big}}}}}]}}
          f: {{checks: [references: {{table: parent, column: d}}]}}
          at: {{checks: [references: {{table: parent, column: day}}]}}
          s:
            checks:
              - range: {{max: {big}}}
              - range: {{name: small, max: 1234567890123456.19}}
              - max: {{where: f < 1, fail: {{above: {big}}}}}
        checks: [references: {{table: parent, columns: {{d: f, f: d}}}}]
        """
    found = monitor(bench, columns, rows, settings)
    assert values(found) == {
        "i_references": 1,
        "f_references": 0,
        "at_references": 1,
        "references": 1,
        "i_max": big + 1,
        "s_max": big + 1,
        "s_range": 1,
        "small": 2,
    }
    assert {found[name]["status"] for name in ("i_max", "s_max")} == {"fail"}


def test_groups_windows_and_subqueries_mean_what_they_say(bench):
    columns = {"id": "integer", "a": "text", "b": "text", "day": "date", "written": "text"}
    cells = [("NULL", "x"), (None, "x"), ("p, q", "r"), ("p", "q, r"), ("old", "old")]
    days = [date(2026, 1, day) for day in (14, 14, 15, 15, 13)]
    rows = [(n, *two, day, str(day)) for n, (two, day) in enumerate(zip(cells, days, strict=True))]
    bench.pipeline()
    bench.create_table("banned", {"id": "integer"}, [(1,)])
    settings = """
        window: {time: day, last: 24h}
        checks:
          - row_count: {name: pairs, by: [a, b]}
          - row_count: {name: parity, by: id + 1 > 1}
          - holds:
              name: allowed
              condition: NOT EXISTS (SELECT 1 FROM banned AS t WHERE t.id = this.id)
          - holds:
              name: alone
              condition: (SELECT COUNT(*) FROM this AS o WHERE o.b = this.b) = 1
        """
    pairs = ['"NULL", x', "NULL, x", '"p, q", r', 'p, "q, r"']
    expected = {("pairs", group): 1 for group in pairs}
    expected |= {("parity", "true"): 3, ("parity", "false"): 1, "allowed": 1, "alone": 2}
    assert values(monitor(bench, columns, rows, settings)) == expected
    as_text = "window: {time: written, last: 24h}\nchecks: [row_count]"
    assert values(monitor(bench, columns, rows, as_text)) == {"row_count": 4}
