"""Snowflake Cortex: https://docs.snowflake.com/en/sql-reference/functions/ai_complete"""

import json
import re
from collections.abc import Mapping
from typing import Any

from dq_pipeline.models.base import Reply
from dq_pipeline.models.chat import ChatModel, ChatSettings, Schema
from dq_pipeline.models.in_warehouse import RowError, WarehouseModel
from dq_pipeline.warehouse.base import Row, Warehouse

# Snowflake gives a row's error as text, with no code for "try again".
_PASSING = re.compile(
    r"throttl|rate.?limit|too many requests|timed? ?out|try again|retry|internal (server )?error"
    r"|overloaded|capacity|temporar",
    re.IGNORECASE,
)


class CortexSettings(ChatSettings, name="cortex"):
    """A model called with AI_COMPLETE, inside the target's Snowflake account."""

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
