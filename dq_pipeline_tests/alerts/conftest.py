import socket

import pytest

from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline_tests.alerts.receivers import Http, Smtp, receiving
from dq_pipeline_tests.alerts.watched import PASS, RULES, Watched


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"{host} is not a receiver of this test")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def hook():
    with receiving(Http) as server:
        yield server


@pytest.fixture
def mail():
    with receiving(Smtp) as server:
        yield server


@pytest.fixture
def watched(bench, hook):
    bench.target(alerts=[{"url": hook.url}], dagster_url="https://dagster.example.com/")
    bench.pipeline(RULES, PASS)
    with open_instance(bench.project) as instance:
        yield Watched(bench, instance)
