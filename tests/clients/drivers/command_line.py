"""Helpers for the agent CLI drivers. Each turn is a new process that resumes the conversation."""

import json
import os
import subprocess
import sys
from pathlib import Path

from job import Job

SERVER_NAME = "tracker"


def prepare_mcp_server(job: Job) -> list[str]:
    """Writes the tool list of `job`, and returns the command that starts the MCP server."""
    (Path(job.output_directory) / "tools.json").write_text(json.dumps(job.tools))
    script = Path(__file__).with_name("mcp_server.py")
    ready_file = Path(job.working_directory) / "mcp-ready"
    return [sys.executable, str(script), job.output_directory, SERVER_NAME, str(ready_file)]


def get_home_directory(job: Job) -> Path:
    """Returns the temporary home directory of `job`, and creates it on first use."""
    home_directory = Path(os.environ["HOME"]) / Path(job.output_directory).name
    home_directory.mkdir(exist_ok=True)
    return home_directory


def run_command(
    job: Job, command: list[str], environment: dict[str, str], prompt: str
) -> list[dict]:
    """Runs `command` with `prompt` on stdin, and parses its output as JSON Lines."""
    process = subprocess.run(
        command,
        cwd=job.working_directory,
        env={**os.environ, "HOME": str(get_home_directory(job)), **environment},
        input=prompt,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}: {process.stdout[-1000:]}")
    return [json.loads(line) for line in process.stdout.splitlines()]
