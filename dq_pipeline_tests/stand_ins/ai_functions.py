"""Stand-ins for AI_COMPLETE and AI.GENERATE_TABLE, written from the vendors' references.

They show that `dq` reads the documented shapes. They cannot show that the services send them.
"""

import json
import re

from dq_pipeline.warehouse.sql import literal
from dq_pipeline_tests.stand_ins.chat_server import TOKENS, by_reading


class Script:
    """Answers by reading. A prompt with a key of `errors` in it first fails with each of these."""

    def __init__(self):
        self.errors = {}
        self.prompts = []
        self.schemas = []
        self.statements = []

    def answer(self, prompt):
        self.prompts.append(prompt)
        for word, errors in self.errors.items():
            if word in prompt and errors:
                return None, errors.pop(0)
        return by_reading(prompt), None


def ai_complete(script, monkeypatch, kind):
    """A DuckDB function inside fakesnow, behind a macro that takes the named arguments."""
    from fakesnow.server import shared_fs

    def complete(prompt, response_format):
        # fakesnow upper-cases the keys of an object constant, which Snowflake does not.
        given = json.loads(response_format, object_hook=lambda o: {k.lower(): o[k] for k in o})
        script.schemas.append(given["schema"])
        answer, error = script.answer(prompt)
        output = [{"raw_message": answer, "type": "json"}]
        details = {"structured_output": output, "usage": {"total_tokens": TOKENS}}
        return json.dumps({"value": None if error else details, "error": error})

    name = f"complete_{id(script)}"
    shared_fs.duck_conn.create_function(
        name, complete, ["VARCHAR", "VARCHAR"], "VARCHAR", side_effects=True
    )
    shared_fs.duck_conn.execute(
        f"""CREATE OR REPLACE MACRO TEST.main.ai_complete(model, prompt, model_parameters,
        response_format, show_details, return_error_details) AS CASE
        WHEN show_details AND return_error_details THEN {name}(prompt, to_json(response_format))
        END"""
    )
    run = kind.run

    def recorded(warehouse, statement):
        if "AI_COMPLETE(" in statement:
            script.statements.append(statement)
        return run(warehouse, statement)

    monkeypatch.setattr(kind, "run", recorded)


_CALL = re.compile(
    r"AI\.GENERATE_TABLE\(MODEL `[^`]+`, \((?P<input>.*)\), "
    r"STRUCT\('(?P<schema>[^']*)' AS output_schema, [\d.]+ AS temperature\)\)$",
    re.DOTALL,
)


def generate_table(script, monkeypatch, kind):
    """The emulator runs the call's input, then the statement with rows in place of the call."""
    run = kind.run

    def output(warehouse, index, prompt, schema):
        answer, error = script.answer(prompt)
        usage = json.dumps({"usage_metadata": {"total_token_count": TOKENS}})
        cells = [
            ("dq_index", "INT64", index),
            *((name, of, (answer or {}).get(name)) for name, of in map(str.split, schema)),
            ("full_response", "STRING", None if error else usage),
            ("status", "STRING", error or ""),
        ]
        return "SELECT " + ", ".join(
            f"CAST({warehouse.render(literal(value))} AS {of}) AS `{name}`"
            for name, of, value in cells
        )

    def answered(warehouse, statement):
        if call := _CALL.search(statement):
            script.statements.append(statement)
            script.schemas.append(call["schema"])
            rows = [
                output(warehouse, index, prompt, call["schema"].split(", "))
                for batch in run(warehouse, call["input"])
                for index, prompt in batch
            ]
            statement = f"{statement[: call.start()]}({' UNION ALL '.join(reversed(rows))})"
        return run(warehouse, statement)

    monkeypatch.setattr(kind, "run", answered)
