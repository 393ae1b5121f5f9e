"""A stand-in for BigQuery: bqemulator on loopback runs statements, and ZetaSQL vets them."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dq_pipeline_tests.stand_ins import bigquery_analyzer

PYTHON = Path(__file__).parents[2] / ".venv-bigquery" / "bin" / "python"


@dataclass
class StandIn:
    endpoint: str

    def settings(self, schema):
        return {
            "type": "bigquery",
            "project": "dq-test",
            "schema": schema,
            "endpoint": self.endpoint,
        }

    def verify(self, statement, warehouse):
        bigquery_analyzer.verify(statement, warehouse)


@contextmanager
def serve(tmp_folder):
    launcher = Path(__file__).with_name("bigquery_launcher.py")
    log = Path(tmp_folder, "bqemulator.log")
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [PYTHON, "-I", launcher],
            cwd=tmp_folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as emulator,
    ):
        try:
            lines = (line.strip() for line in emulator.stdout)
            endpoint = next((line for line in lines if line.startswith("http://127.0.0.1:")), None)
            assert endpoint, log.read_text()
            yield StandIn(endpoint)
        finally:
            emulator.kill()
