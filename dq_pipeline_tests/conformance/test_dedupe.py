ROWS = """
    a,b,n,at
    ab,c,1.5,1
    a,bc,1.5,2
    " ÁB ",C,1.50,3
    ab|sc,,1.5,4
    ab,c,x,5
    ab,c,y,6
    a  B,c,,7
    a b,c,,8
    """


def test_copies_are_dropped_with_the_row_kept_and_views_follow(bench):
    rules = """
        columns: {n: {type: float}, at: {type: integer}}
        key: b
        corrections: fixes.csv
        views: {total: SELECT COUNT(*) AS n FROM this}
        """
    bench.write("fixes.csv", "b,a,reason\nbc,a,checked\nnone,a,typo\n")
    bench.pipeline(rules + "dedupe: {ignore: [at]}", ROWS)
    facts = bench.run().facts
    assert [facts[n] for n in ("loaded", "published", "quarantined", "duplicates")] == [8, 4, 2, 2]
    assert bench.sql("SELECT _line, _kept_line FROM duplicates ORDER BY 1") == [(4, 2), (9, 8)]
    assert bench.sql("SELECT n FROM total") == [(4,)]
    assert bench.checks()["corrections_apply"]["value"] == 1

    bench.pipeline(rules + "dedupe: {latest: at}")
    bench.run()
    assert bench.sql("SELECT _line FROM t ORDER BY 1") == [(3,), (4,), (5,), (9,)]


def test_across_files_keeps_as_many_equal_rows_as_the_fullest_file(bench):
    bench.pipeline("dedupe: {across: files}", "what,n\ntea,1\ntea,1\njam,2\n")
    bench.run()
    bench.write("in/b.csv", "what,n\ntea,1\ntea,1\ntea,1\njam,2\n")
    bench.run()
    assert sorted(bench.published("what")) == [("jam",), *[("tea",)] * 3]
    bench.write("in/b.csv", "what,n\ntea,1\njam,2\njam,2\n")
    bench.run()
    assert sorted(bench.published("what")) == [("jam",)] * 2 + [("tea",)] * 2


def test_an_empty_optional_key_part_is_a_value_unless_all_are_empty(bench):
    optional = "a: {optional: true}, b: {optional: true}, v: {type: integer}"
    settings = f"key: [a, b]\ndedupe: {{latest: v}}\ncolumns: {{{optional}}}"
    bench.pipeline(settings, "a,b,v\nx,,1\nx,,2\n,x,3\n,,4\n,,5\n")
    bench.run()
    assert bench.published("v") == [(2,), (3,), (4,), (5,)]


def test_rows_that_differ_in_their_last_digit_are_no_copies(bench):
    columns = "n: {type: integer}, x: {type: float}, d: {type: decimal}, ts: {type: timestamp}"
    row = ["9007199254740992", "0.1", "1.000000001", "2020-01-01 00:00:00.000001"]
    others = ["9007199254740993", "0.10000000000000002", "1.000000002", f"{row[3][:-1]}2"]
    rows = [row, row, *([*row[:at], other, *row[at + 1 :]] for at, other in enumerate(others))]
    text = "\n".join(["n,x,d,ts", *map(",".join, rows)])
    bench.pipeline(f"dedupe: true\ncolumns: {{{columns}}}", text)
    bench.run()
    assert bench.sql("SELECT _line FROM duplicates") == [(3,)]
