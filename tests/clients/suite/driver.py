"""Manages a driver process. One process runs many cases, since an SDK is slow to import."""

import json
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from .install import NODE_DIRECTORY, PYTHON, SUITE_DIRECTORY

JOB_TIMEOUT_SECONDS = 600
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "NODE_MODULES": str(NODE_DIRECTORY / "node_modules"),
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
}


class Driver:
    def __init__(self, driver_file: str, log_file: Path):
        self.driver_file = driver_file
        self.log_file = log_file
        self.home_directory = TemporaryDirectory(prefix="toolgate-home-")
        self.process = None

    def start_process(self) -> subprocess.Popen:
        if self.driver_file.endswith(".py"):
            command = [PYTHON, SUITE_DIRECTORY / "drivers" / self.driver_file]
        else:
            command = ["node", NODE_DIRECTORY / self.driver_file]
        node_bin_directory = Path(shutil.which("node") or "/bin/node").parent
        directories = [NODE_DIRECTORY / "node_modules/.bin", node_bin_directory, os.defpath]
        search_path = os.pathsep.join(map(str, directories))
        with self.log_file.open("a") as log:
            return subprocess.Popen(
                command,
                cwd=self.home_directory.name,
                env={**ENVIRONMENT, "HOME": self.home_directory.name, "PATH": search_path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def run_job(self, job: dict) -> dict:
        """Returns `{"texts": [...]}` or `{"error": message}`."""
        self.process = self.process or self.start_process()
        print(json.dumps(job), file=self.process.stdin, flush=True)
        readable, _, _ = select.select([self.process.stdout], [], [], JOB_TIMEOUT_SECONDS)
        if readable and (result_line := self.process.stdout.readline()):
            return json.loads(result_line)
        self.kill_process()
        cause = f"the driver exited or timed out after {JOB_TIMEOUT_SECONDS} s"
        return {"error": f"{cause}; see {self.log_file}"}

    def kill_process(self) -> None:
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def close(self) -> None:
        self.kill_process()
        self.home_directory.cleanup()
