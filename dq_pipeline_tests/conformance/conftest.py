"""Every test in this folder runs on DuckDB and on the stand-ins for Snowflake and BigQuery."""

import pytest


@pytest.fixture(params=["duckdb", "snowflake", "bigquery"])
def bench(request, on_engine):
    return on_engine(request.param)
