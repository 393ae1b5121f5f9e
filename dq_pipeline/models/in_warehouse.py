"""Chat models that are called in SQL: a statement succeeds while single rows fail.

https://docs.snowflake.com/en/sql-reference/functions/ai_complete
https://docs.cloud.google.com/bigquery/docs/reference/standard-sql/bigqueryml-syntax-generate-table
"""

import json
import re
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from dq_pipeline.models.base import Failure, ModelUnavailable, Reply
from dq_pipeline.models.chat import ChatModel, ChatSettings, Request, Schema
from dq_pipeline.warehouse.base import Row, Warehouse, WarehouseError
from dq_pipeline.warehouse.sql import literal

STATEMENT_BYTES = 900_000
"""Snowflake and BigQuery both refuse a statement over 1 MB."""
STATEMENT_PROMPTS = 500
"""Statements are kept short so that answers are stored along the way."""
FIRST_PAUSE_SECONDS = 2.0
_BYTES_AROUND_A_PROMPT = 50


class RowError(NamedTuple):
    message: str
    retryable: bool


class WarehouseModel(ChatModel):
    def __init__(self, settings: ChatSettings, warehouse: Warehouse) -> None:
        super().__init__(settings)
        self._settings = settings
        self._warehouse = warehouse

    @abstractmethod
    def _statement(self, prompts: Mapping[int, str], schema: Schema) -> str:
        """A query whose first column is the index. The prompts are SQL literals already."""

    @abstractmethod
    def _outcome(self, row: Row) -> Reply | RowError:
        """Reads the columns after the index."""

    def _literal(self, value: Any) -> str:
        return self._warehouse.render(literal(value))

    def _send(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
        for schema, indexes in _by_schema(requests):
            room = STATEMENT_BYTES - len(self._statement({}, schema).encode())
            batch: dict[int, str] = {}
            used = 0
            for index in indexes:
                prompt = self._literal("\n\n".join(m["content"] for m in requests[index].messages))
                size = len(prompt.encode()) + _BYTES_AROUND_A_PROMPT
                if size > room:
                    yield index, Failure("the prompt is too long for one statement (1 MB)")
                    continue
                if used + size > room or len(batch) == STATEMENT_PROMPTS:
                    yield from self._with_retries(batch, schema)
                    batch, used = {}, 0
                batch[index] = prompt
                used += size
            yield from self._with_retries(batch, schema)

    def _with_retries(
        self, prompts: Mapping[int, str], schema: Schema
    ) -> Iterator[tuple[int, Reply | Failure]]:
        unanswered = dict.fromkeys(prompts, self.meter.exhausted)
        for attempt in range(self._settings.retries + 1):
            batch = {index: prompts[index] for index in unanswered if self.meter.take()}
            if not batch:
                break
            if attempt:
                time.sleep(min(60, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)))
            outcomes = self._run(self._statement(batch, schema))
            for index in batch:
                outcome = outcomes.get(index, RowError("no row came back", retryable=True))
                if isinstance(outcome, Reply):
                    del unanswered[index]
                    yield index, outcome
                else:
                    unanswered[index] = Failure(" ".join(outcome.message.split())[:300])
                    if not outcome.retryable:
                        yield index, unanswered.pop(index)
        yield from unanswered.items()

    def _run(self, statement: str) -> dict[int, Reply | RowError]:
        try:
            rows = [row for batch in self._warehouse.run(statement) for row in batch]
        except WarehouseError as error:
            raise ModelUnavailable(" ".join(str(error).split())[:300]) from None
        return {int(row[0]): self._outcome(row[1:]) for row in rows}


