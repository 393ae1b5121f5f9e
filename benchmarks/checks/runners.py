"""One tool on one DuckDB file: `runners.py TOOL FILE` prints its time, memory and verdicts.

Each runner imports its tool, then returns the work to time. NULL fails only the not-null checks.
With FLIGHTS_URL, dq and Soda check the table `public.flights` of that PostgreSQL instead.
"""

import gc
import json
import os
import resource
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from suite import COLUMNS, LISTS, NOT_NULL, PATTERNS, RANGES, UNIQUE

os.environ |= {"SODA_CORE_TELEMETRY_ENABLED": "false", "GX_ANALYTICS_ENABLED": "false"}
URL = os.environ.get("FLIGHTS_URL")


def dq(file):
    import duckdb  # noqa: F401  Imports are not timed.

    from dq_pipeline.checks.base import CHECKS
    from dq_pipeline.project.project import Project
    from dq_pipeline.run.builders import checker_of
    from dq_pipeline.run.session import reading
    from dq_pipeline.warehouse.base import WAREHOUSES

    assert CHECKS.kinds and WAREHOUSES.kinds  # Reading a catalog imports its modules.
    columns = {name: {"optional": True, "checks": []} for name in COLUMNS}
    rules = [(name, "not_null", {}) for name in NOT_NULL] + [(UNIQUE, "unique", {})]
    rules += [(name, "range", {"min": low, "max": high}) for name, (low, high) in RANGES.items()]
    rules += [(name, "accepted_values", {"values": values}) for name, values in LISTS.items()]
    rules += [(name, "pattern", {"regex": regex}) for name, regex in PATTERNS.items()]
    for name, rule, options in rules:
        columns[name]["checks"].append({rule: options})
    pipeline = {"name": "watch", "source": {"table": "flights"}, "columns": columns}
    pipeline["checks"] = [{"row_count": {"fail": {"below": 1}}}]
    target = {"warehouse": {"type": "duckdb", "path": file.name}}
    if URL:
        import psycopg  # noqa: F401

        target = {"warehouse": {"type": "postgres", "url": URL, "schema": "public"}}
    (file.parent / "watch.yaml").write_text(json.dumps(pipeline))
    (file.parent / "dq.yaml").write_text(
        json.dumps({"pipelines": "watch.yaml", "targets": {"t": target}})
    )

    kinds = {"row_count", *(rule for _, rule, _ in rules)}

    def work():
        project = Project.load(file.parent)
        [watch] = project.select([])
        checks = [check for check in watch.checks_by_stage["raw"] if check.kind in kinds]
        with reading(project, watch) as session:
            results = checker_of(session).check("raw", checks)
        return {result.check: {"pass": True, "fail": False}[result.status] for result in results}

    return work


def soda(file):
    from soda_core.contracts import verify_contract_locally

    connected = _soda_on_postgres(file.parent) if URL else _soda_on_duckdb(file)

    columns = {name: [] for name in COLUMNS}

    def add(name, rule, kind, **options):
        columns[name].append({kind: {"name": f"{name}_{rule}", "qualifier": rule, **options}})

    add(UNIQUE, "unique", "duplicate")
    for name in NOT_NULL:
        add(name, "not_null", "missing")
    for name, (low, high) in RANGES.items():
        add(name, "range", "invalid", valid_min=low, valid_max=high)
    for name, values in LISTS.items():
        add(name, "accepted_values", "invalid", valid_values=values)
    for name, regex in PATTERNS.items():
        add(name, "pattern", "invalid", valid_format={"name": name, "regex": f"^{regex}$"})
    contract = file.parent / "contract.yml"
    listed = [{"name": name, "checks": checks} for name, checks in columns.items()]
    table = [{"row_count": {"name": "row_count"}}]
    dataset = "db/test/public/flights" if URL else "db/main/flights"
    contract.write_text(json.dumps({"dataset": dataset, "columns": listed, "checks": table}))

    def work():
        session = verify_contract_locally(**connected(), contract_file_path=str(contract))
        [verified] = session.contract_verification_results
        outcomes = {"PASSED": True, "FAILED": False}
        return {one.check.name: outcomes[one.outcome.name] for one in verified.check_results}

    return work


