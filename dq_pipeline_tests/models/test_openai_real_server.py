"""Model type `openai` against `transformers serve`, with a real and very small chat model.

That server ignores `response_format`, so the model follows the prompt alone.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from dq_pipeline.models.base import Case, Task
from dq_pipeline.models.openai import OpenAISettings

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RULES = "columns: {colour: {values: [red, blue], fill: {from: note}}}\n"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("serve") / "log"
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--dtype", "float32"]
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=output,
            env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"},
        ) as server,
    ):
        try:
            while True:
                assert server.poll() is None, log.read_text()
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            url = f"http://127.0.0.1:{port}/v1"
            limits = {"concurrency": 1, "temperature": 0, "max_tokens": 60, "timeout": "5m"}
            yield {"type": "openai", "model": MODEL, "base_url": url, **limits}
        finally:
            server.kill()


def test_a_guess_of_the_real_filler_is_not_published(bench, endpoint):
    bench.pipeline(RULES, "id,colour,note\n1,,a red one\n2,,plain\n")
    bench.target(filler=endpoint)
    facts = bench.run().facts
    assert (facts["filler_calls"], facts["pending"]) == (2, 0)
    assert facts["tokens"] > 200
    assert bench.sql("SELECT colour FROM judged_t ORDER BY id") == [("red",), (None,)]


def test_the_real_judge_gives_a_wrong_value_no_margin(endpoint):
    settings = OpenAISettings(**endpoint)
    task = Task("colour", "What is the colour?", "The colour is {value}.")
    [(_, found)] = settings.open(None, "").judge(task, [Case("a red one", "blue", ("red", "blue"))])
    assert found.rival == "red"
    assert "Supporting Evidence" in found.reason
    assert not settings.accepts(found.score, found.rival_score)
