"""One table gives the same typed rows and verdicts as a file, a table and a frame."""

import csv
import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_pipeline import check
from dq_pipeline_tests.sources.test_reading import workbook
from dq_pipeline_tests.workbench import Workbench

TYPES = {"n": "integer", "x": "float", "d": "decimal", "day": "date", "seen": "timestamp"}
TYPES |= {"flag": "boolean", "note": "text"}
CHECKS = {name: ["not_null", "unique"] for name in TYPES}
for number in "nxd":
    CHECKS[number] += ["min", "max", "non_negative"]
CHECKS["day"].append({"range": {"min": "2010-01-01"}})
CHECKS["seen"].append({"range": {"max": "2015-01-01 12:00:00"}})
RULES = {"columns": {name: {"type": TYPES[name], "checks": CHECKS[name]} for name in TYPES}}


def random_rows(random):
    makers = [
        lambda: random.randint(-9999, 10**7),
        lambda: random.choice([1.125, 1e-7, -2.5, 1234.567, random.randint(1, 10**6) / 1000]),
        lambda: Decimal(random.randint(-(10**5), 10**7)) / 1000,
        lambda: date(2000, 1, 1) + timedelta(random.randrange(9000)),
        lambda: datetime(2000, 1, 1) + timedelta(seconds=random.randrange(10**9)),
        lambda: random.random() < 0.5,
        lambda: random.choice(["007", "a, b", 'say "x"', "Zoë", "1,234", "NULL", "two\nlines"]),
    ]
    first, *others = ([make() for make in makers] for _ in range(25))
    return [first, *([n, *(None if random.random() < 0.1 else c for c in r)] for n, *r in others)]


def verdicts(results):
    own = (result for result in results if result["check"].split("_")[0] in TYPES)
    return {r["check"]: (r["status"], r["value"]) for r in own if r["check"][-5:] != "_type"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_form_of_a_table_gives_the_same_rows_and_verdicts(on_engine, tmp_path_factory, seed):
    rows = random_rows(Random(seed))
    table = pa.table(dict(zip(TYPES, map(list, zip(*rows, strict=True)), strict=True)))
    text, parquet = io.StringIO(), io.BytesIO()
    csv.writer(text).writerows([TYPES, *rows])
    pq.write_table(table, parquet)
    files = [text.getvalue().encode(), parquet.getvalue(), workbook(one=[list(TYPES), *rows])]
    benches = [Workbench(tmp_path_factory.mktemp("form")) for _ in files]
    for bench, content in zip(benches, files, strict=True):
        bench.pipeline(f"columns: {json.dumps(RULES['columns'])}", content)
    benches.append(server := on_engine("postgres"))
    server.create_table("src", TYPES, rows)
    server.pipeline(f"columns: {json.dumps(RULES['columns'])}", source="{table: src}")
    found = []
    for bench in benches:
        bench.attempt()
        typed = bench.sql(f"SELECT {', '.join(TYPES)} FROM t ORDER BY n")
        assert typed == sorted(map(tuple, rows), key=lambda row: row[0])
        found.append(verdicts(bench.checks().values()))
    frames = [table.to_pandas(), pd.DataFrame(rows, columns=list(TYPES), dtype=object)]
    found += [verdicts(check(frame, RULES).results) for frame in (*frames, pl.from_arrow(table))]
    assert len(found[0]) == 25
    assert all(other == found[0] for other in found)


def values(frame, rules):
    return {result["check"]: result["value"] for result in check(frame, rules).results}


def test_a_typed_cell_among_texts_keeps_its_meaning():
    mixed = [Decimal("2.375"), "1.000,5", 4.125]
    rules = {"columns": {"kg": {"type": "float", "decimal": ",", "checks": ["min", "sum"]}}}
    for frame in (pd.DataFrame({"kg": mixed}), pl.DataFrame(pl.Series("kg", mixed, pl.Object))):
        found = values(frame, rules)
        assert (found["kg_min"], found["kg_sum"]) == (2.375, 1007)


def test_an_instant_at_local_midnight_is_that_day(bench):
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-08-05"]).tz_localize("Asia/Tokyo")})
    bench.pipeline("timezone: Asia/Tokyo\ncolumns: {day: {type: date}}", frame.to_parquet())
    bench.run()
    assert bench.published("day") == [(date(2024, 8, 5),)]
    rules = {"timezone": "Asia/Tokyo", "columns": {"day": {"type": "date"}}}
    assert check(pl.from_pandas(frame), rules).passed
    assert values(pd.DataFrame({"day": [datetime(2024, 8, 4, 15)]}), rules)["day_type"] == 1


def test_a_frames_result_is_its_own_and_hides_sensitive_numbers():
    frame = pd.DataFrame({"pin": [9123456789012345678, 2], "n": [-1, 4]})
    result = check(frame, {"columns": {"n": {"checks": ["non_negative"]}}})
    frame.loc[0, "n"] = 8
    assert result.failing_rows("n_non_negative")["n"].tolist() == [-1]
    assert "1 " in result.results[0]["message"]
    doubled = {"type": "integer", "compute": "pin + pin", "checks": ["not_null"]}
    failed = check(frame, {"columns": {"pin": {"sensitive": True}, "twice": doubled}})
    assert not failed.passed
    assert "91234" not in str(failed.results)
