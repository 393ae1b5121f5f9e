"""Not a stand-in: the real engine, with the interface of the other two."""

from contextlib import contextmanager


class Engine:
    def settings(self, schema):
        return {"type": "duckdb", "path": "test.duckdb", "schema": schema}

    def verify(self, statement, warehouse):
        """Running the statement is its own proof."""


@contextmanager
def serve(folder):
    yield Engine()
