"""Files in a bucket of SeaweedFS, a real server of S3's protocol, on loopback."""

import json
import shutil
import subprocess
import time

import fsspec
import pytest

from dq_pipeline.sources.listing import ServedFile
from dq_pipeline_tests.compose_services import free_port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs seaweedfs, from conda-forge"),
]
KEY, SECRET = "dq-tests", "hunter2-secret"
PAGE = 1_000


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("seaweed"), free_port()
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "users.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    parts = ("master", "volume", "filer")
    ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
    s3 = ["-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.config=users.json"]
    local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.volumeSizeLimitMB=16"]
    alone = ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.raftHashicorp"]
    given = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            ["weed", "server", *local, *alone, *ports, *s3], cwd=folder, stdout=log, stderr=log
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while "Start Seaweed S3 API Server" not in (said := (folder / "log").read_text()):
                assert server.poll() is None and time.monotonic() < deadline, said[-2000:]
                time.sleep(0.5)
            fsspec.filesystem("s3", **given).mkdir("feeds")
            yield given
        finally:
            server.kill()


def ids(bench):
    bench.run()
    return sorted(one for (one,) in bench.sql("SELECT id FROM judged_t"))


def source(pattern, options):
    return json.dumps({"files": f"s3://feeds/{pattern}", "storage_options": options})


def test_files_past_a_listings_first_page_are_loaded_and_followed(bench, options):
    bucket = fsspec.filesystem("s3", **options)
    bucket.pipe({f"feeds/in/b{n:04}.log": b"" for n in range(PAGE + 50)})
    bucket.pipe({"feeds/in/a.csv": b"id\n1\n", "feeds/in/z é.csv": b"id\n2\n"})
    bench.pipeline("", source=source("in/*.csv", options))
    assert ids(bench) == ["1", "2"]
    assert bench.run().facts["new_rows"] == 0
    bucket.pipe({"feeds/in/z é.csv": b"id\n3\n", "feeds/in/zz.csv": b"id\n4\n"})
    assert ids(bench) == ["1", "3", "4"]


def test_a_wrong_secret_is_an_error_that_does_not_show_it(bench, options):
    bench.pipeline("", source=source("in/*.csv", options | {"secret": "not-the-secret"}))
    [error] = bench.attempt().errors
    assert "credentials" in error and "not-the-secret" not in error


def test_a_file_on_a_server_is_unfinished_while_it_grows(tmp_path):
    (path := tmp_path / "a.csv").write_text("n\n12")
    filesystem = fsspec.filesystem("file")
    listed = ServedFile(filesystem, filesystem.info(str(path)))
    assert (listed.seconds_unchanged() < 60, listed.is_open_for_writing()) == (True, False)
    path.write_text("n\n1234\n")
    assert listed.is_open_for_writing()
