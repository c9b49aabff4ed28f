#!/usr/bin/env python3
"""Runs real, pinned clients through `toolgate serve` against the provider simulator.

The clients are installed under target/clients. They run with a dummy key and a temporary home
directory, in a network namespace that has only loopback. A failed case leaves its traffic and logs
in target/clients/runs.
"""

import argparse
import fcntl
import itertools
import json
import os
import re
import shutil
import socket
import struct
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from suite import install
from suite.cases import Case, list_cases
from suite.clients import CLIENTS
from suite.driver import Driver
from suite.scenarios.base import Transcript
from suite.servers import Servers

RUNS_DIRECTORY = install.INSTALL_DIRECTORY / "runs"
GROUPS = ["sdks", "frameworks", "clis"]


def read_json_lines(file: Path) -> list:
    return [json.loads(line) for line in file.read_text().splitlines()]


def save_traffic(transcript: Transcript, output_directory: Path) -> None:
    upstream_json = json.dumps(transcript.upstream_requests, indent=1)
    (output_directory / "upstream.json").write_text(upstream_json)
    for index, exchange in enumerate(transcript.exchanges):
        (output_directory / f"{index}.request").write_bytes(exchange.request)
        (output_directory / f"{index}.reply").write_bytes(exchange.reply)


def run_case(case: Case, driver: Driver, catalog_file: Path | None) -> str:
    """Runs `case`, prints its result and returns "ok", "limit" or "FAIL"."""
    output_directory = RUNS_DIRECTORY / re.sub(r"[^\w.-]", "_", str(case))
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    (output_directory / "calls.jsonl").touch()
    if case.client.group != "sdks":
        catalog_file = None
    with case.scenario_type(case.client, case.setup, catalog_file, case.tool_count) as scenario:
        with Servers(output_directory, scenario) as servers:
            result = driver.run_job(
                {
                    "url": servers.url,
                    "variant": case.client.variant,
                    "model": case.setup.model,
                    "stream": case.stream,
                    "prompts": scenario.prompts,
                    "tools": scenario.tools,
                    "output_directory": str(output_directory),
                    "working_directory": str(scenario.working_directory),
                }
            )
            upstream_requests = servers.fetch_upstream_requests()
        transcript = Transcript(
            final_texts=result.get("texts", []),
            executed_calls=read_json_lines(output_directory / "calls.jsonl"),
            exchanges=servers.exchanges,
            audit_records=read_json_lines(output_directory / "audit.jsonl"),
            upstream_requests=upstream_requests,
        )
        if "error" in result:
            failures = [f"the client failed: {result['error']}"]
        else:
            failures = list(dict.fromkeys(scenario.find_failures(transcript)))

    outcome = "FAIL" if failures else "limit" if scenario.known_limit else "ok"
    print(f"{outcome:5} {case} {scenario.measurement}".rstrip(), flush=True)
    for message in filter(None, [*failures, scenario.known_limit]):
        print(f"       {message[:600]}", flush=True)
    if failures:
        save_traffic(transcript, output_directory)
    else:
        shutil.rmtree(output_directory)
    return outcome


def enable_loopback() -> None:
    """Sets the loopback interface up. It is down in a new network namespace."""
    siocsifflags, iff_up = 0x8914, 1
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, siocsifflags, struct.pack("16sH22x", b"lo", iff_up))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for case names"
    )
    parser.add_argument("--only", choices=GROUPS, help="install and run one group of clients")
    parser.add_argument(
        "--catalog",
        type=Path,
        metavar="FILE",
        help="tools for the SDKs, in place of generated ones: a JSON array of 1,000 or more "
        "objects with name, description and input_schema",
    )
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    clients = [client for client in CLIENTS if options.only in (None, client.group)]
    all_cases = itertools.chain.from_iterable(map(list_cases, clients))
    selected_cases = [case for case in all_cases if re.search(options.pattern, str(case))]
    if not selected_cases:
        parser.error(f"no case name matches {options.pattern!r}")

    if not options.in_namespace:
        install.build_binaries()
        install.install_clients({case.client.group for case in selected_cases})
        unshare = ["unshare", "--net", "--map-root-user"]
        os.execvp(unshare[0], [*unshare, sys.executable, *sys.argv, "--in-namespace"])

    enable_loopback()
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    counts = Counter()
    for driver_file, cases in itertools.groupby(selected_cases, lambda case: case.client.driver):
        with closing(Driver(driver_file, RUNS_DIRECTORY / f"{driver_file}.log")) as driver:
            counts.update(run_case(case, driver, options.catalog) for case in cases)
    print(f"{counts['ok']} passed, {counts['limit']} met a known limit, {counts['FAIL']} failed")
    return 1 if counts["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
