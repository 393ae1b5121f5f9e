"""`dq ui`."""

import os
import signal
import sys

import click

from dq_pipeline.cli.terminal import (
    project_options,
    say,
)
from dq_pipeline.orchestration.instance import dagster_home
from dq_pipeline.project.project import Project


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=3000,
    help="The port, on loopback. Default: 3000.",
)
@project_options
def ui(port: int, folder: str | None, target: str | None) -> None:
    """Start Dagster's UI and daemon on this machine.

    \b
    Example:
      dq ui --port 3001
    """
    project = Project.read(folder, target)
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "DQ_PROJECT": str(project.folder),
        "DQ_TARGET": project.target_name,
        "DQ_UI_PORT": str(port),
    }
    command = [sys.executable, "-m", "dagster", "dev", "--module-name", "dq_pipeline.definitions"]
    command += ["--working-directory", str(project.folder)]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    say(f"Starting Dagster at http://127.0.0.1:{port}", err=True)
    # A script's `dq ui &` starts with SIGINT ignored, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, command, environment)
