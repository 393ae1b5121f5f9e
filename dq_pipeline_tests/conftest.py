import pytest

from dq_pipeline_tests.workbench import Workbench


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in ("DAGSTER_HOME", "DQ_PROJECT", "DQ_TARGET"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path)
