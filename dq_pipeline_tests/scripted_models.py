"""Model types that exist only in tests. Importing this module adds them to the catalog."""

import duckdb

from dq_pipeline.models.base import (
    Assessment,
    Model,
    ModelSettings,
    ModelUnavailable,
    Reply,
)


class Scripted(ModelSettings, name="scripted"):
    """As filler, the first value named or else `otherwise`; as judge, `score`."""

    model: str = "scripted"
    otherwise: str | None = None
    reply: str | None = None
    score: float = 1.0
    down_after: int | None = None
    opens: str | None = None

    @property
    def language_model(self):
        return self.model

    def open(self, warehouse, schema):
        return _Scripted(self)


class _Scripted(Model):
    def __init__(self, script):
        self.script = script

    def _numbered(self, requests):
        for index, request in enumerate(requests):
            if index == self.script.down_after:
                raise ModelUnavailable("connection refused")
            if self.script.opens:  # Fails while this process has the file open for writing.
                duckdb.connect(self.script.opens, read_only=True).close()
            yield index, request

    def fill(self, task, questions):
        for index, (text, allowed) in self._numbered(questions):
            first = [*task.mentions(allowed).named_in(text), self.script.otherwise][0]
            yield index, Reply(self.script.reply) if self.script.reply else Reply.of(first)

    def judge(self, task, cases):
        for index, _ in self._numbered(cases):
            yield index, Assessment(self.script.score, "scripted")
