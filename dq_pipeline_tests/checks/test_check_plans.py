"""DuckDB's tuned plan gives what one plain query gives, and so do the failing rows."""

import math
import random

import pytest

from dq_pipeline.checks.evaluate import failing_rows
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.session import reading
from dq_pipeline.warehouse.duckdb import DuckDB

COLUMNS = {"id": "integer", "n": "integer", "x": "float", "s": "text"}
RULES = {
    "id": ["unique: {", "not_null: {", "references: {table: src, column: n,"],
    "n": ["unique: {", "range: {min: 0, max: 3,", "non_zero: {", "no_outliers: {"],
    "x": ["unique: {", "range: {max: 1,", "range: {min: 0,", "non_negative: {", "numeric: {"],
    "s": [
        *("unique: {", "pattern: {regex: '[a-z]+',", "range: {min: 0, max: 5,", "trimmed: {"),
        *("not_blank: {", "length: {min: 1, max: 2,", "accepted_values: {values: [a, 7],"),
        *("valid_json: {", "consistent_case: {", "holds: {condition: 'LENGTH(s) > n',"),
    ],
}


def random_rows(rng):
    size = rng.choice([0, 1, 7, 300])
    ids = rng.sample(range(-5, size * rng.choice([1, 2, 500])), size)
    for _ in range(rng.choice([0, 0, 2]) if size else 0):
        ids[rng.randrange(size)] = rng.choice([*ids[:3], None])
    pools = [
        [-1, 0, 1, 2, 3, 4, 2**62, None],
        [-0.5, 0.0, 1.0, 1.5, math.nan, math.inf, None],
        ["a", "Ab", "aB", " a", "", "3", "7", "{", None],
    ]
    pools = [rng.sample(pool, rng.randint(1, len(pool))) for pool in pools]
    return [(id, *map(rng.choice, pools)) for id in ids]


def random_checks(rng):
    lines = ["columns:"]
    for name, rules in RULES.items():
        lines += [f"  {name}:", f"    optional: {rng.random() < 0.5}", "    checks:"]
        for at, rule in enumerate(rules):
            where = rng.choice(["", "", "where: n > 0,", "where: s <> 'a',"])
            lines.append(f"      - {rule} {where} name: {name}_{at}}}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(20))
def test_the_tuned_plan_equals_the_plain_one(bench, monkeypatch, seed):
    rng = random.Random(seed)
    bench.pipeline(random_checks(rng), source="{table: src}")
    bench.create_table("src", COLUMNS, random_rows(rng))
    project = bench.project
    with reading(project, project.pipelines["t"]) as session:
        checks = [check for check in session.pipeline.all_checks if isinstance(check, RowRule)]
        checker = checker_of(session)
        scopes, tuned = checker.scopes("raw", checks), checker.check("raw", checks)
        monkeypatch.setattr(DuckDB, "scans_are_billed", True)
        assert tuned == checker.check("raw", checks)
        listed = [
            session.store.warehouse.count(failing_rows(*one, None, COLUMNS)) for one in scopes
        ]
    assert listed == [result.failing_rows for result in tuned]
