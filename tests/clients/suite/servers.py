"""The servers of one case, all on loopback: client -> recording proxy -> `toolgate serve` -> simulator."""

import json
import re
import subprocess
import threading
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from .install import BINARY_DIRECTORY
from .proxy import Exchange, RecordingProxy


class ServerProcess:
    """A child process that prints its listen address at startup."""

    def __init__(self, command: list, log_file: Path):
        self.process = subprocess.Popen(
            command,
            env={"HOME": str(log_file.parent), "PROVIDER_KEY": "dummy-provider-key"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = log_file.open("a")
        for line in self.process.stdout:
            self.log.write(line)
            if match := re.search(r"(?:^|listening on )http://(127\.0\.0\.1:\d+)", line):
                self.address = match[1]
                break
        else:
            self.log.close()
            raise RuntimeError(f"{command[0]} did not start: {log_file.read_text()}")
        self.log_thread = threading.Thread(target=self.log.writelines, args=[self.process.stdout])
        self.log_thread.start()

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self.log_thread.join()
        self.log.close()


class Servers(ExitStack):
    """If `scenario.restarts_gateway` is set, each client request goes to a new gateway process."""

    def __init__(self, output_directory: Path, scenario):
        super().__init__()
        self.output_directory = output_directory
        self.scenario = scenario
        self.exchanges: list[Exchange] = []

    def __enter__(self):
        with ExitStack() as cleanup:
            self.simulator = ServerProcess(
                [BINARY_DIRECTORY / "simulator"], self.output_directory / "simulator.log"
            )
            cleanup.callback(self.simulator.close)
            self.write_config()
            self.start_gateway()
            cleanup.callback(lambda: self.gateway.close())
            proxy = RecordingProxy(self.get_gateway_address, self.exchanges)
            self.url = cleanup.enter_context(proxy).url
            self.push(cleanup.pop_all())
        return self

    def write_config(self) -> None:
        store = f"file:{self.output_directory / 'journal'}"
        if self.scenario.loses_journal:
            store = "memory"
        lines = [self.scenario.build_config(), "[store]", f"url = {json.dumps(store)}"]
        lines += ["[[upstream]]", f'url = "http://{self.simulator.address}"']
        if not self.scenario.client.sends_credential:
            lines.append('api_key_env = "PROVIDER_KEY"')
        (self.output_directory / "toolgate.toml").write_text("\n".join(lines))

    def start_gateway(self) -> None:
        command = [BINARY_DIRECTORY / "toolgate", "serve", "--listen", "127.0.0.1:0"]
        command += ["--config", self.output_directory / "toolgate.toml"]
        command += ["--audit-log", self.output_directory / "audit.jsonl"]
        self.gateway = ServerProcess(command, self.output_directory / "gateway.log")

    def get_gateway_address(self) -> str:
        if self.scenario.restarts_gateway and self.exchanges:
            self.gateway.close()
            self.start_gateway()
        return self.gateway.address

    def fetch_upstream_requests(self) -> list[dict]:
        with urllib.request.urlopen(f"http://{self.simulator.address}/_sim/requests") as reply:
            return json.load(reply)