def _soda_on_duckdb(file):
    import duckdb
    from soda_duckdb import DuckDBDataSource

    opened = DuckDBDataSource.from_existing_cursor
    return lambda: {"data_sources": [opened(duckdb.connect(file).cursor(), name="db")]}


def _soda_on_postgres(folder):
    url, settings = urlsplit(URL), folder / "source.yml"
    connection = {"host": url.hostname, "port": url.port, "database": url.path[1:]}
    connection |= {"user": url.username, "password": url.password}
    settings.write_text(json.dumps({"type": "postgres", "name": "db", "connection": connection}))
    return lambda: {"data_source_file_path": str(settings)}


def pandera(file):
    """On Polars, its fastest backend. Reading the checked columns is part of the work."""
    import duckdb
    import pandera.polars as pa

    checks = {name: [] for name in COLUMNS}
    for name, (low, high) in RANGES.items():
        checks[name].append(pa.Check.in_range(low, high))
    for name, values in LISTS.items():
        checks[name].append(pa.Check.isin(values))
    for name, regex in PATTERNS.items():
        checks[name].append(pa.Check.str_matches(f"^{regex}$"))
    rules = {"not_nullable": "not_null", "field_uniqueness": "unique", "in_range": "range"}
    rules |= {"isin": "accepted_values", "str_matches": "pattern"}

    def work():
        frame = duckdb.connect(file).sql(f"SELECT {', '.join(COLUMNS)} FROM flights").pl()
        schema = pa.DataFrameSchema(
            {
                name: pa.Column(checks=own, nullable=name not in NOT_NULL, unique=name == UNIQUE)
                for name, own in checks.items()
            }
        )
        verdicts = dict.fromkeys(_names(), True) | {"row_count": frame.height > 0}
        try:
            schema.validate(frame, lazy=True)
        except pa.errors.SchemaErrors as errors:
            for name, check in errors.failure_cases.select("column", "check").unique().rows():
                verdicts[f"{name}_{rules[check.split('(')[0]]}"] = False
        return verdicts

    return work


def great_expectations(file):
    """On pandas, since it does not support DuckDB. Reading the columns is part of the work."""
    import duckdb
    import great_expectations as gx
    import great_expectations.expectations as expect

    wanted = {f"{n}_not_null": expect.ExpectColumnValuesToNotBeNull(column=n) for n in NOT_NULL}
    wanted[f"{UNIQUE}_unique"] = expect.ExpectColumnValuesToBeUnique(column=UNIQUE)
    wanted["row_count"] = expect.ExpectTableRowCountToBeBetween(min_value=1)
    for n, (low, high) in RANGES.items():
        wanted[f"{n}_range"] = expect.ExpectColumnValuesToBeBetween(
            column=n, min_value=low, max_value=high
        )
    for n, values in LISTS.items():
        wanted[f"{n}_accepted_values"] = expect.ExpectColumnValuesToBeInSet(
            column=n, value_set=values
        )
    for n, regex in PATTERNS.items():
        wanted[f"{n}_pattern"] = expect.ExpectColumnValuesToMatchRegex(column=n, regex=f"^{regex}$")
    for name, expectation in wanted.items():
        expectation.meta = {"name": name}

    def work():
        frame = duckdb.connect(file).sql(f"SELECT {', '.join(COLUMNS)} FROM flights").df()
        asset = (
            gx.get_context(mode="ephemeral").data_sources.add_pandas("p").add_dataframe_asset("f")
        )
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        suite = gx.ExpectationSuite("flights", list(wanted.values()))
        results = batch.validate(suite, result_format="BOOLEAN_ONLY").results
        return {one.expectation_config.meta["name"]: one.success for one in results}

    return work


def _names():
    kinds = {"not_null": NOT_NULL, "range": RANGES, "accepted_values": LISTS, "pattern": PATTERNS}
    return [f"{UNIQUE}_unique", *(f"{name}_{kind}" for kind in kinds for name in kinds[kind])]


RUNNERS = {runner.__name__: runner for runner in (dq, soda, pandera, great_expectations)}

if __name__ == "__main__":
    timed = RUNNERS[sys.argv[1]](Path(sys.argv[2]))
    seconds = []
    for _ in ("first", "again"):
        gc.collect()  # Closes the last connection, and charges no tool for its imports' garbage.
        started = time.perf_counter()
        found = timed()
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "bytes": peak, "verdicts": found}))
