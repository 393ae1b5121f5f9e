"""BigQuery's AI.GENERATE_TABLE.

https://docs.cloud.google.com/bigquery/docs/reference/standard-sql/bigqueryml-syntax-generate-table
"""

import json
from collections.abc import Mapping

from pydantic import Field

from dq_pipeline.models.base import Reply
from dq_pipeline.models.chat import ChatModel, ChatSettings, Schema
from dq_pipeline.models.in_warehouse import RowError, WarehouseModel
from dq_pipeline.warehouse.base import Row, Warehouse

_TYPES = {"string": "STRING", "integer": "INT64", "number": "FLOAT64", "boolean": "BOOL"}
_OWN_COLUMNS = {"dq_index", "prompt", "full_response", "status"}
_TOKENS = (
    "COALESCE(JSON_VALUE(full_response, '$.usage_metadata.total_token_count'), "
    "JSON_VALUE(full_response, '$.usageMetadata.totalTokenCount'))"
)


class BigQueryModelSettings(ChatSettings, name="bigquery"):
    """A remote model called with AI.GENERATE_TABLE, inside the target's BigQuery project."""

    model: str = Field(pattern=r"^([\w.:-]+\.)?\w+\.\w+$")
    """A remote model, as [project.]dataset.name."""

    needs_warehouse = "bigquery"

    def open(self, warehouse: Warehouse, schema: str) -> ChatModel:
        return _GenerateTable(self, warehouse)


class _GenerateTable(WarehouseModel):
    def _statement(self, prompts: Mapping[int, str], schema: Schema) -> str:
        if taken := _OWN_COLUMNS & set(schema["properties"]):
            raise ValueError(f"AI.GENERATE_TABLE has a column of its own called {min(taken)}")
        fields = ", ".join(f"`{name}` AS `{name}`" for name in schema["properties"])
        rows = ", ".join(
            f"STRUCT({index} AS dq_index, {prompt} AS prompt)" for index, prompt in prompts.items()
        )
        return (
            f"SELECT dq_index, TO_JSON_STRING(STRUCT({fields})) AS reply, status, "
            f"{_TOKENS} AS tokens FROM AI.GENERATE_TABLE(MODEL `{self._settings.model}`, "
            f"(SELECT dq_index, prompt FROM UNNEST([{rows}])), "
            f"STRUCT({self._literal(_fields(schema))} AS output_schema, 0.0 AS temperature))"
        )

    def _outcome(self, row: Row) -> Reply | RowError:
        reply, status, tokens = row
        if status:
            return RowError(status, retryable="A retryable error occurred" in status)
        empty = all(value is None for value in json.loads(reply).values())
        return Reply("" if empty else reply, int(tokens or 0))


def _fields(schema: Schema) -> str:
    return ", ".join(f"{name} {_type(part)}" for name, part in schema["properties"].items())


def _type(schema: Schema) -> str:
    if schema["type"] == "object":
        return f"STRUCT<{_fields(schema)}>"
    if schema["type"] == "array":
        return f"ARRAY<{_type(schema['items'])}>"
    return _TYPES[schema["type"]]
