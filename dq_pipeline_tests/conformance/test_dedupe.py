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
