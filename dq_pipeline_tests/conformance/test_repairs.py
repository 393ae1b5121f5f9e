"""Every kind of repair in one pipeline, built and then patched."""

SETTINGS = """
key: id
columns:
  id: {type: integer}
  zip: {compute: "LPAD(zip, 5, '0')"}
  state: {fill: {sql: "REGEXP_EXTRACT(address, '([A-Z]{2})$', 1)"}}
  city:
    fill: {lookup: {table: zips, column: name, match: {zip: prefix}}}
    repair: {by: [zip]}
    checks: [determined_by: {columns: [zip]}]
  weight: {type: float, fill: {default: median, by: [state]}}
  boxes: {type: integer, fill: {default: mean}}
  carrier: {fill: {default: most_common, by: [zip]}}
  sent: {type: date, fill: {from: [note], extract: true}}
  pallets: {type: integer, optional: true, compute: "boxes * 2"}
"""
HEADER = "id,zip,address,state,city,weight,boxes,carrier,sent,note\n"
FIRST = """\
1,2134,Oak St MA,MA,Boston,1,1,post,2026-01-02,
2,02134,Elm St MA,,Boston,2,2,post,2026-01-02,
3,02134,Elm St MA,MA,Boston,10,6,van,2026-01-02,
4,02134,Ash St MA,MA,Bostn,,,,,paid 2026-01-01; sent 2026-01-03
5,35233,Pine St AL,AL,,7,3,van,2026-01-02,
6,10001,Pine St NY,NY,,7,3,van,2026-01-02,
"""
CHANGES = "SELECT column_name, before, after, source, reason FROM changes ORDER BY 1, 3, 2"


def test_each_repair_is_labelled_logged_and_patched_as_it_would_be_rebuilt(bench):
    zips = [("35233", "Birmingham"), ("10001", "New York"), ("10001", "Manhattan")]
    bench.create_table("zips", {"prefix": "text", "name": "text"}, zips)
    bench.pipeline(SETTINGS, HEADER + FIRST)
    bench.run()
    changes = [one for one in bench.sql(CHANGES) if one[0] not in ("pallets", "sent")]
    assert changes == [
        ("boxes", None, "3", "default", "mean of 5 rows"),
        ("carrier", None, "post", "default", "2 of 3 rows with the same zip"),
        ("city", None, "Birmingham", "lookup", "zips, for zip 35233"),
        ("city", "Bostn", "Boston", "dependency", "3 of 4 rows with zip 02134"),
        ("state", None, "MA", "computed", "REGEXP_EXTRACT(address, '([A-Z]{2})$', 1)"),
        ("weight", None, "2.0", "default", "median of 3 rows with the same state"),
        ("zip", "2134", "02134", "computed", "LPAD(zip, 5, '0')"),
    ]
    fourth = "SELECT CAST(sent AS TEXT), sent_source, pallets FROM judged_t WHERE id IN (3, 4)"
    assert sorted(bench.sql(fourth)) == [
        ("2026-01-02", "source", 12),
        ("2026-01-03", "ai_fill", 6),
    ]
    queue = "SELECT kind, input_text, verdict FROM review_queue ORDER BY 1, 2"
    assert bench.sql(queue) == [("lookup", "zip: 10001", "split")]

    # Two more rows take the majority away, so the old repair is undone.
    more = "".join(f"{at},02134,Ash St MA,MA,Allston,30,3,van,2026-01-02,\n" for at in (7, 8))
    bench.write("in/b.csv", HEADER + more)
    bench.create_table("zips", {"prefix": "text", "name": "text"}, zips[:2])
    assert not bench.run().rebuilds
    cells = "SELECT city, city_source, weight, carrier FROM judged_t WHERE id IN (4, 6) ORDER BY id"
    assert bench.sql(cells) == [("Bostn", "source", 10, "van"), ("New York", "lookup", 7, "van")]
    assert [one[1:] for one in bench.sql(queue)] == [
        ("zip: 02134\ncity: Allston", "split"),
        ("zip: 02134\ncity: Bostn", "split"),
    ]
    assert bench.checks()["city_determined_by"]["failing_rows"] == 3
    reads = ("SELECT * FROM judged_t ORDER BY id", CHANGES, queue)
    patched = list(map(bench.sql, reads))
    bench.run(full_refresh=True)
    assert list(map(bench.sql, reads)) == patched