def _by_schema(requests: Sequence[Request]) -> Iterator[tuple[Schema, list[int]]]:
    """A statement has one schema. Enums that differ are left to the prompt and to validation."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        groups[json.dumps(_without_enums(request.schema))].append(index)
    for shape, indexes in groups.items():
        first = requests[indexes[0]].schema
        shared = all(requests[index].schema == first for index in indexes)
        yield first if shared else json.loads(shape), indexes


def _without_enums(schema: Schema) -> Schema:
    bare = {keyword: value for keyword, value in schema.items() if keyword != "enum"}
    if "properties" in bare:
        bare["properties"] = {name: _without_enums(p) for name, p in bare["properties"].items()}
    if "items" in bare:
        bare["items"] = _without_enums(bare["items"])
    return bare


# Snowflake gives a row's error as text, with no code for "try again".
_PASSING = re.compile(
    r"throttl|rate.?limit|too many requests|timed? ?out|try again|retry|internal (server )?error"
    r"|overloaded|capacity|temporar",
    re.IGNORECASE,
)


class CortexSettings(ChatSettings, name="cortex"):
    """A model called with AI_COMPLETE, inside the target's Snowflake account.

    `model` is one that `SHOW CORTEX BASE MODELS` lists. A statement carries up to 500 prompts and
    900 kB. A row is retried if its error speaks of throttling, capacity, a timeout or an internal
    error. The `response_format` lists the allowed values when all prompts of a call have the same
    ones.
    """

    needs_warehouse = "snowflake"

    def open(self, warehouse: Warehouse, schema: str) -> ChatModel:
        return _Cortex(self, warehouse)


class _Cortex(WarehouseModel):
    def _statement(self, prompts: Mapping[int, str], schema: Schema) -> str:
        rows = ", ".join(f"({index}, {prompt})" for index, prompt in prompts.items())
        return (
            f"SELECT column1, AI_COMPLETE(model => {self._literal(self._settings.model)}, "
            "prompt => column2, model_parameters => {'temperature': 0}, "
            f"response_format => {self._constant({'type': 'json', 'schema': schema})}, "
            "show_details => TRUE, return_error_details => TRUE) AS reply "
            f"FROM (VALUES {rows})"
        )

    def _constant(self, value: Any) -> str:
        """The schema must be a SQL object, not JSON text."""
        if isinstance(value, Mapping):
            pairs = (f"{self._literal(key)}: {self._constant(part)}" for key, part in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._constant, value))}]"
        return self._literal(value)

    def _outcome(self, row: Row) -> Reply | RowError:
        try:
            result = _parsed(row[0])
            if error := result.get("error"):
                return RowError(str(error), retryable=bool(_PASSING.search(str(error))))
            details = _parsed(result["value"])
            answer = details["structured_output"][0]["raw_message"]
            tokens = int(details.get("usage", {}).get("total_tokens", 0))
        except (ValueError, LookupError, TypeError, AttributeError):
            return RowError("gave neither a structured reply nor an error", retryable=False)
        return Reply(answer if isinstance(answer, str) else json.dumps(answer), tokens)


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


_TYPES = {"string": "STRING", "integer": "INT64", "number": "FLOAT64", "boolean": "BOOL"}
_OWN_COLUMNS = {"dq_index", "prompt", "full_response", "status"}
_TOKENS = (
    "COALESCE(JSON_VALUE(full_response, '$.usage_metadata.total_token_count'), "
    "JSON_VALUE(full_response, '$.usageMetadata.totalTokenCount'))"
)


class BigQueryModelSettings(ChatSettings, name="bigquery"):
    """A remote model called with AI.GENERATE_TABLE, inside the target's BigQuery project.

    Create it with `CREATE MODEL … REMOTE WITH CONNECTION`, and give the connection's account
    `roles/aiplatform.user`. A statement carries up to 500 prompts and 900 kB, and the allowed
    values are only in the prompt. A row is retried if its error says `A retryable error occurred`.
    dq cannot see which model is behind a remote model, so make sure that the filler's and the
    judge's differ.
    """

    model: str = Field(pattern=r"^([\w.:-]+\.)?\w+\.\w+$")
    """A remote model in the data's location, as `[project.]dataset.name`."""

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
