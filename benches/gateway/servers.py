"""Starts each server on a free loopback port, and reads its CPU time and memory from /proc."""

import asyncio
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    client_max_body_size 64m; client_body_buffer_size 64m;
    upstream provider {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 1000000; }}
    upstream second {{ server 127.0.0.1:{second_upstream}; keepalive 64; }}
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://provider; }}
        location /second/ {{ proxy_pass http://second/; }}
    }}
}}
"""
TOOLGATE_CONFIG = """
listen = "127.0.0.1:{port}"
upstream = [
    {{ url = "http://127.0.0.1:{upstream}" }},
    {{ url = "http://127.0.0.1:{second_upstream}", prefix = "/second" }},
]
{config}
"""
DENY_RULE = '[policy]\ndeny = ["*_delete_*"]\n'


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int

    def read_cpu_seconds(self) -> float:
        """Returns the user and system time of the process, including terminated threads."""
        # Linux's clock ID for the CPU time of `pid`. Python has no clock_getcpuclockid.
        return time.clock_gettime((~self.pid << 3) | 2)

    def read_resident_mb(self) -> float:
        page_count = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return page_count * resource.getpagesize() / 1e6


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Servers(ExitStack):
    """Owns the servers that it starts. Each has an empty environment and a temporary HOME."""

    def start_provider(self) -> Server:
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        port, script = find_free_port(), Path(__file__).with_name("provider.py")
        return self._start_server(
            "direct", port, [sys.executable, str(script.resolve()), str(port)], {}
        )

    def start_toolgate(
        self,
        program: Path,
        upstreams: list[Server],
        name: str = "toolgate",
        config: str = DENY_RULE,
        arguments: Sequence[str] = (),
    ) -> Server:
        """Starts `program`. Paths under /second go to the last of `upstreams`, others to the first."""
        port = find_free_port()
        command = [str(program.resolve()), "serve", "--config", "toolgate.toml", *arguments]
        text = TOOLGATE_CONFIG.format(
            port=port, upstream=upstreams[0].port, second_upstream=upstreams[-1].port, config=config
        )
        return self._start_server(name, port, command, {"toolgate.toml": text})

    def start_nginx(self, upstreams: list[Server]) -> Server:
        """Routes as `start_toolgate` does."""
        port = find_free_port()
        command = [
            shutil.which("nginx") or "/usr/sbin/nginx",
            "-p",
            ".",
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ]
        return self._start_server(
            "nginx",
            port,
            command,
            {
                "nginx.conf": NGINX_CONFIG.format(
                    port=port, upstream=upstreams[0].port, second_upstream=upstreams[-1].port
                )
            },
        )

    def start_smg(self, python: Path, api: str, upstream: Server) -> Server:
        port = find_free_port()
        options = {
            "host": "127.0.0.1",
            "port": port,
            "prometheus-host": "127.0.0.1",
            "prometheus-port": find_free_port(),
            "backend": "anthropic" if api == "messages" else "openai",
            "worker-urls": f"http://127.0.0.1:{upstream.port}",
            "policy": "round_robin",
            "history-backend": "none",
            "log-level": "error",
        }
        command = [str(python.absolute()), "-m", "smg.launch_router"]
        command += [f"--{key}={value}" for key, value in options.items()]
        command += ["--disable-tokenizer-autoload", "--disable-health-check"]
        server = self._start_server("smg", port, command, {})
        # SMG listens before it has registered its upstream.
        time.sleep(3)
        return server

    def _start_server(
        self, name: str, port: int, command: list[str], files: dict[str, str]
    ) -> Server:
        home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for file, text in files.items():
            (home / file).write_text(text)
        log = self.enter_context((home / "log").open("w"))
        process = self.enter_context(
            subprocess.Popen(command, cwd=home, env={"HOME": str(home)}, stdout=log, stderr=log)
        )
        self.callback(process.kill)
        for _ in range(1200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(name, port, process.pid)
            if process.poll() is not None:
                break
            time.sleep(0.05)
        raise RuntimeError(f"{name} did not start:\n{(home / 'log').read_text()}")


def run_with_servers(benchmark: Callable[[Servers], Awaitable[Result]]) -> Result:
    """Runs `benchmark` for at most an hour, and then stops the servers that it started."""
    with Servers() as servers:
        return asyncio.run(asyncio.wait_for(benchmark(servers), 3600))
