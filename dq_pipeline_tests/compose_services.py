"""The services of docker-compose.yml as processes on loopback, in place of containers."""

import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text(encoding="utf-8"))["services"]
# Debian keeps the server's programs off the PATH.
PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
        os.environ["PATH"],
    ]
)
needs_postgres = pytest.mark.skipif(
    not shutil.which("initdb", path=PATH), reason="needs PostgreSQL: apt-get install postgresql"
)


# Below the range from which the system gives ports to outgoing connections.
_PORTS = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    for port in _PORTS:
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return str(port)
    raise AssertionError("No port is free.")


class Services(ExitStack):
    """Only addresses, ports and folders differ from the file."""

    def __init__(self, home, project):
        super().__init__()
        self.home = shutil.copytree(ROOT / "deploy", home)
        self._ports = {port: free_port() for port in ("3000", "3100", "4000", "5432")}
        self._places = dict.fromkeys([*SERVICES, "0.0.0.0"], "127.0.0.1")
        self._places["/project"] = str(project)

    def environment(self, name):
        own = {key: self._local(value) for key, value in SERVICES[name]["environment"].items()}
        return os.environ | own | {"PATH": PATH, "DAGSTER_HOME": str(self.home)}

    def start(self, name):
        if name == "postgres":
            self._start_postgres()
        else:
            self._spawn(name, self._command(name), cwd=self.home)

    def wait_until_healthy(self, name):
        kind, *command = SERVICES[name]["healthcheck"]["test"]
        assert kind == "CMD"
        command = [self._local(word) for word in command]
        options = {"env": self.environment(name), "cwd": self.home, "capture_output": True}
        self.wait_until(lambda: subprocess.run(command, **options).returncode == 0)

    def wait_until(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            logs = (f"{log.name}\n{log.read_text()[-3000:]}" for log in self.home.glob("*.log"))
            assert time.monotonic() < deadline, "\n".join(logs)
            time.sleep(1)

    def _command(self, name):
        """A service's own name in its command is a subcommand, not an address."""
        return [word if word == name else self._local(word) for word in SERVICES[name]["command"]]

    def _local(self, word):
        word = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", word)
        word = re.sub("|".join(self._ports), lambda port: self._ports[port[0]], word)
        return self._places.get(word, word).replace("@postgres:", "@127.0.0.1:")

    def _start_postgres(self):
        environment = self.environment("postgres")
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "password").write_text(environment["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)
        name = environment["POSTGRES_USER"]
        options = {"env": environment, "user": user, "cwd": folder, "check": True, "text": True}
        initdb = ["initdb", "--no-sync", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password"]
        subprocess.run([*initdb, "-U", name, "data"], **options)
        create = ["postgres", "--single", "-D", "data", "postgres"]
        subprocess.run(create, input=f"CREATE DATABASE {name}\n", **options)
        serve = ["postgres", "-F", "-D", "data", "-k", "", "-h", "127.0.0.1"]
        self._spawn("postgres", [*serve, "-p", self._ports["5432"]], user=user, cwd=folder)

    def _spawn(self, name, command, **options):
        log = self.enter_context((self.home / f"{name}.log").open("w"))
        options |= {"env": self.environment(name), "stdout": log, "stderr": log}
        self.enter_context(_running(list(command), options))


@contextmanager
def _running(command, options):
    process = psutil.Popen(command, **options)
    try:
        yield
    finally:
        children = process.children(recursive=True)
        process.terminate()
        psutil.wait_procs([process], timeout=5)
        for one in (process, *children):
            with suppress(psutil.NoSuchProcess):
                one.kill()
