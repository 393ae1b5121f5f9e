"""`dq profile` and `dq suggest` on a table, on every engine."""

import json
import math
from datetime import date

import pytest

COLUMNS = {"id": "integer", "x": "float", "day": "date", "n": "text", "zip": "text", "no": "text"}
ROWS = [
    (1, 1.0, date(2020, 1, 2), "10", "01234", None),
    (2, 2.0, date(2020, 3, 4), "NA", "01234", None),
    (3, 6.0, None, "9", "98765", None),
    (4, math.nan, None, "9", "55555", None),
]


def test_a_table_is_profiled_in_three_scans_and_its_suggested_file_passes(bench):
    bench.pipeline(source="{table: src}")
    bench.create_table("src", COLUMNS, ROWS)
    bench.statements.clear()
    found = {
        one["column"].lower(): one
        for one in json.loads(bench.dq("profile", "src", "--json").stdout)
    }

    def figures(name, *keys):
        return tuple(found[name][key] for key in keys)

    assert len([text for text in bench.statements if "COUNT" in text]) == 3 + len(found)
    assert figures("id", "type", "rows", "distinct", "min", "max") == ("integer", 4, 4, 1, 4)
    assert figures("x", "max", "mean", "median", "stddev") == pytest.approx((6, 3, 2, 7**0.5))
    assert figures("day", "nulls", "min", "max") == (2, "2020-01-02", "2020-03-04")
    assert figures("n", "type", "markers", "distinct", "min", "max") == ("integer", 1, 2, 9, 10)
    assert figures("zip", "type", "distinct", "max_length") == ("text", 3, 5)
    assert found["zip"]["top"][0] == {"value": "01234", "rows": 2}
    assert figures("no", "nulls", "distinct", "top") == (4, 0, [])

    bench.write("t.yaml", bench.dq("suggest", "t").stdout)
    assert bench.run().facts
    checks = bench.checks()
    assert {"id_unique", "zip_pattern", "n_range", "day_range"} <= checks.keys()
    assert {one["status"] for one in checks.values()} == {"pass"}
